"""Stochastic gradient descent."""

from __future__ import annotations

from typing import Any

from .._api import zeros_like
from .._core.tensor import Tensor
from ..ops._steps import sgd_step
from .optimizer import Optimizer, Params, _check_settings

__all__ = ["SGD"]


class SGD(Optimizer):
    """Gradient descent, with optional momentum and weight decay. ``foreach`` and ``fused`` are only hints."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        _check_settings("SGD", differentiable, lr=lr, momentum=momentum, weight_decay=weight_decay)
        if nesterov and (not momentum or dampening):
            raise ValueError("SGD: Nesterov momentum requires a momentum and zero dampening")
        defaults = {
            "lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay, "nesterov": nesterov,
            "maximize": maximize, "foreach": foreach, "differentiable": differentiable, "fused": fused,
        }  # fmt: skip
        super().__init__(params, defaults)

    def _update(self, param: Tensor, grad: Tensor, group: dict[str, Any]) -> None:
        settings = {name: float(group[name]) for name in ("lr", "momentum", "dampening", "weight_decay")}
        velocity = None
        if settings["momentum"]:
            state = self.state[param]
            if state.get("momentum_buffer") is None:  # the first velocity is the undamped gradient
                state["momentum_buffer"], settings["dampening"] = zeros_like(param), 0.0
            velocity = state["momentum_buffer"]
        sgd_step((param, velocity), grad, nesterov=bool(group["nesterov"]), **settings)

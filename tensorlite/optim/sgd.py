"""Stochastic gradient descent."""

from __future__ import annotations

from .._api import zeros_like
from .._core.tensor import Tensor
from ..ops._steps import sgd_step
from .optimizer import Group, Optimizer, ParamsT, _settings

__all__ = ["SGD"]


class SGD(Optimizer):
    """Gradient descent, with optional momentum and weight decay. ``foreach`` and ``fused`` are only hints."""

    def __init__(
        self,
        params: ParamsT,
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
        super().__init__(params, _settings(locals()))
        if nesterov and (not momentum or dampening):
            raise ValueError("SGD: Nesterov momentum requires a momentum and zero dampening")

    def _update(self, param: Tensor, grad: Tensor, group: Group) -> None:
        settings = {name: float(group[name]) for name in ("lr", "momentum", "dampening", "weight_decay")}
        velocity = None
        if settings["momentum"]:
            state = self.state[param]
            if state.get("momentum_buffer") is None:  # the first velocity is the undamped gradient
                state["momentum_buffer"], settings["dampening"] = zeros_like(param), 0.0
            velocity = state["momentum_buffer"]
        sgd_step((param, velocity), grad, nesterov=bool(group["nesterov"]), **settings)

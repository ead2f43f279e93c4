"""Adam and AdamW."""

from __future__ import annotations

import math
from typing import Any

from .._api import zeros_like
from .._core.tensor import Tensor
from ..ops._steps import adam_step
from .optimizer import Group, Optimizer, ParamsT, _scalar, _settings

__all__ = ["Adam", "AdamW"]


class Adam(Optimizer):
    """Steps scaled by running moments of the gradient. ``foreach``, ``fused`` and ``capturable`` are only hints."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(params, _settings(locals()))

    def _update(self, param: Tensor, grad: Tensor, group: Group) -> None:
        state = self.state[param]
        if not state:
            state["step"] = _scalar()
            state.update({name: zeros_like(param) for name in ("exp_avg", "exp_avg_sq")})
        if group["amsgrad"] and "max_exp_avg_sq" not in state:
            state["max_exp_avg_sq"] = zeros_like(param)
        count = float(state["step"]) + 1
        lr, decay, beta1, beta2 = map(float, (group["lr"], group["weight_decay"], *group["betas"]))
        decoupled = group["decoupled_weight_decay"]
        adam_step(
            (param, state["exp_avg"], state["exp_avg_sq"], state["max_exp_avg_sq"] if group["amsgrad"] else None),
            grad,
            step_size=lr / (1 - beta1**count),
            square_correction=math.sqrt(1 - beta2**count),
            beta1=beta1,
            beta2=beta2,
            eps=float(group["eps"]),
            weight_decay=0.0 if decoupled else decay,
            shrink=1 - lr * decay if decoupled else 1.0,
        )
        state["step"] += 1


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly. It takes Adam's keywords."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **keywords: Any,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **keywords)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # the state may have been saved by an Adam
            group["decoupled_weight_decay"] = True

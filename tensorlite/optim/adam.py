"""Adam and its variants."""

from __future__ import annotations

import math
from typing import Any

from .._core.tensor import Tensor
from .._operations._steps import Job, adam_steps, advance
from ._sparse import stored_part, zero_state
from .optimizer import Group, Optimizer, ParamsT, _scalar, _settings

__all__ = ["Adam", "AdamW", "SparseAdam"]


class Adam(Optimizer):
    """Steps scaled by running moments of the gradient. ``foreach``, ``fused`` and ``capturable`` are only hints."""

    _scalar_state = ("step",)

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

    def _state_of(self, param: Tensor, group: Group) -> dict[str, Any]:
        state = self.state[param]
        if not state:
            state.update(step=_scalar(), exp_avg=zero_state(param), exp_avg_sq=zero_state(param))
        if group["amsgrad"] and "max_exp_avg_sq" not in state:
            state["max_exp_avg_sq"] = zero_state(param)
        return state

    def _update_all(self, dense: list[tuple[Tensor, Tensor]], group: Group) -> None:
        self._move([(param, grad, self._state_of(param, group)) for param, grad in dense], group)

    def _update_sparse(self, param: Tensor, grad: Tensor, group: Group) -> None:
        with stored_part(param, grad, self._state_of(param, group), takes_rows=True) as parts:
            self._move([parts], group)

    def _move(self, parts: list[tuple[Tensor, Tensor, dict[str, Any]]], group: Group) -> None:
        by_count: dict[float, dict[int, tuple[Job, dict[str, Any]]]] = {}
        for param, grad, state in parts:
            count, peak = float(state["step"]) + 1, state["max_exp_avg_sq"] if group["amsgrad"] else None
            while id(param) in by_count.setdefault(count, {}):  # a parameter that is listed again steps again
                count += 1
            by_count[count][id(param)] = (param, state["exp_avg"], state["exp_avg_sq"], peak, grad), state
        lr, decay, beta1, beta2 = map(float, (group["lr"], group["weight_decay"], *group["betas"]))
        decoupled = group["decoupled_weight_decay"]
        for count, batch in sorted(by_count.items()):
            adam_steps(
                [job for job, _ in batch.values()],
                step_size=lr / (1 - beta1**count),
                square_correction=math.sqrt(1 - beta2**count),
                beta1=beta1,
                beta2=beta2,
                eps=float(group["eps"]),
                weight_decay=0.0 if decoupled else decay,
                shrink=1 - lr * decay if decoupled else 1.0,
            )
            for _, state in batch.values():  # only now, so that a refused step does not count
                state["step"] = advance(state["step"])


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


class SparseAdam(Optimizer):
    """Adam for sparse gradients alone. It adds ``eps`` before it corrects the second moment's bias."""

    def __init__(
        self, params: ParamsT, lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, _settings(locals()))
        if not (lr > 0 and eps > 0):
            raise ValueError(f"SparseAdam: lr and eps must be positive, got {lr} and {eps}")
        if any(param.is_complex() or param._is_sparse for param in self._parameters()):
            raise ValueError("SparseAdam: needs dense, real parameters")

    def _update(self, param: Tensor, grad: Tensor, group: Group) -> None:
        raise RuntimeError("SparseAdam does not support dense gradients. Use Adam, which takes both kinds.")

    def _update_sparse(self, param: Tensor, grad: Tensor, group: Group) -> None:
        state, (beta1, beta2) = self.state[param], map(float, group["betas"])
        if not state:
            state.update(step=0, exp_avg=zero_state(param), exp_avg_sq=zero_state(param))
        count = int(state["step"]) + 1
        size = float(group["lr"]) * math.sqrt(1 - beta2**count) / (1 - beta1**count)
        with stored_part(param, grad, state, takes_rows=True) as (rows, slopes, moments):
            adam_steps(
                [(rows, moments["exp_avg"], moments["exp_avg_sq"], None, slopes)], step_size=size, beta1=beta1,
                beta2=beta2, square_correction=1.0, eps=float(group["eps"]), weight_decay=0.0, shrink=1.0,
            )  # fmt: skip
        state["step"] += 1

"""Stochastic gradient descent."""

from __future__ import annotations

from .._core.tensor import Tensor
from ..ops._steps import Job, sgd_steps
from ._sparse import stored_part, zero_state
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

    def _update_all(self, dense: list[tuple[Tensor, Tensor]], group: Group) -> None:
        jobs: dict[bool, list[Job]] = {True: [], False: []}
        for param, grad in dense:
            first = self._prepare(param, group)
            jobs[first].append((param, self.state[param]["momentum_buffer"] if group["momentum"] else None, grad))
        for first in filter(jobs.get, jobs):
            self._move(jobs[first], group, first)

    def _update_sparse(self, param: Tensor, grad: Tensor, group: Group) -> None:
        if group["momentum"] and not group["weight_decay"] and param._handle_op is None:
            # As in PyTorch, every row that has a velocity keeps moving.
            state, momentum = self.state[param], float(group["momentum"])
            before = state.get("momentum_buffer")
            velocity = grad.clone() if before is None else (before * momentum).add(grad, alpha=1 - group["dampening"])
            state["momentum_buffer"] = velocity
            param.add_(grad.add(velocity, alpha=momentum) if group["nesterov"] else velocity, alpha=-float(group["lr"]))
            return
        first = self._prepare(param, group)
        with stored_part(param, grad, self.state[param] if group["momentum"] else {}) as (rows, slopes, state):
            self._move([(rows, state.get("momentum_buffer"), slopes)], group, first)

    def _prepare(self, param: Tensor, group: Group) -> bool:
        """Make sure of a dense velocity if one is needed, and return whether it is new."""
        if not group["momentum"]:
            return False
        velocity = self.state[param].get("momentum_buffer")
        if velocity is None or velocity._handle_op is not None:
            self.state[param]["momentum_buffer"] = zero_state(param) if velocity is None else velocity.to_dense()
        return velocity is None

    def _move(self, jobs: list[Job], group: Group, first: bool) -> None:
        sgd_steps(
            jobs,
            lr=float(group["lr"]),
            momentum=float(group["momentum"]),
            dampening=0.0 if first else float(group["dampening"]),  # the first velocity is the undamped gradient
            weight_decay=float(group["weight_decay"]),
            nesterov=bool(group["nesterov"]),
        )

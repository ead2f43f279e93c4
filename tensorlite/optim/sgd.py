"""Stochastic gradient descent."""

from __future__ import annotations

from .._core.tensor import Tensor
from .._operations._steps import Job, sgd_steps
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
            velocity, first = self._velocity(param, group)
            jobs[first].append((param, velocity, grad))
        for first in filter(jobs.get, jobs):
            self._move(jobs[first], group, first)
        for param, velocity, _ in jobs[True]:  # only now, so that a refused or repeated first step is still a first one
            self.state[param]["momentum_buffer"] = velocity

    def _update_sparse(self, param: Tensor, grad: Tensor, group: Group) -> None:
        if group["momentum"] and not group["weight_decay"] and not param._is_sparse:
            # As in PyTorch, every row that has a velocity keeps moving.
            state, momentum = self.state[param], float(group["momentum"])
            before = state.get("momentum_buffer")
            velocity = grad.clone() if before is None else (before * momentum).add(grad, alpha=1 - group["dampening"])
            state["momentum_buffer"] = velocity
            param.add_(grad.add(velocity, alpha=momentum) if group["nesterov"] else velocity, alpha=-float(group["lr"]))
            return
        buffer, first = self._velocity(param, group)
        with stored_part(param, grad, {"velocity": buffer}) as (rows, slopes, state):
            self._move([(rows, state["velocity"], slopes)], group, first)
        if first:
            self.state[param]["momentum_buffer"] = buffer

    def _velocity(self, param: Tensor, group: Group) -> tuple[Tensor | None, bool]:
        """A dense velocity if one is needed, and whether it is new, and so not yet in the state."""
        if not group["momentum"]:
            return None, False
        if (velocity := self.state[param].get("momentum_buffer")) is None:
            return zero_state(param), True
        if velocity._is_sparse:
            velocity = self.state[param]["momentum_buffer"] = velocity.to_dense()
        return velocity, False

    def _move(self, jobs: list[Job], group: Group, first: bool) -> None:
        sgd_steps(
            jobs,
            lr=float(group["lr"]),
            momentum=float(group["momentum"]),
            dampening=0.0 if first else float(group["dampening"]),  # the first velocity is the undamped gradient
            weight_decay=float(group["weight_decay"]),
            nesterov=bool(group["nesterov"]),
        )

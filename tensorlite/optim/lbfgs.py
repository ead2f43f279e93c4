"""Limited-memory BFGS, after Nocedal and Wright's *Numerical Optimization*."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._api import cat, zeros_like
from .._core.modes import enable_grad, no_grad
from .._core.tensor import Tensor
from ._elementwise import _as_real
from ._line_search import Point, strong_wolfe
from .optimizer import Optimizer, ParamsT, _settings

__all__ = ["LBFGS"]


class LBFGS(Optimizer):
    """A quasi-Newton method. Each ``step(closure)`` runs up to ``max_iter`` iterations.

    It takes one parameter group. ``line_search_fn`` is None, for steps of length ``lr``, or ``"strong_wolfe"``.
    """

    def __init__(
        self, params: ParamsT, lr: float = 1, max_iter: int = 20, max_eval: int | None = None,
        tolerance_grad: float = 1e-7, tolerance_change: float = 1e-9, history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:  # fmt: skip
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        super().__init__(params, _settings(locals()))
        if len(self.param_groups) != 1:
            raise ValueError(f"LBFGS: takes one parameter group, got {len(self.param_groups)}")

    def _flat_grad(self) -> Tensor:
        grads = (zeros_like(param) if param.grad is None else param.grad for param in self._parameters())
        return cat([_as_real(grad).reshape(-1) for grad in grads])

    def _advance(self, direction: Tensor, distance: float) -> None:
        params = [_as_real(param) for param in self._parameters()]
        for param, part in zip(params, direction.split([param.numel() for param in params])):
            param.add_(part.view(param.shape), alpha=distance)

    def _probe(self, closure: Callable[[], Any], start: list[Tensor], direction: Tensor, distance: float) -> Point:
        self._advance(direction, distance)
        loss, grad = float(closure()), self._flat_grad()
        for param, value in zip(self._parameters(), start):
            param.copy_(value)
        return Point(distance, loss, float(grad.dot(direction)), grad)

    @no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """``closure`` clears the gradients, calls ``backward`` and returns the loss. Its first result is returned."""
        (group,), closure = self.param_groups, enable_grad()(closure)
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: line_search_fn must be None or 'strong_wolfe', got {group['line_search_fn']!r}")
        state, small = self.state[group["params"][0]], group["tolerance_change"]
        state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)
        first_loss, calls = closure(), 1
        loss, grad = float(first_loss), self._flat_grad()
        for remaining in reversed(range(group["max_iter"])):
            if grad.abs().max() <= group["tolerance_grad"]:
                break
            direction, distance = _direction(state, grad, group["history_size"]), float(group["lr"])
            if not state["n_iter"]:  # nothing is known of the curvature yet, so start with care
                distance /= max(1, float(grad.abs().sum()))
            state.update(n_iter=state["n_iter"] + 1, d=direction, t=distance, prev_flat_grad=grad, prev_loss=loss)
            here = Point(0.0, loss, float(grad.dot(direction)), grad)
            if here.slope > -small:
                break
            reach = float(direction.abs().max())
            if group["line_search_fn"]:
                probe = functools.partial(self._probe, closure, [x.clone() for x in group["params"]], direction)
                (distance, loss, _, grad), used = strong_wolfe(probe, here, distance, reach, group["max_eval"] - calls)
                state["t"], calls = distance, calls + used
            self._advance(direction, distance)
            if remaining and not group["line_search_fn"]:
                loss, grad, calls = float(closure()), self._flat_grad(), calls + 1
            if calls >= group["max_eval"] or abs(reach * distance) <= small or abs(loss - here.loss) < small:
                break
        state["func_evals"] += calls
        return first_loss


def _direction(state: dict[str, Any], grad: Tensor, history_size: int) -> Tensor:
    """Learn from the last move, and return minus the gradient times the estimated inverse Hessian."""
    if not state["n_iter"]:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        return -grad
    change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
    if (curvature := change.dot(move)) > 1e-10:
        for name, value in (("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature)):
            state[name] = [*state[name], value][-history_size:]
        state["H_diag"] = curvature / change.dot(change)
    history = list(zip(state["old_dirs"], state["old_stps"], state["ro"]))
    direction, weights = -grad, []
    for change, move, inverse in reversed(history):
        weights.append(move.dot(direction) * inverse)
        direction = direction - change * weights[-1]
    direction = direction * state["H_diag"]
    for change, move, inverse in history:
        direction = direction + move * (weights.pop() - change.dot(direction) * inverse)
    return direction

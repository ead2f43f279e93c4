"""Checking gradients against finite differences."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._api import stack
from .._core.generator import Generator
from .._core.interception import pushed
from .._core.tensor import Tensor
from .._transforms.batching import Batch
from .._transforms.tangents import Level
from ._passes import grad

__all__ = ["GradcheckError", "gradcheck", "gradgradcheck"]


class GradcheckError(RuntimeError):
    """A gradient disagrees with finite differences."""


def _as_sequence(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _is_tracked(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _coordinates(x: Tensor) -> Iterator[tuple[tuple[int, ...], complex]]:
    """Each real degree of freedom of ``x``: an index, and a unit step there."""
    return itertools.product(itertools.product(*map(range, x.shape)), (1, 1j) if x.dtype.is_complex else (1,))


def _unit_steps(x: Tensor) -> list[Tensor]:
    """The steps of ``_coordinates``, each as a tensor like ``x``."""
    steps = []
    for index, unit in _coordinates(x):
        steps.append(x.new_zeros(x.shape))
        steps[-1][index] = unit
    return steps


def _components(x: Tensor) -> list[float]:
    """The values in the order of ``_coordinates``."""
    values = x.detach().flatten().tolist()
    return [part for value in values for part in (value.real, value.imag)] if x.dtype.is_complex else values


def _differentiable(outputs: Any) -> list[Tensor]:
    return [y for y in _as_sequence(outputs) if isinstance(y, Tensor) and y.dtype._differentiable]


def _numerical_columns(func: Callable[..., Any], inputs: Sequence[Any], x: Tensor, eps: float) -> list[list[float]]:
    columns = []
    for index, unit in _coordinates(x):
        original, sides = x.data[index].item(), []
        try:
            for step in (eps, -eps):
                x.data[index] = original + unit * step  # in place, since func may reach x without its arguments
                sides.append([value for y in _differentiable(func(*inputs)) for value in _components(y)])
        finally:
            x.data[index] = original
        columns.append([(above - below) / (2 * eps) for above, below in zip(*sides)])
    return columns


class _Check:
    """The numerical Jacobian of one call. Each method compares something with it, and yields what differs."""

    def __init__(self, func: Callable[..., Any], inputs: Sequence[Any], eps: float, atol: float, rtol: float) -> None:
        self.func, self.inputs, self.atol, self.rtol = func, inputs, atol, rtol
        self.tracked = {position: x for position, x in enumerate(inputs) if _is_tracked(x)}
        if not self.tracked:
            raise ValueError("gradcheck: needs at least one input that requires grad")
        if any(x.dtype.to_real().itemsize < 8 for x in self.tracked.values()):
            warnings.warn("gradcheck: the check is likely to fail on inputs that are not float64", stacklevel=3)
        # For each input, and within it for each of its coordinates, the derivatives of the outputs' coordinates.
        self.columns = {position: _numerical_columns(func, inputs, x, eps) for position, x in self.tracked.items()}
        self.outputs = _differentiable(func(*inputs))
        self.rows = [(number, index) for number, y in enumerate(self.outputs) for index, _ in _coordinates(y)]

    def is_close(self, found: float, wanted: float) -> bool:
        return abs(found - wanted) <= self.atol + self.rtol * abs(wanted)

    def mismatch(self, row: int, position: int, at: tuple[int, ...], numerical: float, analytical: float) -> str:
        number, index = self.rows[row]
        return (
            f"Jacobian mismatch for output {number} at {index} with respect to input "
            f"{position} at {at}: numerical {numerical}, analytical {analytical}"
        )

    def pull(self, y: Tensor, seed: Tensor) -> Sequence[Tensor]:
        xs = list(self.tracked.values())
        return (
            grad(y, xs, seed, True, materialize_grads=True) if y.requires_grad else [x.new_zeros(x.shape) for x in xs]
        )

    def push(self, position: int, step: Tensor) -> Sequence[Tensor]:
        level, x = Level(), self.inputs[position]
        dual = level.dual(x, step)
        with pushed(level):
            outputs = _differentiable(self.func(*[dual if each is x else each for each in self.inputs]))
        return [y.new_zeros(y.shape) if (tangent := level.tangent_of(y)) is None else tangent for y in outputs]

    def backward(self, nondet_tol: float) -> Iterator[str]:
        seeds = ((output, step) for output in self.outputs for step in _unit_steps(output))
        has_graph = any(y.requires_grad for y in self.outputs)
        for row, (y, seed) in enumerate(seeds):
            if has_graph and not y.requires_grad:  # it was detached on purpose, as a threshold or a statistic is
                continue
            grads, again = self.pull(y, seed), self.pull(y, seed)
            if any(((first - second).abs() > nondet_tol).any() for first, second in zip(grads, again)):
                yield f"two backward passes differ by more than nondet_tol={nondet_tol}"
            for (position, x), found in zip(self.tracked.items(), grads):
                for (at, _), analytical, column in zip(_coordinates(x), _components(found), self.columns[position]):
                    if not self.is_close(analytical, column[row]):
                        yield self.mismatch(row, position, at, column[row], analytical)

    def forward(self) -> Iterator[str]:
        for position, x in self.tracked.items():
            for (at, _), step, column in zip(_coordinates(x), _unit_steps(x), self.columns[position]):
                found = [value for tangent in self.push(position, step) for value in _components(tangent)]
                for row, (numerical, analytical) in enumerate(zip(column, found)):
                    if not self.is_close(analytical, numerical):
                        yield f"in forward mode, {self.mismatch(row, position, at, numerical, analytical)}"

    def batched(self, what: str, linear_map: Callable[[Tensor], Sequence[Tensor]], like: Tensor) -> Iterator[str]:
        """``linear_map`` must run on two vectors at once, and give what it gives for each."""
        vectors = like.new_empty((2, *like.shape)).normal_(generator=Generator(like.device))
        wanted = [stack(each) for each in zip(*[linear_map(vector.clone()) for vector in vectors])]
        try:
            with pushed(batch := Batch(len(vectors), "error")):
                found = linear_map(batch.argument(vectors))
        except RuntimeError as error:
            yield f"{what} cannot be batched. {error}"
            return
        for ours, theirs in zip(found, wanted):
            if not all(map(self.is_close, _components(batch.stacked(ours)), _components(theirs))):
                yield f"{what} gives other values for a batch than for each of its vectors"

    def batched_backward(self) -> Iterator[str]:
        for number, y in enumerate(self.outputs):
            yield from self.batched(f"the backward pass of output {number}", functools.partial(self.pull, y), y)

    def batched_forward(self) -> Iterator[str]:
        for position, x in self.tracked.items():
            yield from self.batched(f"forward mode for input {position}", functools.partial(self.push, position), x)


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    fast_mode: bool = False,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
) -> bool:
    """Compare the whole Jacobian of ``func(*inputs)`` with central differences. Inputs should be float64.

    ``check_backward_ad`` and ``check_forward_ad`` choose the modes of differentiation, and ``check_batched_grad`` and
    ``check_batched_forward_grad`` also run each under ``vmap``. Two backward passes must agree to within
    ``nondet_tol``. ``fast_mode`` is a hint, and the whole Jacobian is checked either way. The engine itself sees to
    undefined gradients and dtypes, so ``check_undefined_grad`` and ``check_grad_dtypes`` ask for what always holds.
    """
    if not (check_backward_ad or check_forward_ad):
        raise AssertionError("gradcheck: needs at least one of the two modes of differentiation to check")
    if (check_batched_grad and not check_backward_ad) or (check_batched_forward_grad and not check_forward_ad):
        raise AssertionError("gradcheck: a mode of differentiation can be checked in batches only if it is checked")
    check = _Check(func, _as_sequence(inputs), eps, atol, rtol)
    parts = [
        (check_backward_ad, check.backward(nondet_tol)),
        (check_forward_ad, check.forward()),
        (check_batched_grad, check.batched_backward()),
        (check_batched_forward_grad, check.batched_forward()),
    ]
    fault = next((fault for is_asked, faults in parts if is_asked for fault in faults), None)
    if fault and raise_exception:
        raise GradcheckError(f"gradcheck: {fault}")
    return not fault


def gradgradcheck(
    func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, *, check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True, **tolerances: Any,
) -> bool:  # fmt: skip
    """Check second derivatives: ``gradcheck`` of the gradient of ``func``, whose keywords this takes.

    ``check_rev_over_rev`` differentiates that gradient backward, and ``check_fwd_over_rev`` in forward mode.
    """
    inputs, generator = _as_sequence(inputs), Generator()
    if grad_outputs is None:
        outputs = filter(_is_tracked, _as_sequence(func(*inputs)))
        grad_outputs = [y.new_empty(y.shape).normal_(generator=generator).requires_grad_() for y in outputs]

    def gradient(*args: Any) -> tuple[Any, ...]:
        own, seeds = args[: len(inputs)], args[len(inputs) :]
        outputs = list(filter(_is_tracked, _as_sequence(func(*own))))
        return grad(outputs, list(filter(_is_tracked, own)), seeds, create_graph=True, allow_unused=True)

    modes = {"check_forward_ad": check_fwd_over_rev, "check_backward_ad": check_rev_over_rev}
    return gradcheck(gradient, (*inputs, *_as_sequence(grad_outputs)), **modes | tolerances)

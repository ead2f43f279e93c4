"""Checking gradients against finite differences."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._core.generator import Generator
from .._core.tensor import Tensor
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
    check_forward_ad: bool = False,
) -> bool:
    """Compare the whole Jacobian of ``func(*inputs)`` with central differences. Inputs should be float64.

    Two backward passes must agree to within ``nondet_tol``. ``fast_mode`` is a hint, and the whole Jacobian is checked
    either way. The engine itself sees to undefined gradients, dtypes and batches, so those checks always hold.
    """
    if check_forward_ad:
        raise NotImplementedError("gradcheck: forward-mode differentiation is not supported")
    fault = next(_faults(func, _as_sequence(inputs), eps, atol, rtol, nondet_tol), None)
    if fault and raise_exception:
        raise GradcheckError(f"gradcheck: {fault}")
    return not fault


def _faults(
    func: Callable[..., Any], inputs: Sequence[Any], eps: float, atol: float, rtol: float, nondet_tol: float
) -> Iterator[str]:
    tracked = {position: x for position, x in enumerate(inputs) if _is_tracked(x)}
    if not tracked:
        raise ValueError("gradcheck: needs at least one input that requires grad")
    if any(x.dtype.to_real().itemsize < 8 for x in tracked.values()):
        warnings.warn("gradcheck: the check is likely to fail on inputs that are not float64", stacklevel=3)
    columns = {position: _numerical_columns(func, inputs, x, eps) for position, x in tracked.items()}
    coordinates = [
        (number, y, *each) for number, y in enumerate(_differentiable(func(*inputs))) for each in _coordinates(y)
    ]
    for row, (number, y, index, unit) in enumerate(coordinates):
        seed = y.new_zeros(y.shape)
        seed[index] = unit
        if y.requires_grad:
            grads, again = (grad(y, list(tracked.values()), seed, True, materialize_grads=True) for _ in range(2))
            if any(((first - second).abs() > nondet_tol).any() for first, second in zip(grads, again)):
                yield f"two backward passes differ by more than nondet_tol={nondet_tol}"
        else:
            grads = tuple(x.new_zeros(x.shape) for x in tracked.values())
        for (position, x), found in zip(tracked.items(), grads):
            for (at, _), analytical, column in zip(_coordinates(x), _components(found), columns[position]):
                if not abs(analytical - column[row]) <= atol + rtol * abs(column[row]):
                    yield (
                        f"Jacobian mismatch for output {number} at {index} with respect to input "
                        f"{position} at {at}: numerical {column[row]}, analytical {analytical}"
                    )


def gradgradcheck(func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **tolerances: Any) -> bool:
    """Check second derivatives: ``gradcheck`` of the gradient of ``func``, whose keywords this takes."""
    inputs, generator = _as_sequence(inputs), Generator()
    if grad_outputs is None:
        outputs = filter(_is_tracked, _as_sequence(func(*inputs)))
        grad_outputs = [y.new_empty(y.shape).normal_(generator=generator).requires_grad_() for y in outputs]

    def gradient(*args: Any) -> tuple[Any, ...]:
        own, seeds = args[: len(inputs)], args[len(inputs) :]
        outputs = list(filter(_is_tracked, _as_sequence(func(*own))))
        return grad(outputs, list(filter(_is_tracked, own)), seeds, create_graph=True, allow_unused=True)

    return gradcheck(gradient, (*inputs, *_as_sequence(grad_outputs)), **tolerances)

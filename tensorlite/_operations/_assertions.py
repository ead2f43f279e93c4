"""The checks and the arithmetic on sizes that libraries write so that PyTorch can trace them. Here they simply run."""

from __future__ import annotations

from typing import Any

from .. import _dtypes
from .._core.tensor import Tensor
from .._dispatch.publishing import export, function
from ._checks import fails, require


@function(out=False)
def _assert(condition: Any, message: str) -> None:
    """An ``assert`` that a tracer sees as one call."""
    if not condition:
        raise AssertionError(message)


@function(out=False)
def _assert_async(input: Tensor, assert_msg: str = "Expected Tensor with single nonzero value, but got zero") -> None:
    """Raise if the one element is zero."""
    require(input.numel() == 1, f"_assert_async: the truth of a tensor of shape {input._shape} is ambiguous")
    require(input != 0, assert_msg)


@function(out=False)
def _assert_scalar(input: Any, assert_msg: str) -> None:
    """Raise if the number is zero."""
    if not input:
        raise RuntimeError(assert_msg or "Assertion is failed")


@function(out=False)
def _check_with(error_type: Any, cond: Any, message: Any) -> None:
    """Raise ``error_type(message())`` unless ``cond``, a bool, is true."""
    if not isinstance(cond, bool):
        raise TypeError(f"_check: cond must be a bool, got {type(cond).__name__}")
    if not cond:
        raise error_type("Expected cond to be True, but got False" if message is None else str(_text(message)))


def _text(message: Any) -> Any:
    return message() if callable(message) else message


@function(out=False)
def _check(cond: Any, message: Any = None) -> None:
    """``_check_with`` for a ``RuntimeError``."""
    _check_with(RuntimeError, cond, message)


@function(out=False)
def _check_value(cond: Any, message: Any = None) -> None:
    """``_check_with`` for a ``ValueError``."""
    _check_with(ValueError, cond, message)


@function(out=False)
def _check_index(cond: Any, message: Any = None) -> None:
    """``_check_with`` for an ``IndexError``."""
    _check_with(IndexError, cond, message)


@function(out=False)
def _check_is_size(i: int, message: Any = None, *, max: int | None = None) -> None:
    """Raise unless ``i`` lies between 0 and ``max``."""
    _check(i >= 0 and (max is None or i <= max), message)


@function(out=False)
def _check_tensor_all_with(error_type: Any, cond: Tensor, message: Any = None) -> None:
    """Like ``_check_with``, for all elements of a bool tensor."""
    if not isinstance(cond, Tensor) or cond._dtype is not _dtypes.bool_:
        raise TypeError("_check_tensor_all: cond must be a bool tensor")
    _check_with(error_type, not fails(cond), message)


@function(out=False)
def _check_tensor_all(cond: Tensor, message: Any = None) -> None:
    """``_check_tensor_all_with`` for a ``RuntimeError``."""
    _check_tensor_all_with(RuntimeError, cond, message)


@export(out=False)
def _is_all_true(input: Tensor) -> Tensor:
    """Return ``all()`` of a bool tensor."""
    return input.all()


@function(out=False)
def sym_int(a: Any) -> int:
    """Return ``int(a)``."""
    return int(a)


@function(out=False)
def sym_float(a: Any) -> float:
    """Return ``float(a)``."""
    return float(a)


@function(out=False)
def sym_not(a: Any) -> bool:
    """Return ``not a``."""
    return not a


@function(out=False)
def sym_ite(b: bool, t: Any, f: Any) -> Any:
    """Return ``t if b else f``."""
    return t if b else f


def _promoted(result: Any, a: Any, b: Any) -> Any:
    return float(result) if isinstance(a, float) or isinstance(b, float) else result


@function(out=False)
def sym_max(a: Any, b: Any) -> Any:
    """Return the greater number, as a float if either is one."""
    return _promoted(max(a, b), a, b)


@function(out=False)
def sym_min(a: Any, b: Any) -> Any:
    """Return the lesser number, as a float if either is one."""
    return _promoted(min(a, b), a, b)


@function(out=False)
def sym_sum(*args: Any) -> Any:
    """Return the sum of some numbers, or of one sequence of them."""
    return sum(args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args)

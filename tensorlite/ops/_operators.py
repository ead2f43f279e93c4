"""Python's operators on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core import writes
from .._core.tensor import Tensor
from .._dispatch import as_number
from ..backends import _host
from . import _arithmetic, _comparison, _creation, _unary
from ._export import attach, special


def _operand(other: Any, like: Tensor) -> Any:
    """``other`` as a tensor or a number, or None if its own type should have a try."""
    return _creation.tensor(other, device=like.device) if isinstance(other, _host.ARRAY_TYPE) else as_number(other)


def _define(name: str, op: Callable[..., Tensor], reflected: bool = True, inplace: bool = True) -> None:
    def forward(input: Tensor, other: Any) -> Tensor:
        if isinstance(other, Tensor) or type(other) is float or (other := _operand(other, input)) is not None:
            return op(input, other)
        return NotImplemented

    def backward(input: Tensor, other: Any) -> Tensor:
        if isinstance(other, Tensor) or type(other) in (float, int) or (other := _operand(other, input)) is not None:
            return op(other, input)
        return NotImplemented

    def update(input: Tensor, other: Any) -> Tensor:
        if isinstance(other, Tensor) or (other := _operand(other, input)) is not None:
            return writes.update(name + "_", op, input, other)
        return NotImplemented

    attach(f"__{name}__", forward)
    if reflected:
        attach(f"__r{name}__", backward)
    if reflected and inplace:
        attach(f"__i{name}__", update)


def _matmul(a: Any, b: Any) -> Tensor:
    return a.matmul(b) if isinstance(a, Tensor) and isinstance(b, Tensor) else NotImplemented


_define("add", _arithmetic.ADD.of_two)
_define("sub", _arithmetic.sub)
_define("mul", _arithmetic.MUL.of_two)
_define("truediv", _arithmetic.DIV.of_two)
_define("div", _arithmetic.DIV.of_two)
_define("floordiv", _arithmetic.floor_divide)
_define("mod", _arithmetic.remainder)
_define("pow", _arithmetic.pow)
_define("matmul", _matmul, inplace=False)
_define("and", _comparison.bitwise_and)
_define("or", _comparison.bitwise_or)
_define("xor", _comparison.bitwise_xor)
_define("lshift", _comparison.bitwise_left_shift)
_define("rshift", _comparison.bitwise_right_shift)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _define(_name, getattr(_comparison, _name), reflected=False)


@special
def __neg__(input: Tensor) -> Tensor:
    return _unary.NEG.of_one(input)


@special
def __pos__(input: Tensor) -> Tensor:
    return input


@special
def __abs__(input: Tensor) -> Tensor:
    return input.abs()


@special
def __invert__(input: Tensor) -> Tensor:
    if input._dtype._differentiable:
        raise TypeError(f"~: needs a bool or integer tensor, got {input._dtype}")
    return input.bitwise_not()


@special
def __contains__(input: Tensor, element: Any) -> bool:
    if not isinstance(element, Tensor) and as_number(element) is None:
        raise RuntimeError(f"in: needs a Tensor or a number, got {type(element).__name__}")
    return bool(_comparison.eq(input, element).any())

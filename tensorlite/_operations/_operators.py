"""Python's operators on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _dtypes
from .._core import writes
from .._core.interception import CALL_HOOKS, hook_for
from .._core.modes import LOCAL
from .._core.tensor import Tensor
from .._dispatch import as_number
from .._dispatch.publishing import attach, hooked, special
from ..backends import _host
from . import _arithmetic, _comparison, _creation, _unary

# PyTorch leaves arithmetic between a tensor and an array to these functions of NumPy, and so to NumPy's promotion.
_UFUNCS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "power", "matmul": "matmul", "and": "bitwise_and", "or": "bitwise_or",
    "xor": "bitwise_xor", "lshift": "left_shift", "rshift": "right_shift",
}  # fmt: skip


def _operands(name: str, input: Tensor, other: Any) -> tuple[Tensor, Any] | None:
    """``input``, and a number or an array as the operator takes them, or None if the other type should have a try."""
    if not isinstance(other, _host.ARRAY_TYPE):
        return None if (number := as_number(other)) is None else (input, number)
    other = _creation.tensor(other, device=input.device)
    dtype = _host.computing_dtype(_UFUNCS[name], input._dtype, other._dtype) if name in _UFUNCS else None
    return (input, other) if dtype not in input._backend._native else (input.to(dtype), other.to(dtype))


def _numpy_can_read(input: Tensor) -> bool:
    is_recorded = LOCAL.state.recording and input.requires_grad
    return input.is_cpu and not input._is_sparse and input._dtype is not _dtypes.bfloat16 and not is_recorded


def _define(name: str, op: Callable[..., Tensor], reflected: bool = True, inplace: bool = True) -> None:
    """These test for a call hook themselves, since a wrapper that did would add a tenth to the time of a small op."""

    def forward(input: Tensor, other: Any) -> Tensor:
        if CALL_HOOKS and (hook := hook_for(name, (input, other), {})):
            return hook.call(name, forward, (input, other), {})
        if isinstance(other, Tensor) or type(other) in (float, int):
            return op(input, other)
        return op(*pair) if (pair := _operands(name, input, other)) else NotImplemented

    def backward(input: Tensor, other: Any) -> Tensor:
        if CALL_HOOKS and (hook := hook_for(name, (input, other), {})):
            return hook.call(name, backward, (input, other), {})
        if isinstance(other, Tensor) or type(other) in (float, int):
            return op(other, input)
        return op(*pair[::-1]) if (pair := _operands(name, input, other)) else NotImplemented

    def update(input: Tensor, other: Any) -> Tensor:
        if isinstance(other, _host.ARRAY_TYPE):
            if _numpy_can_read(input):  # PyTorch then makes a new tensor, of the promoted dtype
                return forward(input, other)
            other = _creation.tensor(other, device=input.device)
        if isinstance(other, Tensor) or (other := as_number(other)) is not None:
            return writes.update(name + "_", op, input, other)
        return NotImplemented

    attach(f"__{name}__", forward)
    if reflected:
        attach(f"__r{name}__", backward)
    if reflected and inplace:
        attach(f"__i{name}__", hooked(update, name + "_"), update)


def _matmul(a: Any, b: Any) -> Tensor:
    return a.matmul(b) if isinstance(a, Tensor) and isinstance(b, Tensor) else NotImplemented


_define("add", _arithmetic.ADD.__call__)
_define("sub", _arithmetic.sub)
_define("mul", _arithmetic.MUL.__call__)
_define("truediv", _arithmetic.DIV.__call__)
_define("div", _arithmetic.DIV.__call__)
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
    return _unary.NEG(input)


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

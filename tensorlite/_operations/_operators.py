"""Python's operators on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _dtypes
from .._core.interception import CALL_HOOKS, hook_for
from .._core.modes import LOCAL
from .._core.overriding import (
    MODES_HOOK,
    PLAIN_OPERANDS,
    PLAIN_TENSORS,
    mark_overridable,
    offer_to,
    overrides,
    overriding_arguments,
)
from .._core.tensor import Tensor
from .._dispatch import as_number, overwriting
from .._dispatch.publishing import attach, hooked, special
from ..backends import _host
from . import _arithmetic, _comparison, _creation, _unary

# PyTorch leaves arithmetic between a tensor and an array to these functions of NumPy, and so to NumPy's promotion.
_UFUNCS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "power", "matmul": "matmul", "and": "bitwise_and", "or": "bitwise_or",
    "xor": "bitwise_xor", "lshift": "left_shift", "rshift": "right_shift",
}  # fmt: skip
_OFFERED_AS = {
    "__add__": "add", "__radd__": "add", "__iadd__": "add_", "__sub__": "sub", "__isub__": "sub_", "__mul__": "mul",
    "__rmul__": "mul", "__imul__": "mul_", "__truediv__": "div", "__rtruediv__": "__rdiv__", "__itruediv__": "div_",
    "__ifloordiv__": "floor_divide_", "__mod__": "remainder", "__imod__": "remainder_", "__pow__": "pow",
    "__ipow__": "pow_", "__matmul__": "matmul", "__rand__": "bitwise_and", "__ror__": "bitwise_or",
    "__rxor__": "bitwise_xor", "__ne__": "ne", "__lt__": "lt", "__le__": "le", "__gt__": "gt", "__ge__": "ge",
}  # fmt: skip
_UNCLAIMED = object()


def _operands(name: str, input: Tensor, other: Any) -> tuple[Tensor, Any] | None:
    """``input``, and the other operand as the operator takes it, or None if the other type should have a try."""
    if isinstance(other, Tensor):
        return input, other
    if not isinstance(other, _host.ARRAY_TYPE):
        return None if (number := as_number(other)) is None else (input, number)
    other = _creation.tensor(other, device=input.device)
    dtype = _host.computing_dtype(_UFUNCS[name], input._dtype, other._dtype) if name in _UFUNCS else None
    return (input, other) if dtype not in input._backend._native else (input.to(dtype), other.to(dtype))


def _numpy_can_read(input: Tensor) -> bool:
    is_recorded = LOCAL.state.recording and input.requires_grad
    return input.is_cpu and not input._is_sparse and input._dtype is not _dtypes.bfloat16 and not is_recorded


def _offer(operator: Callable[..., Any], input: Tensor, other: Any) -> Any:
    """Hand an operator to ``__torch_function__``. Most go as the method that does the same, as in PyTorch."""
    is_foreign = not isinstance(other, Tensor) and overrides(type(other))
    if is_foreign or isinstance(other, Tensor) or as_number(other) is not None:
        operator = getattr(Tensor, _OFFERED_AS.get(operator.__name__, operator.__name__))
    elif not isinstance(other, _host.ARRAY_TYPE):
        return NotImplemented
    try:
        return offer_to((input, other), operator, (input, other), {})
    except TypeError:
        if is_foreign:  # its own reflected operator may still have an answer
            return NotImplemented
        raise


def _intercepted(name: str, operator: Callable[..., Any], input: Tensor, other: Any) -> Any:
    """The result from whatever takes an operator over, or ``_UNCLAIMED``."""
    hook = hook_for(name, (input, other), {}) if CALL_HOOKS else None
    is_plain = type(input) in PLAIN_TENSORS and type(other) in PLAIN_OPERANDS
    if hook is MODES_HOOK or (not is_plain and overriding_arguments((input, other))):
        return _offer(operator, input, other)
    return _UNCLAIMED if hook is None else hook.call(name, operator, (input, other), {})


def _define(name: str, op: Callable[..., Tensor], reflected: bool = True, inplace: bool = True) -> None:
    """These test for overrides and hooks themselves, since a wrapper would add a tenth to the time of a small op."""

    def forward(input: Tensor, other: Any) -> Tensor:
        if not CALL_HOOKS and type(input) in PLAIN_TENSORS and type(other) in PLAIN_OPERANDS:
            return op(input, other)
        if (result := _intercepted(name, forward, input, other)) is not _UNCLAIMED:
            return result
        return op(*pair) if (pair := _operands(name, input, other)) else NotImplemented

    def backward(input: Tensor, other: Any) -> Tensor:
        if not CALL_HOOKS and type(input) in PLAIN_TENSORS and type(other) in PLAIN_OPERANDS:
            return op(other, input)
        if (result := _intercepted(name, backward, input, other)) is not _UNCLAIMED:
            return result
        return op(*pair[::-1]) if (pair := _operands(name, input, other)) else NotImplemented

    def update(input: Tensor, other: Any) -> Tensor:
        if not CALL_HOOKS and type(input) in PLAIN_TENSORS and type(other) in PLAIN_OPERANDS:
            return overwriting.update(name + "_", op, input, other)
        if (result := _intercepted(name + "_", update, input, other)) is not _UNCLAIMED:
            return result
        if isinstance(other, _host.ARRAY_TYPE):
            if _numpy_can_read(input):  # PyTorch then makes a new tensor, of the promoted dtype
                return forward(input, other)
            other = _creation.tensor(other, device=input.device)
        if isinstance(other, Tensor) or (other := as_number(other)) is not None:
            return overwriting.update(name + "_", op, input, other)
        return NotImplemented

    for prefix, operator, exists in (
        ("", forward, True),
        ("r", backward, reflected),
        ("i", update, reflected and inplace),
    ):
        if exists:
            operator.__name__ = operator.__qualname__ = f"__{prefix}{name}__"
            attach(operator.__name__, mark_overridable(operator))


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


def _unary_operator(offered_as: str) -> Callable[[Callable[[Tensor], Tensor]], None]:
    return lambda definition: attach(definition.__name__, hooked(definition, offered_as=offered_as), definition)


@_unary_operator("neg")
def __neg__(input: Tensor) -> Tensor:
    return _unary.NEG(input)


@_unary_operator("positive")
def __pos__(input: Tensor) -> Tensor:
    return input


@_unary_operator("abs")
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

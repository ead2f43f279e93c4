"""Comparisons, logical and bitwise ops, and choosing by a mask."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import _dtypes, _shapes
from .._core.tensor import Tensor
from .._dispatch import Operand, Pointwise, Primitive, as_number
from .._dispatch.publishing import export, function, named, special
from .._dispatch.shortcuts import planned
from ..backends import _host, _kernels
from ..backends._kernels import comparisons
from ._checks import check_mask, check_same_dtype, warn
from ._creation import as_filler, check_representable

Binary = Callable[[Tensor, Operand], Tensor]


def _standard(name: str, standard_name: str, **traits: Any) -> Primitive:
    """The kernels have the array API's names."""
    return Pointwise(getattr(comparisons, standard_name), name, **traits)


def _comparison(name: str, standard_name: str, symbol: str, kinds: str = "buif") -> Binary:
    op = _standard(name, standard_name, kinds=kinds, widens="b")

    def compare(input: Tensor, other: Operand) -> Tensor:
        number = as_number(other) if not input._dtype._differentiable else None
        if isinstance(number, int) and number not in _dtypes.integer_range(input._dtype):
            # Compare by value: 300 must not wrap round to a uint8. Only its side of the range matters.
            input, other = input.to(_dtypes.bool_).to(_dtypes.int8), 2 if number > 0 else -1
        return op(input, other)

    aliases = () if name == "eq" else (standard_name,)
    return export(*aliases, inplace=True)(named(name, f"Return ``input {symbol} other``.", compare))


eq = _comparison("eq", "equal", "==", "buifc")
ne = _comparison("ne", "not_equal", "!=", "buifc")
lt = _comparison("lt", "less", "<")
le = _comparison("le", "less_equal", "<=")
gt = _comparison("gt", "greater", ">")
ge = _comparison("ge", "greater_equal", ">=")


def _bitwise(name: str, symbol: str, kinds: str = "bui") -> Binary:
    op = _standard(name, name, kinds=kinds, widens="")

    def definition(input: Operand, other: Operand) -> Tensor:
        return op(input, other)

    return export(inplace=True)(named(name, f"Return ``input {symbol} other``.", definition))


bitwise_and = _bitwise("bitwise_and", "&")
bitwise_or = _bitwise("bitwise_or", "|")
bitwise_xor = _bitwise("bitwise_xor", "^")
bitwise_left_shift = _bitwise("bitwise_left_shift", "<<", "ui")
bitwise_right_shift = _bitwise("bitwise_right_shift", ">>", "ui")
_bitwise_not = _standard("bitwise_not", "bitwise_invert", kinds="bui", widens="")


@export(inplace=True)
def bitwise_not(input: Tensor) -> Tensor:
    """Return ``~input``."""
    return _bitwise_not(input)


@export(inplace=True)
@planned
def logical_not(input: Tensor) -> Tensor:
    """Return where ``input`` is zero."""
    return eq(input, False)


def _logical(word: str, bitwise: Binary) -> None:
    @planned
    def definition(input: Tensor, other: Tensor) -> Tensor:
        return bitwise(input.to(_dtypes.bool_), other.to(_dtypes.bool_))

    doc = f"Return the logical {word} of each pair. Anything but zero is true."
    export(inplace=True)(named(f"logical_{word}", doc, definition))


_logical("and", bitwise_and)
_logical("or", bitwise_or)
_logical("xor", bitwise_xor)


def _predicate(name: str, what: str) -> None:
    op = _standard(name, name)

    @planned
    def definition(input: Tensor) -> Tensor:
        return op(input.detach())

    export(out=False)(named(name, f"Return where ``input`` is {what}.", definition))


_predicate("isnan", "NaN")
_predicate("isinf", "infinite")
_predicate("isfinite", "neither NaN nor infinite")


@export()
@planned
def isposinf(input: Tensor) -> Tensor:
    """Return where ``input`` is positive infinity."""
    return input.isinf() & (input > 0)


@export()
@planned
def isneginf(input: Tensor) -> Tensor:
    """Return where ``input`` is negative infinity."""
    return input.isinf() & (input < 0)


@export(out=False)
@planned
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Return where ``abs(input - other) <= atol + rtol * abs(other)``."""
    check_same_dtype("isclose", input, other)
    if rtol < 0 or atol < 0:
        raise RuntimeError(f"isclose: rtol and atol must not be negative, got {rtol} and {atol}")
    same = input == other
    if equal_nan:
        same = same | (input.isnan() & other.isnan())
    a, b = (x.detach() if x._dtype._differentiable else x.to(_dtypes.get_default_dtype()) for x in (input, other))
    error = (a - b).abs()
    return same | ((error <= atol + rtol * b.abs()) & (error < math.inf) & bool(rtol or atol))


def _all_hold(mask: Tensor) -> bool:
    """Only the answer leaves a GPU."""
    return _host.is_all_true((mask if mask.is_cpu and not mask._is_sparse else mask.all())._to_host())


@export(out=False)
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Return whether ``isclose`` holds everywhere."""
    return _all_hold(input.isclose(other, rtol, atol, equal_nan))


@export(out=False)
def equal(input: Tensor, other: Tensor) -> bool:
    """Return whether two tensors have the same shape and values."""
    return input._shape == other._shape and _all_hold(eq(input, other))


_where = Pointwise(_kernels.where, widens="", tensors=("condition",))
_where.gradients(
    lambda grad, condition: _where(grad, 0, condition=condition),
    lambda grad, condition: _where(0, grad, condition=condition),
)


@function()
@planned
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """Return ``input`` where ``condition`` holds and ``other`` elsewhere; or, alone, the indices where it holds."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    if condition._dtype is _dtypes.uint8:
        warn("where: a uint8 condition is deprecated. Use a bool tensor.")
        condition = condition.bool()
    check_mask("where", condition)
    if type(input) is int or type(other) is int:
        number, partner = (input, other) if type(input) is int else (other, input)
        if isinstance(partner, Tensor) and partner._dtype._is_integer:  # it must not wrap round
            check_representable("where", number, partner._dtype)
    return _where(input, other, condition=condition)


def _where_method(input: Tensor, condition: Tensor, other: Operand) -> Tensor:
    return where(condition, input, other)


special(named("where", "Return this tensor where ``condition`` holds, and ``other`` elsewhere.", _where_method))


@export(inplace=True, out=False)
@planned
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """Return a copy with ``value`` where ``mask`` is true."""
    check_mask("masked_fill", mask)
    _shapes.broadcast("masked_fill", input._shape, mask._shape)
    value = as_filler("masked_fill", input, value)
    return _where(value.to(input._dtype), input, condition=mask).contiguous()

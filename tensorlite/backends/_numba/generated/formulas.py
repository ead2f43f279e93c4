"""A formula as a function on lanes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from ..._formulas import Formula, Value
from ..._formulas.writing import INPUTS, steps, written
from . import angles, division, elementary, special
from .values import Lanes, fma, maximum, minimum, where


def _shift_left(a: Lanes, b: Lanes) -> Lanes:
    return where(b.bits() < a.width, a << b, 0)


def _shift_right(a: Lanes, b: Lanes) -> Lanes:
    """As in PyTorch, a shift that is negative or too long leaves only the sign."""
    return where(b.bits() < a.width, a >> b, a >> a.width - 1 if a.kind == "i" else 0)


def _intrinsic(name: str) -> Callable[..., Lanes]:
    return lambda x, *others: x.apply(name, *others)


_ON_ANY: dict[str, Any] = {
    "less": operator.lt, "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
    "equal": operator.eq, "not_equal": operator.ne, "where": where, "maximum": maximum, "minimum": minimum,
}  # fmt: skip
_ON_BOOLS = _ON_ANY | {
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor,
    "bitwise_invert": operator.invert,
}  # fmt: skip
_ARITHMETIC: dict[str, Any] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "negative": operator.neg, "abs": abs,
    "square": lambda x: x * x, "floor_divide": division.floor_divide, "remainder": division.remainder,
}  # fmt: skip
_ON_INTEGERS = _ON_BOOLS | _ARITHMETIC | {
    "bitwise_left_shift": _shift_left, "bitwise_right_shift": _shift_right,
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, x)),
}  # fmt: skip
_NAMED_ALIKE = "exp2", "expm1", "log", "log2", "log1p", "sin", "cos", "tanh", "sigmoid", "tan", "logaddexp", "hypot"
_HYPERBOLIC = "sinh", "cosh", "asinh", "acosh", "atanh"
_ON_FLOATS = _ON_ANY | _ARITHMETIC | {
    **{name: _intrinsic(name) for name in ["sqrt", "floor", "ceil", "trunc", "copysign"]},
    **{name: getattr(elementary, name) for name in _NAMED_ALIKE},
    **{name: getattr(angles, name) for name in _HYPERBOLIC},
    "exp": elementary.gradual_exp, "normal_density": elementary.normal_density,
    "special ndtr": elementary.normal_cdf, "special erf": elementary.erf,
    "divide": operator.truediv, "reciprocal": lambda x: 1 / x, "fma": fma, "round": _intrinsic("rint"),
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, x + 0)),
    "isnan": lambda x: x != x, "isinf": lambda x: abs(x) == math.inf, "isfinite": lambda x: abs(x) < math.inf,
    "signbit": lambda x: x.bits("i") < 0, "exponent_limit": lambda x: x.like(128 if x.is_single else 1024),
}  # fmt: skip
_ONLY_ON_FLOAT32 = {
    **{name: getattr(angles, name) for name in ("asin", "acos", "atan", "atan2")},
    "log10": special.log10, "pow": special.power,
    "special erfc": special.erfc, "special erfinv": special.erfinv, "special gammaln": special.lgamma,
}  # fmt: skip
_OPERATIONS: dict[str, dict[str, Any]] = {
    "b": _ON_BOOLS,
    "u": _ON_INTEGERS,
    "i": _ON_INTEGERS,
    "f": _ON_FLOATS | _ONLY_ON_FLOAT32,
}


def _operation(value: Value, kind: str) -> Callable[..., Lanes] | None:
    if kind != "f" and any(isinstance(each, float) for each in value.arguments):
        return None
    return _OPERATIONS[getattr(value.arguments[0], "kind", None) or kind].get(value.operation)


@functools.cache
def traced(formula: Formula, kind: str) -> Value | None:
    """The result for operands of one kind, or None if the formula is left to its portable form."""
    if formula.options and kind != "f":  # options are passed as doubles, which do not hold every integer
        return None
    operations = list(steps(result := formula.trace(kind)))
    if [each.operation for each in operations] in ([], ["special ndtr"]):  # alone, that is wanted for its far tail
        return None
    return result if all(_operation(each, kind) for each in operations) else None


def needs_float32(result: Value) -> bool:
    return any(each.operation in _ONLY_ON_FLOAT32 for each in steps(result))


def identity(formula: Formula, result: Value) -> str:
    """Text that differs if the code would."""
    code = written(result, lambda value, arguments: f"{value.operation}({', '.join(arguments)})")
    return repr((formula.operands, formula.options, code))


def evaluated(result: Value, kind: str, inputs: dict[str, Lanes]) -> Lanes:
    """``inputs`` has the operands and options by name."""
    known: dict[int, Lanes] = {}

    def lanes_of(argument: Any) -> Any:
        if not isinstance(argument, Value):
            return argument
        return inputs[argument.arguments[0]] if argument.operation in INPUTS else known[id(argument)]

    for value in steps(result):
        operation: Any = _operation(value, kind)
        known[id(value)] = operation(*map(lanes_of, value.arguments))
    return known[id(result)]

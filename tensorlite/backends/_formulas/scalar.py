"""The operations that formulas are written in. They mean what the array API's functions of the same names do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

KINDS = "buifc"  # bool, unsigned, signed integer, float and complex


def _applied(operation: str, *arguments: Value | float, kind: str | None = None) -> Value:
    kinds = [each.kind for each in arguments if isinstance(each, Value) and each.kind]
    return Value(operation, arguments, (kind or kinds[-1]) if kinds else None)


def _operator(operation: str, kind: str | None = None) -> Callable[[Value, Value | float], Value]:
    return lambda a, b: _applied(operation, a, b, kind=kind)


def _reflected(operation: str) -> Callable[[Value, float], Value]:
    return lambda b, a: _applied(operation, a, b)


class Value:
    """One element in a traced formula: the result of ``operation`` on ``arguments``, which are values or numbers.

    The operations "operand" and "option" have a name as their one argument. ``kind`` is the kind of the dtype. It is
    None for what is the same for all elements: options, and what is computed from them alone.
    """

    __slots__ = ("arguments", "kind", "operation")

    def __init__(self, operation: str, arguments: tuple[Any, ...], kind: str | None) -> None:
        self.operation, self.arguments, self.kind = operation, arguments, kind

    @property
    def is_integer(self) -> bool:
        return self.kind in ("u", "i")

    @property
    def is_complex(self) -> bool:
        return self.kind == "c"

    def __bool__(self) -> bool:
        raise TypeError("formula: cannot branch on a value. Use where(), and join conditions with & and |.")

    def __neg__(self) -> Value:
        return _applied("negative", self)

    def __invert__(self) -> Value:
        return _applied("bitwise_invert", self)

    def __abs__(self) -> Value:
        return _applied("abs", self, kind="f" if self.is_complex else None)

    def __eq__(self, other: Any) -> Value:  # type: ignore[override]
        return _applied("equal", self, other, kind="b")

    def __ne__(self, other: Any) -> Value:  # type: ignore[override]
        return _applied("not_equal", self, other, kind="b")

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _operator("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _operator("divide"), _reflected("divide")
    __floordiv__, __mod__, __pow__ = _operator("floor_divide"), _operator("remainder"), _operator("pow")
    __and__, __or__, __xor__ = _operator("bitwise_and"), _operator("bitwise_or"), _operator("bitwise_xor")
    __lshift__, __rshift__ = _operator("bitwise_left_shift"), _operator("bitwise_right_shift")
    __lt__, __le__ = _operator("less", "b"), _operator("less_equal", "b")
    __gt__, __ge__ = _operator("greater", "b"), _operator("greater_equal", "b")


def _unary(name: str, kind: str | None = None) -> Callable[[Value], Value]:
    def function(x: Value) -> Value:
        return _applied(name, x, kind=kind)

    function.__name__ = name
    return function


def _binary(name: str, kind: str | None = None) -> Callable[[Value, Value | float], Value]:
    def function(a: Value, b: Value | float) -> Value:
        return _applied(name, a, b, kind=kind)

    function.__name__ = name
    return function


square, sqrt, reciprocal = map(_unary, ("square", "sqrt", "reciprocal"))
exp, exp2, expm1 = map(_unary, ("exp", "exp2", "expm1"))
log, log2, log10, log1p = map(_unary, ("log", "log2", "log10", "log1p"))
sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
floor, ceil, trunc, round, sign = map(_unary, ("floor", "ceil", "trunc", "round", "sign"))
isnan, isinf, isfinite, signbit = (_unary(name, "b") for name in ("isnan", "isinf", "isfinite", "signbit"))
maximum, minimum, copysign, nextafter = map(_binary, ("maximum", "minimum", "copysign", "nextafter"))
atan2, hypot, logaddexp, gcd = map(_binary, ("atan2", "hypot", "logaddexp", "gcd"))
complex = _binary("complex", "c")

# These could be composed, but vector code computes each faster as a whole.
sigmoid = _unary("sigmoid")
normal_density = _unary("normal_density")


def conj(x: Value) -> Value:
    """A real value is its own conjugate, and is not copied."""
    return _applied("conj", x) if x.is_complex else x


def where(condition: Value, a: Value | float, b: Value | float) -> Value:
    """Both choices are computed. At least one of them must come from an operand."""
    return _applied("where", condition, a, b)


def fma(a: Value, b: Value | float, c: Value | float) -> Value:
    """``a * b + c``, in one instruction where there is one."""
    return _applied("fma", a, b, c)


def exponent_limit(x: Value) -> Value:
    """The least power of two that overflows the dtype of ``x``: 128 for float32."""
    return Value("exponent_limit", (x,), None)


def special(name: str, *arguments: Value) -> Value:
    """A function that the kernel ``special`` knows. Unless a backend has code for it, SciPy computes it on the host."""
    return _applied(f"special {name}", *arguments)

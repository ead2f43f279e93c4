"""A formula as CUDA C. ``T`` is the type that it computes in: the operands' own, or float for half precision."""

from __future__ import annotations

import math
from typing import Any

from .._formulas import Formula, Value
from .._formulas.writing import ARITHMETIC, BITWISE, COMPARISONS, steps, written

_SHARED = COMPARISONS | {"where": "({} ? {} : {})"}
_NUMBERS = _SHARED | {name: ARITHMETIC[name] for name in ("add", "subtract", "multiply")} | {"negative": "(-{})"}
_IN_THE_C_LIBRARY = """sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh
    atanh floor ceil trunc isnan isinf isfinite signbit copysign nextafter atan2 hypot"""


def _calls(names: str, prefix: str = "") -> dict[str, str]:
    """A spelling without braces is the name of a function."""
    return {name: prefix + name for name in names.split()}


_ON_FLOATS = _NUMBERS | _calls(_IN_THE_C_LIBRARY) | _calls("sigmoid") | {
    **_calls("maximum minimum square sign floor_divide remainder pow logaddexp normal_density", "scalar_"),
    "divide": ARITHMETIC["divide"], "reciprocal": "(1 / {})", "fma": "({} * {} + {})", "abs": "fabs", "round": "rint",
    "exponent_limit": "T(sizeof({}) == 8 ? 1024 : 128)",
    "special erf": "erf", "special erfc": "erfc", "special gammaln": "lgamma",
    "special ndtr": "(erfc({} * T(-0.7071067811865476)) / 2)",
}  # fmt: skip
_ON_INTEGERS = _NUMBERS | BITWISE | _calls("maximum minimum square sign", "scalar_") | {
    **_calls("abs floor_divide remainder pow gcd bitwise_left_shift bitwise_right_shift", "integer_"),
    "bitwise_invert": "(~{})",
}  # fmt: skip
_ON_BOOLS = _SHARED | BITWISE | {"bitwise_invert": "(!{})"}
_SPELLINGS = {"b": _ON_BOOLS, "u": _ON_INTEGERS, "i": _ON_INTEGERS, "f": _ON_FLOATS, "c": {}}

HELPERS = """
#define SCALAR template <class T> __device__ T
SCALAR scalar_maximum(T a, T b) { return a > b || a != a ? a : b; }
SCALAR scalar_minimum(T a, T b) { return a < b || a != a ? a : b; }
SCALAR scalar_square(T x) { return x * x; }
SCALAR scalar_sign(T x) { return x > 0 ? T(1) : x < 0 ? T(-1) : x; }
SCALAR scalar_normal_density(T x) { return exp(-x * x / 2) * T(0.3989422804014327); }
SCALAR scalar_logaddexp(T a, T b) { return scalar_maximum(a, b) + log1p(exp(a == b ? T(0) : -fabs(a - b))); }
// As on the CPU, the usual exponents are products.
SCALAR scalar_pow(T a, T b) { return b == 2 ? a * a : b == 3 ? a * a * a : pow(a, b); }
template <class T> __device__ bool overshoots(T rest, T b) { return rest != 0 && (rest < 0) != (b < 0); }
// CuPy's own remainder and floor_divide lose every digit when the quotient is large.
SCALAR scalar_remainder(T a, T b) {
    T rest = fmod(a, b);
    return overshoots(rest, b) ? rest + b : rest == 0 ? copysign(rest, b) : rest;
}
SCALAR scalar_floor_divide(T a, T b) {
    if (b == 0) return a / b;
    T rest = fmod(a, b), whole = rint((a - rest) / b) - overshoots(rest, b);
    return whole == 0 ? copysign(whole, a / b) : whole;
}
// A zero divisor is reported later, so it gets here. C leaves that undefined, and the least integer over -1 too.
template <class T> __device__ bool is_minus_one(T x) { return x < 0 && x == T(-1); }
SCALAR integer_remainder(T a, T b) {
    T rest = b == 0 || is_minus_one(b) ? 0 : a % b;
    return overshoots(rest, b) ? rest + b : rest;
}
SCALAR integer_floor_divide(T a, T b) {
    return b == 0 ? 0 : is_minus_one(b) ? T(-Bits(a)) : a / b - overshoots(T(a % b), b);
}
SCALAR integer_abs(T x) { return x < 0 ? T(-Bits(x)) : x; }
SCALAR integer_pow(T a, T b) {
    Bits result = 1;
    for (Bits factor = a, rest = b; rest; rest /= 2, factor *= factor) result *= rest % 2 ? factor : 1;
    return result;
}
SCALAR integer_gcd(T a, T b) {
    Bits larger = a < 0 ? -Bits(a) : a, smaller = b < 0 ? -Bits(b) : b;
    while (smaller) { Bits rest = larger % smaller; larger = smaller; smaller = rest; }
    return larger;
}
SCALAR integer_bitwise_left_shift(T a, T b) { return Bits(b) < 8 * sizeof(T) ? Bits(a) << b : 0; }
SCALAR integer_bitwise_right_shift(T a, T b) { return Bits(b) < 8 * sizeof(T) ? a >> b : a < 0 ? -1 : 0; }
"""


def _literal(number: float) -> str:
    return f"T({repr(number).replace('inf', 'INF') if not math.isnan(number) else 'INF - INF'})"


def _spelling(value: Value, kind: str) -> str | None:
    """How C writes an operation in a formula of this kind, if it can."""
    if kind != "f" and any(isinstance(each, float) for each in value.arguments):
        return None
    own_kind = getattr(value.arguments[0], "kind", None) or kind
    return _SPELLINGS[own_kind].get(value.operation)


def body(formula: Formula, kind: str) -> str | None:
    """Statements that set ``out``, or None if the formula is left to its portable form in this kind of dtype."""

    def spell(value: Value, arguments: list[str]) -> str:
        spelling: Any = _spelling(value, kind)
        text = spelling.format(*arguments) if "{}" in spelling else f"{spelling}({', '.join(arguments)})"
        # C widens small integers and bools, and they must wrap round after each step.
        return f"bool({text})" if value.kind == "b" else f"T({text})" if value.is_integer else text

    result = formula.trace(kind)
    operations = list(steps(result))
    if not operations or not all(_spelling(value, kind) for value in operations):
        return None
    if formula.options and kind != "f":  # options are passed as doubles, which do not hold every integer
        return None
    code = written(result, spell, _literal)
    variables = [f"const auto {name} = {expression};" for name, expression in code.variables]
    return " ".join([f"typedef decltype({formula.operands[0]}) T;", *variables, f"out = {code.result};"])

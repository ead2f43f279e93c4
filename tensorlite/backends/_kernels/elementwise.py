"""The formulas of arithmetic and the elementary functions."""

from __future__ import annotations

import builtins
import math

from .._backend import Array, Backend, kernel
from .._formulas import Formula, Requirement, Value, formula, requiring
from .._formulas import scalar as s

# Each of these is one scalar operation.
square, sqrt, reciprocal, conj = map(formula, (s.square, s.sqrt, s.reciprocal, s.conj))
exp, exp2, expm1 = map(formula, (s.exp, s.exp2, s.expm1))
log, log2, log10, log1p = map(formula, (s.log, s.log2, s.log10, s.log1p))
sin, cos, tan, asin, acos, atan = map(formula, (s.sin, s.cos, s.tan, s.asin, s.acos, s.atan))
sinh, cosh, asinh, acosh, atanh = map(formula, (s.sinh, s.cosh, s.asinh, s.acosh, s.atanh))
floor, ceil, trunc, round = map(formula, (s.floor, s.ceil, s.trunc, s.round))
maximum, minimum, copysign, nextafter = map(formula, (s.maximum, s.minimum, s.copysign, s.nextafter))
atan2, hypot, logaddexp, gcd = map(formula, (s.atan2, s.hypot, s.logaddexp, s.gcd))


@kernel
def where(backend: Backend, a: Array, b: Array, *, condition: Array) -> Array:
    return backend.xp.where(condition, a, b)


@formula
def add(a: Value, b: Value) -> Value:
    return a + b


@formula
def subtract(a: Value, b: Value) -> Value:
    return a - b


@formula
def multiply(a: Value, b: Value) -> Value:
    return a * b


@formula
def divide(a: Value, b: Value) -> Value:
    return a / b


def _divisor_is_not_zero(op: str) -> Requirement:
    return Requirement(Formula(lambda a, b: b != 0), f"{op}: ZeroDivisionError: an integer divisor is zero", "ui")


@requiring(_divisor_is_not_zero("floor_divide"))
def floor_divide(a: Value, b: Value) -> Value:
    return a // b


@requiring(_divisor_is_not_zero("remainder"))
def remainder(a: Value, b: Value) -> Value:
    return a % b


@requiring(_divisor_is_not_zero("fmod"))
def fmod(a: Value, b: Value) -> Value:
    if not a.is_integer:
        return s.copysign(builtins.abs(a) % builtins.abs(b), a)
    rest = a % b
    return s.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


@requiring(_divisor_is_not_zero("div"))
def trunc_divide(a: Value, b: Value) -> Value:
    return (a - fmod.formula(a, b)) // b if a.is_integer else s.trunc(a / b)


@formula
def pow(a: Value, b: Value) -> Value:
    """Of floats or complex numbers."""
    return a**b


@formula
def integer_pow(a: Value, b: Value) -> Value:
    """A negative power rounds to zero, unless the base is 1 or -1."""
    is_negative = b < 0
    return s.where(is_negative & (builtins.abs(a) != 1), 0, a ** s.where(is_negative, b % 2, b))


@formula
def cube(x: Value) -> Value:
    return x * x * x


@formula
def inverse_square(x: Value) -> Value:
    return s.reciprocal(x * x)


@formula
def rsqrt(x: Value) -> Value:
    return s.reciprocal(s.sqrt(x))


@formula
def negative(x: Value) -> Value:
    return -x


@formula
def abs(x: Value) -> Value:
    return builtins.abs(x)


@formula
def sign(x: Value) -> Value:
    """As in PyTorch, that of NaN is zero."""
    return s.sign(x) if x.is_integer else s.where(s.isnan(x), 0, s.sign(x))


@formula
def clamp(x: Value, *, low: Value, high: Value) -> Value:
    return s.minimum(s.maximum(x, low), high)


@formula
def clamp_grad(grad: Value, x: Value, *, low: Value, high: Value) -> Value:
    return s.where((x >= low) & (x <= high), grad, 0.0)


@formula
def clamp_between(x: Value, low: Value, high: Value) -> Value:
    return clamp.formula(x, low=low, high=high)


@formula
def deg2rad(x: Value) -> Value:
    return x * (math.pi / 180)


@formula
def rad2deg(x: Value) -> Value:
    return x * (180 / math.pi)


@formula
def logaddexp2(a: Value, b: Value) -> Value:
    gap = s.where(a == b, 0.0, builtins.abs(a - b))  # equal infinities have no difference
    return s.maximum(a, b) + s.log1p(s.exp2(-gap)) / math.log(2)


@formula
def ldexp(a: Value, b: Value) -> Value:
    if a.is_complex:
        return a * s.exp2(b)
    # In three factors, each of which is in range whenever the result can be.
    reach = s.exponent_limit(a) - 2
    third = clamp.formula(s.trunc(b / 3), low=-reach, high=reach)
    factor = s.exp2(third)
    return a * s.exp2(b - 2 * third) * factor * factor


@formula
def lcm(a: Value, b: Value) -> Value:
    divisor = s.gcd(a, b)
    return builtins.abs(a // s.where(divisor == 0, 1, divisor) * b)


@formula
def make_complex(real: Value, imag: Value) -> Value:
    return s.complex(real, imag)


@formula
def add_scaled(a: Value, b: Value, alpha: Value) -> Value:
    return a + b * alpha


@formula
def addcmul(x: Value, a: Value, b: Value, value: Value) -> Value:
    return x + value * a * b


@formula
def addcdiv(x: Value, a: Value, b: Value, value: Value) -> Value:
    return x + value * a / b


@formula
def lerp(start: Value, end: Value, weight: Value) -> Value:
    """Of floats. It goes from the nearer end, so it is exact at both."""
    near_start = builtins.abs(weight) < 0.5
    return s.where(near_start, start, end) + s.where(near_start, weight, weight - 1) * (end - start)


@formula
def nan_to_num(x: Value, *, filler: Value, high: Value, low: Value) -> Value:
    return s.where(s.isnan(x), filler, s.where(x == math.inf, high, s.where(x == -math.inf, low, x)))


@formula
def frac(x: Value) -> Value:
    return x - s.trunc(x)


@formula
def nearest_byte(x: Value) -> Value:
    """The float that a pixel is rounded to."""
    return s.floor(clamp.formula(x + 0.5, low=0.0, high=255.0))

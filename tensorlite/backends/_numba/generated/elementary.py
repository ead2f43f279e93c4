"""exp and its relatives on vectors of floats. Each is good to a few units in the last place."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from llvmlite import ir

from .values import I32, Lanes, either, fma, maximum, where

_LN2_HIGH = 355 / 512  # so few bits that its multiples are exact
_LN2_LOW = -2.1219444005469058e-4


def polynomial(x: Lanes, coefficients: Sequence[Any]) -> Lanes:
    *lower, highest = coefficients
    return functools.reduce(lambda result, term: fma(result, x, term), reversed(lower), x.like(highest))


def _series(x: Lanes, coefficient: Callable[[int], float], single: int, double: int) -> Lanes:
    """A polynomial with so many terms in each float type. Coefficient 0 is the constant."""
    return polynomial(x, list(map(coefficient, range(single if x.is_single else double))))


def _mantissa_bits(x: Lanes) -> int:
    return 23 if x.is_single else 52


def _rounder(x: Lanes) -> float:
    """Adding this rounds to a whole number, and leaves that number in the lowest bits."""
    return 1.5 * 2.0 ** _mantissa_bits(x)


def _bias(x: Lanes) -> int:
    return 127 if x.is_single else 1023


def _into_exponent(shifted: Lanes) -> Lanes:
    return (shifted.bits() << _mantissa_bits(shifted)).as_float()


def _expm1_near_zero(r: Lanes) -> Lanes:
    return fma(r * r, _series(r, lambda n: 1 / math.factorial(n + 2), 6, 12), r)


def _reduced(x: Lanes) -> tuple[Lanes, Lanes]:
    """``(2 ** (n - 1), exp(r) - 1)``, where ``x = n ln 2 + r``. Halving lets the largest n fit the exponent."""
    shift = _rounder(x) + _bias(x) - 1
    shifted = fma(x, 1 / math.log(2), shift)
    n = shifted - shift
    return _into_exponent(shifted), _expm1_near_zero(fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x)))


def exp(x: Lanes) -> Lanes:
    """A result below about twice the smallest normal number becomes zero."""
    least, most = (-86.9, 89.0) if x.is_single else (-708.0, 710.0)
    half, excess = _reduced(where(x > most, most, x))
    return where(x < least, 0, fma(excess, 2, 2) * half)


def gradual_exp(x: Lanes) -> Lanes:
    """With the results that are too small to be normal numbers."""
    tiny = x < (-80 if x.is_single else -700)
    result = exp(where(tiny, x + 40, x))
    return where(tiny, result * math.exp(-40), result)


def exp2(x: Lanes) -> Lanes:
    """Exact for whole numbers. The power of two comes in two factors, so that each is a normal number."""
    reach, shift = 1.5 * _bias(x), _rounder(x) + _bias(x)
    x = where(x > reach, reach, where(x < -reach, -reach, x))
    first = fma(x, 0.5, shift)
    whole = x + _rounder(x) - _rounder(x)
    second = whole - (first - shift) + shift
    return (_expm1_near_zero((x - whole) * math.log(2)) + 1) * _into_exponent(first) * _into_exponent(second)


def expm1(x: Lanes) -> Lanes:
    most = 89.0 if x.is_single else 710.0
    half, excess = _reduced(where(x > most, most, where(x < -40, -40, x)))
    # Halving would lose the last bit of the tiniest numbers, and the sign of zero.
    return where(abs(x) < 1e-30, x, fma(half, excess, half - 0.5) * 2)


def _logarithm(x: Lanes, join: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    """``join(e, log(m))``, where ``x = m * 2**e`` and ``m`` is from 0.707 to 1.414."""
    tiny = x < (2.0**-100 if x.is_single else 2.0**-1000)
    bits = where(tiny, x * 2.0**60, x).bits("i")
    exponent = bits - x.like(0.5**0.5).bits("i") >> _mantissa_bits(x)
    m = (bits - (exponent << _mantissa_bits(x))).as_float()
    e = exponent.changed("trunc", I32, "i").changed("sitofp", x.element, "f")
    s = (m - 1) / (m + 1)  # log(m) is 2 atanh(s), and 2 s is (m - 1) (1 - s)
    near_one = fma(s, fma(s * s, _series(s * s, lambda n: 2 / (2 * n + 3), 4, 11), 1 - m), m - 1)
    result = join(where(tiny, e - 60, e), near_one)
    return where(x > 0, where(x < math.inf, result, x), where(x >= 0, -math.inf, x.like(math.nan)))


def log(x: Lanes) -> Lanes:
    return _logarithm(x, lambda e, rest: fma(e, _LN2_HIGH, fma(e, _LN2_LOW, rest)))


def log2(x: Lanes) -> Lanes:
    """Exact for powers of two."""
    return _logarithm(x, lambda e, rest: fma(rest, 1 / math.log(2), e))


def log1p(x: Lanes) -> Lanes:
    """The second term restores what adding one has rounded off."""
    total = x + 1
    lost = (x - (total - 1)) / total
    return (log(total) + where(lost != lost, 0, lost)).apply("copysign", x)


def sigmoid(x: Lanes) -> Lanes:
    return 1 / (exp(0 - x) + 1)


def tanh(x: Lanes) -> Lanes:
    size = abs(x)
    half, excess = _reduced(where(size > 20, 20, size) * 2)
    half_expm1 = fma(half, excess, half - 0.5)
    return (half_expm1 / (half_expm1 + 1)).apply("copysign", x)


def _tail_over_density(t: float) -> float:
    x = 4 / t - 4
    return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2) / t


@functools.cache
def _fitted(degree: int) -> Any:
    """Beyond x = 14, where t is 2 / 9, the tail is zero in float32."""
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(_tail_over_density), degree, (2 / 9, 1))
    return fit.convert(kind=np.polynomial.Polynomial, domain=(0, 1), window=(-0.5, 0.5)).coef.tolist()


def _bell(x: Lanes) -> Lanes:
    return exp(x * x * -0.5)


def _normal_tail(x: Lanes) -> Lanes:
    """The chance of lying beyond ``|x|``: the bell, times a polynomial in ``1 / (1 + |x| / 4)``."""
    t = 1 / fma(abs(x), 0.25, 1)
    return _bell(x) * t * _series(t - 0.5, _fitted(9 if x.is_single else 20).__getitem__, 10, 21)


def normal_cdf(x: Lanes) -> Lanes:
    """Far out in the lower tail, it is close to the truth but no longer has all its digits."""
    tail = _normal_tail(x)
    return where(x < 0, tail, 1 - tail)


def normal_density(x: Lanes) -> Lanes:
    return _bell(x) * (1 / math.sqrt(2 * math.pi))


def erf(x: Lanes) -> Lanes:
    def term(n: int) -> float:
        return 2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1)

    far = fma(_normal_tail(x * math.sqrt(2)), -2, 1).apply("copysign", x)
    return where(abs(x) < 1, x * _series(x * x, term, 11, 19), far)


def _cos_and_sin_near_zero(angle: Lanes) -> tuple[Lanes, Lanes]:
    """Within an eighth of a turn."""
    square = angle * angle
    cosine = _series(square, lambda n: (-1) ** n / math.factorial(2 * n), 6, 10)
    return cosine, angle * _series(square, lambda n: (-1) ** n / math.factorial(2 * n + 1), 5, 9)


def turn_cos_and_sin(turns: Lanes) -> tuple[Lanes, Lanes]:
    """Of ``2 * pi * turns``, for turns from 0 to 1. Taking off the nearest quarter leaves an angle within an eighth."""
    quarters = fma(turns, 4, _rounder(turns)) - _rounder(turns)
    cosine, sine = _cos_and_sin_near_zero(fma(quarters, -0.25, turns) * (2 * math.pi))
    is_odd = abs(abs(quarters - 2) - 1) < 0.5
    across, up = where(is_odd, sine, cosine), where(is_odd, cosine, sine)
    return where(abs(quarters - 1.5) < 1, 0 - across, across), where(abs(quarters - 2.5) < 1, 0 - up, up)


def _quarter_turn_in_parts() -> tuple[float, float, float]:
    """The first two have 33 bits, so that their products with a count of up to 20 bits are exact."""
    whole = Fraction("1.570796326794896619231321691639751442098584699687")
    first = Fraction(round(whole * 2**32), 2**32)
    second = Fraction(round((whole - first) * 2**66), 2**66)
    return float(first), float(second), float(whole - first - second)


_LARGEST_ANGLE = 1e6


def _wave(x: Lanes, name: str, quarters_ahead: int) -> Lanes:
    """A sine. Whole quarter turns are taken off in float64. Huge angles are left to the C library."""
    angle = x.changed("fpext", ir.DoubleType(), "f") if x.is_single else x
    shifted = fma(angle, 2 / math.pi, _rounder(angle))
    for part in _quarter_turn_in_parts():
        angle = fma(shifted - _rounder(angle), -part, angle)
    cosine, sine = _cos_and_sin_near_zero(angle.changed("fptrunc", x.element, "f") if x.is_single else angle)
    quarters = shifted.bits().changed("trunc", ir.IntType(x.width), "u") + quarters_ahead
    size = where((quarters & 1) != 0, cosine, sine)
    result, is_huge = where((quarters & 2) != 0, -size, size), abs(x) > _LARGEST_ANGLE
    return either(is_huge.any(), lambda: where(is_huge, x.apply(name), result), lambda: result)


def sin(x: Lanes) -> Lanes:
    return where(x == 0, x, _wave(x, "sin", 0))


def cos(x: Lanes) -> Lanes:
    return _wave(x, "cos", 1)


def tan(x: Lanes) -> Lanes:
    return sin(x) / cos(x)  # LLVM keeps one copy of what the two share


def logaddexp(a: Lanes, b: Lanes) -> Lanes:
    return maximum(a, b) + log1p(gradual_exp(where(a == b, 0, -abs(a - b))))  # equal infinities have no difference


def hypot(a: Lanes, b: Lanes) -> Lanes:
    """A power of two brings both to where their squares are normal numbers."""
    larger, reach = maximum(abs(a), abs(b)), 2.0 ** (40 if a.is_single else 400)
    factor = 2.0 ** (90 if a.is_single else 700)
    scale = where(larger > reach, 1 / factor, where(larger < 1 / reach, factor, a.like(1)))
    x, y = a * scale, b * scale
    return where((abs(a) == math.inf) | (abs(b) == math.inf), math.inf, fma(x, x, y * y).apply("sqrt") / scale)

"""exp and its relatives on vectors, inlined into kernels. Each is good to a few units in the last place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types

from .frontend import inline
from .simd import Call, absolute, copysign, fma, instruction, into_exponent, is_single, split_exponent, sqrt, where


def _polynomial(single: Sequence[float], double: Sequence[float]) -> Any:
    """An instruction that evaluates the coefficients for its float type, which start with the constant."""

    def emit(call: Call) -> Any:
        x, builder = call.values[0], call.builder
        terms = [
            x.type([float(each)] * x.type.count)
            for each in (single if call.result.element == types.float32 else double)
        ]
        result = terms.pop()
        while terms:
            result = builder.fadd(builder.fmul(result, x, flags=["contract"]), terms.pop(), flags=["contract"])
        return result

    return instruction(lambda x: x)(emit)


_exp_tail = _polynomial(*([1 / math.factorial(power) for power in range(2, last + 1)] for last in (7, 13)))
_LN2_HIGH = 355 / 512  # so few bits that its multiples are exact
_EXP_OF_MINUS_40 = math.exp(-40)
_LN2_LOW = -2.1219444005469058e-4


@inline
def _reduced(x: Any) -> tuple[Any, Any]:
    """``(2 ** (n - 1), exp(r) - 1)``, where ``x = n ln 2 + r``. Halving lets the largest n fit the exponent."""
    # Adding this rounds to a whole number, and leaves the biased exponent in the lowest bits.
    shift = 1.5 * 2.0**23 + 126 if is_single(x) else 1.5 * 2.0**52 + 1022
    shifted = fma(x, 1 / math.log(2), shift)
    n = shifted - shift
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    return into_exponent(shifted), fma(r * r, _exp_tail(r), r)


@inline
def exp(x: Any) -> Any:
    """A result below about twice the smallest normal number becomes zero."""
    least, most = (-86.9, 89.0) if is_single(x) else (-708.0, 710.0)
    half, excess = _reduced(where(x > most, most, x))
    return where(x < least, 0, fma(excess, 2, 2) * half)


@inline
def gradual_exp(x: Any) -> Any:
    """With the results that are too small to be normal numbers."""
    tiny = x < (-80 if is_single(x) else -700)
    result = exp(where(tiny, x + 40, x))
    return where(tiny, result * _EXP_OF_MINUS_40, result)


@inline
def expm1(x: Any) -> Any:
    most = 89.0 if is_single(x) else 710.0
    half, excess = _reduced(where(x > most, most, where(x < -40, -40, x)))
    # Halving would lose the last bit of the tiniest numbers, and the sign of zero.
    return where(absolute(x) < 1e-30, x, fma(half, excess, half - 0.5) * 2)


_log_tail = _polynomial(*([2 / power for power in range(3, last + 1, 2)] for last in (9, 23)))


@inline
def log(x: Any) -> Any:
    """``log(m)`` is ``2 atanh(s)``, where ``s = (m - 1) / (m + 1)``."""
    tiny = x < (2.0**-100 if is_single(x) else 2.0**-1000)
    m, e = split_exponent(where(tiny, x * 2.0**60, x))
    e, s = where(tiny, e - 60, e), (m - 1) / (m + 1)
    near_one = fma(s, fma(s * s, _log_tail(s * s), 1 - m), m - 1)  # 2 s is (m - 1) (1 - s)
    result = fma(e, _LN2_HIGH, fma(e, _LN2_LOW, near_one))
    return where(x > 0, where(x < math.inf, result, x), where(x >= 0, -math.inf, sqrt(x)))


@inline
def log1p(x: Any) -> Any:
    """The second term restores what adding one has rounded off."""
    total = x + 1
    lost = (x - (total - 1)) / total
    return copysign(log(total) + where(lost != lost, 0, lost), x)


@inline
def sigmoid(x: Any) -> Any:
    return 1 / (exp(0 - x) + 1)


@inline
def tanh(x: Any) -> Any:
    size = absolute(x)
    half, excess = _reduced(where(size > 20, 20, size) * 2)
    half_expm1 = fma(half, excess, half - 0.5)
    return copysign(half_expm1 / (half_expm1 + 1), x)


def _tail_over_density(t: float) -> float:
    x = 4 / t - 4
    return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2) / t


def _fitted(degree: int) -> Any:
    """Beyond x = 14, where t is 2 / 9, the tail is zero in float32."""
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(_tail_over_density), degree, (2 / 9, 1))
    return fit.convert(kind=np.polynomial.Polynomial, domain=(0, 1), window=(-0.5, 0.5)).coef


_tail_factor = _polynomial(_fitted(9), _fitted(20))


@inline
def normal_cdf_and_density(x: Any) -> tuple[Any, Any]:
    """The standard normal distribution. The tail is ``exp(-x * x / 2)`` times a polynomial in ``1 / (1 + |x| / 4)``."""
    bell, t = exp(x * x * -0.5), 1 / fma(absolute(x), 0.25, 1)
    tail = bell * t * _tail_factor(t - 0.5)
    return where(x < 0, tail, 1 - tail), bell * (1 / math.sqrt(2 * math.pi))


_sine_over_angle = _polynomial(*([(-1) ** n / math.factorial(2 * n + 1) for n in range(terms)] for terms in (5, 9)))
_cosine = _polynomial(*([(-1) ** n / math.factorial(2 * n) for n in range(terms)] for terms in (6, 10)))


@inline
def turn_cos_and_sin(turns: Any) -> tuple[Any, Any]:
    """Of ``2 * pi * turns``, for turns from 0 to 1. Taking off the nearest quarter leaves an angle within an eighth."""
    shift = 1.5 * 2.0**23 if is_single(turns) else 1.5 * 2.0**52  # adding this rounds to a whole number
    quarters = fma(turns, 4, shift) - shift
    angle = fma(quarters, -0.25, turns) * (2 * math.pi)
    cosine, sine = _cosine(angle * angle), angle * _sine_over_angle(angle * angle)
    is_odd = absolute(absolute(quarters - 2) - 1) < 0.5
    across, up = where(is_odd, sine, cosine), where(is_odd, cosine, sine)
    return where(absolute(quarters - 1.5) < 1, 0 - across, across), where(absolute(quarters - 2.5) < 1, 0 - up, up)

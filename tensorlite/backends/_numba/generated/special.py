"""Functions on vectors of float32. Each is computed in float64, and so has all its digits."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from . import elementary
from .conversions import converted
from .values import Lanes, either, fma, where

_STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360
_SHIFT = 8  # from here on, those terms of Stirling's series are enough


def _in_float64(function: Callable[..., Lanes]) -> Callable[..., Lanes]:
    def narrow(x: Lanes, *others: Lanes | float) -> Lanes:
        wide = [converted(x.like(each), np.dtype(np.float64)) for each in (x, *others)]
        return converted(function(*wide), np.dtype(np.float32))

    return narrow


@_in_float64
def log10(x: Lanes) -> Lanes:
    return elementary.log(x) * (1 / math.log(10))


@_in_float64
def power(base: Lanes, exponent: Lanes) -> Lanes:
    """With C's results for zeros, infinities, NaN and negative bases."""
    size = elementary.exp(elementary.log(abs(base)) * exponent)
    size = where((exponent == 0) | ((abs(base) == 1) & ((base == 1) | (exponent == exponent))), 1, size)
    is_whole, half = exponent == exponent.apply("floor"), exponent * 0.5
    signed = where(is_whole & (half != half.apply("floor")), size.apply("copysign", base), size)
    return where((base < 0) & (base > -math.inf) & ~is_whole, math.nan, signed)


@_in_float64
def erfc(x: Lanes) -> Lanes:
    return 2 * elementary.normal_cdf(where(x > 11, 11, x) * -math.sqrt(2))  # beyond 11, it is zero in float32


def _erfinv_over_x(depth: float) -> float:
    """For the x whose ``sqrt(-log(1 - x * x))`` is ``depth``. The inverse is found by halving an interval."""
    x = math.sqrt(-math.expm1(-depth * depth))
    low, high = 0.0, 6.0
    for _ in range(64):
        middle = (low + high) / 2
        low, high = (middle, high) if math.erfc(middle) > math.exp(-depth * depth) / (1 + x) else (low, middle)
    return low / x


@_in_float64
def erfinv(x: Lanes) -> Lanes:
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(_erfinv_over_x), 26, (0, 4))  # no float32 lies deeper
    coefficients = fit.convert(kind=np.polynomial.Polynomial, domain=(0, 4)).coef.tolist()
    depth = abs(elementary.log((1 - x) * (1 + x))).apply("sqrt")
    return x * where(abs(x) == 1, math.inf, elementary.polynomial(fma(depth, 0.5, -1), coefficients))


@_in_float64
def lgamma(x: Lanes) -> Lanes:
    """Small arguments are moved up by the recurrence, and those up to zero are reflected."""
    size = where(x > 0, x, 1 - x)
    is_small = size < _SHIFT
    product = where(is_small, functools.reduce(lambda so_far, k: so_far * (size + k), range(1, _SHIFT), size), 1)
    z = where(is_small, size + _SHIFT, size)
    rest = elementary.polynomial((inverse := 1 / z) * inverse, _STIRLING) * inverse + 0.5 * math.log(math.tau)
    result = fma(z - 0.5, elementary.log(z), rest - z) - elementary.log(product)
    result = where((size == 1) | (size == 2), 0, result)

    def reflected() -> Lanes:
        sine = elementary.turn_cos_and_sin(abs(x - x.apply("rint")) * 0.5)[1]
        return where(x > 0, result, math.log(math.pi) - elementary.log(sine) - result)

    return where(abs(x) == math.inf, math.inf, either((x <= 0).any(), reflected, lambda: result))

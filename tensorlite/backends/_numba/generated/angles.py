"""The inverses of the circular functions on vectors of float32, and the hyperbolic functions on any floats."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from .elementary import exp, expm1, log, log1p, polynomial
from .values import Lanes, fma, maximum, minimum, where

_HUGE = 2.0**28  # beside its square, 1 is lost


def _atan_excess(square: float) -> float:
    x = math.sqrt(square)
    return (math.atan(x) / x - 1) / square


@functools.cache
def _fitted() -> Any:
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(_atan_excess), 9, (0, 1))
    return fit.convert(kind=np.polynomial.Polynomial, domain=(0, 1), window=(-0.5, 0.5)).coef.tolist()


def _first_quadrant(up: Lanes, across: Lanes) -> Lanes:
    """The angle of a point with no negative coordinate. It is worked out from the nearer axis."""
    high = maximum(up, across)
    slope = where(high == 0, 0, where(up == across, up.like(1), minimum(up, across) / high))
    square = slope * slope
    angle = fma(slope * square, polynomial(square - 0.5, _fitted()), slope)
    return where(up > across, math.pi / 2 - angle, where(slope == 1, math.pi / 4, angle))


def atan2(y: Lanes, x: Lanes) -> Lanes:
    angle = _first_quadrant(abs(y), abs(x))
    return where(x.bits("i") < 0, math.pi - angle, angle).apply("copysign", y)


def atan(x: Lanes) -> Lanes:
    return _first_quadrant(abs(x), x.like(1)).apply("copysign", x)


def _other_side(x: Lanes) -> Lanes:
    return ((1 - x) * (1 + x)).apply("sqrt")


def asin(x: Lanes) -> Lanes:
    return _first_quadrant(abs(x), _other_side(x)).apply("copysign", x)


def acos(x: Lanes) -> Lanes:
    return atan2(_other_side(x), x)


def _half_exp(x: Lanes) -> Lanes:
    """It is finite a little further than ``exp`` is."""
    return exp(x - 1) * (math.e / 2)


def sinh(x: Lanes) -> Lanes:
    size = abs(x)
    grown = expm1(size)
    return where(size > 20, _half_exp(size), (grown + grown / (grown + 1)) * 0.5).apply("copysign", x)


def cosh(x: Lanes) -> Lanes:
    grown = exp(size := abs(x))
    return where(size > 20, _half_exp(size), (grown + 1 / grown) * 0.5)


def asinh(x: Lanes) -> Lanes:
    size = abs(x)
    near = log1p(size + size * size / (1 + fma(size, size, 1).apply("sqrt")))
    return where(size > _HUGE, log(size) + math.log(2), near).apply("copysign", x)


def acosh(x: Lanes) -> Lanes:
    excess = where(x < 1, math.nan, x - 1)
    return where(x > _HUGE, log(x) + math.log(2), log1p(excess + (excess * (x + 1)).apply("sqrt")))


def atanh(x: Lanes) -> Lanes:
    size = where(abs(x) > 1, math.nan, abs(x))
    return (log1p(2 * size / (1 - size)) * 0.5).apply("copysign", x)

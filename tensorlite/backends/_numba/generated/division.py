"""Quotients that round down and their remainders, exactly as NumPy has them. CPUs have neither for vectors."""

from __future__ import annotations

import math

import numpy as np

from .conversions import converted
from .values import I32, Lanes, either, where

_DOUBLE = np.dtype(np.float64)


def _integer_quotient(a: Lanes, b: Lanes) -> Lanes:
    """Small integers divide exactly as doubles. A divisor of zero, which only an unused lane has, counts as one."""
    b = where(b == 0, 1, b)
    if a.kind == "u" and a.width >= 32:
        is_large = (a | b) >= 2**31
    elif a.width >= 32:
        is_large = (abs(a) | abs(b)).bits() >= 2**31
    else:
        is_large = a != a

    def as_doubles() -> Lanes:
        top, bottom = (converted(converted(x, np.dtype(np.int32)), _DOUBLE) for x in (a, b))
        whole = (top / bottom).apply("floor").changed("fptosi", I32, "i")
        return converted(whole, np.dtype(f"{a.kind}{a.width // 8}"))

    def one_by_one() -> Lanes:
        if a.kind == "u":
            return a // b
        safe = where(b == -1, 1, b)  # the CPU traps on the least integer over -1
        towards_zero = a.made(a.builder.sdiv(a.value, safe.value))
        is_high = (towards_zero * safe != a) & ((a ^ b) < 0)
        return where(b == -1, -a, where(is_high, towards_zero - 1, towards_zero))

    return either(is_large.any(), one_by_one, as_doubles)


def _left_over(a: Lanes, b: Lanes) -> Lanes:
    """C's ``fmod``, which is exact. What has a huge quotient, or is not finite, is left to the C library."""
    top, bottom = abs(a), abs(b)
    whole = (top / bottom).apply("floor")
    is_usual = (whole < (2.0**22 if a.is_single else 2.0**51)) & (bottom < math.inf)
    # The quotient may have been rounded up to a whole number. Either way, the difference has an exact float.
    rest = (-whole).apply("fma", bottom, top)
    rest = where(rest < 0, (1 - whole).apply("fma", bottom, top), rest).apply("copysign", a)
    return either((~is_usual).any(), lambda: a.made(a.builder.frem(a.value, b.value)), lambda: rest)


def _has_other_sign(rest: Lanes, b: Lanes) -> Lanes:
    return (rest != 0) & ((rest < 0) ^ (b < 0))


def remainder(a: Lanes, b: Lanes | float) -> Lanes:
    b = a.like(b)
    if a.kind != "f":
        return a - _integer_quotient(a, b) * b
    rest = _left_over(a, b)
    return where(rest == 0, rest.apply("copysign", b), where(_has_other_sign(rest, b), rest + b, rest))


def floor_divide(a: Lanes, b: Lanes | float) -> Lanes:
    b = a.like(b)
    if a.kind != "f":
        return _integer_quotient(a, b)
    rest = _left_over(a, b)
    nearly = (a - rest) / b  # a whole number, but for its rounding
    nearly = where(_has_other_sign(rest, b), nearly - 1, nearly)
    below = nearly.apply("floor")
    whole = where(nearly - below > 0.5, below + 1, below)
    return where(b == 0, a / b, where(nearly == 0, nearly.apply("copysign", a / b), whole))

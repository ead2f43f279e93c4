"""The formulas of comparisons, tests of a value, and operations on bits."""

from __future__ import annotations

from .._formulas import Value, formula
from .._formulas import scalar as s

isnan, isinf, isfinite, signbit = map(formula, (s.isnan, s.isinf, s.isfinite, s.signbit))


@formula
def equal(a: Value, b: Value) -> Value:
    return a == b


@formula
def not_equal(a: Value, b: Value) -> Value:
    return a != b


@formula
def less(a: Value, b: Value) -> Value:
    return a < b


@formula
def less_equal(a: Value, b: Value) -> Value:
    return a <= b


@formula
def greater(a: Value, b: Value) -> Value:
    return a > b


@formula
def greater_equal(a: Value, b: Value) -> Value:
    return a >= b


@formula
def bitwise_and(a: Value, b: Value) -> Value:
    return a & b


@formula
def bitwise_or(a: Value, b: Value) -> Value:
    return a | b


@formula
def bitwise_xor(a: Value, b: Value) -> Value:
    return a ^ b


@formula
def bitwise_left_shift(a: Value, b: Value) -> Value:
    return a << b


@formula
def bitwise_right_shift(a: Value, b: Value) -> Value:
    return a >> b


@formula
def bitwise_invert(x: Value) -> Value:
    return ~x

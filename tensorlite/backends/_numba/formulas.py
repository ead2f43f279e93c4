"""A formula as a function on vectors of floats."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._formulas import Formula, Value
from .._formulas.writing import ARITHMETIC, COMPARISONS, python_statements, written
from . import simd, transcendental
from .frontend import inline
from .simd import where


@inline
def _maximum(a: Any, b: Any) -> Any:
    return where((a > b) | (a != a), a, b)


@inline
def _minimum(a: Any, b: Any) -> Any:
    return where((a < b) | (a != a), a, b)


@inline
def _at_least(x: Any, bound: float) -> Any:
    """``maximum`` in one comparison, for a number that is not NaN."""
    return where(x <= bound, bound, x)


@inline
def _at_most(x: Any, bound: float) -> Any:
    return where(x >= bound, bound, x)


# Vectors have neither == nor &, so those are choices between masks.
_FUNCTIONS = {
    "inf": math.inf, "where": where, "fma": simd.fma, "sqrt": simd.sqrt, "abs": simd.absolute,
    "maximum": _maximum, "minimum": _minimum, "at_least": _at_least, "at_most": _at_most,
    "square": inline(lambda x: x * x),
    "isnan": inline(lambda x: x != x),
    "sign": inline(lambda x: where(x > 0, 1, where(x < 0, -1, x))),
    "equal": inline(lambda a, b: where(a <= b, a >= b, a <= b)),
    "bitwise_and": inline(lambda a, b: where(a, b, a)),
    "exp": transcendental.gradual_exp, "expm1": transcendental.expm1, "log": transcendental.log,
    "log1p": transcendental.log1p, "sigmoid": transcendental.sigmoid, "tanh": transcendental.tanh,
    "normal_cdf_and_density": transcendental.normal_cdf_and_density,
}  # fmt: skip
_SPELLINGS = ARITHMETIC | {name: text for name, text in COMPARISONS.items() if name not in _FUNCTIONS} | {
    "negative": "({} * -1)",
    "reciprocal": "(1 / {})",
    "bitwise_or": "({} | {})",
    # If a formula has both, the compiler shares the work between them.
    "special ndtr": "normal_cdf_and_density({})[0]",
    "normal_density": "normal_cdf_and_density({})[1]",
}  # fmt: skip
_BESIDE_A_CONSTANT = {"maximum": "at_least", "minimum": "at_most"}


def _spell(value: Value, arguments: list[str]) -> str:
    name = value.operation
    if name in _SPELLINGS:
        return _SPELLINGS[name].format(*arguments)
    if name not in _FUNCTIONS:
        raise NotImplementedError(f"the numba backend has no vector code for {name}")
    if not isinstance(value.arguments[-1], Value):
        name = _BESIDE_A_CONSTANT.get(name, name)
    return f"{name}({', '.join(arguments)})"


def on_vectors(formula: Formula) -> tuple[Callable[..., Any], str]:
    """A function of two operands and two options, of which it ignores those that the formula lacks, and its source."""
    parameters = [*formula.operands, "no_operand"][:2] + [*formula.options, "no_option", "nor_another"][:2]
    statements = python_statements(written(formula.trace("f"), _spell))
    source = "\n    ".join([f"def apply({', '.join(parameters)}):", *statements])
    namespace = _FUNCTIONS | {"__name__": f"{__name__}.{formula.name}"}
    exec(compile(source, f"<formula {formula.name}>", "exec"), namespace)
    return inline(namespace["apply"]), source

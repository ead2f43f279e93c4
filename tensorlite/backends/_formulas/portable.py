"""A formula as a Python function in array API calls."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import Array, Backend, Kernel
from .._kernels.memory import cast, from_host, scalar, to_host
from .._kernels.special import special
from .scalar import KINDS, Value
from .writing import ARITHMETIC, BITWISE, COMPARISONS, Code, python_statements, written

if TYPE_CHECKING:
    from . import Formula

# Any other operation is the namespace's function of its name.
_SPELLINGS = ARITHMETIC | COMPARISONS | BITWISE | {
    "negative": "(-{})",
    "floor_divide": "({} // {})",
    "remainder": "({} % {})",
    "fma": "({} * {} + {})",
    "exp2": "(2.0 ** {})",
    "sigmoid": "backend.xp.reciprocal(backend.xp.exp(-{}) + {one})",
    "normal_density": f"(backend.xp.exp(backend.xp.square({{}}) * -0.5) * {1 / math.sqrt(math.tau)})",
    "exponent_limit": "int(backend.xp.finfo({}.dtype).max).bit_length()",
    "complex": "from_parts(backend, {}, {})",
    "gcd": "gcd_on_host(backend, {}, {})",
}  # fmt: skip


def _from_parts(backend: Backend, real: Array, imag: Array) -> Array:
    xp, dtype = backend.xp, backend._dtype_of[real.dtype].to_complex()
    # Multiplying a non-finite part by 1j would put NaN in the other part.
    turned = cast(backend, imag, dtype) * 1j
    for part in (math.inf, -math.inf, math.nan):
        found = xp.isnan(imag) if math.isnan(part) else imag == part
        turned = xp.where(found, scalar(backend, complex(0, part), dtype), turned)
    return cast(backend, real, dtype) + turned


def _gcd_on_host(backend: Backend, a: Array, b: Array) -> Array:
    return from_host(backend, np.asarray(np.gcd(to_host(backend, a), to_host(backend, b))))


# The globals of the generated functions.
HELPERS = {"inf": math.inf, "nan": math.nan, "special": special, "from_parts": _from_parts, "gcd_on_host": _gcd_on_host}


def _spell(value: Value, arguments: list[str], one: str = "1.0") -> str:
    operation, _, special_name = value.operation.partition(" ")
    if special_name:
        given = [text if each.kind else f"{text}={text}" for each, text in zip(value.arguments, arguments)]
        return f"special(backend, {', '.join(given)}, name={special_name!r})"
    if operation in _SPELLINGS:
        return _SPELLINGS[operation].format(*arguments, one=one)
    return f"backend.xp.{operation}({', '.join(arguments)})"


def source(formula: Formula) -> str:
    """It looks at the dtype only if the formula does."""
    kinds_of: defaultdict[Code, str] = defaultdict(str)
    for kind in KINDS:
        kinds_of[written(formula.trace(kind), _spell)] += kind
    usual = next(code for code, kinds in kinds_of.items() if "f" in kinds)
    lines = []
    for code, kinds in kinds_of.items():
        if code is not usual:
            lines.append(f"if backend._dtype_of[{formula.operands[0]}.dtype]._kind in {kinds!r}:")
            lines += [f"    {line}" for line in python_statements(code)]
    return _definition(formula, lines + python_statements(usual))


def _definition(formula: Formula, lines: list[str]) -> str:
    parameters = ["backend", *formula.operands, *["*"] * bool(formula.options), *formula.options]
    name = formula.name if formula.name.isidentifier() else "anonymous"
    return "\n    ".join([f"def {name}({', '.join(parameters)}):", *lines])


def _defined(formula: Formula, definition: str, names: dict[str, Any]) -> Kernel:
    defined: dict[str, Any] = {}
    exec(compile(definition, f"<formula {formula.name}>", "exec"), names, defined)
    (function,) = defined.values()
    return function


def compiled(formula: Formula) -> CodeType:
    return _defined(formula, source(formula), {}).__code__


@functools.cache
def for_numpy(formula: Formula, dtype: np.dtype) -> Kernel:
    """The formula for one floating-point dtype, with its numbers as arrays.

    NumPy takes longer to convert a number than to combine it with a small array. The values are the same either way.
    """
    names: dict[str, Any] = {"np": np, "one": np.ones((), dtype)}

    def as_array(number: float) -> str:
        name = f"number{len(names)}"
        with np.errstate(over="ignore"):
            names[name] = np.array(number, dtype)
        return name

    def spell(value: Value, arguments: list[str]) -> str:
        if any(isinstance(each, Value) and each.kind == "f" for each in value.arguments):
            arguments = [
                as_array(each) if type(each) in (int, float) else text for each, text in zip(value.arguments, arguments)
            ]
        return _spell(value, arguments, "one").replace("backend.xp.", "np.")

    lines = python_statements(written(formula.trace("f"), spell))
    return _defined(formula, _definition(formula, lines), HELPERS | names)

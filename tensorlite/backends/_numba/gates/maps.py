"""Gates of formulas, choices, casts and copies."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._backend import Array, Backend
from ..._formulas import FORMULAS, Formula
from ..._numpy import usual_power
from .. import buffers
from .shared import (
    FLOATS,
    NUMBA,
    Least,
    compiled,
    generated,
    in_float32,
    is_half,
    spread_size,
    taking_half,
    widened,
)

_LEAST_CLEARED = 1 << 20  # bytes


def _is_large(arrays: tuple[Array, ...]) -> bool:
    for x in arrays:
        if x.size >= Least.elements:
            return True
    return (
        len(arrays) > 1 and arrays[0].size * arrays[-1].size >= Least.elements and spread_size(arrays) >= Least.elements
    )


def _suits_numpy(a: Array, b: Array) -> bool:
    """NumPy's plainest loops are vector code too, and start sooner. Threads make up for that only on larger arrays."""
    is_alike = a.dtype == b.dtype and (a.shape == b.shape or not a.ndim or not b.ndim)
    is_short = a.size < 4 * Least.elements and b.size < 4 * Least.elements
    return is_short and is_alike and a.dtype in FLOATS and a.flags.c_contiguous and b.flags.c_contiguous


def _has_avx512(*arrays: Array) -> bool:
    """NumPy then has vector code for every function, and for these it is quicker than two threads of ours."""
    return generated("maps").target.VECTOR_BYTES == 64


_LEFT_TO_NUMPY: dict[str, Callable[..., bool]] = dict.fromkeys(("add", "subtract", "multiply"), _suits_numpy)
_LEFT_TO_NUMPY |= dict.fromkeys(("pow", "log10"), _has_avx512)


def _gate_formula(formula: Formula) -> None:
    is_left_to_numpy = _LEFT_TO_NUMPY.get(formula.name)

    def gate(backend: Backend, *arrays: Array, **options: float) -> Any:
        if formula.name == "pow" and (product := usual_power(arrays[1])) and product.__name__ in taking_half:
            return product(backend, arrays[0])
        is_taken = _is_large(arrays) and not (is_left_to_numpy and is_left_to_numpy(*arrays))
        result = generated("maps").apply(formula, *arrays, **options) if is_taken else NotImplemented
        if result is NotImplemented and any(is_half(x) for x in arrays) and formula.name != "nextafter":
            return in_float32(formula.name, backend, widened(backend, *arrays), options)
        return result

    NUMBA.kernel(formula.name)(gate)
    if formula.name != "nextafter":  # the neighbour of a number depends on its dtype
        taking_half[formula.name] = gate


for _formula in FORMULAS.values():
    _gate_formula(_formula)


def _write_formula(formula: Formula, target: Array, arrays: list[Array], options: dict[str, Any]) -> bool:
    return formula.name in taking_half and generated("maps").apply_into(formula, target, arrays, options)


NUMBA._write_formula = _write_formula  # type: ignore[method-assign]


@NUMBA.kernel("where")
def _where(backend: Backend, a: Array, b: Array, *, condition: Array) -> Any:
    return generated("maps").choose(a, b, condition=condition) if _is_large((a, b, condition)) else NotImplemented


@NUMBA.kernel("convert")
def _convert(backend: Backend, x: Array, dtype: Any) -> Any:
    return generated("maps").convert(x, dtype) if x.size >= Least.elements else NotImplemented


@NUMBA.kernel("assign")
def _assign(backend: Backend, target: Array, index: tuple[Any, ...], values: Array) -> Any:
    if target.size < Least.elements or (part := target[index]).size < Least.elements or not part.ndim:
        return NotImplemented
    if part.dtype != values.dtype or values.ndim > part.ndim or not part.flags.writeable:
        return NotImplemented
    if np.may_share_memory(part, values) or generated("maps").fill(part, np.asarray(values)) is NotImplemented:
        return NotImplemented
    return target


@NUMBA.kernel("concat")
def _concat(backend: Backend, arrays: tuple[Array, ...], dim: int) -> Any:
    worthwhile = sum(x.size for x in arrays) >= len(arrays) * Least.elements
    return compiled("generated.maps", "concat")(arrays, dim) if worthwhile else NotImplemented


def _clear(x: Array) -> None:
    """Threads help with a large array, but are not worth loading numba for."""
    is_shared = x.nbytes >= _LEAST_CLEARED and generated.cache_info().currsize
    if not is_shared or generated("maps").fill(x, np.zeros((), x.dtype)) is NotImplemented:
        x.fill(0)


NUMBA.kernel("empty")(lambda backend, shape, dtype: buffers.empty(shape, dtype))
NUMBA.kernel("zeros")(lambda backend, shape, dtype: buffers.zeros(shape, dtype, _clear))

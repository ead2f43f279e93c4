"""Gates of reductions, scans and selections."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...._shapes import Shape
from ..._backend import Array, Backend
from .shared import (
    FEW_ROWS,
    FLOATS,
    NUMBA,
    Least,
    compiled,
    generated,
    in_float32,
    is_half,
    taking_half,
    widened,
)


def _is_worth_folding(x: Array) -> bool:
    return x.size >= Least.elements and x.ndim > 0 and (x.dtype.kind in "bui" or x.dtype in FLOATS or is_half(x))


@NUMBA.kernel("sum")
def _sum(backend: Backend, x: Array, *, dims: Shape, keepdim: bool = False) -> Any:
    is_worthwhile = _is_worth_folding(x) and x.dtype.kind != "b"
    result = generated("folds").reduce(x, "sum", x.dtype, dims, keepdim) if is_worthwhile else NotImplemented
    if result is NotImplemented and is_half(x):
        return in_float32("sum", backend, widened(backend, x), {"dims": dims, "keepdim": keepdim})
    return result


taking_half["sum"] = _sum


@NUMBA.kernel("mean")
def _mean(backend: Backend, x: Array, *, dims: Shape, keepdim: bool) -> Any:
    """Half precision is summed where it lies, and rounded only after the division."""
    if not is_half(x):
        return NotImplemented
    is_worthwhile = _is_worth_folding(x) and "sum" in taking_half
    total = generated("folds").reduce(x, "sum", FLOATS[0], dims, keepdim) if is_worthwhile else NotImplemented
    if total is NotImplemented:
        return in_float32("mean", backend, widened(backend, x), {"dims": dims, "keepdim": keepdim})
    return total / math.prod([x.shape[dim] for dim in dims])


taking_half["mean"] = _mean


@NUMBA.kernel("integer_sum")
def _integer_sum(backend: Backend, x: Array, *, dims: Shape, keepdim: bool) -> Any:
    int64 = np.dtype(np.int64)
    return generated("folds").reduce(x, "sum", int64, dims, keepdim) if _is_worth_folding(x) else NotImplemented


@NUMBA.kernel("sum_of_squares")
def _sum_of_squares(backend: Backend, x: Array, *, dims: Shape, keepdim: bool) -> Any:
    is_worthwhile = _is_worth_folding(x) and x.dtype in FLOATS
    return generated("folds").reduce(x, "sum", x.dtype, dims, keepdim, True) if is_worthwhile else NotImplemented


@NUMBA.kernel("product")
def _product(backend: Backend, x: Array, *, dims: Shape, keepdim: bool) -> Any:
    return generated("folds").reduce(x, "product", x.dtype, dims, keepdim) if _is_worth_folding(x) else NotImplemented


@NUMBA.kernel("accumulate")
def _accumulate(backend: Backend, x: Array, *, dim: int, combine: str) -> Any:
    is_worthwhile = _is_worth_folding(x) and combine in ("maximum", "minimum")
    return generated("folds").scan(x, combine, dim) if is_worthwhile else NotImplemented


@NUMBA.kernel("extreme")
def _extreme(backend: Backend, x: Array, *, dims: Shape, keepdim: bool, combine: str) -> Any:
    return generated("folds").reduce(x, combine, x.dtype, dims, keepdim) if _is_worth_folding(x) else NotImplemented


@NUMBA.kernel("arg_extreme")
def _arg_extreme(backend: Backend, x: Array, *, dim: int, largest: bool) -> Any:
    is_across = _is_worth_folding(x) and x.strides[dim] >= FEW_ROWS * x.itemsize  # NumPy is quick along memory
    return generated("folds").position(x, dim, bool(largest)) if is_across else NotImplemented


@NUMBA.kernel("top")
def _top(backend: Backend, x: Array, *, k: int, dim: int, largest: bool) -> Any:
    is_few = x.size >= Least.elements and x.dtype in FLOATS and (k <= FEW_ROWS or 64 * k <= x.shape[dim])
    return compiled("selecting", "top")(x, k=k, dim=dim, largest=largest) if is_few else NotImplemented


@NUMBA.kernel("nonzero")
def _nonzero(backend: Backend, mask: Array) -> Any:
    is_worthwhile = mask.size >= Least.elements and mask.ndim > 1  # NumPy is quick on vectors
    return compiled("selecting", "nonzero")(mask) if is_worthwhile else NotImplemented


def _gate_scan(name: str, combine: str) -> None:
    @NUMBA.kernel(name)
    def gate(backend: Backend, x: Array, *, dim: int) -> Any:
        is_worthwhile = _is_worth_folding(x) and x.dtype.kind != "b"
        return generated("folds").scan(x, combine, dim) if is_worthwhile else NotImplemented


_gate_scan("cumsum", "sum")
_gate_scan("cumprod", "product")

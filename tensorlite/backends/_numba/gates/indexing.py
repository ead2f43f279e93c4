"""Gates of all that follows indices: their checks, gathers, scatters and sparse kernels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._backend import Array, Backend
from ..._numpy import KERNELS, adds_whole_rows
from .shared import (
    FLOATS,
    NUMBA,
    Least,
    compiled,
    generated,
    spread_size,
)


@NUMBA.kernel("checked_index")
def _checked_index(backend: Backend, index: Array, low: int, stop: int, ignored: int | None, complaint: Any) -> Any:
    """As unsigned, a negative number is huge, so one pass settles the usual case."""
    if index.size < 4 * Least.elements or index.dtype != np.int64 or 0 in index.strides or low > 0:
        return NotImplemented
    bits = index.view(np.uint64)
    most = generated("folds").reduce(bits, "maximum", bits.dtype, tuple(range(index.ndim)), False)
    is_plain = int(most) < stop and (ignored is None or not 0 <= ignored <= int(most))
    return (index, None) if is_plain else NotImplemented


@NUMBA.kernel("index_bounds")
def _index_bounds(backend: Backend, index: Array) -> Any:
    if 0 in index.strides and index.size >= Least.elements:  # it is expanded, as those of scatter often are
        index = index[(*[slice(None if stride else 1) for stride in index.strides], ...)]
    if index.size < 4 * Least.elements:
        return KERNELS["index_bounds"](backend, index)
    dims, reduce = tuple(range(index.ndim)), generated("folds").reduce
    return tuple([int(reduce(index, combine, index.dtype, dims, False)) for combine in ("minimum", "maximum")])


def _picks_many_rows(x: Array, index: tuple[Array, ...]) -> bool:
    plain = len(index) == 1 and x.itemsize in (4, 8) and x.flags.c_contiguous  # it moves bits, of whatever type
    return plain and index[0].dtype == np.int64 and index[0].size * math.prod(x.shape[1:]) >= Least.elements


def _lists_many(x: Array, index: tuple[Array, ...]) -> bool:
    return spread_size(index) * math.prod(x.shape[len(index) :]) >= Least.elements


@NUMBA.kernel("gather")
def _gather(backend: Backend, x: Array, *, index: tuple[Array, ...]) -> Any:
    if _picks_many_rows(x, index):
        return compiled("sparse", "gather")(x, index[0])
    return generated("indexed").gather(x, index) if _lists_many(x, index) else NotImplemented


@NUMBA.kernel("fold_into")
def _fold_into(backend: Backend, x: Array, index: tuple[Array, ...], values: Array, combine: str) -> Any:
    action = {"multiply": "product", "maximum": "maximum", "minimum": "minimum"}.get(combine)
    return (
        generated("indexed").scatter(x, index, values, action) if action and _lists_many(x, index) else NotImplemented
    )


@NUMBA.kernel("scatter")
def _scatter(backend: Backend, x: Array, index: tuple[Array, ...], values: Array, accumulate: bool) -> Any:
    if not _lists_many(x, index) or (accumulate and adds_whole_rows(x, index)):
        return NotImplemented
    rows = index[0]
    is_plain = _picks_many_rows(x, index) and (values.shape, values.dtype) == ((rows.size, *x.shape[1:]), x.dtype)
    # Threads can share out the rows only if none is listed twice.
    is_plain = is_plain and not accumulate and rows.ndim == 1 and rows[0] >= 0 and (rows[1:] > rows[:-1]).all()
    if is_plain and not np.may_share_memory(x, values):
        return compiled("sparse", "scatter")(x, rows, values)
    return generated("indexed").scatter(x, index, values, "sum" if accumulate else "put")


@NUMBA.kernel("spmm")
def _spmm(backend: Backend, x: Array, values: Array | None, starts: Array, columns: Array) -> Any:
    worthwhile = len(columns) * x.shape[1] >= Least.elements and x.dtype in FLOATS
    return compiled("sparse", "spmm")(x, values, starts, columns) if worthwhile else NotImplemented


@NUMBA.kernel("sampled_product")
def _sampled_product(backend: Backend, a: Array, b: Array, rows: Array, columns: Array) -> Any:
    worthwhile = len(rows) * a.shape[1] >= Least.elements and a.dtype in FLOATS
    return compiled("sparse", "sampled_product")(a, b, rows, columns) if worthwhile else NotImplemented


@NUMBA.kernel("sort_keys")
def _sort_keys(backend: Backend, keys: Array, *, bound: int) -> Any:
    worthwhile = len(keys) >= Least.elements and keys.dtype == np.int64
    return compiled("sorting", "sort_keys")(keys, bound) if worthwhile else NotImplemented


@NUMBA.kernel("union")
def _union(backend: Backend, rows: Array, columns: Array, **options: Any) -> Any:
    return compiled("sorting", "union")(rows, columns, **options) if len(rows) >= Least.elements else NotImplemented

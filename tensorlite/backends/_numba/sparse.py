"""Kernels that pick rows of a dense matrix by index: sparse products, resizing, gathers and scatters."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._shapes import channels_last_order, inverse, memory_order, with_size
from .._backend import Array
from .._keeping import kept
from .._kernels.resampling import Resize, taps
from . import buffers
from .compiler import Floats, Int64s
from .copying import ITEM, dense, items_for
from .frontend import inline
from .pool import parallel
from .simd import advanced, fma, given, lane_sum, lanes, load, prefetch, store, zeros

_MOST_RESIZED_ROWS = 1 << 18  # the table of more would be too large to keep
_SHORTEST_ROW = 4
_AHEAD = 12  # entries between asking for a row and using it
_SUM_BLOCK = 256  # summing block by block keeps long rows accurate in float32


@inline
def _is_outside(index: int, size: int, fault: Int64s) -> bool:
    """An index is checked as it is used, while the kernel waits for memory anyway. A pass before costs far more."""
    if np.uint64(index) < np.uint64(size):
        return False
    fault[0] = 1
    return True


@contextlib.contextmanager
def _checking(size: int) -> Iterator[Array]:
    yield (fault := np.zeros(1, np.int64))
    if fault[0]:
        raise IndexError(f"an index is out of range for a dimension of size {size}")


@inline
def _first_row(starts: Int64s, rows: int, work: int) -> int:
    """The first row with at least ``work`` entries and rows before it."""
    low, high = 0, rows
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if starts[middle] + middle < work else (low, middle)
    return low


@inline
def _weighted_rows(
    zero: Any, span: int, out: Floats, x: Floats, values: Floats, columns: Int64s, start: int, stop: int, last: int,
    width: int, size: int, fault: Int64s,
) -> None:  # fmt: skip
    for column in range(0, width, span):
        total, count = zero, width - column
        for block in range(start, stop, _SUM_BLOCK):
            sums = zero
            for entry in range(block, min(block + _SUM_BLOCK, stop)):
                prefetch(x, columns[min(entry + _AHEAD, last)] * width + column, min(count, span))
                picked = columns[entry]
                if _is_outside(picked, size, fault):
                    return
                row = load(x, picked * width + column, count, zero)
                sums = fma(values[entry], row, sums) if given(values) else row + sums
            total = total + sums
        store(out, column, count, total)


@parallel
def _spmm(
    item: int, out: Floats, x: Floats, values: Floats, starts: Int64s, columns: Int64s, rows: int, width: int,
    share: int, size: int, fault: Int64s,
) -> None:  # fmt: skip
    for row in range(_first_row(starts, rows, item * share), _first_row(starts, rows, (item + 1) * share)):
        entries = values, columns, starts[row], starts[row + 1], starts[rows] - 1
        args = (advanced(out, row * width), x, *entries, width, size, fault)
        if width == 1:
            total = 0.0
            for entry in range(starts[row], starts[row + 1]):
                picked = columns[entry]
                if _is_outside(picked, size, fault):
                    return
                total += values[entry] * x[picked] if given(values) else x[picked]
            out[row] = total
        elif width <= lanes(x):
            _weighted_rows(zeros(x), lanes(x), *args)
        elif width <= 2 * lanes(x):
            _weighted_rows(zeros(x, 2), 2 * lanes(x), *args)
        elif width % (8 * lanes(x)):
            _weighted_rows(zeros(x, 4), 4 * lanes(x), *args)
        else:
            _weighted_rows(zeros(x, 8), 8 * lanes(x), *args)


def spmm(x: Array, values: Array | None, starts: Array, columns: Array) -> Array:
    rows, width = len(starts) - 1, x.shape[1]
    out, share = buffers.empty((rows, width), x.dtype), items_for(8 * ITEM, max(width, 8))
    arrays = [each if each is None else np.ascontiguousarray(each) for each in (values, starts, columns)]
    with _checking(len(x)) as fault:
        _spmm(items_for(len(columns) + rows, share), out, dense(x), *arrays, rows, width, share, len(x), fault)
    return out


@kept
def _resizing_matrix(resize: Resize, repeats: int, size: int, dtype: np.dtype) -> tuple[Array, ...]:
    """A resize as a CSR matrix, repeated along the diagonal."""
    sources, weights = taps(resize)
    real = (sources < size).T
    columns = (np.arange(repeats)[:, None] * size + sources.T[real]).ravel()
    starts = np.concatenate([[0], np.tile(real.sum(1), repeats).cumsum()])
    return None if weights is None else np.tile(weights.T[real].astype(dtype), repeats), starts, columns


def resample(x: Array, *, dim: int, resize: Resize) -> Any:
    """What lies beyond ``dim`` in memory is a row that a sparse product moves whole. Many channels go there."""
    has_channels = dim > 1 and x.shape[1] >= _SHORTEST_ROW
    order = channels_last_order(x.ndim) if has_channels else memory_order(x.strides)
    if math.prod([x.shape[each] for each in order[order.index(dim) + 1 :]]) < _SHORTEST_ROW:
        order = (dim, *[each for each in order if each != dim])
    x, at = x.transpose(order), order.index(dim)
    repeats, size = math.prod(x.shape[:at]), x.shape[at]
    if x.size < _SHORTEST_ROW * size or repeats * max(resize.size, resize.outputs) > _MOST_RESIZED_ROWS:
        return NotImplemented
    out = spmm(dense(x).reshape(repeats * size, -1), *_resizing_matrix(resize, repeats, size, x.dtype))
    return out.reshape(with_size(x.shape, at, len(out) // repeats)).transpose(inverse(order))


@parallel
def _sampled(
    item: int, out: Floats, a: Floats, b: Floats, rows: Int64s, columns: Int64s, count: int, width: int, share: int
) -> None:
    for entry in range(item * share, min((item + 1) * share, count)):
        prefetch(b, columns[min(entry + _AHEAD, count - 1)] * width, width)
        sums = zeros(a)
        for at in range(0, width, lanes(a)):
            left = width - at
            sums = fma(load(a, rows[entry] * width + at, left), load(b, columns[entry] * width + at, left), sums)
        out[entry] = lane_sum(sums)


def sampled_product(a: Array, b: Array, rows: Array, columns: Array) -> Array:
    count, width = len(rows), a.shape[1]
    out, share = buffers.empty((count,), a.dtype), items_for(8 * ITEM, max(width, 8))
    places = map(np.ascontiguousarray, (rows, columns))
    _sampled(items_for(count, share), out, dense(a), dense(b), *places, count, width, share)
    return out


@parallel
def _move_rows(
    item: int, table: Floats, listed: Floats, rows: Int64s, count: int, size: int, width: int, share: int, put: int,
    fault: Int64s,
) -> None:  # fmt: skip
    first, stop = item * share, min((item + 1) * share, count)
    if width == 1 and not put:  # a short loop lets the processor wait for many elements at once
        for entry in range(first, stop):
            prefetch(table, rows[min(entry + 4 * _AHEAD, count - 1)], 1)
            row = rows[entry]
            row += size * (row < 0)
            if _is_outside(row, size, fault):
                return
            listed[entry] = table[row]
        return
    for entry in range(first, stop):
        prefetch(table, rows[min(entry + _AHEAD, count - 1)] * width, width)
        row = rows[entry]
        row += size * (row < 0)
        if _is_outside(row, size, fault):
            return
        there, here = advanced(table, row * width), advanced(listed, entry * width)
        target, source = (there, here) if put else (here, there)
        if width == 1:
            target[0] = source[0]
            continue
        for at in range(0, width, lanes(table)):
            store(target, at, width - at, load(source, at, width - at))


def _move(table: Array, listed: Array, rows: Array, put: bool) -> None:
    width = table.size // len(table)
    share = items_for(ITEM, width)
    with _checking(len(table)) as fault:
        sizes = rows.size, len(table), width, share
        _move_rows(items_for(rows.size, share), table, listed, np.ascontiguousarray(rows), *sizes, put, fault)


def gather(x: Array, rows: Array) -> Array:
    out = buffers.empty(rows.shape + x.shape[1:], x.dtype)
    _move(x, out, rows, False)
    return out


def scatter(x: Array, rows: Array, values: Array) -> Array:
    _move(x, dense(values), rows, True)
    return x

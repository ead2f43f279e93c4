"""Finding a few elements among many: the true ones of a mask, and the largest or smallest of each row."""

from __future__ import annotations

import numpy as np

from .._backend import Array
from . import buffers
from .compiler import Bools, Floats, Int64s
from .copying import ITEM, dense, items_for
from .frontend import inline
from .pool import parallel
from .simd import advanced, count_true, lanes, load

_BLOCK = 2 * ITEM


@parallel
def _list_true(item: int, out: Int64s, mask: Bools, before: Int64s, shape: Int64s, ndim: int, size: int) -> None:
    """``before`` has the number of true elements in front of each item's block, and then that of all."""
    found, total, width = before[item], before[(size + _BLOCK - 1) // _BLOCK], shape[ndim - 1]
    at, last = item * _BLOCK, before[item + 1]
    row, columns = at // width, advanced(out, (ndim - 1) * total)
    while found < last:
        first, start, stop = found, row * width, min(row * width + width, item * _BLOCK + _BLOCK)
        while at < stop and found < last:  # writing every place, and keeping some, takes no branch that could be missed
            columns[found] = at - start
            found += mask[at] != 0
            at += 1
        rest = row
        for dim in range(ndim - 2 if found > first else -1, -1, -1):
            place, rest = (rest % shape[dim], rest // shape[dim]) if dim else (rest, 0)
            for each in range(first, found):
                out[dim * total + each] = place
        if at == item * _BLOCK + _BLOCK or at == size:  # even if another thread has changed the mask
            return
        row += 1


def nonzero(mask: Array) -> Array:
    flat = np.ascontiguousarray(mask).reshape(-1)
    before = np.cumsum([0, *(np.count_nonzero(flat[at : at + _BLOCK]) for at in range(0, flat.size, _BLOCK))])
    out = buffers.empty((mask.ndim, int(before[-1])), before.dtype)
    _list_true(len(before) - 1, out, flat, before, np.array(mask.shape, np.int64), mask.ndim, mask.size)
    return out


@inline
def _is_better(row: Floats, a: int, b: int, largest: int) -> bool:
    """NaN is the largest value, and of equal ones the first is better."""
    high, low = (row[a], row[b]) if largest else (row[b], row[a])
    if high == low or (high != high and low != low):
        return a < b
    return high > low or high != high


@inline
def _sink(heap: Int64s, count: int, row: Floats, new: int, at: int, largest: int) -> None:
    """Put ``new`` at ``at`` or below, in a heap that has its worst element on top."""
    while 2 * at + 1 < count:
        child = 2 * at + 1
        if child + 1 < count and _is_better(row, heap[child], heap[child + 1], largest):
            child += 1
        if not _is_better(row, new, heap[child], largest):
            break
        heap[at], at = heap[child], child
    heap[at] = new


@parallel
def _top(item: int, x: Floats, out: Int64s, rows: int, size: int, k: int, largest: int, share: int) -> None:
    for number in range(item * share, min((item + 1) * share, rows)):
        row, heap = advanced(x, number * size), advanced(out, number * k)
        for at in range(k - 1, -1, -1):
            _sink(heap, k, row, at, at, largest)
        for start in range(k, size, lanes(x)):
            values, worst = load(row, start, size - start), row[heap[0]]
            if count_true(values <= worst if largest else values >= worst) < lanes(x):
                for at in range(start, min(start + lanes(x), size)):
                    if not (row[at] <= worst if largest else row[at] >= worst) and _is_better(
                        row, at, heap[0], largest
                    ):
                        _sink(heap, k, row, at, 0, largest)
                        worst = row[heap[0]]
        for count in range(k - 1, 0, -1):
            last, heap[count] = heap[count], heap[0]
            _sink(heap, count, row, last, 0, largest)


def top(x: Array, *, k: int, dim: int, largest: bool) -> Array:
    rows, size = dense(x.swapaxes(dim, -1)), x.shape[dim]
    out, share = buffers.empty((*rows.shape[:-1], k), np.dtype(np.int64)), items_for(ITEM, size)
    _top(items_for(x.size // size, share), rows, out, x.size // size, size, k, bool(largest), share)
    return out.swapaxes(dim, -1)

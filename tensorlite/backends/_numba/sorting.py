"""A radix sort and a merge, for the indices of sparse tensors and embeddings."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._backend import Array
from . import buffers
from .compiler import Int64s
from .copying import items_for
from .pool import parallel
from .simd import advanced, given

_WIDEST_DIGIT = 11  # bits; a cache line for each value of a digit must stay close to the core
_MERGED_AT_ONCE, _NO_KEY = 1 << 15, 2**63 - 1
_MOST_KEYS = 1 << 20  # beyond this memory matters more, and NumPy's sort needs half as much


@parallel
def _sort(
    item: int, order: Int64s, spare: Int64s, keys: Int64s, places: Int64s, count: int, position_bits: int, passes: int,
    digit_bits: int,
) -> None:  # fmt: skip
    """Each key carries its position in its low bits, and the last pass leaves only that."""
    source, target = (spare, order) if passes % 2 else (order, spare)
    values = 1 << digit_bits
    for i in range(count):
        key = keys[i]
        source[i] = key << position_bits | i
        for number in range(passes):
            places[number * values + (key >> number * digit_bits & values - 1)] += 1
    for number in range(passes):
        place, shift, total = advanced(places, number * values), position_bits + number * digit_bits, 0
        for digit in range(values):
            place[digit], total = total, total + place[digit]
        kept = (1 << position_bits) - 1 if number == passes - 1 else -1
        for i in range(count):
            digit = source[i] >> shift & values - 1
            target[place[digit]] = source[i] & kept
            place[digit] += 1
        source, target = target, source


def sort_keys(keys: Array, bound: int) -> Any:
    key_bits, position_bits = bound.bit_length(), len(keys).bit_length()
    if key_bits > 3 * _WIDEST_DIGIT or len(keys) > _MOST_KEYS:
        return NotImplemented
    passes = items_for(key_bits, _WIDEST_DIGIT)
    digit_bits, (order, spare) = items_for(key_bits, passes), (buffers.empty(keys.shape, keys.dtype) for _ in range(2))
    places = np.zeros(passes << digit_bits, np.int64)
    _sort(1, order, spare, np.ascontiguousarray(keys), places, len(keys), position_bits, passes, digit_bits)
    return order


@parallel
def _merge(
    item: int, cuts: Int64s, rows: Int64s, columns: Int64s, other_rows: Int64s, other_columns: Int64s, width: int,
    counts: Int64s, out_rows: Int64s, out_columns: Int64s, places: Int64s, other_places: Int64s,
) -> None:  # fmt: skip
    """Count an item's distinct entries or, given the counts before each item, write them."""
    i, j, stop, other_stop = cuts[2 * item], cuts[2 * item + 1], cuts[2 * item + 2], cuts[2 * item + 3]
    at = counts[item] if given(out_rows) else 0
    while (i < stop or j < other_stop) and not (given(out_rows) and at == counts[item + 1]):
        key = rows[i] * width + columns[i] if i < stop else _NO_KEY
        other = other_rows[j] * width + other_columns[j] if j < other_stop else _NO_KEY
        takes, takes_other = (key <= other) & (i < stop), (other <= key) & (j < other_stop)
        if given(out_rows):  # a place that is not taken yet is written again later
            source_rows, source_columns, source = (rows, columns, i) if takes else (other_rows, other_columns, j)
            out_rows[at], out_columns[at] = source_rows[source], source_columns[source]
            if i < stop:
                places[i] = at
            if j < other_stop:
                other_places[j] = at
        i, j, at = i + takes, j + takes_other, at + 1
    if not given(out_rows):
        counts[item + 1] = at


def union(rows: Array, columns: Array, *, others: tuple[Array, Array], width: int) -> tuple[Array, Array, Array]:
    """Items part both matrices at the same rows."""
    arrays = [np.ascontiguousarray(x) for x in (rows, columns, *others)]
    edges = rows[_MERGED_AT_ONCE::_MERGED_AT_ONCE]
    cuts = np.array([[0, *np.searchsorted(x, edges), len(x)] for x in arrays[::2]], np.int64).T.copy()
    items, counts = len(cuts) - 1, np.zeros(len(cuts), np.int64)
    _merge(items, cuts, *arrays, width, counts, None, None, None, None)
    counts = counts.cumsum()
    out = [buffers.empty((int(size),), rows.dtype) for size in (counts[-1], counts[-1], cuts[-1].sum())]
    _merge(items, cuts, *arrays, width, counts, *out, out[2][len(rows) :])
    return out[0], out[1], out[2]

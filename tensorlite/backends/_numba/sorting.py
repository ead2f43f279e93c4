"""A radix sort, for the indices of sparse tensors and embeddings."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._backend import Array
from . import buffers
from .compiler import Int64s
from .copying import items_for
from .pool import parallel
from .simd import advanced

_WIDEST_DIGIT = 11  # bits; a cache line for each value of a digit must stay close to the core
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

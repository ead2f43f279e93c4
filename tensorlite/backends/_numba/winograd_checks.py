"""What keeps the error of Winograd's method from showing.

A direct sum errs in proportion to its own terms, but Winograd's errs in proportion to its whole tile. So a result that
is much smaller than its tile is *doubtful*, and is summed again directly. That keeps zeros exact and signs right, and
keeps a huge pixel from its neighbours. Ordinary data has a few doubtful results in 100,000, by chance.

Some operands are unsuitable from the start: much of their result would be doubtful, or is expected to be exact.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._shapes import Shape
from .._backend import Array
from .compiler import Floats, Int64s
from .copying import items_for, steps
from .frontend import inline
from .pool import parallel
from .simd import advanced, fetch_add, given

# Doubtful results are listed after these three numbers, each by its offset in the output.
SPOILED, FOUND, ROOM, LIST = range(4)

_MOST_DOUBTFUL = 1 / 256  # beyond this share, the direct engine is quicker than summing them one by one
_SAMPLES = 64


@inline
def is_hopeless(doubts: Int64s) -> bool:
    return doubts[SPOILED] != 0 or doubts[FOUND] > doubts[ROOM]


@inline
def note(doubts: Int64s, limits: Floats, place: int, limit: float) -> None:
    """List the result at ``place``, which is below ``limit``."""
    number = fetch_add(doubts, FOUND, 1)
    if number < doubts[ROOM]:
        doubts[LIST + number], limits[number] = place, limit


def _room(results: int) -> int:
    return int(results * _MOST_DOUBTFUL) + 16


def new_list(results: int) -> tuple[Array, Array]:
    """The ``doubts`` and ``limits`` for so many results."""
    room = _room(results)
    doubts = np.empty(LIST + room, np.int64)
    doubts[:LIST] = 0, 0, room
    return doubts, np.empty(room, np.float32)


def doubtful_places(result: Array, parts: int, repeats: bool, doubts: Array, limits: Array) -> Array | None:
    """The offsets to sum again in a row-major result of so many ``parts``, or None if it is past mending.

    With ``repeats``, an offset may have been listed more than once.
    """
    spoiled, found, room = doubts[:LIST].tolist()
    if spoiled or found > room:
        return None
    places = doubts[LIST : LIST + found]
    if parts > 1 and found:  # a small part does no harm to a large total
        places = places[np.abs(result.ravel()[places]) <= parts * limits[:found]]
    if repeats and len(places) > 1:  # two items must not write one result
        places = np.sort(places)
        places = places[np.append(True, places[1:] != places[:-1])]
    return places if len(places) <= _room(result.size) else None


@inline
def _dot(a: Floats, b: Floats, loops: Any) -> float:
    """A sum of products in float64, over three nested loops. Each is its length, and its steps in ``a`` and ``b``."""
    outer, middle, inner = loops
    total = 0.0
    for i in range(outer[0]):
        for j in range(middle[0]):
            a_at, b_at, terms = i * outer[1] + j * middle[1], i * outer[2] + j * middle[2], 0.0
            for k in range(inner[0]):
                terms += np.float64(a[a_at + k * inner[1]]) * b[b_at + k * inner[2]]
            total += terms
    return total


@parallel
def _sum_directly(
    item: int, out: Floats, a: Floats, b: Floats, bias: Floats, places: Int64s, count: int, share: int,
    out_shape: Int64s, out_steps: Int64s, a_shape: Int64s, a_steps: Int64s, b_shape: Int64s, b_steps: Int64s,
    top: int, left: int,
) -> None:  # fmt: skip
    for number in range(item * share, min((item + 1) * share, count)):
        place = places[number]
        image, column = place // out_steps[0] % out_shape[0], place // out_steps[3] % out_shape[3]
        y, x = place // out_steps[1] % out_shape[1] - top, place // out_steps[2] % out_shape[2] - left
        first_row, first_column = max(-y, 0), max(-x, 0)
        down = min(b_shape[1], a_shape[1] - y) - first_row, a_steps[1], b_steps[1]
        across = min(b_shape[2], a_shape[2] - x) - first_column, a_steps[2], b_steps[2]
        deep = b_shape[0], a_steps[3], b_steps[0]
        total = _dot(
            advanced(a, image * a_steps[0] + (y + first_row) * a_steps[1] + (x + first_column) * a_steps[2]),
            advanced(b, first_row * b_steps[1] + first_column * b_steps[2] + column * b_steps[3]),
            (down, across, deep) if a_steps[3] == 1 else (deep, down, across),  # in the order of memory
        )
        out[place] = total + bias[column] if given(bias) else total


def sum_directly(out: Array, places: Array, a: Array, b: Array, bias: Array | None, before: Shape) -> None:
    """At some offsets, set ``out[n, y, x, k]`` to the sum of ``padded a[n, y + i, x + j, d] * b[d, i, j, k]``."""
    share = items_for(1 << 13, b.size // b.shape[3])
    tables = np.array([each for x in (out, a, b) for each in (x.shape, steps(x))], np.int64)
    _sum_directly(items_for(len(places), share), out, a, b, bias, places, len(places), share, *tables, *before)


@inline
def _is_whole(value: Any) -> bool:
    return -1e9 < value < 1e9 and value == np.int64(value)


@parallel
def _find_unsuitable(item: int, filters: Floats, found: Int64s, moves: Int64s, depth: int, count: int) -> None:
    """An ordinary filter is cleared by its first nine values, so this reads very little."""
    for number in range(count):
        positive = negative = fractional = False
        used_taps = 0  # a bit for each
        for deep in range(depth):
            for tap in range(9):
                value = filters[deep * moves[0] + tap // 3 * moves[1] + tap % 3 * moves[2] + number * moves[3]]
                positive, negative = positive | (value > 0), negative | (value < 0)
                fractional = fractional or not _is_whole(value)
                used_taps |= (value != 0) << tap
            if positive and negative and fractional and used_taps == 511:
                break
        else:
            if used_taps:  # a filter of zeros gives exact zeros by any method
                found[0] = 1
                return


def has_unsuitable_filter(filters: Array) -> bool:
    """Whether any of (depth, 3, 3, filter) is of one sign, is of whole numbers, or has a tap that is masked out."""
    found = np.zeros(1, np.int64)
    _find_unsuitable(1, filters, found, np.array(steps(filters), np.int64), len(filters), filters.shape[3])
    return bool(found[0])


def seems_whole(x: Array) -> bool:
    """Whether a sample of a row-major array is all whole numbers."""
    sample = x.reshape(-1)[:: x.size // _SAMPLES - 1 | 1]
    return bool((sample == np.rint(sample)).all())

"""The transforms of Winograd's F(4x4, 3x3), between tiles of images or filters and their 36 points.

A tile is a window on a (batch, height, width, channel) array; a filter is a 3 by 3 image with one tile. Transformed,
a block of tiles and channels is laid out as (panel of channels, point, tile, channel in the panel).
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._backend import Array
from .compiler import Floats, Int64s
from .copying import blocks, clear, items_for, steps
from .frontend import inline, subroutine
from .simd import (
    absolute,
    advanced,
    count_true,
    fma,
    given,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    load_spaced,
    store,
    transpose_tile,
    where,
    zeros,
)
from .winograd_checks import SPOILED, note

POINTS = 36
INPUT, OUTPUT, FILTER = 6, 4, 3  # the kinds of tile, by their side
_TAPS = FILTER * FILTER

# The polynomials are evaluated at 0, A, -A, B, -B and infinity. These round less than the usual 1 and 2.
_A, _B = 0.625, 1.6
_A2, _B2, _A3, _B3 = _A**2, _B**2, _A**3, _B**3
_AT_A, _AT_B = 1 / (2 * _A2 * (_A2 - _B2)), 1 / (2 * _B2 * (_B2 - _A2))

# Sizes of a result, as shares of its tile's *scale*: the sum of the sizes of the 36 points, which is about 40 results.
_TINY = 2.0**-20  # rounding alone could have made it
_SMALL = 2.0**-14  # one in 600 is by chance, but a crowd of them means that something huge is near
_MODEST = 2.0**-9  # beside such a crowd, these are doubtful too
_CROWD_IN_LANE = 3
_FILTER_SCALE = 1 / 6  # a filter's results are this much smaller beside its points than an output's
_LARGEST_SCALE = 1e36  # below this, no result can overflow

_TALLIES = POINTS * 16  # after room for 36 vectors come the counts of small results, for each channel of a block
HALF = _TALLIES + 256  # the floats that ``half`` needs
_SPARE = 24  # restoring needs only so many of the 36 vectors between its passes

_SIDE, _HEIGHT, _WIDTH, _DOWN, _ACROSS, _TOP, _LEFT, _STEPS = range(8)


def tiling(x: Array, side: int, outputs: tuple[int, ...], before: tuple[int, ...] = (0, 0)) -> Array:
    """How tiles cover ``x``, for the transforms. The convolution has ``outputs`` rows and columns."""
    counts = (1, 1) if side == FILTER else [items_for(size, OUTPUT) for size in outputs]
    return np.array([side, *x.shape[1:3], *counts, *before, *steps(x)], np.int64)


@inline
def _to_points(side: int, d0: Any, d1: Any, d2: Any, d3: Any, d4: Any, d5: Any) -> tuple[Any, ...]:
    if side == INPUT:
        first, last = fma(d2, -_A2 - _B2, d0 + d4), fma(d3, -_A2 - _B2, d1 + d5)
        even_a, odd_a, even_b, odd_b = fma(d2, -_B2, d4), fma(d1, -_B2, d3), fma(d2, -_A2, d4), fma(d1, -_A2, d3)
    elif side == OUTPUT:
        first, last = d0, d3
        even_a, odd_a, even_b, odd_b = fma(d2, _A2, d0), fma(d3, _A2, d1), fma(d2, _B2, d0), fma(d3, _B2, d1)
    else:
        first, last = d0, d2
        even_a, odd_a, even_b, odd_b = fma(d2, _A2, d0) * _AT_A, d1 * _AT_A, fma(d2, _B2, d0) * _AT_B, d1 * _AT_B
    return first, fma(odd_a, _A, even_a), fma(odd_a, -_A, even_a), fma(odd_b, _B, even_b), fma(odd_b, -_B, even_b), last


@inline
def _from_points(side: int, m0: Any, m1: Any, m2: Any, m3: Any, m4: Any, m5: Any) -> tuple[Any, ...]:
    """The transpose of ``_to_points``, for an output or a filter."""
    even_a, odd_a, even_b, odd_b = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    if side == FILTER:
        even_a, odd_a, even_b, odd_b = even_a * _AT_A, odd_a * _AT_A, even_b * _AT_B, odd_b * _AT_B
    first, second, third = m0 + even_a + even_b, fma(odd_a, _A, odd_b * _B), fma(even_a, _A2, even_b * _B2)
    return first, second, third + m5 if side == FILTER else third, fma(odd_a, _A3, fma(odd_b, _B3, m5))


@inline
def _load_six(source: Floats, at: int, step: int) -> tuple[Any, ...]:
    full = lanes(source)
    return (
        load(source, at, full), load(source, at + step, full), load(source, at + 2 * step, full),
        load(source, at + 3 * step, full), load(source, at + 4 * step, full), load(source, at + 5 * step, full),
    )  # fmt: skip


@inline
def _store_all(target: Floats, at: int, step: int, values: tuple[Any, ...]) -> None:
    for number in range(len(values)):
        store(target, at + number * step, lanes(target), values[number])


@inline
def _corner(tiles: Int64s, tile: int) -> tuple[int, int, int]:
    """The row, column and offset of a tile's first element, which may lie in the padding."""
    image, row = tile // tiles[_ACROSS] // tiles[_DOWN], tile // tiles[_ACROSS] % tiles[_DOWN]
    top, left = row * OUTPUT - tiles[_TOP], tile % tiles[_ACROSS] * OUTPUT - tiles[_LEFT]
    return top, left, image * tiles[_STEPS] + top * tiles[_STEPS + 1] + left * tiles[_STEPS + 2]


@inline
def _read(side: int, x: Floats, at: int, step: int, count: int, inside: bool) -> Any:
    if not inside:
        return zeros(x)
    return load_spaced(x, at, step, count) if side == FILTER else load(x, at, count)


@inline
def _transform(
    side: int, block: Floats, point_step: int, width: int, half: Floats,
    x: Floats, tiles: Int64s, first: int, count: int, channels: int,
) -> None:  # fmt: skip
    full, height, breadth = lanes(x), tiles[_HEIGHT], tiles[_WIDTH]
    down, right, deep = tiles[_STEPS + 1], tiles[_STEPS + 2], tiles[_STEPS + 3]
    for tile in range(count):
        top, left, corner = (0, 0, (first + tile) * tiles[_STEPS]) if side == FILTER else _corner(tiles, first + tile)
        low, high = (0, side) if side == FILTER else (-left, min(breadth - left, side))
        for panel in range(blocks(channels, width)):
            start = panel * width
            for channel in range(start, start + width, full):
                rest = channels - channel
                for row in range(side):
                    at, there = corner + row * down + channel * deep, rest > 0 and 0 <= top + row < height
                    values = _to_points(
                        side,
                        _read(side, x, at, deep, rest, there and low <= 0 < high),
                        _read(side, x, at + right, deep, rest, there and low <= 1 < high),
                        _read(side, x, at + 2 * right, deep, rest, there and low <= 2 < high),
                        _read(side, x, at + 3 * right, deep, rest, there and low <= 3 < high),
                        _read(side, x, at + 4 * right, deep, rest, there and side > 4 and low <= 4 < high),
                        _read(side, x, at + 5 * right, deep, rest, there and side > 5 and low <= 5 < high),
                    )
                    _store_all(half, row * 6 * full, full, values)
                to = panel * POINTS * point_step + tile * width + channel - start
                for column in range(6):
                    values = _to_points(side, *_load_six(half, column * full, 6 * full))
                    _store_all(block, to + column * point_step, 6 * point_step, values)


@subroutine
def transform(
    block: Floats, point_step: int, width: int, half: Floats,
    x: Floats, tiles: Int64s, first: int, count: int, channel: int, channels: int,
) -> None:  # fmt: skip
    """Fill ``block`` from some tiles and channels of ``x``. ``half`` has room for the 36 vectors between the passes."""
    args = block, point_step, width, half, advanced(x, channel * tiles[_STEPS + 3]), tiles, first, count, channels
    side = tiles[_SIDE]  # each branch is compiled for its own constant
    if side == INPUT:
        _transform(np.int64(INPUT), *args)
    elif side == OUTPUT:
        _transform(np.int64(OUTPUT), *args)
    else:
        _transform(np.int64(FILTER), *args)


@inline
def _size(values: tuple[Any, ...]) -> Any:
    """The sum of the sizes of six vectors."""
    first = absolute(values[0]) + absolute(values[1]) + absolute(values[2])
    return first + (absolute(values[3]) + absolute(values[4]) + absolute(values[5]))


@subroutine
def _note_doubtful(
    side: int, half: Floats, rows: int, columns: int, count: int, corner: int, tiles: Int64s, doubts: Int64s,
    limits: Floats,
) -> None:  # fmt: skip
    """List the results below the limits that are at ``_SPARE`` in ``half``, for ``count`` lanes of one tile."""
    full = lanes(half)
    bounds, results = advanced(half, _SPARE * full), advanced(half, (_SPARE + 1) * full)
    for row in range(rows):
        _store_all(results, 0, full, _from_points(side, *_load_six(half, row * 6 * full, full)))
        for column in range(columns):
            at = corner + row * tiles[_STEPS + 1] + column * tiles[_STEPS + 2]
            if count_true(absolute(load(results, column * full, full)) < load(bounds, 0, full)):
                for lane in range(min(count, full)):
                    if -bounds[lane] < results[column * full + lane] < bounds[lane]:
                        note(doubts, limits, at + lane * tiles[_STEPS + 3], bounds[lane])


@inline
def _crowd_in_vector(side: int, channels: int) -> int:
    """A wider vector has more small results by chance, and an output's tile has more than a filter's."""
    return 3 + channels // (16 if side == FILTER else 4)


@inline
def _crowd_in_block(tiles: int) -> int:
    return 6 + tiles // 24


@inline
def _restore(
    side: int, block: Floats, point_step: int, width: int, half: Floats,
    out: Floats, tiles: Int64s, first: int, count: int, channel: int, channels: int, bias: Floats,
    doubts: Int64s, limits: Floats,
) -> None:  # fmt: skip
    """Outputs go to their places in ``out``. Filters go there as a dense (tile, row, column, channel) array."""
    full = lanes(out)
    down, right, deep = tiles[_STEPS + 1], tiles[_STEPS + 2], tiles[_STEPS + 3]
    for tile in range(count):
        top, left, corner = (0, 0, (first + tile) * tiles[_STEPS]) if side == FILTER else _corner(tiles, first + tile)
        rows, columns = min(tiles[_HEIGHT] - top, side), min(tiles[_WIDTH] - left, side)
        for panel in range(blocks(channels, width)):
            start = panel * width
            for lane in range(start, min(start + width, channels), full):
                at, rest = panel * POINTS * point_step + tile * width + lane - start, channels - lane
                scale = zeros(out)
                for column in range(6):
                    points = _load_six(block, at + column * point_step, 6 * point_step)
                    _store_all(half, column * full, 6 * full, _from_points(side, *points))
                    scale = scale + _size(points)
                scale = where(lane_numbers(scale) < rest, scale * (_FILTER_SCALE if side == FILTER else 1), 0)
                if count_true(scale < _LARGEST_SCALE) < full:  # nor is NaN less
                    doubts[SPOILED] = 1
                    return
                shift = load(bias, channel + lane, rest) if given(bias) else zeros(out)
                origin, small = corner + (channel + lane) * deep, scale * _SMALL
                least, small_in_lane = scale, zeros(out)
                for row in range(rows):
                    values = _from_points(side, *_load_six(half, row * 6 * full, full))
                    for column in range(side):
                        size = absolute(values[column])
                        if side == FILTER:
                            store(out, (tile * _TAPS + row * FILTER + column) * channels + lane, rest, values[column])
                        elif column < columns:
                            store(out, origin + row * down + column * right, rest, values[column] + shift)
                        else:
                            continue
                        least = where(size < least, size, least)
                        small_in_lane = where(size < small, small_in_lane + 1, small_in_lane)
                if side == OUTPUT:  # where a filter happens to cancel on a flat image, a direct sum does no better
                    small_in_lane = where(small_in_lane < OUTPUT * OUTPUT, small_in_lane, 0)
                crowd = 0 if lane_sum(small_in_lane) >= _crowd_in_vector(side, min(rest, full)) else _CROWD_IN_LANE
                if side == FILTER:  # a huge gradient in one channel may drown one tap here, and one in another tile
                    tally = load(half, _TALLIES + lane, full) + small_in_lane
                    store(half, _TALLIES + lane, full, tally)
                    small_in_lane = where(tally >= _crowd_in_block(count), _CROWD_IN_LANE, small_in_lane)
                limit = where(small_in_lane >= crowd, scale * _MODEST, scale * _TINY)
                if count_true(least < limit):
                    store(half, _SPARE * full, full, limit)
                    _note_doubtful(side, half, rows, columns, rest, origin, tiles, doubts, limits)


@subroutine
def restore(
    tiles: Int64s, block: Floats, point_step: int, width: int, half: Floats, spare: Floats, out: Floats, *part: Any
) -> None:
    """Write some tiles and channels of ``out`` from ``block``, plus a bias, and list the doubtful results.

    Filters need a quarter of the block's size in ``spare``, and must be dense in ``out`` with the channel outermost.
    """
    if tiles[_SIDE] == OUTPUT:
        _restore(np.int64(OUTPUT), block, point_step, width, half, out, tiles, *part)
        return
    (first, count, channel, channels), full = part[:4], lanes(half)
    clear(half, _TALLIES, channels + full)
    for _ in range(2):  # a channel may prove to have a crowd only after its first tiles have passed
        _restore(np.int64(FILTER), block, point_step, width, half, spare, tiles, *part)
        crowded = 0
        for lane in range(0, channels, full):
            crowded += count_true(load(half, _TALLIES + lane, channels - lane) >= _crowd_in_block(count))
        if not crowded:
            break
    # The lanes of a vector belong to filters that lie far apart, so they are turned to write whole cache lines.
    taps, apart = count * _TAPS, tiles[_STEPS + 3]
    for lane in range(0, channels, full):
        for tap in range(0, taps, full):
            to = (channel + lane) * apart + first * _TAPS + tap
            transpose_tile(out, to, apart, channels - lane, spare, tap * channels + lane, channels, taps - tap)

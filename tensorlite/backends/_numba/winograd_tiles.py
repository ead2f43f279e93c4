"""The transforms of Winograd's F(4x4, 3x3), between tiles of images or filters and their 36 points.

A tile is a window on a (batch, height, width, channel) array; a filter is a 3 by 3 image with one tile. Transformed,
a block of tiles and channels is laid out as (panel of channels, point, tile, channel in the panel).
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._backend import Array
from .compiler import Floats, Int64s
from .copying import blocks, items_for, steps
from .frontend import inline, subroutine
from .simd import advanced, fma, given, lane_sum, lanes, load, load_spaced, store, store_spaced, zeros

POINTS = 36
INPUT, OUTPUT, FILTER = 6, 4, 3  # the kinds of tile, by their side

# The polynomials are evaluated at 0, A, -A, B, -B and infinity. These round less than the usual 1 and 2.
_A, _B = 0.625, 1.6
_A2, _B2, _A3, _B3 = _A**2, _B**2, _A**3, _B**3
_AT_A, _AT_B = 1 / (2 * _A2 * (_A2 - _B2)), 1 / (2 * _B2 * (_B2 - _A2))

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
def _restore(
    side: int, block: Floats, point_step: int, width: int, half: Floats,
    out: Floats, tiles: Int64s, first: int, count: int, channel: int, channels: int, bias: Floats,
) -> bool:  # fmt: skip
    full, faults = lanes(out), zeros(out)
    down, right, deep = tiles[_STEPS + 1], tiles[_STEPS + 2], tiles[_STEPS + 3]
    for tile in range(count):
        top, left, corner = (0, 0, (first + tile) * tiles[_STEPS]) if side == FILTER else _corner(tiles, first + tile)
        rows, columns = min(tiles[_HEIGHT] - top, side), min(tiles[_WIDTH] - left, side)
        for panel in range(blocks(channels, width)):
            start = panel * width
            for lane in range(start, min(start + width, channels), full):
                at, rest = panel * POINTS * point_step + tile * width + lane - start, channels - lane
                for column in range(6):
                    values = _from_points(side, *_load_six(block, at + column * point_step, 6 * point_step))
                    _store_all(half, column * full, 6 * full, values)
                shift = load(bias, channel + lane, rest) if given(bias) else zeros(out)
                for row in range(rows):
                    values = _from_points(side, *_load_six(half, row * 6 * full, full))
                    faults = fma(values[0] + values[1] + values[2] + values[3], 0, faults)
                    for column in range(side):
                        to = corner + row * down + column * right + (channel + lane) * deep
                        if side == FILTER:
                            store_spaced(out, to, deep, rest, values[column])
                        elif column < columns:
                            store(out, to, rest, values[column] + shift)
    return lane_sum(faults) == 0


@inline
def restore(tiles: Int64s, block: Floats, point_step: int, width: int, half: Floats, out: Floats, *part: Any) -> bool:
    """Write some tiles and channels of ``out`` from ``block``, plus a bias. Returns whether all was finite."""
    if tiles[_SIDE] == FILTER:
        return _restore(np.int64(FILTER), block, point_step, width, half, out, tiles, *part)
    return _restore(np.int64(OUTPUT), block, point_step, width, half, out, tiles, *part)

"""Pooling on channels-last images, with vectors across the channels. Every image counts as three-dimensional."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._shapes import Shape
from .._backend import Array
from .._kernels.spans import Spans, cached_if_short
from . import buffers
from .compiler import Floats, Int64s
from .copying import ITEM, blocks, channels_last, channels_second, items_for
from .frontend import inline
from .pool import parallel
from .simd import advanced, given, lanes, load, splat, store, where, zeros

_CHANNEL_BLOCK = 64


@cached_if_short
def _table(spans: Spans, size: int) -> np.ndarray:
    table = np.empty(3 + 2 * len(spans.starts), np.int64)
    table[:3], table[3::2], table[4::2] = (size, len(spans.starts), spans.step), spans.starts, spans.stops
    return table


@inline
def _span(table: Int64s, position: int) -> tuple[int, int, int]:
    """The start and the stop for the last coordinate of a flat ``position``, and the rest of that position."""
    rest = position if table[1] == 1 else position // table[1]  # a division can take longer than a window
    place = position - rest * table[1]
    return table[3 + 2 * place], table[4 + 2 * place], rest


@parallel
def _pool(
    item: int,
    out: Floats,
    indices: Int64s,
    x: Floats,
    planes: Int64s,
    rows: Int64s,
    columns: Int64s,
    positions: int,
    channels: int,
    block: int,
    adding: int,
) -> None:
    height, width = rows[0], columns[0]
    for position in range(item * block, min((item + 1) * block, positions)):
        left, right, rest = _span(columns, position)
        top, bottom, rest = _span(rows, rest)
        front, back, batch = _span(planes, rest)
        image = advanced(x, batch * planes[0] * height * width * channels)
        for channel in range(0, channels, lanes(x)):
            count = channels - channel
            best = zeros(x) if adding else zeros(x) - math.inf
            found = splat((front * height + top) * width + left, best)
            lost = zeros(x)  # what rounding has cost the sum so far
            plane = front
            while plane < back:  # a range with a variable step could raise
                row = top
                while row < bottom:
                    place, stop = (plane * height + row) * width + left, (plane * height + row) * width + right
                    while place < stop:
                        value = load(image, place * channels + channel, count)
                        if adding:
                            total = best + value
                            lost, best = lost + (value - (total - best)), total
                        else:
                            better = (value > best) | (value != value)
                            best, found = where(better, value, best), where(better, place, found)
                        place += columns[2]
                    row += rows[2]
                plane += planes[2]
            store(out, position * channels + channel, count, where(lost != lost, best, best + lost) if adding else best)
            if given(indices):
                store(indices, position * channels + channel, count, found)


def _pooled(x: Array, spans: tuple[Spans, ...], adding: bool, with_indices: bool) -> tuple[Array, Array | None]:
    shape, channels = (len(x), *(len(each.starts) for each in spans), x.shape[1]), x.shape[1]
    out = buffers.empty(shape, x.dtype)
    indices = buffers.empty(shape, np.dtype(np.int64)) if with_indices else None
    tables = [_table(Spans((0,), (1,)), 1)] * (3 - len(spans)) + list(map(_table, spans, x.shape[2:]))
    positions = out.size // channels
    block = items_for(ITEM, max(x.size // max(positions, 1), channels))
    _pool(items_for(positions, block), out, indices, channels_last(x), *tables, positions, channels, block, adding)
    return channels_second(out), None if indices is None else channels_second(indices)


def max_pool(x: Array, *, spans: tuple[Spans, ...], with_indices: bool) -> tuple[Array, Array | None]:
    return _pooled(x, spans, False, with_indices)


def sum_pool(x: Array, *, spans: tuple[Spans, ...]) -> Array:
    return _pooled(x, spans, True, False)[0]


@parallel
def _unpool(item: int, out: Floats, grad: Floats, indices: Int64s, places: int, positions: int, channels: int) -> None:
    """An item is one block of channels of one image, so no two add to the same element."""
    batch, first = item // blocks(channels, _CHANNEL_BLOCK), item % blocks(channels, _CHANNEL_BLOCK) * _CHANNEL_BLOCK
    image, stop = advanced(out, batch * places * channels), min(first + _CHANNEL_BLOCK, channels)
    for place in range(places):
        for channel in range(first, stop, lanes(out)):
            store(image, place * channels + channel, stop - channel, zeros(out))
    for position in range(batch * positions, (batch + 1) * positions):
        for channel in range(first, stop):
            place = indices[position * channels + channel]
            if 0 <= place < places:  # users get the indices, and could have changed them unseen
                image[place * channels + channel] += grad[position * channels + channel]


def max_pool_grad(grad: Array, *, indices: Array, image: Shape) -> Any:
    batch, channels = grad.shape[:2]
    out = buffers.empty((batch, *image, channels), grad.dtype)
    indices = np.ascontiguousarray(np.moveaxis(indices, 1, -1))
    items = batch * items_for(channels, _CHANNEL_BLOCK)
    _unpool(items, out, channels_last(grad), indices, math.prod(image), math.prod(grad.shape[2:]), channels)
    return channels_second(out)

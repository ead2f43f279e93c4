"""Elementwise maps. They pass on the layout of their operands."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from .._backend import Array
from .._kernels import Key
from .._kernels.random import HASH_MULTIPLIERS, hash_salts, keep_threshold
from . import buffers
from .compiler import Floats, Int64s
from .copying import ITEM, channels_last, channels_second, dense, dense_order, empty_in, items_for
from .pool import parallel
from .simd import lane_numbers, lanes, load, splat, store, where, zeros

_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _RELU_GRAD = range(5)


@parallel
def _binary(item: int, out: Floats, a: Floats, b: Floats, b_is_scalar: int, count: int, op: int) -> None:
    stop = min((item + 1) * ITEM, count)
    for at in range(item * ITEM, stop, lanes(out)):
        x = load(a, at, stop - at)
        y = splat(b[0], x) if b_is_scalar else load(b, at, stop - at)
        if op == _ADD:
            result = x + y
        elif op == _SUBTRACT:
            result = x - y
        elif op == _MULTIPLY:
            result = x * y
        elif op == _DIVIDE:
            result = x / y
        else:
            result = where(y <= 0, 0, x)
        store(out, at, stop - at, result)


def _map(op: int, a: Array, b: Array) -> Any:
    if b.shape not in (a.shape, ()) or b.dtype != a.dtype:
        return NotImplemented
    # Of two layouts, prefer the one that is not row-major: a kernel chose it, and the next will want it again.
    order = dense_order(b if b.ndim and a.flags.c_contiguous else a) or dense_order(b if b.ndim else a)
    if order is None:
        return NotImplemented
    out = empty_in(order, a.shape, a.dtype)
    a, b = dense(a.transpose(order)), dense(b.transpose(order)) if b.ndim else np.asarray(b)
    _binary(items_for(a.size), out, a, b, not b.ndim, a.size, op)
    return out


add = functools.partial(_map, _ADD)
subtract = functools.partial(_map, _SUBTRACT)
multiply = functools.partial(_map, _MULTIPLY)
divide = functools.partial(_map, _DIVIDE)
relu_grad = functools.partial(_map, _RELU_GRAD)


def relu(x: Array) -> Any:
    return relu_grad(x, x)


@parallel
def _dropout(
    item: int, out: Floats, x: Floats, keys: Int64s, threshold: int, scale: float, places: int, channels: int, rows: int
) -> None:
    """``x`` is (batch, place, channel), and an element's row-major position is that in (batch, channel, place)."""
    pieces, group = (channels + ITEM - 1) // ITEM, max(ITEM // channels, 1)
    start, first = item % pieces * ITEM, item // pieces * group
    stop = min(start + ITEM, channels)
    for row in range(first, min(first + group, rows)):
        position = row // places * places * channels + row % places
        for channel in range(start, stop, lanes(x)):
            value = load(x, row * channels + channel, stop - channel)
            bits = (lane_numbers(value) + channel) * places + position
            for turn in range(_ROUNDS):
                bits = (bits + keys[turn]) * keys[_ROUNDS + turn]
                bits = bits ^ (bits >> 15)
            store(out, row * channels + channel, stop - channel, value * where(bits >> 8 >= threshold, scale, zeros(x)))


_ROUNDS = len(HASH_MULTIPLIERS)


def dropout(x: Array, *, p: float, key: Key) -> Any:
    if x.size > 1 << 32:
        return NotImplemented
    stays_last = x.ndim > 2 and not x.flags.c_contiguous and x.strides[1] == x.itemsize
    places, channels = (math.prod(x.shape[2:]), x.shape[1]) if stays_last else (1, x.size)
    x = channels_last(x) if stays_last else dense(x)
    out, keys, rows = (
        buffers.empty(x.shape, x.dtype),
        np.array([*hash_salts(key), *HASH_MULTIPLIERS]),
        x.size // channels,
    )
    items = items_for(channels) * items_for(rows, max(ITEM // channels, 1))
    _dropout(items, out, x, keys, keep_threshold(p), 1 / (1 - p), places, channels, rows)
    return channels_second(out) if stays_last else out

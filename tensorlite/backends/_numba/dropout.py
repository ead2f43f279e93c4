"""Dropout. The mask is given as bits, or else is a hash of each element's position."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._backend import Array
from .._kernels import Key
from .._kernels.random import HASH_MULTIPLIERS, hash_salts, keep_threshold
from . import buffers
from .compiler import Floats, Int64s
from .copying import channels_last, channels_second, dense, run_items, runs_of
from .frontend import inline
from .pool import parallel
from .simd import lane_numbers, lanes, load, load_bits, store, where, zeros

_ROUNDS = len(HASH_MULTIPLIERS)


@inline
def dropped(value: Any, bits: Any, keys: Int64s, threshold: int, scale: float) -> Any:
    """``bits`` starts as each lane's position."""
    for turn in range(_ROUNDS):
        bits = (bits + keys[turn]) * keys[_ROUNDS + turn]
        bits = bits ^ (bits >> 15)
    return where(bits >> 8 >= threshold, value * scale, value * 0)


@parallel
def _dropout(
    item: int, out: Floats, x: Floats, keys: Int64s, threshold: int, scale: float, places: int, channels: int, rows: int
) -> None:
    """``x`` is (batch, place, channel), and an element's row-major position is that in (batch, channel, place)."""
    first, last, start, stop = runs_of(item, channels, rows)
    for row in range(first, last):
        position = row // places * places * channels + row % places
        for channel in range(start, stop, lanes(x)):
            value = load(x, row * channels + channel, stop - channel)
            positions = (lane_numbers(value) + channel) * places + position
            store(out, row * channels + channel, stop - channel, dropped(value, positions, keys, threshold, scale))


def dropout_arguments(p: float, key: Key) -> tuple[Array, int, float]:
    return np.array([*hash_salts(key), *HASH_MULTIPLIERS], np.int64), keep_threshold(p), 1 / (1 - p)


def dropout(x: Array, *, p: float, key: Key) -> Any:
    if x.size > 1 << 32:
        return NotImplemented
    stays_last = x.ndim > 2 and not x.flags.c_contiguous and x.strides[1] == x.itemsize
    places, channels = (math.prod(x.shape[2:]), x.shape[1]) if stays_last else (1, x.size)
    x = channels_last(x) if stays_last else dense(x)
    out, rows = buffers.empty(x.shape, x.dtype), x.size // channels
    _dropout(run_items(channels, rows), out, x, *dropout_arguments(p, key), places, channels, rows)
    return channels_second(out) if stays_last else out


@parallel
def _times_bits(item: int, out: Floats, x: Floats, bits: Int64s, scale: float, count: int) -> None:
    _, _, start, stop = runs_of(item, count, 1)
    for at in range(start, stop, lanes(x)):
        value = load(x, at, stop - at)
        store(out, at, stop - at, value * where(load_bits(bits, at, value), zeros(x) + scale, 0))


def times_bits(x: Array, *, bits: Array, scale: float) -> Array:
    out = buffers.empty(x.shape, x.dtype)
    _times_bits(run_items(x.size, 1), out, dense(x), bits, scale, x.size)
    return out

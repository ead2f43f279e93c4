"""The windows of images as columns, and the sum that puts columns back."""

from __future__ import annotations

import math

from ..._shapes import Shape
from .._backend import Array, Backend, kernel
from . import memory
from .conv import Window, _columns, _taps


@kernel
def unfold(backend: Backend, x: Array, *, window: Window) -> Array:
    """(batch, channels, *image) as (batch, channels * taps, positions)."""
    shape = (x.shape[0], x.shape[1] * math.prod(window.size), math.prod(window.output(x.shape[2:])))
    if 0 in shape:
        return backend.xp.zeros(shape, dtype=x.dtype)
    return backend.xp.reshape(_columns(backend, x, window, 1), shape)


@kernel
def fold(backend: Backend, columns: Array, *, image: Shape, window: Window) -> Array:
    """The transpose of ``unfold``."""
    xp, taps = backend.xp, math.prod(window.size)
    planes = (columns.shape[0], columns.shape[1] // taps)
    columns = xp.reshape(columns, (*planes, taps, *window.output(image)))
    padded = xp.zeros(planes + window.padded(image), dtype=columns.dtype)
    for number, tap in enumerate(_taps(window, image)):
        padded = memory.assign(backend, padded, tap, padded[tap] + columns[:, :, number, ...])
    return padded[(..., *window.interior(image))]

"""The windows of images as columns, and the sum that puts columns back."""

from __future__ import annotations

import math

from ..._shapes import Shape
from .._backend import Array, Backend, kernel
from .conv import Window, _columns, add_windows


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
    planes = (columns.shape[0], columns.shape[1] // math.prod(window.size))
    columns = backend.xp.reshape(columns, (*planes, *window.size, *window.output(image)))
    return add_windows(backend, columns, window, image)

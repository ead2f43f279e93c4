"""Reading images between their pixels, and the transpose of that.

Images are (batch, channels, height, width), and are zero outside. Points are given by their ``y`` and ``x`` in pixels,
each as (batch, points). ``slopes`` says, for y and for x, whether to take the derivative along it instead.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from ..._shapes import Shape
from .._backend import Array, Backend, kernel
from . import indexing, memory

Slopes = tuple[bool, bool]


def _corners(backend: Backend, y: Array, x: Array, image: Shape, slopes: Slopes) -> Iterator[tuple[Array, Array]]:
    """For each corner, its row among all pixels of the batch, and its weight. The row after the last is the outside."""
    xp, sides = backend.xp, []
    for place, size, is_slope in zip((y, x), image, slopes):
        part = place - (first := xp.floor(place))
        weights = (-xp.ones_like(part), xp.ones_like(part)) if is_slope else (1 - part, part)
        pixels = [xp.astype(xp.where((at >= 0) & (at < size), at, -1.0), xp.int64) for at in (first, first + 1)]
        sides.append(list(zip(pixels, weights)))
    samples = xp.arange(y.shape[0], dtype=xp.int64)[:, None]
    for (row, down), (column, across) in itertools.product(*sides):
        rows = (samples * image[0] + row) * image[1] + column
        yield xp.where((row >= 0) & (column >= 0), rows, y.shape[0] * math.prod(image)), (down * across)[..., None]


@kernel
def bilinear_sample(backend: Backend, images: Array, y: Array, x: Array, *, slopes: Slopes) -> Array:
    """Returns (batch, channels, points)."""
    xp, (batch, channels, *image) = backend.xp, images.shape
    pixels = xp.reshape(xp.permute_dims(images, (0, 2, 3, 1)), (batch * math.prod(image), channels))
    table = xp.concat([pixels, xp.zeros((1, channels), dtype=images.dtype)])
    corners = _corners(backend, y, x, tuple(image), slopes)
    first, *others = (indexing.gather(backend, table, index=(rows,)) * weight for rows, weight in corners)
    return sum(others, first).mT


@kernel
def bilinear_spread(backend: Backend, values: Array, y: Array, x: Array, *, image: Shape, slopes: Slopes) -> Array:
    """Add (batch, channels, points) into images of zeros."""
    xp, (batch, channels, _) = backend.xp, values.shape
    table = memory.zeros(backend, (batch * math.prod(image) + 1, channels), values.dtype)
    for rows, weight in _corners(backend, y, x, image, slopes):
        table = indexing.scatter(backend, table, (rows,), values.mT * weight, True)
    return xp.permute_dims(xp.reshape(table[:-1, ...], (batch, *image, channels)), (0, 3, 1, 2))

"""Bilinear sampling of channels-last images, with vectors across the channels."""

from __future__ import annotations

import numpy as np

from ..._shapes import Shape
from .._backend import Array
from .._kernels.grids import Slopes
from . import buffers
from .compiler import Floats
from .copying import ITEM, channels_last, channels_second, dense, items_for
from .frontend import inline
from .pool import parallel
from .simd import advanced, fma, lanes, load, store, zeros


@inline
def _side(place: float, size: int, is_slope: int) -> tuple[int, float, float]:
    """The first of the two pixels that a place lies between, and their weights. A place far outside reads neither."""
    first = np.floor(place)
    part = place - first
    return int(first) if -1 <= first < size else -2, -1.0 if is_slope else 1.0 - part, 1.0 if is_slope else part


@parallel
def _sample(
    item: int, listed: Floats, images: Floats, y: Floats, x: Floats, count: int, share: int, points: int, channels: int,
    height: int, width: int, y_slope: int, x_slope: int, spreads: int,
) -> None:  # fmt: skip
    """With ``spreads``, this is the transpose, and an item must have all the points of an image."""
    sample = item * share // points
    for point in range(item * share, min((item + 1) * share, count)):
        sample += point == (sample + 1) * points
        top, upper, lower = _side(y[point], height, y_slope)
        left, near, far = _side(x[point], width, x_slope)
        values = advanced(listed, point * channels)
        for channel in range(0, channels, lanes(images)):
            rest = channels - channel
            total = load(values, channel, rest) if spreads else zeros(images)
            for corner in range(4):
                row, column = top + (corner >> 1), left + (corner & 1)
                weight = (lower if corner >> 1 else upper) * (far if corner & 1 else near)
                at = ((sample * height + row) * width + column) * channels + channel
                if not (0 <= row < height and 0 <= column < width):
                    total = total if spreads else total + 0 * weight  # a place that is not finite gives NaN
                elif spreads:
                    store(images, at, rest, fma(total, weight, load(images, at, rest)))
                else:
                    total = fma(load(images, at, rest), weight, total)
            if not spreads:
                store(values, channel, rest, total)


def _run(listed: Array, images: Array, y: Array, x: Array, slopes: Slopes, spreads: bool) -> None:
    points, (_, height, width, channels) = y.shape[1], images.shape
    share = points if spreads else items_for(ITEM, max(channels, 16))
    sizes = y.size, share, points, channels, height, width
    _sample(items_for(y.size, share), listed, images, dense(y), dense(x), *sizes, *slopes, spreads)


def bilinear_sample(images: Array, y: Array, x: Array, *, slopes: Slopes) -> Array:
    _run(out := buffers.empty((*y.shape, images.shape[1]), y.dtype), channels_last(images), y, x, slopes, False)
    return channels_second(out)


def bilinear_spread(values: Array, y: Array, x: Array, *, image: Shape, slopes: Slopes) -> Array:
    _run(channels_last(values), out := buffers.zeros((len(y), *image, values.shape[1]), y.dtype), y, x, slopes, True)
    return channels_second(out)

"""Convolution and its two gradients, for any number of spatial dimensions.

The public functions cut the work into pieces that fit the backend's workspace. The named kernels do one piece, and
their portable definitions are the "unrolled" engine: lay the windows out as columns, then multiply.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._shapes import Shape, with_size
from .._backend import Array, Backend, kernel
from . import memory, products, reduction

_remembered = functools.lru_cache(1024)  # a model asks for the same few at every step


class Window(NamedTuple):
    """How a filter moves over an image. Each field has one entry for each spatial dimension."""

    size: Shape
    stride: Shape
    dilation: Shape
    before: Shape  # zeros put in front of the image
    after: Shape

    @_remembered
    def reach(self) -> Shape:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilation))

    @_remembered
    def padded(self, image: Shape) -> Shape:
        return tuple(a + size + b for a, size, b in zip(self.before, image, self.after))

    @_remembered
    def positions(self, padded: Shape) -> Shape:
        return tuple((size - reach) // step + 1 for size, reach, step in zip(padded, self.reach(), self.stride))

    @_remembered
    def output(self, image: Shape) -> Shape:
        return self.positions(self.padded(image))

    @_remembered
    def seen(self, image: Shape, rows: int) -> Shape:
        """The part of the padded image that some rows of the output depend on."""
        return ((rows - 1) * self.stride[0] + self.reach()[0], *self.padded(image)[1:])

    def interior(self, image: Shape) -> tuple[slice, ...]:
        return tuple(slice(start, start + size) for start, size in zip(self.before, image))


def conv(backend: Backend, x: Array, weight: Array, bias: Array | None, *, window: Window, groups: int) -> Array:
    shape = (x.shape[0], weight.shape[0], *window.output(x.shape[2:]))
    if 0 in x.shape or 0 in shape:
        zeros = backend.xp.zeros(shape, dtype=x.dtype)
        return zeros if bias is None else zeros + _per_channel(backend, bias, x)
    result = None
    for inputs, outputs, part in _pieces(backend, x, x.shape, weight.shape[0], window, groups):
        piece = conv_piece(backend, x[inputs], weight, bias, part, groups)
        if piece.shape == shape:
            return piece
        result = memory.empty(backend, shape, x.dtype) if result is None else result
        result = memory.assign(backend, result, outputs, piece)
    return result


def conv_input_grad(
    backend: Backend, grad: Array, weight: Array, *, shape: Shape, window: Window, groups: int
) -> Array:
    if 0 in shape or 0 in grad.shape:
        return backend.xp.zeros(shape, dtype=grad.dtype)
    result = None
    for inputs, outputs, part in _pieces(backend, grad, shape, grad.shape[1], window, groups):
        image = (inputs[2].stop - inputs[2].start, *shape[3:])
        piece = conv_input_grad_piece(backend, grad[outputs], weight, image, part, groups)
        if (piece.shape, grad[outputs].shape) == (shape, grad.shape):
            return piece
        result = backend.xp.zeros(shape, dtype=grad.dtype) if result is None else result
        result = memory.assign(backend, result, inputs, result[inputs] + piece)
    return result


def conv_weight_grad(backend: Backend, x: Array, grad: Array, *, window: Window, groups: int) -> Array:
    if 0 in x.shape or 0 in grad.shape:
        return backend.xp.zeros((grad.shape[1], x.shape[1] // groups, *window.size), dtype=x.dtype)
    result = None
    for inputs, outputs, part in _pieces(backend, x, x.shape, grad.shape[1], window, groups):
        piece = conv_weight_grad_piece(backend, x[inputs], grad[outputs], part, groups)
        result = piece if result is None else result + piece
    return result


def _pieces(
    backend: Backend, like: Array, shape: Shape, filters: int, window: Window, groups: int
) -> Iterator[tuple[Any, Any, Window]]:
    """Yield (input index, output index, window): whole images if one fits, and otherwise rows of one image."""
    batch, height, rows = shape[0], shape[2], window.output(shape[2:])[0]
    dtype = backend._dtype_of[like.dtype]

    def needed(rows: int) -> int:
        return conv_scratch(backend, shape[1], filters, window.seen(shape[2:], rows), window, groups, dtype)

    everything = slice(None)
    if (images := backend.conv_workspace // each if (each := needed(rows)) else batch) > 0:
        for first in range(0, batch, images):
            some = slice(first, min(first + images, batch))
            yield (some, everything, slice(0, height), ...), (some, ...), window
        return
    fixed, per_row = needed(1), needed(2) - needed(1)
    count = 1 + max(backend.conv_workspace - fixed, 0) // per_row
    for image, first in itertools.product(range(batch), range(0, rows, count)):
        one, last = slice(image, image + 1), min(first + count, rows)
        top = first * window.stride[0] - window.before[0]
        bottom = (last - 1) * window.stride[0] + window.reach()[0] - window.before[0]
        start, stop = (min(max(edge, 0), height) for edge in (top, bottom))
        before = min(max(-top, 0), bottom - top)
        after = bottom - top - before - (stop - start)
        part = window._replace(before=with_size(window.before, 0, before), after=with_size(window.after, 0, after))
        if start == height:  # only padding is left, and the standard forbids a slice that starts at the end
            start = stop = 0
        yield (one, everything, slice(start, stop), ...), (one, everything, slice(first, last), ...), part


@kernel
def conv_scratch(
    backend: Backend, channels: int, filters: int, padded: Shape, window: Window, groups: int, dtype: Any
) -> int:
    """The most scratch bytes that a piece needs, in any direction, for each image of padded size ``padded``."""
    outputs = math.prod(window.positions(padded))
    columns = outputs * channels * math.prod(window.size)
    weight_grad = filters * channels // groups * math.prod(window.size)
    return (3 * channels * math.prod(padded) + columns + 3 * outputs * filters + weight_grad) * dtype.itemsize


def _per_channel(backend: Backend, bias: Array, x: Array) -> Array:
    return backend.xp.reshape(bias, (bias.shape[0],) + (1,) * (x.ndim - 2))


def _taps(window: Window, positions: Shape) -> Iterator[tuple[Any, ...]]:
    """For each element of the filter, the index of all that it meets in the padded image."""
    along = [
        [slice(tap * dilation, tap * dilation + (count - 1) * step + 1, step) for tap in range(size)]
        for size, dilation, step, count in zip(window.size, window.dilation, window.stride, positions)
    ]
    return ((..., *slices) for slices in itertools.product(*along))


def _links(window: Window, image: Shape) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
    """Indices of the same elements in (batch, channel, *tap, *position) and in the padded image.

    There is a pair for each tap or, if those are fewer, for each position.
    """
    positions, everything = window.output(image), slice(None)
    if math.prod(window.size) <= math.prod(positions):
        taps = itertools.product(*map(range, window.size))
        return (((everything, everything, *tap, ...), met) for tap, met in zip(taps, _taps(window, positions)))
    exchanged = window._replace(size=positions, stride=window.dilation, dilation=window.stride)
    places = itertools.product(*map(range, positions))
    return (((..., *place), met) for place, met in zip(places, _taps(exchanged, window.size)))


def add_windows(backend: Backend, columns: Array, window: Window, image: Shape) -> Array:
    """The transpose of laying windows out, from (batch, channel, *tap, *position)."""
    padded = backend.xp.zeros(columns.shape[:2] + window.padded(image), dtype=columns.dtype)
    for part, met in _links(window, image):
        padded = memory.assign(backend, padded, met, padded[met] + columns[part])
    return padded[(..., *window.interior(image))]


def _columns(backend: Backend, x: Array, window: Window, groups: int) -> Array:
    """The windows as (batch, group, channel and tap, position)."""
    xp, image = backend.xp, x.shape[2:]
    if window.padded(image) != image:
        padded = xp.zeros(x.shape[:2] + window.padded(image), dtype=x.dtype)
        x = padded if 0 in image else memory.assign(backend, padded, (..., *window.interior(image)), x)
    columns = memory.empty(backend, (*x.shape[:2], *window.size, *window.output(image)), x.dtype)
    for part, met in _links(window, image):
        columns = memory.assign(backend, columns, part, x[met])
    return xp.reshape(columns, (x.shape[0], groups, -1, math.prod(window.output(image))))


def _grouped(backend: Backend, x: Array, groups: int, lead: int) -> Array:
    """Split dimension ``lead`` into groups, and flatten what follows it."""
    return backend.xp.reshape(x, (*x.shape[:lead], groups, x.shape[lead] // groups, -1))


@kernel
def conv_piece(backend: Backend, x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    product = products.matmul(backend, _grouped(backend, weight, groups, 0), _columns(backend, x, window, groups))
    result = backend.xp.reshape(product, (x.shape[0], weight.shape[0], *window.output(x.shape[2:])))
    return result if bias is None else result + _per_channel(backend, bias, x)


@kernel
def conv_input_grad_piece(
    backend: Backend, grad: Array, weight: Array, image: Shape, window: Window, groups: int
) -> Array:
    xp, planes = backend.xp, (grad.shape[0], weight.shape[1] * groups)
    if 0 in image:
        return xp.zeros(planes + image, dtype=grad.dtype)
    columns = products.matmul(backend, _grouped(backend, weight, groups, 0).mT, _grouped(backend, grad, groups, 1))
    return add_windows(backend, xp.reshape(columns, (*planes, *window.size, *grad.shape[2:])), window, image)


@kernel
def conv_weight_grad_piece(backend: Backend, x: Array, grad: Array, window: Window, groups: int) -> Array:
    per_image = products.matmul(backend, _grouped(backend, grad, groups, 1), _columns(backend, x, window, groups).mT)
    total = reduction.sum(backend, per_image, dims=(0,))
    return backend.xp.reshape(total, (grad.shape[1], x.shape[1] // groups, *window.size))

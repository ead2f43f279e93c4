"""Larger 2-D filters as 3 by 3 ones on more channels, so that Winograd's method serves them too.

With stride ``s``, tap ``s * (3 * block + place) + phase`` becomes tap ``place`` of a channel of its own for each block
and phase. That channel's image is every ``s``-th pixel from ``3 * s * block + phase``. Taps past the end are zero.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._shapes import Shape
from .._backend import Array
from .._kernels import Window
from . import winograd
from .conv import padded_image
from .copying import channels_second, dense, items_for

_PLAIN = Window((3, 3), (1, 1), (1, 1), (0, 0), (0, 0))


class _Stacking:
    def __init__(self, window: Window, image: Shape, channels: int) -> None:
        self.window, self.channels, self.outputs = window, channels, window.output(image)
        self.blocks = [items_for(size, 3 * stride) for size, stride in zip(window.size, window.stride)]
        self.split = tuple(count for pair in zip(self.blocks, window.stride) for count in pair)
        self.copies = math.prod(self.split)
        self.taps = [3 * blocks * stride for blocks, stride in zip(self.blocks, window.stride)]
        reached = [(count - 1) * stride + taps for count, stride, taps in zip(self.outputs, window.stride, self.taps)]
        self.after = tuple(max(end - start - size, 0) for end, start, size in zip(reached, window.before, image))

    def pays(self, batch: int, filters: int, workspace: int) -> bool:
        """Copying a pixel's channel costs about as much as 80 multiplications."""
        stacked, positions = self.copies * self.channels, batch * math.prod(self.outputs)
        cost = winograd.cost(batch, self.outputs, stacked, filters) + 80 * stacked * (positions + 9 * filters)
        fits = 8 * stacked * batch * math.prod(size + 2 for size in self.outputs) <= workspace // 2
        return fits and cost < 0.9 * positions * math.prod(self.window.size) * self.channels * filters

    def images(self, x: Array) -> Array:
        padded = padded_image(x, self.window.before, self.after)
        pixels = padded.strides[1:3]
        moves = [stride * pixel for stride, pixel in zip(self.window.stride, pixels)]
        shifts = [step for move, pixel in zip(moves, pixels) for step in (3 * move, pixel)]
        shape = (len(x), *(size + 2 for size in self.outputs), *self.split, self.channels)
        view = np.ndarray(shape, x.dtype, padded, 0, (padded.strides[0], *moves, *shifts, x.itemsize))
        return channels_second(dense(view).reshape(*shape[:3], -1))

    def _split_taps(self, whole: Array) -> Array:
        """(filter, channel, tap, tap) as (filter, block, phase, block, phase, channel, place, place)."""
        (down, tall, across, wide), lead = self.split, whole.shape[:2]
        return whole.reshape(*lead, down, 3, tall, across, 3, wide).transpose(0, 2, 4, 5, 7, 1, 3, 6)

    def filters(self, weight: Array) -> Array:
        whole = np.zeros((*weight.shape[:2], *self.taps), weight.dtype)
        whole[..., : weight.shape[2], : weight.shape[3]] = weight
        return self._split_taps(whole).reshape(len(weight), -1, 3, 3)

    def filters_back(self, stacked: Array) -> Array:
        view = self._split_taps(whole := np.empty((len(stacked), self.channels, *self.taps), stacked.dtype))
        view[...] = stacked.reshape(view.shape)
        return np.ascontiguousarray(whole[..., : self.window.size[0], : self.window.size[1]])


def conv_piece(workspace: int, x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Any:
    if not (how := _Stacking(window, x.shape[2:], x.shape[1])).pays(len(x), len(weight), workspace):
        return NotImplemented
    return winograd.conv_piece(workspace // 2, how.images(x), how.filters(weight), bias, _PLAIN, 1)


def conv_input_grad_piece(workspace: int, grad: Array, weight: Array, image: Shape, window: Window, groups: int) -> Any:
    """With stride 1, it is a convolution with flipped filters."""
    before = tuple(size - 1 - pad for size, pad in zip(window.size, window.before))
    after = tuple(size - 1 - pad for size, pad in zip(window.size, window.after))
    if window.stride != (1, 1) or min(before + after) < 0:
        return NotImplemented
    flipped = weight[..., ::-1, ::-1].swapaxes(0, 1)
    return conv_piece(workspace, grad, flipped, None, window._replace(before=before, after=after), groups)


def conv_weight_grad_piece(workspace: int, x: Array, grad: Array, window: Window, groups: int) -> Any:
    if not (how := _Stacking(window, x.shape[2:], x.shape[1])).pays(len(x), grad.shape[1], workspace):
        return NotImplemented
    stacked = winograd.conv_weight_grad_piece(workspace // 2, how.images(x), grad, _PLAIN, 1)
    return stacked if stacked is NotImplemented else how.filters_back(stacked)

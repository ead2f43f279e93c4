"""Direct convolution. Each direction is one product between a view of the image's windows and the other operand."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..._shapes import Shape, channels_last_order
from .._backend import Array
from .._kernels import Window
from . import buffers
from .copying import channels_last, channels_second, copy_into, dense
from .products import contract


@functools.lru_cache(256)
def _frame(image: Shape, before: Shape, after: Shape) -> tuple[Shape, Any, list[Any]]:
    """The size of a padded image, and the indices of its inside and of its borders."""
    inside = [slice(start, start + size) for start, size in zip(before, image)]
    borders = [
        (*[slice(None)] * dim, border)
        for dim, (part, end) in enumerate(zip(inside, after), 1)
        for border, width in ((slice(part.start), part.start), (slice(part.stop, None), end))
        if width
    ]
    return tuple(part.stop + end for part, end in zip(inside, after)), (slice(None), *inside), borders


def _padded(x: Array, before: Shape, after: Shape) -> Array:
    """A row-major (batch, *image, channels) with zeros round the image."""
    image, inside, borders = _frame(x.shape[2:], before, after)
    if not borders:
        return channels_last(x)
    padded = buffers.empty((len(x), *image, x.shape[1]), x.dtype)
    for border in borders:
        padded[border] = 0
    copy_into(padded[inside], x.transpose(channels_last_order(x.ndim)))
    return padded


def _windows(x: Array, groups: int, positions: Shape, stride: Shape, size: Shape, dilation: Shape) -> Array:
    """A view of a channels-last ``x`` as (group, batch, *position, *tap, channel)."""
    image, channels = x.strides[1:-1], x.shape[-1] // groups
    moves = [step * each for factors in (stride, dilation) for step, each in zip(factors, image)]
    strides = (channels * x.itemsize, x.strides[0], *moves, x.itemsize)
    shape = (groups, len(x), *positions, *size, channels)
    if x.flags.c_contiguous and min(strides) >= 0:  # several times quicker
        return np.ndarray(shape, x.dtype, x, 0, strides)
    return as_strided(x, shape, strides)


def _by_group(x: Array, groups: int) -> Array:
    """A view of (..., channels) as (group, ..., channel)."""
    return x.reshape(*x.shape[:-1], groups, -1).transpose(-2, *range(x.ndim - 1), -1)


def _filters(weight: Array, groups: int) -> Array:
    """A view of the weight as (group, *tap, input channel, output channel)."""
    return weight.reshape(groups, -1, *weight.shape[1:]).transpose(0, *range(3, weight.ndim + 1), 2, 1)


def _input_windows(x: Array, window: Window, groups: int) -> Array:
    padded = _padded(x, window.before, window.after)
    return _windows(padded, groups, window.output(x.shape[2:]), window.stride, window.size, window.dilation)


def conv_piece(x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    positions, windows = (len(x), *window.output(x.shape[2:])), _input_windows(x, window, groups)
    if groups == 1 < math.prod(window.size) and 2 * math.prod(positions) < len(weight) and weight.flags.c_contiguous:
        # With few positions it is cheaper to repack the windows, and to read the weight where it is.
        rank = len(window.size)
        columns = dense(windows[0].transpose(-1, *range(rank + 1, 2 * rank + 1), *range(rank + 1)))
        product = np.empty((len(weight), math.prod(positions)), x.dtype)
        contract(product, weight.reshape(len(weight), -1), columns.reshape(weight[0].size, -1), None, 0)
        return channels_second(dense(product.T if bias is None else product.T + bias).reshape(*positions, -1))
    out = buffers.empty((*positions, len(weight)), x.dtype)
    bias = None if bias is None else dense(bias).reshape(groups, -1)
    contract(_by_group(out, groups), windows, _filters(weight, groups), bias, 1)
    return channels_second(out)


def conv_weight_grad_piece(x: Array, grad: Array, window: Window, groups: int) -> Array:
    windows, rank, channels = _input_windows(x, window, groups), len(window.size), x.shape[1] // groups
    out = buffers.empty((*window.size, channels, grad.shape[1]), x.dtype)
    by_tap = windows.transpose(0, *range(rank + 2, windows.ndim), *range(1, rank + 2))
    contract(_by_group(out, groups), by_tap, _by_group(channels_last(grad), groups), None, 1)
    return dense(out.transpose(-1, -2, *range(rank)))


def conv_input_grad_piece(grad: Array, weight: Array, image: Shape, window: Window, groups: int) -> Array:
    """Inputs that lie a whole stride apart meet the same taps, so each such phase is a convolution of stride 1."""
    dims = list(zip(image, grad.shape[2:], window.reach(), window.stride, window.before))
    before = tuple(max((reach - 1 - pad) // stride, 0) for _, _, reach, stride, pad in dims)
    after = tuple(max((size - 1 + pad) // stride + 1 - outputs, 0) for size, outputs, _, stride, pad in dims)
    padded, filters = _padded(grad, before, after), _filters(weight, groups).mT
    if max(window.stride) > 1:  # transposing once is faster than gathering for each phase
        filters = dense(filters)
    out = buffers.empty((len(grad), *image, weight.shape[1] * groups), grad.dtype)
    for phase in itertools.product(*map(range, map(min, window.stride, image))):
        target = out[:, *(slice(start, None, stride) for start, stride in zip(phase, window.stride))]
        along = list(map(_taps_in_phase, phase, window.size, window.stride, window.dilation, window.before))
        if not all(along):
            target[...] = 0
            continue
        taps, firsts, gaps = zip(*filter(None, along))
        chosen = filters[:, *taps]
        source = padded[:, *(slice(first + pad, None) for first, pad in zip(firsts, before))]
        windows = _windows(source, groups, target.shape[1:-1], (1,) * len(image), chosen.shape[1:-2], gaps)
        contract(_by_group(target, groups), windows, chosen, None, 1)
    return channels_second(out)


def _taps_in_phase(phase: int, size: int, stride: int, dilation: int, before: int) -> tuple[slice, int, int] | None:
    """The taps that meet input ``phase``, the output that the first of them makes, and the step to the next one's."""
    common = math.gcd(stride, dilation)
    for tap in range(min(size, stride // common)):
        output, miss = divmod(phase + before - tap * dilation, stride)
        if not miss:
            return slice(tap, None, stride // common), output, -dilation // common
    return None

"""Direct convolution. Each direction is one product between a view of the image's windows and the other operand."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from ..._shapes import Shape, dense_strides
from .._backend import Array
from .._keeping import kept
from .._kernels import Window
from . import buffers
from .compiler import Floats, Int64s
from .copying import ITEM, channels_last, channels_second, clear, dense, items_for, offsets
from .pool import parallel
from .products import contract
from .simd import lanes, load, store


@parallel
def _pad(item: int, out: Floats, x: Floats, starts: Int64s, rows: int, length: int, block: int, size: int) -> None:
    """Put each row of ``x`` at its start in ``out``, and zeros between them."""
    for row in range(item * block, min((item + 1) * block, rows)):
        start, stop = starts[row], starts[row] + length
        clear(out, 0, 0 if row else start)
        for at in range(0, length, lanes(x)):
            store(out, start + at, length - at, load(x, row * length + at, length - at))
        clear(out, stop, (starts[row + 1] if row + 1 < rows else size) - stop)


@kept
def _frame(shape: Shape, before: Shape, after: Shape) -> tuple[Shape, Array]:
    """The shape of a padded channels-last batch, and where in it each row of the images starts."""
    padded = (shape[0], *map(sum, zip(before, shape[1:-1], after)), shape[-1])
    moves = dense_strides(padded)
    return padded, offsets(shape[:-2], moves[:-2]) + sum(map(operator.mul, before, moves[1:]))


def _padded(x: Array, before: Shape, after: Shape) -> Array:
    """A row-major (batch, *image, channels) with zeros round the image."""
    x = channels_last(x)
    if not any(before + after):
        return x
    (shape, starts), length = _frame(x.shape, before, after), x.shape[-2] * x.shape[-1]
    if not x.size:
        return buffers.zeros(shape, x.dtype)
    padded, block = buffers.empty(shape, x.dtype), items_for(ITEM, length)
    _pad(items_for(len(starts), block), padded, x, starts, len(starts), length, block, padded.size)
    return padded


def _windows(
    x: Array, groups: int, positions: Shape, stride: Shape, size: Shape, dilation: Shape, corner: Shape = ()
) -> Array:
    """A view of a row-major, channels-last ``x`` as (group, batch, *position, *tap, channel), from ``corner`` on."""
    image, channels = x.strides[1:-1], x.shape[-1] // groups
    moves = map(operator.mul, stride + dilation, image + image)
    strides = (channels * x.itemsize, x.strides[0], *moves, x.itemsize)
    shape = (groups, len(x), *positions, *size, channels)
    return np.ndarray(shape, x.dtype, x, sum(map(operator.mul, corner, image)), strides)


def _by_group(x: Array, groups: int) -> Array:
    """A view of (..., channels) as (group, ..., channel)."""
    return x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups).transpose(-2, *range(x.ndim - 1), -1)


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
    before, after, phases = _phases(image, grad.shape[2:], window)
    padded, filters = _padded(grad, before, after), _filters(weight, groups).mT
    if max(window.stride) > 1:  # transposing once is faster than gathering for each phase
        filters = dense(filters)
    out = buffers.empty((len(grad), *image, weight.shape[1] * groups), grad.dtype)
    by_group, ones = _by_group(out, groups), (1,) * len(image)
    for inputs, taps, outputs, gaps in phases:
        target = by_group[inputs]
        if taps is None:
            target[...] = 0
            continue
        chosen = filters[taps]
        windows = _windows(padded, groups, target.shape[2:-1], ones, chosen.shape[1:-2], gaps, outputs)
        contract(target, windows, chosen, None, 1)
    return channels_second(out)


@functools.lru_cache(256)
def _phases(image: Shape, outputs: Shape, window: Window) -> tuple[Shape, Shape, list[tuple[Any, ...]]]:
    """The padding that the gradient needs, and for each phase its inputs, its taps, their first output and its step."""
    dims = list(zip(image, outputs, window.reach(), window.stride, window.before))
    before = tuple(max((reach - 1 - pad) // stride, 0) for _, _, reach, stride, pad in dims)
    after = tuple(max((size - 1 + pad) // stride + 1 - count, 0) for size, count, _, stride, pad in dims)
    phases: list[tuple[Any, ...]] = []
    for phase in itertools.product(*map(range, map(min, window.stride, image))):
        inputs = (slice(None), slice(None), *(slice(start, None, step) for start, step in zip(phase, window.stride)))
        along = list(map(_taps_in_phase, phase, window.size, window.stride, window.dilation, window.before))
        if all(along):
            taps, firsts, gaps = zip(*filter(None, along))
            phases.append((inputs, (slice(None), *taps), tuple(map(operator.add, firsts, before)), gaps))
        else:
            phases.append((inputs, None, None, None))
    return before, after, phases


def _taps_in_phase(phase: int, size: int, stride: int, dilation: int, before: int) -> tuple[slice, int, int] | None:
    """The taps that meet input ``phase``, the output that the first of them makes, and the step to the next one's."""
    common = math.gcd(stride, dilation)
    for tap in range(min(size, stride // common)):
        output, miss = divmod(phase + before - tap * dilation, stride)
        if not miss:
            return slice(tap, None, stride // common), output, -dilation // common
    return None

"""Batch norm and group norm, on stacks of (rows, channels) matrices, with vectors across the channels.

A row-major image has the channels outermost. It stays so, as a stack of planes with vectors along each.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ..._shapes import channels_last_order
from .._backend import Array
from . import buffers
from .compiler import Doubles, Floats
from .copying import ITEM, blocks, channels_last, channels_second, dense, items_for
from .frontend import inline
from .pool import parallel
from .simd import advanced, fma, given, lane_numbers, lane_sum, lanes, load, splat, store, to_double, where, zeros

_SHORTEST_PLANE = 32
_STRIP = 4  # rows that are walked together: few enough for the prefetcher to follow


@inline
def _rows_of(item: int, rows: int, block: int) -> tuple[int, int, int]:
    """The matrix that an item belongs to, and its range of rows, counted through the whole stack."""
    matrix, first = item // blocks(rows, block), item % blocks(rows, block) * block
    return matrix, matrix * rows + first, matrix * rows + min(first + block, rows)


@parallel
def _sum_columns(
    item: int,
    a: Floats,
    a_shift: Floats,
    b: Floats,
    b_shift: Floats,
    sums: Doubles,
    rows: int,
    columns: int,
    block: int,
) -> None:
    """Add ``a - a_shift``, and its product with ``b - b_shift``, to this item's two rows of ``sums``."""
    matrix, start, stop = _rows_of(item, rows, block)
    for top in range(start, stop, _STRIP):
        for column in range(0, columns, lanes(a)):
            left, first, second = columns - column, 2 * item * columns + column, (2 * item + 1) * columns + column
            from_a = to_double(load(a_shift, matrix * columns + column, left) if given(a_shift) else zeros(a))
            from_b = to_double(load(b_shift, matrix * columns + column, left) if given(b_shift) else zeros(a))
            total, products = load(sums, first, left, from_a), load(sums, second, left, from_a)
            for row in range(top, min(top + _STRIP, stop)):
                x = to_double(load(a, row * columns + column, left)) - from_a
                total = total + x
                if given(b):
                    products = fma(x, to_double(load(b, row * columns + column, left)) - from_b, products)
            store(sums, first, left, total)
            store(sums, second, left, products)


@parallel
def _sum_planes(
    item: int, a: Floats, a_shift: Floats, b: Floats, b_shift: Floats, sums: Doubles, planes: int, length: int,
    shifts: int, block: int,
) -> None:  # fmt: skip
    """Like ``_sum_columns``, for each plane. The shifts repeat after ``shifts`` planes."""
    for plane in range(item * block, min((item + 1) * block, planes)):
        from_a = a_shift[plane % shifts] if given(a_shift) else 0.0
        from_b = b_shift[plane % shifts] if given(b_shift) else 0.0
        total = products = to_double(zeros(a, 2))
        for at in range(0, length, 2 * lanes(a)):
            x = to_double(load(a, plane * length + at, length - at, total)) - from_a
            x = x if length - at >= 2 * lanes(a) else where(lane_numbers(x) < length - at, x, 0)
            total = total + x
            if given(b):
                y = to_double(load(b, plane * length + at, length - at, total)) - from_b
                products = fma(x, y, products)
        sums[plane], sums[planes + plane] = lane_sum(total), lane_sum(products)


def _arranged(*arrays: Array) -> list[Array]:
    """As (batch, ..., channels): row-major, or else all as planes."""
    first = arrays[-1]
    if first.flags.c_contiguous and first.shape[1] > 1 and math.prod(first.shape[2:]) >= _SHORTEST_PLANE:
        return [dense(x).transpose(channels_last_order(x.ndim)) for x in arrays]
    return [channels_last(x) for x in arrays]


def _plane_sums(stack: int, a: Array, a_shift: Array | None, b: Array | None, b_shift: Array | None) -> Array:
    planes = len(a) * a.shape[-1]
    sums, block = np.empty((2, len(a), a.shape[-1])), items_for(ITEM, a.size // planes)
    _sum_planes(
        items_for(planes, block), a, a_shift, b, b_shift, sums, planes, a.size // planes, stack * a.shape[-1], block
    )
    return sums if stack > 1 else np.add.reduce(sums, 1, keepdims=True)


@functools.lru_cache(256)
def _folded(stack: int, size: int, channels: int) -> tuple[int, int, int]:
    """The rows and columns of a matrix once several rows are taken as one, and how many. That fills the vectors."""
    rows = size // (stack * channels)
    fold = math.gcd(rows, 16 // math.gcd(channels, 16)) if channels < 256 and rows >= 256 else 1
    return rows // fold, channels * fold, fold


def _column_sums(stack: int, a: Array, a_shift: Array | None, b: Array | None, b_shift: Array | None) -> Array:
    """Both sums, as (2, stack, columns), in float64 so that they neither drift nor cancel."""
    if not a.flags.c_contiguous:
        return _plane_sums(stack, a, a_shift, b, b_shift)
    rows, columns, fold = _folded(stack, a.size, a.shape[-1])
    if fold > 1:
        a_shift, b_shift = (x if x is None else np.tile(x, fold) for x in (a_shift, b_shift))
    block = max(items_for(rows * stack, 64), items_for(ITEM, columns), 32 // fold)
    sums = np.zeros((stack, items_for(rows, block), 2, columns))
    _sum_columns(stack * sums.shape[1], a, a_shift, b, b_shift, sums, rows, columns, block)
    sums = np.add.reduce(sums, 1).swapaxes(0, 1)
    return sums if fold == 1 else np.add.reduce(sums.reshape(2, stack, fold, -1), 2)


@parallel
def _scale_columns(
    item: int, out: Floats, x: Floats, other: Floats, terms: Floats, rows: int, columns: int, block: int
) -> None:
    matrix, start, stop = _rows_of(item, rows, block)
    terms = advanced(terms, 4 * matrix * columns)
    for row in range(start, stop):
        for column in range(0, columns, lanes(x)):
            at, left = row * columns + column, columns - column
            result = load(terms, 2 * columns + column, left)
            if given(other):
                result = fma(load(other, at, left), load(terms, 3 * columns + column, left), result)
            if given(x):
                centred = load(x, at, left) - load(terms, column, left)
                result = fma(centred, load(terms, columns + column, left), result)
            store(out, at, left, result)


@parallel
def _scale_planes(
    item: int, out: Floats, x: Floats, other: Floats, terms: Floats, planes: int, length: int, stack: int,
    channels: int, block: int,
) -> None:  # fmt: skip
    for plane in range(item * block, min((item + 1) * block, planes)):
        own, stop = advanced(terms, plane // channels % stack * 4 * channels + plane % channels), (plane + 1) * length
        mean, scale, shift, weight = own[0], own[channels], splat(own[2 * channels], zeros(out)), own[3 * channels]
        for at in range(plane * length, stop, lanes(out)):
            result = fma(load(other, at, stop - at), weight, shift) if given(other) else shift
            store(out, at, stop - at, fma(load(x, at, stop - at) - mean, scale, result) if given(x) else result)


def _scaled(stack: int, x: Array, mean: Array, scale: Array, shift: Any, other: Array = None, weight: Any = 0) -> Array:
    """``(x - mean) * scale + shift + other * weight``, where ``x`` or ``other`` may be None."""
    like = other if x is None else x
    terms = np.empty((stack, 4, like.shape[-1]), like.dtype)
    terms[:, 0], terms[:, 1], terms[:, 2], terms[:, 3] = mean, scale, shift, weight
    if not like.flags.c_contiguous:
        out, planes = buffers.empty(channels_second(like).shape, like.dtype), len(like) * like.shape[-1]
        block = items_for(ITEM, like.size // planes)
        _scale_planes(
            items_for(planes, block), out, x, other, terms, planes, like.size // planes, stack, out.shape[1], block
        )
        return out
    out, (rows, columns, fold) = buffers.empty(like.shape, like.dtype), _folded(stack, like.size, like.shape[-1])
    block = items_for(ITEM, columns)
    terms = terms if fold == 1 else np.tile(terms, fold)
    _scale_columns(stack * items_for(rows, block), out, x, other, terms, rows, columns, block)
    return channels_second(out)


def _moments(stack: int, x: Array) -> tuple[Array, Array]:
    """The mean and variance of each column of each matrix, in float64."""
    first = x[(slice(stack), *[0] * (x.ndim - 2))].copy()
    shift = np.where(np.isfinite(first), first, 0)  # measured from a typical value, one pass is accurate enough
    offset, square = _column_sums(stack, x, shift, x, shift) / (x.size // shift.size)
    return shift + offset, np.maximum(square - offset * offset, 0)


def batch_moments(x: Array) -> tuple[Array, ...]:
    return tuple([each[0].astype(x.dtype) for each in _moments(1, *_arranged(x))])


def batch_norm(x: Array, mean: Array, scale: Array, bias: Array | None) -> Array:
    return _scaled(1, _arranged(x)[0], mean, scale, 0 if bias is None else bias)


def batch_norm_grad(
    grad: Array, x: Array, weight: Array | None, mean: Array, invstd: Array, *, training: bool
) -> tuple[Array, Array, Array]:
    (grad, x), mean = _arranged(grad, x), dense(mean)
    bias_grad, products = _column_sums(1, grad, None, x, mean)[:, 0]
    weight_grad, scale = products * invstd, invstd if weight is None else invstd * weight
    share = -scale / np.float64(x.size // x.shape[-1])
    if training:
        input_grad = _scaled(1, x, mean, share * weight_grad * invstd, share * bias_grad, grad, scale)
    else:
        input_grad = _scaled(1, None, 0, 0, 0, grad, scale)
    return input_grad, weight_grad.astype(x.dtype), bias_grad.astype(x.dtype)


def _group_means(values: Array, groups: int) -> Array:
    """Each of (sample, channel), replaced by the mean over its group."""
    size = values.shape[1] // groups
    return np.repeat(np.add.reduce(values.reshape(len(values), groups, size), 2) / size, size, 1)


def group_norm(x: Array, weight: Array | None, bias: Array | None, *, groups: int, eps: float) -> tuple[Array, ...]:
    (x,), size = _arranged(x), x.shape[1] // groups
    means, variances = _moments(len(x), x)
    mean = _group_means(means, groups)
    invstd = (_group_means(variances + (means - mean) ** 2, groups) + eps) ** -0.5
    scale, rounded = invstd if weight is None else invstd * weight, mean.astype(x.dtype)
    shift = (rounded - mean) * scale + (0 if bias is None else bias)
    return (
        _scaled(len(x), x, rounded, scale, shift),
        rounded[:, ::size].flatten(),
        invstd[:, ::size].astype(x.dtype).ravel(),
    )


def group_norm_grad(grad: Array, x: Array, weight: Array | None, mean: Array, invstd: Array) -> tuple[Array, ...]:
    (grad, x), groups = _arranged(grad, x), len(mean) // len(x)
    mean, invstd = (np.repeat(each.reshape(len(x), groups), x.shape[-1] // groups, 1) for each in (mean, invstd))
    sums, products = _column_sums(len(x), grad, None, x, mean)
    products, scale = products * invstd, invstd if weight is None else invstd * weight
    shift, slope = (_group_means(each * scale, groups) / -math.prod(x.shape[1:-1]) for each in (sums, products))
    input_grad = _scaled(len(x), x, mean, slope * invstd, shift, grad, scale)
    return input_grad, *(np.add.reduce(each).astype(x.dtype) for each in (products, sums))

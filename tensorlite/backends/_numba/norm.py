"""Batch norm and column sums, on (rows, channels) matrices with vectors across the channels."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._backend import Array
from . import buffers
from .compiler import Doubles, Floats
from .copying import ITEM, channels_last, channels_second, dense, dense_order, items_for
from .pool import parallel
from .simd import fma, given, lanes, load, store, to_double, zeros

_STRIP = 16  # rows that are walked together: few enough for the prefetcher to follow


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
    stop = min((item + 1) * block, rows)
    for top in range(item * block, stop, _STRIP):
        for column in range(0, columns, lanes(a)):
            left, first, second = columns - column, 2 * item * columns + column, (2 * item + 1) * columns + column
            from_a = to_double(load(a_shift, column, left) if given(a_shift) else zeros(a))
            from_b = to_double(load(b_shift, column, left) if given(b_shift) else zeros(a))
            total, products = load(sums, first, left, from_a), load(sums, second, left, from_a)
            for row in range(top, min(top + _STRIP, stop)):
                x = to_double(load(a, row * columns + column, left)) - from_a
                total = total + x
                if given(b):
                    products = fma(x, to_double(load(b, row * columns + column, left)) - from_b, products)
            store(sums, first, left, total)
            store(sums, second, left, products)


def _column_sums(a: Array, a_shift: Array | None, b: Array | None, b_shift: Array | None) -> Array:
    """Both sums, in float64 so that they neither drift nor cancel."""
    rows, columns = a.size // a.shape[-1], a.shape[-1]
    block = max(items_for(rows, 64), items_for(ITEM, columns), 2 * _STRIP)
    sums = np.zeros((items_for(rows, block), 2, columns))
    _sum_columns(len(sums), a, a_shift, b, b_shift, sums, rows, columns, block)
    return np.add.reduce(sums)


@parallel
def _scale_columns(
    item: int,
    out: Floats,
    x: Floats,
    mean: Floats,
    scale: Floats,
    shift: Floats,
    other: Floats,
    other_scale: Floats,
    rows: int,
    columns: int,
    block: int,
) -> None:
    """``out = (x - mean) * scale + shift + other * other_scale``"""
    for row in range(item * block, min((item + 1) * block, rows)):
        for column in range(0, columns, lanes(x)):
            at, left = row * columns + column, columns - column
            result = load(shift, column, left) if given(shift) else zeros(x)
            if given(other):
                result = fma(load(other, at, left), load(other_scale, column, left), result)
            if given(x):
                result = fma(load(x, at, left) - load(mean, column, left), load(scale, column, left), result)
            store(out, at, left, result)


def _scaled(
    x: Array | None,
    mean: Array,
    scale: Array,
    shift: Array | None,
    other: Array | None = None,
    other_scale: Array = None,
) -> Array:
    like = other if x is None else x
    assert like is not None
    out, columns = buffers.empty(like.shape, like.dtype), like.shape[-1]
    rows, block = like.size // columns, items_for(ITEM, columns)
    mean, scale, shift, other_scale = (
        None if each is None else np.ascontiguousarray(each, like.dtype) for each in (mean, scale, shift, other_scale)
    )
    _scale_columns(items_for(rows, block), out, x, mean, scale, shift, other, other_scale, rows, columns, block)
    return channels_second(out)


def sum(x: Array, *, dims: tuple[int, ...], keepdim: bool = False) -> Any:
    """Takes the sums over the dimensions that are outermost in memory, such as a bias gradient."""
    order = dense_order(x)
    if order is None or not 0 < len(dims) < x.ndim or set(order[: len(dims)]) != set(dims):
        return NotImplemented
    kept = order[len(dims) :]
    columns = x.transpose(order).reshape(-1, np.prod([x.shape[dim] for dim in kept]))
    if len(columns) < 2 * _STRIP:
        return NotImplemented
    totals = _column_sums(columns, None, None, None)[0].astype(x.dtype)
    totals = totals.reshape([x.shape[dim] for dim in kept]).transpose(np.argsort(kept))
    return np.expand_dims(totals, dims) if keepdim else totals


def batch_moments(x: Array) -> tuple[Array, Array]:
    rows = channels_last(x).reshape(-1, x.shape[1])
    shift = np.where(np.isfinite(rows[0]), rows[0], 0)  # measured from a typical value, one pass is accurate enough
    offset, square = _column_sums(rows, shift, rows, shift) / len(rows)
    return (shift + offset).astype(x.dtype), np.maximum(square - offset * offset, 0).astype(x.dtype)


def batch_norm(x: Array, mean: Array, scale: Array, bias: Array | None) -> Array:
    return _scaled(channels_last(x), mean, scale, bias)


def batch_norm_grad(
    grad: Array, x: Array, weight: Array | None, mean: Array, invstd: Array, *, training: bool
) -> tuple[Array, Array, Array]:
    grad, x, mean = channels_last(grad), channels_last(x), dense(mean)
    bias_grad, products = _column_sums(grad, None, x, mean)
    weight_grad, scale = products * invstd, invstd if weight is None else invstd * weight
    share = -scale / np.float64(x.size // x.shape[-1])
    if training:
        input_grad = _scaled(x, mean, share * weight_grad * invstd, share * bias_grad, grad, scale)
    else:
        input_grad = _scaled(None, mean, scale, None, grad, scale)
    return input_grad, weight_grad.astype(x.dtype), bias_grad.astype(x.dtype)

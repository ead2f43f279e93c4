"""Softmax and layer norm: kernels that reduce each row of a matrix, and use the result while the row is in cache."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ..._shapes import inverse, memory_order
from .._backend import Array
from . import buffers
from .compiler import Floats
from .copying import ITEM, blocks, dense, items_for
from .frontend import inline
from .pool import parallel
from .simd import (
    advanced,
    fma,
    given,
    lane_max,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    prefetch,
    square_root,
    store,
    to_double,
    where,
    zeros,
)
from .transcendental import exp
from .transcendental import log as logarithm

_LONGEST_ACROSS = 128  # so many terms are added accurately in float32, and so many cache lines stay close


@inline
def padded(x: Floats, at: int, length: int, filler: float) -> Any:
    """A vector of a row, with ``filler`` in the lanes past its end."""
    values = load(x, at, length - at)
    return values if length - at >= lanes(x) else where(lane_numbers(values) < length - at, values, filler)


@parallel
def _softmax(item: int, results: Floats, xs: Floats, rows: int, length: int, block: int, log: int) -> None:
    for row in range(item * block, min((item + 1) * block, rows)):
        out, x = advanced(results, row * length), advanced(xs, row * length)
        tops, sums = zeros(x) - math.inf, to_double(zeros(x))
        for at in range(0, length, lanes(x)):
            values = padded(x, at, length, -math.inf)
            tops = where(values > tops, values, tops)
        top = lane_max(tops)  # a NaN that this misses still reaches the sum
        for at in range(0, length, lanes(x)):
            weights = exp(padded(x, at, length, -math.inf) - top)
            sums = sums + to_double(weights)
            if not log:
                store(out, at, length - at, weights)
        factor = math.log(lane_sum(sums)) if log else 1 / lane_sum(sums)
        for at in range(0, length, lanes(x)):
            rest = length - at
            store(out, at, rest, load(x, at, rest) - top - factor if log else load(out, at, rest) * factor)


@parallel
def _softmax_grad(
    item: int, results: Floats, grads: Floats, ys: Floats, rows: int, length: int, block: int, log: int
) -> None:
    for row in range(item * block, min((item + 1) * block, rows)):
        out, grad, y = advanced(results, row * length), advanced(grads, row * length), advanced(ys, row * length)
        sums = to_double(zeros(y))
        for at in range(0, length, lanes(y)):
            values = load(grad, at, length - at)
            sums = sums + to_double(values if log else values * load(y, at, length - at))
        total = lane_sum(sums)
        for at in range(0, length, lanes(y)):
            values, output = load(grad, at, length - at), load(y, at, length - at)
            store(out, at, length - at, values - exp(output) * total if log else output * (values - total))


@parallel
def _softmax_across(
    item: int, results: Floats, grads: Floats, xs: Floats, length: int, step: int, block: int, log: int
) -> None:
    """For a dimension with elements ``step`` apart, so each lane has a row. Given ``grads``, it is backward."""
    plane, first = item // blocks(step, block) * length * step, item % blocks(step, block) * block
    for column in range(first, min(first + block, step), 2 * lanes(xs)):
        out, grad, x = advanced(results, plane + column), advanced(grads, plane + column), advanced(xs, plane + column)
        zero, rest = zeros(xs, 2), step - column
        top, sums = zero - math.inf, zero
        if given(grads):
            for k in range(length):
                values = load(grad, k * step, rest, zero)
                sums = values + sums if log else fma(values, load(x, k * step, rest, zero), sums)
            for k in range(length):
                values, y = load(grad, k * step, rest, zero), load(x, k * step, rest, zero)
                store(out, k * step, rest, values - exp(y) * sums if log else y * (values - sums))
            continue
        for k in range(length):
            prefetch(x, k * step + 4 * lanes(xs), 2 * lanes(xs))
            values = load(x, k * step, rest, zero)
            top = where(values > top, values, top)  # a NaN that this misses still reaches the sum
        for k in range(length):
            weights = exp(load(x, k * step, rest, zero) - top)
            sums = sums + weights
            if not log:
                store(out, k * step, rest, weights)
        factor = logarithm(sums) if log else 1 / sums
        for k in range(length):
            values = load(x if log else out, k * step, rest, zero)
            store(out, k * step, rest, values - top - factor if log else values * factor)


def _across(log: bool, *arrays: Array, dim: int) -> Array:
    *grad, x = map(dense, arrays)
    out, length, step = buffers.empty(x.shape, x.dtype), x.shape[dim], math.prod(x.shape[dim + 1 :])
    block = 64 * items_for(2 * ITEM, 64 * length)
    items = math.prod(x.shape[:dim]) * items_for(step, block)
    _softmax_across(items, out, grad[0] if grad else None, x, length, step, block, log)
    return out


def _along(kernel: parallel, log: bool, *arrays: Array, dim: int) -> Array:
    last = arrays[-1]
    if last.flags.c_contiguous and last.shape[dim] <= _LONGEST_ACROSS and math.prod(last.shape[dim + 1 :]) >= 32:
        return _across(log, *arrays, dim=dim)
    order, length = (*(each for each in memory_order(last.strides) if each != dim), dim), last.shape[dim]
    arrays = tuple(dense(x.transpose(order)) for x in arrays)
    out, rows, block = buffers.empty(arrays[0].shape, last.dtype), last.size // length, items_for(ITEM // 2, length)
    kernel(items_for(rows, block), out, *arrays, rows, length, block, log)
    return out.transpose(inverse(order))


softmax, log_softmax = (functools.partial(_along, _softmax, log) for log in (False, True))
softmax_grad, log_softmax_grad = (functools.partial(_along, _softmax_grad, log) for log in (False, True))


@inline
def _times(values: Any, weight: Floats, at: int, rest: int) -> Any:
    return values * load(weight, at, rest) if given(weight) else values


@parallel
def _layer_norm(
    item: int, results: Floats, means: Floats, invstds: Floats, xs: Floats, weight: Floats, bias: Floats,
    eps: float, rows: int, length: int, block: int,
) -> None:  # fmt: skip
    for row in range(item * block, min((item + 1) * block, rows)):
        out, x = advanced(results, row * length), advanced(xs, row * length)
        sums = squares = to_double(zeros(x))
        for at in range(0, length, lanes(x)):  # in float64, and from a typical value, one pass is accurate enough
            offsets = to_double(padded(x, at, length, x[0])) - x[0]
            sums, squares = sums + offsets, fma(offsets, offsets, squares)
        offset = lane_sum(sums) / length
        variance = lane_sum(squares) / length - offset * offset
        means[row], invstds[row] = x[0] + offset, 1 / square_root((0 if variance < 0 else variance) + eps)
        mean, invstd = means[row], invstds[row]
        rounding = x[0] + offset - mean
        for at in range(0, length, lanes(x)):
            rest = length - at
            values = _times((load(x, at, rest) - mean - rounding) * invstd, weight, at, rest)
            store(out, at, rest, values + load(bias, at, rest) if given(bias) else values)


def layer_norm(x: Array, weight: Array | None, bias: Array | None, *, eps: float) -> tuple[Array, Array, Array]:
    (rows, length), block = x.shape, items_for(ITEM, x.shape[1])
    results = buffers.empty(x.shape, x.dtype), buffers.empty((rows,), x.dtype), buffers.empty((rows,), x.dtype)
    inputs = [each if each is None else dense(each) for each in (x, weight, bias)]
    _layer_norm(items_for(rows, block), *results, *inputs, eps, rows, length, block)
    return results


@parallel
def _layer_norm_grad(
    item: int, results: Floats, column_sums: Floats, grads: Floats, xs: Floats, weight: Floats,
    means: Floats, invstds: Floats, rows: int, length: int, block: int,
) -> None:  # fmt: skip
    """Also adds to this item's part of the weight's and the bias's gradients."""
    weight_grad, bias_grad = advanced(column_sums, 2 * item * length), advanced(column_sums, (2 * item + 1) * length)
    for row in range(item * block, min((item + 1) * block, rows)):
        out, grad, x = advanced(results, row * length), advanced(grads, row * length), advanced(xs, row * length)
        mean, invstd = means[row], invstds[row]
        sums = products = to_double(zeros(x))
        for at in range(0, length, lanes(x)):
            rest = length - at
            values, normalised = load(grad, at, rest), (padded(x, at, length, mean) - mean) * invstd
            store(weight_grad, at, rest, fma(values, normalised, load(weight_grad, at, rest)))
            store(bias_grad, at, rest, values + load(bias_grad, at, rest))
            values = _times(values, weight, at, rest)
            sums, products = sums + to_double(values), products + to_double(values * normalised)
        shift, slope = lane_sum(sums) / length, lane_sum(products) / length * invstd
        for at in range(0, length, lanes(x)):
            rest = length - at
            values = _times(load(grad, at, rest), weight, at, rest)
            store(out, at, rest, (values - shift - (load(x, at, rest) - mean) * slope) * invstd)


def layer_norm_grad(grad: Array, *others: Array | None) -> tuple[Array, ...]:
    (rows, length), block = grad.shape, 32
    out, sums = buffers.empty(grad.shape, grad.dtype), np.zeros((items_for(rows, block), 2, length), grad.dtype)
    inputs = [each if each is None else dense(each) for each in (grad, *others)]
    _layer_norm_grad(len(sums), out, sums, *inputs, rows, length, block)
    return out, *np.add.reduce(sums, dtype=np.float64).astype(grad.dtype)

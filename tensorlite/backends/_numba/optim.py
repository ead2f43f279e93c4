"""Optimizer steps that read and write each array once, in place."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._backend import Array
from .compiler import Floats, Int64s
from .copying import ITEM, dense, dense_order, items_for, run_items, runs_of
from .pool import parallel
from .simd import fma, given, lanes, load, prefetch, sqrt, store, where


def _in_place(kernel: parallel, targets: tuple[Array | None, ...], grad: Array, *settings: Any) -> Any:
    order = dense_order(targets[0])
    if order is None or not all(x is None or x.transpose(order).flags.c_contiguous for x in targets):
        return NotImplemented
    kernel(items_for(grad.size), *targets, dense(grad.transpose(order)), grad.size, *settings)
    return targets


@parallel
def _sgd(
    item: int,
    param: Floats,
    velocity: Floats,
    grad: Floats,
    count: int,
    lr: float,
    momentum: float,
    dampening: float,
    weight_decay: float,
    nesterov: int,
) -> None:
    stop = min((item + 1) * ITEM, count)
    for at in range(item * ITEM, stop, lanes(param)):
        value, step = load(param, at, stop - at), load(grad, at, stop - at)
        if weight_decay:
            step = fma(weight_decay, value, step)
        if given(velocity):
            moving = fma(momentum, load(velocity, at, stop - at), (1 - dampening) * step)
            store(velocity, at, stop - at, moving)
            step = fma(momentum, moving, step) if nesterov else moving
        store(param, at, stop - at, fma(-lr, step, value))


def sgd_step(
    param: Array,
    velocity: Array | None,
    grad: Array,
    *,
    lr: float,
    momentum: float,
    dampening: float,
    weight_decay: float,
    nesterov: bool,
) -> Any:
    return _in_place(_sgd, (param, velocity), grad, lr, momentum, dampening, weight_decay, nesterov)


@parallel
def _adam(
    item: int, param: Floats, mean: Floats, square: Floats, peak: Floats, grad: Floats, count: int, rows: Int64s,
    width: int, step_size: float, square_correction: float, beta1: float, beta2: float, eps: float,
    weight_decay: float, shrink: float,
) -> None:  # fmt: skip
    """The gradient is ``count`` elements, in rows of ``width`` that belong to ``rows``, or else is all of it."""
    listed = count // width
    first, last, start, stop = runs_of(item, width, listed)
    for row in range(first, last):
        base = rows[row] * width if given(rows) else 0
        if given(rows):
            for x in (param, mean, square):
                prefetch(x, rows[min(row + 4, listed - 1)] * width, width)
        for column in range(start, stop, lanes(param)):
            at, left = base + column, stop - column
            value, slope, moment = load(param, at, left), load(grad, row * width + column, left), load(mean, at, left)
            if weight_decay:
                slope = fma(weight_decay, value, slope)
            moment = fma(1 - beta1, slope - moment, moment)
            second = fma((1 - beta2) * slope, slope, beta2 * load(square, at, left))
            store(mean, at, left, moment)
            store(square, at, left, second)
            if given(peak):
                highest = load(peak, at, left)
                second = where((highest > second) | (highest != highest), highest, second)
                store(peak, at, left, second)
            store(param, at, left, shrink * value - step_size * moment / fma(sqrt(second), 1 / square_correction, eps))


def adam_step(
    param: Array, mean: Array, square: Array, peak: Array | None, grad: Array, rows: Array = None, **settings: float
) -> Any:
    names = ("step_size", "square_correction", "beta1", "beta2", "eps", "weight_decay", "shrink")
    targets, numbers = (param, mean, square, peak), [settings[name] for name in names]
    if rows is None:
        return _in_place(_adam, targets, grad, None, grad.size, *numbers)
    if not grad.size or not all(x is None or x.flags.c_contiguous for x in targets):
        return NotImplemented
    width = grad.size // len(rows)
    _adam(run_items(width, len(rows)), *targets, dense(grad), grad.size, np.ascontiguousarray(rows), width, *numbers)
    return targets

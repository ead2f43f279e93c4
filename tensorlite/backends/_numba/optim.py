"""Optimizer steps that read and write each array once, in place."""

from __future__ import annotations

from typing import Any

from .._backend import Array
from .compiler import Floats
from .copying import ITEM, dense, dense_order, items_for
from .pool import parallel
from .simd import fma, given, lanes, load, sqrt, store, where


def _in_place(kernel: parallel, targets: tuple[Array | None, ...], grad: Array, *settings: float) -> Any:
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
    item: int,
    param: Floats,
    mean: Floats,
    square: Floats,
    peak: Floats,
    grad: Floats,
    count: int,
    step_size: float,
    square_correction: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    shrink: float,
) -> None:
    stop = min((item + 1) * ITEM, count)
    for at in range(item * ITEM, stop, lanes(param)):
        left = stop - at
        value, slope, first = load(param, at, left), load(grad, at, left), load(mean, at, left)
        if weight_decay:
            slope = fma(weight_decay, value, slope)
        first = fma(1 - beta1, slope - first, first)
        second = fma((1 - beta2) * slope, slope, beta2 * load(square, at, left))
        store(mean, at, left, first)
        store(square, at, left, second)
        if given(peak):
            highest = load(peak, at, left)
            second = where((highest > second) | (highest != highest), highest, second)
            store(peak, at, left, second)
        store(param, at, left, shrink * value - step_size * first / fma(sqrt(second), 1 / square_correction, eps))


def adam_step(param: Array, mean: Array, square: Array, peak: Array | None, grad: Array, **settings: float) -> Any:
    names = ("step_size", "square_correction", "beta1", "beta2", "eps", "weight_decay", "shrink")
    return _in_place(_adam, (param, mean, square, peak), grad, *(settings[name] for name in names))

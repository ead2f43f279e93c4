"""Optimizer steps that read and write each array once, in place, and take all the parameters in one launch."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._backend import Array, Kernel
from .._kernels.optim import settings_of, sgd_step
from .compiler import DATA_AT, Floats, Int64s
from .copying import ITEM, dense, dense_order, items_for, run_items, runs_of
from .frontend import inline
from .pool import parallel
from .simd import advanced, data, fma, given, lanes, load, prefetch, sqrt, store, where

_FIRST_ITEM, _COUNT, _ARRAYS, _JOB = 0, 1, 2, 7  # a job's row in the table; its arrays are the gradient and the rest


@inline
def _job_of(item: int, jobs: Int64s, count: int) -> Int64s:
    low, high = 0, count - 1
    while low < high:
        middle = (low + high + 1) >> 1
        low, high = (middle, high) if jobs[middle * _JOB + _FIRST_ITEM] <= item else (low, middle - 1)
    return advanced(jobs, low * _JOB)


@parallel
def _sgd(
    item: int, like: Floats, jobs: Int64s, count: int, lr: float, momentum: float, dampening: float,
    weight_decay: float, nesterov: int,
) -> None:  # fmt: skip
    job = _job_of(item, jobs, count)
    grad, param, velocity = data(job[_ARRAYS], like), data(job[_ARRAYS + 1], like), data(job[_ARRAYS + 2], like)
    start = (item - job[_FIRST_ITEM]) * ITEM
    stop = min(start + ITEM, job[_COUNT])
    for at in range(start, stop, lanes(param)):
        value, step = load(param, at, stop - at), load(grad, at, stop - at)
        if weight_decay:
            step = fma(weight_decay, value, step)
        if given(velocity):
            moving = fma(momentum, load(velocity, at, stop - at), (1 - dampening) * step)
            store(velocity, at, stop - at, moving)
            step = fma(momentum, moving, step) if nesterov else moving
        store(param, at, stop - at, fma(-lr, step, value))


@parallel
def _adam(
    item: int, like: Floats, jobs: Int64s, count: int, rows: Int64s, width: int, step_size: float,
    square_correction: float, beta1: float, beta2: float, eps: float, weight_decay: float, shrink: float,
) -> None:  # fmt: skip
    """A gradient is of the whole parameter, or else is in rows of ``width`` that belong to ``rows``."""
    job = _job_of(item, jobs, count)
    grad, param, mean = data(job[_ARRAYS], like), data(job[_ARRAYS + 1], like), data(job[_ARRAYS + 2], like)
    square, peak = data(job[_ARRAYS + 3], like), data(job[_ARRAYS + 4], like)
    length = width if given(rows) else job[_COUNT]
    listed = job[_COUNT] // length
    first, last, start, stop = runs_of(item - job[_FIRST_ITEM], length, listed)
    for row in range(first, last):
        base = rows[row] * length if given(rows) else 0
        if given(rows):
            for x in (param, mean, square):
                prefetch(x, rows[min(row + 8, listed - 1)] * length, length)
        for column in range(start, stop, lanes(param)):
            at, left = base + column, stop - column
            value, slope, moment = load(param, at, left), load(grad, row * length + column, left), load(mean, at, left)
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


def _in_one_order(job: list[Array]) -> list[Array] | None:
    """The gradient and then the rest, as row-major views in the parameter's order, if the rest allow that."""
    *targets, grad = job
    if not targets[0].flags.c_contiguous and (order := dense_order(targets[0])) is not None:
        *targets, grad = (x if x is None else x.transpose(order) for x in job)
    return [dense(grad), *targets] if all(x is None or x.flags.c_contiguous for x in targets) else None


def step_all(jobs: list[list[Array]], step: Kernel, rows: Array = None, **settings: Any) -> Any:
    arrays = [_in_one_order(job) for job in jobs if job[-1].size]
    # A parameter that is listed twice steps twice, which threads must not do at once.
    if (
        None in arrays
        or len({id(job[0]) for job in jobs}) < len(jobs)
        or not (rows is None or jobs[0][0].flags.c_contiguous)
    ):
        return NotImplemented
    table, items, width = [], 0, 0 if rows is None else jobs[0][-1].size // len(rows)
    for job in filter(None, arrays):
        table += [items, job[0].size, *[0 if x is None else id(x) + DATA_AT for x in job], 0, 0][:_JOB]
        items += items_for(job[0].size) if rows is None else run_items(width, len(rows))
    given = items, jobs[0][0], np.array(table, np.int64), len(arrays)
    numbers = [settings[name] for name in settings_of(step)]
    if step is sgd_step:
        _sgd(*given, *numbers)
    else:
        _adam(*given, rows if rows is None else np.ascontiguousarray(rows), width, *numbers)
    return [job[:-1] for job in jobs]

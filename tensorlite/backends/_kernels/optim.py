"""Optimizer steps. Each returns the new parameter and state; a tuned one may write the arrays that it was given."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from ... import _dtypes
from .._backend import Array, Backend, Kernel, kernel
from .indexing import gather, scatter
from .memory import cast


@functools.cache
def settings_of(step: Kernel) -> list[str]:
    """The names of the numbers that a step takes, in order."""
    parameters = inspect.signature(step).parameters.values()
    return [each.name for each in parameters if each.kind is each.KEYWORD_ONLY and each.default is each.empty]


@kernel
def step_all(backend: Backend, jobs: list[list[Array]], *, step: Kernel, **options: Any) -> list[list[Array]]:
    """Run ``step`` on the arrays of each job in turn, which all have one dtype. Strided arrays are written."""
    dtype = backend._dtype_of[jobs[0][0].dtype]
    narrow, updated = dtype in _dtypes.HALF_PRECISION, []
    for arrays in jobs:
        wide = [x if x is None else cast(backend, x, _dtypes.float32) for x in arrays] if narrow else arrays
        results = step(backend, *wide, **options)
        for array, result in zip(arrays, results) if backend._strided else ():
            if result is not array:
                array[...] = result
        updated.append(arrays[:-1] if backend._strided else results)
    return updated


@kernel
def sgd_step(
    backend: Backend,
    param: Array,
    velocity: Array | None,
    grad: Array,
    *,
    lr: float,
    momentum: float,
    dampening: float,
    weight_decay: float,
    nesterov: bool,
) -> tuple[Array, Array | None]:
    if weight_decay:
        grad = grad + weight_decay * param
    if velocity is not None:
        velocity = momentum * velocity + (1 - dampening) * grad
        grad = grad + momentum * velocity if nesterov else velocity
    return param - lr * grad, velocity


@kernel
def adam_step(
    backend: Backend,
    param: Array,
    mean: Array,
    square: Array,
    peak: Array | None,
    grad: Array,
    *,
    step_size: float,
    square_correction: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    shrink: float,
    rows: Array | None = None,
) -> tuple[Array | None, ...]:
    """``peak`` is AMSGrad's running maximum, and ``shrink`` is AdamW's factor on the parameter.

    Given distinct ``rows``, the gradient is of those alone, and the arrays may be written.
    """
    xp, wholes = backend.xp, (param, mean, square, peak)
    if rows is not None:
        param, mean, square, peak = (x if x is None else gather(backend, x, index=(rows,)) for x in wholes)
    if weight_decay:
        grad = grad + weight_decay * param
    mean = mean + (1 - beta1) * (grad - mean)
    square = beta2 * square + (1 - beta2) * grad * grad
    if peak is not None:
        peak = xp.maximum(peak, square)
    scale = xp.sqrt(square if peak is None else peak) / square_correction + eps
    results = shrink * param - step_size * mean / scale, mean, square, peak
    if rows is None:
        return results
    return tuple(x if x is None else scatter(backend, x, (rows,), part, False) for x, part in zip(wholes, results))

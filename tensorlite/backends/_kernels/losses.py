"""The formulas of elementwise losses, and the usual classification loss on (rows, classes) scores.

``labels`` holds a vector of each row's class and then, if some rows are ignored, a mask of those that count.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ..._shapes import Shape
from .._backend import Array, Backend, kernel
from .._formulas import Formula, Requirement, Value, formula, requiring
from .._formulas import scalar as s
from . import checks, indexing, memory, reduction


@formula
def huber_loss(error: Value, *, delta: Value) -> Value:
    size = abs(error)
    return s.where(size < delta, 0.5 * size * size, delta * (size - 0.5 * delta))


@formula
def huber_loss_grad(grad: Value, error: Value, *, delta: Value) -> Value:
    return grad * s.minimum(s.maximum(error, -delta), delta)


_NO_PROBABILITY = "binary_cross_entropy: all elements of {} should be between 0 and 1"


@requiring(
    Requirement(Formula(lambda p, target: (p >= 0) & (p <= 1)), _NO_PROBABILITY.format("input"), "f"),
    Requirement(Formula(lambda p, target: (target >= 0) & (target <= 1)), _NO_PROBABILITY.format("target"), "f"),
)
def binary_cross_entropy(p: Value, target: Value) -> Value:
    return (target - 1.0) * s.maximum(s.log1p(-p), -100.0) - target * s.maximum(s.log(p), -100.0)


def _places(backend: Backend, labels: Array, classes: int) -> tuple[Array]:
    return (backend.xp.arange(0, labels.shape[0] * classes, classes, dtype=labels.dtype) + labels,)


def _counted(backend: Backend, values: Array, labels: tuple[Array, ...]) -> Array:
    return backend.xp.where(labels[1], values, 0.0) if len(labels) > 1 else values


@kernel
def label_total(backend: Backend, scores: Array, *, labels: tuple[Array, ...], divisor: int) -> Array:
    """The sum of each row's score at its label, over ``divisor``."""
    flat = backend.xp.reshape(scores, (-1,))
    picked = indexing.gather(backend, flat, index=_places(backend, labels[0], scores.shape[1]))
    return reduction.sum(backend, _counted(backend, picked, labels), dims=(0,)) / divisor


@kernel
def label_spread(backend: Backend, total: Array, *, labels: tuple[Array, ...], divisor: int, shape: Shape) -> Array:
    """The transpose of ``label_total``."""
    flat, shares = memory.zeros(backend, (math.prod(shape),), total.dtype), _counted(backend, total / divisor, labels)
    flat = indexing.scatter(backend, flat, _places(backend, labels[0], shape[1]), shares, False)
    return backend.xp.reshape(flat, shape)


class Labelling(NamedTuple):
    """How to read the labels of a loss."""

    op: str  # the name that an error gives
    ignored: int  # the label of the rows that do not count
    is_mean: bool

    def complaint(self, classes: int) -> checks.Complaint:
        return IndexError, f"{self.op}: target {{}} is out of bounds for {classes} classes"


def _checked(backend: Backend, labels: Array, classes: int, how: Labelling) -> tuple[dict[str, Any], Array | None]:
    """The options of the two kernels, and the number of rows that count if the mean must still be divided by it."""
    safe, counted = checks.checked_index(backend, labels, 0, classes, how.ignored, how.complaint(classes))
    if counted is None:
        return {"labels": (safe,), "divisor": -labels.shape[0] if how.is_mean else -1}, None
    return {"labels": (safe, counted), "divisor": -1}, backend.xp.count_nonzero(counted) if how.is_mean else None


def _shared(backend: Backend, total: Array, count: Array | None) -> Array:
    return (
        total
        if count is None
        else total / memory.cast(backend, backend.xp.asarray(count), backend._dtype_of[total.dtype])
    )


def negative_likelihood(backend: Backend, scores: Array, *, labels: Array, how: Labelling) -> Array:
    """Minus the sum or the mean of each row's score at its label. It checks the labels, of which there are some."""
    options, count = _checked(backend, labels, scores.shape[1], how)
    return _shared(backend, label_total(backend, scores, **options), count)


def negative_likelihood_grad(backend: Backend, grad: Array, *, labels: Array, how: Labelling, shape: Shape) -> Array:
    options, count = _checked(backend, labels, shape[1], how)
    return label_spread(backend, _shared(backend, grad, count), shape=shape, **options)

"""The usual classification loss, on (rows, classes) scores.

``labels`` holds a vector of each row's class and then, if some rows are ignored, a mask of those that count.
"""

from __future__ import annotations

import math

from ..._shapes import Shape
from .._backend import Array, Backend, kernel
from . import indexing, memory, reduction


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

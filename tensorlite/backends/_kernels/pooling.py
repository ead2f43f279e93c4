"""Pooling over (batch, channel, *space), with the windows given dimension by dimension."""

from __future__ import annotations

import math

import numpy as np

from ..._shapes import Shape, with_size
from .._backend import Array, Backend, kernel
from . import indexing, memory, reduction
from .spans import Spans, cached_if_short


@cached_if_short
def _places(spans: Spans, size: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The inputs of each window, and which of them are real, unless all are. A short window repeats its last one."""
    starts = np.array(spans.starts, np.int64)[:, None]
    lengths = -((starts - np.array(spans.stops, np.int64)[:, None]) // spans.step)
    places = np.arange(lengths.max(initial=1))
    sources = np.clip(starts + np.minimum(places, lengths - 1) * spans.step, 0, size - 1)
    is_real = places < lengths
    return sources, None if is_real.all() else is_real


def _windows(backend: Backend, x: Array, sources: np.ndarray, dim: int) -> Array:
    """``x`` with ``dim`` split into (output, place in its window)."""
    taken = backend.xp.take(x, memory.from_host(backend, sources.ravel()), axis=dim)
    return backend.xp.reshape(taken, with_size(x.shape, dim, *sources.shape))


def _beside_windows(backend: Backend, table: np.ndarray, x: Array, dim: int) -> Array:
    """A table from ``_places`` that broadcasts to the windows of ``x``."""
    return memory.from_host(backend, table.reshape(table.shape + (1,) * (x.ndim - dim - 1)))


@kernel
def sum_pool(backend: Backend, x: Array, *, spans: tuple[Spans, ...]) -> Array:
    """The sum of each window. A window may be empty."""
    if 0 in x.shape:
        return backend.xp.zeros((*x.shape[:2], *[len(along.starts) for along in spans]), dtype=x.dtype)
    for dim, along in enumerate(spans, 2):
        sources, is_real = _places(along, x.shape[dim])
        windows = _windows(backend, x, sources, dim)
        if is_real is not None:
            windows = backend.xp.where(_beside_windows(backend, is_real, x, dim), windows, 0)
        x = reduction.sum(backend, windows, dims=(dim + 1,))
    return x


@kernel
def max_pool(backend: Backend, x: Array, *, spans: tuple[Spans, ...], with_indices: bool) -> tuple[Array, Array | None]:
    """The maximum of each window, and its flat position in the image: the last NaN, or else the first maximum."""
    xp = backend.xp
    positions, stride = None, 1
    for dim in reversed(range(2, x.ndim)):
        size = x.shape[dim]
        sources, _ = _places(spans[dim - 2], size)
        windows = _windows(backend, x, sources, dim)
        x = xp.max(windows, axis=dim + 1)
        if with_indices:
            found = _beside_windows(backend, sources * stride, x, dim)
            if positions is not None:
                found = found + _windows(backend, positions, sources, dim)
            first = xp.min(xp.where(windows == xp.expand_dims(x, axis=dim + 1), found, size * stride), axis=dim + 1)
            positions = first
            if xp.any(nan := xp.isnan(x)):
                positions = xp.where(nan, xp.max(xp.where(xp.isnan(windows), found, 0), axis=dim + 1), first)
        stride *= size
    return x, positions


@kernel
def max_pool_grad(backend: Backend, grad: Array, *, indices: Array, image: Shape) -> Array:
    """Add each gradient at its flat position in an image of zeros."""
    xp, planes = backend.xp, grad.shape[:2]
    plane = xp.reshape(xp.arange(math.prod(planes), dtype=xp.int64), planes + (1,) * len(image))
    zeros = xp.zeros(math.prod(planes + image), dtype=grad.dtype)
    return xp.reshape(
        indexing.scatter(backend, zeros, (plane * math.prod(image) + indices,), grad, True), planes + image
    )

"""Resizing images one dimension at a time: each output is a weighted sum of a few inputs along it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..._shapes import inverse, memory_order, with_size
from .._backend import Array, Backend, kernel
from .._keeping import kept
from . import memory

Taps = tuple[np.ndarray, np.ndarray | None]


class Resize(NamedTuple):
    """How one dimension goes from ``size`` elements to ``outputs``, or with ``transposed`` how gradients go back."""

    size: int
    outputs: int
    filter: str  # "nearest", "nearest-exact", "nearest-rounded", "linear", "cubic" or "lanczos"
    step: float  # the distance between outputs, in inputs
    align_corners: bool
    antialias: bool
    precision: str  # the dtype that places are worked out in: it decides which input a nearest output gets
    transposed: bool = False
    fixed_point: bool = False  # the weights are rounded to 16-bit integers, as PyTorch's are for uint8 pixels


def cubic_weights(distance: Any, sharpness: float) -> tuple[Any, Any]:
    """Keys's cubic filter, as it is up to a distance of 1 and as it is from there to 2."""
    near = ((sharpness + 2) * distance - (sharpness + 3)) * distance * distance + 1
    return near, (((distance - 5) * distance + 8) * distance - 4) * sharpness


def _filter(name: str, distance: np.ndarray, sharpness: float) -> np.ndarray:
    if name == "linear":
        return np.maximum(1 - distance, 0)
    if name == "cubic":
        return np.where(distance < 1, *cubic_weights(np.minimum(distance, 2), sharpness))
    return np.sinc(distance) * np.sinc(distance / 3) * (distance < 3)


def _forward_taps(resize: Resize) -> Taps:
    size, name, real = resize.size, resize.filter, np.dtype(resize.precision).type
    step, outputs = real(resize.step), np.arange(resize.outputs, dtype=real)
    places = step * outputs if resize.align_corners else (np.float64(step) * (outputs + 0.5) - 0.5).astype(real)
    if name.startswith("nearest"):  # the last two differ only in how they round
        found = {"nearest": step * outputs, "nearest-exact": step * (outputs + 0.5), "nearest-rounded": places + 0.5}
        return np.minimum(found[name].astype(np.float32).astype(np.int64), size - 1)[None], None
    radius = {"linear": 1, "cubic": 2, "lanczos": 3}[name]
    if resize.antialias:  # the filter widens with the step, and is cut off at the image's edges
        centres, widening = step * (outputs + 0.5), max(step, real(1))
        first = np.maximum((centres - radius * widening + 0.5).astype(np.int64), 0)
        stop = np.minimum((centres + radius * widening + 0.5).astype(np.int64), size)
        sources = first + np.arange(max((stop - first).max(), 1))[:, None]
        weights = _filter(name, np.abs(sources + 0.5 - centres) / widening, -0.5) * (sources < stop)
        totals = weights.sum(0)
        return np.where(sources < stop, sources, size), weights / np.where(totals == 0, 1, totals)
    places = np.maximum(places, 0) if name == "linear" else places
    sources = np.floor(places).astype(np.int64) + np.arange(1 - radius, radius + 1)[:, None]
    return np.clip(sources, 0, size - 1), _filter(name, np.abs(sources - places), -0.75)


def _in_fixed_point(sources: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weights = weights.copy()
    for tap in range(1, len(sources)):  # taps past an edge read the same pixel, and are rounded as one
        repeats = sources[tap] == sources[tap - 1]
        weights[tap] += weights[tap - 1] * repeats
        weights[tap - 1] *= ~repeats
    scale = next((2.0**bits for bits in range(22) if weights.max() * 2.0 ** (bits + 1) + 0.5 >= 2**15), 2.0**22)
    return np.trunc(weights * scale + np.copysign(0.5, weights)) / scale


@kept
def taps(resize: Resize) -> Taps:
    """The sources and their weights (None for ones), each as (tap, output). A source just past the end is no tap."""
    sources, weights = _forward_taps(resize)
    if resize.fixed_point and weights is not None:
        weights = _in_fixed_point(sources, weights)
    if not resize.transposed:
        return sources, weights
    order = np.argsort(sources, axis=None, kind="stable")[: np.count_nonzero(sources < resize.size)]
    inputs = sources.ravel()[order]
    ranks = np.arange(len(inputs)) - np.searchsorted(inputs, inputs)
    outputs = np.full((ranks.max(initial=0) + 1, resize.size), resize.outputs)
    outputs[ranks, inputs] = order % resize.outputs
    if weights is None:
        return outputs, None
    shares = np.zeros(outputs.shape)
    shares[ranks, inputs] = weights.ravel()[order]
    return outputs, shares


@kernel
def resample(backend: Backend, x: Array, *, dim: int, resize: Resize) -> Array:
    """Resize dimension ``dim`` of an array that is not empty."""
    xp, (sources, weights) = backend.xp, taps(resize)
    order = memory_order(x.strides) if backend._strided else tuple(range(x.ndim))  # whole runs of memory copy fastest
    x, dim = xp.permute_dims(x, order), order.index(dim)
    if sources.max() == x.shape[dim]:
        x = xp.concat([x, xp.zeros(with_size(x.shape, dim, 1), dtype=x.dtype)], axis=dim)
    total = None
    for tap, places in enumerate(sources):
        term = xp.take(x, memory.from_host(backend, places), axis=dim)
        if weights is not None:
            term *= xp.astype(
                memory.from_host(backend, weights[tap].reshape((-1,) + (1,) * (x.ndim - dim - 1))), x.dtype
            )
        if total is not None:
            term += total
        total = term
    return xp.permute_dims(total, inverse(order))

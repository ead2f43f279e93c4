"""Pooling, with one thread for each output. Images of fewer than three dimensions get more of size 1."""

from __future__ import annotations

import functools
from typing import Any

import cupy
import numpy as np

from ..._shapes import Shape, channels_last_order
from .. import cuda
from .._backend import Array, Backend
from .._kernels import Spans
from .gpu import FLOATS, tuned, working
from .layout import COPY, like, new, order_of, view
from .sweeps import Map

_INPUTS = "x z_span y_span x_span"  # the corner of an image, and each window's start and stop
_NUMBERS = ", ".join(f"Long {axis}_{what}" for axis in "zyx" for what in ("step", "stride", "size"))
_OVER_WINDOW = """
#define OVER(at, axis) for (Long at = axis##_span_at[0]; at < axis##_span_at[1]; at += axis##_step)
#define OVER_WINDOW OVER(k, z) OVER(j, y) OVER(i, x)
#define VALUE wide(x_at[k * z_stride + j * y_stride + i * x_stride])
"""
_SUM = Map("sum_pool", "out", _INPUTS, _NUMBERS, """
    double sum = 0;
    OVER_WINDOW sum += VALUE;
    out = sum;
""", _OVER_WINDOW)  # fmt: skip
_MAX = Map("max_pool", "out index", _INPUTS, _NUMBERS, """
    A best = 0;
    Long found = -1;
    OVER_WINDOW if (A value = VALUE; found < 0 || value > best || value != value)
        best = value, found = (Long(k) * y_size + j) * x_size + i;
    out = best, index = found;
""", _OVER_WINDOW)  # fmt: skip
_SPREAD = Map("max_pool_grad", "*image", "grad index", "Long stride", "atomicAdd(image_at + index * stride, grad);")
_WHOLE = Spans((0,), (1,))


@functools.lru_cache(256)
def _on_device(index: int, stream: int, spans: Spans, later: int) -> Array:
    """The starts, each followed in memory by its stop, with ``later`` dimensions of size 1."""
    pairs = cupy.asarray(np.array([spans.starts, spans.stops], np.int64).T.copy())
    return view(pairs, (len(pairs), *[1] * later), (16, *[0] * later))


def _corners(x: Array) -> Array:
    return view(x, x.shape[:2] + (1,) * (x.ndim - 2), x.strides)


def _pool(kernel: Map, backend: Backend, x: Array, spans: tuple[Spans, ...], *outputs: Array | None) -> None:
    extra, stream = 3 - len(spans), cupy.cuda.get_current_stream().ptr
    spans, sizes, strides = (_WHOLE,) * extra + spans, (1,) * extra + x.shape[2:], (0,) * extra + x.strides[2:]
    tables = [
        _on_device(backend.device.index, stream, each, (2 - dim) * (dim >= extra)) for dim, each in enumerate(spans)
    ]
    numbers = [(each.step, stride // x.itemsize, size) for each, stride, size in zip(spans, strides, sizes)]
    kernel(*outputs, _corners(x), *tables, *(number for three in numbers for number in three))


def _output(x: Array, spans: tuple[Spans, ...]) -> Array | None:
    shape = (*x.shape[:2], *(len(each.starts) for each in spans))
    return new(shape, x.dtype, order_of(x)) if x.dtype in FLOATS and x.size and 0 not in shape else None


@tuned("sum_pool")
def _sum_pool(backend: Backend, x: Array, *, spans: tuple[Spans, ...]) -> Any:
    if (out := _output(x, spans)) is None:
        return NotImplemented
    _pool(_SUM, backend, x, spans, out)
    return out


@tuned("max_pool")
def _max_pool(backend: Backend, x: Array, *, spans: tuple[Spans, ...], with_indices: bool) -> Any:
    if (out := _output(x, spans)) is None:
        return NotImplemented
    indices = like(out, np.dtype(np.int64)) if with_indices else None
    _pool(_MAX, backend, x, spans, out, indices)
    return out, indices


@tuned("max_pool_grad")
def _max_pool_grad(backend: Backend, grad: Array, *, indices: Array, image: Shape) -> Any:
    if cuda._deterministic or not grad.size:
        return NotImplemented
    order = None if indices.strides[1] > indices.itemsize else channels_last_order(grad.ndim)
    sums = new(grad.shape[:2] + image, working(grad), order)
    sums.data.memset_async(0, sums.nbytes)
    _SPREAD(_corners(sums), grad, indices, 1 if order is None else grad.shape[1])
    if sums.dtype == grad.dtype:
        return sums
    COPY(out := like(sums, grad.dtype), sums)
    return out

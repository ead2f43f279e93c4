"""Reading and writing at indices: embeddings, gathers, scatters, and the loss at class labels."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import _dtypes
from ..._shapes import Shape
from .. import cuda
from .._backend import PORTABLE, Array, Backend
from .._kernels import cast, copy
from .._kernels.indexing import Index
from . import faults
from .gpu import CUPY, HALVES, tuned
from .layout import COPY, new, view
from .sweeps import Map, Totals
from .walks import positions

_PLACE = "Long size, Long stride"
_AT = "Long(earlier) + (index < 0 ? index + size : index) * stride"
_HELPERS = """
template <class T> __device__ void add_at(T* at, T x) { atomicAdd(at, x); }
__device__ void add_at(Long* at, Long x) { atomicAdd((Bits*)at, Bits(x)); }
"""
_OFFSETS = Map("offsets", "out", "earlier index", _PLACE, f"out = {_AT};")
_GATHER = Map("gather", "out", "x earlier index", _PLACE, f"out = x_at[{_AT}];")
_PUT = Map("put", "*x", "values fault earlier index", _PLACE, f"if (!fault) x_at[{_AT}] = *values_at;")
_ADD = Map(
    "add_at", "*x", "values fault earlier index", _PLACE, f"if (!fault) add_at(x_at + ({_AT}), values);", _HELPERS
)
_ATOMIC = tuple(map(np.dtype, ("float32", "float64", "int32", "int64", "uint32", "uint64")))


def _picked(x: Array, index: Index) -> tuple[Shape, Array, tuple[Any, ...]]:
    """The shape of ``x[index]``, its first slice, and the arguments that say how far the others lie from that."""
    rest = x.shape[len(index) :]
    shape, earlier = np.broadcast_shapes(*(part.shape for part in index)) + rest, None
    for dim, part in enumerate(index):
        part = view(part, part.shape + (1,) * len(rest), part.strides + (0,) * len(rest))
        where = earlier, part, x.shape[dim], x.strides[dim] // x.itemsize
        if dim < len(index) - 1:
            earlier = new(np.broadcast_shapes(part.shape, getattr(earlier, "shape", ())), part.dtype)
            _OFFSETS(earlier, *where)
    return shape, view(x, rest, x.strides[len(index) :]), where


@CUPY.kernel("gather")
def _gather(backend: Backend, x: Array, *, index: Index) -> Array:
    shape, first, where = _picked(x, index)
    _GATHER(out := new(shape, x.dtype), first, *where)
    return out


@CUPY.kernel("scatter")
def _scatter(backend: Backend, x: Array, index: Index, values: Array, accumulate: bool) -> Any:
    """As in PyTorch, repeated indices arrive in any order, unless the program has asked for determinism."""
    fault = faults.record(backend)
    if accumulate and x.dtype in HALVES:
        wide, values = (cast(backend, each, _dtypes.float32) for each in (x, values))
        COPY(x, _scatter(backend, wide, index, values, True))
    elif cuda._deterministic or (accumulate and x.dtype not in _ATOMIC):
        return backend.xp.where(fault != 0, x, PORTABLE["scatter"](backend, x, index, values, accumulate))
    else:
        inputs = [copy(backend, each) if each.data.mem is x.data.mem else each for each in (values, *index)]
        _, first, where = _picked(x, tuple(inputs[1:]))
        (_ADD if accumulate else _PUT)(first, inputs[0], fault, *where)
    return x


_COUNTS = "(!has_counted || counted)"
_LABEL_TOTAL = Totals(
    "label_total", "scores label counted", "Long stride, double divisor",
    f"{_COUNTS} ? wide(scores_at[label * stride]) / divisor : 0",
)  # fmt: skip
_LABEL_SPREAD = Map(
    "label_spread", "out", "total column label counted", "A divisor",
    f"out = {_COUNTS} && column == label ? total / divisor : 0;",
)  # fmt: skip


@tuned("label_total")
def _label_total(backend: Backend, scores: Array, *, labels: tuple[Array, ...], divisor: int) -> Array:
    stride = scores.strides[1] // scores.itemsize
    return _LABEL_TOTAL.of((0,), scores.dtype, scores[:, 0], *(*labels, None)[:2], stride, divisor).reshape(())


@tuned("label_spread")
def _label_spread(backend: Backend, total: Array, *, labels: tuple[Array, ...], divisor: int, shape: Shape) -> Array:
    columns = [each[:, None] for each in labels]
    _LABEL_SPREAD(out := new(shape, total.dtype), total, positions(shape[1:]), *(*columns, None)[:2], divisor)
    return out

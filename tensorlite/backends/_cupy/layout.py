"""Views and layouts of device arrays."""

from __future__ import annotations

import functools
from typing import Any

import cupy

from ..._shapes import Order, Shape, dense_strides, memory_order
from .._backend import Array
from .sweeps import Map

# Within one dtype it moves bits, since CuPy compiles arithmetic to flush denormals.
COPY = Map("copy", "out", "x", "", "move(out_at, x_at);", """
    template <class T> __device__ void move(T* to, const T* from) { *to = *from; }
    template <class To, class From> __device__ void move(To* to, const From* from) { *to = To(wide(*from)); }
""")  # fmt: skip


def view(x: Array, shape: Shape, strides: Shape | None, offset: int = 0, dtype: Any = None) -> Array:
    """Another view of the memory of ``x``. Strides and offset are in bytes."""
    return cupy.ndarray(shape, dtype or x.dtype, x.data + offset if offset else x.data, strides)


@functools.lru_cache(1024)
def _byte_strides(shape: Shape, order: Order, itemsize: int) -> Shape:
    return tuple(stride * itemsize for stride in dense_strides(shape, order))


def new(shape: Shape, dtype: Any, order: Order | None = None) -> Array:
    """An uninitialised array, whose dimensions lie in memory in ``order``."""
    if order is None or 0 in shape:
        return cupy.ndarray(shape, dtype)
    return cupy.ndarray(shape, dtype, None, _byte_strides(shape, order, dtype.itemsize))


def order_of(x: Array) -> Order | None:
    return None if x.flags.c_contiguous or 0 in x.strides else memory_order(x.strides)


def like(x: Array, dtype: Any = None) -> Array:
    return new(x.shape, dtype or x.dtype, order_of(x))


def is_dense(x: Array, order: Order | None) -> bool:
    return (x if order is None else x.transpose(order)).flags.c_contiguous


def dense(x: Array, order: Order | None = None) -> Array:
    """``x`` or a copy, laid out in ``order`` with no gaps, and aligned as NVIDIA's libraries like it."""
    if is_dense(x, order) and not x.data.ptr % 16:
        return x
    COPY(out := new(x.shape, x.dtype, order), x)
    return out


def per_channel(values: Array | None, x: Array) -> Array:
    return None if values is None else values.reshape((-1,) + (1,) * (x.ndim - 2))

"""Making, copying and converting arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ... import _dtypes
from ..._device import CPU
from ..._shapes import Order, Shape, inverse, memory_order
from .. import _dlpack, _host
from .._backend import Array, Backend, kernel


@kernel
def from_host(backend: Backend, array: np.ndarray) -> Array:
    """Take over a NumPy array that nothing else will write."""
    if backend.device is CPU:
        return array
    if _host.DTYPE_OF[array.dtype] is _dtypes.bfloat16:  # few libraries read NumPy's
        return cast(backend, from_host(backend, array.astype(np.float32)), _dtypes.bfloat16)
    return backend.xp.asarray(
        np.require(array, requirements=["C", "W"])
    )  # PyTorch refuses flipped and read-only arrays


@kernel
def to_host(backend: Backend, x: Array) -> np.ndarray:
    """Return the values as a NumPy array, which may share memory with ``x``."""
    return x if backend.device is CPU else _dlpack.to_array(x)


@kernel
def transfer(backend: Backend, x: Array, *, source: Backend, non_blocking: bool) -> Array:
    """A copy of an array of the backend ``source``. If ``non_blocking``, ``x`` may still be read after the call."""
    host = to_host(source, x)
    return from_host(backend, host if source._strided and source.device is not CPU else host.copy())


@kernel
def scalar(backend: Backend, value: _dtypes.Number, dtype: _dtypes.dtype) -> Array:
    """A number as a 0-d array. An integer that does not fit wraps round, as it would in the arithmetic."""
    if dtype._is_integer:
        values = _dtypes.integer_range(dtype)
        value = (int(value.real) - values.start) % (values.stop - values.start) + values.start
    elif dtype.is_complex:
        value = complex(value)
    else:
        value = float(value.real) if dtype.is_floating_point else bool(value)
    return backend.xp.asarray(value, dtype=backend._native_dtype(dtype))


@kernel
def empty(backend: Backend, shape: Shape, dtype: Any) -> Array:
    return backend.xp.empty(shape, dtype=dtype)


@kernel
def zeros(backend: Backend, shape: Shape, dtype: Any) -> Array:
    return backend.xp.zeros(shape, dtype=dtype)


def full(backend: Backend, shape: Shape, value: _dtypes.Number, dtype: _dtypes.dtype) -> Array:
    if not value and math.copysign(1, value.real) > 0:
        return zeros(backend, shape, backend._native_dtype(dtype))
    filler = scalar(backend, value, dtype)
    if backend._strided:
        return assign(backend, empty(backend, shape, filler.dtype), (...,), filler)
    return copy(backend, backend.xp.broadcast_to(filler, shape))


@kernel
def assign(backend: Backend, target: Array, index: tuple[Any, ...], values: Array) -> Array:
    """Return ``target`` with ``target[index]`` set, for a basic index. Writes ``target`` if its library can."""
    try:
        target[index] = values
    except TypeError:  # the standard lets arrays be immutable
        from .indexing import replace

        xp = backend.xp
        positions = xp.reshape(xp.arange(math.prod(target.shape)), target.shape)[index]
        values = xp.reshape(xp.broadcast_to(values, positions.shape), (-1,))
        return xp.reshape(
            replace(backend, xp.reshape(target, (-1,)), xp.reshape(positions, (-1,)), values), target.shape
        )
    return target


def copy(backend: Backend, x: Array, order: Order | None = None) -> Array:
    """A copy whose dimensions lie in memory in ``order``, row-major by default."""
    if not backend._strided:
        return backend.xp.asarray(x, copy=True)
    if order is None:
        return assign(backend, empty(backend, x.shape, x.dtype), (...,), x)
    return copy(backend, x.transpose(order)).transpose(inverse(order))


@kernel
def concat(backend: Backend, arrays: tuple[Array, ...], dim: int) -> Array:
    return backend.xp.concat(arrays, axis=dim)


def reshape(backend: Backend, x: Array, shape: Shape) -> Array:
    """Where the dimensions change and ``x`` is not row-major, ``copy`` is quicker than the namespace's own."""
    moves = backend._strided and len(shape) != x.ndim and not x.flags.c_contiguous
    return backend.xp.reshape(copy(backend, x) if moves else x, shape)


def clone(backend: Backend, x: Array) -> Array:
    """A copy in the layout of ``x``."""
    return copy(backend, x, memory_order(x.strides) if backend._strided and not x.flags.c_contiguous else None)


def cast(backend: Backend, x: Array, dtype: _dtypes.dtype) -> Array:
    """Return ``x`` as ``dtype``: ``x`` itself if it already is. Complex to real keeps the real part."""
    xp, native = backend.xp, backend._native_dtype(dtype)
    if x.dtype == native:
        return x
    if backend._dtype_of[x.dtype].is_complex and not dtype.is_complex:
        x = x != 0 if dtype is _dtypes.bool_ else xp.real(x)
    if dtype is _dtypes.float8_e4m3fn:  # it has no infinity, and PyTorch saturates where NumPy gives NaN
        limit = _dtypes.finfo(dtype).max
        x = xp.clip(cast(backend, x, _dtypes.float32), -limit, limit)
    return convert(backend, x, native)


@kernel
def convert(backend: Backend, x: Array, dtype: Any) -> Array:
    """A copy in another of the namespace's dtypes."""
    return backend.xp.astype(backend.xp.asarray(x), dtype)

"""Making, moving and viewing device arrays."""

from __future__ import annotations

import functools
import math
from typing import Any

import cupy
import numpy as np

from ... import _dtypes
from ..._device import CPU
from ..._shapes import Shape
from .._backend import PORTABLE, Array, Backend
from .._kernels import from_host, raw
from .._kernels.views import Moves, strides_after
from .._numpy import NUMPY
from . import faults
from .gpu import CUPY, FLOATS, HALVES, working
from .layout import COPY, dense, like, view

_MOST_STAGED = 1 << 28  # bytes. CuPy never frees the pinned memory through which it copies without waiting


def pinned(size: int) -> np.ndarray:
    """Host bytes that the device can read without the CPU's help."""
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(max(size, 1)), np.uint8, size)


def is_pinned(array: np.ndarray) -> bool:
    return cupy.cuda.runtime.pointerGetAttributes(array.ctypes.data).type == cupy.cuda.runtime.memoryTypeHost


@CUPY.kernel("from_host")
def _from_host(backend: Backend, array: np.ndarray) -> Array:
    backend._for_new_tensors()
    if not array.size:
        return cupy.ndarray(array.shape, array.dtype)
    if array.nbytes <= _MOST_STAGED or is_pinned(array):
        return cupy.asarray(array, order="C")
    out = cupy.ndarray(array.shape, array.dtype)
    out.set(array)
    return out


@CUPY.kernel("to_host")
def _to_host(backend: Backend, x: Array) -> np.ndarray:
    backend._for_new_tensors()
    faults.raise_any(backend)
    return dense(x).get() if x.size else np.empty(x.shape, x.dtype)


@CUPY.kernel("transfer")
def _transfer(backend: Backend, x: Array, *, source: Backend, non_blocking: bool) -> Any:
    if source.device is CPU:
        out = from_host(backend, x := np.asarray(x))
        if not non_blocking and x.size and is_pinned(x):  # other memory has been read by now
            cupy.cuda.get_current_stream().synchronize()
        return out
    if type(x) is not cupy.ndarray:
        return NotImplemented
    source._for_new_tensors()
    x, ready = dense(x), cupy.cuda.get_current_stream().record()
    backend._for_new_tensors()
    out, stream = cupy.ndarray(x.shape, x.dtype), cupy.cuda.get_current_stream()
    stream.wait_event(ready)
    out.data.copy_from_device_async(x.data, x.nbytes, stream)
    copied = stream.record()
    with x.device:  # the default stream always stands for that of the current device
        cupy.cuda.get_current_stream().wait_event(copied)  # before the source is written or its memory used again
    return out


@functools.lru_cache(1024)
def _constant(index: int, stream: int, dtype: np.dtype, data: bytes) -> Array:
    return cupy.asarray(np.frombuffer(data, dtype)).reshape(())


@CUPY.kernel("scalar")
def _scalar(backend: Backend, value: _dtypes.Number, dtype: _dtypes.dtype) -> Array:
    """A model uses the same few numbers at every step, so they stay on the device."""
    with np.errstate(over="ignore"):
        host = PORTABLE["scalar"](NUMPY, value, dtype)
    return _constant(backend.device.index, cupy.cuda.get_current_stream().ptr, host.dtype, host.tobytes())


@CUPY.kernel("assign")
def _assign(backend: Backend, target: Array, index: tuple[Any, ...], values: Array) -> Any:
    part = target[index]
    if type(values) is not cupy.ndarray or values.dtype != part.dtype or values.ndim > part.ndim:
        return NotImplemented
    if values.data.mem is part.data.mem:
        COPY(apart := like(values), values)
        values = apart
    COPY(part, values)
    return target


@CUPY.kernel("convert")
def _convert(backend: Backend, x: Array, dtype: Any) -> Any:
    if dtype.kind == "c":
        return (_convert(backend, x, working(x)) if x.dtype in HALVES else x).astype(dtype)
    if x.dtype in FLOATS and dtype.kind in "iu" and dtype.itemsize < 4:  # a GPU would saturate, where a CPU wraps round
        x = _convert(backend, x, np.dtype(np.int64))
    COPY(out := like(x, dtype), x)
    return out


@CUPY.kernel("restride")
def _restride(backend: Backend, x: Array, *, shape: Shape, moves: Moves) -> Array:
    return view(x, shape, strides_after(moves, x.strides))


@CUPY.kernel("reinterpret")
def _reinterpret(backend: Backend, x: Array, *, dtype: _dtypes.dtype) -> Array:
    native = backend._native[dtype]
    if native.itemsize == x.itemsize:
        return view(x, x.shape, x.strides, 0, native)
    if x.strides[-1] != x.itemsize and x.shape[-1] > 1:
        x = dense(x)  # a gradient, which is only read, need not be laid out like its tensor
    shape = (*x.shape[:-1], x.shape[-1] * x.itemsize // native.itemsize)
    return view(x, shape, (*x.strides[:-1], native.itemsize), 0, native)


@CUPY.kernel("span")
def _span(backend: Backend, x: Array) -> Array:
    reaches = [(size - 1) * stride for size, stride in zip(x.shape, x.strides) if x.size]
    size = sum(map(abs, reaches)) + x.itemsize if x.size else 0
    return view(x, (size,), (1,), sum(min(reach, 0) for reach in reaches), np.uint8)


@CUPY.kernel("view_bytes")
def _view_bytes(backend: Backend, data: Array, dtype: _dtypes.dtype, shape: Shape, strides: Shape, offset: int) -> Any:
    size, native = dtype.itemsize, backend._native[dtype]
    if not math.prod(shape):
        return view(data, shape, None, 0, native)
    raw.check_reach(len(data), size, shape, strides, offset)
    return view(data, shape, tuple(stride * size for stride in strides), offset * size, native)

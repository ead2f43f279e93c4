"""The views that the standard cannot express. Where arrays have no strides, they are copies that get replayed."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import _dtypes
from ..._shapes import Shape, dense_strides
from .. import _host
from .._backend import Array, Backend, kernel
from . import raw
from .memory import from_host, to_host

Moves = tuple[Shape, ...]  # for each dimension of a view, how far one step along it goes in each of its source's


def sliced(backend: Backend, x: Array, *, index: tuple[Any, ...]) -> Array:
    """``x[index]`` for ints and slices that are in range, and None."""
    if backend._strided:
        return x[(*index, ...)]  # the ellipsis keeps a 0-d result an array
    forward: list[Any] = []  # PyTorch's arrays refuse negative steps
    flipped, sizes = [], iter(x.shape)
    for item in index:
        size = 1 if item is None else next(sizes)
        if isinstance(item, slice) and (picked := range(*item.indices(size))).step < 0:
            flipped.append(sum(not isinstance(each, int) for each in forward))
            item = slice(picked[-1], picked[0] + 1, -picked.step)
        forward.append(item)
    return backend.xp.flip(x[(*forward, ...)], axis=tuple(flipped)) if flipped else x[(*index, ...)]


def strides_after(moves: Moves, strides: Shape) -> Shape:
    return tuple(sum(count * stride for count, stride in zip(move, strides)) for move in moves)


@kernel
def restride(backend: Backend, x: Array, *, shape: Shape, moves: Moves) -> Array:
    """The view that starts at the first element of ``x`` and follows ``moves``, which stay inside ``x``."""
    if backend._strided and x.size and x.flags.c_contiguous and x.dtype.isbuiltin == 1:  # this is ten times quicker
        return np.ndarray(shape, x.dtype, x, 0, strides_after(moves, x.strides))
    if backend._strided:
        cells = x.view(f"V{x.itemsize}")  # as_strided forgets bfloat16
        return np.lib.stride_tricks.as_strided(cells, shape, strides_after(moves, x.strides)).view(x.dtype)
    xp, positions = backend.xp, _host.offsets(shape, strides_after(moves, dense_strides(x.shape)))
    return xp.reshape(xp.take(xp.reshape(x, (-1,)), from_host(backend, positions)), shape)


@kernel
def reinterpret(backend: Backend, x: Array, *, dtype: _dtypes.dtype) -> Array:
    """The bytes of ``x`` read as ``dtype``. The last dimension makes up for a change of width."""
    host = to_host(backend, x)
    if host.itemsize != dtype.itemsize and host.strides[-1] != host.itemsize and host.shape[-1] > 1:
        host = np.ascontiguousarray(host)  # a gradient, which is only read, need not be laid out like its tensor
    viewed = host.view(_host.NATIVE_DTYPES[dtype])
    return viewed if backend._strided else from_host(backend, viewed.copy())


@kernel
def span(backend: Backend, x: Array) -> Array:
    """The bytes from the lowest address of a strided array to its highest, gaps included."""
    return raw.span(x)


@kernel
def view_bytes(backend: Backend, data: Array, dtype: _dtypes.dtype, shape: Shape, strides: Shape, offset: int) -> Array:
    """A view of a ``span``, with strides and offset in elements. Raises ValueError if it reaches outside."""
    return raw.strided(data, dtype, shape, strides, offset)

"""Padding, which copies an array once and then fills the borders from what is already there."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..._dtypes import Number
from ..._shapes import Shape, inverse, memory_order
from .._backend import Array, Backend, kernel
from . import memory, reduction

Index = tuple[Any, ...]


def _interior(padded: Shape, before: Shape, after: Shape) -> Index:
    return tuple(slice(first, size - last) for size, first, last in zip(padded, before, after))


def _borders(padded: Shape, before: Shape, after: Shape, mode: str) -> Iterator[tuple[int, Index, Index]]:
    """The dimension, the place and the source of each border. Those of later dimensions include the corners."""
    interior = _interior(padded, before, after)
    for dim, inside in enumerate(interior):
        for count, start, at_end in ((before[dim], 0, False), (after[dim], inside.stop, True)):
            if not count:
                continue
            if mode == "circular":
                first = inside.start if at_end else inside.stop - count
                source = slice(first, first + count)
            elif mode == "reflect":
                first = inside.stop - 1 - count if at_end else count + 1
                source = slice(first, first + count)
            else:
                source = slice(start - 1, start) if at_end else slice(count, count + 1)
            earlier, later = (slice(None),) * dim, interior[dim + 1 :]
            yield dim, (*earlier, slice(start, start + count), *later), (*earlier, source, *later)


@kernel
def pad(backend: Backend, x: Array, *, before: Shape, after: Shape, mode: str, value: Number) -> Array:
    """Add ``before`` and ``after`` elements to each dimension. Only a constant may pad an empty one."""
    shape, dtype = tuple(map(sum, zip(x.shape, before, after))), backend._dtype_of[x.dtype]
    order = memory_order(x.strides) if backend._strided and not x.flags.c_contiguous else tuple(range(x.ndim))
    fill = value if mode == "constant" else 0
    padded = memory.full(backend, tuple(shape[dim] for dim in order), fill, dtype)
    padded = backend.xp.permute_dims(padded, inverse(order))
    if 0 in x.shape:
        return padded
    padded = memory.assign(backend, padded, _interior(shape, before, after), x)
    for dim, border, source in () if mode == "constant" else _borders(shape, before, after, mode):
        part = backend.xp.flip(padded[source], axis=dim) if mode == "reflect" else padded[source]
        padded = memory.assign(backend, padded, border, part)
    return padded


@kernel
def pad_grad(backend: Backend, grad: Array, *, before: Shape, after: Shape, mode: str) -> Array:
    """Add each border to its source, and return the interior. The mode is not constant."""
    grad = memory.clone(backend, grad)
    for dim, border, source in reversed([*_borders(grad.shape, before, after, mode)]):
        part = reduction.sum(backend, grad[border], dims=(dim,), keepdim=True) if mode == "replicate" else grad[border]
        part = backend.xp.flip(part, axis=dim) if mode == "reflect" else part
        grad = memory.assign(backend, grad, source, grad[source] + part)
    return memory.clone(backend, grad[_interior(grad.shape, before, after)])

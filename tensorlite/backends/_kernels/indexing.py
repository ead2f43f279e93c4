"""Reading and writing at integer indices.

An ``index`` is a tuple of int64 arrays that broadcast together, one for each leading dimension. Its values are in
range, and negative ones count from the end.
"""

from __future__ import annotations

import math

from ..._shapes import Shape
from .. import _host
from .._backend import Array, Backend, kernel
from . import memory
from .views import reinterpret

Index = tuple[Array, ...]


@kernel
def index_bounds(backend: Backend, index: Array) -> tuple[int, int]:
    """The smallest and largest entry of a non-empty integer array."""
    return int(backend.xp.min(index)), int(backend.xp.max(index))


@kernel
def nonzero(backend: Backend, mask: Array) -> Array:
    """The places of the true elements in row-major order, with a row for each dimension."""
    return backend.xp.astype(backend.xp.stack(backend.xp.nonzero(mask)), backend.xp.int64, copy=False)


def _as_rows(backend: Backend, x: Array, index: Index) -> tuple[Array, Array, Shape]:
    """``x`` as a matrix, the rows that ``index`` picks, and the shape of ``x[index]``."""
    xp, rest = backend.xp, x.shape[len(index) :]
    rows = 0
    for size, part in zip(x.shape, index):
        rows = rows * size + xp.where(part < 0, part + size, part)
    matrix = xp.reshape(x, (math.prod(x.shape[: len(index)]), math.prod(rest)))
    return matrix, xp.reshape(rows, (-1,)), (*xp.asarray(rows).shape, *rest)


@kernel
def gather(backend: Backend, x: Array, *, index: Index) -> Array:
    """Return ``x[index]``."""
    matrix, rows, shape = _as_rows(backend, x, index)
    return backend.xp.reshape(backend.xp.take(matrix, rows, axis=0), shape)


@kernel
def scatter(backend: Backend, x: Array, index: Index, values: Array, accumulate: bool) -> Array:
    """Return ``x`` with ``values`` put or added at ``index``. A strided ``x`` may be written and returned."""
    add = "logical_or" if x.dtype == backend.xp.bool else "add"
    return _scattered(backend, x, index, values, add if accumulate else None)


@kernel
def scatter_reduce(backend: Backend, x: Array, values: Array, *, index: Index, combine: str) -> Array:
    """A copy of ``x`` with ``values`` folded in at ``index``, by the standard's function called ``combine``."""
    return _scattered(backend, x, index, values, combine)


@kernel
def fold_into(backend: Backend, x: Array, index: Index, values: Array, combine: str) -> Array:
    """As ``scatter_reduce``, but a strided ``x`` may be written and returned."""
    return scatter_reduce(backend, x, values, index=index, combine=combine)


def _scattered(backend: Backend, x: Array, index: Index, values: Array, combine: str | None) -> Array:
    xp = backend.xp
    matrix, rows, shape = _as_rows(backend, x, index)
    values = xp.reshape(xp.broadcast_to(values, shape), (rows.shape[0], matrix.shape[1]))
    return xp.reshape(replace(backend, matrix, rows, values, combine), x.shape)


def replace(backend: Backend, x: Array, rows: Array, values: Array, combine: str | None = None) -> Array:
    """A copy of ``x`` with ``values`` put or folded in at ``rows``. Of repeated rows, the last is put."""
    xp = backend.xp
    if not rows.shape[0]:
        return xp.asarray(x, copy=True)
    order = xp.argsort(rows, stable=True)
    rows, values = xp.take(rows, order), xp.take(values, order, axis=0)
    column = (-1,) + (1,) * (x.ndim - 1)
    fold = getattr(xp, combine) if combine else None
    reach = 1
    # A segmented scan: each round doubles how far back a running total reaches within a run of equal rows.
    while fold and reach < rows.shape[0] and xp.any(same := rows[reach:] == rows[:-reach]):
        later = values[reach:, ...]
        totals = xp.where(xp.reshape(same, column), fold(later, values[:-reach, ...]), later)
        values = xp.concat([values[:reach, ...], totals])
        reach *= 2
    every_row = xp.arange(x.shape[0], dtype=rows.dtype)
    last = xp.maximum(xp.searchsorted(rows, every_row, side="right") - 1, 0)
    new = xp.take(values, last, axis=0)
    return xp.where(xp.reshape(xp.take(rows, last) == every_row, column), fold(x, new) if fold else new, x)


def replace_strided(backend: Backend, root: Array, strides: Shape, offset: int, values: Array) -> Array:
    """A copy of ``root`` with a view of it set to ``values``, for libraries whose views do not share memory."""
    xp, whole, part = backend.xp, backend._dtype_of[root.dtype], backend._dtype_of[values.dtype]
    if part.itemsize < whole.itemsize:  # views of another dtype are written in the narrower of the two
        cells = replace_strided(backend, reinterpret(backend, root[..., None], dtype=part), strides, offset, values)
        return reinterpret(backend, cells, dtype=whole)[..., 0]
    if part is not whole:
        values, ratio = reinterpret(backend, values[..., None], dtype=whole), part.itemsize // whole.itemsize
        strides, offset = (*(stride * ratio for stride in strides), 1), offset * ratio
    positions = memory.from_host(backend, _host.offsets(values.shape, strides, offset))
    return xp.reshape(replace(backend, xp.reshape(root, (-1,)), positions, xp.reshape(values, (-1,))), root.shape)


@kernel
def searchsorted(backend: Backend, ordered: Array, values: Array, *, right: bool) -> Array:
    """Where ``values`` go in the last dimension of ``ordered``, which is a vector or has their leading dimensions."""
    xp = backend.xp
    if ordered.ndim == 1:
        found = xp.searchsorted(ordered, xp.reshape(values, (-1,)), side="right" if right else "left")
        return xp.astype(xp.reshape(found, values.shape), xp.int64)
    size, found = ordered.shape[-1], xp.zeros(values.shape, dtype=xp.int64)
    for bit in reversed(range(size.bit_length())):  # bisect every row at once
        further = xp.minimum(found + (1 << bit), size)
        passed = xp.take_along_axis(ordered, further - 1, axis=-1)
        found = xp.where(passed > values if right else passed >= values, found, further)
    return found


@kernel
def owners(backend: Backend, counts: Array) -> Array:
    """Each position of ``counts``, that many times over."""
    xp = backend.xp
    slots = xp.arange(int(xp.sum(counts)), dtype=xp.int64)
    return xp.astype(xp.searchsorted(xp.cumulative_sum(counts), slots, side="right"), xp.int64)

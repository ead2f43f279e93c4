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

Index = tuple[Array, ...]


@kernel
def index_bounds(backend: Backend, index: Array) -> tuple[int, int]:
    """The smallest and largest entry of a non-empty integer array."""
    return int(backend.xp.min(index)), int(backend.xp.max(index))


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
    xp = backend.xp
    matrix, rows, shape = _as_rows(backend, x, index)
    values = xp.reshape(xp.broadcast_to(values, shape), (rows.shape[0], matrix.shape[1]))
    return xp.reshape(replace(backend, matrix, rows, values, accumulate), x.shape)


def replace(backend: Backend, x: Array, rows: Array, values: Array, accumulate: bool = False) -> Array:
    """A copy of ``x`` with ``values`` put or added at ``rows``. Of repeated rows, the last is put."""
    xp = backend.xp
    if not rows.shape[0]:
        return xp.asarray(x, copy=True)
    order = xp.argsort(rows, stable=True)
    rows, values = xp.take(rows, order), xp.take(values, order, axis=0)
    column = (-1,) + (1,) * (x.ndim - 1)
    add = xp.logical_or if x.dtype == xp.bool else xp.add
    reach = 1
    # A segmented scan: each round doubles how far back a running total reaches within a run of equal rows.
    while accumulate and reach < rows.shape[0] and xp.any(same := rows[reach:] == rows[:-reach]):
        later = values[reach:, ...]
        totals = xp.where(xp.reshape(same, column), add(later, values[:-reach, ...]), later)
        values = xp.concat([values[:reach, ...], totals])
        reach *= 2
    every_row = xp.arange(x.shape[0], dtype=rows.dtype)
    last = xp.maximum(xp.searchsorted(rows, every_row, side="right") - 1, 0)
    new = xp.take(values, last, axis=0)
    return xp.where(xp.reshape(xp.take(rows, last) == every_row, column), add(x, new) if accumulate else new, x)


def replace_strided(backend: Backend, root: Array, strides: Shape, offset: int, values: Array) -> Array:
    """A copy of ``root`` with a view of it set to ``values``, for libraries whose views do not share memory."""
    xp = backend.xp
    one_part = values.dtype != root.dtype  # the view is the real or the imaginary part
    cells = xp.stack([xp.real(root), xp.imag(root)], axis=-1) if one_part else root
    positions = memory.from_host(backend, _host.offsets(values.shape, strides, offset))
    flat = replace(backend, xp.reshape(cells, (-1,)), positions, xp.reshape(values, (-1,)))
    cells = xp.reshape(flat, cells.shape)
    return memory.make_complex(backend, cells[..., 0], cells[..., 1]) if one_part else cells

"""Products with a sparse matrix, and the sort that puts its entries in order."""

from __future__ import annotations

from .._backend import Array, Backend, kernel
from .indexing import owners, replace

_ELEMENTS_AT_ONCE = 1 << 22


@kernel
def sort_keys(backend: Backend, keys: Array, *, bound: int) -> Array:
    """The stable order of a vector of int64 in ``[0, bound)``."""
    return backend.xp.astype(backend.xp.argsort(keys, stable=True), backend.xp.int64)


Entries = tuple[Array, Array]  # the rows and the columns of a matrix's distinct entries, in row-major order


@kernel
def union(backend: Backend, rows: Array, columns: Array, *, others: Entries, width: int) -> tuple[Array, Array, Array]:
    """The entries that either of two matrices has, and which of them each of the first's and then the other's is."""
    xp = backend.xp
    keys = xp.concat([rows * width + columns, others[0] * width + others[1]])
    distinct = xp.sort(xp.unique_values(keys))
    return distinct // max(width, 1), distinct % max(width, 1), xp.astype(xp.searchsorted(distinct, keys), xp.int64)


@kernel
def spmm(backend: Backend, dense: Array, values: Array | None, starts: Array, columns: Array) -> Array:
    """A CSR matrix times ``dense``. With no ``values``, every entry is one. Columns may repeat, in any order."""
    xp = backend.xp
    terms = xp.take(dense, columns, axis=0)
    rows = owners(backend, starts[1:] - starts[:-1])
    zeros = xp.zeros((starts.shape[0] - 1, dense.shape[1]), dtype=dense.dtype)
    return replace(backend, zeros, rows, terms if values is None else terms * values[:, None], "add")


@kernel
def sampled_product(backend: Backend, a: Array, b: Array, rows: Array, columns: Array) -> Array:
    """``(a @ b.T)[rows, columns]``, without the other entries."""
    xp, count, step = backend.xp, rows.shape[0], _ELEMENTS_AT_ONCE // max(a.shape[1], 1) + 1
    pieces = [slice(start, min(start + step, count)) for start in range(0, count or 1, step)]
    terms = (xp.take(a, rows[piece], axis=0) * xp.take(b, columns[piece], axis=0) for piece in pieces)
    return xp.concat([xp.sum(each, axis=1, dtype=a.dtype) for each in terms])

"""The numpy backend: the portable kernels, plus the NumPy calls that are plainly better."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._dtypes import HALF_PRECISION
from .._shapes import dense_strides, memory_order
from . import _ranking, _small
from ._backend import Array, Backend, Kernel
from ._host import offsets
from ._kernels import add, copy, elementwise, fold_into, gather, scatter, sort_keys, spmm
from ._kernels.reduction import SHORT_SUM

_FEW = 256  # elements, up to which flattening an index takes longer than it saves
_MANY = 1 << 14  # elements, from which sorting rows pays


def _gather(backend: Backend, x: Array, *, index: tuple[Array, ...]) -> Array:
    # take would first copy all of a table that has gaps or is not aligned, as those mapped from a file may be.
    return x.take(index[0], 0) if len(index) == 1 and x.flags.c_contiguous and x.flags.aligned else x[index]


def _fold_at(fold: np.ufunc, x: Array, index: tuple[Array, ...], values: Array) -> None:
    """``fold.at(x, index, values)``, which NumPy does many times faster when all three are vectors."""
    is_few = x.size <= _FEW and math.prod([part.size for part in index]) <= _FEW
    if is_few or x.ndim == 1 or not x.size or not x.transpose(order := memory_order(x.strides)).flags.c_contiguous:
        fold.at(x, index, values)
        return
    strides, indexed = dense_strides(x.shape, order), len(index)
    starts = sum(np.where(at < 0, at + size, at) * stride for at, size, stride in zip(index, x.shape, strides))
    places = np.add.outer(starts, offsets(x.shape[indexed:], strides[indexed:]).reshape(x.shape[indexed:]))
    fold.at(x.transpose(order).reshape(-1), places.ravel(), np.broadcast_to(values, places.shape).ravel())


def _add_rows(backend: Backend, x: Array, rows: Array, values: Array) -> None:
    """Sum the repeats of each row in one sparse product, which is quicker and more accurate than one by one."""
    values = np.broadcast_to(values, rows.shape + x.shape[1:]).reshape(rows.size, -1)
    rows = rows.ravel() % len(x)
    rows = rows.take(order := sort_keys(backend, rows, bound=len(x)))
    starts = np.flatnonzero(np.diff(rows, prepend=-1, append=-1))
    values = values.astype(np.promote_types(x.dtype, np.float32), copy=False)
    distinct, sums = (rows.take(starts[:-1]),), spmm(backend, values, None, starts, order)
    totals = add(
        backend, gather(backend, x, index=distinct).astype(sums.dtype, copy=False), sums.reshape(-1, *x.shape[1:])
    )
    scatter(backend, x, distinct, totals.astype(x.dtype, copy=False), False)


def adds_whole_rows(x: Array, index: tuple[Array, ...]) -> bool:
    width = math.prod(x.shape[1:])
    return len(index) == 1 and width > 3 and index[0].size * width >= _MANY and x.dtype.kind in "fc"


def _scatter(backend: Backend, x: Array, index: tuple[Array, ...], values: Array, accumulate: bool) -> Array:
    if accumulate and adds_whole_rows(x, index):
        _add_rows(backend, x, index[0], values)
    elif accumulate and backend._dtype_of[x.dtype] in HALF_PRECISION:  # in bfloat16, 256 + 1 is 256
        wide = np.empty(x.shape, np.float32)
        wide[index] = x[index]
        _fold_at(np.add, wide, index, values.astype(np.float32))
        x[index] = wide[index]
    elif accumulate:
        _fold_at(np.add, x, index, values)
    else:
        x[index] = values
    return x


def _scatter_reduce(backend: Backend, x: Array, values: Array, *, index: tuple[Array, ...], combine: str) -> Array:
    return fold_into(backend, copy(backend, x), index, values, combine)


def _fold_into(backend: Backend, x: Array, index: tuple[Array, ...], values: Array, combine: str) -> Array:
    _fold_at(getattr(np, combine), x, index, values)
    return x


POWERS = {2: elementwise.square, 3: elementwise.cube, -1: elementwise.reciprocal, -2: elementwise.inverse_square}


def usual_power(exponent: Array) -> Kernel | None:
    """The usual exponents as products, which are many times quicker. PyTorch does the same."""
    return POWERS.get(exponent.item()) if not exponent.ndim and exponent.dtype.kind == "f" else None


def _pow(backend: Backend, x: Array, exponent: Array) -> Any:
    return product(backend, x) if (product := usual_power(exponent)) else NotImplemented


def _sum(backend: Backend, x: Array, *, dims: tuple[int, ...], keepdim: bool = False) -> Any:
    # NumPy adds pairwise along the innermost run of memory, and one by one along any other.
    if (
        x.size <= SHORT_SUM
        or math.prod([x.shape[dim] for dim in dims]) <= SHORT_SUM
        or (x.flags.c_contiguous and len(dims) == x.ndim - min(dims, default=0))
    ):
        return np.add.reduce(x, dims, x.dtype, None, keepdim)  # type: ignore[call-overload]
    return NotImplemented


def _accumulate(backend: Backend, x: Array, *, dim: int, combine: str) -> Array:
    if x.dtype.kind == "c":
        return NotImplemented
    running = np.float64 if combine == "logaddexp" else x.dtype
    return getattr(np, combine).accumulate(x, dim, running).astype(x.dtype, copy=False)


def _make_complex(backend: Backend, real: Array, imag: Array) -> Array:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result


def _fft(backend: Backend, x: Array, *, name: str, sizes: tuple[int, ...], dims: tuple[int, ...], norm: str) -> Array:
    from scipy import fft  # unlike NumPy's, it transforms several rows at once in SIMD registers

    return getattr(fft, name)(x, sizes, dims, norm)


def _spmm(backend: Backend, dense: Array, values: Array | None, starts: Array, columns: Array) -> Array:
    from scipy.sparse import csr_array

    long_rows = dense.dtype.kind in "fc" and np.diff(starts).max(initial=0) > SHORT_SUM  # SciPy adds one by one
    dtype = np.result_type(dense, np.float64) if long_rows else dense.dtype
    values = np.ones(len(columns), dtype) if values is None else values.astype(dtype, copy=False)
    return (csr_array((values, columns, starts), (len(starts) - 1, len(dense))) @ dense).astype(dense.dtype, copy=False)


KERNELS: dict[str, Kernel] = {
    "index_bounds": _small.index_bounds,
    "owners": lambda backend, counts: np.arange(len(counts)).repeat(counts),
    "gather": _gather,
    "scatter": _scatter,
    "scatter_reduce": _scatter_reduce,
    "fold_into": _fold_into,
    "pow": _pow,
    "sum": _sum,
    "accumulate": _accumulate,
    "make_complex": _make_complex,
    "fft": _fft,
    "spmm": _spmm,
    **_ranking.KERNELS,
}
SMALL = _small.SmallBackend("numpy", np, KERNELS)
NUMPY = Backend("numpy", np, KERNELS)
NUMPY._for_small_arrays, NUMPY._tuned_from = SMALL, 1 << 14

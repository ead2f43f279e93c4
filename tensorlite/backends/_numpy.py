"""The numpy backend: the portable kernels, plus the NumPy calls that are plainly better."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ._backend import Array, Backend, Kernel
from ._kernels.reduction import SHORT_SUM


def _gather(backend: Backend, x: Array, *, index: tuple[Array, ...]) -> Array:
    return x[index]


def _scatter(backend: Backend, x: Array, index: tuple[Array, ...], values: Array, accumulate: bool) -> Array:
    if accumulate:
        np.add.at(x, index, values)
    else:
        x[index] = values
    return x


def _scatter_reduce(backend: Backend, x: Array, values: Array, *, index: tuple[Array, ...], combine: str) -> Array:
    result = x.copy()
    getattr(np, combine).at(result, index, values)
    return result


def _sum(backend: Backend, x: Array, *, dims: tuple[int, ...], keepdim: bool = False) -> Any:
    # NumPy adds pairwise along the innermost run of memory, and one by one along any other.
    pairwise = x.flags.c_contiguous and len(dims) == x.ndim - min(dims, default=0)
    if pairwise or math.prod([x.shape[dim] for dim in dims]) <= SHORT_SUM:
        return np.add.reduce(x, dims, x.dtype, None, keepdim)  # type: ignore[call-overload]
    return NotImplemented


def _accumulate(backend: Backend, x: Array, *, dim: int, combine: str) -> Array:
    if x.dtype.kind == "c":
        return NotImplemented
    running = np.float64 if combine == "logaddexp" else x.dtype
    return getattr(np, combine).accumulate(x, dim, running).astype(x.dtype, copy=False)


def _arg_extreme(backend: Backend, x: Array, *, dim: int, largest: bool) -> Array:
    return (np.argmax if largest else np.argmin)(x, dim, keepdims=True).astype(np.int64, copy=False)


def _make_complex(backend: Backend, real: Array, imag: Array) -> Array:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result


def _fft(backend: Backend, x: Array, *, name: str, sizes: tuple[int, ...], dims: tuple[int, ...], norm: str) -> Array:
    from scipy import fft  # unlike NumPy's, it transforms several rows at once in SIMD registers

    return getattr(fft, name)(x, sizes, dims, norm)


KERNELS: dict[str, Kernel] = {
    "gather": _gather,
    "scatter": _scatter,
    "scatter_reduce": _scatter_reduce,
    "sum": _sum,
    "accumulate": _accumulate,
    "arg_extreme": _arg_extreme,
    "make_complex": _make_complex,
    "fft": _fft,
}
NUMPY = Backend("numpy", np, KERNELS)

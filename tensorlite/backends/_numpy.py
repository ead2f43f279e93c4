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


def _sum(backend: Backend, x: Array, *, dims: tuple[int, ...], keepdim: bool = False) -> Any:
    # NumPy adds pairwise along the innermost run of memory, and one by one along any other.
    pairwise = x.flags.c_contiguous and len(dims) == x.ndim - min(dims, default=0)
    if pairwise or math.prod([x.shape[dim] for dim in dims]) <= SHORT_SUM:
        return np.add.reduce(x, dims, x.dtype, None, keepdim)  # type: ignore[call-overload]
    return NotImplemented


def _arg_extreme(backend: Backend, x: Array, *, dim: int, largest: bool) -> Array:
    return (np.argmax if largest else np.argmin)(x, dim, keepdims=True).astype(np.int64, copy=False)


def _make_complex(backend: Backend, real: Array, imag: Array) -> Array:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result


KERNELS: dict[str, Kernel] = {
    "gather": _gather,
    "scatter": _scatter,
    "sum": _sum,
    "arg_extreme": _arg_extreme,
    "make_complex": _make_complex,
}
NUMPY = Backend("numpy", np, KERNELS)

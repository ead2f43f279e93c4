"""Sums, extremes and sorting."""

from __future__ import annotations

import functools
import math
from typing import Any

from ... import _dtypes
from .._backend import Array, Backend, kernel
from .elementwise import square
from .memory import cast

SHORT_SUM = 128  # this many float32 terms can be added one by one
_WIDER = {_dtypes.float32: _dtypes.float64, _dtypes.complex64: _dtypes.complex128}


@kernel
def sum(backend: Backend, x: Array, *, dims: tuple[int, ...], keepdim: bool = False) -> Array:
    """A sum of the dtype of ``x``, accurate however long it is."""
    xp = backend.xp
    running = x.dtype if math.prod(x.shape[dim] for dim in dims) <= SHORT_SUM else _accumulator(backend, x)
    return xp.astype(xp.asarray(xp.sum(x, axis=dims, dtype=running, keepdims=keepdim)), x.dtype, copy=False)


@kernel
def mean(backend: Backend, x: Array, *, dims: tuple[int, ...], keepdim: bool) -> Array:
    return sum(backend, x, dims=dims, keepdim=keepdim) / math.prod([x.shape[dim] for dim in dims])


@kernel
def integer_sum(backend: Backend, x: Array, *, dims: tuple[int, ...], keepdim: bool) -> Array:
    """The sum of bools or integers, as int64."""
    return sum(backend, cast(backend, x, _dtypes.int64), dims=dims, keepdim=keepdim)


@kernel
def sum_of_squares(backend: Backend, x: Array, *, dims: tuple[int, ...], keepdim: bool) -> Array:
    """Of floats."""
    return sum(backend, square(backend, x), dims=dims, keepdim=keepdim)


@kernel
def product(backend: Backend, x: Array, *, dims: tuple[int, ...], keepdim: bool) -> Array:
    """It is kept in a wider type, since like factors would all round one way."""
    xp = backend.xp
    return xp.astype(xp.asarray(xp.prod(x, axis=dims, dtype=_accumulator(backend, x), keepdims=keepdim)), x.dtype)


@kernel
def extreme(backend: Backend, x: Array, *, dims: tuple[int, ...], keepdim: bool, combine: str) -> Array:
    """The ``maximum`` or the ``minimum``, which is NaN if any element is."""
    return (backend.xp.max if combine == "maximum" else backend.xp.min)(x, axis=dims, keepdims=keepdim)


@kernel
def cumsum(backend: Backend, x: Array, *, dim: int) -> Array:
    xp = backend.xp
    return xp.astype(xp.cumulative_sum(x, axis=dim, dtype=_accumulator(backend, x)), x.dtype, copy=False)


@kernel
def cumprod(backend: Backend, x: Array, *, dim: int) -> Array:
    xp = backend.xp
    return xp.astype(xp.cumulative_prod(x, axis=dim, dtype=_accumulator(backend, x)), x.dtype, copy=False)


@kernel
def accumulate(backend: Backend, x: Array, *, dim: int, combine: str) -> Array:
    """A running ``maximum``, ``minimum`` or ``logaddexp``. Each round doubles how far back it reaches."""
    xp = backend.xp
    fold = functools.partial(logaddexp, backend) if combine == "logaddexp" else getattr(xp, combine)
    x = xp.moveaxis(xp.asarray(x, copy=True), dim, 0)
    for reach in (1 << bit for bit in range((x.shape[0] - 1).bit_length())):
        x = xp.concat([x[:reach, ...], fold(x[:-reach, ...], x[reach:, ...])])
    return xp.moveaxis(x, 0, dim)


def logaddexp(backend: Backend, a: Array, b: Array) -> Array:
    xp = backend.xp
    if not backend._dtype_of[a.dtype].is_complex:
        return xp.logaddexp(a, b)
    first = xp.real(a) > xp.real(b)
    high, low = xp.where(first, a, b), xp.where(first, b, a)
    return xp.where(xp.real(low) == -math.inf, high, high + xp.log1p(xp.exp(low - high)))


def _accumulator(backend: Backend, x: Array) -> Any:
    dtype = backend._dtype_of[x.dtype]
    return backend._native.get(_WIDER.get(dtype, dtype), x.dtype)


@kernel
def arg_extreme(backend: Backend, x: Array, *, dim: int, largest: bool) -> Array:
    """The index of the first NaN along ``dim``, or else of the first extreme. Keeps the dimension."""
    xp = backend.xp
    nan = xp.isnan(x)
    first_nan = xp.argmax(xp.astype(nan, xp.int8), axis=dim, keepdims=True)
    first_extreme = (xp.argmax if largest else xp.argmin)(x, axis=dim, keepdims=True)
    return xp.astype(xp.where(xp.any(nan, axis=dim, keepdims=True), first_nan, first_extreme), xp.int64)


@kernel
def argsort(backend: Backend, x: Array, *, dim: int, descending: bool) -> Array:
    """A stable order in which NaN is the largest value."""
    xp = backend.xp
    if descending:  # flipping before and after keeps equal elements in their order
        return x.shape[dim] - 1 - xp.flip(argsort(backend, xp.flip(x, axis=dim), dim=dim, descending=False), axis=dim)
    nan = xp.isnan(x)
    if not xp.any(nan):
        return xp.astype(xp.argsort(x, axis=dim, stable=True), xp.int64)
    order = xp.argsort(xp.where(nan, 0.0, x), axis=dim, stable=True)
    nan_last = xp.argsort(xp.astype(xp.take_along_axis(nan, order, axis=dim), xp.int8), axis=dim, stable=True)
    return xp.astype(xp.take_along_axis(order, nan_last, axis=dim), xp.int64)


@kernel
def top(backend: Backend, x: Array, *, k: int, dim: int, largest: bool) -> Array:
    """The first ``k`` indices of an ``argsort``. Which of several equal elements it lists is open."""
    order = argsort(backend, x, dim=dim, descending=largest)
    return backend.xp.asarray(order[(*[slice(None)] * dim, slice(k), ...)], copy=True)


@kernel
def ranked(backend: Backend, x: Array, *, rank: int) -> Array:
    """The index at ``rank`` in an ascending ``argsort`` of the last dimension, which it keeps."""
    order = argsort(backend, x, dim=x.ndim - 1, descending=False)
    return backend.xp.asarray(order[..., rank : rank + 1], copy=True)

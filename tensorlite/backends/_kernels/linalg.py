"""Factorisations and solvers for stacks of float32, float64 or complex matrices, whose batch shapes are equal.

They use the namespace's ``linalg`` extension. What the standard lacks comes from LAPACK, on the host: pivots,
triangular solves, and the ``info`` that says where a factorisation broke down.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._shapes import Shape
from .._backend import Array, Backend, kernel
from . import memory
from .elementwise import conj
from .products import matmul

_BREAKDOWN = (ValueError, RuntimeError)  # libraries report one with either of these, or with NaN
_INFO = ((), np.int32)


class LinAlgError(RuntimeError):
    """The values of a matrix do not allow what was asked: it is singular, say, or not positive-definite."""


LinAlgError.__module__ = "tensorlite.linalg"


def _function(backend: Backend, name: str) -> Callable[..., Any]:
    if (found := getattr(backend._extension("linalg"), name, None)) is None:  # eig joined the standard in 2025.12
        raise NotImplementedError(f"{name}: the backend {backend.name!r} has no linalg.{name}. Use .cpu() first.")
    return found


def _on_host(
    backend: Backend, step: Callable[..., Any], outputs: list[tuple[Shape, Any]], *arrays: Array
) -> tuple[Array, ...]:
    """Stack the results of ``step(routine, *matrices)``. ``routine`` finds LAPACK's and BLAS's by name.

    ``outputs`` has the shape of each result for one matrix, and its dtype if that is not the matrix's.
    """
    from scipy import linalg

    first, *others = (memory.to_host(backend, array) for array in arrays)
    results = [np.zeros((*first.shape[:-2], *shape), dtype or first.dtype) for shape, dtype in outputs]

    def routine(name: str) -> Any:
        return (linalg.get_blas_funcs if name == "trsm" else linalg.get_lapack_funcs)(name, dtype=first.dtype)

    for at in np.ndindex(first.shape[:-2]) if all(x.size for x in (first, *others)) else ():
        for result, value in zip(results, step(routine, first[at], *(x[at] for x in others))):
            result[at] = value
    return tuple(memory.from_host(backend, result) for result in results)


def _directly(backend: Backend, name: str, a: Array, *others: Array) -> tuple[Array, ...] | None:
    """The extension's result and an ``info`` of zeros, unless some matrix broke down."""
    xp, function = backend.xp, _function(backend, name)
    with contextlib.suppress(*_BREAKDOWN):
        result = function(a, *others)
        if xp.all(xp.isfinite(result)):
            return result, xp.zeros(a.shape[:-2], dtype=xp.int32)
    return None


def mirrored(backend: Backend, a: Array) -> Array:
    """The Hermitian matrix that has the lower triangle of ``a``."""
    xp, at = backend.xp, backend.xp.arange(a.shape[-1])
    whole = xp.where(at[:, None] >= at, a, conj(backend, a.mT))
    return xp.where(at[:, None] == at, xp.real(a), whole) if backend._dtype_of[a.dtype].is_complex else whole


@kernel
def solve(backend: Backend, a: Array, b: Array) -> tuple[Array, ...]:
    """The solution of ``a @ x == b``, and ``info``."""

    def step(routine: Any, a: Array, b: Array) -> Any:
        lu, pivots, info = routine("getrf")(a)
        return routine("getrs")(lu, pivots, b)[0], info

    return _directly(backend, "solve", a, b) or _on_host(backend, step, [(b.shape[-2:], None), _INFO], a, b)


@kernel
def solve_triangular(backend: Backend, a: Array, b: Array, *, upper: bool, unit: bool) -> Array:
    """The solution of ``a @ x == b``. It reads one triangle of ``a``, and with ``unit`` not its diagonal."""
    xp, size = backend.xp, a.shape[-1]
    if size == 1:
        return memory.copy(backend, b) if unit else b / a
    if not size or math.prod(a.shape[:-2]) <= size:

        def step(routine: Any, a: Array, b: Array) -> Any:
            return [routine("trsm")(1, a, b, lower=not upper, diag=unit)]

        return _on_host(backend, step, [(b.shape[-2:], None)], a, b)[0]
    # Many small systems are solved all at once: one half of the unknowns, and then the other.
    first, second = (slice(0, size // 2), slice(size // 2, size))[:: -1 if upper else 1]
    known = solve_triangular(backend, a[..., first, first], b[..., first, :], upper=upper, unit=unit)
    left = b[..., second, :] - matmul(backend, a[..., second, first], known)
    rest = solve_triangular(backend, a[..., second, second], left, upper=upper, unit=unit)
    return xp.concat([rest, known] if upper else [known, rest], axis=-2)


@kernel
def cholesky(backend: Backend, a: Array) -> tuple[Array, ...]:
    """The lower factor, from the lower triangle, and ``info``."""

    def step(routine: Any, a: Array) -> Any:
        factor, info = routine("potrf")(a, lower=True)
        undefined = np.flatnonzero(np.isnan(factor.diagonal()))  # not every LAPACK stops at NaN
        return factor, undefined[0] + 1 if undefined.size else info

    a = mirrored(backend, a)
    return _directly(backend, "cholesky", a) or _on_host(backend, step, [(a.shape[-2:], None), _INFO], a)


@kernel
def lu_factor(backend: Backend, a: Array) -> tuple[Array, ...]:
    """Both factors in one matrix, the row swaps counted from 1, and ``info``."""
    outputs = [(a.shape[-2:], None), ((min(a.shape[-2:]),), np.int32), _INFO]
    lu, pivots, info = _on_host(backend, lambda routine, a: routine("getrf")(a), outputs, a)
    return lu, pivots + 1, info


@kernel
def row_order(backend: Backend, pivots: Array, *, rows: int) -> Array:
    """Which row ends up in each place after the swaps of ``lu_factor``."""
    swaps = memory.to_host(backend, pivots).reshape(math.prod(pivots.shape[:-1]), pivots.shape[-1]) - 1
    order, each = np.tile(np.arange(rows, dtype=np.int64), (len(swaps), 1)), np.arange(len(swaps))
    for row, other in enumerate(swaps.T):
        order[each, row], order[each, other] = order[each, other], order[each, row]
    return memory.from_host(backend, order.reshape(*pivots.shape[:-1], rows))


def _ldl_routine(backend: Backend, a: Array, hermitian: bool, job: str) -> str:
    return ("he" if hermitian and backend._dtype_of[a.dtype].is_complex else "sy") + job


@kernel
def ldl_factor(backend: Backend, a: Array, *, hermitian: bool) -> tuple[Array, ...]:
    """LAPACK's packed factors of the lower triangle, its pivots, and ``info``."""
    name, outputs = _ldl_routine(backend, a, hermitian, "trf"), [(a.shape[-2:], None), (a.shape[-1:], np.int32), _INFO]
    return _on_host(backend, lambda routine, a: routine(name)(np.tril(a), lower=True), outputs, a)


@kernel
def ldl_solve(backend: Backend, ld: Array, b: Array, *, pivots: Array, hermitian: bool) -> Array:
    name, outputs = _ldl_routine(backend, ld, hermitian, "trs"), [(b.shape[-2:], None)]
    return _on_host(backend, lambda routine, *given: routine(name)(*given, lower=True), outputs, ld, pivots, b)[0]


@kernel
def det(backend: Backend, a: Array) -> Array:
    return _function(backend, "det")(a)


@kernel
def slogdet(backend: Backend, a: Array) -> tuple[Array, ...]:
    return tuple(_function(backend, "slogdet")(a))


@kernel
def qr(backend: Backend, a: Array, *, mode: str) -> tuple[Array, ...]:
    return tuple(_function(backend, "qr")(a, mode=mode))


@kernel
def geqrf(backend: Backend, a: Array) -> tuple[Array, ...]:
    """R with the Householder vectors below it, and their scales."""
    outputs = [(a.shape[-2:], None), ((min(a.shape[-2:]),), None)]
    return _on_host(backend, lambda routine, a: routine("geqrf")(a, 64 * a.shape[1]), outputs, a)


def _iterate(backend: Backend, name: str, a: Array, **options: Any) -> Any:
    """Run an iterative method, which might never end on values that are not finite."""
    function = _function(backend, name)
    if not backend.xp.all(backend.xp.isfinite(a)):
        raise LinAlgError(f"{name}: the algorithm cannot converge, because the input contains non-finite values")
    try:
        return function(a, **options)
    except _BREAKDOWN as error:
        raise LinAlgError(f"{name}: the algorithm failed to converge ({error})") from None


@kernel
def svd(backend: Backend, a: Array, *, full: bool) -> tuple[Array, ...]:
    return tuple(_iterate(backend, "svd", a, full_matrices=full))


@kernel
def svdvals(backend: Backend, a: Array) -> Array:
    return _iterate(backend, "svdvals", a)


@kernel
def eigh(backend: Backend, a: Array) -> tuple[Array, ...]:
    """Ascending eigenvalues and their vectors, from the lower triangle."""
    return tuple(_iterate(backend, "eigh", mirrored(backend, a)))


@kernel
def eigvalsh(backend: Backend, a: Array) -> Array:
    return _iterate(backend, "eigvalsh", mirrored(backend, a))


@kernel
def eig(backend: Backend, a: Array) -> tuple[Array, ...]:
    """Eigenvalues and unit vectors, complex even where they could be real."""
    return tuple(memory.cast(backend, x, backend._dtype_of[a.dtype].to_complex()) for x in _iterate(backend, "eig", a))


@kernel
def matrix_exp(backend: Backend, a: Array) -> Array:
    """The exponential, which is all NaN for a matrix that is not finite."""
    from scipy.linalg import expm

    host = memory.to_host(backend, a)
    finite, result = np.isfinite(host).all((-2, -1)), np.full(host.shape, np.nan, host.dtype)
    result[finite] = expm(host[finite].astype(np.result_type(host, np.float64)))
    return memory.from_host(backend, result)

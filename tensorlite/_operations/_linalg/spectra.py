"""Orthogonal and spectral factorisations: QR, singular values and eigenvalues."""

from __future__ import annotations

from typing import Any

from ... import _dtypes
from ..._core.description import Description
from ..._core.interception import is_transformed
from ..._core.modes import LOCAL
from ..._core.tensor import Tensor
from ..._dispatch import Result
from ..._shapes import Shape
from ...backends._kernels import linalg as kernels
from .._checks import check_same_dtype, require, surely
from .._common import no_gradient
from .._joining import cat
from .._return_types import result_type
from .common import (
    adjoint,
    check_factorable,
    diagonal_of,
    diagonal_shape,
    factorisation,
    hermitian_from_lower,
    identity,
    on_matrices,
)
from .solvers import solve_ex, solve_triangular

Qr: Any = result_type("linalg_qr", "Q", "R")
Svd: Any = result_type("linalg_svd", "U", "S", "Vh")
Eig: Any = result_type("linalg_eig", "eigenvalues", "eigenvectors")
Eigh: Any = result_type("linalg_eigh", *Eig._fields)


def _is_tracked(A: Tensor) -> bool:
    return (LOCAL.state.recording and A.requires_grad) or is_transformed()


def _or_zeros(grad: Tensor | None, like: Tensor) -> Tensor:
    return like.new_zeros(like._shape) if grad is None else grad


def _over_gaps(X: Tensor, values: Tensor) -> Tensor:
    """``X[i, j] / (values[j] - values[i])``, and zero on the diagonal."""
    same = identity(values, values._shape[-1]).to(_dtypes.bool_)
    return (X / (values.unsqueeze(-2) - values.unsqueeze(-1)).masked_fill(same, 1)).masked_fill(same, 0)


def _check_phase(op: str, drift: Tensor) -> None:
    """``drift`` is the loss's derivative in the phase of each vector, which the factorisation leaves arbitrary."""
    message = f"{op}: complex vectors are defined only up to a phase, but the loss depends on that phase"
    require(~(drift.abs() > 1e-2), message)


def _qr_gradient(of_q: Tensor | None, of_r: Tensor | None, Q: Tensor, R: Tensor) -> Tensor:
    k = Q._shape[-1]
    if k > R._shape[-1]:
        raise RuntimeError("qr: mode='complete' is not differentiable with more rows than columns")
    of_q, of_r = _or_zeros(of_q, Q), _or_zeros(of_r, R)
    # Past the leading square, a wide R is just Q.mH times those columns.
    square, of_rest = R[..., :k], Q @ of_r[..., k:]
    of_q = of_q + Q @ (R[..., k:] @ adjoint(of_r[..., k:]))
    middle = hermitian_from_lower(square @ adjoint(of_r[..., :k]) - adjoint(of_q) @ Q)
    return cat([solve_triangular(adjoint(square), of_q + Q @ middle, upper=False, left=False), of_rest], -1)


def _qr_shapes(a: Description, mode: str) -> list[Shape]:
    *batch, rows, columns = a.shape
    inner = rows if mode == "complete" else min(rows, columns)
    return [(*batch, rows, inner), (*batch, inner, columns)]


_qr_factors = on_matrices(kernels.qr, "linalg_qr", _qr_shapes, extras=("R",))
_qr = factorisation("LinalgQr", lambda A, mode: _qr_factors(A, mode=mode), _qr_gradient)
reflectors = on_matrices(kernels.geqrf, "geqrf", lambda a: [a.shape, diagonal_shape(a)], extras=("tau",))
reflectors.gradient(no_gradient("geqrf"))


def qr(A: Tensor, mode: str = "reduced") -> Qr:
    """Return orthonormal columns and a triangle with ``Q @ R == A``. "complete" makes Q square, and "r" empty."""
    check_factorable("qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"qr: mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    Q, R = _qr(A, "reduced" if mode == "r" else mode)
    return Qr(A.new_empty(0) if mode == "r" else Q, R)


def reflected(op: str, A: Tensor, tau: Tensor, X: Tensor, transposed: bool = False) -> Tensor:
    """``Q @ X`` or ``Q.mH @ X``, where Q is the product of the Householder reflections in ``A`` and ``tau``."""
    check_factorable(op, A)
    if not tau.ndim or tau._shape[:-1] != A._shape[:-2] or tau._shape[-1] > min(A._shape[-2:]):
        raise RuntimeError(f"{op}: tau of shape {tau._shape} does not fit reflections of shape {A._shape}")
    check_same_dtype(op, A, tau)
    # All the reflections together are I - V @ T @ V.mH, with a triangular T.
    count = tau._shape[-1]
    V = A[..., :count].tril(-1) + identity(A, A._shape[-2], count)
    T = solve_triangular(tau.unsqueeze(-1) * (adjoint(V) @ V), tau.diag_embed(), upper=True, unitriangular=True)
    return X - V @ ((adjoint(T) if transposed else T) @ (adjoint(V) @ X))


def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """Return the first columns of the product of the Householder reflections that ``geqrf`` gives."""
    check_factorable("householder_product", A)
    if A._shape[-2] < A._shape[-1]:
        raise RuntimeError(f"householder_product: needs at least as many rows as columns, got shape {A._shape}")
    return reflected("householder_product", A, tau, identity(A, *A._shape[-2:]))


def _counts(grad: Tensor) -> bool:
    """A gradient of zeros is left out, since dividing it by a singular value of zero would give NaN."""
    return grad.requires_grad or not surely(grad == 0)


def _svd_gradient(of_u: Any, of_s: Tensor | None, of_vh: Any, U: Tensor, S: Tensor, Vh: Tensor) -> Tensor:
    k = S._shape[-1]  # further vectors are arbitrary, and as in PyTorch their gradients are dropped
    U, Vh, by_row, by_column = U[..., :k], Vh[..., :k, :], S.unsqueeze(-1), S.unsqueeze(-2)
    if of_u is None and of_vh is None:
        return (U * _or_zeros(of_s, S).unsqueeze(-2)) @ Vh
    of_u, of_vh = _or_zeros(of_u, U)[..., :k], _or_zeros(of_vh, Vh)[..., :k, :]
    turn_u, turn_v = adjoint(U) @ of_u, Vh @ adjoint(of_vh)
    middle = _over_gaps((turn_u - adjoint(turn_u)) * by_column + by_row * (turn_v - adjoint(turn_v)), S * S)
    on_diagonal = _or_zeros(of_s, S)
    if U._dtype.is_complex:
        phase = diagonal_of(turn_u).imag
        _check_phase("svd", (phase + diagonal_of(turn_v).imag) / (1 + phase.abs()))
        on_diagonal = on_diagonal + 1j * phase / S
    gradient = U @ (middle + on_diagonal.diag_embed()) @ Vh
    if U._shape[-2] > k and _counts(of_u):
        gradient = gradient + ((of_u - U @ turn_u) / by_column) @ Vh
    if Vh._shape[-1] > k and _counts(of_vh):
        gradient = gradient + U @ ((of_vh - adjoint(turn_v) @ Vh) / by_row)
    return gradient


def _real_values(a: Description) -> Result:
    return Result(diagonal_shape(a), a.dtype.to_real())


def _svd_results(a: Description, full: bool) -> list[Any]:
    *batch, rows, columns = a.shape
    least = min(rows, columns)
    return [(*batch, rows, rows if full else least), _real_values(a), (*batch, columns if full else least, columns)]


_svd_factors = on_matrices(kernels.svd, "linalg_svd", _svd_results, extras=("S", "Vh"))
_svdvals = on_matrices(kernels.svdvals, "linalg_svdvals", _real_values)
_svd = factorisation("LinalgSvd", lambda A, full: _svd_factors(A, full=full), _svd_gradient)


def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> Svd:
    """Return ``U``, the descending singular values, and ``Vh``. ``driver`` is a hint that has no effect."""
    check_factorable("svd", A)
    return Svd(*_svd(A, bool(full_matrices)))


def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """Return the singular values, in descending order. ``driver`` is only a hint."""
    check_factorable("svdvals", A)
    return _svd(A, False)[1] if _is_tracked(A) else _svdvals(A)


def _eigh_gradient(of_values: Tensor | None, of_vectors: Tensor | None, values: Tensor, V: Tensor) -> Tensor:
    middle = _or_zeros(of_values, values).to(V._dtype).diag_embed()
    if of_vectors is not None:
        turn = adjoint(V) @ of_vectors
        if V._dtype.is_complex:
            _check_phase("eigh", diagonal_of(turn).imag)
        middle = middle + _over_gaps((turn - adjoint(turn)) / 2, values)
    return V @ middle @ adjoint(V)


def _eig_gradient(of_values: Tensor | None, of_vectors: Tensor | None, values: Tensor, V: Tensor) -> Tensor:
    middle = _or_zeros(of_values, values).diag_embed()
    if of_vectors is not None:
        along = (V.conj() * of_vectors).sum(-2, True)  # the vectors keep their length, so this part does nothing
        _check_phase("eig", along.imag)
        middle = middle + _over_gaps(adjoint(V) @ (of_vectors - V * along.real), values.conj())
    return solve_ex(adjoint(V), middle @ adjoint(V)).result


def _eig_results(a: Description) -> list[Result]:
    return [Result(shape, a.dtype.to_complex()) for shape in (diagonal_shape(a), a.shape)]


_eigh_pairs = on_matrices(kernels.eigh, "linalg_eigh", lambda a: [_real_values(a), a.shape], extras=("vectors",))
_eigh = factorisation("LinalgEigh", _eigh_pairs, _eigh_gradient)
_eig = factorisation(
    "LinalgEig", on_matrices(kernels.eig, "linalg_eig", _eig_results, extras=("vectors",)), _eig_gradient
)
_eigvalsh = on_matrices(kernels.eigvalsh, "linalg_eigvalsh", _real_values)


def _lower_holds_values(op: str, A: Tensor, UPLO: str) -> Tensor:
    check_factorable(op, A, square=True)
    if UPLO not in ("L", "U", "l", "u"):
        raise RuntimeError(f"{op}: UPLO must be 'L' or 'U', got {UPLO!r}")
    return A if UPLO in "Ll" else adjoint(A)


def eigh(A: Tensor, UPLO: str = "L") -> Eigh:
    """Return the ascending eigenvalues of a Hermitian matrix and their vectors, from its lower or upper triangle."""
    return Eigh(*_eigh(_lower_holds_values("eigh", A, UPLO)))


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """Return the eigenvalues of ``eigh``."""
    A = _lower_holds_values("eigvalsh", A, UPLO)
    return _eigh(A)[0] if _is_tracked(A) else _eigvalsh(A)


def eig(A: Tensor) -> Eig:
    """Return the complex eigenvalues of a square matrix, in no set order, and their unit vectors."""
    check_factorable("eig", A, square=True)
    return Eig(*_eig(A))


def eigvals(A: Tensor) -> Tensor:
    """Return the eigenvalues of ``eig``."""
    return eig(A).eigenvalues

"""Functions of matrices and vectors: determinants, least squares, powers and products."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from ... import _dtypes, _shapes
from ..._core.description import Description
from ..._core.tensor import Tensor
from ..._dispatch import Operand, Primitive, Result, check_kind
from ..._dispatch.families import Batch
from ...backends import _kernels
from ...backends._backend import Array, Backend
from ...backends._kernels import linalg as kernels
from ...backends._kernels.elementwise import conj
from .._checks import check_same_dtype, fails
from .._einsum import contracted, unnamed
from .._joining import cat, stack
from .._return_types import result_type
from .common import adjoint, check_factorable, check_matrices, diagonal_shape, factorisation, identity, on_matrices
from .solvers import are_vectors, inv, inv_ex
from .spectra import eigvalsh, svd, svdvals

Slogdet: Any = result_type("linalg_slogdet", "sign", "logabsdet")
Lstsq: Any = result_type("linalg_lstsq", "solution", "residuals", "rank", "singular_values")


def _det_gradient(grad: Tensor, a: Tensor, result: Tensor) -> Tensor:
    """The cofactors. Those of a singular matrix, which has no inverse, come from its singular values."""
    if a._shape[-1] == 1:
        return grad[..., None, None]
    singular, unit = result == 0, identity(a, a._shape[-1])
    cofactors = result[..., None, None] * inv_ex(unit.where(singular[..., None, None], a)).inverse.mT
    if fails(~singular):
        U, S, Vh = svd(a[singular])
        others = S.unsqueeze(-2).masked_fill(unit != 0, 1).prod(-1) * (_det(U) * _det(Vh)).unsqueeze(-1)
        cofactors[singular] = (U.conj() * others.unsqueeze(-2)) @ Vh.conj()
    return grad[..., None, None] * cofactors.conj()


def _slogdet_gradient(of_sign: Tensor | None, of_log: Tensor | None, sign: Tensor, log: Tensor, A: Tensor) -> Tensor:
    scale = log.new_zeros(log._shape) if of_log is None else of_log
    if of_sign is not None and A._dtype.is_complex:
        scale = scale + 1j * (sign.conj() * of_sign).imag
    return scale[..., None, None] * adjoint(inv_ex(A).inverse)


_det = on_matrices(kernels.det, "linalg_det", lambda a: a.shape[:-2])
_det.gradients(_det_gradient)
_sign_and_log = on_matrices(
    kernels.slogdet,
    "linalg_slogdet",
    lambda a: [a.shape[:-2], Result(a.shape[:-2], a.dtype.to_real())],
    extras=("log",),
)
_slogdet = factorisation("LinalgSlogdet", _sign_and_log, _slogdet_gradient, True)


def det(A: Tensor) -> Tensor:
    """Return the determinant."""
    check_factorable("det", A, square=True)
    return _det(A)


def slogdet(A: Tensor) -> Slogdet:
    """Return the determinant's sign, and the logarithm of its absolute value."""
    check_factorable("slogdet", A, square=True)
    return Slogdet(*_slogdet(A))


def _tolerances(op: str, A: Tensor, atol: Operand | None, rtol: Operand | None) -> list[Tensor]:
    """Both as tensors with a last dimension of size 1. A positive ``atol`` turns the default ``rtol`` off."""

    def column(value: Operand) -> Tensor:
        tolerance = value.detach() if isinstance(value, Tensor) else A.new_tensor(value, dtype=A._dtype.to_real())
        if tolerance._dtype.is_complex:
            raise RuntimeError(f"{op}: tolerances must be real, got {tolerance._dtype}")
        _shapes.broadcast(op, tolerance._shape, A._shape[:-2])
        return tolerance.to(A.device, A._dtype.to_real()).unsqueeze(-1)

    absolute = column(0 if atol is None else atol)
    default = _dtypes.finfo(A._dtype).eps * max(A._shape[-2:])
    return [absolute, column(default).masked_fill(absolute > 0, 0) if rtol is None else column(rtol)]


def matrix_rank(
    A: Tensor,
    tol: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    """Return how many singular values exceed both ``atol`` and ``rtol`` times the largest. ``tol`` is an ``atol``."""
    check_factorable("matrix_rank", A, square=hermitian)
    atol, rtol = _tolerances("matrix_rank", A, *((atol, rtol) if tol is None else (tol, 0)))
    S = eigvalsh(A.detach()).abs().sort(-1, True).values if hermitian else svdvals(A.detach())
    return (atol.maximum(rtol * S[..., :1]) < S).sum(-1)


def _pseudoinverse(backend: Backend, a: Array, *, atol: Array, rtol: Array, hermitian: bool) -> Any:
    xp = backend.xp
    u, s, vh = kernels.svd(backend, kernels.mirrored(backend, a) if hermitian else a, full=False)
    kept = s > xp.maximum(atol, rtol * s[..., : min(1, s.shape[-1])])
    return conj(backend, _kernels.matmul(backend, u * xp.where(kept, 1 / s, 0.0)[..., None, :], vh).mT), s, kept


def _pinv_results(a: Description) -> list[Any]:
    values = diagonal_shape(a)
    return [(*a.shape[:-2], *a.shape[:-3:-1]), Result(values, a.dtype.to_real()), Result(values, _dtypes.bool_)]


def _pinv_samples(op: Primitive, batch: Batch, a: Tensor, *, atol: Tensor, rtol: Tensor, hermitian: bool) -> Any:
    atol, rtol = batch.aligned(atol, a.ndim - 1), batch.aligned(rtol, a.ndim - 1)
    return op(batch.stacked(a), atol=atol, rtol=rtol, hermitian=hermitian)


_pinv = Primitive(
    _pseudoinverse,
    "linalg_pinv",
    results=_pinv_results,
    batching=_pinv_samples,
    tensors=("atol", "rtol"),
    extras=("singular_values", "kept"),
)


def _pinv_gradient(grad: Tensor, a: Tensor, result: Tensor) -> Tensor:
    if a._shape[-2] > a._shape[-1]:  # so that every square product below is the small one
        return _pinv_gradient(grad.mT, a.mT, result.mT).mT
    back, turned = adjoint(result), adjoint(grad)
    off_rows = back @ result @ (turned - (turned @ result) @ a)
    off_columns = turned @ result - (a @ result) @ (turned @ result)
    return (off_columns - back @ grad) @ back + off_rows


_pinv.gradients(_pinv_gradient)


def pinv(
    A: Tensor,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    """Return the pseudoinverse, without the singular values that ``matrix_rank`` ignores. ``rcond`` is an ``rtol``."""
    check_factorable("pinv", A, square=hermitian)
    atol, rtol = _tolerances("pinv", A, atol, rtol if rcond is None else rcond)
    return _pinv(A, atol=atol, rtol=rtol, hermitian=hermitian)[0]


def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Lstsq:
    """Return the shortest ``X`` that brings ``A @ X`` closest to ``B``.

    ``driver`` decides which of the other results are filled in, as in PyTorch. "gels" takes the rank to be full.
    """
    check_factorable("lstsq", A)
    driver = (driver or "gelsy").lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"lstsq: driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', got {driver!r}")
    vectors, (rows, columns) = are_vectors(A, B), A._shape[-2:]
    if not 0 <= A.ndim - B.ndim <= 1 or (B := B.unsqueeze(-1) if vectors else B)._shape[-2] != rows:
        raise RuntimeError(f"lstsq: shapes {A._shape} of A and {B._shape} of B do not fit the equation A @ X = B")
    if rcond is not None and rcond < 0:  # LAPACK's way to ask for machine precision
        rcond = _dtypes.finfo(A._dtype).eps
    atol, rtol = _tolerances("lstsq", A, None, 0 if driver == "gels" else rcond)
    inverse, S, kept = _pinv(A, atol=atol, rtol=rtol, hermitian=False)
    X = inverse @ B
    X = X + inverse @ (B - A @ X)  # removes most of the rounding that an explicit inverse brings
    residuals = X.real.flatten()[:0].clone()  # empty, but on the tape as in PyTorch
    if rows > columns and (driver == "gels" or (driver != "gelsy" and kept.all())):
        residuals = (A @ X - B).abs().square().sum(-2)
    rank = S.new_empty(0, dtype=_dtypes.int64) if driver == "gels" else kept.sum(-1)
    S = S if driver in ("gelsd", "gelss") else S.new_empty(0)
    return Lstsq(X.squeeze(-1) if vectors else X, residuals, rank, S)


def matrix_power(A: Tensor, n: int) -> Tensor:
    """Return a square matrix to an integer power."""
    check_matrices("matrix_power", A, square=True)
    n, factors = operator.index(n), []
    if not n:  # on the tape of A, as in PyTorch
        return identity(A, A._shape[-1]).where(A.new_ones((), dtype=_dtypes.bool_), A).contiguous()
    A = inv(A) if n < 0 else A.clone()
    for bit in range(n.bit_length()):
        A = A @ A if bit else A
        factors += [A] * (abs(n) >> bit & 1)
    return functools.reduce(operator.matmul, factors).contiguous()


def _matrix_exp_gradient(grad: Tensor, a: Tensor) -> Tensor:
    """The derivative in a direction is a corner of the exponential of a matrix twice the size."""
    size, back = a._shape[-1], adjoint(a)
    scale = grad.detach().abs().amax((-2, -1), True)  # or a large gradient would decide the number of squarings
    scale = scale.masked_fill(scale == 0, 1)
    doubled = cat([cat([back, grad / scale], -1), cat([back.new_zeros(back._shape), back], -1)], -2)
    return _matrix_exp(doubled)[..., :size, size:] * scale


_matrix_exp = on_matrices(kernels.matrix_exp, "linalg_matrix_exp", lambda a: a.shape)
_matrix_exp.gradients(_matrix_exp_gradient)


def matrix_exp(A: Tensor) -> Tensor:
    """Return the exponential of a square matrix."""
    check_matrices("matrix_exp", A, square=True)
    check_kind("matrix_exp", A._dtype, "fc")
    return A.exp() if A._shape[-1] < 2 else _matrix_exp(A)


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """Return the product of matrices, taken in a cheap order. The first and the last may be vectors."""
    ranks = [x.ndim for x in tensors]
    if len(ranks) < 2 or not {ranks[0], ranks[-1]} <= {1, 2} or not set(ranks[1:-1]) <= {2}:
        raise RuntimeError(f"multi_dot: needs two matrices or more, with vectors only at the ends; got ranks {ranks}")
    for a, b in itertools.pairwise(tensors):
        if a._shape[-1] != b._shape[0] or a._dtype is not b._dtype:
            raise RuntimeError(f"multi_dot: {a._describe()} and {b._describe()} cannot be multiplied")
    labels = unnamed(len(ranks) + 1)
    terms = [labels[at : at + 2] for at in range(len(ranks))]
    terms[0], terms[-1] = terms[0][-ranks[0] :], terms[-1][: ranks[-1]]
    return contracted(tensors, terms, terms[0][:-1] + terms[-1][1:])


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """Return the cross product of the 3-vectors along ``dim``. Other dimensions broadcast."""
    dim = _shapes.wrap_dim("cross", dim, input.ndim)
    if input.ndim != other.ndim or not input._shape[dim : dim + 1] == other._shape[dim : dim + 1] == (3,):
        raise RuntimeError(f"cross: shapes {input._shape} and {other._shape} need one rank, and size 3 at {dim}")
    check_same_dtype("cross", input, other)
    a, b = input.unbind(dim), other.unbind(dim)
    return stack([a[at - 2] * b[at - 1] - a[at - 1] * b[at - 2] for at in range(3)], dim)


def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """Return the sum of ``x.conj() * y`` along ``dim``."""
    check_kind("vecdot", x._dtype, "fc")
    check_same_dtype("vecdot", x, y)
    return (x.conj() * y).sum(dim)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Return a view of a diagonal of each matrix."""
    return A.diagonal(offset, dim1, dim2)


def vander(x: Tensor, N: int | None = None) -> Tensor:
    """Return the powers from 0 to ``N - 1`` of each element, along a new last dimension."""
    check_kind("vander", x._dtype, "uifc")
    x = x.reshape(*x._shape or (1,), 1)
    count = x._shape[-2] if N is None else N
    if count < 2:
        raise RuntimeError(f"vander: N must be greater than 1, got {count}")
    powers = x.expand(*x._shape[:-1], count - 1).cumprod(-1)
    return cat([powers.new_ones(x._shape), powers], -1)

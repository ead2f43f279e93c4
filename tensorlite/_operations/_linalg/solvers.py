"""Linear systems, and the triangular factorisations that solve them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ... import _dtypes, _shapes
from ..._core.description import Description
from ..._core.tensor import Tensor
from ..._dispatch import Result
from ...backends._backend import Array, Backend
from ...backends._kernels import linalg as kernels
from ...backends._kernels.elementwise import conj
from .._checks import check_same_dtype, require
from .._common import no_gradient
from .._joining import cat
from .._return_types import result_type
from .common import (
    adjoint,
    check_factorable,
    check_info,
    check_matrices,
    diagonal_shape,
    hermitian_from_lower,
    identity,
    info_for,
    on_matrices,
)

SolveEx: Any = result_type("linalg_solve_ex", "result", "info")
InvEx: Any = result_type("linalg_inv_ex", "inverse", "info")
CholeskyEx: Any = result_type("linalg_cholesky_ex", "L", "info")
LuFactor: Any = result_type("linalg_lu_factor", "LU", "pivots")
LuFactorEx: Any = result_type("linalg_lu_factor_ex", "LU", "pivots", "info")
Lu: Any = result_type("linalg_lu", "P", "L", "U")
LdlFactor: Any = result_type("linalg_ldl_factor", "LD", "pivots")
LdlFactorEx: Any = result_type("linalg_ldl_factor_ex", "LD", "pivots", "info")

SINGULAR = "the input matrix is singular: diagonal element {} of its triangular factor is zero"


def _check_system(op: str, A: Tensor, B: Tensor, left: bool = True) -> _shapes.Shape:
    """Check ``A @ X == B``, or ``X @ A == B``, and return its batch shape."""
    check_factorable(op, A, square=True)
    if B.ndim < 2 or B._shape[-2 if left else -1] != A._shape[-1]:
        equation = "A @ X = B" if left else "X @ A = B"
        raise RuntimeError(f"{op}: shapes {A._shape} of A and {B._shape} of B do not fit the equation {equation}")
    check_same_dtype(op, A, B)
    return _shapes.broadcast(op, A._shape[:-2], B._shape[:-2])


def _solved(op: str, solver: Callable[[Tensor, Tensor], Tensor], A: Tensor, B: Tensor, left: bool = True) -> Tensor:
    """Call ``solver`` with equal batch shapes. Systems that share a matrix become further columns of one system."""
    batch = _check_system(op, A, B, left)
    if not left:
        return _solved(op, solver, A.mT, B.mT).mT.contiguous()
    if A._shape[:-2] == B._shape[:-2]:
        return solver(A, B)
    A = A.view((1,) * (len(batch) + 2 - A.ndim) + A._shape)
    shared = [dim for dim in range(len(batch)) if A._shape[dim] == 1]
    ends = list(range(-len(shared), 0))
    columns = B.expand(*batch, -1, -1).movedim(shared, ends)
    X = solver(A.squeeze(shared), columns.flatten(-len(shared) - 1))
    return X.reshape(columns._shape).movedim(ends, shared).contiguous()


_solve = on_matrices(kernels.solve, "linalg_solve", lambda a, b: [b.shape, info_for(a)], extras=("info",))
_triangular = on_matrices(kernels.solve_triangular, "linalg_solve_triangular", lambda b: b.shape)


def _solve_gradients(grad: Tensor, a: Tensor, result: Tensor) -> tuple[Tensor, Tensor]:
    of_b = _solve(adjoint(a), grad)[0]
    return -of_b @ adjoint(result), of_b


def _triangular_gradient_of_b(grad: Tensor, a: Tensor, upper: bool, unit: bool) -> Tensor:
    return _triangular(adjoint(a), grad, upper=not upper, unit=unit)


def _triangular_gradient_of_a(grad: Tensor, a: Tensor, result: Tensor, upper: bool, unit: bool) -> Tensor:
    whole = -_triangular_gradient_of_b(grad, a, upper, unit) @ adjoint(result)
    return whole.triu(int(unit)) if upper else whole.tril(-int(unit))


_solve.gradient(_solve_gradients)
_triangular.gradients(_triangular_gradient_of_a, _triangular_gradient_of_b)


def are_vectors(A: Tensor, B: Tensor) -> bool:
    """Whether the right-hand side ``B`` is one vector, or one for each matrix in ``A``."""
    return B.ndim == 1 or B._shape == A._shape[:-1]


def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> SolveEx:
    """Like ``solve``, but report a singular matrix in ``info``."""
    vectors, infos = are_vectors(A, B), []
    if vectors and not left:
        raise RuntimeError("solve: with left=False, B must be a matrix. Use B.unsqueeze(-2).")

    def solver(A: Tensor, B: Tensor) -> Tensor:
        X, info = _solve(A, B)
        infos.append(info)
        return X

    X = _solved("solve", solver, A, B.unsqueeze(-1) if vectors else B, left)
    info = infos[0].reshape(A._shape[:-2])
    if check_errors:
        check_info("solve", info, SINGULAR)
    return SolveEx(X.squeeze(-1) if vectors else X, info)


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """Return the ``X`` with ``A @ X == B``, or with ``X @ A == B`` if not ``left``."""
    return solve_ex(A, B, left=left, check_errors=True).result


def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """Like ``solve``, reading one triangle of ``A``. With ``unitriangular``, its diagonal counts as ones."""
    options = {"upper": bool(upper) == bool(left), "unit": bool(unitriangular)}
    return _solved("solve_triangular", lambda A, B: _triangular(A, B, **options), A, B, left)


def _inverted(backend: Backend, a: Array) -> Any:
    return kernels.solve(backend, a, backend.xp.broadcast_to(backend.xp.eye(a.shape[-1], dtype=a.dtype), a.shape))


_inverse = on_matrices(_inverted, "linalg_inv", lambda a: [a.shape, info_for(a)], extras=("info",))
_inverse.gradients(lambda grad, result: -adjoint(result) @ grad @ adjoint(result))


def inv_ex(A: Tensor, *, check_errors: bool = False) -> InvEx:
    """Like ``inv``, but report a singular matrix in ``info``."""
    check_factorable("inv", A, square=True)
    result = InvEx(*_inverse(A))
    if check_errors:
        check_info("inv", result.info, SINGULAR)
    return result


def inv(A: Tensor) -> Tensor:
    """Return the inverse of a square matrix."""
    return inv_ex(A, check_errors=True).inverse


def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """Return the inverse under ``tensordot`` over ``ind`` dimensions."""
    size = math.prod(A._shape[:ind])
    if ind <= 0 or size != math.prod(A._shape[ind:]):
        raise RuntimeError(f"tensorinv: ind={ind} must be positive, and split shape {A._shape} into equal products")
    return inv(A.reshape(size, size)).reshape(A._shape[ind:] + A._shape[:ind])


def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """Return the ``X`` with ``tensordot(A, X, X.ndim) == B``, after moving ``dims`` of ``A`` to the end."""
    A = A.movedim(tuple(dims), tuple(range(-len(dims), 0))) if dims else A
    shape, size = A._shape[B.ndim :], B.numel()
    if not math.prod(shape) == math.prod(A._shape[: B.ndim]) == size:
        raise RuntimeError(f"tensorsolve: shapes {A._shape} of A and {B._shape} of B do not make a square system")
    return solve(A.reshape(size, size), B.reshape(size)).reshape(shape)


def _cholesky_gradient(grad: Tensor, result: Tensor) -> Tensor:
    upper = adjoint(result)
    middle = hermitian_from_lower(upper @ grad) / 2
    return solve_triangular(result, solve_triangular(upper, middle, upper=True), upper=False, left=False)


_cholesky = on_matrices(kernels.cholesky, "linalg_cholesky", lambda a: [a.shape, info_for(a)], extras=("info",))
_cholesky.gradients(_cholesky_gradient)


def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> CholeskyEx:
    """Like ``cholesky``, but report a matrix that is not positive-definite in ``info``."""
    check_factorable("cholesky", A, square=True)
    L, info = _cholesky(A.mT if upper else A)
    if check_errors:
        check_info("cholesky", info, "the input is not positive-definite: its leading minor of order {} is not")
    return CholeskyEx(L.mT.contiguous() if upper else L, info)


def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """Return the lower triangular ``L`` with ``L @ L.mH == A``, or its adjoint. It reads that triangle of ``A``."""
    return cholesky_ex(A, upper=upper, check_errors=True).L


def _solved_by_halves(backend: Backend, lower: Array, b: Array) -> Array:
    half = kernels.solve_triangular(backend, lower, b, upper=False, unit=False)
    return kernels.solve_triangular(backend, conj(backend, lower.mT), half, upper=True, unit=False)


def _cholesky_solve_gradients(grad: Tensor, lower: Tensor, result: Tensor) -> tuple[Tensor, Tensor]:
    """As in PyTorch, the factor's gradient is that of solving with ``L @ L.mH``, and so is not triangular."""
    of_b = _cholesky_solve(lower, grad)
    of_product = -of_b @ adjoint(result)
    return (of_product + adjoint(of_product)) @ lower, of_b


_cholesky_solve = on_matrices(_solved_by_halves, "cholesky_solve", lambda b: b.shape)
_cholesky_solve.gradient(_cholesky_solve_gradients)


def solve_with_cholesky(factor: Tensor, B: Tensor, upper: bool) -> Tensor:
    check_matrices("cholesky_solve", factor)
    return _solved("cholesky_solve", _cholesky_solve, adjoint(factor) if upper else factor, B)


def _with_pivots(a: Description) -> list[Any]:
    return [a.shape, Result(diagonal_shape(a), _dtypes.int32), info_for(a)]


_lu = on_matrices(kernels.lu_factor, "linalg_lu_factor", _with_pivots, extras=("pivots", "info"))
_row_order = on_matrices(
    kernels.row_order, "lu_row_order", lambda pivots, rows: Result((*pivots.shape[:-1], rows), _dtypes.int64)
)


def _rows(B: Tensor, order: Tensor) -> Tensor:
    shape = _shapes.broadcast("lu_solve", B._shape, (*order._shape, 1))
    return B.expand(shape).gather(-2, order.unsqueeze(-1).expand(shape))


def _lu_gradient(grad: Tensor, result: Tensor, pivots: Tensor) -> Tensor:
    def through_lower(X: Tensor) -> Tensor:
        return solve_triangular(square, X, upper=True, unitriangular=True)

    def through_upper(X: Tensor) -> Tensor:
        return solve_triangular(square, X, upper=False, left=False)

    # Past the leading square, a wide matrix's U and a tall one's L are solutions of triangular systems.
    k = pivots._shape[-1]
    square, head = adjoint(result[..., :k, :k]), grad[..., :k, :k]
    right, below = through_lower(grad[..., :k, k:]), through_upper(grad[..., k:, :k])
    of_lower = (head - right @ adjoint(result[..., :k, k:])).tril(-1)
    of_upper = (head - adjoint(result[..., k:, :k]) @ below).triu()
    middle = (of_lower + square.triu(1) @ of_lower).tril(-1) + (of_upper @ square.tril()).triu()
    head = through_upper(through_lower(middle))
    swapped = cat([head, below], -2) if below._shape[-2] else cat([head, right], -1)
    return _rows(swapped, _row_order(pivots, rows=result._shape[-2]).argsort())


_lu.gradients(_lu_gradient)


def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> LuFactorEx:
    """Like ``lu_factor``, but report a singular matrix in ``info``."""
    check_factorable("lu_factor", A)
    if not pivot:
        raise NotImplementedError("lu_factor: LU without pivoting is not implemented")
    result = LuFactorEx(*_lu(A))
    if check_errors:
        check_info("lu_factor", result.info, SINGULAR)
    return result


def lu_factor(A: Tensor, *, pivot: bool = True) -> LuFactor:
    """Return both triangular factors in one matrix, and the row swaps counted from 1, for ``lu_solve``."""
    return LuFactor(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


def _checked_order(op: str, LU: Tensor, pivots: Tensor) -> Tensor:
    shape, rows = (*LU._shape[:-2], min(LU._shape[-2:])), LU._shape[-2]
    require(
        pivots._dtype is _dtypes.int32 and pivots._shape == shape and (pivots >= 1) & (pivots <= rows),
        f"{op}: pivots must be int32 of shape {shape}, from 1 to {rows}, as lu_factor gives them",
    )
    return _row_order(pivots, rows=rows)


def unpack_lu(LU: Tensor, pivots: Tensor, with_data: bool = True, with_pivots: bool = True) -> Lu:
    check_matrices("lu_unpack", LU)
    rows, k = LU._shape[-2], min(LU._shape[-2:])
    P, L, U = (LU.new_empty(0) for _ in range(3))
    if with_pivots:
        P = identity(LU, rows)[_checked_order("lu_unpack", LU, pivots).argsort()]
    if with_data:
        L, U = LU[..., :k].tril(-1) + identity(LU, rows, k), LU[..., :k, :].triu()
    return Lu(P, L, U)


def lu(A: Tensor, *, pivot: bool = True) -> Lu:
    """Return a permutation matrix and two triangular ones, with ``P @ L @ U == A``."""
    return unpack_lu(*lu_factor_ex(A, pivot=pivot)[:2])


def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """Like ``solve``, with the result of ``lu_factor``. With ``adjoint``, the system's matrix is ``A.mH``."""
    _check_system("lu_solve", LU, B, left)
    order = _checked_order("lu_solve", LU, pivots)
    LU, B = LU.conj() if adjoint else LU, B if left else B.mT
    if bool(left) != bool(adjoint):
        X = solve_triangular(LU, solve_triangular(LU, _rows(B, order), upper=False, unitriangular=True), upper=True)
    else:
        X = solve_triangular(LU.mT, solve_triangular(LU.mT, B, upper=False), upper=True, unitriangular=True)
        X = _rows(X, order.argsort())
    return X if left else X.mT.contiguous()


_ldl = on_matrices(kernels.ldl_factor, "linalg_ldl_factor", _with_pivots, extras=("pivots", "info"))
_ldl.gradient(no_gradient("ldl_factor"))
_ldl_solve = on_matrices(kernels.ldl_solve, "linalg_ldl_solve", lambda b: b.shape, tensors=("pivots",))
_ldl_solve.gradient(no_gradient("ldl_solve"))


def ldl_factor_ex(A: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> LdlFactorEx:
    """Like ``ldl_factor``, but report a singular matrix in ``info``."""
    check_factorable("ldl_factor", A, square=True)
    result = LdlFactorEx(*_ldl(A, hermitian=hermitian))
    if check_errors:
        check_info("ldl_factor", result.info, SINGULAR)
    return result


def ldl_factor(A: Tensor, *, hermitian: bool = False) -> LdlFactor:
    """Return LAPACK's packed factors of a symmetric or Hermitian matrix, for ``ldl_solve``. It has no gradient."""
    return LdlFactor(*ldl_factor_ex(A, hermitian=hermitian, check_errors=True)[:2])


def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    """Like ``solve``, with the result of ``ldl_factor``. It has no gradient."""
    batch, size = _check_system("ldl_solve", LD, B), LD._shape[-1]
    fits = pivots._dtype._is_integer and pivots._shape == LD._shape[:-1]
    # LAPACK trusts these as indices. Negative ones mark 2 by 2 blocks, and so must come in adjacent pairs.
    require(
        fits and ((pivots != 0) & (pivots <= size) & (pivots >= -size)).all() & _in_pairs(pivots < 0),
        f"ldl_solve: pivots must be integers of shape {LD._shape[:-1]}, as ldl_factor gives them",
    )
    LD, B, pivots = LD.expand(*batch, -1, -1), B.expand(*batch, -1, -1), pivots.int().expand(*batch, -1)
    return _ldl_solve(LD, B, pivots=pivots, hermitian=hermitian)


def _in_pairs(marked: Tensor) -> Tensor:
    return ((marked.cumsum(-1) % 2 == 0) | marked).all() & (marked.sum(-1) % 2 == 0).all()

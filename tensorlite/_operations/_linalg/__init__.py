"""Linear algebra. ``tensorlite.linalg`` publishes the modules here; this one has the older functions and methods."""

from __future__ import annotations

import math
from typing import Any

from ..._core.generator import follows_pytorch
from ..._core.tensor import Tensor
from ..._dispatch.publishing import export, function
from .._random.samplers import normal
from .._return_types import result_type
from . import functions, norms, solvers, spectra
from .common import adjoint, check_factorable, check_info, check_matrices, diagonal_of, identity

Svd: Any = result_type("svd", "U", "S", "V")
Geqrf: Any = result_type("geqrf", "a", "tau")
TriangularSolve: Any = result_type("triangular_solve", "solution", "cloned_coefficient")


@export()
def inverse(input: Tensor) -> Tensor:
    """Return the inverse of a square matrix."""
    return solvers.inv(input)


@export(out=False)
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """Return the pseudoinverse, without the singular values below ``rcond`` times the largest."""
    return functions.pinv(input, rcond)


@export(out=False)
def det(input: Tensor) -> Tensor:
    """Return the determinant."""
    return functions.det(input)


@export()
def slogdet(input: Tensor) -> Any:
    """Return the determinant's ``sign`` and ``logabsdet``."""
    return functions.slogdet(input)


@export(out=False)
def logdet(input: Tensor) -> Tensor:
    """Return the logarithm of the determinant: NaN if that is negative."""
    sign, log = functions.slogdet(input)
    return sign.log() + log if sign._dtype.is_complex else log.masked_fill(sign < 0, math.nan)


@export()
def matrix_power(input: Tensor, n: int) -> Tensor:
    """Return a square matrix to an integer power."""
    return functions.matrix_power(input, n)


@export(out=False)
def matrix_exp(input: Tensor) -> Tensor:
    """Return the exponential of a square matrix."""
    return functions.matrix_exp(input)


@function()
def chain_matmul(*matrices: Tensor) -> Tensor:
    """Return the product of matrices, taken in a cheap order."""
    if {x.ndim for x in matrices} != {2}:
        raise RuntimeError(f"chain_matmul: needs one or more matrices, got shapes {[x._shape for x in matrices]}")
    return functions.multi_dot(matrices) if len(matrices) > 1 else matrices[0].clone()


@export()
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """Return the cross product along ``dim``, by default the first dimension of size 3."""
    if dim is None and 3 not in input._shape:
        raise RuntimeError(f"cross: needs a dimension of size 3, got shape {input._shape}")
    return functions.cross(input, other, dim=input._shape.index(3) if dim is None else dim)


@export()
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> Any:
    """Return ``U``, ``S`` and ``V``, the adjoint of what ``linalg.svd`` gives. Without ``compute_uv`` both are zero."""
    if compute_uv:
        U, S, Vh = spectra.svd(input, not some)
        return Svd(U, S, adjoint(Vh).contiguous())
    S = spectra.svdvals(input)
    U, V = (input.new_zeros(*input._shape[:-2], size, size) for size in input._shape[-2:])
    return Svd(U, S, V)


@export()
def qr(input: Tensor, some: bool = True) -> Any:
    """Return ``Q`` and ``R``. Without ``some``, Q is square."""
    return spectra.qr(input, "reduced" if some else "complete")


@export()
def geqrf(input: Tensor) -> Any:
    """Return QR as LAPACK packs it: R with the Householder vectors below it, and their scales. It has no gradient."""
    check_factorable("geqrf", input)
    return Geqrf(*spectra.reflectors(input))


@export()
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """Return the Q of what ``geqrf`` gives."""
    return spectra.householder_product(input, input2)


@export()
def ormqr(input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """Multiply ``input3``, on the left or the right, by the square Q of what ``geqrf`` gives, or by its adjoint."""
    check_matrices("ormqr", input3)
    if input3._shape[:-2] != input._shape[:-2]:
        raise RuntimeError(f"ormqr: shapes {input._shape} and {input3._shape} need equal batch dimensions")
    if left:
        return spectra.reflected("ormqr", input, input2, input3, transpose).contiguous()
    return adjoint(spectra.reflected("ormqr", input, input2, adjoint(input3), not transpose)).contiguous()


@export()
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """Return the lower triangular ``L`` with ``L @ L.mH == input``, or its adjoint."""
    return solvers.cholesky(input, upper=upper)


@export()
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """Return the ``X`` with ``A @ X == input``, where ``input2`` is the Cholesky factor of ``A``."""
    return solvers.solve_with_cholesky(input2, input, upper)


@export()
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """Return the inverse of the matrix whose Cholesky factor is ``input``."""
    check_factorable("cholesky_inverse", input, square=True)
    zero = diagonal_of(input) == 0
    check_info("cholesky_inverse", zero.any(-1) * ((zero.cumsum(-1) == 0).sum(-1) + 1), solvers.SINGULAR)
    return solvers.solve_with_cholesky(input, identity(input, input._shape[-1]), upper)


@export()
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Any:
    """Return the ``solution`` of ``A @ X == input`` for a triangular ``A`` or its transpose, and a copy of ``A``."""
    check_matrices("triangular_solve", A)
    X = solvers.solve_triangular(A.mT if transpose else A, input, upper=upper != transpose, unitriangular=unitriangular)
    return TriangularSolve(X, A.expand(*X._shape[:-2], -1, -1).clone().contiguous())


@export()
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> Any:
    """Return what ``linalg.lu_factor`` does, and with ``get_infos`` where each matrix is singular."""
    result = solvers.lu_factor_ex(A, pivot=pivot)
    return result if get_infos else solvers.LuFactor(*result[:2])


@export()
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """Return the ``X`` with ``A @ X == input``, from the result of ``lu(A)``."""
    return solvers.lu_solve(LU_data, LU_pivots, input)


@function()
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> Any:
    """Return ``P``, ``L`` and ``U`` from the result of ``lu``. Those not asked for are empty."""
    return solvers.unpack_lu(LU_data, LU_pivots, unpack_data, unpack_pivots)


@function(out=False)
def svd_lowrank(A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None) -> tuple[Tensor, ...]:
    """Estimate the leading ``q`` columns of ``svd(A - M)``, from random probes sharpened by ``niter`` iterations."""
    check_factorable("svd_lowrank", A)
    shift = None if M is None else M.expand(*M._shape[:-2], *A._shape[-2:])

    if A._shape[-2] < A._shape[-1] and follows_pytorch(None, A.device):  # which probes the shorter side
        V, S, U = svd_lowrank(adjoint(A), q, niter, None if shift is None else adjoint(shift))
        return U, S, V

    def times(X: Tensor, turned: bool = False) -> Tensor:  # A may be sparse, so A - M is never formed
        product = (adjoint(A) if turned else A) @ X
        return product if shift is None else product - (adjoint(shift) if turned else shift) @ X

    probes = normal(size=(A._shape[-1], 6 if q is None else q), dtype=A._dtype, device=A.device)
    basis = spectra.qr(times(probes)).Q
    for _ in range(2 if niter is None else niter):
        basis = spectra.qr(times(spectra.qr(times(basis, True)).Q)).Q
    V, S, Uh = spectra.svd(times(basis, True), False)
    return basis @ adjoint(Uh), S, V


@function(out=False)
def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> tuple[Tensor, ...]:
    """Return ``svd_lowrank`` of samples in rows, less their mean. The columns of ``V`` are the principal axes."""
    check_factorable("pca_lowrank", A)
    most = min(A._shape[-2:])
    if niter < 0 or (q is not None and not 0 <= q <= most):
        raise ValueError(f"pca_lowrank: needs 0 <= q <= {most} and niter >= 0, got q={q} and niter={niter}")
    return svd_lowrank(A - A.mean(-2, True) if center else A, min(6, most) if q is None else q, niter)

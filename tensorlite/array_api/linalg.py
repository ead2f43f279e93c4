"""The standard's linear algebra extension."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import _api as tl
from .. import _shapes, linalg
from .._core.tensor import Tensor
from .._dtypes import DType
from ._publish import Axes, public
from ._reductions import reduced, sum
from ._types import floating, promoted


def _of_matrices(name: str) -> Callable[[Tensor], Any]:
    def definition(x: Tensor, /) -> Any:
        return getattr(linalg, name)(floating(x))

    return public(definition, name)


det = _of_matrices("det")
eig = _of_matrices("eig")
eigh = _of_matrices("eigh")
eigvals = _of_matrices("eigvals")
eigvalsh = _of_matrices("eigvalsh")
inv = _of_matrices("inv")
slogdet = _of_matrices("slogdet")
svdvals = _of_matrices("svdvals")


@public
def cholesky(x: Tensor, /, *, upper: bool = False) -> Tensor:
    """Return the Cholesky factor of positive-definite matrices."""
    return linalg.cholesky(floating(x), upper=upper)


@public
def qr(x: Tensor, /, *, mode: str = "reduced") -> Any:
    """Return ``(Q, R)``. ``mode`` is ``"reduced"`` or ``"complete"``."""
    return linalg.qr(floating(x), mode)


@public
def svd(x: Tensor, /, *, full_matrices: bool = True) -> Any:
    """Return ``(U, S, Vh)``."""
    return linalg.svd(floating(x), full_matrices)


@public
def solve(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Solve ``x1 @ result = x2``. Only a 1-D ``x2`` is a vector."""
    a, b = map(floating, promoted("solve", x1, x2))
    if b.ndim > 1:  # with one axis fewer than ``a``, PyTorch might read it as a batch of vectors
        b = b[(None,) * (a.ndim - b.ndim)]
    return linalg.solve(a, b)


@public
def pinv(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """Return the pseudo-inverse, dropping singular values up to ``rtol`` times the largest."""
    return linalg.pinv(floating(x), rtol=rtol)


@public
def matrix_rank(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """Count the singular values above ``rtol`` times the largest."""
    return linalg.matrix_rank(floating(x), rtol=rtol)


@public
def matrix_power(x: Tensor, n: int, /) -> Tensor:
    """Raise square matrices to a whole power."""
    return linalg.matrix_power(x, n)


@public
def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """Return a norm of each matrix."""
    return linalg.matrix_norm(floating(x), ord, keepdim=keepdims)


@public
def vector_norm(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """Return the ``ord``-norm over ``axis``."""
    return reduced(linalg.vector_norm, floating(x), axis, keepdims, ord=ord)


@public
def matrix_transpose(x: Tensor, /) -> Tensor:
    """Swap the last two axes."""
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose: needs at least 2 axes, got shape {x._shape}")
    return x.mT


@public
def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    """Return a diagonal of each matrix."""
    return x.diagonal(offset, -2, -1)


@public
def trace(x: Tensor, /, *, offset: int = 0, dtype: DType | None = None) -> Tensor:
    """Return the sum of a diagonal of each matrix."""
    return sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


@public
def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Return ``x1 @ x2`` in their promoted dtype."""
    return tl.matmul(*promoted("matmul", x1, x2))


@public
def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Return the outer product of two vectors."""
    return tl.outer(*promoted("outer", x1, x2))


@public
def tensordot(x1: Tensor, x2: Tensor, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> Tensor:
    """Sum products over the last and first ``axes`` axes, or over two lists of axes."""
    a, b = promoted("tensordot", x1, x2)
    return tl.tensordot(a, b, axes)


def _vectors(op: str, x1: Tensor, x2: Tensor, axis: int) -> tuple[Tensor, Tensor, int]:
    """Two stacks of vectors with one dtype and one shape, and the axis of the vectors."""
    a, b = tl.broadcast_tensors(*promoted(op, x1, x2))
    axis = _shapes.wrap_dim(op, axis, a.ndim) - a.ndim
    if x1.size(axis) != x2.size(axis):
        raise ValueError(f"{op}: shapes {x1._shape} and {x2._shape} must have one size along axis {axis}")
    return a, b, axis


@public
def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """Return ``sum(conj(x1) * x2)`` along ``axis``."""
    a, b, axis = _vectors("vecdot", x1, x2, axis)
    return (a.conj() * b).sum(axis, dtype=a._dtype)


@public
def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """Return the cross products of 3-vectors along ``axis``."""
    a, b, axis = _vectors("cross", x1, x2, axis)
    return linalg.cross(a, b, dim=axis)

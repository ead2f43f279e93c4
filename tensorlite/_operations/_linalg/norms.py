"""Norms of vectors and matrices, condition numbers, and distances between sets of vectors."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from ... import _dtypes, _shapes
from ..._core.interception import is_transformed
from ..._core.tensor import Tensor
from ..._dispatch import check_kind
from ..._dispatch.publishing import function
from ..._dispatch.shortcuts import planned
from ..._dtypes import DType
from ..._shapes import Ints
from ...autograd.function import Function
from .._joining import cat
from .common import check_factorable, check_matrices
from .solvers import inv_ex
from .spectra import svdvals

_DIFFERENCES_AT_ONCE = 1 << 20
_PRODUCT_FROM_ROWS = {
    "use_mm_for_euclid_dist": 0,
    "use_mm_for_euclid_dist_if_necessary": 26,
    "donot_use_mm_for_euclid_dist": math.inf,
}


def _for_norm(op: str, x: Tensor, dtype: DType | None) -> Tensor:
    check_kind(op, x._dtype, "fc")
    if dtype is not None and (dtype._kind != x._dtype._kind or _dtypes.promote_types(x._dtype, dtype) is not dtype):
        raise RuntimeError(f"{op}: dtype must be of the same kind as {x._dtype} and no narrower, got {dtype}")
    return x if dtype is None else x.to(dtype)


@planned
def vector_norm(
    x: Tensor, ord: float = 2, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Return the ``ord``-norm over ``dim``, or of all the elements."""
    x, dims = _for_norm("vector_norm", x, dtype), () if dim is None else _shapes.wrap_dims("vector_norm", dim, x.ndim)
    if isinstance(ord, str):
        raise TypeError(f"vector_norm: ord must be a number, got {ord!r}")
    if (ord < 0 or ord == math.inf) and any(not size and (at in dims or not dims) for at, size in enumerate(x._shape)):
        raise RuntimeError(f"vector_norm: the {ord}-norm of no elements is undefined, in shape {x._shape}")
    return x.norm(ord, dim, keepdim)


def matrix_norm(
    A: Tensor, ord: float | str = "fro", dim: Ints = (-2, -1), keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Return the norm of the matrices in ``dim``. ``ord`` is "fro", "nuc", or 1, 2 or inf with either sign."""
    check_matrices("matrix_norm", A)
    A, dims = _for_norm("matrix_norm", A, dtype), _shapes.wrap_dims("matrix_norm", dim, A.ndim)
    if len(dims) != 2 or ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise RuntimeError(f"matrix_norm: needs two dims, and 'fro', 'nuc', ±1, ±2 or ±inf; got {dim} and {ord!r}")
    if ord == "fro":
        return A.norm(2, dims, keepdim)
    matrices = A.movedim(dims, (-2, -1))
    values = svdvals(matrices) if ord in ("nuc", 2, -2) else matrices.abs().sum(-2 if ord in (1, -1) else -1)
    if isinstance(ord, str) or (ord > 0 and not values._shape[-1]):
        result = values.sum(-1)
    else:
        result = values.amax(-1) if ord > 0 else values.amin(-1)
    return result.reshape([1 if at in dims else size for at, size in enumerate(A._shape)]) if keepdim else result


@planned
def norm(
    input: Tensor, ord: Any = None, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Return ``vector_norm`` over one dimension and ``matrix_norm`` over two. The default is the 2-norm of all."""
    dims = tuple(range(input.ndim)) if dim is None else _shapes.as_ints("norm", "dim", dim)
    if len(dims) not in ((2,) if isinstance(ord, str) else (1, 2)) and (ord is not None or dim is not None):
        raise RuntimeError(f"norm: ord={ord!r} cannot be taken over the dimensions {dims} of shape {input._shape}")
    if ord is not None and len(dims) == 2:
        return matrix_norm(input, ord, dims, keepdim, dtype=dtype)
    return vector_norm(input, 2 if ord is None else ord, dims, keepdim, dtype=dtype)


def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """Return the condition number in the matrix norm ``p``, by default the 2-norm."""
    spectral = p in (None, 2, -2)
    check_factorable("cond", A, square=not spectral)
    if not A.numel():
        return A.real.sum((-2, -1))
    if spectral:
        S = svdvals(A)
        return S[..., -1] / S[..., 0] if p == -2 else S[..., 0] / S[..., -1]
    assert p is not None
    inverse, info = inv_ex(A)
    result = matrix_norm(A, p) * matrix_norm(inverse, p)
    return result.masked_fill(result.isnan() | (info > 0), math.inf)


def _differences(x1: Tensor, x2: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Each row of ``x1`` less each of ``x2``, a few rows at a time, so that all of them never exist together."""
    step = _DIFFERENCES_AT_ONCE // max(x2.numel(), 1) + 1
    for start in range(0, x1._shape[-2] or 1, step):
        rows = slice(start, start + step)
        yield rows, x1[..., rows, None, :] - x2.unsqueeze(-3)


class Cdist(Function):
    @staticmethod
    def forward(ctx: Any, x1: Tensor, x2: Tensor, p: float) -> Tensor:
        ctx.p = p
        result = cat([gaps.norm(p if x1._shape[-1] else 1, -1) for _, gaps in _differences(x1, x2)], -2)
        ctx.save_for_backward(x1, x2, result)
        return result

    @staticmethod
    def backward(ctx: Any, /, *grads: Tensor) -> Any:
        (x1, x2, result), of_x1, of_x2 = ctx.saved_tensors, [], 0
        for rows, gaps in _differences(x1, x2):
            slopes, distance = gaps.sign() * (ctx.p > 0), result[..., rows, :, None]
            if ctx.p == math.inf:
                slopes = slopes * (gaps.abs() == distance)
            elif ctx.p not in (0, 1):
                ratio = gaps.abs() / distance.masked_fill(distance == 0, 1)
                slopes = slopes * ratio.masked_fill(gaps == 0, 1) ** (ctx.p - 1)
            slopes = slopes * grads[0][..., rows, :, None]
            of_x1.append(slopes.sum(-2))
            of_x2 = of_x2 - slopes.sum(-3)
        return cat(of_x1, -2), of_x2, None


@function(out=False)
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """Return the ``p``-norm distance of each row of ``x1`` from each row of ``x2``.

    ``compute_mode`` says when Euclidean distances come from a matrix product, which is faster but less exact.
    """
    if compute_mode not in _PRODUCT_FROM_ROWS:
        raise ValueError(f"cdist: compute_mode must be one of {', '.join(_PRODUCT_FROM_ROWS)}, got {compute_mode!r}")
    if min(x1.ndim, x2.ndim) < 2 or x1._shape[-1] != x2._shape[-1] or x1._dtype is not x2._dtype or not p >= 0:
        raise RuntimeError(
            f"cdist: needs p >= 0 and matrices of one dtype and width, got p={p}, {x1._describe()} and {x2._describe()}"
        )
    check_kind("cdist", x1._dtype, "f")
    batch = _shapes.broadcast("cdist", x1._shape[:-2], x2._shape[:-2])
    if p != 2 or max(x1._shape[-2], x2._shape[-2]) < _PRODUCT_FROM_ROWS[compute_mode]:
        return Cdist.apply(x1.expand(*batch, -1, -1), x2.expand(*batch, -1, -1), p)
    left, right = (x.square().sum(-1, True) for x in (x1, x2))
    ones = [x.new_ones(x._shape) for x in (left, right)]
    squares = cat([-2 * x1, left, ones[0]], -1) @ cat([x2, ones[1], right], -1).mT
    if not (squares.requires_grad or is_transformed()):
        return squares.relu_().sqrt_()
    return squares.masked_fill(squares <= 0, 0).sqrt()  # the mask also stops the infinite slope at zero

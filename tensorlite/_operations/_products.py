"""BLAS levels 1 to 3."""

from __future__ import annotations

import math

from .. import _dtypes, _shapes
from .._core.description import Description
from .._core.tensor import Tensor
from .._dispatch import Primitive, families
from .._dispatch.families import Batch
from .._dispatch.publishing import export
from .._dispatch.shortcuts import planned
from .._dtypes import Number
from .._shapes import Shape
from ..backends import _kernels
from ..backends._backend import Array, Backend
from ._arithmetic import conjugate
from ._checks import check_same_dtype
from ._common import widened
from ._reductions import SUM


def _product_shape(a: Description, b: Description, flip_a: bool, flip_b: bool) -> Shape:
    return (
        *_shapes.broadcast("matmul", a.shape[:-2], b.shape[:-2]),
        a.shape[-1 if flip_a else -2],
        b.shape[-2 if flip_b else -1],
    )


def _multiply_samples(op: Primitive, batch: Batch, a: Tensor, b: Tensor, *, flip_a: bool, flip_b: bool) -> Tensor:
    """Where the samples share a matrix, they become more rows of one product."""
    if b.ndim == 2 and not batch.has(b):
        rows = batch.stacked(a).mT if flip_a else batch.stacked(a)
        product = op(_as_rows(rows), b, flip_a=False, flip_b=flip_b)
        return product.view(*rows._shape[:-1], product._shape[1])
    if a.ndim == 2 and not batch.has(a):
        return _multiply_samples(op, batch, b, a, flip_a=not flip_b, flip_b=not flip_a).mT
    ndim = max(a.ndim, b.ndim)
    return op(batch.aligned(a, ndim), batch.aligned(b, ndim), flip_a=flip_a, flip_b=flip_b)


@Primitive.define(
    "matmul",
    results=_product_shape,
    flops=lambda a, flip_a, result: 2 * result.numel * a.shape[-2 if flip_a else -1],
    batching=_multiply_samples,
    tangent=families.bilinear,
    kinds="uifc",
    kernel="matmul",
)
def _product(backend: Backend, a: Array, b: Array, *, flip_a: bool, flip_b: bool) -> Array:
    """The flags transpose an operand, which spares the gradients their views."""
    return _kernels.matmul(backend, a.mT if flip_a else a, b.mT if flip_b else b)


def _times(a: Tensor, b: Tensor, flip_a: bool = False, flip_b: bool = False) -> Tensor:
    return _product.__call__(a, b, flip_a=flip_a, flip_b=flip_b)  # a function is quicker to call than an object


_product.gradients(
    lambda grad, b, flip_a, flip_b: (
        _times(conjugate(b), grad, flip_b, True) if flip_a else _times(grad, conjugate(b), False, not flip_b)
    ),
    lambda grad, a, flip_a, flip_b: (
        _times(grad, conjugate(a), True, flip_a) if flip_b else _times(conjugate(a), grad, not flip_a, False)
    ),
)


def _as_rows(x: Tensor) -> Tensor:
    return x if len(x._shape) == 2 else x.reshape(math.prod(x._shape[:-1]), x._shape[-1])


def _matmul(op: str, a: Tensor, b: Tensor) -> Tensor:
    left, right = a._shape, b._shape
    if len(left) == len(right) == 2 and left[1] == right[0]:
        return _product.__call__(a, b, flip_a=False, flip_b=False)
    if not left or not right or left[-1] != right[-min(len(right), 2)]:
        raise RuntimeError(f"{op}: shapes {left} and {right} cannot be multiplied: the inner sizes must match")
    if len(right) <= 2:  # one tall product is faster than many short ones, and its gradient needs no sum
        return _times(_as_rows(a), b if len(right) == 2 else b.unsqueeze(1)).view(left[:-1] + right[1:])
    _shapes.broadcast(op, left[:-2], right[:-2])
    return _times(a, b) if len(left) > 1 else _times(a.unsqueeze(0), b).squeeze(-2)


def _check_ranks(op: str, a: Tensor, b: Tensor, *ranks: int) -> None:
    if (a.ndim, b.ndim) != ranks or a._shape[:-2] != b._shape[:-2]:
        batches = ", with equal batch sizes" if ranks[0] == 3 else ""
        raise RuntimeError(
            f"{op}: needs a {ranks[0]}-D and a {ranks[1]}-D tensor{batches}, got shapes {a._shape} and {b._shape}"
        )


@export()
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """Return the product of vectors, matrices, or batches of matrices that broadcast."""
    return _matmul("matmul", input, other)


@export()
@planned
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """Return the inner product of two vectors."""
    _check_ranks("dot", input, tensor, 1, 1)
    if input._shape != tensor._shape or input._dtype is not tensor._dtype or input._dtype._kind == "b":
        raise RuntimeError(f"dot: needs two like vectors of numbers, got {input._describe()} and {tensor._describe()}")
    return (widened(input) * tensor).sum().to(input._dtype)  # unlike BLAS, sum stays accurate however long they are


@export()
@planned
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """Return ``dot(conj(input), other)``."""
    return dot(input.conj(), other)


@export()
@planned
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Return the dot product of each vector along the last dimension of ``input`` with each of ``other``."""
    if not input._shape or not other._shape:
        return input * other
    if input._shape[-1] != other._shape[-1]:
        raise RuntimeError(f"inner: the last sizes must match, got shapes {input._shape} and {other._shape}")
    return _times(_as_rows(input), _as_rows(other), flip_b=True).view(input._shape[:-1] + other._shape[:-1])


@export()
@planned
def kron(input: Tensor, other: Tensor) -> Tensor:
    """Return the Kronecker product: a block of ``other`` for each element of ``input``, scaled by it."""
    ndim = max(input.ndim, other.ndim)
    outer, block = ((1,) * (ndim - x.ndim) + x._shape for x in (input, other))
    a = input.view([n for size in outer for n in (size, 1)])
    b = other.view([n for size in block for n in (1, size)])
    return (a * b).reshape([count * size for count, size in zip(outer, block)])


@export()
@planned
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """Return a matrix times a vector."""
    _check_ranks("mv", input, vec, 2, 1)
    return _matmul("mv", input, vec)


@export()
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """Return the product of two matrices."""
    _check_ranks("mm", input, mat2, 2, 2)
    return _matmul("mm", input, mat2)


@export()
@planned
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """Return the products of two batches of matrices."""
    _check_ranks("bmm", input, mat2, 3, 3)
    return _matmul("bmm", input, mat2)


@export("ger")
@planned
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """Return the outer product of two vectors."""
    _check_ranks("outer", input, vec2, 1, 1)
    return input.unsqueeze(1) * vec2


def _added(op: str, input: Tensor, a: Tensor, b: Tensor, beta: Number, alpha: Number) -> Tensor:
    """``beta * input + alpha * (a @ b)``. As in BLAS, ``beta=0`` ignores the input, NaN and all."""
    check_same_dtype(op, input, a)
    check_same_dtype(op, a, b)
    dense = not (input._is_sparse or a._is_sparse or b._is_sparse)
    if op == "addmm" and alpha == beta == 1 and dense and (a._shape[1], *input._shape) == b._shape:
        return _linear(a, b.t(), input)
    if input._dtype in _dtypes.HALF_PRECISION and (alpha, beta) != (1, 0):  # it is rounded once, at the end
        return _added(op, widened(input), widened(a), widened(b), beta, alpha).to(input._dtype)
    product = a * b if op == "addr" else _matmul(op, a, b)
    _shapes.check_broadcasts_to(op, "the input", input._shape, product._shape)
    if beta == 0:
        input = input.masked_fill(input.new_ones((), dtype=_dtypes.bool_), 0)
    return _scaled(product, alpha) + _scaled(input, beta)


def _scaled(x: Tensor, factor: Number) -> Tensor:
    if factor == 1:
        return x
    return x * (factor if x._dtype.is_floating_point else x.new_full((), factor))


@export(inplace=True)
@planned
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """Return ``beta * input + alpha * (mat @ vec)``."""
    _check_ranks("addmv", mat, vec, 2, 1)
    return _added("addmv", input, mat, vec, beta, alpha)


@export(inplace=True)
@planned
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """Return ``beta * input + alpha * outer(vec1, vec2)``."""
    _check_ranks("addr", vec1, vec2, 1, 1)
    dtype = _dtypes.promote_types(input._dtype, _dtypes.promote_types(vec1._dtype, vec2._dtype))
    return _added("addr", input.to(dtype), vec1.to(dtype).unsqueeze(1), vec2.to(dtype), beta, alpha)


@export(inplace=True)
@planned
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """Return ``beta * input + alpha * (mat1 @ mat2)``."""
    _check_ranks("addmm", mat1, mat2, 2, 2)
    return _added("addmm", input, mat1, mat2, beta, alpha)


@export(inplace=True)
@planned
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """Return ``beta * input + alpha * bmm(batch1, batch2)``."""
    _check_ranks("baddbmm", batch1, batch2, 3, 3)
    return _added("baddbmm", input, batch1, batch2, beta, alpha)


@export(inplace=True)
@planned
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """Return ``beta * input + alpha * bmm(batch1, batch2).sum(0)``."""
    _check_ranks("addbmm", batch1, batch2, 3, 3)
    if batch1._shape[2] != batch2._shape[1]:
        raise RuntimeError(f"addbmm: the inner sizes must match, got shapes {batch1._shape} and {batch2._shape}")
    return _added("addbmm", input, batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1), beta, alpha)


def _linear_samples(op: Primitive, batch: Batch, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if batch.has(weight) or batch.has(bias):
        return batch.composed(lambda: _matmul("linear", x, weight.t()) + (0 if bias is None else bias))
    return op(batch.stacked(x), weight, bias)


_linear = Primitive(
    _kernels.linear,
    results=lambda x, weight: (*x.shape[:-1], weight.shape[0]),
    flops=lambda x, result: 2 * result.numel * x.shape[-1],
    batching=_linear_samples,
    tangent=families.bilinear,
    kinds="uifc",
    kernel="matmul",
)
_linear.gradients(
    lambda grad, weight: _matmul("linear", grad, conjugate(weight)),
    lambda grad, x: _product.__call__(_as_rows(grad), _as_rows(conjugate(x)), flip_a=True, flip_b=False),
    lambda grad: SUM.__call__(_as_rows(grad), dims=(0,), keepdim=False),
)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return ``input @ weight.T + bias``."""
    if not input._shape or len(weight._shape) not in (1, 2) or input._shape[-1] != weight._shape[-1]:
        raise RuntimeError(
            f"linear: input {input._shape} and weight {weight._shape} cannot be multiplied: "
            "the weight must be (out_features, in_features), and the input must end in in_features"
        )
    if len(weight._shape) == 2 and (bias is None or bias._shape == weight._shape[:1]):
        return _linear.__call__(input, weight, bias)
    return _matmul("linear", input, weight.t()) if bias is None else _added("linear", bias, input, weight.t(), 1, 1)

"""Matrix products, linear layers and convolution. Only stored entries take part, so ``0 * inf`` never arises."""

from __future__ import annotations

import math
from typing import Any

from .. import _api, _shapes
from .._core.tensor import Tensor
from .._dispatch import Primitive
from .._dispatch.publishing import checked, export, function
from .._dtypes import Number
from ..backends._kernels import Window
from ._multiply import sampled, spmm
from ._pattern import Pattern, positions, ranges, take
from ._reductions import folded
from ._routing import rule
from ._tensor import SparseTensor, build, entries

_DENSER_IS_FASTER = 0.05  # the share of stored entries from which dense convolution wins


def _check_alike(op: str, *tensors: Tensor | None) -> None:
    if len(kinds := {(x._dtype, x.device) for x in tensors if x is not None}) > 1:
        raise RuntimeError(f"{op}: needs tensors of the same dtype and device, but got {sorted(map(str, kinds))}")


def _sparse_times_sparse(a: Tensor, b: Tensor) -> Tensor:
    (left, left_values), (right, right_values) = entries(a, 2), entries(b, 2)
    inner = left.indices[1]
    if right.sizes[0] <= left.count + right.count:
        firsts, ends = take(right.starts, inner), take(right.starts[1:], inner)
    else:  # a table of all rows would be larger than the operands
        firsts, ends = (_api.searchsorted(right.indices[0], inner, right=side) for side in (False, True))
    of_a, of_b = ranges(firsts, ends - firsts)
    indices = take(left.indices[0], of_a), take(right.indices[1], of_b)
    pattern = Pattern((len(a), b._shape[1]), indices, False, left.index_dtype)
    return build(pattern, take(left_values, of_a) * take(right_values, of_b), a.layout).coalesce()


def _matrix_product(a: Tensor, b: Tensor, flip_a: bool = False, flip_b: bool = False) -> Tensor:
    if not isinstance(a, SparseTensor):
        return _matrix_product(b, a, not flip_b, not flip_a).t().contiguous()
    b = b.t() if flip_b else b
    if isinstance(b, SparseTensor):
        return _sparse_times_sparse(a.t() if flip_a else a, b)
    return spmm(*entries(a, 2), b, flip_a)


def _block_diagonal(x: Tensor) -> Tensor:
    pattern, values = entries(x.flatten(0, -3), 3)
    (count, height, width), (batch, rows, columns) = pattern.sizes, pattern.indices
    return build(
        Pattern((count * height, count * width), [batch * height + rows, batch * width + columns], True), values
    )


@rule("matmul")
def _matmul(op: Primitive, a: Tensor, b: Tensor, *, flip_a: bool, flip_b: bool) -> Any:
    _check_alike("matmul", a, b)
    if a.ndim == b.ndim == 2:
        return _matrix_product(a, b, flip_a, flip_b)
    if not isinstance(a, SparseTensor):
        return _matmul(op, b, a, flip_a=not flip_b, flip_b=not flip_a).mT.contiguous()
    a, b = a.mT if flip_a else a, b.mT if flip_b else b
    if a.ndim == 2:  # the whole batch stands side by side
        wide = b.movedim(-2, 0)
        return _matrix_product(a, wide.flatten(1)).view(len(a), *wide._shape[1:]).movedim(0, -2).contiguous()
    if _shapes.broadcast("matmul", a._shape[:-2], b._shape[:-2]) != a._shape[:-2]:
        return NotImplemented
    stacked = b.expand(a._shape[:-2] + b._shape[-2:]).flatten(0, -2)
    return _matrix_product(_block_diagonal(a), stacked).view(a._shape[:-1] + b._shape[-1:])


@rule("linear")
def _linear(op: Primitive, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    _check_alike("linear", x, weight, bias)
    rows = x if x.ndim == 2 else x.reshape(math.prod(x._shape[:-1]), x._shape[-1])
    product = _matrix_product(rows, weight, flip_b=True).to_dense().view(*x._shape[:-1], len(weight))
    return product if bias is None else product + bias


def _dense_is_faster(x: Tensor) -> bool:
    return not isinstance(x, SparseTensor) or x._cell[1].numel() >= _DENSER_IS_FASTER * x.numel()


def _unfolded(x: Tensor, window: Window, groups: int) -> tuple[Pattern, Tensor]:
    """A matrix with a row for each sample, position and group, and a column for each channel and tap."""
    pattern, values = entries(x, x.ndim)
    rows, columns, source = *pattern.indices[:2], positions(pattern.count, values)
    outputs = window.output(x._shape[2:])
    for index, output, taps, stride, dilation, before in zip(pattern.indices[2:], outputs, *window[:4]):
        reach = take(index, source).unsqueeze(1) + before - positions(taps, values) * dilation
        kept, tap = ((reach >= 0) & (reach < output * stride) & (reach % stride == 0)).nonzero(as_tuple=True)
        rows, columns = take(rows, kept) * output + take(reach, kept, tap) // stride, take(columns, kept) * taps + tap
        source = take(source, kept)
    rows = rows * groups + take(pattern.indices[1], source) // max(x._shape[1] // groups, 1)
    sizes = len(x) * math.prod(outputs) * groups, x._shape[1] * math.prod(window.size)
    return entries(build(Pattern(sizes, [rows, columns], False), take(values, source)))


@rule("convolution")
def _conv(op: Primitive, x: Tensor, weight: Tensor, bias: Tensor | None, *, window: Window, groups: int) -> Tensor:
    _check_alike("convolution", x, weight, bias)
    weight, bias = weight.to_dense(), None if bias is None else bias.to_dense()
    if _dense_is_faster(x):
        return op(x.to_dense(), weight, bias, window=window, groups=groups)
    filters = weight.reshape(groups, len(weight) // groups, -1).mT.flatten(0, 1)
    product = spmm(*_unfolded(x, window, groups), filters).view(len(x), *window.output(x._shape[2:]), len(weight))
    return (product if bias is None else product + bias).movedim(-1, 1).contiguous()


@rule("conv_weight_grad")
def _conv_weight_grad(op: Primitive, x: Tensor, grad: Tensor, *, window: Window, groups: int) -> Tensor:
    _check_alike("conv_weight", x, grad)
    grad, per_group = grad.to_dense(), grad._shape[1] // groups
    if _dense_is_faster(x):
        return op(x.to_dense(), grad, window=window, groups=groups)
    product = spmm(*_unfolded(x, window, groups), grad.movedim(1, -1).reshape(-1, per_group), flip=True)
    return product.view(groups, -1, per_group).mT.reshape(grad._shape[1], -1, *window.size)


@checked
def mm(sparse: Tensor, dense: Tensor, reduce: str = "sum") -> Tensor:
    """Return the product of two matrices. ``reduce`` may also be ``"mean"``, ``"amax"`` or ``"amin"``."""
    if reduce == "sum":
        return _api.mm(sparse, dense)
    how = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    if how not in ("mean", "amax", "amin") or not isinstance(sparse, SparseTensor) or isinstance(dense, SparseTensor):
        raise RuntimeError(
            f"sparse.mm: reduce needs a sparse and a dense matrix, and sum, mean, amax or amin; got {reduce!r}"
        )
    total, (pattern, values) = _api.mm(sparse, dense[:, : None if how == "mean" else 0]), entries(sparse, 2)
    if how == "mean":
        return total / pattern.starts.diff().clamp(min=1).unsqueeze(1)
    rows, products = pattern.indices[0], take(dense, pattern.indices[1]) * values.unsqueeze(1)
    # Only the first extreme of each row is kept, so that it gets the whole gradient.
    extremes = take(folded(products.detach(), rows, len(sparse), how), rows)
    numbers = positions(pattern.count, rows).unsqueeze(1)
    firsts = folded(numbers.where((products == extremes) | products.isnan(), pattern.count), rows, len(sparse), "amin")
    return folded(products.where(numbers == take(firsts, rows), 0), rows, len(sparse), "sum")


@function("spmm")
def dsmm(input: Tensor, mat2: Tensor) -> Tensor:
    """Return ``mm(input, mat2)``."""
    return _api.mm(input, mat2)


@export(out=False)
def smm(input: Tensor, mat: Tensor) -> Tensor:
    """Return ``mm(input, mat)`` as a COO tensor."""
    return _api.mm(input, mat).to_sparse()


@function()
def hspmm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """Return ``mm(mat1, mat2)`` as a row-sparse tensor."""
    return _api.mm(mat1, mat2).to_row_sparse()


@checked
def addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """Return ``beta * mat + alpha * (mat1 @ mat2)``."""
    return _api.addmm(mat, mat1, mat2, beta=beta, alpha=alpha)


@function(out=False)
def _sparse_addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """The name of ``sparse.addmm`` among PyTorch's operators."""
    return addmm(input, mat1, mat2, beta=beta, alpha=alpha)


@function(out=False)
def _sparse_mm_reduce_impl(input: Tensor, other: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    """Return ``sparse.mm``, and an empty tensor in the place of the indices that PyTorch keeps for its backward."""
    return mm(input, other, reduce), positions(0, other)


def sampled_addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """Return ``beta * input + alpha * (mat1 @ mat2)`` at the entries of ``input`` alone."""
    if not isinstance(input, SparseTensor) or isinstance(mat1, SparseTensor) or isinstance(mat2, SparseTensor):
        raise RuntimeError("sampled_addmm: needs a sparse input and two dense matrices")
    if (mat1.ndim, mat2.ndim) != (2, 2) or mat1._shape[1] != len(mat2) or input._shape != (len(mat1), mat2._shape[1]):
        raise RuntimeError(
            f"sampled_addmm: {mat1._shape} times {mat2._shape} must give the input's shape, {input._shape}"
        )
    _check_alike("sampled_addmm", input, mat1, mat2)
    pattern, values = entries(input, 2)
    product = alpha * sampled(mat1, mat2.t(), pattern=pattern)
    return build(pattern, product + beta * values if beta else product, input.layout)


sampled_addmm = checked(sampled_addmm, takes_out=True)

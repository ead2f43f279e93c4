"""Sums, extremes and softmax."""

from __future__ import annotations

import math
from typing import Any

from .. import _shapes
from .._api import where
from .._core.tensor import Tensor
from .._dispatch import Primitive
from .._dispatch.publishing import checked
from .._dtypes import DType
from .._operations._common import widened
from .._operations._reductions import SUM
from .._shapes import Ints, Shape
from ._multiply import merged_values
from ._pattern import Pattern, take
from ._routing import rule
from ._tensor import SparseTensor, build, entries


def _grouped(pattern: Pattern, kept: list[int]) -> Pattern:
    return pattern.along(kept) if kept else Pattern((1,), [pattern.indices[0] * 0], False)


def folded(values: Tensor, places: Tensor, count: int, how: str) -> Tensor:
    """Fold the rows of ``values`` into ``count`` rows. Those that get none are zero."""
    index = places.view(-1, *[1] * (values.ndim - 1)).expand(values._shape)
    return values.new_zeros((count, *values._shape[1:])).scatter_reduce(0, index, values, how, include_self=False)


def _extremes(groups: Pattern, values: Tensor, size: int, largest: bool) -> Tensor:
    """The extreme of each group, which is filled up to ``size`` elements with zeros."""
    extremes = folded(values, groups.places, groups.merge.pattern.count, "amax" if largest else "amin")
    unstored = (size - groups.merge.starts.diff()).view(-1, *[1] * (values.ndim - 1))
    zero_wins, zero = (unstored > 0) & (extremes < 0 if largest else extremes > 0), extremes.new_zeros(())
    if values.requires_grad:  # stored zeros share the gradient with unstored ones
        zero_wins, is_zero = zero_wins | (extremes == 0), values == 0
        count = merged_values(groups, is_zero.long()) + unstored
        zero = merged_values(groups, values.where(is_zero, 0)) / count.clamp(min=1)
    return where(zero_wins, zero, extremes)


@rule("sum", "amax", "amin")
def _reduce(op: Primitive, x: SparseTensor, *, dims: Shape, keepdim: bool) -> Tensor:
    (pattern, values), rank = x._entries(), x.sparse_dim()
    if inner := tuple(dim - rank + 1 for dim in dims if dim >= rank):
        values = op(values, dims=inner, keepdim=False)
    groups = _grouped(pattern, kept := [dim for dim in range(rank) if dim not in dims])
    if op.name == "sum":
        totals = merged_values(groups, values) if kept else op(values, dims=(0,), keepdim=True)
    else:
        totals = _extremes(groups, values, math.prod(x._shape[dim] for dim in dims if dim < rank), op.name == "amax")
    result = build(groups.merge.pattern, totals, x.layout) if kept else totals.sum(0, dtype=x._dtype)
    if keepdim:
        result = result.reshape([1 if dim in dims else size for dim, size in enumerate(x._shape)])
        return build(*entries(result, rank), x.layout) if kept else result
    return result if x.is_sparse else result.to_dense()


@rule("mean")
def _mean(op: Primitive, x: SparseTensor, *, dims: Shape, keepdim: bool) -> Tensor:
    total = SUM(widened(x), dims=dims, keepdim=keepdim)
    return (total / math.prod(x._shape[dim] for dim in dims)).to(x._dtype)


@rule(
    "softmax",
    "log_softmax",
    "batch_moments",
    "batch_norm_eval",
    "native_batch_norm",
    "batch_norm_grad",
    "conv_input_grad",
)
def _with_dense_result(op: Primitive, *operands: Tensor | None, **options: Any) -> Any:
    """The result is as large as the dense operand, so nothing is lost by making that."""
    return op(*(x if x is None else x.to_dense() for x in operands), **options)


@checked
def sum(input: Tensor, dim: Ints | None = None, dtype: DType | None = None) -> Tensor:
    """Return ``input.sum(dim)``."""
    return input.sum(dim, dtype=dtype)


def _over_stored(op: str, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    if not isinstance(input, SparseTensor):
        raise NotImplementedError(f"sparse.{op}: needs a sparse tensor, got a dense one")
    (pattern, values), dim, rank = input._entries(), _shapes.wrap_dim(op, dim, input.ndim), input.sparse_dim()
    values = values.to(dtype or values._dtype)
    if dim >= rank or not values._dtype.is_floating_point:
        return build(pattern, getattr(values, op)(max(dim - rank + 1, 0)), input.layout)
    groups = _grouped(pattern, [at for at in range(rank) if at != dim])
    shifted = values - take(folded(values.detach(), groups.places, groups.merge.pattern.count, "amax"), groups.places)
    totals = take(merged_values(groups, powers := shifted.exp()), groups.places)
    return build(pattern, powers / totals if op == "softmax" else shifted - totals.log(), input.layout)


@checked
def softmax(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Return the softmax of the stored entries alone, as if the rest were minus infinity."""
    return _over_stored("softmax", input, dim, dtype)


@checked
def log_softmax(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Return the logarithm of :func:`softmax` at the stored entries."""
    return _over_stored("log_softmax", input, dim, dtype)

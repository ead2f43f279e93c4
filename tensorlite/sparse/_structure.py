"""Ops that move entries about. Their results are copies, where those of dense tensors are views."""

from __future__ import annotations

import itertools
import math
from typing import Any

from .. import _shapes
from .._api import arange, cat, searchsorted
from .._core.tensor import Tensor
from .._dispatch import Primitive
from .._shapes import Shape
from ..backends._backend import Backend
from ._pattern import Pattern, ranges, take
from ._routing import rule
from ._tensor import COO, CSR, SparseTensor, build, entries, values_at


@rule("view")
def _reshape(op: Primitive, x: SparseTensor, *, shape: Shape) -> Any:
    if not shape:
        return x._dense().view(())
    sparse_size = math.prod(x._pattern.sizes)
    ranks = [rank for rank in range(1, len(shape) + 1) if math.prod(shape[:rank]) == sparse_size and x.numel()]
    # At any of these ranks the dense blocks stay whole. With none, every element becomes an entry.
    rank = min(ranks, key=lambda rank: abs(len(shape) - rank - x.dense_dim()), default=len(shape))
    pattern, values = entries(x, None if ranks else x.ndim)
    return build(pattern.reshaped(shape[:rank]), values.reshape(pattern.count, *shape[rank:]).clone(), x.layout)


@rule("permute")
def _permute(op: Primitive, x: SparseTensor, *, dims: Shape) -> Tensor:
    rank = x.sparse_dim() if max(dims[: x.sparse_dim()]) < x.sparse_dim() else x.ndim
    pattern, values = entries(x, rank)
    values = values.permute(0, *(dim - rank + 1 for dim in dims[rank:]))
    if dims[:rank] == (1, 0):
        return build(pattern.transposed, take(values, pattern.column_order), COO if x.is_sparse else CSR)
    unchanged = dims[:rank] == tuple(range(rank))
    return build(pattern if unchanged else pattern.along(dims[:rank]), values.clone(), x.layout)


@rule("expand", "contiguous")
def _copy(op: Primitive, x: SparseTensor, shape: Shape | None = None) -> Any:
    pattern, values = x._entries()
    return build(pattern, values.clone(), x.layout) if shape in (None, x._shape) else NotImplemented


@rule("real", "imag", "dropout", "dropout_grad", "masked_dropout")
def _on_values(op: Primitive, x: SparseTensor, **options: Any) -> Tensor:
    pattern, values = x._entries()
    return build(pattern, op(values, **options), x.layout)


@rule("to_device")
def _moved(op: Primitive, x: SparseTensor, *, to: Backend, **options: Any) -> Tensor:
    pattern, values = x._entries()
    there = Pattern(pattern.sizes, [index.to(to) for index in pattern.indices], True, pattern.index_dtype)
    return build(there, values.to(to), x.layout)


def _rows_at(pattern: Pattern, values: Tensor, rows: Tensor) -> tuple[Pattern, Tensor]:
    """The listed rows, in time that follows their entries alone."""
    firsts = searchsorted(pattern.indices[0], rows)
    owners, chosen = ranges(firsts, searchsorted(pattern.indices[0], rows, right=True) - firsts)
    others = [take(index, chosen) for index in pattern.indices[1:]]
    return Pattern((len(rows), *pattern.sizes[1:]), [owners, *others], True, pattern.index_dtype), take(values, chosen)


def _narrowed(pattern: Pattern, values: Tensor, dim: int, wanted: range) -> tuple[Pattern, Tensor]:
    if dim == 0 and len(wanted) <= pattern.count:
        return _rows_at(pattern, values, arange(len(wanted), device=values.device) * wanted.step + wanted.start)
    offsets = pattern.indices[dim] - wanted.start
    places = offsets // wanted.step
    kept = ((offsets % wanted.step == 0) & (places >= 0) & (places < len(wanted))).nonzero()[:, 0]
    indices = [*pattern.indices[:dim], places, *pattern.indices[dim + 1 :]]
    moved = Pattern(_shapes.with_size(pattern.sizes, dim, len(wanted)), indices, False, pattern.index_dtype)
    return moved.picked(kept, pattern.ordered and wanted.step > 0), take(values, kept)


@rule("slice")
def _slice(op: Primitive, x: SparseTensor, *, index: tuple[Any, ...]) -> Tensor:
    pattern, values = x._entries()
    items, rank, sizes = [item for item in index if item is not None], x.sparse_dim(), []
    items += [slice(None)] * (x.ndim - len(items))
    for dim, (item, size) in enumerate(zip(items, pattern.sizes)):
        wanted = range(size)[item] if isinstance(item, slice) else range(item % size, item % size + 1)
        sizes += [len(wanted)] * isinstance(item, slice)
        if wanted != range(size):
            pattern, values = _narrowed(pattern, values, dim, wanted)
    values = values[:, *items[rank:]].clone()
    result = build(pattern.reshaped(tuple(sizes)), values, x.layout) if sizes else values.sum(0, dtype=x._dtype)
    for dim, item in enumerate(item for item in index if not isinstance(item, int)):
        result = result.unsqueeze(dim) if item is None else result
    return result


@rule("index")
def _index(op: Primitive, x: SparseTensor, *, index: tuple[Tensor, ...]) -> Tensor:
    lead, shape = x._shape[: len(index)], _shapes.broadcast("index", *(each._shape for each in index))
    wanted = Pattern(lead, [(each % max(size, 1)).expand(shape).reshape(-1) for each, size in zip(index, lead)], False)
    if len(index) == x.ndim:
        return values_at(x, wanted).view(shape)
    by_rows = x.reshape(math.prod(lead), *x._shape[len(index) :]) if len(index) > 1 else x
    picked = build(*_rows_at(*entries(by_rows), wanted.keys()), x.layout)
    return picked if len(shape) == 1 else picked.reshape(shape + x._shape[len(index) :])


@rule("cat")
def _cat(op: Primitive, *tensors: Any, dim: int) -> Tensor:
    if not all(isinstance(x, SparseTensor) for x in tensors):
        return op(*(x.to_dense() for x in tensors), dim=dim)
    patterns, values = zip(*(entries(x, max(dim + 1, *(x.sparse_dim() for x in tensors))) for x in tensors))
    starts = list(itertools.accumulate((x._shape[dim] for x in tensors), initial=0))
    indices = [list(parts) for parts in zip(*(each.indices for each in patterns))]
    indices[dim] = [part + start for part, start in zip(indices[dim], starts)]
    sizes = _shapes.with_size(patterns[0].sizes, dim, starts[-1])
    joined = Pattern(sizes, list(map(cat, indices)), dim == 0, patterns[0].index_dtype)
    return build(joined, cat(values), tensors[0].layout)

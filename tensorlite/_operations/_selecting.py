"""Ops that pick elements by their rank, and say where they were."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _dtypes, _shapes
from .._core.tensor import Tensor
from .._dispatch import Primitive, Result, check_kind, families
from .._dispatch.publishing import export
from .._dispatch.shortcuts import planned
from .._shapes import Shape
from ..backends import _kernels
from ..backends._backend import Array, Backend
from ..backends._kernels import reduction
from ._comparison import where
from ._creation import arange
from ._indexing import GATHER, along_dim
from ._reductions import extreme, shared_among_ties
from ._return_types import result_type
from ._searching import run_starts


class ValuesAndIndices(NamedTuple):
    """What type checkers see of the results here. Each op has a class of its own."""

    values: Tensor
    indices: Tensor


_RESULTS = {
    op: result_type(op, *ValuesAndIndices._fields)
    for op in ("max", "min", "sort", "topk", "kthvalue", "median", "nanmedian", "mode")
}


def _picked(op: str, input: Tensor, dim: int, indices: Tensor, keepdim: bool = True) -> ValuesAndIndices:
    if input._shape and indices.numel():  # unlike gather, this does not check the indices again
        values = GATHER(input, index=along_dim(indices, dim % input.ndim))
    else:
        values = input.gather(dim, indices)
    return _RESULTS[op](values, indices) if keepdim else _RESULTS[op](values.squeeze(dim), indices.squeeze(dim))


def _ranking(forward: Callable[..., Array], name: str, results: Callable[..., Result]) -> Primitive:
    return Primitive(forward, name, results=results, batching=families.with_dims("dim"), kinds="buif")


def _indices(shape: Shape, dim: int, *sizes: int) -> Result:
    return Result(_shapes.with_size(shape, dim, *sizes), _dtypes.int64)


def _arg_extreme(name: str, largest: bool) -> Primitive:
    def forward(backend: Backend, x: Array, *, dim: int, keepdim: bool) -> Array:
        found = _kernels.arg_extreme(backend, x, dim=dim, largest=largest)
        return found if keepdim else found[(slice(None),) * dim + (0, ...)]

    return _ranking(forward, name, lambda x, dim, keepdim: _indices(x.shape, dim, *[1] * bool(keepdim)))


_argmax, _argmin = _arg_extreme("argmax", True), _arg_extreme("argmin", False)
_top = _ranking(reduction.top, "topk", lambda x, k, dim: _indices(x.shape, dim, k))
_ranked = Primitive(
    reduction.ranked, "kthvalue", results=lambda x: _indices(x.shape, len(x.shape) - 1, 1), batching=families.leading,
    kinds="buif",
)  # fmt: skip
_argsort = _ranking(_kernels.argsort, "argsort", lambda x: Result(x.shape, _dtypes.int64))


def _position(op: str, input: Tensor, dim: int | None, keepdim: bool, largest: bool) -> Tensor:
    along = 0 if dim is None else _shapes.wrap_dim(op, dim, input.ndim)
    whole = dim is None or not input._shape
    x = input.detach().reshape(-1) if whole else input
    if not x._shape[along]:
        raise IndexError(f"{op}: cannot reduce a dimension of size zero, in shape {input._shape}")
    found = (_argmax if largest else _argmin)(x, dim=along, keepdim=keepdim and not whole)
    return found.view((1,) * input.ndim) if whole and keepdim else found


@export()
@planned
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the index of the first maximum along ``dim``, or in the flattened tensor."""
    return _position("argmax", input, dim, keepdim, True)


@export()
@planned
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the index of the first minimum along ``dim``, or in the flattened tensor."""
    return _position("argmin", input, dim, keepdim, False)


def _max_or_min(op: str, input: Tensor, dim: Any, keepdim: bool, other: Tensor | None) -> Any:
    other = dim if isinstance(dim, Tensor) else other
    if other is not None:
        return input.maximum(other) if op == "max" else input.minimum(other)
    if dim is None:
        return extreme(op, input, None, keepdim, op == "max")
    return _picked(op, input, dim, _position(op, input, dim, True, op == "max"), keepdim)


@export()
@planned
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """Return the largest element; ``(values, indices)`` along ``dim``; or the larger of each pair of two tensors."""
    return _max_or_min("max", input, dim, keepdim, other)


@export()
@planned
def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """Return the smallest element; ``(values, indices)`` along ``dim``; or the smaller of each pair of two tensors."""
    return _max_or_min("min", input, dim, keepdim, other)


@export()
@planned
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """Return the indices that sort ``dim``. NaN is the largest. Ties keep their order whatever ``stable`` says."""
    dim = _shapes.wrap_dim("argsort", dim, input.ndim)
    if not input._shape:
        return argsort(input.view(1)).view(())
    return _argsort(input, dim=dim, descending=descending)


@export()
@planned
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> ValuesAndIndices:
    """Return the sorted values along ``dim``, and their indices. Ties keep their order whatever ``stable`` says."""
    return _picked("sort", input, dim, argsort(input, dim, descending))


@export()
@planned
def msort(input: Tensor) -> Tensor:
    """Return the values sorted along the first dimension."""
    return sort(input, 0).values


@export()
@planned
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """Return the ``k`` largest or smallest values along ``dim`` in order, and their indices.

    They are in order whatever ``sorted`` says.
    """
    dim = _shapes.wrap_dim("topk", dim, input.ndim)
    size = input._shape[dim] if input._shape else 1
    if not 0 <= operator.index(k) <= size:
        raise RuntimeError(f"topk: k must be between 0 and the dimension's size, {size}, got {k}")
    indices = _top(input, k=operator.index(k), dim=dim, largest=largest) if input._shape else argsort(input)
    return _picked("topk", input, dim, indices)


def _rows(op: str, input: Tensor, dim: int) -> Tensor:
    """The values with ``dim`` last, and no history."""
    check_kind(op, input._dtype, "buif")
    rows = input.detach().view(input._shape or 1).movedim(_shapes.wrap_dim(op, dim, input.ndim), -1)
    if not rows._shape[-1]:
        raise IndexError(f"{op}: cannot reduce a dimension of size zero, in shape {input._shape}")
    return rows


def _picked_from_rows(op: str, input: Tensor, dim: int, indices: Tensor, keepdim: bool) -> ValuesAndIndices:
    indices = indices.movedim(-1, dim)._copy_in_order(None) if input._shape else indices.view(())
    return _picked(op, input, dim, indices, keepdim)


@export()
@planned
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """Return the ``k``-th smallest value along ``dim``, counting from 1, and its index."""
    rows = _rows("kthvalue", input, dim)
    if not 1 <= operator.index(k) <= rows._shape[-1]:
        raise RuntimeError(f"kthvalue: k must be between 1 and the dimension's size, {rows._shape[-1]}, got {k}")
    return _picked_from_rows("kthvalue", input, dim, _ranked(rows, rank=operator.index(k) - 1), keepdim)


@Primitive.define(
    "median", results=lambda value: value.shape, batching=families.with_dims("dims"), tensors=("value",), widens=""
)
def _found_in(backend: Backend, x: Array, *, value: Array, dims: Shape) -> Array:
    """A value of ``x`` that is known already. All its occurrences share the gradient."""
    return _kernels.copy(backend, value)


_found_in.gradients(shared_among_ties)


def _median(op: str, input: Tensor, dim: int | None, keepdim: bool) -> Any:
    if dim is None and not input.numel():
        return (input.sum() + math.nan).to(input._dtype)
    if dim is None:
        value = _median(op, input.detach().reshape(-1), 0, False).values
        return _found_in(input, value=value, dims=tuple(range(input.ndim)))
    rows = _rows(op, input, dim)
    missing = rows.isnan()
    if op == "median":  # the first NaN wins
        found = where(missing.any(-1, True), argmax(missing, -1, True), _ranked(rows, rank=(rows._shape[-1] - 1) // 2))
    else:  # NaN sorts last
        found = argsort(rows).gather(-1, ((~missing).sum(-1, True) - 1).clamp(min=0) // 2)
    return _picked_from_rows(op, input, dim, found, keepdim)


@export()
@planned
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Return the lower median of all elements, or ``(values, indices)`` along ``dim``."""
    return _median("median", input, dim, keepdim)


@export()
@planned
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Like ``median``, leaving out NaN."""
    return _median("nanmedian", input, dim, keepdim)


@export()
@planned
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """Return the smallest of the most frequent values along ``dim``, and where it occurs last."""
    ordered, order = sort(_rows("mode", input, dim))
    places = arange(order._shape[-1], device=input.device)
    starts = where(run_starts(ordered[..., 1:] != ordered[..., :-1]), places, 0).cummax(-1).values
    return _picked_from_rows("mode", input, dim, order.gather(-1, argmax(places - starts, -1, True)), keepdim)

"""Ops that pick elements by their rank, and say where they were."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from .. import _shapes
from .._core.tensor import Tensor
from .._dispatch import Primitive
from ..backends import _kernels
from ._export import export
from ._reductions import extreme


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


_arg_extreme = Primitive(_kernels.arg_extreme, "argmax", kinds="buif")
_argsort = Primitive(_kernels.argsort, kinds="buif")


def _position(op: str, input: Tensor, dim: int | None, keepdim: bool, largest: bool) -> Tensor:
    along = 0 if dim is None else _shapes.wrap_dim(op, dim, input.ndim)
    whole = dim is None or not input._shape
    x = input.detach().reshape(-1) if whole else input
    if not x._shape[along]:
        raise IndexError(f"{op}: cannot reduce a dimension of size zero, in shape {input._shape}")
    found = _arg_extreme(x, dim=along, largest=largest)
    if whole:
        return found.view((1,) * input.ndim if keepdim else ())
    return found if keepdim else found.squeeze(along)


@export()
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the index of the first maximum along ``dim``, or in the flattened tensor."""
    return _position("argmax", input, dim, keepdim, True)


@export()
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the index of the first minimum along ``dim``, or in the flattened tensor."""
    return _position("argmin", input, dim, keepdim, False)


def _max_or_min(op: str, input: Tensor, dim: Any, keepdim: bool, other: Tensor | None) -> Any:
    other = dim if isinstance(dim, Tensor) else other
    if other is not None:
        return input.maximum(other) if op == "max" else input.minimum(other)
    if dim is None:
        return extreme(op, input, None, keepdim, op == "max")
    indices = _position(op, input, dim, True, op == "max")
    values = input.gather(dim, indices)
    return ValuesAndIndices(values, indices) if keepdim else ValuesAndIndices(values.squeeze(dim), indices.squeeze(dim))


@export()
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """Return the largest element; ``(values, indices)`` along ``dim``; or the larger of each pair of two tensors."""
    return _max_or_min("max", input, dim, keepdim, other)


@export()
def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """Return the smallest element; ``(values, indices)`` along ``dim``; or the smaller of each pair of two tensors."""
    return _max_or_min("min", input, dim, keepdim, other)


@export()
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """Return the indices that sort ``dim``. NaN is the largest value, and the order is always stable."""
    dim = _shapes.wrap_dim("argsort", dim, input.ndim)
    if not input._shape:
        return argsort(input.view(1)).view(())
    return _argsort(input, dim=dim, descending=descending)


@export()
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> ValuesAndIndices:
    """Return the sorted values along ``dim``, and their indices."""
    indices = argsort(input, dim, descending)
    return ValuesAndIndices(input.gather(dim, indices), indices)


@export()
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """Return the ``k`` largest or smallest values along ``dim`` in order, and their indices."""
    dim = _shapes.wrap_dim("topk", dim, input.ndim)
    size = input._shape[dim] if input._shape else 1
    if not 0 <= operator.index(k) <= size:
        raise RuntimeError(f"topk: k must be between 0 and the dimension's size, {size}, got {k}")
    indices = argsort(input, dim, largest)
    indices = indices.narrow(dim, 0, k).clone().contiguous() if input._shape else indices
    return ValuesAndIndices(input.gather(dim, indices), indices)

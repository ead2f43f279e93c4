"""The standard's searching, sorting and set functions."""

from __future__ import annotations

from typing import NamedTuple

from .. import _api as tl
from .. import _dtypes
from .._core.tensor import Tensor
from .._dispatch import Operand
from ._manipulation import take
from ._publish import public
from ._types import promoted


@public
def where(condition: Tensor, x1: Operand, x2: Operand, /) -> Tensor:
    """Return ``x1`` where ``condition`` holds, and ``x2`` elsewhere."""
    if isinstance(x1, Tensor) or isinstance(x2, Tensor):
        x1, x2 = promoted("where", x1, x2)
    return tl.where(condition.bool(), x1, x2)


@public
def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """Return the indices of the elements that are not zero, one tensor for each axis."""
    if not x.ndim:
        raise ValueError("nonzero: needs at least one axis, got a 0-d tensor")
    return x.nonzero(as_tuple=True)


@public
def searchsorted(x1: Tensor, x2: Operand, /, *, side: str = "left", sorter: Tensor | None = None) -> Tensor:
    """Return where the values ``x2`` would go in the sorted vector ``x1``."""
    return tl.searchsorted(*promoted("searchsorted", x1 if sorter is None else take(x1, sorter), x2), side=side)


@public
def argsort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Return the indices that sort ``axis``. Ties keep their order whatever ``stable`` says."""
    return x.argsort(axis, descending, stable=True)


@public
def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """Return the values sorted along ``axis``. NaN is the largest. Ties keep their order whatever ``stable`` says."""
    return x.sort(axis, descending, stable=True).values


@public
def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Return whether each element of ``x1`` occurs in ``x2``."""
    return tl.isin(*promoted("isin", x1, x2), invert=invert)


class _UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class _UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class _UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


@public
def unique_all(x: Tensor, /) -> _UniqueAll:
    """Return the distinct values in order, where each first occurs, which one each element is, and their counts."""
    flat = x.flatten()
    order = argsort(flat.imag if x._dtype.is_complex else flat)
    if x._dtype.is_complex:
        order = order[argsort(flat.real[order])]
    ordered = flat.detach()[order]
    is_first = tl.ones_like(order, dtype=_dtypes.bool_)
    is_first[1:] = ordered[1:] != ordered[:-1]
    (starts,) = nonzero(is_first)
    inverse = tl.empty_like(order)
    inverse[order] = is_first.cumsum(0) - 1
    counts = tl.cat([starts[1:], starts.new_full(starts[:1]._shape, len(flat))]) - starts
    return _UniqueAll(flat[order[starts]], order[starts], inverse.view(x._shape), counts)


@public
def unique_counts(x: Tensor, /) -> _UniqueCounts:
    """Return the distinct values in order, and how often each occurs."""
    found = unique_all(x)
    return _UniqueCounts(found.values, found.counts)


@public
def unique_inverse(x: Tensor, /) -> _UniqueInverse:
    """Return the distinct values in order, and which one each element is."""
    found = unique_all(x)
    return _UniqueInverse(found.values, found.inverse_indices)


@public
def unique_values(x: Tensor, /) -> Tensor:
    """Return the distinct values in order. Each NaN is distinct."""
    return unique_all(x).values

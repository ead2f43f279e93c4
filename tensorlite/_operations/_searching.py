"""Searching sorted values, and finding the distinct ones. Each op costs one sort at most."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from .. import _dispatch, _dtypes, _shapes
from .._core.tensor import Tensor
from .._dispatch import Operand, Primitive, Result, check_kind, families
from .._dispatch.publishing import export, function
from ..backends._kernels import indexing
from ._creation import arange, tensor
from ._joining import cat
from ._padding import pad

_FEW_TESTS = 4  # as the tokens that end a generation are. Comparing with each is quicker than searching


def _search_samples(op: Primitive, batch: families.Batch, ordered: Tensor, values: Tensor, *, right: bool) -> Tensor:
    if ordered.ndim > 1:
        return op(batch.stacked(ordered), batch.stacked(values), right=right)
    rows = batch.stacked(values).reshape(batch.size, values.numel())
    return op(batch.stacked(ordered) if batch.has(ordered) else ordered, rows, right=right).view(
        batch.size, *values._shape
    )


_search = Primitive(
    indexing.searchsorted,
    results=lambda values: Result(values.shape, _dtypes.int64),
    batching=_search_samples,
    kinds="buif",
    promotes=True,
)


def _in_common_dtype(a: Operand, b: Operand) -> list[Tensor]:
    dtype, device = _dispatch.result_type(a, b), (a if isinstance(a, Tensor) else b).device  # type: ignore[union-attr]
    return [(x.detach() if isinstance(x, Tensor) else tensor(x, dtype=dtype, device=device)).to(dtype) for x in (a, b)]


@function()
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Return where each value would go in the last dimension of ``sorted_sequence``: before its equals, or after."""
    if side not in (None, "right") and (side != "left" or right):
        raise RuntimeError(f"searchsorted: side must be 'left' or 'right' and agree with right={right}, got {side!r}")
    ordered, values = _in_common_dtype(sorted_sequence, input)
    if ordered.ndim != 1 and (
        not ordered.ndim or (ordered.ndim, ordered._shape[:-1]) != (values.ndim, values._shape[:-1])
    ):
        raise RuntimeError(
            "searchsorted: the sorted sequence must be a vector, or match the values in all but the last dimension, "
            f"got shapes {ordered._shape} and {values._shape}"
        )
    if sorter is not None:
        if sorter._shape != ordered._shape or sorter._dtype is not _dtypes.int64:
            raise RuntimeError(
                f"searchsorted: sorter must be int64 of shape {ordered._shape}, got {sorter._describe()}"
            )
        ordered = ordered.gather(-1, sorter)
    found = _search(ordered, values, right=bool(right or side == "right"))
    return found.to(_dtypes.int32) if out_int32 else found


@function()
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """Return the bucket of each value, among increasing ``boundaries``."""
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize: the boundaries must be a vector, got shape {boundaries._shape}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@function()
def isin(elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Return whether each of ``elements`` is among ``test_elements``. ``assume_unique`` is only a hint."""
    values, tests = _in_common_dtype(elements, test_elements)
    check_kind("isin", values._dtype, "uif")
    if 0 < tests.numel() <= _FEW_TESTS:
        found = functools.reduce(operator.or_, [values == each for each in tests.reshape(-1).unbind()]).contiguous()
        return ~found if invert else found
    tests = tests.reshape(-1).sort().values
    if not len(tests):
        return values.new_full(values._shape, invert, dtype=_dtypes.bool_)
    nearest = tests.take(_search(tests[:-1], values, right=False))
    return nearest != values if invert else nearest == values


def run_starts(changes: Tensor) -> Tensor:
    """From whether each element differs from the one before, whether each starts a run. The first always does."""
    return pad(changes, (1, 0), value=True)


def _runs(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Where each run of equal elements or rows starts, and the number of the run that each is in."""
    changes = rows[1:] != rows[:-1]
    starts = run_starts(changes.any(1) if rows.ndim > 1 else changes)[: len(rows)]
    return starts.nonzero().view(-1), starts.cumsum(0) - 1


def _ranks(values: Tensor) -> Tensor:
    """The place of each element among the distinct ones."""
    ordered, order = values.reshape(-1).sort()
    return order.scatter(0, order, _runs(ordered)[1]).view(values._shape)


def _lexicographic_keys(rows: Tensor) -> Tensor:
    """One integer for each row, in the order of the rows. Each round ranks pairs of neighbouring columns."""
    while rows._shape[1] > 1:
        ranks = pad(_ranks(rows), (0, rows._shape[1] % 2))
        rows = ranks[:, ::2] * rows.numel() + ranks[:, 1::2]
    return rows[:, 0]


def _distinct(op: str, input: Tensor, dim: int | None, return_inverse: bool, return_counts: bool) -> Any:
    check_kind(op, input._dtype, "buif")
    x, along = (input.reshape(-1), 0) if dim is None else (input, _shapes.wrap_dim(op, dim, input.ndim))
    count, rows = x.size(along), x.detach()
    if dim is not None:
        width = math.prod(_shapes.with_size(x._shape, along))
        if not width:
            raise RuntimeError(f"{op}: only dimension {dim} may have size zero, got shape {x._shape}")
        rows = rows.movedim(along, 0).reshape(count, width)
    order = arange(count, device=x.device)
    if op == "unique":
        order = (rows if dim is None else _lexicographic_keys(rows)).argsort()
    starts, runs = _runs(rows[order])
    results = [x.index_select(along, order[starts])]
    if return_inverse:
        results.append(order.scatter(0, order, runs).view(input._shape if dim is None else count))
    if return_counts:
        results.append(cat([starts[1:], starts.new_full([1], count)])[: len(starts)] - starts)
    return tuple(results) if len(results) > 1 else results[0]


@export(out=False)
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """Return the distinct elements or slices along ``dim`` in order; if asked, which each input is, and how many.

    They are in order whatever ``sorted`` says.
    """
    return _distinct("unique", input, dim, return_inverse, return_counts)


@export(out=False)
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Like ``unique``, merging only equal neighbours."""
    return _distinct("unique_consecutive", input, dim, return_inverse, return_counts)

"""The two products of a pattern with dense matrices, which differentiate into one another."""

from __future__ import annotations

import math
from typing import Any

from .. import _dtypes
from .._core.tensor import Tensor
from .._dispatch import Primitive
from .._dispatch.families import Batch, apart, linear, side_by_side
from .._operations._arithmetic import conjugate
from ..backends import _kernels
from ..backends._backend import Array, Backend
from ._pattern import Pattern, take


def _side_by_side(op: Primitive, batch: Batch, dense: Tensor, values: Tensor | None, **options: Any) -> Any:
    """The samples of the dense matrix become more of its columns."""
    return NotImplemented if batch.has(values) else apart(batch, op(side_by_side(batch, dense), values, **options))


@Primitive.define(
    results=lambda dense, rows: (rows[0].shape[0] - 1, dense.shape[1]),
    batching=_side_by_side,
    kinds="uifc",
    tensors=("rows", "order"),
    heavy=True,
)
def _spmm(
    backend: Backend, dense: Array, values: Array, *, rows: tuple[Array, Array], order: tuple[Array, ...]
) -> Array:
    return _kernels.spmm(backend, dense, _kernels.gather(backend, values, index=order) if order else values, *rows)


def spmm(pattern: Pattern, values: Tensor | None, dense: Tensor, flip: bool = False) -> Tensor:
    """A sparse matrix, or its transpose, times ``dense``. Its rows are in order. With no ``values``, they are ones."""
    rows = tuple(pattern.by_columns if flip else pattern.by_rows)
    order = (pattern.column_order,) if flip and values is not None else ()
    return _spmm(dense, values, rows=rows, order=order, pattern=pattern, flip=flip)


@Primitive.define(
    "sampled_product", results=lambda places: places[0].shape, kinds="uifc", tensors=("places",), heavy=True
)
def _sampled(backend: Backend, a: Array, b: Array, *, places: tuple[Array, Array]) -> Array:
    return _kernels.sampled_product(backend, a, b, *places)


def sampled(a: Tensor, b: Tensor, *, pattern: Pattern) -> Tensor:
    """The entries of ``a @ b.T`` at ``pattern``."""
    return _sampled(a, b, places=tuple(pattern.indices), pattern=pattern)


_spmm.gradients(
    lambda grad, values, pattern, flip: spmm(pattern, None if values is None else conjugate(values), grad, not flip),
    lambda grad, dense, pattern, flip: (
        sampled(conjugate(dense), grad, pattern=pattern) if flip else sampled(grad, conjugate(dense), pattern=pattern)
    ),
)
_sampled.gradients(
    lambda grad, b, pattern: spmm(pattern, grad, conjugate(b)),
    lambda grad, a, pattern: spmm(pattern, grad, conjugate(a), flip=True),
)


@Primitive.define(
    "coalesce",
    results=lambda values, starts: (starts.shape[0] - 1, values.shape[1]),
    tangent=linear,
    kinds="uifc",
    tensors=("order", "starts"),
)
def _add_repeats(backend: Backend, values: Array, *, order: Array, starts: Array) -> Array:
    return _kernels.spmm(backend, values, None, starts, order)


_add_repeats.gradients(lambda grad, pattern: take(grad, pattern.places))


def merged_values(pattern: Pattern, values: Tensor) -> Tensor:
    """The values that go with ``pattern.merge``."""
    merged, order, _ = pattern.merge
    if merged.count == pattern.count:
        return take(values, order)
    rows = values.reshape(pattern.count, math.prod(values._shape[1:]))
    sums = _add_repeats(
        rows.long() if rows._dtype is _dtypes.bool_ else rows, order=order, starts=pattern.merge.starts, pattern=pattern
    )
    return sums.view(merged.count, *values._shape[1:]).to(values._dtype)

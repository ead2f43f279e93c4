"""The two products of a pattern with dense matrices, which differentiate into one another."""

from __future__ import annotations

import math

from .. import _dtypes
from .._core.tensor import Tensor
from .._dispatch import Primitive
from ..backends import _kernels
from ..backends._backend import Array, Backend
from ..ops._arithmetic import conjugate
from ._pattern import Pattern, take


@Primitive.define(kinds="uifc")
def _spmm(
    backend: Backend, dense: Array, values: Array, *, rows: tuple[Tensor, Tensor], pattern: Pattern, flip: bool
) -> Array:
    if flip and values is not None:
        values = _kernels.gather(backend, values, index=(pattern.column_order._read(),))
    return _kernels.spmm(backend, dense, values, *(each._read() for each in rows))


def spmm(pattern: Pattern, values: Tensor | None, dense: Tensor, flip: bool = False) -> Tensor:
    """A sparse matrix, or its transpose, times ``dense``. Its rows are in order. With no ``values``, they are ones."""
    rows = pattern.by_columns if flip else pattern.by_rows
    return _spmm(dense, values, rows=rows, pattern=pattern, flip=flip)


@Primitive.define("sampled_product", kinds="uifc")
def sampled(backend: Backend, a: Array, b: Array, *, pattern: Pattern) -> Array:
    """The entries of ``a @ b.T`` at ``pattern``."""
    return _kernels.sampled_product(backend, a, b, *(index._read() for index in pattern.indices))


_spmm.gradients(
    lambda grad, values, pattern, flip: spmm(pattern, None if values is None else conjugate(values), grad, not flip),
    lambda grad, dense, pattern, flip: (
        sampled(conjugate(dense), grad, pattern=pattern) if flip else sampled(grad, conjugate(dense), pattern=pattern)
    ),
)
sampled.gradients(
    lambda grad, b, pattern: spmm(pattern, grad, conjugate(b)),
    lambda grad, a, pattern: spmm(pattern, grad, conjugate(a), flip=True),
)


@Primitive.define("coalesce", kinds="uifc")
def _add_repeats(backend: Backend, values: Array, *, order: Tensor, starts: Tensor, pattern: Pattern) -> Array:
    return _kernels.spmm(backend, values, None, starts._read(), order._read())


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

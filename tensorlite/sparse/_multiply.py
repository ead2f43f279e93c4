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
def _spmm(backend: Backend, dense: Array, values: Array, *, starts: Tensor, columns: Tensor, pattern: Pattern) -> Array:
    return _kernels.spmm(backend, dense, values, starts._read(), columns._read())


def spmm(pattern: Pattern, values: Tensor | None, dense: Tensor, flip: bool = False) -> Tensor:
    """A sparse matrix, or its transpose, times ``dense``. Its rows are in order. With no ``values``, they are ones."""
    if flip:
        pattern, order = pattern.transposed
        values = None if values is None else take(values, order)
    return _spmm(dense, values, starts=pattern.starts, columns=pattern.indices[1], pattern=pattern)


@Primitive.define("sampled_product", kinds="uifc")
def sampled(backend: Backend, a: Array, b: Array, *, pattern: Pattern) -> Array:
    """The entries of ``a @ b.T`` at ``pattern``."""
    return _kernels.sampled_product(backend, a, b, *(index._read() for index in pattern.indices))


_spmm.gradients(
    lambda grad, values, pattern: spmm(pattern, None if values is None else conjugate(values), grad, flip=True),
    lambda grad, dense, pattern: sampled(grad, conjugate(dense), pattern=pattern),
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
    merged, order, starts = pattern.merge
    if merged.count == pattern.count:
        return take(values, order)
    rows = values.reshape(pattern.count, math.prod(values._shape[1:]))
    sums = _add_repeats(
        rows.long() if rows._dtype is _dtypes.bool_ else rows, order=order, starts=starts, pattern=pattern
    )
    return sums.view(merged.count, *values._shape[1:]).to(values._dtype)

"""The standard's statistical and utility functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import _api as tl
from .. import _dtypes, _shapes
from .._core.tensor import Tensor
from .._dtypes import DType
from ._publish import Axes, insulated, public
from ._types import floating


def reduced(op: Callable[..., Tensor], x: Tensor, axis: Axes | None, keepdims: bool, **options: Any) -> Tensor:
    """An empty tuple reduces no axis, where PyTorch's reduces all."""
    if axis == ():
        return insulated(op, x.unsqueeze(-1), dim=-1, **options)
    return insulated(op, x, dim=axis, keepdim=keepdims, **options)


def _reduction(name: str, op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def definition(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
        return reduced(op, x, axis, keepdims)

    return public(definition, name)


max = _reduction("max", tl.amax)
min = _reduction("min", tl.amin)
mean = _reduction("mean", lambda x, **how: floating(x).mean(**how))
all = _reduction("all", lambda x, **how: x.bool().all(**how))
any = _reduction("any", lambda x, **how: x.bool().any(**how))
argmax = _reduction("argmax", tl.argmax)
argmin = _reduction("argmin", tl.argmin)
count_nonzero = _reduction("count_nonzero", lambda x, **how: x.bool().sum(**how))


def _accumulator(x: Tensor, dtype: DType | None) -> DType | None:
    return _dtypes.uint64 if dtype is None and x._dtype._kind == "u" else dtype


@public
def sum(x: Tensor, /, *, axis: Axes | None = None, dtype: DType | None = None, keepdims: bool = False) -> Tensor:
    """Return the sum. Integers are added in 64 bits, and stay signed or unsigned."""
    return reduced(tl.sum, x, axis, keepdims, dtype=_accumulator(x, dtype))


@public
def prod(x: Tensor, /, *, axis: Axes | None = None, dtype: DType | None = None, keepdims: bool = False) -> Tensor:
    """Return the product. Integers are multiplied in 64 bits, and stay signed or unsigned."""
    dtype = _accumulator(x, dtype)
    if not isinstance(axis, tuple) or not axis:
        return reduced(tl.prod, x, axis, keepdims, dtype=dtype)
    for each in sorted(_shapes.wrap_dims("prod", axis, x.ndim), reverse=True):
        x = x.prod(each, keepdims, dtype=dtype)
    return x


def _spread(name: str) -> Callable[..., Tensor]:
    def definition(
        x: Tensor, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
    ) -> Tensor:
        x = floating(x)
        count = x.numel() if axis is None else math.prod(map(x.size, _shapes.wrap_dims(name, axis, x.ndim)))
        if count <= correction:
            return reduced(tl.sum, x.real, axis, keepdims) * math.nan
        return reduced(getattr(tl, name), x, axis, keepdims, correction=correction)

    return public(definition, name)


var = _spread("var")
std = _spread("std")


def _running(name: str, op: Callable[..., Tensor], initial: int) -> Callable[..., Tensor]:
    def definition(
        x: Tensor, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
    ) -> Tensor:
        if axis is None and x.ndim > 1:
            raise ValueError(f"{name}: needs an axis for shape {x._shape}")
        x, axis = x if x.ndim else x[None], _shapes.wrap_dim(name, axis or 0, x.ndim)
        result = insulated(op, x, dim=axis, dtype=_accumulator(x, dtype))
        if include_initial:
            return tl.cat([result.new_full(_shapes.with_size(x._shape, axis, 1), initial), result], axis)
        return result

    return public(definition, name)


cumulative_sum = _running("cumulative_sum", tl.cumsum, 0)
cumulative_prod = _running("cumulative_prod", tl.cumprod, 1)


@public
def diff(
    x: Tensor, /, *, axis: int = -1, n: int = 1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Return the ``n``-th forward difference, after joining ``prepend`` and ``append`` to the ends."""
    return tl.diff(tl.cat([part for part in (prepend, x, append) if part is not None], axis), n, axis)

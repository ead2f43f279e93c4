"""Differences, slopes and integrals of sampled values."""

from __future__ import annotations

import operator
from typing import Any

from .. import _dtypes, _shapes
from .._core.tensor import Tensor
from .._dispatch import check_kind
from .._dispatch.publishing import export, function
from .._dispatch.shortcuts import planned
from .._dtypes import Number
from .._shapes import Ints
from ._joining import cat
from ._reductions import as_inexact


def _neighbours(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """All but the last slice along ``dim``, and all but the first."""
    size = x.size(dim)
    return x.narrow(dim, 0, max(size - 1, 0)), x.narrow(dim, min(size, 1), max(size - 1, 0))


@export()
@planned
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Return the difference of each slice along ``dim`` from the one before, taken ``n`` times."""
    if not input._shape or operator.index(n) < 0:
        raise RuntimeError(f"diff: needs at least one dimension and n >= 0, got shape {input._shape} and n={n}")
    _shapes.wrap_dim("diff", dim, input.ndim)
    if not n:
        return input.clone()
    if prepend is not None or append is not None:
        input = cat([x for x in (prepend, input, append) if x is not None], dim)
    for _ in range(min(n, input._shape[dim]) or 1):
        before, after = _neighbours(input, dim)
        input = after != before if input._dtype is _dtypes.bool_ else after - before
    return input


def _slopes(y: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """The derivative along the last dimension, from the parabola through each three neighbours."""
    if isinstance(spacing, Tensor) and spacing._shape:
        if spacing._shape != y._shape[-1:]:
            raise RuntimeError(f"gradient: needs a vector of {y._shape[-1]} coordinates, got shape {spacing._shape}")
        gaps = diff(spacing)
        slopes = diff(y) / gaps
        inner = (gaps[1:] * slopes[..., :-1] + gaps[:-1] * slopes[..., 1:]) / (gaps[:-1] + gaps[1:])
    else:
        slopes, inner = diff(y) / spacing, (y[..., 2:] - y[..., :-2]) / spacing / 2
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:  # a parabola's slope over a gap is the mean of its slopes at the two ends
        first, last = 2 * first - inner[..., :1], 2 * last - inner[..., -1:]
    return cat([first, inner, last], -1)


@function(out=False)
def gradient(input: Tensor, *, spacing: Any = None, dim: Ints | None = None, edge_order: int = 1) -> tuple[Tensor, ...]:
    """Estimate the derivative along each ``dim``. ``spacing`` is a step, or a step or coordinates for each."""
    check_kind("gradient", input._dtype, "ifc")
    dims = range(input.ndim) if dim is None else _shapes.wrap_dims("gradient", dim, input.ndim)
    steps = spacing if isinstance(spacing, list | tuple) else [1 if spacing is None else spacing] * len(dims)
    if len(steps) != len(dims) or edge_order not in (1, 2) or any(input.size(at) <= edge_order for at in dims):
        raise RuntimeError(
            "gradient: needs one spacing for each dimension, and sizes above an edge_order of 1 or 2; "
            f"got {len(steps)} for dimensions {tuple(dims)} of shape {input._shape}, and edge_order={edge_order}"
        )
    return tuple(
        _slopes(input.movedim(at, -1), step, edge_order).movedim(-1, at).contiguous() for at, step in zip(dims, steps)
    )


def _trapezoids(op: str, y: Tensor, x: Tensor | None, dx: Number | None, dim: int) -> Tensor:
    if x is not None and dx is not None:
        raise TypeError(f"{op}: give either x or dx, not both")
    check_kind(op, y._dtype, "uifc")
    size, dim = y.size(dim), _shapes.wrap_dim(op, dim, y.ndim)
    if x is None:
        width: Any = 1 if dx is None else dx
    elif x.ndim == 1 and len(x) != size:
        raise RuntimeError(f"{op}: needs one x for each of {size} samples, got {len(x)}")
    else:
        check_kind(op, x._dtype, "uifc")
        ones = (1,) * y.ndim
        width = diff(x.view(_shapes.with_size(ones, dim, size) if x.ndim == 1 else ones[x.ndim :] + x._shape), dim=dim)
    before, after = _neighbours(y, dim)
    return as_inexact((before + after) * width) / 2


@function("trapz", out=False)
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Number | None = None, dim: int = -1) -> Tensor:
    """Integrate along ``dim`` by the trapezoid rule. The samples lie at ``x``, or ``dx`` apart (1 by default)."""
    return _trapezoids("trapezoid", y, x, dx, dim).sum(_shapes.wrap_dim("trapezoid", dim, y.ndim))


@function(out=False)
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Number | None = None, dim: int = -1) -> Tensor:
    """Return ``trapezoid`` up to each sample but the first."""
    return _trapezoids("cumulative_trapezoid", y, x, dx, dim).cumsum(_shapes.wrap_dim("trapezoid", dim, y.ndim))

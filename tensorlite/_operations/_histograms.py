"""Counting values in bins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import _dtypes
from .._core.tensor import Tensor
from .._dispatch import check_kind
from .._dispatch.publishing import export, function
from ._common import in_float32
from ._creation import linspace
from ._indexing import bounds
from ._return_types import result_type
from ._searching import bucketize

_SHARES, _LEAST_SHARED = 16, 1 << 16


def _counted_in_shares(values: Tensor, size: int) -> Tensor:
    """Each share of the values has counts of its own, so that threads can take them apart."""
    whole, one = len(values) - len(values) % _SHARES, values.new_ones(())
    shares = values[:whole].reshape(_SHARES, -1)
    counts = values.new_zeros(_SHARES, size).scatter_add_(1, shares, one.expand(shares._shape)).sum(0)
    return counts.index_put_((values[whole:],), one, True)


@export(out=False)
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """Return how often each of 0, 1, 2, ... occurs, or the sum of the ``weights`` of its occurrences."""
    check_kind("bincount", input._dtype, "ui")
    low, high = bounds(input)
    if input.ndim != 1 or low < 0 or minlength < 0:
        raise RuntimeError(f"bincount: needs a vector and a minlength that are not negative, got {input._describe()}")
    if weights is not None and weights._shape != input._shape:
        raise RuntimeError(f"bincount: the weights must have shape {input._shape}, got {weights._shape}")
    size = max(high + 1, minlength)
    if weights is None and len(input) >= max(_LEAST_SHARED, 4 * _SHARES * size):
        return _counted_in_shares(input.long(), size)
    if weights is None or not len(input):
        weights = input.new_ones((), dtype=_dtypes.int64).expand(input._shape)
    elif weights._dtype is not _dtypes.float32:
        weights = weights.double()
    return weights.new_zeros(size).index_add_(0, input.long(), weights)


def _outer_edges(op: str, values: Tensor, given: Sequence[float] | None, margin: float) -> tuple[float, float]:
    """The range to cover: that of the values by default, and widened by ``margin`` if it is a single point."""
    has_range = values.numel() and values._backend._has_values
    low, high = given or ((float(values.min()), float(values.max())) if has_range else (0, 1))
    if not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise RuntimeError(f"{op}: the range must be finite and increasing, got [{low}, {high}]")
    return (low, high) if low < high else (low - margin, high + margin)


def _totals(cells: Tensor, weights: Tensor, count: int) -> Tensor:
    return weights.new_zeros(count).index_add_(0, cells, weights)


def _check_count(op: str, bins: int) -> None:
    if bins <= 0:
        raise RuntimeError(f"{op}: needs at least one bin, got {bins}")


@export()
@in_float32
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Count the values in equal bins from ``min`` to ``max``. If those are equal, the values give the range."""
    check_kind("histc", input._dtype, "f")
    _check_count("histc", bins)
    x = input.detach().reshape(-1)
    low, high = (x.new_full((), edge) for edge in _outer_edges("histc", x, None if min == max else (min, max), 1))
    inside = (x >= low) & (x <= high)
    places = (x.where(inside, low) - low) * bins / (high - low)
    return _totals(places.nan_to_num().long().clamp(0, bins - 1), inside.long(), bins).to(input._dtype)


def _edges(op: str, values: Tensor, bins: Any, span: Sequence[float] | None) -> Tensor:
    if not isinstance(bins, Tensor):
        _check_count(op, bins)
        return linspace(*_outer_edges(op, values, span, 0.5), bins + 1, dtype=values._dtype, device=values.device)
    if span is not None:
        raise TypeError(f"{op}: give either the edges of the bins or a range, not both")
    if bins.ndim != 1 or len(bins) < 2 or bins._dtype is not values._dtype:
        raise RuntimeError(f"{op}: the edges must be a vector of two or more {values._dtype}, got {bins._describe()}")
    return bins.detach().clone()


_Histogram, _Histogramdd = (result_type(name, "hist", "bin_edges") for name in ("histogram", "histogramdd"))


@function(out=False)
def histogramdd(
    input: Tensor,
    bins: Any,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Any:
    """Count the points, which lie along the last dimension, in a grid. ``bins`` gives counts or edges for each axis."""
    check_kind("histogramdd", input._dtype, "f")
    if input.ndim < 2:
        raise RuntimeError(f"histogramdd: needs at least 2 dimensions, got shape {input._shape}")
    axes = input.detach().flatten(0, -2).unbind(1)
    bins = bins if isinstance(bins, list | tuple) else [bins] * len(axes)
    spans = [None] * len(axes) if range is None else list(zip(range[::2], range[1::2]))
    if not len(bins) == len(spans) == len(axes):
        raise RuntimeError(f"histogramdd: needs bins, and any range, for each of {len(axes)} axes")
    if weight is not None and (weight._shape != input._shape[:-1] or weight._dtype is not input._dtype):
        raise RuntimeError(f"histogramdd: needs one weight of {input._dtype} for each point, got {weight._describe()}")
    edges = tuple(_edges("histogramdd", *each) for each in zip(axes, bins, spans))
    cells = input.new_zeros(math.prod(input._shape[:-1]), dtype=_dtypes.int64)
    inside, volumes = cells == 0, input.new_ones(())
    for values, edge in zip(axes, edges):
        inside = inside & (values >= edge[0]) & (values <= edge[-1])
        cells = cells * (len(edge) - 1) + bucketize(values, edge[1:-1], right=True)
        volumes = volumes[..., None] * edge.diff()
    weights = inside.long() if weight is None else weight.detach().reshape(-1).double().where(inside, 0)
    counts = _totals(cells, weights, volumes.numel()).view(volumes._shape).to(input._dtype)
    return _Histogramdd(counts / counts.sum() / volumes if density else counts, edges)


@export()
def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Any:
    """Count the values in a number of equal bins, or between given edges. The last bin holds its upper edge too."""
    if weight is not None and weight._shape != input._shape:
        raise RuntimeError(f"histogram: the weights must have shape {input._shape}, got {weight._shape}")
    counts, (edges,) = histogramdd(
        input.reshape(input.numel(), 1), [bins], range, weight if weight is None else weight.reshape(-1), density
    )
    return _Histogram(counts, edges)

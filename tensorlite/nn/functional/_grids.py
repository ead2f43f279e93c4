"""Sampling images at the points of a grid. Coordinates run from -1 to 1, and come width first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ... import _dtypes, _shapes
from ..._api import arange, cat, linspace, stack, where
from ..._core.tensor import Tensor
from ..._dispatch import check_kind
from ..._operations._grids import SAMPLE
from ..._operations._indexing import GATHER
from ...backends._kernels.resampling import cubic_weights
from ._activations import hardtanh
from ._shared import composed

__all__ = ["affine_grid", "grid_sample"]

MODES, PADDING_MODES = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")


@composed
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """Return the grid for :func:`grid_sample` that maps an output of shape ``size`` by the matrices ``theta``."""
    shape = _shapes.as_ints("affine_grid", "size", size)
    rank = len(shape) - 2
    if rank not in (2, 3):
        raise NotImplementedError(f"affine_grid: size must be (batch, channels) and 2 or 3 more sizes, got {shape}")
    if not theta._dtype.is_floating_point or theta._shape[1:] != (rank, rank + 1) or min(shape) < 1:
        raise ValueError(
            f"affine_grid: needs positive sizes and floats of shape (batch, {rank}, {rank + 1}), "
            f"got {shape} and {theta._describe()}"
        )
    if len(theta) != shape[0]:
        raise RuntimeError(f"affine_grid: needs a matrix for each of {shape[0]} samples, got {len(theta)}")
    *columns, grid = theta.view(shape[0], *[1] * rank, rank, rank + 1).unbind(-1)
    for axis, (column, count) in enumerate(zip(columns, reversed(shape))):
        reach = float(count > 1) if align_corners else (count - 1) / count
        places = linspace(-reach, reach, count, dtype=theta._dtype, device=theta.device)
        grid = grid + column * places.view(count, *[1] * (axis + 1))
    return grid


def _inside(places: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    """Bring places into the image, unless the padding is zeros."""
    if padding_mode == "zeros":
        return places
    edge, period = (0, 2 * (size - 1)) if align_corners else (-0.5, 2 * size)
    if padding_mode == "reflection" and period:
        phase = (places - edge).abs() % period
        places = where(phase > period / 2, period - phase, phase) + edge
    return hardtanh(where(places.isnan(), 0, places), 0, size - 1)


def _in_pixels(coordinate: Tensor, size: int, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    places = (coordinate + 1) * ((size - 1) / 2) if align_corners else (coordinate + 1) * (size / 2) - 0.5
    return places if mode == "bicubic" else _inside(places, size, padding_mode, align_corners)


def _taps(coordinate: Tensor, size: int, mode: str, padding_mode: str, align_corners: bool) -> tuple[Tensor, Tensor]:
    """The pixels that points read along one dimension, and their weights. Both have a new first dimension."""
    places = _in_pixels(coordinate, size, mode, padding_mode, align_corners)
    if mode == "nearest":  # the weight is one, with a gradient of zero
        return places.detach().round()[None], where(places.new_ones((), dtype=_dtypes.bool_), 1, places)[None]
    first = places.detach().floor()
    part = places - first
    if mode == "bilinear":
        return stack([first, first + 1]), stack([1 - part, part])
    near, far = cubic_weights(stack([part + 1, part, 1 - part, 2 - part]), -0.75)
    pixels = stack([first + offset for offset in range(-1, 3)])
    return _inside(pixels, size, padding_mode, align_corners), cat([far[:1], near[1:3], far[3:]])


@composed
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Sample (batch, channels, ...) at the points of (batch, output, coordinate), in two or three dimensions."""
    op, image, rank = "grid_sample", input._shape[2:], input.ndim - 2
    if mode not in MODES or padding_mode not in PADDING_MODES:
        raise ValueError(
            f"{op}: needs a mode in {MODES} and a padding_mode in {PADDING_MODES}, got {mode!r} and {padding_mode!r}"
        )
    if rank not in ((2,) if mode == "bicubic" else (2, 3)) or 0 in image:
        raise RuntimeError(f"{op}: needs non-empty 2-D images or, unless bicubic, 3-D ones; got shape {input._shape}")
    batch, channels = input._shape[:2]
    if (grid.ndim, grid._shape[:1], grid._shape[-1:], grid._dtype) != (input.ndim, (batch,), (rank,), input._dtype):
        raise RuntimeError(
            f"{op}: the grid must be {input._dtype._name} of shape ({batch}, {rank} sizes, {rank}), "
            f"got {grid._describe()}"
        )
    check_kind(op, input._dtype, "f")
    if rank == 2 and mode == "bilinear":
        axes = zip(grid.flatten(1, 2).unbind(-1)[::-1], image)
        y, x = (_in_pixels(coordinate, size, mode, padding_mode, bool(align_corners)) for coordinate, size in axes)
        return SAMPLE(input, y, x, slopes=(False, False)).view(batch, channels, *grid._shape[1:3])
    # Each dimension adds a leading one for its taps.
    rows = arange(batch, device=input.device).view(batch, *[1] * rank)
    weights: Any = 1
    found: Any = True
    for dim, (size, coordinate) in enumerate(zip(image, grid.unbind(-1)[::-1])):
        pixels, shares = (
            x[(slice(None), *[None] * dim)] for x in _taps(coordinate, size, mode, padding_mode, bool(align_corners))
        )
        within = (pixels >= 0) & (pixels < size)
        rows, weights, found = rows * size + where(within, pixels, 0).long(), shares * weights, within & found
    count = batch * math.prod(image)
    table = cat([input.movedim(1, -1).reshape(count, channels), input.new_zeros(1, channels)])
    values = GATHER(table, index=(where(found, rows, count),)) * weights.unsqueeze(-1)
    return values.sum(range(rank)).movedim(-1, 1).contiguous()

"""Pooling regions of interest, each ``(image, left, top, right, bottom)``, into a grid of *bins*.

The images become a table with a row for each pixel. A bin is then a weighted sum of rows, which is ``embedding_bag``.
"""

from __future__ import annotations

from typing import NamedTuple

from ... import _dtypes
from ..._api import arange, stack
from ..._core.tensor import Tensor
from ...nn import functional as F

_GATHERED = 1 << 22  # the most values that roi_pool looks at at a time


class _Taps(NamedTuple):
    """Along one axis: the pixels that the bins read, bin after bin, their weights, and how many each bin has."""

    pixels: Tensor
    weights: Tensor
    counts: Tensor  # by region and bin


def _check(op: str, input: Tensor, rois: Tensor, size: tuple[int, int]) -> None:
    if input.ndim != 4 or rois.ndim != 2 or rois.shape[1] != 5:
        raise RuntimeError(f"{op}: needs an input (N, C, H, W) and rois (K, 5), got {input._shape} and {rois._shape}")
    if input.dtype is not rois.dtype or not input.is_floating_point():
        raise RuntimeError(f"{op}: input and rois need one floating-point dtype, got {input.dtype} and {rois.dtype}")
    if min(size) < 1:
        raise RuntimeError(f"{op}: the output size must be positive, got {size}")
    if not (rois.isfinite().all() & (rois[:, 0] > -1).all() & (rois[:, 0] < len(input)).all()):
        raise RuntimeError(f"{op}: rois must be finite, and each must start with an index among {len(input)} images")


def _widened(x: Tensor) -> Tensor:
    return x.to(_dtypes.promote_types(x.dtype, _dtypes.float32))


def _corners(rois: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """The first and last corner of each region, as (2, K, 1): along the height, then along the width."""
    scaled = (_widened(rois.detach()) * scale).T[:, :, None]
    return scaled[[2, 1]], scaled[[4, 3]]


def _rounded(x: Tensor) -> Tensor:
    """Halves go away from zero."""
    return (x.double().abs() + 0.5).floor().copysign(x).to(x.dtype)


def _enumerated(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For items that come in runs of these lengths: the run of each, and its place in the run."""
    counts = counts.flatten()
    runs = arange(len(counts), device=counts.device).repeat_interleave(counts)
    return runs, arange(len(runs), device=counts.device) - (counts.cumsum(0) - counts)[runs]


def _interpolating(start: Tensor, length: Tensor, bins: int, sampling_ratio: int, size: int) -> _Taps:
    """The mean of evenly spaced samples in each bin, each of which lies between two pixels."""
    step = (length / bins).expand(-1, bins)
    samples = step.ceil().clamp(min=0) if sampling_ratio <= 0 else step.new_full(step.shape, sampling_ratio)
    starts = start + arange(bins, device=start.device) * step
    owners, places = _enumerated(samples.long())
    starts, step, count = (x.flatten()[owners] for x in (starts, step, samples))
    at = starts + (places.to(step.dtype) + 0.5) * step / count
    is_near = (at >= -1) & (at <= size)  # the others count as zero, so a region costs no more than its image
    at, count, owners = at[is_near].clamp(0, size - 1), count[is_near], owners[is_near]
    below = at.floor()
    pixels = stack([below, (below + 1).clamp(max=size - 1)], 1).long()
    weights = stack([1 - (at - below), at - below], 1) / count[:, None]
    return _Taps(pixels.flatten(), weights.flatten(), 2 * owners.bincount(minlength=samples.numel()).view_as(samples))


def _whole_pixels(start: Tensor, length: Tensor, bins: int, end: int) -> tuple[Tensor, Tensor]:
    """The first pixel of each bin, and how many it has before ``end``."""
    edges = arange(bins + 1, device=start.device) * (length / bins)
    first, last = ((x + start).clamp(0, end).long() for x in (edges[:, :-1].floor(), edges[:, 1:].ceil()))
    return first, last - first


def _averaging(start: Tensor, length: Tensor, bins: int, end: int) -> _Taps:
    first, counts = _whole_pixels(start, length, bins, end)
    owners, places = _enumerated(counts)
    return _Taps(first.flatten()[owners] + places, 1 / counts.flatten()[owners].to(start.dtype), counts)


def _pooled(input: Tensor, rois: Tensor, down: _Taps, across: _Taps, is_position_sensitive: bool) -> Tensor:
    """Sum over every pair of a bin's taps. If position-sensitive, each bin has channels of its own."""
    (images, channels, height, width), grid = input.shape, (down.counts.shape[1], across.counts.shape[1])
    planes = grid[0] * grid[1] if is_position_sensitive else 1
    if channels % planes:
        raise RuntimeError(f"input channels must be a multiple of pooling height * pooling width, got {channels}")
    table = _widened(input).reshape(images, channels // planes, planes * height * width).mT.flatten(0, 1)

    def for_each_bin(vertical: Tensor, horizontal: Tensor) -> tuple[Tensor, Tensor]:
        shape = (len(rois), *grid)
        return vertical[:, :, None].expand(shape).flatten(), horizontal[:, None].expand(shape).flatten()

    tall, wide = for_each_bin(down.counts, across.counts)
    first_y, first_x = for_each_bin(*(x.flatten().cumsum(0).view(x.shape) - x for x in (down.counts, across.counts)))
    plane = rois[:, :1].long() * planes + arange(grid[0] * grid[1], device=rois.device) % planes
    # A bin has a line for each of its vertical taps, and a line an entry for each horizontal one.
    bins, y = _enumerated(tall)
    y += first_y[bins]
    lines, x = _enumerated(wide[bins])
    x += first_x[bins][lines]
    rows = ((plane.flatten()[bins] * height + down.pixels[y]) * width)[lines] + across.pixels[x]
    weights, sizes = down.weights[y][lines] * across.weights[x], tall * wide
    if len(rois):
        sums = F.embedding_bag(rows, table, sizes.cumsum(0) - sizes, mode="sum", per_sample_weights=weights)
    else:
        sums = table[:0]
    return sums.view(len(rois), *grid, channels // planes).permute(0, 3, 1, 2).contiguous().to(input.dtype)


def _with_channels(pooled: Tensor) -> tuple[Tensor, Tensor]:
    """A position-sensitive result, and the input channel of each of its values."""
    channels = arange(pooled.shape[1:].numel(), dtype=_dtypes.int32, device=pooled.device)
    return pooled, channels.view(pooled.shape[1:]).expand(pooled.shape).contiguous()


def _aligned(
    input: Tensor, rois: Tensor, scale: float, grid: tuple[int, int], ratio: int, is_centred: bool
) -> list[_Taps]:
    first, last = (corner - 0.5 * is_centred for corner in _corners(rois, scale))
    lengths = last - first if is_centred else (last - first).clamp(min=1)
    return [_interpolating(first[axis], lengths[axis], grid[axis], ratio, input.shape[2 + axis]) for axis in (0, 1)]


def roi_align(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, sampling_ratio: int, aligned: bool
) -> Tensor:
    _check("roi_align", input, rois, (height, width))
    down, across = _aligned(input, rois, scale, (height, width), sampling_ratio, aligned)
    return _pooled(input, rois, down, across, False)


def ps_roi_align(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, sampling_ratio: int
) -> tuple[Tensor, Tensor]:
    _check("ps_roi_align", input, rois, (height, width))
    down, across = _aligned(input, rois, scale, (height, width), sampling_ratio, True)
    return _with_channels(_pooled(input, rois, down, across, True))


def ps_roi_pool(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, margin: int = 1
) -> tuple[Tensor, Tensor]:
    """torchvision leaves the last row and column out of the result, but not out of its gradient. That is ``margin``."""
    _check("ps_roi_pool", input, rois, (height, width))
    first, last = map(_rounded, _corners(rois, scale))
    lengths = (last - first).clamp(min=1)
    down = _averaging(first[0], lengths[0], height, input.shape[2] - margin)
    across = _averaging(first[1], lengths[1], width, input.shape[3] - margin)
    return _with_channels(_pooled(input, rois, down, across, True))


def roi_pool(input: Tensor, rois: Tensor, scale: float, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The maximum of each bin, and the pixel that has it. An empty bin has 0 and -1."""
    _check("roi_pool", input, rois, (height, width))
    first, last = map(_rounded, _corners(rois, scale))
    lengths, shape = (last - first + 1).clamp(min=1), (len(rois), height, width)
    channels, rows, columns = input.shape[1:]
    top, tall = (x[:, :, None].expand(shape).flatten() for x in _whole_pixels(first[0], lengths[0], height, rows))
    left, wide = (x[:, None].expand(shape).flatten() for x in _whole_pixels(first[1], lengths[1], width, columns))
    image_starts = rois[:, 0].long().repeat_interleave(height * width) * (rows * columns)
    table = input.detach().permute(0, 2, 3, 1).flatten(0, 2)
    table = table.masked_fill(table.isnan(), -float("inf"))  # a NaN is never the maximum
    winners = top.new_full((len(top), channels), -1)
    # Bins of one size are searched together.
    sizes = tall * (columns + 1) + wide
    for size in sizes[(tall > 0) & (wide > 0)].unique().tolist():
        down, across = (arange(each, device=input.device) for each in divmod(size, columns + 1))
        window = (down[:, None] * columns + across).flatten()
        for bins in (sizes == size).nonzero()[:, 0].split(max(_GATHERED // max(len(window) * channels, 1), 1)):
            corners = (top[bins] * columns + left[bins])[:, None]
            winners[bins] = corners + window[table[image_starts[bins, None] + corners + window].argmax(1)]
    argmax = winners.view(*shape, channels).permute(0, 3, 1, 2).contiguous()
    pooled = input.flatten()[_places(rois, argmax, rows * columns)].masked_fill(argmax < 0, 0)
    return pooled, argmax.int()


def _places(rois: Tensor, argmax: Tensor, pixels: int) -> Tensor:
    """Where the maxima are in the flattened input."""
    planes = rois[:, :1].long() * argmax.shape[1] + arange(argmax.shape[1], device=rois.device)
    return (planes * pixels)[:, :, None, None] + argmax.clamp(min=0)


def roi_pool_backward(
    grad: Tensor, rois: Tensor, argmax: Tensor, scale: float, height: int, width: int, *shape: int
) -> Tensor:
    total, places = grad.new_zeros(shape), _places(rois, argmax.long(), shape[2] * shape[3])
    return total.flatten().index_add(0, places.flatten(), grad.masked_fill(argmax < 0, 0).flatten()).view(shape)

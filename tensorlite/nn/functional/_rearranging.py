"""Functions that move elements about."""

from __future__ import annotations

import math
from typing import Any

from ..._core.tensor import Tensor
from ..._dispatch.publishing import checked
from ..._operations import _indexing, _padding
from ..._operations._conv import batched, check_rank, per_dimension
from ..._operations._patches import FOLD, UNFOLD
from ..._shapes import Ints, Shape
from ...backends._kernels import Window

__all__ = [
    "channel_shuffle", "fold", "native_channel_shuffle", "one_hot", "pad", "pixel_shuffle", "pixel_unshuffle", "unfold",
]  # fmt: skip

one_hot = checked(_indexing.one_hot)
pad = checked(_padding.pad)


def _window(op: str, image: Shape, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Window:
    moves = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
    size, strides, dilations = (per_dimension(op, name, value, 2, 1) for name, value in moves.items())
    paddings = per_dimension(op, "padding", padding, 2, 0)
    window = Window(size, strides, dilations, paddings, paddings)
    if min(window.output(image) + image) < 1:
        raise RuntimeError(
            f"{op}: the kernel reaches over {window.reach()}, which must fit in the padded image, "
            f"{window.padded(image)}"
        )
    return window


@checked
def unfold(input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> Tensor:
    """Lay out the sliding windows of images as (batch, channels * kernel elements, positions)."""
    check_rank("unfold", input._shape, 2)
    window = _window("unfold", input._shape[-2:], kernel_size, dilation, padding, stride)
    return batched(2, lambda x: UNFOLD(x, window=window), input)


@checked
def fold(
    input: Tensor, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    """Put the windows of :func:`unfold` back into images of ``output_size``, adding where they overlap."""
    check_rank("fold", input._shape, 1)
    image = per_dimension("fold", "output_size", output_size, 2, 1)
    window = _window("fold", image, kernel_size, dilation, padding, stride)
    taps, positions = math.prod(window.size), math.prod(window.output(image))
    if input._shape[-2] % taps or input._shape[-1] != positions:
        raise RuntimeError(f"fold: the input must be (batch, channels * {taps}, {positions}), got shape {input._shape}")
    return batched(1, lambda x: FOLD(x, image=image, window=window), input)


def _shuffled(input: Tensor, parts: Shape, order: Shape, shape: Shape) -> Tensor:
    """A copy with the last dimensions split into ``parts``, put in ``order``, and merged into ``shape``."""
    lead = input._shape[: input.ndim - len(shape)]
    moved = input.reshape(math.prod(lead), *parts).permute(0, *(1 + dim for dim in order))
    return moved._copy_in_order(None).view(lead + shape)


@checked
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Turn (..., channels * r * r, height, width) into (..., channels, height * r, width * r)."""
    (r,) = per_dimension("pixel_shuffle", "upscale_factor", upscale_factor, 1, 1)
    if input.ndim < 3 or input._shape[-3] % (r * r):
        raise RuntimeError(f"pixel_shuffle: needs (..., a multiple of {r * r}, height, width), got {input._shape}")
    channels, (height, width) = input._shape[-3] // (r * r), input._shape[-2:]
    return _shuffled(input, (channels, r, r, height, width), (0, 3, 1, 4, 2), (channels, height * r, width * r))


@checked
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of :func:`pixel_shuffle`."""
    (r,) = per_dimension("pixel_unshuffle", "downscale_factor", downscale_factor, 1, 1)
    if input.ndim < 3 or input._shape[-2] % r or input._shape[-1] % r:
        raise RuntimeError(f"pixel_unshuffle: needs (..., channels) and two multiples of {r}, got {input._shape}")
    channels, height, width = input._shape[-3], input._shape[-2] // r, input._shape[-1] // r
    return _shuffled(input, (channels, height, r, width, r), (0, 2, 4, 1, 3), (channels * r * r, height, width))


@checked
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Cut the channels into ``groups``, and interleave those."""
    (groups,) = per_dimension("channel_shuffle", "groups", groups, 1, 1)
    if input.ndim < 3 or input._shape[1] % groups:
        raise RuntimeError(f"channel_shuffle: needs (batch, a multiple of {groups}, ...), got shape {input._shape}")
    parts = (groups, input._shape[1] // groups, math.prod(input._shape[2:]))
    return _shuffled(input, parts, (1, 0, 2), input._shape[1:])


native_channel_shuffle = channel_shuffle

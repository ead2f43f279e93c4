"""Layers that move elements about."""

from __future__ import annotations

from ..._shapes import Ints
from .. import functional as F
from ._function_layer import _FunctionLayer

__all__ = ["ChannelShuffle", "Fold", "PixelShuffle", "PixelUnshuffle", "Unfold"]


class PixelShuffle(_FunctionLayer, function=F.pixel_shuffle):
    """Turn (..., channels * r * r, height, width) into (..., channels, height * r, width * r)."""

    def __init__(self, upscale_factor: int) -> None:
        self._keep(upscale_factor=upscale_factor)


class PixelUnshuffle(_FunctionLayer, function=F.pixel_unshuffle):
    """The inverse of :class:`PixelShuffle`."""

    def __init__(self, downscale_factor: int) -> None:
        self._keep(downscale_factor=downscale_factor)


class ChannelShuffle(_FunctionLayer, function=F.channel_shuffle):
    """Cut the channels into ``groups``, and interleave those."""

    def __init__(self, groups: int) -> None:
        self._keep(groups=groups)


class Unfold(_FunctionLayer, function=F.unfold):
    """Lay out the sliding windows of images as (batch, channels * kernel elements, positions)."""

    def __init__(self, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> None:
        self._keep(kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)


class Fold(_FunctionLayer, function=F.fold):
    """Put the windows of :class:`Unfold` back into images of ``output_size``, adding where they overlap."""

    def __init__(
        self, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
    ) -> None:
        self._keep(output_size=output_size, kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)

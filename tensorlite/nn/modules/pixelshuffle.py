"""Layers that trade channels for resolution."""

from .. import functional as F
from ._function_layer import _FunctionLayer

__all__ = ["PixelShuffle", "PixelUnshuffle"]


class PixelShuffle(_FunctionLayer, function=F.pixel_shuffle):
    """Turn (..., channels * r * r, height, width) into (..., channels, height * r, width * r)."""

    def __init__(self, upscale_factor: int) -> None:
        self._keep(upscale_factor=upscale_factor)


class PixelUnshuffle(_FunctionLayer, function=F.pixel_unshuffle):
    """The inverse of :class:`PixelShuffle`."""

    def __init__(self, downscale_factor: int) -> None:
        self._keep(downscale_factor=downscale_factor)

"""Layers that turn sliding windows into columns, and back."""

from ..._shapes import Ints
from .. import functional as F
from ._function_layer import _FunctionLayer

__all__ = ["Fold", "Unfold"]


class Fold(_FunctionLayer, function=F.fold):
    """Put the windows of :class:`Unfold` back into images of ``output_size``, adding where they overlap."""

    def __init__(
        self, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
    ) -> None:
        self._keep(output_size=output_size, kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)


class Unfold(_FunctionLayer, function=F.unfold):
    """Lay out the sliding windows of images as (batch, channels * kernel elements, positions)."""

    def __init__(self, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> None:
        self._keep(kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)

"""Layers that pad the last dimensions. ``padding`` is one amount, or (before, after) pairs from the last one back."""

from __future__ import annotations

from typing import ClassVar

from ..._core.tensor import Tensor
from ..._shapes import Ints
from .. import functional as F
from .module import Module
from .utils import _repeated

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d", "ConstantPad3d",
    "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d", "ReplicationPad2d", "ReplicationPad3d",
    "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
]  # fmt: skip


class _PadNd(Module):
    _rank: ClassVar[int]
    _mode: ClassVar[str]
    value: float | None = None

    def __init__(self, padding: Ints) -> None:
        super().__init__()
        self.padding = _repeated(2 * self._rank, padding)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPadNd(_PadNd):
    _mode = "constant"

    def __init__(self, padding: Ints, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return self._settings("padding", "value")


class _ZeroPadNd(_ConstantPadNd):
    def __init__(self, padding: Ints) -> None:
        super().__init__(padding, 0.0)

    extra_repr = _PadNd.extra_repr


class ConstantPad1d(_ConstantPadNd):
    """Pad a sequence with ``value``."""

    _rank = 1


class ConstantPad2d(_ConstantPadNd):
    """Pad an image with ``value``."""

    _rank = 2


class ConstantPad3d(_ConstantPadNd):
    """Pad a volume with ``value``."""

    _rank = 3


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    """Pad a sequence with zeros."""


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    """Pad an image with zeros."""


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    """Pad a volume with zeros."""


class ReflectionPad1d(_PadNd):
    """Pad a sequence with its mirror image about the edge."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_PadNd):
    """Pad an image with its mirror image about the edge."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_PadNd):
    """Pad a volume with its mirror image about the edge."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_PadNd):
    """Pad a sequence by repeating its edge."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_PadNd):
    """Pad an image by repeating its edge."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_PadNd):
    """Pad a volume by repeating its edge."""

    _rank, _mode = 3, "replicate"


class CircularPad1d(_PadNd):
    """Pad a sequence with its opposite end."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_PadNd):
    """Pad an image with its opposite end."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_PadNd):
    """Pad a volume with its opposite end."""

    _rank, _mode = 3, "circular"

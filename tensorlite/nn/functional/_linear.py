"""Linear maps and convolutions."""

from __future__ import annotations

from ..._api import conv1d, conv2d, conv3d
from ...ops import _products
from ...ops._export import checked

__all__ = ["conv1d", "conv2d", "conv3d", "linear"]

linear = checked(_products.linear)

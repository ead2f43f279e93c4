"""Functions that move elements about."""

from __future__ import annotations

from ...ops import _indexing, _joining
from ...ops._export import checked

__all__ = ["one_hot", "pad"]

one_hot = checked(_indexing.one_hot)
pad = checked(_joining.pad)

"""Counting values in bins."""

from __future__ import annotations

from .. import _dtypes
from .._core.tensor import Tensor
from .._dispatch import check_kind
from ._export import export
from ._indexing import bounds


@export(out=False)
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """Return how often each of 0, 1, 2, ... occurs, or the sum of the ``weights`` of its occurrences."""
    check_kind("bincount", input._dtype, "ui")
    low, high = bounds(input)
    if input.ndim != 1 or low < 0 or minlength < 0:
        raise RuntimeError(f"bincount: needs a vector and a minlength that are not negative, got {input._describe()}")
    if weights is not None and weights._shape != input._shape:
        raise RuntimeError(f"bincount: the weights must have shape {input._shape}, got {weights._shape}")
    if weights is None or not len(input):
        weights = input.new_ones((), dtype=_dtypes.int64).expand(input._shape)
    elif weights._dtype is not _dtypes.float32:
        weights = weights.double()
    return weights.new_zeros(max(high + 1, minlength)).index_add_(0, input.long(), weights)

"""Causal masks for ``scaled_dot_product_attention``, as bool tensors."""

from __future__ import annotations

from ... import _dtypes
from ..._api import ones
from ..._core.tensor import Tensor

__all__ = ["causal_lower_right", "causal_upper_left"]


def causal_upper_left(queries: int, keys: int, /) -> Tensor:
    """The mask with which the first query sees only the first key."""
    return ones(queries, keys, dtype=_dtypes.bool_).tril()


def causal_lower_right(queries: int, keys: int, /) -> Tensor:
    """The mask with which only the last query sees the last key, as when earlier keys come from a cache."""
    return ones(queries, keys, dtype=_dtypes.bool_).tril(keys - queries)

"""Checks of arguments that several families of ops share."""

from __future__ import annotations

from .. import _dtypes
from .._core.tensor import Tensor


def check_same_dtype(op: str, a: Tensor, b: Tensor) -> None:
    if a._dtype is not b._dtype:
        raise RuntimeError(f"{op}: needs tensors of the same dtype, but got {a._dtype} and {b._dtype}")


def check_mask(op: str, mask: Tensor) -> None:
    if mask._dtype is not _dtypes.bool_:
        raise RuntimeError(f"{op}: the mask must be a bool tensor, got {mask._dtype}")

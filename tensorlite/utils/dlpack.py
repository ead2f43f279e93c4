"""Sharing memory with other array libraries."""

from typing import Any

from .._core.tensor import Tensor
from .._operations._exchange import __dlpack__, from_dlpack

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(tensor: Tensor) -> Any:
    """Return a DLPack capsule of the tensor's memory, which can be used once."""
    return __dlpack__(tensor.detach())

"""The wrapper that tensors once needed to be differentiated."""

from __future__ import annotations

import warnings
from typing import Any

from .._core.tensor import Tensor

__all__ = ["Variable"]


class _AnyTensor(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_AnyTensor):
    """Return a leaf tensor that shares the memory of ``data``. Every tensor counts as an instance."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable: data has to be a tensor, got {type(data).__name__}")
        if volatile and requires_grad:
            raise ValueError("Variable: cannot both be volatile and require grad")
        if volatile:
            warnings.warn("Variable: volatile has no effect. Use `with no_grad():` instead.", stacklevel=2)
        return data.detach().requires_grad_(requires_grad)

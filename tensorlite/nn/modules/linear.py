"""The fully connected layers."""

from __future__ import annotations

import math
from typing import Any

from ..._api import empty
from ..._core.tensor import Tensor
from ..._dtypes import DType
from .. import functional as F
from .. import init
from ..parameter import Parameter
from .module import Module

__all__ = ["Bilinear", "Identity", "Linear"]


class Identity(Module):
    """Return the input. It takes any arguments, so that it can stand in for any layer.

    It takes any ``args`` and ``kwargs``, so that it can stand in for any layer.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class _Weighted(Module):
    """A layer with a weight, and optionally a bias for each output."""

    weight: Parameter
    bias: Any

    def _create_parameters(self, shape: tuple[int, ...], biases: int | None, device: Any, dtype: DType | None) -> None:
        self.weight = Parameter(empty(shape, device=device, dtype=dtype))
        bias = None if biases is None else Parameter(empty(biases, device=device, dtype=dtype))
        self.register_parameter("bias", bias)
        self.reset_parameters()

    def _fan_in(self) -> int:
        return self.weight.shape[1:].numel()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self._fan_in() or math.inf)
        for param in (self.weight, self.bias):
            if param is not None:
                init.uniform_(param, -bound, bound)


class Linear(_Weighted):
    """``input @ weight.T + bias``."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: DType | None = None
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self._create_parameters((out_features, in_features), out_features if bias else None, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self._settings('in_features', 'out_features')}, bias={self.bias is not None}"


class NonDynamicallyQuantizableLinear(Linear):
    """A :class:`Linear`, under the name that PyTorch gives the output projection of attention."""


class Bilinear(_Weighted):
    """``input1 @ weight[k] @ input2 + bias[k]`` for each output ``k``."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        shape = out_features, in1_features, in2_features
        self._create_parameters(shape, out_features if bias else None, device, dtype)

    def _fan_in(self) -> int:
        return self.in1_features

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self._settings('in1_features', 'in2_features', 'out_features')}, bias={self.bias is not None}"

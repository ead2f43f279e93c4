"""Activation layers."""

from __future__ import annotations

from typing import Any

from ..._api import empty
from ..._core.tensor import Tensor
from ..._dtypes import DType
from .. import functional as F
from ..init import constant_
from ..parameter import Parameter
from ._attention import MultiheadAttention
from ._function_layer import _FunctionLayer
from .module import Module

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU", "LogSigmoid",
    "LogSoftmax", "Mish", "MultiheadAttention", "PReLU", "RReLU", "ReLU", "ReLU6", "SELU", "ScaledTanh", "SiLU",
    "Sigmoid", "Softmax", "Softmax2d", "Softmin", "Softplus", "Softshrink", "Softsign", "Tanh", "Tanhshrink",
    "Threshold",
]  # fmt: skip


class Sigmoid(_FunctionLayer, function=F.sigmoid):
    """``1 / (1 + exp(-input))``."""


class LogSigmoid(_FunctionLayer, function=F.logsigmoid):
    """The logarithm of :class:`Sigmoid`."""


class Tanh(_FunctionLayer, function=F.tanh):
    """The hyperbolic tangent."""


class Tanhshrink(_FunctionLayer, function=F.tanhshrink):
    """``input - tanh(input)``."""


class Softsign(_FunctionLayer, function=F.softsign):
    """``input / (1 + abs(input))``."""


class _MaybeInPlace(_FunctionLayer):
    def __init__(self, inplace: bool = False) -> None:
        self._keep(inplace=inplace)


class ReLU(_MaybeInPlace, function=F.relu):
    """``max(input, 0)``."""

    def forward(self, input: Tensor) -> Tensor:  # written out, since small networks spend much of their time here
        return F.relu(input, self.inplace)


class SiLU(_MaybeInPlace, function=F.silu):
    """``input * sigmoid(input)``."""


class Mish(_MaybeInPlace, function=F.mish):
    """``input * tanh(softplus(input))``."""


class SELU(_MaybeInPlace, function=F.selu):
    """The multiple of :class:`ELU` that keeps a mean of zero and a variance of one."""


class Hardsigmoid(_MaybeInPlace, function=F.hardsigmoid, shows=""):
    """``relu6(input + 3) / 6``."""


class Hardswish(_MaybeInPlace, function=F.hardswish, shows=""):
    """``input * hardsigmoid(input)``."""


class Hardtanh(_FunctionLayer, function=F.hardtanh):
    """The input, limited to ``[min_val, max_val]``."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        if not min_val < max_val:
            raise AssertionError(f"Hardtanh: max_val must be greater than min_val, got {max_val} and {min_val}")
        self._keep(min_val=min_val, max_val=max_val, inplace=inplace)


class ReLU6(Hardtanh):
    """The input, limited to ``[0, 6]``."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)

    def extra_repr(self) -> str:
        return self._settings(inplace=False)


class LeakyReLU(_FunctionLayer, function=F.leaky_relu):
    """The input, with its negative elements scaled by ``negative_slope``."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self._keep(negative_slope=negative_slope, inplace=inplace)


class RReLU(_FunctionLayer, function=F.rrelu):
    """A leaky ReLU whose slopes are drawn from ``[lower, upper]`` in training."""

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        self._keep(lower=lower, upper=upper, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return self._call(input, training=self.training)


class PReLU(Module):
    """A leaky ReLU that learns one slope, or one for each channel."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: DType | None = None
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = Parameter(empty(num_parameters, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return self._settings("num_parameters")


class _Exponential(_FunctionLayer):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self._keep(alpha=alpha, inplace=inplace)


class ELU(_Exponential, function=F.elu):
    """The positive elements, and ``alpha * (exp(input) - 1)`` for the others."""


class CELU(_Exponential, function=F.celu):
    """The positive elements, and ``alpha * (exp(input / alpha) - 1)`` for the others."""


class GELU(_FunctionLayer, function=F.gelu):
    """The input times the normal distribution function at it, or with ``"tanh"`` its approximation."""

    def __init__(self, approximate: str = "none") -> None:
        self._keep(approximate=approximate)

    def extra_repr(self) -> str:
        return f"approximate={self.approximate!r}"


class Softplus(_FunctionLayer, function=F.softplus):
    """``log(1 + exp(beta * input)) / beta``."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self._keep(beta=beta, threshold=threshold)


class Threshold(_FunctionLayer, function=F.threshold):
    """The input, with ``value`` for the elements that are at most ``threshold``."""

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        self._keep(threshold=threshold, value=value, inplace=inplace)


class ScaledTanh(_FunctionLayer, function=F.scaled_tanh):
    """``amplitude * tanh(slope * input)``. The defaults map 1 to about 1."""

    def __init__(self, amplitude: float = 1.7159, slope: float = 2 / 3) -> None:
        self._keep(amplitude=amplitude, slope=slope)


class _Shrink(_FunctionLayer):
    def __init__(self, lambd: float = 0.5) -> None:
        self._keep(lambd=lambd)

    def extra_repr(self) -> str:
        return str(self.lambd)


class Hardshrink(_Shrink, function=F.hardshrink):
    """The input, with zero for the elements within ``lambd`` of it."""


class Softshrink(_Shrink, function=F.softshrink):
    """The input, moved towards zero by ``lambd``."""


class GLU(_FunctionLayer, function=F.glu):
    """The first half of ``dim`` times the sigmoid of the second."""

    def __init__(self, dim: int = -1) -> None:
        self._keep(dim=dim)


class _AlongDim(_FunctionLayer):
    _added_settings = (("dim", None),)

    def __init__(self, dim: int | None = None) -> None:
        self._keep(dim=dim)


class Softmax(_AlongDim, function=F.softmax):
    """``exp(input)``, scaled to sum to one along ``dim``."""


class Softmin(_AlongDim, function=F.softmin):
    """:class:`Softmax` of ``-input``."""


class LogSoftmax(_AlongDim, function=F.log_softmax):
    """The logarithm of :class:`Softmax`."""


class Softmax2d(Module):
    """:class:`Softmax` over the channels of images."""

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in (3, 4):
            raise ValueError(f"Softmax2d: needs a 3-D or 4-D input, got shape {input._shape}")
        return F.softmax(input, -3)

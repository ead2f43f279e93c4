"""Convolution layers."""

from __future__ import annotations

from typing import Any, ClassVar

from ..._core.tensor import Tensor
from ..._dtypes import DType
from ..._shapes import Ints, as_ints
from ...ops._conv import same_padding
from .. import functional as F
from .linear import _Weighted

__all__ = ["Conv1d", "Conv2d", "Conv3d"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(_Weighted):
    _rank: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        self.in_channels, self.out_channels, self.groups, self.padding_mode = (
            in_channels,
            out_channels,
            groups,
            padding_mode,
        )
        self.kernel_size, self.stride, self.dilation = map(self._each_dimension, (kernel_size, stride, dilation))
        self.padding = padding if isinstance(padding, str) else self._each_dimension(padding)
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: groups={groups} must be positive and divide {in_channels} and {out_channels} channels"
            )
        if isinstance(padding, str) and padding != "valid" and (padding != "same" or max(self.stride) > 1):
            raise ValueError(f"{name}: padding must be integers, 'valid', or 'same' with stride 1; got {padding!r}")
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"{name}: padding_mode must be one of {_PADDING_MODES}, got {padding_mode!r}")
        self._create_parameters((out_channels, in_channels // groups, *self.kernel_size), bias, device, dtype)

    def _each_dimension(self, value: Ints) -> tuple[int, ...]:
        values = as_ints(type(self).__name__, "sizes", value)
        return values * self._rank if len(values) == 1 else values

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: Any = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            ends = same_padding(self.kernel_size, self.dilation) if padding == "same" else (padding, padding)
            input, padding = F.pad(input, [n for pair in [*zip(*ends)][::-1] for n in pair], self.padding_mode), 0
        convolve = (F.conv1d, F.conv2d, F.conv3d)[self._rank - 1]
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        geometry = self._settings(
            "kernel_size", "stride", padding=(0,) * self._rank, dilation=(1,) * self._rank, groups=1
        )
        rest = ["bias=False" if self.bias is None else "", self._settings(padding_mode="zeros")]
        return ", ".join([f"{self.in_channels}, {self.out_channels}", geometry, *filter(None, rest)])


class Conv1d(_ConvNd):
    """Convolution over (batch, channels, length)."""

    _rank = 1


class Conv2d(_ConvNd):
    """Convolution over (batch, channels, height, width)."""

    _rank = 2


class Conv3d(_ConvNd):
    """Convolution over (batch, channels, depth, height, width)."""

    _rank = 3

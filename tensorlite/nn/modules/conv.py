"""Convolution layers."""

from __future__ import annotations

from typing import Any, ClassVar

from ..._core.tensor import Tensor
from ..._dtypes import DType
from ..._operations._conv import same_padding
from ..._shapes import Ints, Shape, as_ints
from .. import functional as F
from .linear import _Weighted
from .utils import _reverse_repeat_tuple

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def _sizes(layer: Any, value: Ints) -> tuple[int, ...]:
    values = as_ints(type(layer).__name__, "sizes", value)
    return values * layer._rank if len(values) == 1 else values


class _ConvNd(_Weighted):
    """Programs subclass this, so it has the arguments of PyTorch's class of this name. Sizes are tuples."""

    _added_settings = (("padding_mode", "zeros"),)

    _rank: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Shape,
        stride: Shape,
        padding: Shape | str,
        dilation: Shape,
        transposed: bool,
        output_padding: Shape,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        name, modes = type(self).__name__, _PADDING_MODES[:1] if transposed else _PADDING_MODES
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: groups={groups} must be positive and divide {in_channels} and {out_channels} channels"
            )
        if isinstance(padding, str) and padding != "valid" and (padding != "same" or max(stride) > 1):
            raise ValueError(f"{name}: padding must be integers, 'valid', or 'same' with stride 1; got {padding!r}")
        if padding_mode not in modes:
            raise ValueError(f"{name}: padding_mode must be one of {modes}, got {padding_mode!r}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.padding, self.dilation = kernel_size, stride, padding, dilation
        self.transposed, self.output_padding, self.padding_mode = transposed, output_padding, padding_mode
        if isinstance(padding, str):
            ends = same_padding(kernel_size if padding == "same" else (1,) * len(kernel_size), dilation)
            self._reversed_padding_repeated_twice = sum([*zip(*ends)][::-1], ())
        else:
            self._reversed_padding_repeated_twice = _reverse_repeat_tuple(padding, 2)
        whole, grouped = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        self._create_parameters((whole, grouped // groups, *kernel_size), out_channels if bias else None, device, dtype)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * len(self.kernel_size), (1,) * len(self.kernel_size)
        geometry = self._settings("kernel_size", "stride", padding=zeros, dilation=ones, output_padding=zeros, groups=1)
        rest = ["bias=False" if self.bias is None else "", self._settings(padding_mode="zeros")]
        return ", ".join([f"{self.in_channels}, {self.out_channels}", geometry, *filter(None, rest)])


class _Conv(_ConvNd):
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
        size, step, gap, none = (_sizes(self, each) for each in (kernel_size, stride, dilation, 0))
        ends = padding if isinstance(padding, str) else _sizes(self, padding)
        super().__init__(
            in_channels, out_channels, size, step, ends, gap, False, none, groups, bias, padding_mode, device, dtype
        )

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode), 0
        convolve = (F.conv1d, F.conv2d, F.conv3d)[self._rank - 1]
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        size, step, ends, gap, extra = (
            _sizes(self, each) for each in (kernel_size, stride, padding, dilation, output_padding)
        )
        super().__init__(
            in_channels, out_channels, size, step, ends, gap, True, extra, groups, bias, padding_mode, device, dtype
        )

    def _padding_for(self, input: Tensor, output_size: Ints) -> Shape:
        name, rank = type(self).__name__, self._rank
        wanted = as_ints(name, "output_size", output_size)
        wanted = wanted[-rank:] if len(wanted) == input.ndim else wanted
        dims: Any = zip(input._shape[-rank:], self.stride, self.padding, self.kernel_size, self.dilation)
        least = tuple((size - 1) * step - 2 * end + (taps - 1) * gap + 1 for size, step, end, taps, gap in dims)
        extras = tuple(a - b for a, b in zip(wanted, least))
        if len(wanted) != rank or not all(0 <= extra < step for extra, step in zip(extras, self.stride)):
            raise ValueError(
                f"{name}: output_size must be {least}, or more by less than the stride {self.stride}; got {wanted}"
            )
        return extras

    def forward(self, input: Tensor, output_size: Ints | None = None) -> Tensor:
        extras = self.output_padding if output_size is None else self._padding_for(input, output_size)
        spread: Any = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._rank - 1]
        return spread(input, self.weight, self.bias, self.stride, self.padding, extras, self.groups, self.dilation)


class Conv1d(_Conv):
    """Convolution over (batch, channels, length)."""

    _rank = 1


class Conv2d(_Conv):
    """Convolution over (batch, channels, height, width)."""

    _rank = 2


class Conv3d(_Conv):
    """Convolution over (batch, channels, depth, height, width)."""

    _rank = 3


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of :class:`Conv1d`, which spreads each element over a window."""

    _rank = 1


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of :class:`Conv2d`, which spreads each element over a window."""

    _rank = 2


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of :class:`Conv3d`, which spreads each element over a window."""

    _rank = 3

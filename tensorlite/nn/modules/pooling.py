"""Pooling and unpooling layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from ..._core.tensor import Tensor
from ..._shapes import Ints
from .. import functional as F
from ._function_layer import _FunctionLayer
from .utils import _repeated

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "FractionalMaxPool2d", "FractionalMaxPool3d",
    "LPPool1d", "LPPool2d", "LPPool3d", "MaxPool1d", "MaxPool2d", "MaxPool3d", "MaxUnpool1d", "MaxUnpool2d",
    "MaxUnpool3d",
]  # fmt: skip


class _MaxPoolNd(_FunctionLayer):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        self._keep(kernel_size=kernel_size, stride=kernel_size if stride is None else stride, padding=padding)
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode

    def extra_repr(self) -> str:
        return self._settings("kernel_size", "stride", "padding", "dilation", "ceil_mode")


class _Sliding(_FunctionLayer):
    _tuples: ClassVar[int] = 0  # where PyTorch keeps the sizes as tuples, their length

    def __init__(self, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0) -> None:
        sizes = {"kernel_size": kernel_size, "stride": kernel_size if stride is None else stride, "padding": padding}
        self._keep(**{name: _repeated(self._tuples, size) if self._tuples else size for name, size in sizes.items()})

    def extra_repr(self) -> str:
        return self._settings("kernel_size", "stride", "padding")


class _AvgPoolNd(_Sliding):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override


class _MaxUnpoolNd(_Sliding):
    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return self._call(input, indices, output_size=output_size)


class _AdaptiveAvgPoolNd(_FunctionLayer):
    def __init__(self, output_size: Any) -> None:
        self._keep(output_size=output_size)


class _AdaptiveMaxPoolNd(_FunctionLayer):
    def __init__(self, output_size: Any, return_indices: bool = False) -> None:
        self._keep(output_size=output_size, return_indices=return_indices)

    def extra_repr(self) -> str:
        return self._settings("output_size")


class _LPPoolNd(_FunctionLayer):
    def __init__(
        self, norm_type: float, kernel_size: Ints, stride: Ints | None = None, ceil_mode: bool = False
    ) -> None:
        self._keep(norm_type=norm_type, kernel_size=kernel_size, stride=stride, ceil_mode=ceil_mode)


class _FractionalMaxPoolNd(_FunctionLayer):
    def __init__(
        self,
        kernel_size: Ints,
        output_size: Ints | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        ratios = () if output_ratio is None else _repeated(1, output_ratio)
        if (output_size is None) == (output_ratio is None) or not all(0 < ratio < 1 for ratio in ratios):
            raise ValueError(f"{type(self).__name__}: needs either an output_size, or an output_ratio between 0 and 1")
        self._keep(kernel_size=kernel_size, output_size=output_size, output_ratio=output_ratio)
        self.return_indices = return_indices
        self.register_buffer("_random_samples", _random_samples)

    def extra_repr(self) -> str:
        return ""


class MaxPool1d(_MaxPoolNd, function=F.max_pool1d):
    """The maximum of each sliding window over a sequence."""


class MaxPool2d(_MaxPoolNd, function=F.max_pool2d):
    """The maximum of each sliding window over an image."""


class MaxPool3d(_MaxPoolNd, function=F.max_pool3d):
    """The maximum of each sliding window over a volume."""


class AvgPool1d(_AvgPoolNd, function=F.avg_pool1d):
    """The mean of each sliding window over a sequence."""

    _tuples = 1

    def __init__(
        self, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0, ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)


class AvgPool2d(_AvgPoolNd, function=F.avg_pool2d):
    """The mean of each sliding window over an image."""


class AvgPool3d(_AvgPoolNd, function=F.avg_pool3d):
    """The mean of each sliding window over a volume."""

    _added_settings = (("padding", 0), ("ceil_mode", False), ("count_include_pad", True))


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool1d):
    """The means of a fixed number of windows over a sequence."""


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool2d):
    """The means of a fixed number of windows over an image."""


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool3d):
    """The means of a fixed number of windows over a volume."""


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool1d):
    """The maxima of a fixed number of windows over a sequence."""


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool2d):
    """The maxima of a fixed number of windows over an image."""


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool3d):
    """The maxima of a fixed number of windows over a volume."""


class LPPool1d(_LPPoolNd, function=F.lp_pool1d):
    """The ``norm_type``-norm of each sliding window over a sequence."""


class LPPool2d(_LPPoolNd, function=F.lp_pool2d):
    """The ``norm_type``-norm of each sliding window over an image."""


class LPPool3d(_LPPoolNd, function=F.lp_pool3d):
    """The ``norm_type``-norm of each sliding window over a volume."""


class FractionalMaxPool2d(_FractionalMaxPoolNd, function=F.fractional_max_pool2d):
    """The maxima of windows over an image that lie a random, fractional stride apart."""


class FractionalMaxPool3d(_FractionalMaxPoolNd, function=F.fractional_max_pool3d):
    """The maxima of windows over a volume that lie a random, fractional stride apart."""


class MaxUnpool1d(_MaxUnpoolNd, function=F.max_unpool1d):
    """Put maxima back at their ``indices`` in a sequence of zeros."""

    _tuples = 1


class MaxUnpool2d(_MaxUnpoolNd, function=F.max_unpool2d):
    """Put maxima back at their ``indices`` in an image of zeros."""

    _tuples = 2


class MaxUnpool3d(_MaxUnpoolNd, function=F.max_unpool3d):
    """Put maxima back at their ``indices`` in a volume of zeros."""

    _tuples = 3

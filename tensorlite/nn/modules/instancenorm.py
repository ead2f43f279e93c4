"""Layers that normalise each channel of each sample."""

from __future__ import annotations

import warnings
from typing import Any

from ..._core.tensor import Tensor
from ..._dtypes import DType
from .. import functional as F
from .batchnorm import _NormBase

__all__ = ["InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"]


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        if input.ndim == self._ranks[0]:
            return _InstanceNorm.forward(self, input.unsqueeze(0)).squeeze(0)
        if input._shape[1] != self.num_features:
            problem = f"{type(self).__name__}: num_features is {self.num_features}, but got {input._shape[1]} channels"
            if self.affine:
                raise ValueError(problem)
            warnings.warn(problem, stacklevel=3)
        own_statistics, momentum = self.training or not self.track_running_stats, self.momentum or 0.0
        return F.instance_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, own_statistics, momentum, self.eps
        )


class InstanceNorm1d(_InstanceNorm):
    """Instance norm over (batch, channels, length) or (channels, length)."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Instance norm over (batch, channels, height, width) or (channels, height, width)."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Instance norm over (batch, channels, depth, height, width) or (channels, depth, height, width)."""

    _ranks = (4, 5)

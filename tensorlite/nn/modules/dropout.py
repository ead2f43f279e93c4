"""Dropout layers."""

from __future__ import annotations

from ..._core.tensor import Tensor
from .. import functional as F
from ._function_layer import _FunctionLayer

__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "FeatureAlphaDropout"]


class _DropoutNd(_FunctionLayer):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__}: the probability must be between 0 and 1, got {p}")
        self._keep(p=p, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.p, self.training, self.inplace)

    def extra_repr(self) -> str:
        return self._settings("p", "inplace")


class Dropout(_DropoutNd, function=F.dropout):
    """In training, zero each element with probability ``p``, and scale the rest by ``1 / (1 - p)``."""


class Dropout1d(_DropoutNd, function=F.dropout1d):
    """:class:`Dropout` of whole channels of sequences."""


class Dropout2d(_DropoutNd, function=F.dropout2d):
    """:class:`Dropout` of whole channels of images."""


class Dropout3d(_DropoutNd, function=F.dropout3d):
    """:class:`Dropout` of whole channels of volumes."""


class _AlphaDropoutNd(_DropoutNd):
    def forward(self, input: Tensor) -> Tensor:  # as in PyTorch, ``inplace`` is kept but never used
        return self._function(input, self.p, self.training)


class AlphaDropout(_AlphaDropoutNd, function=F.alpha_dropout):
    """Dropout for :class:`SELU`, which keeps a mean of zero and a variance of one."""


class FeatureAlphaDropout(_AlphaDropoutNd, function=F.feature_alpha_dropout):
    """:class:`AlphaDropout` of whole channels."""

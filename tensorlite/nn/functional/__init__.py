"""Layers as functions, with no state of their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._api import conv1d, conv2d, conv3d, sigmoid, tanh
from ..._core import writes as _writes
from ..._core.generator import Generator
from ..._core.tensor import Tensor
from ..._dtypes import DType
from ...ops import _activations, _indexing, _joining, _losses, _norm, _products
from ...ops._export import checked as _checked
from ...ops._pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d", "batch_norm", "conv1d", "conv2d", "conv3d",
    "cross_entropy", "dropout", "l1_loss", "leaky_relu", "linear", "log_softmax", "max_pool1d", "max_pool2d",
    "max_pool3d", "mse_loss", "nll_loss", "one_hot", "pad", "relu", "relu_", "scaled_tanh", "sigmoid", "softmax",
    "tanh", "topk_accuracy",
]  # fmt: skip

batch_norm = _checked(_norm.batch_norm)
cross_entropy = _checked(_losses.cross_entropy)
l1_loss = _checked(_losses.l1_loss)
linear = _checked(_products.linear)
mse_loss = _checked(_losses.mse_loss)
nll_loss = _checked(_losses.nll_loss)
one_hot = _checked(_indexing.one_hot)
pad = _checked(_joining.pad)
scaled_tanh = _checked(_activations.scaled_tanh)
topk_accuracy = _checked(_losses.topk_accuracy)


def _apply(op: Callable[..., Tensor], inplace: bool, input: Tensor, *args: Any) -> Tensor:
    if not isinstance(input, Tensor):
        raise TypeError(f"{op.__name__}: argument 'input' must be a Tensor, not {type(input).__name__}")
    return _writes.update(op.__name__, op, input, *args) if inplace else op(input, *args)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return ``max(input, 0)``."""
    return _apply(_activations.relu, inplace, input)


def relu_(input: Tensor) -> Tensor:
    """The in-place form of :func:`relu`."""
    return relu(input, True)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Scale the negative elements by ``negative_slope``."""
    return _apply(_activations.leaky_relu, inplace, input, negative_slope)


def dropout(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """In training, zero each element with probability ``p``, and scale the rest by ``1 / (1 - p)``."""
    return _apply(_activations.dropout, inplace and training, input, p, training, generator)


def _usual_dim(input: Tensor, dim: int | None) -> int:
    return int(input.ndim not in (0, 1, 3)) if dim is None else dim


@_checked
def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """Return ``exp(input)`` scaled to sum to one along ``dim``."""
    return _activations.softmax(input, _usual_dim(input, dim), dtype)


@_checked
def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """Return the logarithm of :func:`softmax`."""
    return _activations.log_softmax(input, _usual_dim(input, dim), dtype)

"""Softmax and batch normalisation."""

from __future__ import annotations

import math

from .._backend import Array, Backend, kernel
from . import reduction
from .elementwise import rsqrt


def _total(backend: Backend, x: Array, dim: int) -> Array:
    return reduction.sum(backend, x, dims=(dim,), keepdim=True)


@kernel
def softmax(backend: Backend, x: Array, *, dim: int) -> Array:
    weights = backend.xp.exp(x - backend.xp.max(x, axis=dim, keepdims=True))
    return weights / _total(backend, weights, dim)


@kernel
def softmax_grad(backend: Backend, grad: Array, y: Array, *, dim: int) -> Array:
    return y * (grad - _total(backend, grad * y, dim))


@kernel
def log_softmax(backend: Backend, x: Array, *, dim: int) -> Array:
    shifted = x - backend.xp.max(x, axis=dim, keepdims=True)
    return shifted - backend.xp.log(_total(backend, backend.xp.exp(shifted), dim))


@kernel
def log_softmax_grad(backend: Backend, grad: Array, y: Array, *, dim: int) -> Array:
    return grad - backend.xp.exp(y) * _total(backend, grad, dim)


def _per_channel(backend: Backend, values: Array, x: Array) -> Array:
    return backend.xp.reshape(values, (x.shape[1],) + (1,) * (x.ndim - 2))


def _channel_sums(backend: Backend, x: Array) -> Array:
    return reduction.sum(backend, x, dims=(0, *range(2, x.ndim)))


def _count(x: Array) -> int:
    return x.shape[0] * math.prod(x.shape[2:])


@kernel
def batch_moments(backend: Backend, x: Array) -> tuple[Array, Array]:
    """The mean and biased variance of each channel (dimension 1)."""
    mean = _channel_sums(backend, x) / _count(x)
    centred = x - _per_channel(backend, mean, x)
    rounding = _channel_sums(backend, centred) / _count(x)  # what the rounded mean left over
    variance = _channel_sums(backend, centred * centred) / _count(x) - rounding * rounding
    return backend.xp.where(backend.xp.isfinite(rounding), mean + rounding, mean), backend.xp.maximum(variance, 0.0)


@kernel
def batch_summary(
    backend: Backend, mean: Array, variance: Array, old: tuple[Array, ...] = (None, None), *, eps: float,
    count: int = 0, momentum: float = 0.0,
) -> tuple[Array, ...]:  # fmt: skip
    """The inverse deviation, and what becomes of the ``old`` running mean and variance: both None, or neither."""
    invstd, (old_mean, old_variance) = rsqrt(backend, variance + eps), old
    if old_mean is None:
        return invstd, None, None
    unbiased = variance * (momentum * count) / (count - 1)
    return invstd, mean * momentum + old_mean * (1 - momentum), unbiased + old_variance * (1 - momentum)


@kernel
def batch_norm(backend: Backend, x: Array, mean: Array, scale: Array, bias: Array | None) -> Array:
    """``(x - mean) * scale + bias``, with one value of each for a channel."""
    result = (x - _per_channel(backend, mean, x)) * _per_channel(backend, scale, x)
    return result if bias is None else result + _per_channel(backend, bias, x)


@kernel
def batch_norm_grad(
    backend: Backend, grad: Array, x: Array, weight: Array | None, mean: Array, invstd: Array, *, training: bool
) -> tuple[Array, Array, Array]:
    """The input, weight and bias gradients. In training, the statistics depend on the input too."""
    normalised = batch_norm(backend, x, mean, invstd, None)
    weight_grad, bias_grad = _channel_sums(backend, grad * normalised), _channel_sums(backend, grad)
    if training:
        grad = grad - _per_channel(backend, bias_grad / _count(x), x)
        grad = grad - normalised * _per_channel(backend, weight_grad / _count(x), x)
    return grad * _per_channel(backend, invstd if weight is None else invstd * weight, x), weight_grad, bias_grad

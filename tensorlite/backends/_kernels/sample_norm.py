"""Layer and group normalisation, whose statistics belong to one sample. Inputs are never empty."""

from __future__ import annotations

from .._backend import Array, Backend, kernel
from . import reduction

Triple = tuple[Array, Array, Array]


def _row_means(backend: Backend, x: Array) -> Array:
    return reduction.sum(backend, x, dims=(1,), keepdim=True) / x.shape[1]


def _affine(x: Array, weight: Array | None, bias: Array | None) -> Array:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _input_grad(backend: Backend, grad: Array, normalised: Array, invstd: Array) -> Array:
    """The gradient of rows, from the gradient of the normalised rows."""
    return (grad - _row_means(backend, grad) - normalised * _row_means(backend, grad * normalised)) * invstd[:, None]


@kernel
def layer_norm(backend: Backend, x: Array, weight: Array | None, bias: Array | None, *, eps: float) -> Triple:
    """Normalise the rows of (rows, features). Also returns each row's mean and inverse deviation, as vectors."""
    mean = _row_means(backend, x)
    centred = x - mean
    rounding = _row_means(backend, centred)  # what the rounded mean left over
    centred = centred - rounding
    invstd = (_row_means(backend, centred * centred) + eps) ** -0.5
    return _affine(centred * invstd, weight, bias), (mean + rounding)[:, 0], invstd[:, 0]


@kernel
def layer_norm_grad(
    backend: Backend, grad: Array, x: Array, weight: Array | None, mean: Array, invstd: Array
) -> Triple:
    """The input, weight and bias gradients."""
    normalised = (x - mean[:, None]) * invstd[:, None]
    return (
        _input_grad(backend, _affine(grad, weight, None), normalised, invstd),
        reduction.sum(backend, grad * normalised, dims=(0,)),
        reduction.sum(backend, grad, dims=(0,)),
    )


def _per_channel(backend: Backend, values: Array | None, x: Array) -> Array | None:
    return None if values is None else backend.xp.reshape(values, (-1,) + (1,) * (x.ndim - 2))


@kernel
def group_norm(
    backend: Backend, x: Array, weight: Array | None, bias: Array | None, *, groups: int, eps: float
) -> Triple:
    """Normalise each group of channels of (batch, channels, ...). The statistics are vectors of batch * groups."""
    rows, mean, invstd = layer_norm(backend, backend.xp.reshape(x, (x.shape[0] * groups, -1)), None, None, eps=eps)
    weight, bias = _per_channel(backend, weight, x), _per_channel(backend, bias, x)
    return _affine(backend.xp.reshape(rows, x.shape), weight, bias), mean, invstd


@kernel
def group_norm_grad(
    backend: Backend, grad: Array, x: Array, weight: Array | None, mean: Array, invstd: Array
) -> Triple:
    """The input, weight and bias gradients."""
    xp, rows, others = backend.xp, (mean.shape[0], -1), (0, *range(2, x.ndim))
    normalised = (xp.reshape(x, rows) - mean[:, None]) * invstd[:, None]
    scaled = xp.reshape(_affine(grad, _per_channel(backend, weight, x), None), rows)
    return (
        xp.reshape(_input_grad(backend, scaled, normalised, invstd), x.shape),
        reduction.sum(backend, grad * xp.reshape(normalised, x.shape), dims=others),
        reduction.sum(backend, grad, dims=others),
    )

"""Batch normalisation."""

from __future__ import annotations

from typing import Any

from .. import _dtypes
from .._core import writes
from .._core.interception import is_transformed, needs_plain_ops
from .._core.modes import LOCAL, no_grad
from .._core.tensor import Tensor
from .._dispatch import Primitive, check_kind, families
from .._dispatch.publishing import function
from ..backends import _kernels
from ..backends._backend import Array, Backend

Triple = tuple[Tensor, Tensor, Tensor]

_BY_CHANNEL: dict[str, Any] = {"batching": families.as_more_channels, "kinds": "f", "mixes": True}

_fused_grads = Primitive(
    _kernels.batch_norm_grad,
    results=lambda x: [x.shape, x.shape[1:2], x.shape[1:2]],
    extras=("weight_grad", "bias_grad"),
    channels_last=True,
    **_BY_CHANNEL,
)


@Primitive.define(
    "batch_moments",
    results=lambda x, old_mean: [x.shape[1:2]] * 3 + [old_mean and old_mean.shape] * 2,
    extras=("mean", "invstd", "new_mean", "new_variance"),
    kernel="batch_moments",
    **_BY_CHANNEL,
)
def _statistics(
    backend: Backend, x: Array, old_mean: Array, old_variance: Array, *, eps: float, count: int, momentum: float
) -> tuple[Array, ...]:
    """Those that are used come as extras, which stay in float32 beside half precision."""
    mean, variance = _kernels.batch_moments(backend, x)
    old = old_mean, old_variance
    return (
        variance,
        mean,
        *_kernels.batch_summary(backend, mean, variance, old, eps=eps, count=count, momentum=momentum),
    )


@Primitive.define("batch_summary", results=lambda mean: [mean.shape] * 2, extras=("invstd",), **_BY_CHANNEL)
def _stored_statistics(backend: Backend, mean: Array, variance: Array, *, eps: float) -> tuple[Array, Array]:
    """The mean is copied, since training may go on before backward."""
    invstd, *_ = _kernels.batch_summary(backend, mean, variance, eps=eps)
    return _kernels.copy(backend, mean), invstd


@Primitive.define("batch_norm_eval", results=lambda x: x.shape, channels_last=True, kernel="batch_norm", **_BY_CHANNEL)
def _infer(
    backend: Backend, x: Array, weight: Array, bias: Array, mean: Array, variance: Array, *, eps: float
) -> Array:
    """Evaluation in one step, for when no gradient will be wanted."""
    invstd, *_ = _kernels.batch_summary(backend, mean, variance, eps=eps)
    return _normalise.forward(backend, x, weight, bias, mean, invstd, training=False)


@Primitive.define(
    "native_batch_norm", results=lambda x: x.shape, channels_last=True, kernel="batch_norm", **_BY_CHANNEL
)
def _normalise(
    backend: Backend, x: Array, weight: Array, bias: Array, mean: Array, invstd: Array, *, training: bool
) -> Array:
    return _kernels.batch_norm(backend, x, mean, invstd if weight is None else invstd * weight, bias)


def _grads(grad: Tensor, x: Tensor, weight: Tensor | None, mean: Tensor, invstd: Tensor, training: bool) -> Triple:
    is_recorded = LOCAL.state.recording and any(each is not None and each.requires_grad for each in (grad, x, weight))
    if not (is_recorded or is_transformed()):
        return _fused_grads(grad, x, weight, mean, invstd, training=training)
    dims, column = (0, *range(2, x.ndim)), (-1,) + (1,) * (x.ndim - 2)
    grad, centred, invstd = grad.to(mean._dtype), x - mean.view(column), invstd.view(column)
    if training:  # the saved statistics are constants, so give them back their dependence on x
        centred = centred - centred.mean(dims, True)
        variance = centred.square().mean(dims, True)
        invstd = (invstd**-2 + (variance - variance.detach())).rsqrt()
    normalised, input_grad = centred * invstd, grad
    if training:
        input_grad = grad - grad.mean(dims, True) - normalised * (grad * normalised).mean(dims, True)
    scale = invstd if weight is None else invstd * weight.view(column)
    return input_grad * scale, (grad * normalised).sum(dims), grad.sum(dims)


_normalise.gradient(_grads)


def in_working_precision(op: str, input: Tensor, **vectors: Tensor | None) -> list[Any]:
    """Check the per-channel tensors. Half precision works in float32, and may come with float32 parameters."""
    if input.ndim < 2:
        raise RuntimeError(f"{op}: the input must be (batch, channels, ...), got shape {input._shape}")
    check_kind(op, input._dtype, "f")
    dtype = _dtypes.promote_types(input._dtype, _dtypes.float32)
    for name, x in vectors.items():
        if x is not None and (
            x._shape != input._shape[1:2] or x._dtype not in (input._dtype, dtype) or x.device is not input.device
        ):
            raise RuntimeError(
                f"{op}: for an input {input._describe()}, {name} should contain {input._shape[1]} elements "
                f"of that dtype and device, but is {x._describe()}"
            )
    return [x if x is None or x._dtype is dtype else x.to(dtype) for x in vectors.values()]


def _running_statistics(op: str, mean: Tensor | None, variance: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    if mean is None or variance is None:
        raise RuntimeError(f"{op}: running_mean and running_var must be defined in evaluation mode")
    return _stored_statistics(mean, variance, eps=float(eps))


def _batch_norm(
    input: Tensor,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> Triple:
    op = "batch_norm"
    weight, bias, old_mean, old_variance = in_working_precision(
        op, input, weight=weight, bias=bias, running_mean=running_mean, running_var=running_var
    )
    if (running_mean is None) != (running_var is None):
        raise ValueError(f"{op}: running_mean and running_var must be given together")
    count = input.numel() // max(input._shape[1], 1)
    if not (training or needs_plain_ops() or old_mean is None):
        return _infer(input, weight, bias, old_mean, old_variance, eps=float(eps)), old_mean, old_mean
    if training:
        options = {"count": count, "momentum": 0.0 if old_mean is None else float(momentum), "eps": float(eps)}
        _, mean, invstd, new_mean, new_variance = _statistics(input, old_mean, old_variance, **options)
    else:
        mean, invstd = _running_statistics(op, old_mean, old_variance, eps)
    if not count:  # an empty batch has no statistics, and must leave no NaN in the gradients
        mean, invstd = mean.new_zeros(mean._shape), mean.new_ones(mean._shape)
    output = _normalise(input, weight, bias, mean, invstd, training=training and count > 0)
    if training and count and running_mean is not None and running_var is not None:
        for running in (running_mean, running_var):
            writes.check_writable(op, running, False)
        with no_grad():
            writes.write(op, running_mean, new_mean)
            writes.write(op, running_var, new_variance)
    return output, mean, invstd


@function(out=False)
def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalise each channel. Returns the output, and the batch's mean and inverse deviation (empty in evaluation)."""
    output, mean, invstd = _batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps)
    return (output, mean, invstd) if training else (output, mean.new_empty(0), mean.new_empty(0))


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel: by the batch's statistics in training, which updates the running ones, or by those."""
    if training and input.ndim > 1 and input.numel() == input._shape[1] > 0:
        raise ValueError(f"batch_norm: needs more than 1 value per channel when training, got shape {input._shape}")
    if eps < 0 or (training and eps == 0):
        raise ValueError(f"batch_norm: eps must be positive, got {eps}")
    if input._shape == (0,):
        return input.clone()
    return _batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps)[0]


def batch_norm_grad(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor | None = None,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    save_mean: Tensor | None = None,
    save_invstd: Tensor | None = None,
    training: bool = True,
    eps: float = 1e-5,
) -> Triple:
    """Return the input, weight and bias gradients of batch norm.

    In training it needs ``save_mean`` and ``save_invstd`` from ``native_batch_norm``, and otherwise the running
    statistics.
    """
    op = "grad.batch_norm"
    if grad_output._describe() != input._describe():
        raise RuntimeError(
            f"{op}: grad_output must match the input, {input._describe()}, got {grad_output._describe()}"
        )
    given = {"save_mean": save_mean, "save_invstd": save_invstd}
    given = given if training else {"running_mean": running_mean, "running_var": running_var}
    scale, mean, spread = in_working_precision(op, input, weight=weight, **given)
    if not training:
        mean, spread = _running_statistics(op, mean, spread, eps)
    if mean is None or spread is None:
        raise RuntimeError(f"{op}: save_mean and save_invstd must be defined in training mode")
    grads = _grads(grad_output.to(mean._dtype), input.to(mean._dtype), scale, mean, spread, training)
    dtype = (input if weight is None else weight)._dtype
    return grads[0].to(input._dtype), grads[1].to(dtype), grads[2].to(dtype)

"""The primitives of layer and group normalisation, whose statistics belong to one sample."""

from __future__ import annotations

import math
from typing import Any

from .._core.interception import needs_plain_ops
from .._core.tensor import Tensor
from .._dispatch import Primitive, families
from .._dispatch.families import Batch
from .._shapes import Shape
from ..backends._backend import Array, Backend
from ..backends._kernels import sample_norm as kernels
from ..backends._kernels.memory import reshape

_STATISTICS, _PARAMETER_GRADS = ("mean", "invstd"), ("weight_grad", "bias_grad")


def _reshaped(backend: Backend, x: Array | None, shape: Shape) -> Array:
    return x if x is None else reshape(backend, x, shape)


def _normalise_samples(op: Primitive, batch: Batch, x: Tensor, weight: Any, bias: Any, **options: Any) -> Any:
    if not (batch.has(weight) or batch.has(bias)):
        if op is GROUP_NORM:
            return families.as_more_samples(op, batch, x, weight, bias, **options)
        output, *statistics = op(batch.stacked(x), weight, bias, **options)
        return output, *(each if each is None else each.view(batch.size, -1) for each in statistics)

    def with_own_parameters() -> Any:
        output, *statistics = op(x, None, None, **options)
        shape = options["shape"] if op is LAYER_NORM else (-1,) + (1,) * (x.ndim - 2)
        output = output if weight is None else output * weight.view(shape)
        return output if bias is None else output + bias.view(shape), *statistics

    return batch.composed(with_own_parameters)


# These two reshape arrays and not tensors, which would put four more nodes on the tape.
@Primitive.define(
    "native_layer_norm",
    results=lambda x, shape, with_statistics: [
        x.shape,
        *[(x.numel // math.prod(shape),) if with_statistics else None] * 2,
    ],
    batching=_normalise_samples,
    kinds="f",
    extras=_STATISTICS,
)
def LAYER_NORM(
    backend: Backend, x: Array, weight: Array, bias: Array, *, shape: Shape, eps: float, with_statistics: bool
) -> Any:
    weight, bias = _reshaped(backend, weight, (-1,)), _reshaped(backend, bias, (-1,))
    rows, mean, invstd = kernels.layer_norm(
        backend, _reshaped(backend, x, (-1, math.prod(shape))), weight, bias, eps=eps
    )
    return _reshaped(backend, rows, x.shape), *((mean, invstd) if with_statistics else (None, None))


@Primitive.define(results=lambda x, shape: [x.shape, shape, shape], kinds="f", extras=_PARAMETER_GRADS)
def _layer_norm_grad(
    backend: Backend, grad: Array, x: Array, weight: Array, mean: Array, invstd: Array, *, shape: Shape
) -> Any:
    grad, rows = (_reshaped(backend, each, (mean.shape[0], -1)) for each in (grad, x))
    grads = kernels.layer_norm_grad(backend, grad, rows, _reshaped(backend, weight, (-1,)), mean, invstd)
    return [_reshaped(backend, *pair) for pair in zip(grads, (x.shape, shape, shape))]


GROUP_NORM = Primitive(
    kernels.group_norm,
    "native_group_norm",
    results=lambda x, groups: [x.shape, *[(x.shape[0] * groups,)] * 2],
    batching=_normalise_samples,
    kinds="f",
    extras=_STATISTICS,
    channels_last=True,
)
_group_norm_grad = Primitive(
    kernels.group_norm_grad,
    results=lambda x: [x.shape, x.shape[1:2], x.shape[1:2]],
    kinds="f",
    extras=_PARAMETER_GRADS,
    channels_last=True,
)


def _composed_grads(grad: Tensor, x: Tensor, weight: Tensor | None, rows: int, shape: Shape, eps: float) -> Any:
    """The gradients of either norm in tensor ops. The weight and the bias broadcast from ``shape``."""
    centred = x.reshape(rows, -1) - x.reshape(rows, -1).mean(1, True)
    invstd = (centred.square().mean(1, True) + eps).rsqrt()
    normalised, scaled = centred * invstd, (grad if weight is None else grad * weight.reshape(shape)).reshape(rows, -1)
    input_grad = (scaled - scaled.mean(1, True) - normalised * (scaled * normalised).mean(1, True)) * invstd
    return (
        input_grad.reshape(x._shape),
        (grad * normalised.reshape(x._shape)).sum_to_size(shape),
        grad.sum_to_size(shape),
    )


def _layer_grads(
    grad: Tensor, x: Tensor, weight: Tensor | None, mean: Tensor, invstd: Tensor, shape: Shape, eps: float
) -> Any:
    if needs_plain_ops():
        return _composed_grads(grad, x, weight, x.numel() // math.prod(shape), shape, eps)
    return _layer_norm_grad(grad, x, weight, mean, invstd, shape=shape)


def _group_grads(grad: Tensor, x: Tensor, weight: Tensor | None, mean: Tensor, invstd: Tensor, eps: float) -> Any:
    if not needs_plain_ops():
        return _group_norm_grad(grad, x, weight, mean, invstd)
    input_grad, *others = _composed_grads(grad, x, weight, len(mean), x._shape[1:2] + (1,) * (x.ndim - 2), eps)
    return input_grad, *(each.reshape(-1) for each in others)


LAYER_NORM.gradient(_layer_grads)
GROUP_NORM.gradient(_group_grads)

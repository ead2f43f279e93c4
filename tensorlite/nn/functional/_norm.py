"""Normalisation within each sample, and batch norm."""

from __future__ import annotations

import functools
import math
from typing import Any

from ... import _dtypes, _shapes
from ..._core.modes import LOCAL, no_grad
from ..._core.tensor import Tensor
from ..._dispatch import check_kind
from ..._dispatch.publishing import checked
from ..._dispatch.shortcuts import planned
from ..._operations import _norm, _padding
from ..._operations._common import in_float32
from ..._operations._reductions import sum_of_squares
from ..._operations._sample_norm import GROUP_NORM, LAYER_NORM
from ..._shapes import Ints, Shape
from ._shared import composed

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "local_response_norm", "normalize", "rms_norm"]

batch_norm = checked(_norm.batch_norm)


def _normalised_shape(op: str, input: Tensor, normalized_shape: Ints) -> Shape:
    shape = _shapes.as_ints(op, "normalized_shape", normalized_shape)
    if not shape or input._shape[-len(shape) :] != shape:
        raise RuntimeError(f"{op}: normalized_shape {shape} must be the last sizes of the input {input._shape}")
    return shape


def _operands(op: str, input: Tensor, shape: Shape, weight: Tensor | None, bias: Tensor | None) -> list[Any]:
    """Check the parameters. Half precision works in float32, and may come with float32 parameters."""
    check_kind(op, input._dtype, "f")
    dtype = _dtypes.float32 if input._dtype in _dtypes.HALF_PRECISION else input._dtype
    for name, x in (("weight", weight), ("bias", bias)):
        if x is not None and (x._shape != shape or x._dtype not in (input._dtype, dtype)):
            raise RuntimeError(f"{op}: the {name} must be {input._dtype._name} of shape {shape}, got {x._describe()}")
    operands = [input, weight, bias]
    return operands if dtype is input._dtype else [x if x is None else x.to(dtype) for x in operands]


def _of_empty(input: Tensor, *parameters: Tensor | None) -> Tensor:
    """An empty result through which the parameters get gradients of zero."""
    return (input + sum(x.sum() for x in parameters if x is not None)).to(input._dtype)


@checked
@planned
def layer_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Give the last dimensions, of sizes ``normalized_shape``, mean zero and variance one. Then scale and shift."""
    shape = _normalised_shape("layer_norm", input, normalized_shape)
    x, scale, shift = _operands("layer_norm", input, shape, weight, bias)
    if not input._description.numel:
        return _of_empty(input, weight, bias)
    may_need_grad = x._node or x._view or scale is not None or shift is not None
    for_backward = bool(may_need_grad and LOCAL.state.recording)
    output = LAYER_NORM(x, scale, shift, shape=shape, eps=float(eps), with_statistics=for_backward)[0]
    return output if output._dtype is input._dtype else output.to(input._dtype)


@checked
@planned
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalise each sample's groups of channels. Then scale and shift each channel."""
    (groups,) = _shapes.as_ints("group_norm", "num_groups", num_groups)
    if input.ndim < 2 or groups < 1 or input._shape[1] % groups:
        raise RuntimeError(f"group_norm: needs (batch, channels, ...) in {groups} equal groups, got {input._shape}")
    operands = _operands("group_norm", input, input._shape[1:2], weight, bias)
    if input.numel() == groups:
        raise ValueError(f"group_norm: needs more than 1 value per group, got shape {input._shape}")
    if 0 in input._shape:
        return _of_empty(input, weight, bias)
    return GROUP_NORM(*operands, groups=groups, eps=float(eps))[0].to(input._dtype)


@checked
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of each sample: by its own statistics, which updates the running ones, or by those."""
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    if math.prod(input._shape[2:]) == 1:
        raise ValueError(f"instance_norm: needs more than 1 spatial element when training, got shape {input._shape}")
    _norm.in_working_precision("instance_norm", input, running_mean=running_mean, running_var=running_var)
    output = group_norm(input.contiguous(), input._shape[1] or 1, weight, bias, eps)
    with no_grad():
        for running, statistic in ((running_mean, Tensor.mean), (running_var, Tensor.var)):
            if running is not None and input.numel():
                running.lerp_(statistic(input.detach().to(running._dtype), range(2, input.ndim)).mean(0), momentum)
    return output


@checked
@planned
def rms_norm(input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Divide the last dimensions, of sizes ``normalized_shape``, by their root mean square. Then scale."""
    shape = _normalised_shape("rms_norm", input, normalized_shape)
    check_kind("rms_norm", input._dtype, "fc")
    if weight is not None and weight._shape != shape:
        raise RuntimeError(f"rms_norm: the weight must have shape {shape}, got {weight._shape}")
    x = input.to(_dtypes.promote_types(input._dtype, _dtypes.float32))
    eps = _dtypes.finfo(x._dtype).eps if eps is None else eps
    dims = range(-len(shape), 0)
    squares = x.square().sum(dims, True) if x._dtype.is_complex else sum_of_squares(x, dims, True)
    x = x * (squares / math.prod(shape) + eps).rsqrt()
    return (x if weight is None else x * weight).to(input._dtype)


@composed
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divide by ``(k + alpha * m) ** beta``, where ``m`` is the mean square over ``size`` neighbouring channels."""
    if input.ndim < 3 or size < 1:
        raise ValueError(f"local_response_norm: needs 3 or more dimensions and size > 0, got {input._shape} and {size}")
    if not input.numel():
        return input
    squares = _padding.pad(input.square(), (0, 0) * (input.ndim - 2) + (size // 2, (size - 1) // 2))
    total: Any = sum(squares.narrow(1, first, input._shape[1]) for first in range(size))
    return (
        input / (total.div(size, rounding_mode=None if input._dtype._differentiable else "trunc") * alpha + k) ** beta
    )


@functools.partial(checked, takes_out=True)
@planned
@in_float32
def normalize(input: Tensor, p: float = 2.0, dim: Ints = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the ``p``-norm over ``dim``, or by ``eps`` if that is larger."""
    return input / input.norm(p, dim, True).clamp(min=eps)

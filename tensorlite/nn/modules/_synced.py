"""Batch norm whose batch is spread over several processes."""

from __future__ import annotations

from typing import Any

from ... import _api, _dtypes
from ... import distributed as dist
from ..._core.modes import no_grad
from ..._core.tensor import Tensor
from ...autograd import Function


class _Summed(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Any) -> Tensor:
        ctx.group = group
        dist.all_reduce(total := x.clone(), group=group)
        return total

    @staticmethod
    def backward(ctx: Any, /, *grads: Any) -> tuple[Any, ...]:
        return _Summed.apply(grads[0], ctx.group), None


def synced_batch_norm(
    input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None, bias: Tensor | None,
    momentum: float, eps: float, group: Any,
) -> Tensor:  # fmt: skip
    x = input.to(_dtypes.promote_types(input.dtype, _dtypes.float32))
    dims, column = (0, *range(2, x.ndim)), (-1,) + (1,) * (x.ndim - 2)
    sums = _Summed.apply(_api.cat([x.sum(dims), x.new_tensor([x.numel() // x.shape[1]])]), group)
    mean, count = sums[:-1] / sums[-1].detach(), sums[-1].detach()
    if x.numel() < 2 * x.shape[1] and count < 2:  # reading the count waits for the device
        raise ValueError(f"SyncBatchNorm: needs more than 1 value per channel when training, got {int(count)}")
    centred = x - mean.view(column)
    variance = _Summed.apply((centred * centred).sum(dims), group) / count
    with no_grad():
        for running, value in ((running_mean, mean), (running_var, variance * count / (count - 1))):
            if running is not None:
                running.lerp_(value.to(running.dtype), momentum)
    scale = (variance + eps).rsqrt()
    output = centred * (scale if weight is None else scale * weight).view(column)
    return (output if bias is None else output + bias.view(column)).to(input.dtype)

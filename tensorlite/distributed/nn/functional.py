"""Collective operations that return their results, and can be differentiated. Every rank must call ``backward``."""

from __future__ import annotations

from typing import Any

from ... import _api
from ..._core.tensor import Tensor
from ...autograd import Function
from .. import _collectives
from .._collectives import ReduceOp
from .._world import get_rank, get_world_size

__all__ = ["all_gather", "all_reduce", "broadcast"]


class _Sum(Function):
    """The sum over the ranks. Each rank's loss depends on every input, so the gradient is such a sum too."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Any) -> Tensor:
        ctx.group, total = group, tensor.clone()
        _collectives.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, /, *grads: Any) -> Any:
        return _Sum.apply(grads[0], ctx.group), None


class _Gather(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Any) -> Tensor:
        ctx.group, whole = group, tensor.new_empty((get_world_size(group), *tensor.shape))
        _collectives.all_gather_into_tensor(whole, tensor, group)
        return whole

    @staticmethod
    def backward(ctx: Any, /, *grads: Any) -> Any:
        return _Sum.apply(grads[0], ctx.group)[get_rank(ctx.group)], None


class _Broadcast(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, src: int, group: Any) -> Tensor:
        ctx.group, ctx.is_source, copy = group, src == get_rank(), tensor.clone()
        _collectives.broadcast(copy, src, group)
        return copy

    @staticmethod
    def backward(ctx: Any, /, *grads: Any) -> Any:
        total = _Sum.apply(grads[0], ctx.group)
        return total if ctx.is_source else _api.zeros_like(total), None, None


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None) -> Tensor:
    """Return the combination of every rank's ``tensor``."""
    if op in (ReduceOp.SUM, ReduceOp.AVG):
        total = _Sum.apply(tensor, group)
        return total if op is ReduceOp.SUM else total / get_world_size(group)
    if tensor.requires_grad:
        raise NotImplementedError(f"all_reduce: only sums and means can be differentiated, got {op}")
    _collectives.all_reduce(result := tensor.clone(), op, group)
    return result


def all_gather(tensor: Tensor, group: Any = None) -> tuple[Tensor, ...]:
    """Return every rank's ``tensor``."""
    return tuple(part.clone() for part in _Gather.apply(tensor, group))


def broadcast(tensor: Tensor, src: int, group: Any = None) -> Tensor:
    """Return the ``tensor`` of rank ``src``."""
    return _Broadcast.apply(tensor, src, group)

"""An ``autograd.Function`` under ``vmap``: its methods run once, on batched tensors."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._core import writes
from .._core.interception import Operands, Options, pushed, without
from .._core.modes import LOCAL
from .._core.tensor import Tensor
from ..autograd import function as functions
from ..autograd.function import Function, FunctionCtx

if TYPE_CHECKING:
    from .batching import Batch


class VmapInfo(NamedTuple):
    """The first argument of a Function's own ``vmap`` method."""

    batch_size: int
    randomness: str


def _as_tuple(returned: Any) -> tuple[Any, ...]:
    return returned if isinstance(returned, tuple) else (returned,)


class _Call:
    """One call of the user's Function, as the code outside the ``vmap`` sees it: a Function of stacked tensors."""

    def __init__(self, batch: Batch, function: Any, args: Operands, kwargs: Options) -> None:
        self.batch, self.function, self.args, self.kwargs = batch, function, args, kwargs
        self.mapped_args = [batch.has(x) for x in args]
        self.ctx = functions.context_for(args)

    def outside(self, values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(self.batch.stacked(x) if self.batch.has(x) else x for x in values)

    def inside(self, values: Sequence[Any], mapped: Sequence[bool]) -> tuple[Any, ...]:
        return tuple(
            self.batch.batched(x) if is_mapped and x is not None else x for x, is_mapped in zip(values, mapped)
        )

    def forward(self, outer: FunctionCtx, values: Sequence[Any]) -> tuple[Any, ...]:
        ctx, self.inputs = self.ctx, self.inside(values, self.mapped_args)
        with pushed(self.batch):
            self.returned = functions.run_forward(self.function, ctx, self.inputs, self.kwargs)
        self.mapped_outputs, self.mapped_saved, self.mapped_for_forward = (
            [self.batch.has(x) for x in each] for each in (_as_tuple(self.returned), ctx._to_save, ctx._for_forward)
        )
        outer._to_save, outer._for_forward = self.outside(ctx._to_save), self.outside(ctx._for_forward)
        outer._dirty, outer._constant = self.outside(ctx._dirty), self.outside(ctx._constant)
        outer._materialize = ctx._materialize
        return self.outside(_as_tuple(self.returned))

    def context(self, outer: FunctionCtx, mapped: Sequence[bool]) -> FunctionCtx:
        ctx = copy.copy(self.ctx)
        ctx._to_save, ctx.needs_input_grad = self.inside(outer.saved_tensors, mapped), outer.needs_input_grad[1:]
        return ctx

    def backward(self, outer: FunctionCtx, grads: Sequence[Any]) -> list[Any]:
        batch = self.batch
        # The parts for the samples are added up, so each gets its share of the gradient of an output that they share.
        shares = [x if mapped or x is None else x / batch.size for x, mapped in zip(grads, self.mapped_outputs)]
        with pushed(batch):
            ctx = self.context(outer, self.mapped_saved)
            parts = functions.run_backward(self.function, ctx, self.inside(shares, self.mapped_outputs))
        return [
            part if part is None else batch.stacked(part) if mapped else batch.stacked(part).sum(0)
            for part, mapped in zip(parts, self.mapped_args)
        ]

    def jvp(self, outer: FunctionCtx, tangents: Sequence[Any]) -> tuple[Any, ...]:
        with pushed(self.batch):
            ctx = self.context(outer, self.mapped_for_forward)
            parts = _as_tuple(self.function.jvp(ctx, *self.inside(tangents, self.mapped_args)))
        return tuple(self.batch.stacked(x) if mapped else x for x, mapped in zip(parts, self.mapped_outputs))


class _OnStacks(Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *values: Any) -> Any:
        ctx.call = call
        return call.forward(ctx, values)

    @staticmethod
    def backward(ctx: Any, /, *grads: Any) -> Any:
        return None, *ctx.call.backward(ctx, grads)


class _OnStacksWithJvp(_OnStacks):
    @staticmethod
    def jvp(ctx: Any, /, *tangents: Any) -> Any:
        return ctx.call.jvp(ctx, tangents[1:])


def call_on_samples(batch: Batch, function: Any, args: Operands, kwargs: Options) -> tuple[Any, FunctionCtx]:
    if not any(map(batch.has, args)):
        returned, ctx = functions.call(function, args, kwargs, below=batch)
        if any(ctx.needs_input_grad) and any(map(batch.has, _as_tuple(returned))):
            batch.give_up(f"calls {function.__name__}, which uses a mapped tensor that is not among its arguments")
        return returned, ctx
    call = _Call(batch, function, args, kwargs)
    with without(batch):
        outputs, is_tuple, ctx = (_by_own_rule if function.vmap is not None else _by_its_methods)(call)
    edges = functions.edges_of(args)
    if LOCAL.state.recording and any(edges):
        node, recorded = functions.node_for(function, ctx, args, edges, outputs), {}
        for index, x in enumerate(outputs):
            if functions.is_differentiable(x, ctx):
                recorded[id(x)] = index
                if any(x is each for each in ctx._dirty):
                    writes.record_overwrite(function.__name__, x, node.output(index))
                else:
                    x._node = node.output(index)
        ctx._hand_to(node, recorded)
    return tuple(outputs) if is_tuple else outputs[0], ctx


def _batched_output(batch: Batch, value: Any, is_mapped: bool) -> Any:
    """An output that the samples share is batched too if it has a gradient, since that may differ between them."""
    if is_mapped:
        return batch.batched(value)
    return batch.batched(batch.stacked(value)) if isinstance(value, Tensor) and value.requires_grad else value


def _by_its_methods(call: _Call) -> tuple[list[Any], bool, FunctionCtx]:
    outer = _OnStacks if call.function.jvp is None else _OnStacksWithJvp
    values = outer.apply(call, *call.outside(call.args))
    ctx, raw = call.ctx, _as_tuple(call.returned)
    originals = dict(zip(map(id, call.inputs), call.args))
    outputs = [
        originals[id(x)] if any(x is each for each in ctx._dirty) else _batched_output(call.batch, value, is_mapped)
        for x, value, is_mapped in zip(raw, values, call.mapped_outputs)
    ]
    # The pass inside the vmap gets a context of its own, on the tensors that its tape knows.
    renamed = dict(zip(map(id, raw), outputs))
    inner = copy.copy(ctx)
    for name in ("_to_save", "_for_forward", "_dirty"):
        setattr(inner, name, tuple((renamed | originals).get(id(x), x) for x in getattr(ctx, name)))
    inner._constant = tuple(renamed.get(id(x), x) for x in ctx._constant)
    ctx._to_save = ctx._for_forward = ctx._dirty = ctx._constant = ()
    is_tuple = isinstance(call.returned, tuple)
    call.args, call.inputs, call.returned = (), (), None  # the tape outside keeps the call, and must not keep these
    return outputs, is_tuple, inner


def _by_own_rule(call: _Call) -> tuple[list[Any], bool, FunctionCtx]:
    batch, function = call.batch, call.function
    in_dims = tuple(0 if is_mapped else None for is_mapped in call.mapped_args)
    returned, dims = function.vmap(VmapInfo(batch.size, batch.randomness), in_dims, *call.outside(call.args))
    values = _as_tuple(returned)
    outputs = [
        _batched_output(batch, x if dim is None else x.movedim(dim, 0), dim is not None)
        for x, dim in zip(values, dims if isinstance(dims, tuple) else (dims,) * len(values))
    ]
    if function.setup_context is not None:
        with pushed(batch):
            function.setup_context(call.ctx, call.args, tuple(outputs) if isinstance(returned, tuple) else outputs[0])
    return outputs, isinstance(returned, tuple), call.ctx

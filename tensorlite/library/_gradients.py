"""An operator's registered gradient and batching rules, run as an ``autograd.Function``.

A Function takes and returns tensors one by one, and an operator may have lists of them. So both are flattened here.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._core.interception import Operands, Options
from .._core.tensor import Tensor
from ..autograd.function import Function


@dataclasses.dataclass
class Rules:
    backward: Callable[..., Any] | None = None
    setup_context: Callable[..., Any] | None = None
    vmap: Callable[..., Any] | None = None

    @property
    def are_given(self) -> bool:
        return self.backward is not None or self.vmap is not None


Lengths = list[int | None]  # for each value, its length if it is a list of tensors


def _lengths(values: Sequence[Any]) -> Lengths:
    return [len(x) if isinstance(x, list) and any(isinstance(each, Tensor) for each in x) else None for x in values]


def _flattened(values: Sequence[Any], lengths: Lengths) -> tuple[Any, ...]:
    """A lone value in the place of a list, such as the gradient None, stands for all of its items."""
    flat: list[Any] = []
    for value, length in zip(values, lengths):
        items = [value] if length is None else value if isinstance(value, list | tuple) else [value] * length
        if length not in (None, len(items)):
            raise RuntimeError(f"library: a rule returned {len(items)} values for a list of {length} tensors")
        flat += items
    return (*flat, *values[len(lengths) :])


def _nested(flat: Iterable[Any], lengths: Lengths) -> tuple[Any, ...]:
    values = iter(flat)
    return tuple(next(values) if length is None else list(itertools.islice(values, length)) for length in lengths)


class _Call:
    """What a Function needs to know of one call, apart from its positional arguments."""

    def __init__(self, rules: Rules, kernel: Callable[..., Any], args: Operands, kwargs: Options) -> None:
        self.rules, self.kernel, self.kwargs, self.inputs = rules, kernel, kwargs, _lengths(args)

    def flat_result(self, returned: Any) -> tuple[Any, ...]:
        self.is_tuple = isinstance(returned, tuple)
        results = returned if self.is_tuple else (returned,)
        self.outputs = _lengths(results)
        return _flattened(results, self.outputs)

    def result(self, flat: Sequence[Any]) -> Any:
        results = _nested(flat, self.outputs)
        return results if self.is_tuple else results[0]


class CustomOp(Function):
    @staticmethod
    def forward(call: _Call, *flat: Any) -> Any:
        return call.flat_result(call.kernel(*_nested(flat, call.inputs), **call.kwargs))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        call = ctx._call = inputs[0]
        if call.rules.setup_context is not None:
            keywords = {"keyword_only_inputs": call.kwargs} if call.kwargs else {}
            _with_nested_needs(
                ctx, call.rules.setup_context, ctx=ctx, inputs=_nested(inputs[1:], call.inputs),
                output=call.result(output), **keywords,
            )  # fmt: skip

    @staticmethod
    def backward(ctx: Any, /, *grads: Any) -> Any:
        call = ctx._call
        if call.rules.backward is None:
            raise RuntimeError("library: an operator with a vmap rule needs register_autograd to be differentiated")
        parts = _with_nested_needs(ctx, call.rules.backward, ctx, *_nested(grads, call.outputs))
        return None, *_flattened(parts if isinstance(parts, tuple) else (parts,), call.inputs)


class CustomOpWithVmap(CustomOp):
    @staticmethod
    def vmap(info: Any, in_dims: Any, call: _Call, *flat: Any) -> Any:
        assert call.rules.vmap is not None
        dims, args = _nested(in_dims[1:], call.inputs), _nested(flat, call.inputs)
        returned, out_dims = call.rules.vmap(info, dims, *args, **call.kwargs)
        results = call.flat_result(returned)
        is_one_each = call.is_tuple and isinstance(out_dims, tuple)
        return results, _flattened(out_dims if is_one_each else [out_dims] * len(call.outputs), call.outputs)


def _with_nested_needs(ctx: Any, rule: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    flat = ctx.needs_input_grad
    ctx.needs_input_grad = _nested(flat[1:], ctx._call.inputs)
    try:
        return rule(*args, **kwargs)
    finally:
        ctx.needs_input_grad = flat


def call_with_rules(rules: Rules, kernel: Callable[..., Any], args: Operands, kwargs: Options) -> Any:
    call = _Call(rules, kernel, args, kwargs)
    function = CustomOp if rules.vmap is None else CustomOpWithVmap
    return call.result(function.apply(call, *_flattened(args, call.inputs)))

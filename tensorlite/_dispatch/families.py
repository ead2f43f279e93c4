"""The batching and tangent rules that whole families of primitives share.

A *batching rule* is called as ``rule(op, batch, *operands, **options)``. It runs ``op`` once for all the samples of a
``vmap``, and returns results whose first dimension counts them. It may decline with ``NotImplemented``.

A *tangent rule* is called as ``rule(op, tangents, result, *operands, **options)``, with a tangent or None for each
operand, and returns the tangent of ``result``. It may decline too.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from .. import _api
from .._core.registry import Operation
from .._core.tensor import Tensor
from .operands import promoted

Rule = Callable[..., Any]


class Batch(Protocol):
    """One call of ``vmap``."""

    size: int
    randomness: str

    def has(self, x: Any) -> bool:
        """Whether ``x`` is a tensor that differs between the samples."""

    def stacked(self, x: Any) -> Any:
        """The samples of ``x`` along a new first dimension, also if they are all the same. None stays None."""

    def aligned(self, x: Any, ndim: int) -> Any:
        """``x`` in a form that broadcasts against stacked samples of ``ndim`` dimensions."""

    def batched(self, stacked: Tensor) -> Tensor:
        """The reverse of ``stacked``."""

    def composed(self, function: Callable[[], Any]) -> Any:
        """Run other ops on the operands as they are, in place of this one."""


def convert_tensors(op: Operation, options: dict[str, Any], convert: Callable[[Tensor], Any]) -> dict[str, Any]:
    """The options, with ``convert`` applied to the tensors among them."""
    given = ((name, options[name]) for name in op.tensors)
    return options | {name: tuple(map(convert, x)) if type(x) is tuple else convert(x) for name, x in given}


# Batching


def elementwise(op: Operation, batch: Batch, *operands: Any, **options: Any) -> Any:
    """For ops whose operands broadcast against each other."""
    inputs = list(op.inputs(operands, options))
    ndim = max(len(x._shape) for x in inputs if isinstance(x, Tensor))
    if any(batch.has(x) and not x._shape for x in operands):
        operands = _promoted_first(operands, batch)
    align = functools.partial(batch.aligned, ndim=ndim)
    return op(*map(align, operands), **convert_tensors(op, options, align))


def _promoted_first(operands: Sequence[Any], batch: Batch) -> tuple[Any, ...]:
    """A 0-d tensor counts less in promotion, which it would no longer do once its samples were stacked."""
    dtype = promoted(tuple(operands))
    return tuple(batch.batched(batch.stacked(x).to(dtype)) if batch.has(x) else x for x in operands)


def with_dims(*names: str) -> Rule:
    """For ops that leave leading dimensions alone. The options ``names`` are dimensions, or tuples of them."""

    def rule(op: Operation, batch: Batch, *operands: Any, **options: Any) -> Any:
        for name in names:
            dims = options[name]
            options[name] = dims + 1 if isinstance(dims, int) else tuple(dim + 1 for dim in dims)
        return op(*map(batch.stacked, operands), **convert_tensors(op, options, batch.stacked))

    return rule


leading: Rule = with_dims()


def with_shape(op: Operation, batch: Batch, x: Tensor, *, shape: tuple[int, ...], **options: Any) -> Any:
    """For ops on one tensor that are told the shape of their result."""
    return op(batch.stacked(x), shape=(batch.size, *shape), **options)


def as_more_samples(op: Operation, batch: Batch, x: Tensor, *others: Any, **options: Any) -> Any:
    """For ops on (samples, ...) that treat each sample alone, with ``others`` the same for all."""
    if any(map(batch.has, others)):
        return NotImplemented

    def merged(each: Tensor) -> Tensor:
        return batch.stacked(each).flatten(0, 1)

    def parted(result: Tensor | None) -> Tensor | None:
        return result if result is None else result.unflatten(0, (batch.size, len(result) // max(batch.size, 1)))

    returned = op(merged(x), *others, **convert_tensors(op, options, merged))
    return tuple(map(parted, returned)) if isinstance(returned, tuple) else parted(returned)


def side_by_side(batch: Batch, x: Any) -> Any:
    """(samples, channels, ...) as (samples, batch * channels, ...), and a vector of channels likewise."""
    if x is None:
        return None
    return batch.stacked(x).flatten(0, 1) if len(x._shape) == 1 else batch.stacked(x).transpose(0, 1).flatten(1, 2)


def apart(batch: Batch, x: Any) -> Any:
    """The reverse of ``side_by_side``, as stacked samples."""
    if x is None:
        return None
    dim = int(len(x._shape) > 1)
    return x.unflatten(dim, (batch.size, x._shape[dim] // max(batch.size, 1))).movedim(dim, 0)


def as_more_channels(op: Operation, batch: Batch, *operands: Any, **options: Any) -> Any:
    """For ops that treat each channel alone."""
    returned = op(*[side_by_side(batch, x) for x in operands], **options)
    return tuple(apart(batch, x) for x in returned) if isinstance(returned, tuple) else apart(batch, returned)


def stacked_index(batch: Batch, index: tuple[Tensor, ...], own_sample: bool) -> tuple[Tensor, ...]:
    """An index for all the samples of a ``vmap``. With ``own_sample``, its first part picks each one's own tensor."""
    ndim = max(part.ndim for part in index)
    parts = tuple(batch.aligned(part, ndim) for part in index)
    samples = _api.arange(batch.size, device=index[0].device).view(batch.size, *[1] * ndim)
    return (samples, *parts) if own_sample else parts


# Tangents


def linear(op: Operation, tangents: Sequence[Any], result: Tensor, *operands: Any, **options: Any) -> Tensor:
    """For ops that are linear in all their operands together."""
    filled = [x.new_zeros(x._shape) if tangent is None else tangent for x, tangent in zip(operands, tangents)]
    return op(*filled, **options)


def bilinear(op: Operation, tangents: Sequence[Any], result: Tensor, a: Any, b: Any, *bias: Any, **options: Any) -> Any:
    """For products of two operands. A third is a bias, which the op adds."""
    of_a, of_b, *of_bias = tangents
    if of_a is None and of_b is None:
        of_a, b = a.new_zeros(a._shape), b.new_zeros(b._shape)
    pairs = [(of_a, b)] * (of_a is not None) + [(a, of_b)] * (of_b is not None)
    parts = [op(*pair, *(each if not at else None for each in of_bias), **options) for at, pair in enumerate(pairs)]
    return functools.reduce(operator.add, parts)


def derivative(op: Any, tangents: Sequence[Any], result: Tensor, *operands: Any, **options: Any) -> Any:
    """For elementwise ops on real numbers, where a gradient rule just multiplies by the derivative."""
    if op.recorder.is_joint or any(isinstance(x, Tensor) and x._dtype.is_complex for x in (*operands, result)):
        return NotImplemented
    parts = []
    for position, tangent in enumerate(tangents):
        if tangent is not None:
            only = [True if at == position else None for at in range(len(tangents))]
            tangent = tangent.to(result._dtype).expand(result._shape)
            parts.append(op.recorder.pull_back(tangent, only, operands, options, result)[position])
    return functools.reduce(operator.add, parts).to(result._dtype)

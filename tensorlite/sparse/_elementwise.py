"""The one rule for elementwise ops: run the op on the stored values, and once more on the value of all the rest."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import _shapes
from .._api import cat
from .._core import writes
from .._core.tensor import Tensor
from .._dispatch import Primitive
from ._pattern import Pattern, take, united
from ._tensor import SparseTensor, build, entries

# For these ops and operands, a zero gives zero whatever the other operand is, if that is finite.
_ABSORBING = {"mul": (0, 1), "bitwise_and": (0, 1), "div": (0,)}


def settled(x: SparseTensor, make_dense: Callable[[SparseTensor], Any] = SparseTensor._dense) -> Any:
    """A true sparse tensor if the unstored elements are zero for certain, and otherwise a dense one."""
    if x._fill is not None and (x._fill.requires_grad or x._fill.item() != 0):
        return make_dense(x)
    x._fill = None
    return x


def _rest(x: Any) -> Any:
    if not isinstance(x, SparseTensor):
        return x
    return x.new_zeros(1) if x._fill is None else x._fill


def _aligned(sparse: list[SparseTensor]) -> tuple[Pattern, list[Tensor], Sequence[Tensor]]:
    """The entries that any of the tensors has, each one's values there, and where its own are if they are not all."""
    patterns, values = zip(*(entries(x, max(x.sparse_dim() for x in sparse)) for x in sparse))
    if all(each is patterns[0] for each in patterns):
        return patterns[0], list(values), ()
    union, places = united(patterns)
    blanks = (_rest(x).expand(union.count, *values[0]._shape[1:]).clone() for x in sparse)
    return (
        union,
        [writes.write("sparse", blank, part, (at,)) for blank, part, at in zip(blanks, values, places)],
        places,
    )


def pointwise(op: Primitive, operands: tuple[Any, ...], options: dict[str, Any]) -> Tensor:
    """The result is dense, or has a ``_fill`` that ``settled`` must look at."""
    count, options = len(operands), dict(options)
    inputs = [*operands, *(options.pop(name) for name in op.tensors)]

    def run(parts: Any) -> Tensor:
        parts = list(parts)
        return op(*parts[:count], **dict(zip(op.tensors, parts[count:])), **options)

    def densely() -> Tensor:
        return run(x._dense() if isinstance(x, SparseTensor) else x for x in inputs)

    shape = _shapes.broadcast(op.name, *(x._shape for x in inputs if isinstance(x, Tensor)))
    inputs = [x._dense() if isinstance(x, SparseTensor) and x._shape != shape else x for x in inputs]
    sparse = [x for x in inputs if isinstance(x, SparseTensor)]
    absorbs = any(isinstance(inputs[at], SparseTensor) and not _rest(inputs[at]) for at in _ABSORBING.get(op.name, ()))
    if not sparse or not (absorbs or all(isinstance(x, SparseTensor) or not getattr(x, "ndim", 0) for x in inputs)):
        return densely()
    try:
        rest = run(map(_rest, inputs))
    except RuntimeError:  # an integer divided by zero, which is no fault if there is no zero
        if any(x._entries()[1].numel() < math.prod(shape) for x in sparse):
            raise
        return densely()
    if absorbs and not rest.any():
        rest = rest.new_zeros(1)
    elif rest._shape != (1,):
        return densely()
    pattern, aligned, places = _aligned(sparse)
    stored = dict(zip(map(id, sparse), aligned))
    values = run(
        stored[id(x)] if id(x) in stored else take(x.expand(shape), *pattern.indices) if getattr(x, "ndim", 0) else x
        for x in inputs
    )
    if op.name == "mul" and places and not any(map(_rest, sparse)):
        # Drop the entries that one factor lacks, unless the other has made them NaN.
        in_both = cat(places).bincount(minlength=pattern.count) == 2
        kept = (in_both | values.isnan().unsqueeze(-1).flatten(1).any(1)).nonzero()[:, 0]
        pattern, values = pattern.picked(kept, True), take(values, kept)
    return build(pattern, values, sparse[0].layout, rest)

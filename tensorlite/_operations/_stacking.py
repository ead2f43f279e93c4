"""NumPy's shorthands for joining, splitting and turning, and the combinations of vectors."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from .. import _dtypes, _shapes
from .._core.tensor import Tensor
from .._dispatch.publishing import export, function, named, special
from .._dispatch.shortcuts import planned
from .._shapes import Ints, Shape
from ._creation import arange
from ._joining import as_sequence, cat, check_sequence, meshgrid, stack


def _at_least(ndim: int, padded: Callable[[Shape], Shape]) -> Callable[..., Any]:
    def definition(*tensors: Any) -> Any:
        results = tuple(x if x.ndim >= ndim else x.view(padded(x._shape)) for x in as_sequence(tensors))
        return results[0] if len(tensors) == 1 and isinstance(tensors[0], Tensor) else results

    doc = f"Return a view of each tensor with {ndim} or more dimensions."
    return function(out=False)(named(f"atleast_{ndim}d", doc, definition))


atleast_1d = _at_least(1, lambda shape: (1,))
atleast_2d = _at_least(2, lambda shape: (1, 1, *shape)[-2:])
atleast_3d = _at_least(3, lambda shape: (1, 1, *shape, 1)[-3:])


@function()
@planned
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join vectors end to end, and other tensors along their second dimension."""
    check_sequence("hstack", tensors)
    return cat(atleast_1d(tensors), int(tensors[0].ndim > 1))


@function("row_stack")
@planned
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors along their first dimension. A vector is one row."""
    check_sequence("vstack", tensors)
    return cat(atleast_2d(tensors))


@function()
@planned
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors along their third dimension."""
    check_sequence("dstack", tensors)
    return cat(atleast_3d(tensors), 2)


@function()
@planned
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors along their second dimension. A vector is one column."""
    check_sequence("column_stack", tensors)
    return cat([x.view(x.numel(), 1) if x.ndim < 2 else x for x in tensors], 1)


@export(out=False)
def tensor_split(input: Tensor, indices_or_sections: Ints | Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut ``dim`` into a number of nearly equal views, or at the listed indices."""
    cuts: Any = indices_or_sections
    if isinstance(cuts, Tensor) and (cuts._dtype is not _dtypes.int64 or cuts.ndim > 1):
        raise RuntimeError(f"tensor_split: needs an int64 number or vector, got {cuts._describe()}")
    if not input._shape:
        raise RuntimeError("tensor_split: needs at least one dimension, got a 0-d tensor")
    cuts, dim = cuts.tolist() if isinstance(cuts, Tensor) else cuts, _shapes.wrap_dim("tensor_split", dim, input.ndim)
    size = input._shape[dim]
    if not isinstance(cuts, Sequence):
        if operator.index(cuts) <= 0:
            raise RuntimeError(f"tensor_split: the number of sections must be positive, got {cuts}")
        cuts = list(accumulate(size // cuts + (at < size % cuts) for at in range(cuts - 1)))
    cuts = _shapes.as_ints("tensor_split", "indices", cuts)
    spans = [range(size)[start:stop] for start, stop in zip((0, *cuts), (*cuts, size))]
    if sum(map(len, spans)) == size:
        return input.split([len(span) for span in spans], dim)
    return tuple(input.narrow(dim, span.start, len(span)) for span in spans)  # they overlap


def _even_split(name: str, least: int, dim: int, doc: str) -> None:
    def definition(input: Tensor, indices_or_sections: Ints) -> tuple[Tensor, ...]:
        if input.ndim < least:
            raise RuntimeError(f"{name}: needs at least {least} dimensions, got shape {input._shape}")
        along, cuts = min(dim, input.ndim - 1), indices_or_sections
        if not isinstance(cuts, Sequence) and (not cuts or input._shape[along] % cuts):
            raise RuntimeError(f"{name}: dimension {along} of shape {input._shape} is not divisible by {cuts}")
        return tensor_split(input, cuts, along)

    export(out=False)(named(name, f"Cut {doc} into a number of equal views, or at the listed indices.", definition))


_even_split("vsplit", 2, 0, "the first dimension")
_even_split("hsplit", 1, 1, "a vector, or else the second dimension,")
_even_split("dsplit", 3, 2, "the third dimension")


def _mirror(name: str, dim: int, doc: str) -> None:
    def definition(input: Tensor) -> Tensor:
        if input.ndim <= dim:
            raise RuntimeError(f"{name}: needs at least {dim + 1} dimensions, got shape {input._shape}")
        return input.flip(dim)

    export(out=False)(named(name, f"Return a copy with the {doc} in reverse order.", definition))


_mirror("flipud", 0, "rows")
_mirror("fliplr", 1, "columns")


@special
def __reversed__(input: Tensor) -> Tensor:
    return input.flip(0)


@export(out=False)
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Return a copy turned ``k`` times by a right angle, from the first of ``dims`` towards the second."""
    if len(dims) != 2 or not all(-input.ndim <= dim < input.ndim for dim in dims):
        raise RuntimeError(f"rot90: needs two dimensions of shape {input._shape}, got {dims}")
    first, second = _shapes.wrap_dims("rot90", dims, input.ndim)
    flipped = input.flip([(), (second,), (first, second), (first,)][operator.index(k) % 4])
    return flipped.transpose(first, second) if k % 2 else flipped


@function(out=False)
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """Return a row for each way to take one element of each vector."""
    if any(x.ndim != 1 for x in tensors):
        raise RuntimeError(f"cartesian_prod: needs vectors, got shapes {[x._shape for x in tensors]}")
    return tensors[0] if len(tensors) == 1 else stack(meshgrid(*tensors), -1).flatten(0, -2)


@function(out=False)
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """Return a row for each way to choose ``r`` elements of a vector."""
    if input.ndim != 1 or operator.index(r) < 0:
        raise RuntimeError(f"combinations: needs a vector and r >= 0, got shape {input._shape} and r={r}")
    if not r:
        return input.new_empty(0)
    places, gap = arange(len(input), device=input.device), int(not with_replacement)
    chosen = places[:, None]
    for left in reversed(range(r - 1)):  # extend only the rows that can be completed
        usable, length = max(len(input) - left * gap, 0), r - left
        count = math.comb(usable if gap else usable + length - 1, length)
        rows, following = (places[:usable] >= chosen[:, -1:] + gap).nonzero_static(size=count).unbind(1)
        chosen = cat([chosen[rows], following[:, None]], 1)
    return input[chosen]


@function(out=False)
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """Return the powers 0 to ``N - 1`` of each element of a vector as a row, the highest first by default."""
    if x.ndim != 1 or (N or 0) < 0:
        raise RuntimeError(f"vander: needs a vector and N >= 0, got shape {x._shape} and N={N}")
    factors = x[:, None].repeat(1, len(x) if N is None else N)
    factors[:, :1] = 1
    return factors.cumprod(1) if increasing else factors.cumprod(1).flip(1)

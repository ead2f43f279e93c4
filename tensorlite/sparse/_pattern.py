"""Where a sparse tensor's entries are. Patterns never change, so tensors share them and what is derived from them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import _dtypes
from .._api import arange, cat, searchsorted
from .._core import writes
from .._core.modes import inference_mode
from .._core.tensor import Tensor
from .._dispatch import DEPENDS_ON_VALUES, Primitive
from .._operations._indexing import GATHER
from .._shapes import Shape
from ..backends import _kernels

_sort_keys = Primitive(_kernels.sort_keys, results=lambda keys: keys.shape, kinds="i")
_union = Primitive(
    _kernels.union, results=DEPENDS_ON_VALUES, kinds="i", tensors=("others",), extras=("merged", "places")
)


def take(x: Tensor, *index: Tensor) -> Tensor:
    """``x[index]``, for indices that are known to be in range."""
    return GATHER(x, index=index)


def positions(count: int, like: Tensor) -> Tensor:
    return arange(count, device=like.device)


def ranges(firsts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Lay runs of consecutive numbers end to end. Returns the run that each number belongs to, and the numbers."""
    owners = counts.repeat_interleave()
    return owners, take(firsts + counts - counts.cumsum(0), owners).add_(positions(len(owners), owners))


def _derived(compute: Callable[[Any], Any]) -> Any:
    """What is cached may be saved for backward later, so it must not be made in inference mode."""
    return functools.cached_property(inference_mode(False)(compute))


class Merge(NamedTuple):
    """How entries in any order become distinct ones: number ``i`` adds up ``order[starts[i]:starts[i + 1]]``."""

    pattern: Pattern
    order: Tensor
    firsts: Tensor  # whether each place in ``order`` starts a new entry, and then True for the end

    @property
    def starts(self) -> Tensor:
        """Derived when needed, since it is eight times the size of ``firsts``."""
        return self.firsts.nonzero(as_tuple=True)[0]


class Pattern:
    """One int64 vector of coordinates for each of ``sizes``. If ``ordered``, they are distinct and sorted."""

    def __init__(
        self, sizes: Shape, indices: Sequence[Tensor], ordered: bool, index_dtype: _dtypes.dtype = _dtypes.int64
    ) -> None:
        with inference_mode(False):
            self._indices = tuple(x.clone() if x.is_inference() else x for x in indices)
        self.sizes, self.ordered, self.count = tuple(sizes), ordered, len(indices[0])
        self.index_dtype = index_dtype  # in which the accessors of a CSR tensor answer

    @property
    def indices(self) -> tuple[Tensor, ...]:
        """Once entries have been merged, their first order is rarely wanted, so it is worked out again and not kept."""
        return self._indices or self.merge.pattern.picked(self.places, False).indices

    def keys(self) -> Tensor:
        """Each entry's position in a dense tensor of ``sizes``."""
        keys, *others = self.indices
        for size, index in zip(self.sizes[1:], others):
            keys = keys * size + index
        return keys

    def picked(self, entries: Tensor, ordered: bool) -> Pattern:
        return Pattern(self.sizes, [take(x, entries) for x in self.indices], ordered, self.index_dtype)

    def along(self, dims: Sequence[int]) -> Pattern:
        """The same entries, with only the coordinates ``dims``."""
        sizes, indices = self.sizes, self.indices
        return Pattern(tuple(sizes[dim] for dim in dims), [indices[dim] for dim in dims], False, self.index_dtype)

    def reshaped(self, sizes: Shape) -> Pattern:
        if sizes == self.sizes:
            return self
        rest, indices = self.keys(), []
        for size in sizes[:0:-1]:
            rest, index = (quotient := rest // max(size, 1)), rest - quotient * size
            indices.append(index)
        return Pattern(sizes, [rest, *indices[::-1]], self.ordered, self.index_dtype)

    @functools.cached_property
    def merge(self) -> Merge:
        with inference_mode(False):
            self.merge = merge = self._merged()
        if len(self.sizes) > 1:
            self._indices = ()
        return merge

    def _merged(self) -> Merge:
        keys = self.keys()
        if (keys[1:] >= keys[:-1]).all():
            order = positions(self.count, keys)
        else:
            keys = take(keys, order := _sort_keys(keys, bound=math.prod(self.sizes)))
        edge = keys.new_ones(1, dtype=_dtypes.bool_)
        firsts = cat([edge, keys[1:] != keys[:-1], edge] if self.count else [edge])
        del keys  # each of these vectors is twice the size of the values
        merged = self.picked(order if firsts.all() else take(order, *firsts[:-1].nonzero(as_tuple=True)), True)
        return Merge(merged, order, firsts)

    @_derived
    def places(self) -> Tensor:
        """Which entry of ``merge.pattern`` each entry becomes."""
        order, starts = self.merge.order, self.merge.starts
        return writes.write("coalesce", order.new_zeros(self.count), starts.diff().repeat_interleave(), (order,))

    @_derived
    def starts(self) -> Tensor:
        """Where each row of an ordered pattern begins, and where the last ends."""
        return searchsorted(self.indices[0], positions(self.sizes[0] + 1, self.indices[0]))

    @property
    def by_rows(self) -> tuple[Tensor, Tensor]:
        """All that a product needs: where each row begins, and the column of each entry."""
        return self.starts, self.indices[1]

    @_derived
    def column_order(self) -> Tensor:
        """A matrix's entries, column by column."""
        return _sort_keys(self.indices[1], bound=self.sizes[1])

    @_derived
    def transposed(self) -> Pattern:
        """Its entries are those of ``column_order``."""
        return self.along((1, 0)).picked(self.column_order, self.ordered)

    @_derived
    def by_columns(self) -> tuple[Tensor, Tensor]:
        """All that a product needs of the transpose: where each column begins, and the row of each entry."""
        rows, columns = self.indices
        starts = cat([columns.new_zeros(1), columns.bincount(minlength=self.sizes[1]).cumsum(0)])
        return starts, take(rows, self.column_order)

    @_derived
    def in_columns(self) -> InColumns:
        """The entries of an ordered matrix as ``column_order`` has them."""
        self.transposed.transposed = self
        return InColumns(self.transposed)


def united(patterns: Sequence[Pattern]) -> tuple[Pattern, Sequence[Tensor]]:
    """The entries that any of the patterns has, and for each pattern which of them its own are."""
    first, counts = patterns[0], [each.count for each in patterns]
    if len(patterns) == len(first.sizes) == 2 and first.ordered and patterns[1].ordered:  # a merge needs no sort
        *indices, places = _union(*first.indices, others=patterns[1].indices, width=first.sizes[1])
        return Pattern(first.sizes, indices, True, first.index_dtype), places.split(counts)
    indices = [cat(parts) for parts in zip(*(each.indices for each in patterns))]
    joined = Pattern(first.sizes, indices, False, first.index_dtype)
    return joined.merge.pattern, joined.places.split(counts)


class InColumns(Pattern):
    """A matrix's distinct entries, column by column. Merging puts them row by row, which is how ops take them."""

    def __init__(self, transpose: Pattern) -> None:
        super().__init__(transpose.sizes[::-1], transpose.indices[::-1], False, transpose.index_dtype)
        self.transpose = transpose

    @property
    def indices(self) -> tuple[Tensor, ...]:
        return self.transpose.indices[::-1]

    def _merged(self) -> Merge:
        in_rows, order = self.transpose.transposed, self.transpose.column_order
        in_rows.in_columns = self  # so that the results of ops share this pattern
        return Merge(in_rows, order, order.new_ones(self.count + 1, dtype=_dtypes.bool_))


class Compressed(Pattern):
    """A matrix that is given by its ``by_rows``. The row of each entry is worked out only if it is asked for."""

    def __init__(self, sizes: Shape, starts: Tensor, columns: Tensor) -> None:
        super().__init__(sizes, [columns], False)
        self.starts, (self._columns,) = starts, self._indices

    @property
    def by_rows(self) -> tuple[Tensor, Tensor]:
        return self.starts, self._columns

    @_derived
    def indices(self) -> tuple[Tensor, ...]:
        return self.starts.diff().repeat_interleave(), self._columns

"""The gather and scatter patterns: elements of a *table* at the places that index arrays list.

The walk is over ``table[index]``, the *listed* elements. Along a dimension of it, the table has either a stride of its
own, or none, when only the indices move. Each index is checked as it is used.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...._shapes import Shape
from ..._backend import Array
from .. import buffers, target
from ..copying import ITEM, items_for
from . import walks
from .conversions import is_half, kind_of, working
from .folds import COMBINE
from .routines import Generated, Memory, Routine, launch, table
from .values import Lanes, minimum, where

_INT64 = np.dtype(np.int64)
_LEAST_PIECE = 256  # bytes of each row that a thread writes. Threads would fight over the cache lines of less


class Move(NamedTuple):
    action: str  # "take", "put", or a name in ``COMBINE``
    dtype: np.dtype
    indices: int

    def write(self, routine: Routine) -> None:
        arrays = [routine.array(dtype) for dtype in (self.dtype, self.dtype, *[_INT64] * self.indices)]
        fault, limits = routine.array(_INT64), [routine.integers(2) for _ in range(self.indices)]
        walk, lanes = (
            walks.Walk(routine, len(arrays), routine.item),
            target.VECTOR_BYTES // working(self.dtype).itemsize,
        )
        listed_step, own_step, *index_steps = walk.steps

        @contextlib.contextmanager
        def located(start: Memory, entries: list[Memory]) -> Iterator[Memory]:
            is_inside = routine.constant(0) == 0
            for entry, (size, stride) in zip(entries, limits):
                place = entry.element_value()
                place = where(place < 0, place + size, place)
                start, is_inside = start + place * stride, is_inside & (place.bits() < size)
            with routine.when(is_inside) as (inside, outside):
                with inside:
                    yield start
                with outside:
                    fault.store(routine.constant(1))

        is_row = (own_step == self.dtype.itemsize) & (walk.stop - walk.start >= walks.SHORTEST_RUN)
        for step in index_steps:
            is_row &= step == 0
        with walk.runs(arrays) as (listed, own, *entries), routine.when(is_row) as (whole_row, one_by_one):
            with whole_row, located(own, entries) as row, routine.loop(walk.start, walk.stop, lanes) as at:
                count, here, there = minimum(walk.stop - at, lanes), listed + at * listed_step, row + at * own_step
                if self.action == "take":
                    walks.write(here, walks.read(there, lanes, count, own_step), count, listed_step)
                else:
                    new = walks.read(here, lanes, count, listed_step)
                    walks.write(there, self.folded(walks.read(there, lanes, count, own_step), new), count, own_step)
            with one_by_one, routine.loop(walk.start, walk.stop) as at:
                here, current = listed + at * listed_step, [x + at * step for x, step in zip(entries, index_steps)]
                with located(own + at * own_step, current) as there:
                    if self.action == "take":
                        here.store(there.load(1))
                    else:
                        there.store(self.folded(there.load(1), here.load(1)))

    def folded(self, old: Lanes, new: Lanes) -> Lanes:
        return new if self.action == "put" else COMBINE[self.action](old, new)

    def generated(self) -> Generated:
        return Generated(f"indexed.{self.action}.{self.dtype.name}.{self.indices}", "", self.write)


def _counted_dim(part: Array, size: int, listed: int) -> int | None:
    """The dimension, from the end, along which an index only counts 0, 1, 2, ..., as all but one of gather's do."""
    if not 1 < part.size <= min(size, listed // 8) or part.size not in part.shape:
        return None
    flat = part.reshape(-1)
    counts = flat[-1] == len(flat) - 1 and (flat == np.arange(len(flat))).all()
    return part.shape.index(part.size) - part.ndim if counts else None


def _cut_for_writing(dimensions: list[walks.Dimension], itemsize: int) -> tuple[int, list[int]]:
    """As ``walks.planned``, but all that may write one element is in one item, and in its order."""
    run, *outer = dimensions
    shared, own = [each for each in outer if not each[2]], [each for each in outer if each[2]]
    length, together = run[0], math.prod(each[0] for each in shared)
    piece = min(length, max(_LEAST_PIECE // itemsize, 8 * ITEM // together, length // 16)) if run[2] else length
    return walks.cut([run, *shared, *own], piece, together * items_for(ITEM, together * piece))


@functools.lru_cache(1024)
def _plan(move: Move, shape: Shape, listed: Any, whole: Any, index: tuple[Any, ...]) -> tuple[int, int, bytes]:
    """Arrays are given by shape and strides. An index that only counts is given as its dimension."""
    (sizes, strides), rest = whole, len(whole[0]) - len(index)
    own = [0] * (len(shape) - rest) + list(strides[len(index) :])
    entries, limits = [], []
    for part, size, stride in zip(index, sizes, strides):
        if isinstance(part, int):
            own[part - rest] += stride
        else:
            entries.append(walks.spread(part[0], part[1], len(shape) - rest) + (0,) * rest)
            limits += [size, stride]
    operands = [walks.spread(listed[0], listed[1], len(shape)), tuple(own), *entries]
    dimensions = walks.merged(shape, tuple(range(len(shape))), operands)
    if move.action == "take":
        items, numbers = walks.planned(dimensions, [move.dtype.itemsize] * 2 + [8] * len(entries))
    else:
        items, numbers = _cut_for_writing(dimensions, move.dtype.itemsize)
    return move.generated().address(), items, table(limits + numbers)


def _run(action: str, dtype: np.dtype, x: Array, index: tuple[Array, ...], listed: Array, shape: Shape) -> None:
    dims = [_counted_dim(part, size, math.prod(shape)) for part, size in zip(index, x.shape)]
    read = [part for part, dim in zip(index, dims) if dim is None]
    parts = tuple([(part.shape, part.strides) if dim is None else dim for part, dim in zip(index, dims)])
    layouts = (listed.shape, listed.strides), (x.shape, x.strides)
    code, items, numbers = _plan(Move(action, dtype, len(read)), shape, *layouts, parts)
    launch(code, items, [listed, x, *read, fault := np.zeros(1, np.int64)], numbers)
    if fault[0]:
        raise IndexError(f"an index is out of range for the shape {x.shape}")


def _listed_shape(x: Array, index: tuple[Array, ...]) -> Shape | None:
    if not 0 < len(index) <= x.ndim or x.itemsize > 8 or not x.size:
        return None
    if any(not isinstance(part, np.ndarray) or part.dtype != _INT64 for part in index):
        return None
    shape = np.broadcast_shapes(*[part.shape for part in index]) + x.shape[len(index) :]
    return shape if math.prod(shape) else None


def gather(x: Array, index: tuple[Array, ...]) -> Any:
    if (shape := _listed_shape(x, index)) is None:
        return NotImplemented
    _run("take", np.dtype(f"u{x.itemsize}"), x, index, out := buffers.empty(shape, x.dtype), shape)
    return out


def scatter(x: Array, index: tuple[Array, ...], values: Array, action: str) -> Any:
    """Write ``x``. Of values for one place, the last is put, and all are folded in their order."""
    shape, values = _listed_shape(x, index), np.asarray(values)
    if shape is None or values.dtype != x.dtype or np.broadcast_shapes(shape, values.shape) != shape:
        return NotImplemented
    rounds = action in ("sum", "product") and (is_half(x.dtype) or x.dtype.kind == "b")
    if action != "put" and (rounds or not kind_of(x.dtype)):
        return NotImplemented
    is_safe = x.flags.writeable and not walks.may_repeat(x.shape, x.strides)
    if not is_safe or any(np.may_share_memory(x, each) for each in (values, *index)):
        return NotImplemented
    _run(action, np.dtype(f"u{x.itemsize}") if action == "put" else x.dtype, x, index, values, shape)
    return x


def usual_kernels(dtype: np.dtype) -> list[Generated]:
    """Those that programs are likely to need for a float type."""
    bits = np.dtype(f"u{dtype.itemsize}")
    moves = ("take", bits), ("put", bits), ("sum", dtype)
    return [Move(*move, indices).generated() for move in moves for indices in (1, 2)]

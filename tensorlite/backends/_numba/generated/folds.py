"""The reduce and scan patterns: a running value along one dimension, for each place in the others."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...._shapes import Shape, dense_strides, inverse, memory_order, with_size
from ..._backend import Array
from .. import buffers
from ..copying import ITEM, empty_in, items_for
from . import walks
from .conversions import converted, kind_of, working
from .routines import Generated, Routine, Variable, launch, table
from .values import Lanes, maximum, minimum, where

COMBINE: dict[str, Callable[[Lanes, Lanes], Lanes]] = {
    "sum": operator.add, "product": operator.mul, "maximum": maximum, "minimum": minimum,
}  # fmt: skip
_SHORTEST_ALONG = 16  # a shorter dimension fills no vector
_MOST_STREAMS = 32  # runs of memory that a CPU can follow at once
_AHEAD = 8  # steps


class Fold(NamedTuple):
    combine: str
    source: np.dtype
    result: np.dtype
    squares: bool = False  # whether the elements are squared first

    @property
    def running(self) -> np.dtype:
        """Sums and products of floats are kept in float64, so that they stay accurate however long they are."""
        is_wide = self.combine in ("sum", "product") and kind_of(self.result) == "f"
        return np.dtype(np.float64) if is_wide else working(self.result)

    @property
    def lanes(self) -> int:
        """Several registers, so that one need not wait for its last step."""
        return min(128 // self.running.itemsize, 32)

    def neutral(self, first: Lanes) -> Lanes:
        """What changes no result. For an extreme, the first element is such a value."""
        first = converted(first, self.running)
        return {"sum": first.like(0), "product": first.like(1)}.get(self.combine, first)

    def term(self, x: Lanes) -> Lanes:
        return x * x if self.squares else x

    def step(self, so_far: Variable, x: Lanes) -> None:
        so_far.set(COMBINE[self.combine](so_far.get(), converted(x, self.running)))

    def write_reduction(self, is_along: bool, routine: Routine) -> None:
        """The lanes lie along the folded dimension, or else across it. A long one is cut into parts of ``share``."""
        out, x, lanes = routine.array(self.result), routine.array(self.source), self.lanes
        length, stride, share, items, part_stride = routine.integers(5)
        part, walk = routine.item // items, walks.Walk(routine, 2, routine.item % items)
        count, (out_step, step) = minimum(length - part * share, share), walk.steps
        with walk.runs([out + part * part_stride, x + part * share * stride]) as (out, x):  # noqa: SIM117
            with routine.loop(walk.start, walk.stop, 1 if is_along else lanes) as at:
                first, width = x + at * step, minimum(walk.stop - at, lanes)
                neutral = self.neutral(
                    first.repeated(lanes) if is_along else walks.read_strided(first, lanes, width, step)
                )
                so_far = Variable(routine, neutral)
                if is_along:
                    whole, grouped = count - count % lanes, routine.constant(0)
                    if self.combine == "sum" and working(self.source) == np.float32:
                        # Widening is slower than reading, so neighbours are first added in pairs, twice.
                        grouped = where(stride == self.source.itemsize, count - count % (4 * lanes), 0)
                        with routine.loop(0, grouped, 4 * lanes) as k:
                            a, b, c, d = (self.term((first + (k + n * lanes) * stride).load(lanes)) for n in range(4))
                            self.step(so_far, (a + b) + (c + d))
                    with routine.loop(grouped, whole, lanes) as k:
                        vector = walks.read(first + k * stride, lanes, routine.constant(lanes), stride)
                        self.step(so_far, self.term(vector))
                    with routine.loop(whole, count, lanes) as k:
                        rest = converted(self.term((first + k * stride).gather(lanes, count - k, stride)), self.running)
                        self.step(so_far, where((count - k).first_lanes(lanes), rest, neutral))
                    (out + at * out_step).store(converted(so_far.get().folded(COMBINE[self.combine]), self.result))
                else:
                    with routine.loop(0, count) as k:
                        (first + k * stride + step * (4 * lanes)).prefetch()
                        self.step(so_far, self.term(walks.read_strided(first + k * stride, lanes, width, step)))
                    walks.write(out + at * out_step, converted(so_far.get(), self.result), width, out_step)

    def write_scan(self, is_along: bool, routine: Routine) -> None:
        """Along the innermost dimension, it takes one element at a time."""
        arrays, lanes = [routine.array(self.result), routine.array(self.source)], 1 if is_along else self.lanes
        length, out_stride, stride = routine.integers(3)
        walk = walks.Walk(routine, 2, routine.item)
        with walk.runs(arrays) as starts, routine.loop(walk.start, walk.stop, lanes) as at:
            (out, out_step), (x, step) = ((each + at * step, step) for each, step in zip(starts, walk.steps))
            width = minimum(walk.stop - at, lanes)
            so_far = Variable(routine, self.neutral(x.load(1) if is_along else walks.read(x, lanes, width, step)))
            with routine.loop(0, length) as k:
                if is_along:
                    self.step(so_far, (x + k * stride).load(1))
                    (out + k * out_stride).store(converted(so_far.get(), self.result))
                else:
                    (x + (k + _AHEAD) * stride).prefetch()
                    (out + (k + _AHEAD) * out_stride).prefetch()
                    self.step(so_far, walks.read(x + k * stride, lanes, width, step))
                    walks.write(out + k * out_stride, converted(so_far.get(), self.result), width, out_step)

    def generated(self, pattern: str, is_along: bool) -> Generated:
        name = f"{pattern}.{self.combine}.{self.source.name}.{self.result.name}.{'along' if is_along else 'across'}"
        return Generated(
            name + ".squares" * self.squares, "", functools.partial(getattr(self, f"write_{pattern}"), is_along)
        )


class _Axis(NamedTuple):
    size: int
    stride: int
    is_folded: bool


def _bytes(shape: Shape, dtype: np.dtype, order: Any = None) -> Shape:
    return tuple([stride * dtype.itemsize for stride in dense_strides(shape, order)])


def _one_pass(fold: Fold, axes: list[_Axis]) -> tuple[tuple[Any, ...], list[_Axis]]:
    """Fold the longest of the dimensions, which are outermost first. Returns the launch, and the axes of its result."""
    at = max(range(len(axes)), key=lambda at: axes[at].size * axes[at].is_folded)
    (length, stride, _), rest = axes[at], axes[:at] + axes[at + 1 :]
    is_along = at == len(axes) - 1 and length >= _SHORTEST_ALONG
    share = min(
        length, 2 * ITEM if is_along else max(ITEM // math.prod(each.size for each in axes[at + 1 :]), _MOST_STREAMS)
    )
    parts = items_for(length, share)
    shape, are_folded = (parts, *(each.size for each in rest)), (True, *(each.is_folded for each in rest))
    if parts > 1 or any(are_folded[1:]):
        fold = fold._replace(result=fold.running)
    part_stride, *out = strides = _bytes(shape, fold.result)
    dimensions = walks.merged(shape[1:], tuple(range(len(rest))), [tuple(out), tuple(each.stride for each in rest)])
    places = max(ITEM // share, 1) if is_along else fold.lanes * items_for(2 * ITEM, share * fold.lanes)
    items, numbers = walks.planned(dimensions, [fold.result.itemsize, fold.source.itemsize], places)
    job = fold.generated("reduction", is_along).address(), parts * items
    left = [_Axis(*each) for each in zip(shape, strides, are_folded) if each[0] > 1]
    return (*job, table([length, stride, share, items, part_stride, *numbers]), math.prod(shape), fold.result), left


@functools.lru_cache(1024)
def _plan_reduction(fold: Fold, shape: Shape, strides: Shape, dims: Shape) -> Any:
    order, launches = memory_order(strides), []
    kept = tuple([1 if dim in dims else size for dim, size in enumerate(shape)])
    places = walks.spread(kept, dense_strides(kept, order), len(shape))
    axes = [_Axis(size, stride, not out) for size, out, stride in walks.merged(shape, order, [places, strides])[::-1]]
    while any(each.is_folded and each.size > 1 for each in axes):
        job, axes = _one_pass(fold, axes)
        launches.append(job)
        fold = fold._replace(source=job[-1], squares=False)
    return launches, tuple([kept[dim] for dim in order]), inverse(order)


def reduce(x: Array, combine: str, dtype: np.dtype, dims: Shape, keepdim: bool, squares: bool = False) -> Any:
    """Of an array that is real and not empty."""
    launches, shape, order = _plan_reduction(Fold(combine, x.dtype, dtype, squares), x.shape, x.strides, dims)
    for code, items, numbers, size, written in launches:
        launch(code, items, (out := buffers.empty((size,), written), x), numbers)
        x = out
    if not launches:
        return NotImplemented
    result = x.reshape(shape).transpose(order)
    return result if keepdim else result.squeeze(dims)


@functools.lru_cache(1024)
def _plan_scan(fold: Fold, shape: Shape, strides: Shape, dim: int) -> Any:
    order = memory_order(strides)
    out, others = _bytes(shape, fold.result, order), tuple([each for each in order if each != dim])
    dimensions = walks.merged(shape, others, [out, strides])
    is_along = out[dim] == fold.result.itemsize
    places = max(ITEM // shape[dim], 1) if is_along else fold.lanes * items_for(ITEM, shape[dim] * fold.lanes)
    items, numbers = walks.planned(dimensions, [fold.result.itemsize, fold.source.itemsize], places)
    return (
        fold.generated("scan", is_along).address(),
        items,
        table([shape[dim], out[dim], strides[dim], *numbers]),
        order,
    )


def scan(x: Array, combine: str, dim: int) -> Array:
    """A running sum, product or extreme of an array that is real and not empty."""
    code, items, numbers, order = _plan_scan(Fold(combine, x.dtype, x.dtype), x.shape, x.strides, dim)
    launch(code, items, (out := empty_in(order, x.shape, x.dtype), x), numbers)
    return out


def _write_position(dtype: np.dtype, largest: bool, routine: Routine) -> None:
    """The lanes lie across the searched dimension, and each keeps its best element and where that was."""
    arrays, lanes = [routine.array(np.dtype(np.int64)), routine.array(dtype)], 32
    length, stride = routine.integers(2)
    walk = walks.Walk(routine, 2, routine.item)
    with walk.runs(arrays) as starts, routine.loop(walk.start, walk.stop, lanes) as at:
        (out, out_step), (x, step) = ((each + at * step, step) for each, step in zip(starts, walk.steps))
        width = minimum(walk.stop - at, lanes)
        best, found = Variable(routine, walks.read(x, lanes, width, step)), Variable(routine, (at * 0).filling(lanes))
        with routine.loop(1, length) as k:
            for line in range(0, lanes * dtype.itemsize, 64):
                (x + (k + _AHEAD) * stride + line).prefetch()
            new, old = walks.read(x + k * stride, lanes, width, step), best.get()
            wins = ~(new <= old if largest else new >= old) & (old == old)  # so the first NaN wins, and stays
            best.set(where(wins, new, old))
            found.set(where(wins, k.filling(lanes), found.get()))
        walks.write(out, found.get(), width, out_step)


@functools.lru_cache(1024)
def _plan_position(dtype: np.dtype, shape: Shape, strides: Shape, dim: int, largest: bool) -> tuple[int, int, bytes]:
    out = _bytes(with_size(shape, dim, 1), np.dtype(np.int64))
    dimensions = walks.merged(shape, tuple([each for each in memory_order(strides) if each != dim]), [out, strides])
    items, numbers = walks.planned(dimensions, [8, dtype.itemsize], 32 * items_for(ITEM, 32 * shape[dim]))
    name = f"position.{'largest' if largest else 'smallest'}.{dtype.name}"
    kernel = Generated(name, "", functools.partial(_write_position, dtype, largest))
    return kernel.address(), items, table([shape[dim], strides[dim], *numbers])


def position(x: Array, dim: int, largest: bool) -> Array:
    """Where the first NaN or else the first extreme is, in an array that is real and not empty."""
    code, items, numbers = _plan_position(x.dtype, x.shape, x.strides, dim, largest)
    launch(code, items, (out := buffers.empty(with_size(x.shape, dim, 1), np.dtype(np.int64)), x), numbers)
    return out


def usual_kernels(dtype: np.dtype) -> list[Generated]:
    """Those that programs are likely to need for a float type."""
    double = np.dtype(np.float64)
    folds = [Fold("sum", *pair) for pair in ((dtype, dtype), (dtype, double), (double, double), (double, dtype))]
    folds += [Fold("maximum", dtype, dtype), Fold("minimum", dtype, dtype)]
    folds += [Fold("sum", dtype, result, squares=True) for result in (dtype, double)]
    return [fold.generated("reduction", is_along) for fold in folds for is_along in (True, False)]

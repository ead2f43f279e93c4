"""How an item of a kernel finds its elements, among operands that broadcast and have any strides.

Dimensions are merged where every operand allows it. The innermost is a *run*, and the others number the runs. An item
is one piece of each of a group of runs: several short runs, or a part of a long one.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence

from ...._shapes import Order, Shape
from ..copying import ITEM, items_for
from .routines import Memory, Routine, Variable
from .values import Lanes, either, minimum, where

Dimension = tuple[int, ...]  # its size, and then each operand's stride along it

SHORTEST_RUN = 8
_PIECE_APART = 128  # so many cache lines wait for the next run, when a run takes one element of each


def spread(shape: Shape, strides: Shape, ndim: int) -> Shape:
    """An operand's strides once it is broadcast to ``ndim`` dimensions."""
    return (0,) * (ndim - len(shape)) + tuple([stride * (size > 1) for size, stride in zip(shape, strides)])


@functools.lru_cache(1024)
def may_repeat(shape: Shape, strides: Shape) -> bool:
    """Whether an array may have an element twice, for which threads would race."""
    reach = 0
    for stride, size in sorted((abs(stride), size) for size, stride in zip(shape, strides) if size > 1):
        if stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def merged(shape: Shape, order: Order, operands: Sequence[Shape]) -> list[Dimension]:
    """The dimensions in ``order``, as few as they can be, from the innermost on. There is always one."""
    dimensions: list[Dimension] = []
    for size, *strides in ((shape[dim], *(each[dim] for each in operands)) for dim in order[::-1] if shape[dim] > 1):
        if dimensions and strides == [dimensions[-1][0] * stride for stride in dimensions[-1][1:]]:
            inner, *strides = dimensions.pop()
            size *= inner
        dimensions.append((size, *strides))
    return dimensions or [(1, *[0] * len(operands))]


def planned(dimensions: list[Dimension], itemsizes: Sequence[int], places: int = ITEM) -> tuple[int, list[int]]:
    """The number of items of about so many places, and the arguments that ``Walk`` reads."""
    run, *outer = dimensions
    if outer and run[0] < min(SHORTEST_RUN, outer[0][0]):
        run, outer[0] = outer[0], run
    is_apart = any(abs(stride) > 4 * size for stride, size in zip(run[1:], itemsizes))
    piece = min(run[0], places, _PIECE_APART if is_apart and outer else places)
    return cut([run, *outer], piece, places // piece)


def cut(dimensions: list[Dimension], piece: int, group: int) -> tuple[int, list[int]]:
    """As ``planned``, for items of a given length of piece and number of runs."""
    run, *outer = dimensions
    length, runs = run[0], math.prod(each[0] for each in outer)
    numbers = [piece, items_for(length, piece), group, runs, len(outer), *run]
    return items_for(length, piece) * items_for(runs, group), numbers + [each for row in outer for each in row]


def run_steps(numbers: Sequence[int], operands: int) -> Sequence[int]:
    """Each operand's stride along a run, from the arguments of a walk."""
    return numbers[6 : 6 + operands]


class Walk:
    """The part of a kernel that follows such a plan. Its arguments must come last."""

    def __init__(self, routine: Routine, operands: int, item: Lanes) -> None:
        self.routine = routine
        piece, pieces, group, runs, self.dims, length = routine.integers(6)
        self.steps = routine.integers(operands)  # along a run
        self.start, self.first_run = item % pieces * piece, item // pieces * group
        self.stop, self.last_run = minimum(self.start + piece, length), minimum(self.first_run + group, runs)

    def plain_stop(self, operands: Sequence[Memory], lanes: int) -> Lanes:
        """The end of the piece's whole vectors, if they are neighbours or repeats everywhere, and else its start."""
        is_plain = self.steps[0] == operands[0].dtype.itemsize
        for x, step in zip(operands[1:], self.steps[1:]):
            is_plain &= (step == x.dtype.itemsize) | (step == 0)
        return where(is_plain, self.stop - (self.stop - self.start) % lanes, self.start)

    @contextlib.contextmanager
    def runs(self, operands: Sequence[Memory]) -> Iterator[list[Memory]]:
        """A loop over the item's runs, which gives the start of each in every operand."""
        routine = self.routine
        with routine.loop(self.first_run, self.last_run) as run:
            rest, offsets = Variable(routine, run), [Variable(routine, routine.constant(0)) for _ in operands]
            with routine.loop(0, self.dims) as dim:
                row = dim * (1 + len(operands))
                size, *strides = (routine.later_integer(row + at) for at in range(1 + len(operands)))
                # A division takes as long as a short run, and the outermost dimension needs none.
                outer = either(rest.get() >= size, lambda: rest.get() // size, lambda: routine.constant(0))
                for offset, stride in zip(offsets, strides):
                    offset.set(offset.get() + (rest.get() - outer * size) * stride)
                rest.set(outer)
            yield [x + offset.get() for x, offset in zip(operands, offsets)]


def read(place: Memory, lanes: int, count: Lanes, step: Lanes) -> Lanes:
    """At least the first ``count`` lanes, from elements that are ``step`` apart."""
    return either(
        (count < lanes) | (step != place.dtype.itemsize),
        lambda: either(step != 0, lambda: place.gather(lanes, count, step), lambda: place.repeated(lanes)),
        lambda: place.load(lanes),
    )


def read_strided(place: Memory, lanes: int, count: Lanes, step: Lanes) -> Lanes:
    """As ``read``, with more code: whole vectors are quick too if they run backwards, or take every second element."""
    size, is_whole = place.dtype.itemsize, count == lanes

    def backwards() -> Lanes:
        return (place + (1 - lanes) * size).load(lanes).shuffled(range(lanes - 1, -1, -1))

    def every_second() -> Lanes:  # the two loads overlap by one, so that nothing past the last element is read
        later = (place + (lanes - 1) * size).load(lanes)
        return place.load(lanes).shuffled([at + (at >= lanes) for at in range(0, 2 * lanes, 2)], later)

    return either(
        is_whole & ((step == -size) | (step == 2 * size)),
        lambda: either(step < 0, backwards, every_second),
        lambda: read(place, lanes, count, step),
    )


def write(place: Memory, x: Lanes, count: Lanes, step: Lanes) -> None:
    with place.routine.when((count == x.count) & (step == place.dtype.itemsize)) as (whole, part):
        with whole:
            place.store(x)
        with part:
            place.scatter(x, count, step)

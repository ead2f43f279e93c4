"""A program: the launches that a list of calls comes down to, and the memory that they use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..._shapes import memory_order
from .._backend import Array
from .._numba import buffers, pool
from .._numba.copying import empty_in, items_for
from .groups import Group
from .lowering import Call, lower
from .places import Block, Launch, Layout, Place, dense
from .scheduling import Schedule

_ALIGNMENT = 64
_INT64 = np.dtype(np.int64)


class Operand(NamedTuple):
    """The calls' results are numbered from 0 on, as *slots*, and the inputs from -1 down."""

    source: int
    offset: int
    layout: Layout


def _without_repeats(calls: Sequence[Call]) -> dict[int, Call]:
    """The calls by their first slot. A repeat is left to die or, if it is kept, becomes a copy of the first."""
    firsts: dict[Call, int] = {}
    same: dict[int, int] = {}
    by_slot, slot = {}, 0
    for call in calls:
        if same:
            call = call._replace(
                operands=tuple([x and x._replace(source=same.get(x.source, x.source)) for x in call.operands])
            )
        if len(call.results) == 1 and (first := firsts.setdefault(call, slot)) != slot:
            same[slot], (layout,) = first, call.results
            call = Call("clone", None, (Operand(first, 0, layout),), (), layout.dtype, call.results)
        by_slot[slot] = call
        slot += len(call.results)
    return by_slot


def _needed(calls: dict[int, Call], kept: set[int]) -> dict[int, Call]:
    """Those that a kept result depends on, each knowing whether a later one takes a view of it."""
    wanted, viewed, needed = set(kept), set(), []
    for slot, call in reversed(calls.items()):
        if not wanted.isdisjoint(range(slot, slot + len(call.results))):
            needed.append((slot, call._replace(is_viewed=True) if slot in viewed else call))
            for x in filter(None, call.operands):
                wanted.add(x.source)
                if x.source in calls and (x.offset, x.layout) != (0, calls[x.source].results[0]):
                    viewed.add(x.source)
    return dict(reversed(needed))


def _maker(layout: Layout) -> Callable[[], Array]:
    shape, _, dtype = layout
    empty = np.empty if layout.nbytes < buffers.SMALLEST else buffers.empty
    if layout == dense(shape, dtype):
        return lambda: empty(shape, dtype)
    order = memory_order(layout.strides)
    return lambda: empty_in(order, shape, dtype)


def _aligned(size: int) -> int:
    return items_for(size, _ALIGNMENT) * _ALIGNMENT


def _share_out(
    launches: Sequence[Launch], is_temporary: Callable[[Block], bool], start: int
) -> tuple[dict[Block, int], int]:
    """An offset for each temporary block, and the bytes that they need. The last one freed is warmest, so is next."""
    last_use = {block: number for number, each in enumerate(launches) for _, block, _ in each.places}
    offsets: dict[Block, int] = {}
    free: dict[int, list[int]] = {}
    for number, launch in enumerate(launches):
        sizes = {block: _aligned(block.nbytes) for _, block, _ in launch.places if is_temporary(block)}
        for block, size in sizes.items():
            if block not in offsets and free.get(size):
                offsets[block] = free[size].pop()
            elif block not in offsets:
                offsets[block], start = start, start + size
        for block, size in sizes.items():
            if last_use[block] == number:
                free.setdefault(size, []).append(offsets[block])
    return offsets, start


class Program:
    """Computes the slots ``kept``, each into memory of its own. Any number of threads may run it at once."""

    def __init__(self, calls: Sequence[Call], kept: Sequence[int]) -> None:
        needed = _needed(_without_repeats(calls), set(kept))
        schedule, inputs = Schedule(), dict[int, Block]()
        places: dict[int, Place] = {}
        usual: dict[int, Layout] = {}

        def place_of(x: Operand) -> Place:
            if x.source < 0:
                return Place(inputs.setdefault(x.source, Block(given=~x.source)), x.offset, x.layout)
            whole = places[x.source]
            is_whole = (x.offset, x.layout) == (0, usual[x.source])
            return whole if is_whole else Place(whole.block, whole.offset + x.offset, x.layout)

        stages: dict[int, list[str]] = {}
        for slot, call in needed.items():
            results = lower(schedule, call._replace(operands=tuple([x and place_of(x) for x in call.operands])))
            places.update(enumerate(results, slot))
            usual.update(enumerate(call.results, slot))
            stages.setdefault(results[0].block.stage, []).append(call.name)
        for slot in kept:
            places[slot].block.readers += 1
        launches = schedule.finish()
        self.kernels: list[list[str]] = []  # the primitives that each does
        for number, names in sorted(stages.items()):
            is_joined = getattr(schedule.stages[number], "is_epilogue", False) and number - 1 in stages
            self.kernels.append(self.kernels.pop() + names if is_joined else names)
        self.dropped = len(calls) - len(needed)
        self.are_private = [places[slot].layout != usual[slot] for slot in kept]
        self.bytes_spared = sum(
            [
                x.layout.nbytes
                for each in schedule.stages
                if isinstance(each, Group)
                for x in each.made
                if not x.block.is_needed
            ]
        )
        self._link(launches, [places[slot] for slot in kept])

    def _link(self, launches: Sequence[Launch], results: Sequence[Place]) -> None:
        """List the launches for the pool. Its arrays are the temporaries as one, the results, constants and inputs."""
        constants = {block: None for each in launches for _, block, _ in each.places if block.constant is not None}
        numbers = {block: at for at, block in enumerate([*[x.block for x in results], *constants], 1)}
        room = max([len(each.words) + len(each.places) for each in launches]) * 8
        start = _aligned(room)
        offsets, size = _share_out(launches, lambda block: block.given is None and block not in numbers, start)
        listed: list[int] = []
        for each in launches:
            listed += each.code, each.items, each.is_shared, len(each.words), len(each.places), *each.words
            for position, block, offset in each.places:
                number = numbers.get(block, 0) if block.given is None else 1 + len(numbers) + block.given
                listed += position, number, offsets.get(block, 0) + offset
        self._listed, self._count = np.array(listed, np.int64), len(launches)
        self._tables = [each.tables for each in launches if each.tables]
        self._constants = [block.constant for block in constants]
        self._makers, self._temporaries = [_maker(x.layout) for x in results], _maker(dense((size // 8,), _INT64))
        self._scratch = max([each.scratch for each in launches])
        self._needs_workers = any(each.is_shared for each in launches)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        """The inputs must have the layouts that the calls said."""
        results = [make() for make in self._makers]
        arrays = self._temporaries(), *results, *self._constants, *inputs
        pool.run_all(self._count, self._listed, arrays, self._scratch, self._needs_workers)
        return results

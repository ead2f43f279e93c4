"""The fused pattern: any number of elementwise steps in one pass, with folds along the innermost dimension.

A step after a fold needs its whole row to have been read. So each row is gone through once for each *stage*, while it
is in the cache, and a stage computes again what it needs of the earlier ones.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from .. import target
from . import formulas, walks
from .conversions import converted, is_half, kind_of, packed, unpacked, working
from .folds import COMBINE
from .routines import Generated, Routine, Variable
from .values import Lanes, minimum, where

_NEUTRAL = {"sum": 0.0, "maximum": -math.inf, "minimum": math.inf}
_ACCESSES = "load", "store"
_FLOAT64 = np.dtype(np.float64)


class Step(NamedTuple):
    """One value of a kernel, or its store."""

    kind: str  # "number", "load", "store", "formula", "where", "convert", or one of the folds in ``_NEUTRAL``
    detail: Any  # the formula, or which of the kernel's numbers or arrays it is
    operands: tuple[int, ...]  # earlier steps
    computed_in: np.dtype
    dtype: np.dtype
    per_row: bool = False  # whether it has one value for a whole row
    is_apart: bool = False  # whether a load runs backwards or takes every second element, which needs more code

    def identity(self) -> tuple[Any, ...]:
        detail = self.detail
        if self.kind == "formula":
            detail = formulas.identity(detail, _traced(self))
        return self.kind, detail, self.operands, self.computed_in.name, self.dtype.name, self.per_row, self.is_apart


def _traced(step: Step) -> Any:
    return formulas.traced(step.detail, kind_of(step.computed_in))


def _rounded(x: Lanes, dtype: np.dtype) -> Lanes:
    """What would be read back if ``x`` were stored as ``dtype``. So fusing leaves half precision as it would be."""
    x = converted(x, dtype)
    return unpacked(x.builder, packed(x, dtype), dtype) if is_half(dtype) else x


class _Writer:
    """The kernel's arguments are its numbers, each a 0-d array, then its other arrays, and then a walk over those."""

    def __init__(self, steps: tuple[Step, ...], routine: Routine) -> None:
        self.steps, self.routine = steps, routine
        widest = max(working(step.dtype).itemsize for step in steps if step.kind != "number")
        has_folds = any(step.kind in _NEUTRAL for step in steps)  # two registers each, so that neither waits
        self.lanes = min(target.VECTOR_BYTES // widest * (1 + has_folds), 64)
        self.stages: list[int] = []
        for step in steps:
            self.stages.append(max([self.stages[at] for at in step.operands], default=0) + (step.kind in _NEUTRAL))
        self.known = {
            at: routine.array(step.dtype).repeated(self.lanes) for at, step in enumerate(steps) if step.kind == "number"
        }
        arrays = [routine.array(step.dtype) for step in steps if step.kind in _ACCESSES]
        self.walk = walks.Walk(routine, len(arrays), routine.item)
        along = [(step, self.walk.steps[step.detail]) for step in steps if step.kind in _ACCESSES and not step.per_row]
        is_plain = routine.constant(0) == 0
        for step, stride in along:
            is_plain &= (stride == step.dtype.itemsize) | ((stride == 0) if step.kind == "load" else 0)
        start, stop = self.walk.start, self.walk.stop
        self.plain_stop = where(is_plain, stop - (stop - start) % self.lanes, start)
        with self.walk.runs(arrays) as self.starts:
            self.streams = {
                step.detail: self.starts[step.detail].as_stream(self.lanes, stride)
                for step, stride in along
                if step.kind == "load"
            }
            for stage in range(max(self.stages) + 1):
                self.write_stage(stage)

    def write_stage(self, stage: int) -> None:
        due = [at for at in range(len(self.steps)) if self.stages[at] == stage]
        for at in due:
            if self.steps[at].per_row and at not in self.known:
                self.known[at] = self.row_value(self.steps[at])
        stores = [self.steps[at] for at in due if self.steps[at].kind == "store" and not self.steps[at].per_row]
        folds = {
            at: step for at, step in enumerate(self.steps) if step.kind in _NEUTRAL and self.stages[at] == stage + 1
        }
        if not stores and not folds:
            return
        running = {at: Variable(self.routine, self.neutral(step)) for at, step in folds.items()}
        # Whole vectors of neighbours go through a loop with no branches, and what is left through a general one.
        for start, stop, is_plain in (self.walk.start, self.plain_stop, True), (self.plain_stop, self.walk.stop, False):
            with self.routine.loop(start, stop, self.lanes) as self.place:
                self.count = None if is_plain else minimum(stop - self.place, self.lanes)
                self.values = dict(self.known)
                for step in stores:
                    self.store(step, self.value(step.operands[0]))
                for at, step in folds.items():
                    term = converted(self.value(step.operands[0]), self.folded_in(step))
                    if self.count is not None:
                        term = where(self.count.first_lanes(self.lanes), term, self.neutral(step))
                    running[at].set(COMBINE[step.kind](running[at].get(), term))
        for at, step in folds.items():
            self.known[at] = _rounded(
                converted(running[at].get().folded(COMBINE[step.kind]).filling(self.lanes), working(step.dtype)),
                step.dtype,
            )

    def folded_in(self, step: Step) -> np.dtype:
        """Sums are kept in float64, so that they stay accurate however long they are."""
        return _FLOAT64 if step.kind == "sum" else working(step.dtype)

    def neutral(self, step: Step) -> Lanes:
        return converted(self.routine.constant(0), self.folded_in(step)).filling(self.lanes).like(_NEUTRAL[step.kind])

    def load(self, step: Step) -> Lanes:
        stride = self.walk.steps[step.detail]
        if self.count is None:
            return (self.streams[step.detail] + self.place * stride).load(self.lanes)
        read = walks.read_strided if step.is_apart else walks.read
        return read(self.starts[step.detail] + self.place * stride, self.lanes, self.count, stride)

    def store(self, step: Step, x: Lanes) -> None:
        stride = self.walk.steps[step.detail]
        memory = self.starts[step.detail] + self.place * stride
        memory.store(x) if self.count is None else walks.write(memory, x, self.count, stride)

    def row_value(self, step: Step) -> Lanes:
        if step.kind == "load":
            return self.starts[step.detail].repeated(self.lanes)
        operands = [self.known[at] for at in step.operands]
        if step.kind == "store":
            self.starts[step.detail].store(operands[0].shuffled([0]))
            return operands[0]
        return _computed(step, operands)

    def value(self, at: int) -> Lanes:
        if at not in self.values:
            step = self.steps[at]
            if step.kind == "load":
                self.values[at] = self.load(step)
            else:
                self.values[at] = _computed(step, [self.value(each) for each in step.operands])
        return self.values[at]


def _computed(step: Step, operands: list[Lanes]) -> Lanes:
    if step.kind == "convert":
        return _rounded(operands[0], step.dtype)
    if step.kind == "where":
        return where(operands[2], *(_rounded(x, step.dtype) for x in operands[:2]))
    names = step.detail.operands + step.detail.options
    inputs = {name: converted(x, step.computed_in) for name, x in zip(names, operands)}
    return _rounded(formulas.evaluated(_traced(step), kind_of(step.computed_in), inputs), step.dtype)


def _write_both(routine: Routine) -> None:
    first, second, skipped = routine.integers(3)
    builder, (item, block, scratch) = routine.builder, routine.function.args
    for code, start in ((first, routine.constant(3)), (second, skipped + 3)):
        builder.call(
            builder.inttoptr(code.value, routine.function.type), [item, builder.gep(block, [start.value]), scratch]
        )


# Does an item of two kernels. Its arguments are their addresses, the length of the first one's block, and both blocks.
BOTH = Generated("both", "", _write_both)


@functools.lru_cache(1024)
def address(steps: tuple[Step, ...]) -> int:
    """The machine code depends on the steps and their dtypes alone."""
    identity = repr([step.identity() for step in steps])
    return Generated("fused", identity, functools.partial(_Writer, steps)).address()

"""Putting work in order. A *stage* is one fused kernel, or the launches of a tuned one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._shapes import Order, Shape, memory_order
from .._numba import copying, products
from .._numba.gates.shared import FLOATS, Least
from .._numba.generated import fused, maps, walks
from .._numba.generated.fused import Step
from .._numba.threads import get_num_threads
from .capture import captured
from .places import Block, Launch, Layout, Place, dense, new_place

_MOST_STEPS = 48  # in one kernel. More would take long to compile, and seldom recur
_SMALL = 1 << 11  # elements, whose order in memory hardly matters
_SHORTEST_ROW, _FEWEST_ROWS = 16, 4


def is_small(layout: Layout) -> bool:
    return layout.size < _SMALL


def _spread(layout: Layout, ndim: int) -> Shape:
    return (0,) * (ndim - len(layout.shape)) + layout.strides


def _varying(order: Order, shape: Shape) -> Order:
    return tuple([dim for dim in order if shape[dim] > 1])


class Group:
    """The steps of one fused kernel, over the elements of ``shape`` in ``order``."""

    def __init__(self, shape: Shape, order: Order, stage: int) -> None:
        self.shape, self.order, self.stage = shape, order, stage
        self.steps: list[Step] = []
        self.numbers: list[Place] = []
        self.arrays: list[tuple[Place, Shape]] = []  # each with its strides along ``shape``
        self.loaded: dict[Any, int] = {}
        self.made: dict[Place, int] = {}
        self.has_rows = self.is_epilogue = False

    def takes(self, shape: Shape, order: Order, operands: Sequence[Place], is_fold: bool) -> bool:
        """Whether a step on ``shape`` can be done here. It must read what is made here only at its own element."""
        inner = [x for x in operands if x.block.stage == self.stage]
        if len(self.steps) + len(operands) >= _MOST_STEPS or any(x != x.block.whole for x in inner):
            return False
        if shape == self.shape:
            is_alike = math.prod(shape) < _SMALL or _varying(order, shape) == _varying(self.order, shape)
            is_alike &= not is_fold or self.order[-1] == len(shape) - 1
            return is_alike and all(len(x.layout.shape) == len(shape) for x in inner)
        is_per_row = self.has_rows and not is_fold and shape in (self.shape[:-1], (*self.shape[:-1], 1))
        return is_per_row and all(x.layout.shape == shape for x in inner)

    def _add(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def _access(self, kind: str, x: Place, ndim: int, operands: tuple[int, ...], per_row: bool) -> int:
        """``ndim`` is that of the step, which may lack the folded dimension."""
        self.arrays.append((x, _spread(x.layout, ndim) + (0,) * (len(self.shape) - ndim)))
        return self._add(Step(kind, len(self.arrays) - 1, operands, x.layout.dtype, x.layout.dtype, per_row))

    def _read(self, x: Place, ndim: int, per_row: bool) -> int:
        if x in self.made:
            return self.made[x]
        key = (x, ndim, per_row) if x.layout.shape else x
        x.block.readers += key not in self.loaded
        if key not in self.loaded and x.layout.shape:
            self.loaded[key] = self._access("load", x, ndim, (), per_row)
        elif key not in self.loaded:
            self.numbers.append(x)
            self.loaded[key] = self._add(Step("number", None, (), x.layout.dtype, x.layout.dtype, True))
        return self.loaded[key]

    def add(self, step: Step, operands: Sequence[Place], shape: Shape, result: Place) -> None:
        """``shape`` is what the operands broadcast to."""
        read = tuple([self._read(x, len(shape), shape != self.shape) for x in operands])
        self.made[result] = self._add(step._replace(operands=read, per_row=result.layout.shape != self.shape))
        self.has_rows |= result.layout.shape != self.shape
        result.block.stage = self.stage

    def add_stores(self) -> None:
        """Call this once all stages are known, and with them what must be stored."""
        for x, at in self.made.items():
            if x.block.is_needed:
                self._access("store", x, len(x.layout.shape), (at,), self.steps[at].per_row)

    def launch(self, piece: int = 0, runs: int = 0) -> Launch:
        """An item is a ``piece`` of each of so many ``runs`` along the last dimension, if those are given."""
        strides = [each for _, each in self.arrays]
        if self.has_rows or piece:
            row, piece = (self.shape[-1], *[each[-1] for each in strides]), piece or self.shape[-1]
            outer = walks.merged(self.shape, tuple([dim for dim in self.order if dim != len(self.shape) - 1]), strides)
            items, numbers = walks.cut([row, *outer], piece, runs or max(copying.ITEM // piece, 1))
        else:
            sizes = [x.layout.dtype.itemsize for x, _ in self.arrays]
            items, numbers = walks.planned(walks.merged(self.shape, self.order, strides), sizes)
        used = [*self.numbers, *[x for x, _ in self.arrays]]
        places = [(at, x.block, x.offset) for at, x in enumerate(used)]
        is_shared = items > 1 and math.prod(self.shape) >= Least.elements
        inner = walks.run_steps(numbers, len(strides))
        steps = [
            step._replace(is_apart=True)
            if step.kind == "load" and inner[step.detail] / step.dtype.itemsize in (-1, 2)
            else step
            for step in self.steps
        ]
        return Launch(fused.address(tuple(steps)), items, is_shared, [0] * len(used) + numbers, places)

    def after(self, product: Launch) -> Launch | None:
        """One launch that does these steps on each block of a product as that is finished, and still in the cache."""
        blocks = product.is_shared and products.blocks_of(product.code, product.items, product.words)
        if not blocks or _varying(self.order, self.shape) != _varying(tuple(range(len(self.shape))), self.shape):
            return None
        (rows, columns, down, across), (_, block, offset) = blocks, product.places[0]
        read = [x for x in (*self.numbers, *[x for x, _ in self.arrays]) if x.block is block]
        is_aligned = read and read == [Place(block, offset, dense(self.shape, read[0].layout.dtype))]
        if not is_aligned or (*self.shape[-1:], math.prod(self.shape)) != (columns, rows * columns):
            return None
        if read[0].layout.nbytes != block.nbytes or (self.has_rows and across < columns):
            return None
        own, skipped = self.launch(across, down), 3 + len(product.words)
        places = [(at + 3, *rest) for at, *rest in product.places] + [(at + skipped, *rest) for at, *rest in own.places]
        stored = [x for x in self.made if x.block.is_needed]
        if block.readers == 1 and not self.has_rows and [x.layout for x in stored] == [read[0].layout]:
            # Nothing else wants the product, so it is made in the memory of what replaces it.
            places = [
                (at, stored[0].block, stored[0].offset) if each is block else (at, each, start)
                for at, each, start in places
            ]
        words = [product.code, own.code, len(product.words), *product.words, *own.words]
        return product._replace(code=fused.BOTH.address(), words=words, places=places)


def _turned(x: np.ndarray, *, order: Order) -> np.ndarray:
    return copying.copy_into(copying.empty_in(order, x.shape, x.dtype), x)


class Schedule:
    """Each step joins the earliest kernel that it can: that of its latest operand, or else the last."""

    def __init__(self) -> None:
        self.stages: list[Group | list[Launch]] = []

    def _group_for(self, shape: Shape, order: Order, operands: Sequence[Place], is_fold: bool = False) -> Group:
        latest = max([x.block.stage for x in operands])
        for stage in (latest, len(self.stages) - 1):
            group = self.stages[stage] if stage >= 0 else None
            if isinstance(group, Group) and group.takes(shape, order, operands, is_fold):
                return group
        self.stages.append(group := Group(shape, order, len(self.stages)))
        return group

    def _along(self, x: Place, shape: Shape, order: Order) -> Place:
        """``x``, or a copy if it is large and runs another way than ``order``, which would be read slowly."""
        layout, dims = x.layout, _varying(order, shape)
        if layout.shape != shape or is_small(layout) or layout.dtype not in FLOATS:
            return x
        is_apart = abs(layout.strides[dims[-1]]) > 4 * layout.dtype.itemsize
        turned = is_apart and self.launch(_turned, [x], {"order": order}, layout.size)
        return turned[0] if turned else x

    def compute(self, step: Step, operands: Sequence[Place], usual: Layout, must_be_usual: bool = False) -> Place:
        """An elementwise step. Unless it ``must_be_usual``, a large result is laid out like its operands."""
        shape, layout = usual.shape, usual
        order = memory_order(tuple([stride or math.inf for stride in usual.strides]))  # type: ignore[misc]
        if not must_be_usual and not is_small(usual):
            order = maps.result_order(shape, [_spread(x.layout, len(shape)) for x in operands])
            layout = dense(shape, usual.dtype, order)
        operands = [self._along(x, shape, order) for x in operands]
        result = new_place(layout)
        self._group_for(shape, order, operands).add(step, operands, shape, result)
        result.block.whole = result
        return result

    def copy(self, x: Place, usual: Layout) -> Place:
        return self.compute(Step("convert", None, (), x.layout.dtype, usual.dtype), [x], usual, True)

    def copy_into(self, part: Place, x: Place) -> None:
        """Fill a part of a block, none of which can then be read in the same kernel."""
        shape, stage = part.layout.shape, part.block.stage
        group = self._group_for(shape, tuple(range(len(shape))), [x])
        if group.shape != shape:
            self.stages.append(group := Group(shape, tuple(range(len(shape))), len(self.stages)))
        group.add(Step("convert", None, (), x.layout.dtype, part.layout.dtype), [x], shape, part)
        part.block.stage = max(stage, group.stage)
        part.block.readers += 1  # as the whole is wanted, each part is stored

    def fold_rows(self, kind: str, x: Place, usual: Layout) -> Place | None:
        """Fold the last dimension in a fused kernel, if its rows suit that."""
        shape, length = x.layout.shape, x.layout.shape[-1]
        is_even = length >= _SHORTEST_ROW and (x.layout.size >= _FEWEST_ROWS * length or length <= Least.elements)
        if not is_small(x.layout) and not (is_even and x.layout.strides[-1] == x.layout.dtype.itemsize):
            return None
        result, order = new_place(usual), memory_order(tuple([stride or math.inf for stride in x.layout.strides[:-1]]))  # type: ignore[misc]
        group = self._group_for(shape, (*order, len(order)), [x], is_fold=True)
        group.add(Step(kind, None, (), x.layout.dtype, usual.dtype), [x], shape, result)
        result.block.whole = result
        return result

    def launch(
        self, kernel: Callable[..., Any], operands: Sequence[Place | None], options: dict[str, Any], work: int
    ) -> list[Place] | None:
        """The results of a tuned kernel, or None if it does more on such operands than launch machine code."""
        found = captured(
            kernel, tuple([x and x.layout for x in operands]), tuple(options.items()), work, get_num_threads()
        )
        if found is None:
            return None
        starts = [(x.block, x.offset) if x else (Block(), 0) for x in operands]
        for size in found.sizes:
            starts.append((block := Block(size), 0))
            block.stage = len(self.stages)
        for block, _ in starts[: len(operands)]:
            block.readers += 1
        launches = [
            each._replace(places=[(at, starts[n][0], starts[n][1] + offset) for at, n, offset in each.places])
            for each in found.launches
        ]
        self.stages.append(launches)
        return [Place(starts[n][0], starts[n][1] + offset, layout) for n, offset, layout in found.results]

    def finish(self) -> list[Launch]:
        launches: list[Launch] = []
        for stage in self.stages:
            if not isinstance(stage, Group):
                launches += stage
                continue
            stage.add_stores()
            if launches and (both := stage.after(launches[-1])):
                launches[-1], stage.is_epilogue = both, True
            else:
                launches.append(stage.launch())
        return launches

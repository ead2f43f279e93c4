"""Putting work in order. A *stage* is one fused kernel, or the launches of a tuned one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._shapes import Order, Shape
from .._numba import copying
from .._numba.gates.shared import FLOATS, Least
from .._numba.generated import maps, walks
from .._numba.generated.fused import Step
from .._numba.threads import get_num_threads
from .capture import captured
from .groups import Group, is_small, varying
from .places import Block, Launch, Layout, Place, dense, new_place

_SHORTEST_ROW, _FEWEST_ROWS = 16, 4  # that fill a vector, and give the threads something to share


def _order_of(strides: Shape) -> Order:
    """From the outermost dimension to the innermost. One that has no stride is never the innermost."""
    return tuple(sorted(range(len(strides)), key=lambda dim: -abs(strides[dim] or math.inf)))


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
        layout, dims = x.layout, varying(order, shape)
        if layout.shape != shape or is_small(layout) or layout.dtype not in FLOATS:
            return x
        is_apart = abs(layout.strides[dims[-1]]) > 4 * layout.dtype.itemsize
        turned = is_apart and self.launch(_turned, [x], {"order": order}, layout.size)
        return turned[0] if turned else x

    def compute(self, step: Step, operands: Sequence[Place], usual: Layout, must_be_usual: bool = False) -> Place:
        """An elementwise step. Unless it ``must_be_usual``, a large result is laid out like its operands."""
        shape, layout = usual.shape, usual
        order = _order_of(usual.strides)
        if not must_be_usual and not is_small(usual):
            order = maps.result_order(shape, [walks.spread(*x.layout[:2], len(shape)) for x in operands])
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
        result, order = new_place(usual), _order_of(x.layout.strides[:-1])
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

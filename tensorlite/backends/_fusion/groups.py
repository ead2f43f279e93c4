"""A *group*: the elementwise steps and folds that become one fused kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._shapes import Order, Shape
from .._numba import copying, products
from .._numba.gates.shared import Least
from .._numba.generated import fused, walks
from .._numba.generated.fused import Step
from .places import Block, Launch, Layout, Place, dense

_MOST_STEPS = 48  # in one kernel. More would take long to compile, and seldom recur
_SMALL = 1 << 11  # elements, whose order in memory hardly matters


def is_small(layout: Layout) -> bool:
    return layout.size < _SMALL


def varying(order: Order, shape: Shape) -> Order:
    """Where the dimensions of one come in an order makes no difference."""
    return tuple([dim for dim in order if shape[dim] > 1])


class Group:
    """The steps of one fused kernel, over the elements of ``shape`` in ``order``."""

    def __init__(self, shape: Shape, order: Order, stage: int) -> None:
        self.shape, self.order, self.stage = shape, order, stage
        self.steps: list[Step] = []
        self.numbers: list[Place] = []
        self.arrays: list[tuple[Place, Shape]] = []  # each with its strides along ``shape``
        self.loaded: dict[Any, int] = {}  # this and the next give the step that has a value
        self.made: dict[Place, int] = {}
        self.has_rows = False  # whether it folds, and so needs each row whole
        self.is_epilogue = False  # whether it has become the end of the product before it

    def takes(self, shape: Shape, order: Order, operands: Sequence[Place], is_fold: bool) -> bool:
        """Whether a step on ``shape`` can be done here. It must read what is made here only at its own element."""
        inner = [x for x in operands if x.block.stage == self.stage]
        if len(self.steps) + len(operands) >= _MOST_STEPS or any(x != x.block.whole for x in inner):
            return False
        if shape == self.shape:
            is_alike = math.prod(shape) < _SMALL or varying(order, shape) == varying(self.order, shape)
            is_alike &= not is_fold or self.order[-1] == len(shape) - 1
            return is_alike and all(len(x.layout.shape) == len(shape) for x in inner)
        is_per_row = self.has_rows and not is_fold and shape in (self.shape[:-1], (*self.shape[:-1], 1))
        return is_per_row and all(x.layout.shape == shape for x in inner)

    def _add(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def _access(self, kind: str, x: Place, ndim: int, operands: tuple[int, ...], per_row: bool) -> int:
        """``ndim`` is that of the step, which may lack the folded dimension."""
        self.arrays.append((x, walks.spread(*x.layout[:2], ndim) + (0,) * (len(self.shape) - ndim)))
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
        if not blocks:
            return None
        (rows, columns, down, across), (_, block, _) = blocks, product.places[0]
        if (read := self._read_in_order(block, rows, columns)) is None or (self.has_rows and across < columns):
            return None
        own = self.launch(across, down)
        words = [product.code, own.code, len(product.words), *product.words, *own.words]
        starts = (product, len(words) - len(own.words) - len(product.words)), (own, len(words) - len(own.words))
        places = [(start + at, each, offset) for launch, start in starts for at, each, offset in launch.places]
        stored = [x for x in self.made if x.block.is_needed]
        if block.readers == 1 and not self.has_rows and [x.layout for x in stored] == [read.layout]:
            # Nothing else wants the product, so it is made in the memory of what replaces it.
            places = [(at, *stored[0][:2]) if each is block else (at, each, offset) for at, each, offset in places]
        return product._replace(code=fused.BOTH.address(), words=words, places=places)

    def _read_in_order(self, block: Block, rows: int, columns: int) -> Place | None:
        """How a matrix is read, if that is only in the kernel's own order, each element for its own place."""
        shape, read = self.shape, [x for x in (*self.numbers, *[x for x, _ in self.arrays]) if x.block is block]
        is_row_major = varying(self.order, shape) == varying(tuple(range(len(shape))), shape)
        if len(read) != 1 or not is_row_major or (*shape[-1:], math.prod(shape)) != (columns, rows * columns):
            return None
        (x,) = read
        return x if x == Place(block, 0, dense(shape, x.layout.dtype)) and x.layout.nbytes == block.nbytes else None

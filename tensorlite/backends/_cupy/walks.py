"""How a kernel steps through operands that broadcast and have any strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._shapes import Shape, dense_strides
from .launch import packed

Layout = tuple[Shape, Shape, Any, bool]  # an operand's shape, strides and dtype, and whether it is 16-byte aligned
Run = list[int]  # a dimension's size, and then each operand's stride along it in elements

WALK = """
struct Steps { Index steps[OPERANDS]; };  // between the elements of a pack
template <int RANK, int MOVING> struct Walk : Steps {  // dimensions, innermost first
    Index count, runs[RANK][1 + OPERANDS];
    __device__ void advance(Place place, Index* offsets) const {
        UNROLLED for (int dim = 0; dim < RANK; ++dim) {
            Index step = dim == RANK - 1 ? place : place % Place(runs[dim][0]);
            place /= Place(runs[dim][0]);
            UNROLLED for (int operand = 0; operand < OPERANDS; ++operand)
                if (MOVING >> operand & 1) offsets[operand] += step * runs[dim][1 + operand];
        }
    }
};
"""


class Counter(NamedTuple):
    """An input with no memory, whose value is its offset."""

    shape: Shape
    strides: Shape
    dtype: None = None
    is_aligned: bool = False


def positions(shape: Shape) -> Counter:
    """Each element's place in row-major order."""
    return Counter(shape, dense_strides(shape))


class Walk(NamedTuple):
    """Some dimensions, in packs of ``width`` elements."""

    runs: list[Run]
    width: int
    steps: list[int]  # between the elements of a pack
    whole: list[bool]  # whether each of an operand's packs is one aligned piece
    index: Any

    @property
    def size(self) -> int:
        return math.prod(run[0] for run in self.runs)

    @property
    def moving(self) -> int:
        """A bit for each operand that differs along the walk. The compiler loads the others once."""
        return sum(any(run[1 + number] for run in self.runs) << number for number in range(len(self.steps)))

    @property
    def struct(self) -> np.ndarray:
        return packed([*self.steps, self.size, *(number for run in self.runs for number in run)], self.index)


class Space:
    """The operands' common shape, and their strides in elements."""

    def __init__(self, layouts: tuple[Layout | None, ...]) -> None:
        self.layouts, self.strides = layouts, []
        self.shape = shape = np.broadcast_shapes(*(layout[0] for layout in layouts if layout))
        for sizes, steps, dtype, _ in (layout or ((), (), None, False) for layout in layouts):
            own = [0 if size == 1 else step // getattr(dtype, "itemsize", 1) for size, step in zip(sizes, steps)]
            self.strides.append((*[0] * (len(shape) - len(sizes)), *own))
        reaches = (sum(size * abs(step) for size, step in zip(shape, each)) for each in self.strides)
        self.far = max(math.prod(shape), *reaches) >= 1 << 30  # offsets need 64 bits
        # The first of the operands that are broadcast least gives the order, innermost first.
        lead = max(self.strides, key=self._distinct)
        dims = [dim for dim, size in enumerate(shape) if size > 1]
        self.order = sorted(dims, key=lambda dim: (abs(lead[dim]) or math.inf, -dim))

    def _distinct(self, strides: Shape) -> int:
        return math.prod(size for size, step in zip(self.shape, strides) if step)

    def walk(self, dims: Sequence[int], packs: bool) -> Walk:
        """Over ``dims``, with neighbours merged where every operand allows it."""
        runs: list[Run] = []
        for dim in dims:
            steps = [each[dim] for each in self.strides]
            if runs and steps == [runs[-1][0] * step for step in runs[-1][1:]]:
                runs[-1][0] *= self.shape[dim]
            else:
                runs.append([self.shape[dim], *steps])
        runs, index = runs or [[1] + [0] * len(self.strides)], np.int64 if self.far else np.int32
        size, *steps = runs[0]
        large = {
            number: layout[2].itemsize
            for number, layout in enumerate(self.layouts)
            if layout and layout[2] and self._distinct(self.strides[number]) == math.prod(self.shape)
        }
        width = min(max(16 // max(large.values(), default=16), 2), 8)
        if packs and not size % width:
            others = [[each[dim] for dim in self.order if dim not in dims] for each in self.strides]
            whole = [
                bool(layout and layout[3] and step == 1)
                and not any(stride % width for stride in others[number] + [run[1 + number] for run in runs[1:]])
                for number, (layout, step) in enumerate(zip(self.layouts, steps))
            ]
            if any(whole[number] for number in large):
                return Walk([[size // width, *(step * width for step in steps)], *runs[1:]], width, steps, whole, index)
        return Walk(runs, 1, [0] * len(steps), [False] * len(steps), index)

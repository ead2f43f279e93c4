"""Kernels that are written for one element, and compiled for each mix of dtypes and each rank that they meet.

Operands broadcast, and may have any strides. In the CUDA C, an input ``x`` is its element, with half precision as
float; an output is a reference; and ``x_at`` points at either. An operand may be None, and ``has_x`` is then false.
``A`` is the type to compute in: double if the first floating-point input is float64, and otherwise float.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np

from ..._shapes import Shape, dense_strides
from .._backend import Array
from .gpu import FLOATS
from .launch import C_TYPES, THREADS, Kernel, blocks, packed

Layout = tuple[Shape, Shape, Any]  # an operand's shape, strides and dtype
Run = list[int]  # a dimension's size, and then each operand's stride along it in elements
_EACH_THREAD = 4  # elements, so that several loads are under way at once
_BUSY = 1 << 18  # threads that fill a large GPU


class Counter(NamedTuple):
    """An input with no memory, whose value is its offset."""

    shape: Shape
    strides: Shape
    dtype: None = None


def positions(shape: Shape) -> Counter:
    """Each element's place in row-major order."""
    return Counter(shape, dense_strides(shape))


_WALK = """
template <int RANK> struct Walk {  // dimensions, innermost first
    Index count, runs[RANK][1 + OPERANDS];
    __device__ void advance(Place place, Index* offsets) const {
        #pragma unroll
        for (int dim = 0; dim < RANK; ++dim) {
            Index step = dim == RANK - 1 ? place : place % Place(runs[dim][0]);
            place /= Place(runs[dim][0]);
            #pragma unroll
            for (int operand = 0; operand < OPERANDS; ++operand) offsets[operand] += step * runs[dim][1 + operand];
        }
    }
};
"""


def _runs(shape: Shape, strides: list[Shape], dims: Sequence[int]) -> list[Run]:
    """``dims``, given innermost first, with neighbours merged where every operand allows it."""
    runs: list[Run] = []
    for dim in dims:
        steps = [each[dim] for each in strides]
        if runs and steps == [runs[-1][0] * step for step in runs[-1][1:]]:
            runs[-1][0] *= shape[dim]
        elif shape[dim] != 1:
            runs.append([shape[dim], *steps])
    return runs or [[1] + [0] * len(strides)]


def _count(runs: list[Run]) -> int:
    return math.prod(run[0] for run in runs)


class _Sweep:
    """``outputs`` and ``inputs`` list names. ``numbers`` lists pairs such as ``A eps``, with commas between."""

    template: str

    def __init__(self, name: str, outputs: str, inputs: str, numbers: str, body: str, helpers: str = "") -> None:
        self.name, self.body, self.helpers = name, body, helpers
        self.outputs, self.operands = outputs.split(), [*outputs.split(), *inputs.split()]
        self.numbers = [each.split() for each in numbers.split(",") if each]

    def _described(self, args: tuple[Any, ...]) -> tuple[tuple[Layout | None, ...], list[Any]]:
        """The operands' layouts, and the arguments that the kernel itself takes."""
        operands = args[: len(self.operands)]
        layouts = tuple([None if x is None else (x.shape, x.strides, x.dtype) for x in operands])
        return layouts, [x for x in operands if type(x) is cupy.ndarray] + list(args[len(operands) :])

    def _aligned(self, layouts: tuple[Layout | None, ...]) -> tuple[Shape, list[Shape], Any]:
        """The common shape, each operand's strides in elements, and an integer type that holds every offset."""
        shape, strides = np.broadcast_shapes(*(layout[0] for layout in layouts if layout)), []
        for sizes, steps, dtype in (layout or ((), (), None) for layout in layouts):
            own = [0 if size == 1 else step // getattr(dtype, "itemsize", 1) for size, step in zip(sizes, steps)]
            strides.append((*[0] * (len(shape) - len(sizes)), *own))
        reach = max(math.prod(shape), *(sum(size * abs(step) for size, step in zip(shape, each)) for each in strides))
        return shape, strides, np.int32 if reach < 1 << 30 else np.int64

    def _kernel(self, layouts: tuple[Layout | None, ...], index: Any, **constants: int) -> Kernel:
        parameters, bindings, working = [], [], None
        for number, (name, layout) in enumerate(zip(self.operands, layouts)):
            bindings.append(f"constexpr bool has_{name} = {str(layout is not None).lower()};")
            if layout is None:
                bindings.append(f"A {name} = 0, *{name}_at = &{name};")
            elif (dtype := layout[2]) is None:
                bindings.append(f"Long {name} = offsets[{number}];")
            else:
                written = name in self.outputs
                parameters.append(f"{'const ' * (not written)}{C_TYPES[dtype.name]}* __restrict__ {name}_base")
                bindings.append(f"auto {name}_at = {name}_base + offsets[{number}];")
                bindings.append(f"auto& {name} = *{name}_at;" if written else f"auto {name} = wide(*{name}_at);")
                working = working or (dtype.name if dtype in FLOATS and not written else None)
        parameters += [f"{'double' if kind == 'A' else kind} {name}_given" for kind, name in self.numbers]
        long = index is np.int64
        head = [
            *(
                f"constexpr int {name} = {int(value)};"
                for name, value in {"OPERANDS": len(layouts), **constants}.items()
            ),
            f"typedef {'double' if working == 'float64' else 'float'} A;",
            f"typedef {'Long' if long else 'int'} Index; typedef {'Bits' if long else 'unsigned'} Place;",
            f"#define BIND {' '.join(bindings)}",
            f"#define NUMBERS {' '.join(f'const {kind} {name} = {name}_given;' for kind, name in self.numbers)}",
        ]
        text = self.template.replace("NAME", self.name).replace("PARAMETERS", ", ".join(parameters))
        return _compiled("\n".join([*head, _WALK, self.helpers, text.replace("BODY", self.body)]))


_compiled = functools.cache(Kernel)
_planned = functools.lru_cache(4096)


def _walk(runs: list[Run], index: Any) -> np.ndarray:
    return packed([_count(runs), *(number for run in runs for number in run)], index)


def _innermost_first(shape: Shape, strides: list[Shape], dims: Sequence[int]) -> list[int]:
    """``dims`` by the strides of the first of the operands that are broadcast least."""
    lead = max(strides, key=lambda steps: math.prod(size for size, step in zip(shape, steps) if step))
    return sorted(dims, key=lambda dim: (abs(lead[dim]) or math.inf, -dim))


class Map(_Sweep):
    """Runs its body once for each element. Call it with the outputs, the inputs and the numbers."""

    template = """
KERNEL NAME(Walk<RANK> walk, PARAMETERS) {
    auto visit = [&](Place place) {
        NUMBERS
        Index offsets[OPERANDS] = {};
        walk.advance(place, offsets);
        BIND
        BODY
    };
    Place first = Place(blockIdx.x) * THREADS * EACH_THREAD + threadIdx.x;
    if (first + THREADS * (EACH_THREAD - 1) < walk.count) {
        #pragma unroll
        for (int turn = 0; turn < EACH_THREAD; ++turn) visit(first + turn * THREADS);
    } else {
        for (; first < walk.count; first += THREADS) visit(first);
    }
}
"""

    def __call__(self, *args: Any) -> None:
        layouts, given = self._described(args)
        if plan := self._plan(layouts):
            plan[0](*plan[1:], *given)

    @_planned
    def _plan(self, layouts: tuple[Layout | None, ...]) -> Any:
        shape, strides, index = self._aligned(layouts)
        if 0 in shape:
            return None
        runs = _runs(shape, strides, _innermost_first(shape, strides, range(len(shape))))
        kernel = self._kernel(layouts, index, RANK=len(runs), EACH_THREAD=_EACH_THREAD)
        return kernel, (blocks(_count(runs), THREADS * _EACH_THREAD),), _walk(runs, index)


class Rows(_Sweep):
    """Runs its body on several threads for each row: the elements that differ only in ``dims``. None is empty.

    Operands exist inside ``EACH(...)``, which shares out a row's elements, and ``ONCE(...)``. ``total`` and ``largest``
    combine a value over the threads, and ``count`` is the row's length. Call it with ``dims``, and then as a ``Map``.
    """

    splits = False  # whether a long row may be shared among blocks, each of which then has its own totals
    template = """
constexpr int ROWS = THREADS / LANES;  // of a block. If ACROSS, neighbouring threads are in neighbouring rows

template <class Fold> __device__ double over_lanes(double mine, Fold fold) {
    __shared__ double shared[THREADS];
    if (!ACROSS && LANES > 1)
        for (int gap = 16; gap; gap /= 2) mine = fold(mine, __shfl_xor_sync(~0u, mine, gap));
    if (LANES == 1 || (!ACROSS && LANES == 32)) return mine;
    __syncthreads();
    shared[threadIdx.x] = mine;
    __syncthreads();
    int step = ACROSS ? ROWS : 32, first = threadIdx.x % step;
    mine = shared[first];
    for (int other = first + step; other < THREADS; other += step) mine = fold(mine, shared[other]);
    return mine;
}
__device__ double total(double mine) { return over_lanes(mine, [](double a, double b) { return a + b; }); }
__device__ double largest(double mine) { return over_lanes(mine, [](double a, double b) { return fmax(a, b); }); }

#define AT(place, ...) { \\
    Index offsets[OPERANDS]; \\
    for (int operand = 0; operand < OPERANDS; ++operand) offsets[operand] = starts[operand]; \\
    along.advance(place, offsets); \\
    BIND __VA_ARGS__; }
#define EACH(...) \\
    for (Place place = lane + LANES * blockIdx.y; exists && place < count; place += LANES * gridDim.y) \\
        AT(place, __VA_ARGS__)
#define ONCE(...) if (exists && !lane) AT(0, __VA_ARGS__)

KERNEL NAME(Walk<RANK> rows, Walk<ROW_RANK> along, PARAMETERS) {
    NUMBERS
    const Place row = Place(blockIdx.x) * ROWS + (ACROSS ? threadIdx.x % ROWS : threadIdx.x / LANES);
    const Place lane = ACROSS ? threadIdx.x / ROWS : threadIdx.x % LANES, count = along.count;
    const bool exists = row < rows.count;
    Index starts[OPERANDS] = {};
    rows.advance(row, starts);
    BODY
}
"""

    def __call__(self, dims: Shape, *args: Any) -> None:
        layouts, given = self._described(args)
        kernel, *fixed = self._plan(dims, layouts)
        kernel(*fixed, *given)

    @_planned
    def _plan(self, dims: Shape, layouts: tuple[Layout | None, ...]) -> Any:
        shape, strides, index = self._aligned(layouts)
        order = [dim for dim in _innermost_first(shape, strides, range(len(shape))) if shape[dim] > 1]
        rows, along = (_runs(shape, strides, [dim for dim in order if (dim in dims) == side]) for side in (False, True))
        count, across = _count(along), bool(order) and order[0] not in dims and _count(rows) >= 16
        lanes = 1 if count < 16 else 8 if across else 32 if count <= 1024 else THREADS
        parts = min(_BUSY // (_count(rows) * lanes), count // (64 * lanes)) if self.splits else 1
        kernel = self._kernel(layouts, index, RANK=len(rows), ROW_RANK=len(along), LANES=lanes, ACROSS=across)
        return kernel, (blocks(_count(rows), THREADS // lanes), max(parts, 1)), _walk(rows, index), _walk(along, index)


class Totals(Rows):
    """Sums of a few terms over each row, in double and always in the same order."""

    splits = True

    def __init__(self, name: str, inputs: str, numbers: str, *terms: str, helpers: str = "") -> None:
        self.terms = len(terms)
        body = f"""
            double sums[{len(terms)}] = {{}};
            EACH({"; ".join(f"sums[{number}] += {term}" for number, term in enumerate(terms))})
            for (int term = 0; term < {len(terms)}; ++term) {{
                double sum = total(sums[term]);
                ONCE(out_at[Long(term * gridDim.y + blockIdx.y) * rows.count] = sum)
            }}"""
        super().__init__(name, "out", inputs, numbers, body, helpers)

    def of(self, dims: Shape, dtype: Any, *args: Any) -> Array:
        """The sums as (term, ...), with ``dims`` kept as size 1. The first input has the whole shape."""
        layouts, given = self._described((None, *args))
        shape = tuple([1 if dim in dims else size for dim, size in enumerate(args[0].shape)])

        def planned(dtype: Any) -> Any:
            strides = tuple([stride * dtype.itemsize for stride in dense_strides(shape)])
            return self._plan(dims, ((shape, strides, dtype), *layouts[1:]))

        kernel, grid, *walks = planned(dtype)
        if grid[1] == 1:
            kernel(grid, *walks, out := cupy.ndarray((self.terms, *shape), dtype), *given)
            return out
        parts = cupy.ndarray((self.terms, grid[1], *shape), np.float64)
        planned(parts.dtype)[0](grid, *walks, parts, *given)
        return SUM.of((1,), dtype, parts).reshape(self.terms, *shape)


SUM = Totals("sum", "x", "", "x")

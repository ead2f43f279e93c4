"""Kernels that are written for one element, and compiled for each mix of dtypes and each rank that they meet.

Operands broadcast, and may have any strides. In the CUDA C, an input ``x`` is its element, with half precision as
float; an output is a reference; and ``x_at`` points at either. An operand may be None, and ``has_x`` is then false.
``A`` is the type to compute in: double if the first floating-point input is float64, and otherwise float.

Unless the body reaches other elements through such a pointer, a thread takes a pack of neighbours with one load.
"""

from __future__ import annotations

import functools
import math
import re
from typing import Any

import cupy
import numpy as np

from ..._shapes import Shape, dense_strides
from .._backend import Array
from .gpu import FLOATS
from .launch import C_TYPES, THREADS, Kernel, blocks
from .walks import WALK, Counter, Layout, Space, Walk

_BUSY = 1 << 18  # threads that fill a large GPU
_PACKS = """
template <class T, int COUNT> struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Pack { T slots[COUNT]; };
// The compiler would split a struct that it copies into its members, and load each alone.
template <int BYTES> struct Word { typedef uint4 Type; };
template <> struct Word<8> { typedef uint2 Type; };
template <> struct Word<4> { typedef unsigned Type; };
template <> struct Word<2> { typedef unsigned short Type; };
template <int COUNT, class T> __device__ Pack<T, COUNT> load(const T* from) {
    Pack<T, COUNT> pack;
    typedef typename Word<alignof(Pack<T, COUNT>)>::Type W;
    W words[sizeof pack / sizeof(W)];
    UNROLLED for (int at = 0; at < sizeof pack / sizeof(W); ++at) words[at] = ((const W*)from)[at];
    memcpy(&pack, words, sizeof pack);
    return pack;
}
template <class Whole> __device__ void store(void* to, const Whole& pack) {
    typedef typename Word<alignof(Whole)>::Type W;
    W words[sizeof pack / sizeof(W)];
    memcpy(words, &pack, sizeof pack);
    UNROLLED for (int at = 0; at < sizeof pack / sizeof(W); ++at) ((W*)to)[at] = words[at];
}
#define SLOTS(count, ...) UNROLLED for (int slot = 0; slot < (count); ++slot) { BIND __VA_ARGS__; }
"""


class _Sweep:
    """``outputs`` and ``inputs`` list names. ``numbers`` lists pairs such as ``A eps``, with commas between.

    A star before an output says that the body uses only its pointer, so that it need not have the whole shape.
    """

    template: str

    def __init__(self, name: str, outputs: str, inputs: str, numbers: str, body: str, helpers: str = "") -> None:
        self.name, self.body, self.helpers = name, body, helpers
        self.outputs, self.shared = outputs.replace("*", "").split(), re.findall(r"\*(\w+)", outputs)
        self.operands = [*self.outputs, *inputs.split()]
        self.numbers = [each.split() for each in numbers.split(",") if each]
        self.packs = not re.search(r"_at(\[| \+)", body + helpers)

    def _described(self, args: tuple[Any, ...]) -> tuple[tuple[Layout | None, ...], list[Any]]:
        """The operands' layouts, and the arguments that the kernel itself takes."""
        layouts: list[Any] = []
        given = []
        for x in args[: len(self.operands)]:
            if type(x) is cupy.ndarray:
                layouts.append((x.shape, x.strides, x.dtype, not x.data.ptr & 15))
                given.append(x)
            elif x is None or type(x) is Counter:
                layouts.append(x)
            else:
                raise RuntimeError(f"{self.name}: needs arrays on a GPU, got {type(x).__name__}")
        given += args[len(layouts) :]
        return tuple(layouts), given

    def _kernel(self, space: Space, inner: Walk, **constants: int) -> Kernel:
        """``inner`` is the walk that goes in packs."""
        parameters, loads, bindings, stores, working = [], [], [], [], None
        for number, (name, layout) in enumerate(zip(self.operands, space.layouts)):
            bindings.append(f"constexpr bool has_{name} = {str(layout is not None).lower()};")
            offset = f"offsets[{number}]" + f" + slot * inner.steps[{number}]" * bool(inner.steps[number])
            if layout is None:
                bindings.append(f"A {name} = 0, *{name}_at = &{name};")
            elif (dtype := layout[2]) is None:
                bindings.append(f"Long {name} = {offset};")
            else:
                written = name in self.outputs
                parameters.append(f"{'const ' * (not written)}{C_TYPES[dtype.name]}* __restrict__ {name}_base")
                if inner.whole[number]:
                    loads.append(f"auto {name}_pack = load<WIDTH>({name}_base + offsets[{number}]);")
                    stores += [f"store({name}_base + offsets[{number}], {name}_pack);"] * written
                    bindings.append(f"auto {name}_at = {name}_pack.slots + slot;")
                else:
                    bindings.append(f"auto {name}_at = {name}_base + ({offset});")
                bindings.append(f"auto& {name} = *{name}_at;" if written else f"auto {name} = wide(*{name}_at);")
                working = working or (dtype.name if dtype in FLOATS and not written else None)
        parameters += [f"{'double' if kind == 'A' else kind} {name}_given" for kind, name in self.numbers]
        constants |= {"OPERANDS": len(self.operands), "WIDTH": inner.width}
        numbers = [f"const {kind} {name} = {name}_given;" for kind, name in self.numbers]
        macros = {"LOAD": loads, "BIND": bindings, "STORE": stores, "NUMBERS": numbers}
        head = [
            *(f"constexpr int {name} = {int(value)};" for name, value in constants.items()),
            f"typedef {'double' if working == 'float64' else 'float'} A;",
            "typedef Long Index; typedef Bits Place;" if space.far else "typedef int Index; typedef unsigned Place;",
            *(f"#define {name} {' '.join(lines)}" for name, lines in macros.items()),
        ]
        text = self.template.replace("NAME", self.name).replace("PARAMETERS", ", ".join(parameters))
        return _compiled("\n".join([*head, WALK, _PACKS, self.helpers, text.replace("BODY", self.body)]))


_compiled = functools.cache(Kernel)
_planned = functools.lru_cache(4096)


class Map(_Sweep):
    """Runs its body once for each element. Call it with the outputs, the inputs and the numbers."""

    template = """
typedef Walk<RANK, MOVING> Elements;
KERNEL NAME(Elements inner, PARAMETERS) {
    auto visit = [&](Place place) {
        NUMBERS
        Index offsets[OPERANDS] = {};
        inner.advance(place, offsets);
        LOAD
        UNROLLED for (int slot = 0; slot < WIDTH; ++slot) {
            BIND
            BODY
        }
        STORE
    };
    Place first = Place(blockIdx.x) * THREADS * TURNS + threadIdx.x;
    if (first + THREADS * (TURNS - 1) < inner.count) {
        UNROLLED for (int turn = 0; turn < TURNS; ++turn) visit(first + turn * THREADS);
    } else {
        for (; first < inner.count; first += THREADS) visit(first);
    }
}
"""

    def __call__(self, *args: Any) -> None:
        layouts, given = self._described(args)
        if plan := self._plan(layouts):
            plan[0](*plan[1:], *given)

    @_planned
    def _plan(self, layouts: tuple[Layout | None, ...]) -> Any:
        if 0 in (space := Space(layouts)).shape:
            return None
        for name, layout in zip(self.outputs, layouts):
            # Threads would race for the elements of an output that is broadcast, unless the body means to share it.
            if layout and math.prod(layout[0]) != math.prod(space.shape) and name not in self.shared:
                raise RuntimeError(f"{self.name}: operands of shape {space.shape} do not fit a result of {layout[0]}")
        walk = space.walk(space.order, self.packs)
        turns = 4 if walk.width == 1 else 2  # so that several loads are under way at once
        kernel = self._kernel(space, walk, RANK=len(walk.runs), MOVING=walk.moving, TURNS=turns)
        return kernel, (blocks(walk.size, THREADS * turns),), walk.struct


class Rows(_Sweep):
    """Runs its body on several threads for each row: the elements that differ only in ``dims``. None is empty.

    Operands exist inside three macros. ``EACH(...)`` shares out a row's elements, ``FILL(...)`` also writes them, and
    ``ONCE(...)`` writes what a row has one of. ``total`` and ``largest`` combine a value over the threads, and
    ``count`` is the row's length. Call it with ``dims``, and then as a ``Map``.
    """

    sums = False  # whether a long row may be shared among blocks, and a pack may hold several rows
    template = """
constexpr int ROWS = THREADS / LANES;  // of a block. If ACROSS, neighbouring threads are in neighbouring rows
constexpr int ABREAST = ACROSS ? WIDTH : 1;  // the rows of a pack

template <class Fold> __device__ double over_lanes(double mine, Fold fold) {
    __shared__ double shared[THREADS];
    if (LANES == 1) return mine;
    for (int gap = 16; gap >= (ACROSS ? ROWS : 1); gap /= 2) mine = fold(mine, __shfl_xor_sync(~0u, mine, gap));
    if (!ACROSS && LANES == 32) return mine;
    __syncthreads();
    shared[threadIdx.x] = mine;
    __syncthreads();
    mine = shared[threadIdx.x % 32];
    for (int warp = 1; warp < THREADS / 32; ++warp) mine = fold(mine, shared[32 * warp + threadIdx.x % 32]);
    return mine;
}
__device__ double total(double mine) { return over_lanes(mine, [](double a, double b) { return a + b; }); }
__device__ double largest(double mine) { return over_lanes(mine, [](double a, double b) { return fmax(a, b); }); }

#define AT(place, ...) { \\
    Index offsets[OPERANDS]; \\
    for (int operand = 0; operand < OPERANDS; ++operand) offsets[operand] = starts[operand]; \\
    along.advance(place, offsets); \\
    LOAD __VA_ARGS__ }
#define ALONG if (exists) _Pragma("unroll (WIDTH > 1 ? 2 : 4)") \\
    for (Place place = lane + LANES * blockIdx.y; place < along.count; place += LANES * gridDim.y)
#define EACH(...) ALONG AT(place, SLOTS(WIDTH, __VA_ARGS__))
#define FILL(...) ALONG AT(place, SLOTS(WIDTH, __VA_ARGS__) STORE)
#define ONCE(...) if (exists && !lane) AT(0, SLOTS(ABREAST, __VA_ARGS__))

typedef Walk<RANK, MOVING> Between;
typedef Walk<ROW_RANK, ROW_MOVING> Within;
KERNEL NAME(Between rows, Within along, PARAMETERS) {
    NUMBERS
    const Place row = Place(blockIdx.x) * ROWS + (ACROSS ? threadIdx.x % ROWS : threadIdx.x / LANES);
    const Place lane = ACROSS ? threadIdx.x / ROWS : threadIdx.x % LANES, count = along.count * (WIDTH / ABREAST);
    const bool exists = row < rows.count;
    const Steps inner = ACROSS ? Steps(rows) : Steps(along);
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
        space = Space(layouts)
        kept = [dim for dim in space.order if dim not in dims]
        across = kept[:1] == space.order[:1] and space.walk(kept, False).size >= 16
        rows = space.walk(kept, self.packs and across and self.sums)
        along = space.walk([dim for dim in space.order if dim in dims], self.packs and not across)
        if along.size < 16:
            lanes = 1
        elif across:
            lanes = THREADS // min(1 << (rows.size - 1).bit_length(), 32)
        else:
            lanes = 32 if along.size <= 1024 else THREADS
        parts = min(_BUSY // (rows.size * lanes), along.size // (16 * lanes)) if self.sums else 1
        kernel = self._kernel(
            space, rows if across else along, RANK=len(rows.runs), MOVING=rows.moving, ROW_RANK=len(along.runs),
            ROW_MOVING=along.moving, LANES=lanes, ACROSS=across,
        )  # fmt: skip
        return kernel, (blocks(rows.size, THREADS // lanes), max(parts, 1)), rows.struct, along.struct


class Totals(Rows):
    """Sums of a few terms over each row, in double and always in the same order."""

    sums = True

    def __init__(self, name: str, inputs: str, numbers: str, *terms: str, helpers: str = "") -> None:
        self.terms = len(terms)
        body = f"""
            double sums[{len(terms)}][ABREAST] = {{}};
            EACH({"; ".join(f"sums[{number}][slot % ABREAST] += {term}" for number, term in enumerate(terms))})
            UNROLLED for (int term = 0; term < {len(terms)}; ++term) {{
                UNROLLED for (double& sum : sums[term]) sum = total(sum);
                ONCE((&out)[Long(term * gridDim.y + blockIdx.y) * rows.count * ABREAST] = sums[term][slot])
            }}"""
        super().__init__(name, "out", inputs, numbers, body, helpers)

    def of(self, dims: Shape, dtype: Any, *args: Any) -> Array:
        """The sums as (term, ...), with ``dims`` kept as size 1. The first input has the whole shape."""
        layouts, given = self._described((None, *args))
        shape, is_split, kernel, grid, *walks = self._plan_sums(dims, dtype, layouts[1:])
        if not is_split:
            kernel(grid, *walks, out := cupy.ndarray((self.terms, *shape), dtype), *given)
            return out
        kernel(grid, *walks, parts := cupy.ndarray((self.terms, grid[1], *shape), np.float64), *given)
        return SUM.of((1,), dtype, parts).reshape(self.terms, *shape)

    @_planned
    def _plan_sums(self, dims: Shape, dtype: Any, inputs: tuple[Any, ...]) -> Any:
        shape = tuple([1 if dim in dims else size for dim, size in enumerate(inputs[0][0])])

        def planned(dtype: Any) -> Any:
            strides = tuple([stride * dtype.itemsize for stride in dense_strides(shape)])
            return self._plan(dims, ((shape, strides, dtype, False), *inputs))

        is_split = planned(dtype)[1][1] > 1
        return shape, is_split, *planned(np.dtype(np.float64) if is_split else dtype)


SUM = Totals("sum", "x", "", "x")

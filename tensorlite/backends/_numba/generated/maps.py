"""The map pattern: each element of a result from the elements at its place. Formulas, choices, casts and copies."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._dtypes import BY_NAME
from ...._shapes import Order, Shape, dense_strides, memory_order, with_size
from ..._backend import Array
from ..._formulas import FORMULAS, Formula
from ..._host import NATIVE_DTYPES
from .. import buffers, target
from ..copying import ITEM, copy_into, dense_order, empty_in, is_transposition
from . import formulas, walks
from .conversions import converted, is_half, kind_of, working
from .routines import Generated, Routine, launch, table
from .values import Lanes, minimum, where

Layout = tuple[Shape, Shape, np.dtype]  # an array's shape, strides and dtype
_BOOL, _FLOAT32, _FLOAT64 = map(np.dtype, ("bool", "float32", "float64"))
_USUAL_DTYPES = "bool", "uint8", "int64", "float16", "bfloat16", "float32", "float64"


class Map(NamedTuple):
    name: str
    identity: str  # tells apart all that ``compute`` does
    compute: Callable[..., Lanes]  # of the operands, and then the options
    dtypes: tuple[np.dtype, ...]  # of the result, and then of the operands
    options: int = 0
    is_scalar: bool = False  # which is quicker for a plain copy of elements that lie apart

    def write(self, routine: Routine) -> None:
        lanes = target.VECTOR_BYTES // max(working(dtype).itemsize for dtype in self.dtypes)
        arrays = [routine.array(dtype) for dtype in self.dtypes]
        options = [converted(each.as_float(), self.dtypes[1]).filling(lanes) for each in routine.integers(self.options)]
        walk = walks.Walk(routine, len(arrays), routine.item)
        with walk.runs(arrays) as starts:
            if self.is_scalar:
                with routine.loop(walk.start, walk.stop) as at:
                    out, *operands = (x + at * step for x, step in zip(starts, walk.steps))
                    out.store(self.compute(*(x.load(1) for x in operands)))
                return
            # Whole vectors of neighbours go through a loop with no branches, and what is left through a general one.
            stop = walk.plain_stop(arrays, lanes)
            streams = [starts[0], *(x.as_stream(lanes, step) for x, step in zip(starts[1:], walk.steps[1:]))]
            with routine.loop(walk.start, stop, lanes) as at:
                out, *operands = (x + at * step for x, step in zip(streams, walk.steps))
                out.store(self.compute(*(x.load(lanes) for x in operands), *options))
            with routine.loop(stop, walk.stop, lanes) as at:
                count, (out_step, *steps) = minimum(walk.stop - at, lanes), walk.steps
                out, *operands = (x + at * step for x, step in zip(starts, walk.steps))
                result = self.compute(
                    *(walks.read_strided(x, lanes, count, step) for x, step in zip(operands, steps)), *options
                )
                walks.write(out, result, count, out_step)

    def generated(self) -> Generated:
        names = [dtype.name for dtype in self.dtypes]
        return Generated(f"{self.name}.{names[1]}", repr((self.identity, names, self.is_scalar)), self.write)


@functools.cache
def of_formula(formula: Formula, dtypes: tuple[np.dtype, ...]) -> Map | None:
    """Beside half precision, an operand may be float32. The result is narrow, as the op's would become."""
    kind = kind_of(dtypes[0])
    if not kind or len(set(map(working, dtypes))) > 1 or (result := formulas.traced(formula, kind)) is None:
        return None
    if working(dtypes[0]) != _FLOAT32 and formulas.needs_float32(result):
        return None

    def compute(*inputs: Lanes) -> Lanes:
        return formulas.evaluated(result, kind, dict(zip(formula.operands + formula.options, inputs)))

    dtype = _BOOL if result.kind == "b" else min(dtypes, key=lambda dtype: dtype.itemsize)
    return Map(formula.name, formulas.identity(formula, result), compute, (dtype, *dtypes), len(formula.options))


def _bits(dtype: np.dtype) -> np.dtype | None:
    """What only moves elements takes them as unsigned integers."""
    return np.dtype(f"u{dtype.itemsize}") if dtype.itemsize <= 8 else None


@functools.cache
def of_choice(dtype: np.dtype) -> Map | None:
    bits = _bits(dtype)
    return None if bits is None else Map("where", "", lambda a, b, holds: where(holds, a, b), (bits, bits, bits, _BOOL))


@functools.cache
def of_conversion(new: np.dtype, old: np.dtype) -> Map | None:
    if new == old:
        return None if (bits := _bits(new)) is None else Map("copy", "", lambda x: x, (bits, bits))
    is_rounded_twice = old == _FLOAT64 and is_half(new)
    # CPUs differ on floats that an integer cannot hold, and for some dtypes NumPy has ways of its own.
    is_usual = target.IS_X86 and old.kind == "f" and new.name not in ("uint32", "uint64")
    is_unlike_numpy = kind_of(old) == "f" and new.kind in "ui" and not is_usual
    if "" in (kind_of(new), kind_of(old)) or is_rounded_twice or is_unlike_numpy:
        return None
    return Map("convert", "", lambda x: converted(x, new), (new, old))


def usual_kernels(dtype: np.dtype) -> list[Generated]:
    """Those that programs are likely to need for a float type."""
    kernels = [of_formula(formula, (dtype,) * len(formula.operands)) for formula in FORMULAS.values()]
    kernels += [of_choice(dtype), copy := of_conversion(dtype, dtype), copy and copy._replace(is_scalar=True)]
    for other in (NATIVE_DTYPES[BY_NAME[name]] for name in _USUAL_DTYPES):
        kernels += [of_conversion(dtype, other), of_conversion(other, dtype)]
    return [each.generated() for each in kernels if each is not None]


def result_order(shape: Shape, operands: Sequence[Shape]) -> Order:
    """Of two layouts, prefer a whole one that is not row-major: a kernel chose it, and the next will want it again."""
    dims = [dim for dim, size in enumerate(shape) if size > 1]
    whole = [each for each in operands if all(each[dim] for dim in dims)]
    orders = (order for order in map(memory_order, whole) if [dim for dim in order if dim in dims] != dims)
    return next(orders, tuple(range(len(shape))))


class _Plan(NamedTuple):
    code: int
    items: int
    numbers: bytes
    shape: Shape
    order: Order | None  # of a new result. None is row-major
    turned: int | None  # an operand that runs another way than the result, and is better copied there first


def _planned(kernel: Map, shape: Shape, order: Order, strides: Sequence[Shape]) -> tuple[int, int, bytes]:
    items, numbers = walks.planned(walks.merged(shape, order, strides), [dtype.itemsize for dtype in kernel.dtypes])
    return kernel.generated().address(), items, table(numbers)


@functools.lru_cache(1024)
def _plan(kernel: Map, *layouts: Layout) -> _Plan:
    shape, dtype = np.broadcast_shapes(*(layout[0] for layout in layouts)), kernel.dtypes[0]
    operands = [walks.spread(*layout[:2], len(shape)) for layout in layouts]
    order = result_order(shape, operands)
    out = tuple([stride * dtype.itemsize for stride in dense_strides(shape, order)])
    _, _, *steps = walks.merged(shape, order, [out, *operands])[0]
    turned = None
    for number, (step, layout) in enumerate(zip(steps, layouts)):
        if step > 4 * dtype.itemsize and (layout[0], layout[2]) == (shape, dtype) and dtype in (_FLOAT32, _FLOAT64):
            turned = number
    if turned is not None:
        operands[turned] = out
    is_row_major = order == tuple(range(len(shape)))
    return _Plan(*_planned(kernel, shape, order, [out, *operands]), shape, None if is_row_major else order, turned)


def _mapped(kernel: Map | None, arrays: Sequence[Array], options: bytes = b"", dtype: Any = None) -> Any:
    if kernel is None:
        return NotImplemented
    arrays, dtype = list(map(np.asarray, arrays)), dtype or kernel.dtypes[0]
    code, items, numbers, shape, order, turned = _plan(kernel, *[(x.shape, x.strides, x.dtype) for x in arrays])
    out = buffers.empty(shape, dtype) if order is None else empty_in(order, shape, dtype)
    if turned is not None:
        arrays[turned] = copy_into(out, arrays[turned])
    if out.size:
        launch(code, items, [out, *arrays], options + numbers)
    return out


def _packed(formula: Formula, options: dict[str, float]) -> bytes:
    return struct.pack(f"{len(formula.options)}d", *[options[name] for name in formula.options]) if options else b""


def apply(formula: Formula, *arrays: Array, **options: float) -> Any:
    return _mapped(of_formula(formula, tuple([x.dtype for x in arrays])), arrays, _packed(formula, options))


@functools.lru_cache(1024)
def _plan_into(kernel: Map, target: Layout, *layouts: Layout) -> tuple[int, int, bytes] | None:
    shape, strides, dtype = target
    if dtype != kernel.dtypes[0] or walks.may_repeat(shape, strides) or not math.prod(shape):
        return None
    if np.broadcast_shapes(shape, *[layout[0] for layout in layouts]) != shape:
        return None
    operands = [walks.spread(*layout[:2], len(shape)) for layout in (target, *layouts)]
    order = memory_order(tuple(map(abs, operands[0])))
    _, *steps = walks.merged(shape, order, operands)[0]
    return None if max(steps) > 4 * dtype.itemsize else _planned(kernel, shape, order, operands)  # better turned first


def apply_into(formula: Formula, target: Array, arrays: Sequence[Array], options: dict[str, float]) -> bool:
    """Returns False, having written nothing, if the target overlaps an operand other than itself."""
    kernel, arrays = of_formula(formula, tuple([x.dtype for x in arrays])), list(map(np.asarray, arrays))
    if kernel is None or any(x is not target and np.may_share_memory(x, target) for x in arrays):
        return False
    plan = _plan_into(kernel, *[(x.shape, x.strides, x.dtype) for x in (target, *arrays)])
    if plan is None or not target.flags.writeable:
        return False
    launch(*plan[:2], [target, *arrays], _packed(formula, options) + plan[2])
    return True


def choose(a: Array, b: Array, *, condition: Array) -> Any:
    if a.dtype != b.dtype or condition.dtype != _BOOL:
        return NotImplemented
    return _mapped(of_choice(a.dtype), (a, b, condition), dtype=a.dtype)


def convert(x: Array, dtype: np.dtype) -> Any:
    return _mapped(of_conversion(dtype, x.dtype), (x,), dtype=dtype)


@functools.lru_cache(1024)
def _plan_to(kernel: Map, shape: Shape, strides: Shape, source: Layout) -> tuple[int, int, bytes] | None:
    out = walks.spread(shape, strides, len(shape))
    order = memory_order(tuple(map(abs, out)))
    if walks.may_repeat(shape, strides) or not math.prod(shape) or np.broadcast_shapes(shape, source[0]) != shape:
        return None
    operands = out, walks.spread(*source[:2], len(shape))
    (length, out_step, step), size = walks.merged(shape, order, operands)[0], source[2].itemsize
    is_apart = length < walks.SHORTEST_RUN or out_step != size or step not in (0, size, -size, 2 * size)
    return _planned(kernel._replace(is_scalar=is_apart), shape, order, operands)


def fill(target: Array, values: Array) -> Any:
    """Write ``target`` from values of its dtype that broadcast to it, and share no memory with it."""
    if target.dtype in (_FLOAT32, _FLOAT64) and target.shape == values.shape and is_transposition(target, values):
        return copy_into(target, values)
    kernel = of_conversion(target.dtype, target.dtype)
    plan = kernel and _plan_to(kernel, target.shape, target.strides, (values.shape, values.strides, values.dtype))
    if not plan:
        return NotImplemented
    launch(*plan[:2], (target, values), plan[2])
    return target


def concat(arrays: tuple[Array, ...], dim: int) -> Array:
    """The result is laid out like the largest operand."""
    largest, start = max(arrays, key=lambda x: x.size), 0
    shape = with_size(largest.shape, dim, sum(x.shape[dim] for x in arrays))
    out = empty_in(dense_order(largest) or tuple(range(largest.ndim)), shape, largest.dtype)
    for x in arrays:
        part = out[(slice(None),) * dim + (slice(start, start := start + x.shape[dim]),)]
        if x.size < ITEM or fill(part, x) is NotImplemented:
            part[...] = x
    return out

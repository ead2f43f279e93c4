"""Products with few rows, which are nearly all of text generation.

Their time is that of reading the right operand. So it is read once, where it lies and in its own dtype, and nothing is
packed. The left operand is small, and is first made dense and of the dtype to compute in.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...._shapes import Shape, dense_strides
from ... import _host
from ..._backend import Array
from ..._keeping import kept
from .. import buffers, target
from ..copying import ITEM, add_up, items_for
from . import walks
from .conversions import working
from .routines import Generated, Memory, Routine, Variable, launch, table
from .values import Lanes, fma, minimum

_LONGEST_SUM = 1 << 16  # of one accumulator's lanes together. A longer one would lose digits
_SHORTEST_LINE = 16
_STREAMS = 8  # lines of the right operand that are read side by side
_SHARE, _BLOCK = 128, 1024  # the lines and the columns of one item, when lines run across the columns

_INT64 = np.dtype(np.int64)


def _matrices(routine: Routine, dtype: np.dtype) -> tuple[list[Memory], list[Lanes]]:
    """The item's matrix of the result and of each operand. Then the piece that it is to do, and the sizes."""
    arrays, starts = [routine.array(each) for each in (working(dtype), working(dtype), dtype)], routine.array(_INT64)
    pieces, *sizes = routine.integers(6)
    matrix = starts + routine.item // pieces * 24
    return [x + (matrix + 8 * at).element_value() for at, x in enumerate(arrays)], [routine.item % pieces, *sizes]


def _write_along(dtype: np.dtype, height: int, routine: Routine) -> None:
    """Each line of ``b`` is one column, as in a linear layer. A tile is the dot products of some rows and columns."""
    (out, a, b), (piece, rows, depth, columns, line, block) = _matrices(routine, dtype)
    size = working(dtype).itemsize
    lanes, width = target.VECTOR_BYTES // size, min(_STREAMS, target.REGISTERS // 2 // height)
    whole, tile = depth - depth % lanes, list(itertools.product(range(height), range(width)))
    stop = minimum(piece * block + block, columns)
    with routine.loop(piece * block, stop, width) as first_column, routine.loop(0, rows, height) as first_row:
        # A tile that hangs over the edge does its last row or column again.
        down = [minimum(first_row + number, rows - 1) for number in range(height)]
        across = [minimum(first_column + number, columns - 1) for number in range(width)]
        sums = {place: Variable(routine, a.repeated(lanes).like(0)) for place in tile}

        def add_products(at: Lanes, read: Any) -> None:
            lines = [b + column * line + at * dtype.itemsize for column in across]
            for each in lines:  # the next tile's, since a CPU takes long to notice a new run of memory
                (each + line * width).prefetch(2)
            left, right = [read(a + (row * depth + at) * size) for row in down], list(map(read, lines))
            for row, column in tile:
                sums[row, column].set(fma(left[row], right[column], sums[row, column].get()))

        with routine.loop(0, whole, lanes) as at:
            add_products(at, lambda x: x.load(lanes))
        with routine.loop(whole, depth, lanes) as at:
            add_products(at, lambda x: x.gather(lanes, depth - at, routine.constant(x.dtype.itemsize)))
        for row, column in tile:
            (out + (down[row] * columns + across[column]) * size).store(sums[row, column].get().folded(operator.add))


def _write_across(dtype: np.dtype, routine: Routine) -> None:
    """Each line of ``b`` is a step of the depth. An item adds a share of the lines into its own part of the result."""
    (out, a, b), (piece, rows, depth, columns, line, blocks) = _matrices(routine, dtype)
    size = working(dtype).itemsize
    lanes, part, start = target.VECTOR_BYTES // size, piece // blocks, piece % blocks * _BLOCK
    out, stop = out + part * routine.integer(), minimum(start + _BLOCK, columns)
    last = minimum(part * _SHARE + _SHARE, depth)
    whole, step = last - last % _STREAMS, routine.constant(size)

    def add_lines(first: Lanes, count: int) -> None:
        with routine.loop(start, stop, lanes) as at:
            lines, left = (
                [b + (first + k) * line + at * dtype.itemsize for k in range(count)],
                minimum(stop - at, lanes),
            )
            for each in lines:
                (each + line * count).prefetch(2)
            right = [walks.read(each, lanes, left, routine.constant(dtype.itemsize)) for each in lines]
            with routine.loop(0, rows) as row:
                place = out + (row * columns + at) * size
                total = walks.read(place, lanes, left, step)
                for k in range(count):
                    total = fma((a + (row * depth + first + k) * size).repeated(lanes), right[k], total)
                walks.write(place, total, left, step)

    with routine.loop(0, rows) as row, routine.loop(start, stop, lanes) as at:
        walks.write(out + (row * columns + at) * size, a.repeated(lanes).like(0), minimum(stop - at, lanes), step)
    with routine.loop(part * _SHARE, whole, _STREAMS) as first:
        add_lines(first, _STREAMS)
    with routine.loop(whole, last) as first:
        add_lines(first, 1)


def kernels(dtype: np.dtype) -> dict[str, Generated]:
    """For a right operand of this dtype."""
    writers = {
        "one_row": functools.partial(_write_along, dtype, 1),
        "along": functools.partial(_write_along, dtype, 4),
        "across": functools.partial(_write_across, dtype),
    }
    return {name: Generated(f"thin.{name}.{dtype.name}", "", write) for name, write in writers.items()}


@kept
def _starts(shape: Shape, size: int, a: Shape, b: Shape) -> Array:
    """For each matrix of a batch, its offset in the result and in both operands."""
    out = tuple([stride * size for stride in dense_strides(shape)])
    return np.stack([_host.offsets(shape, strides) for strides in (out, a, b)], 1)


@functools.lru_cache(256)
def _plan(a: Shape, b: Shape, b_strides: Shape, dtype: np.dtype) -> Any:
    """The result's shape, the parts that add up to it, the kernel's launch, and the arguments of ``_starts``."""
    (rows, depth), columns, size = a[-2:], b[-1], working(dtype).itemsize
    batch, (down, across) = np.broadcast_shapes(a[:-2], b[:-2]), b_strides[-2:]
    if down == dtype.itemsize and _SHORTEST_LINE <= depth <= _LONGEST_SUM:
        block = _STREAMS * items_for(4 * ITEM, _STREAMS * depth)
        name, parts, pieces = "along" if rows > 1 else "one_row", 1, items_for(columns, block)
        numbers = [across, block]
    elif across == dtype.itemsize and columns >= _SHORTEST_LINE and depth <= _LONGEST_SUM:
        name, parts, blocks = "across", items_for(depth, _SHARE), items_for(columns, _BLOCK)
        pieces, numbers = parts * blocks, [down, blocks, math.prod(batch) * rows * columns * size]
    else:
        return None
    a_strides = tuple([stride * size for stride in dense_strides(a)])
    strides = (walks.spread(shape[:-2], each[:-2], len(batch)) for shape, each in ((a, a_strides), (b, b_strides)))
    job = kernels(dtype)[name].address(), math.prod(batch) * pieces, table([pieces, rows, depth, columns, *numbers])
    return (*batch, rows, columns), parts, job, (batch, rows * columns * size, *strides)


def prepared(a: Array, b: Array) -> Callable[[Array, Array], Array] | None:
    """The product of all operands with the shapes and dtypes of these, and the strides of ``b``. Neither is empty."""
    if a.shape[-1] != b.shape[-2] or working(a.dtype) != (dtype := working(b.dtype)):
        return None
    if (plan := _plan(a.shape, b.shape, b.strides, b.dtype)) is None:
        return None
    shape, parts, (kernel, items, numbers), batch = plan

    def product(a: Array, b: Array) -> Array:
        out = buffers.empty((parts, *shape) if parts > 1 else shape, dtype)
        launch(kernel, items, (out, np.ascontiguousarray(a, dtype), b, _starts(*batch)), numbers)
        return add_up(buffers.empty(shape, dtype), out) if parts > 1 else out

    return product

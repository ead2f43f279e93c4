"""Copies between layouts, and the layouts that the other kernels want."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ..._shapes import Order, Shape, channels_last_order, inverse, memory_order
from .. import _host
from .._backend import Array
from .._keeping import kept
from . import buffers
from .compiler import Floats, Int64s
from .frontend import inline
from .pool import parallel
from .simd import advanced, lanes, load, store, transpose_tile, zeros

ITEM = 1 << 13  # elements in one item of a kernel that is bound by memory
_TILE = 64  # the side of the block that one item transposes


@kept
def offsets(shape: Shape, strides: Shape) -> np.ndarray:
    """Where each element of a strided array is. Kernels walk these tables, and so take any layout."""
    return _host.offsets(shape, strides)


@functools.lru_cache(1024)
def _in_elements(strides: Shape, itemsize: int) -> Shape:
    return tuple(stride // itemsize for stride in strides)


def steps(x: Array) -> Shape:
    return _in_elements(x.strides, x.itemsize)


@functools.lru_cache(1024)
def _broadcasting(shape: Shape, strides: Shape, itemsize: int, ndim: int) -> Shape:
    return (0,) * (ndim - len(shape)) + tuple(stride // itemsize * (size > 1) for size, stride in zip(shape, strides))


def broadcast_steps(x: Array, ndim: int = 0) -> Shape:
    """With zero for a dimension of one, and for those that are missing from ``ndim``."""
    return _broadcasting(x.shape, x.strides, x.itemsize, ndim)


@inline
def blocks(count: int, size: int) -> int:
    return (count + size - 1) // size


def items_for(count: int, size: int = ITEM) -> int:
    return -(-count // size)


@inline
def locate(number: int, outer: Int64s, dims: int) -> tuple[int, int]:
    """The target and source offsets of an index into ``outer``, whose rows are (size, target step, source step)."""
    target = source = 0
    for dim in range(dims):
        place = number % outer[3 * dim]
        number //= outer[3 * dim]
        target += place * outer[3 * dim + 1]
        source += place * outer[3 * dim + 2]
    return target, source


def run_items(length: int, runs: int) -> int:
    """How many items cover runs of memory: an item is several short runs, or a piece of a long one."""
    return items_for(length) * items_for(runs, max(ITEM // length, 1))


@inline
def runs_of(item: int, length: int, runs: int) -> tuple[int, int, int, int]:
    """The range of runs that an item covers, and the range within each."""
    pieces, group = blocks(length, ITEM), max(ITEM // length, 1)
    start, first = item % pieces * ITEM, item // pieces * group
    return first, min(first + group, runs), start, min(start + ITEM, length)


@parallel
def _copy_runs(item: int, target: Floats, source: Floats, outer: Int64s, dims: int, length: int, runs: int) -> None:
    first, last, start, stop = runs_of(item, length, runs)
    for run in range(first, last):
        to, at = locate(run, outer, dims)
        for i in range(start, stop, lanes(target)):
            store(target, to + i, stop - i, load(source, at + i, stop - i))


@parallel
def _transpose(
    item: int,
    target: Floats,
    source: Floats,
    outer: Int64s,
    dims: int,
    source_rows: Int64s,
    rows: int,
    target_rows: Int64s,
    columns: int,
) -> None:
    across, down = blocks(columns, _TILE), blocks(rows, _TILE)
    left, top = item % across * _TILE, item // across % down * _TILE
    to, at = locate(item // (across * down), outer, dims)
    for j in range(left, min(left + _TILE, columns), lanes(target)):
        for i in range(top, min(top + _TILE, rows), lanes(target)):
            transpose_tile(
                target,
                to + i,
                advanced(target_rows, j),
                columns - j,
                source,
                at + j,
                advanced(source_rows, i),
                rows - i,
            )


def _run_of(shape: Shape, strides: Shape, among: list[int], enough: float = math.inf) -> list[int]:
    """The dimensions that together make one unbroken run of memory, outermost first."""
    run: list[int] = []
    length = 1
    while length < enough and (dim := next((dim for dim in among if strides[dim] == length), None)) is not None:
        run.insert(0, dim)
        length *= shape[dim]
    return run


@functools.lru_cache(512)
def _plan(shape: Shape, to: Shape, at: Shape) -> tuple[Any, ...] | None:
    """Split the dimensions into the target's run, the source's run, and the outer ones. None if NumPy does as well."""
    dims = [dim for dim in range(len(shape)) if shape[dim] > 1]
    down = across = _run_of(shape, to, [dim for dim in dims if to[dim] == at[dim]])
    if not down:
        down = _run_of(shape, to, [dim for dim in dims if at[dim] != 1], _TILE)
        across = _run_of(shape, at, [dim for dim in dims if dim not in down], _TILE)
    rows, columns = (math.prod(shape[dim] for dim in run) for run in (down, across))
    if min(rows, columns) < 2 or rows * columns < 64:
        return None
    rest = sorted((dim for dim in dims if dim not in down + across), key=lambda dim: abs(to[dim]))
    outer = np.array([(shape[dim], to[dim], at[dim]) for dim in rest], np.int64)
    tables = [
        tuple(tuple(each[dim] for dim in run) for each in (shape, strides))
        for run, strides in ((down, at), (across, to))
    ]
    return outer, rows, columns, None if down is across else tables


def is_transposition(target: Array, source: Array) -> bool:
    """Whether ``copy_into`` would turn tiles in registers."""
    plan = _plan(target.shape, steps(target), steps(source))
    return plan is not None and plan[3] is not None and min(plan[1:3]) >= 8


def copy_into(target: Array, source: Array) -> Array:
    """Copy between arrays of one shape and float type that do not overlap."""
    plan = _plan(target.shape, steps(target), steps(source)) if target.size >= ITEM else None
    if plan is None:
        target[...] = source
        return target
    outer, rows, columns, tables = plan
    if tables is None:
        runs = target.size // rows
        _copy_runs(run_items(rows, runs), target, source, outer, len(outer), rows, runs)
    else:
        items = target.size // (rows * columns) * items_for(rows, _TILE) * items_for(columns, _TILE)
        _transpose(items, target, source, outer, len(outer), offsets(*tables[0]), rows, offsets(*tables[1]), columns)
    return target


@inline
def clear(x: Floats, start: int, count: int) -> None:
    for at in range(0, count, lanes(x)):
        store(x, start + at, count - at, zeros(x))


@parallel
def _add_parts(item: int, out: Floats, parts: Floats, count: int, size: int, block: int) -> None:
    for at in range(item * block, min((item + 1) * block, size), 4 * lanes(out)):
        total = zeros(out, 4)
        for part in range(count):
            total = total + load(parts, part * size + at, size - at, total)
        store(out, at, size - at, total)


def add_up(out: Array, parts: Array) -> Array:
    """Set ``out`` to the sum of a row-major stack of arrays of its shape."""
    if not out.flags.c_contiguous:
        return np.add.reduce(parts, 0, out=out)
    block = 64 * items_for(2 * ITEM, 64 * len(parts))
    _add_parts(items_for(out.size, block), out, parts, len(parts), out.size, block)
    return out


def empty_in(order: Order, shape: Shape, dtype: Any) -> Array:
    return buffers.empty(tuple([shape[dim] for dim in order]), dtype).transpose(inverse(order))


def dense(x: Array) -> Array:
    """``x``, or a copy, in row-major order."""
    return x if x.flags.c_contiguous else copy_into(buffers.empty(x.shape, x.dtype), x)


def dense_order(x: Array) -> Order | None:
    """The order of the dimensions in memory, if the elements fill it with no gaps."""
    order = tuple(range(x.ndim)) if x.flags.c_contiguous else memory_order(x.strides)
    return order if x.transpose(order).flags.c_contiguous else None


def channels_last(x: Array) -> Array:
    """(batch, channels, ...) as a row-major (batch, ..., channels)."""
    return dense(x.transpose(channels_last_order(x.ndim)))


def channels_second(x: Array) -> Array:
    """The view that undoes ``channels_last``."""
    return x.transpose(0, -1, *range(1, x.ndim - 1))

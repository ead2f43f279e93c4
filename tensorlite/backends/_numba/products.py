"""One kernel for every plain product: matmul, and convolution in all three directions."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._shapes import Shape, dense_strides
from .._backend import Array
from . import buffers
from .compiler import DATA_AT, NULL_AT, Floats, Int64s, Scratch
from .copying import add_up, blocks, broadcast_steps, copy_into, dense, items_for, offsets, steps
from .pool import parallel, run
from .simd import advanced, given, lanes, zeros
from .target import VECTOR_BYTES
from .threads import get_num_threads
from .tiles import (
    ADD,
    DEPTH_BLOCK,
    PACKED_TILE,
    PANEL_BYTES,
    SET,
    SET_WITH_BIAS,
    TILE_ROWS,
    lanewise_tiles,
    multiply,
    pack_panels,
    pack_tiles,
    pack_transposed,
    panel_width,
)

_ROW_BLOCK = 16 * TILE_ROWS  # this much of the left operand stays in cache while the panels go by
_MOST_COLUMN_BYTES = 1024  # and so does a block of the right one that is this wide
_ENOUGH_ITEMS = 32
_MOST_KEPT = 1 << 12
_AS_IT_IS, _COPIED, _TRANSPOSED, _LANEWISE = range(4)  # how an item gets at the right operand

_OPERANDS = struct.Struct("4q")  # the kernel's first arguments
_PACKED_ROWS = offsets((_ROW_BLOCK // TILE_ROWS, TILE_ROWS), (PACKED_TILE, 1))
_LEFT_ROOM = _ROW_BLOCK // TILE_ROWS * PACKED_TILE


@parallel
def _product(
    item: int,
    out: Floats, a: Floats, b: Floats, bias: Floats,
    out_batch: Int64s, out_rows: Int64s, a_batch: Int64s, a_rows: Int64s, a_depth: Int64s, b_batch: Int64s,
    b_depth: Int64s, bias_batch: Int64s, packed_depth: Int64s, panel_depth: Int64s, packed_rows: Int64s,
    rows: int, depth: int, columns: int, row_block: int, column_block: int, share: int, share_step: int,
    packs_a: int, streams_a: int, b_way: int, b_step: int, a_room: Scratch,
) -> None:  # fmt: skip
    """An item is one block of one matrix, over one ``share`` of the depth. Columns of ``b`` are ``b_step`` apart."""
    item, column = item // blocks(columns, column_block), item % blocks(columns, column_block) * column_block
    item, first_row = item // blocks(rows, row_block), item % blocks(rows, row_block) * row_block
    batch, part = item // blocks(depth, share), item % blocks(depth, share)
    last_row, count = min(first_row + row_block, rows), min(column_block, columns - column)
    b_room, biased = advanced(a_room, packs_a * _LEFT_ROOM), given(bias) and part == 0
    target, initial = (
        advanced(out, out_batch[batch] + part * share_step + column),
        advanced(bias, bias_batch[batch] + column),
    )
    for k in range(part * share, min((part + 1) * share, depth), DEPTH_BLOCK):
        deep, mode = min(DEPTH_BLOCK, depth - k), ADD if k > part * share else SET_WITH_BIAS if biased else SET
        right, right_depth, panel = (
            advanced(b, b_batch[batch] + column * b_step),
            advanced(b_depth, k),
            panel_width(b) * b_step,
        )
        if b_way == _COPIED:
            pack_panels(b_room, right, right_depth, deep, count)
        elif b_way == _TRANSPOSED:
            pack_transposed(b_room, advanced(right, right_depth[0]), b_step, deep, count)
        if b_way == _COPIED or b_way == _TRANSPOSED:  # noqa: SIM109
            right, right_depth, panel = b_room, panel_depth, panel_width(b) * deep
        for row in range(first_row, last_row, _ROW_BLOCK):
            left, left_rows, left_depth = advanced(a, a_batch[batch]), advanced(a_rows, row), advanced(a_depth, k)
            height, into = min(_ROW_BLOCK, last_row - row), advanced(out_rows, row)
            if packs_a:
                pack_tiles(a_room, left, left_rows, left_depth, height, deep)
                left, left_rows, left_depth = a_room, packed_rows, packed_depth
            if b_way != _LANEWISE:
                coming = min(_ROW_BLOCK, last_row - row - height) if streams_a else 0
                multiply(
                    target, into, left, left_rows, left_depth, right, right_depth, panel, initial, mode, height, deep,
                    count, coming,
                )  # fmt: skip
                continue
            for at in range(0, count, 2 * lanes(out)):
                lanewise_tiles(
                    zeros(out, 2), advanced(target, at), into, advanced(left, column + at), left_rows, left_depth,
                    advanced(right, at), right_depth, advanced(initial, at), mode, height, deep, count - at, into, 0,
                )  # fmt: skip


class _Plan(NamedTuple):
    items: int
    parts: int  # into which the depth is cut
    room: int
    tables: list[Any]  # a long one is given by its shape and steps, and kept elsewhere only while it is in use
    numbers: tuple[int, ...]


def _blocks_for(
    rows: int, columns: int, width: int, matrices: int, threads: int, pack_b: int, pack_a: int
) -> tuple[int, int]:
    """The blocks with which the slowest thread ends soonest. The costs of packing are in rows' or columns' worth."""

    def time(block: tuple[int, int]) -> float:
        items = matrices * items_for(rows, block[0]) * items_for(columns, block[1])
        return (items_for(items, threads) + 0.08) * (block[0] + pack_b) * (block[1] + pack_a)  # a thread may be late

    fewest = items_for(columns, width * _MOST_COLUMN_BYTES // PANEL_BYTES)
    cuts = [
        (max(items_for(rounds * threads, matrices * across), items_for(rows, 32 * _ROW_BLOCK)), across)
        for across in {
            fewest,
            *(threads * items_for(fewest, threads) << more for more in range(3)),
            2 * fewest,
            8 * fewest,
        }
        for rounds in (1, 2, 3, 4, 8)
    ]
    sizes = (
        (TILE_ROWS * items_for(rows, down * TILE_ROWS), width * items_for(columns, across * width))
        for down, across in cuts
    )
    return min(sizes, key=time)


@functools.lru_cache(1024)
def _plan(
    shape: Shape, out: Shape, deep: Shape, a: Shape, b: Shape, bias: Shape, batch_dims: int, itemsize: int, b_way: int,
    threads: int,
) -> _Plan:  # fmt: skip
    """``shape`` is the result's and ``deep`` the depth's. The other tuples are steps, in elements."""
    batch, tall, columns = shape[:batch_dims], shape[batch_dims:-1], shape[-1]
    rows, depth, width, row_end = math.prod(tall), math.prod(deep), PANEL_BYTES // itemsize, len(shape) - 1
    # A small result of a long sum, such as a weight gradient, is shared out by depth and added up afterwards.
    # This alone affects rounding, so it must not depend on the threads.
    pieces = math.prod(batch) * items_for(rows, _ROW_BLOCK) * items_for(columns, 128)
    share = DEPTH_BLOCK * max(items_for(depth, DEPTH_BLOCK * max(_ENOUGH_ITEMS // pieces, 1)), 4)
    parts = items_for(depth, share)
    out = out if parts == 1 else dense_strides(shape)
    a_along_depth = any(step == 1 and size > 1 for size, step in zip(deep, a[row_end:]))
    packs_a = b_way != _LANEWISE and not a_along_depth and columns > width and rows > 1 and a[row_end - 1] == 1
    # The CPU does not follow six long rows at once, and few columns are too little work to hide the wait.
    streams_a = columns <= 8 * width and depth > 32 and _is_one_run(deep, a[row_end:])
    if b_way == _AS_IT_IS and b[-1] == 1 and columns > 2 * width and rows > 4 * TILE_ROWS:
        b_way = _COPIED
    costs = {_COPIED: 6, _TRANSPOSED: 12}.get(b_way, 2), 16 if packs_a else 4
    row_block, column_block = _blocks_for(rows, columns, width, math.prod(batch) * parts, threads, *costs)
    tables = [
        (batch, out[:batch_dims]), (tall, out[batch_dims:-1]),
        (batch, a[:batch_dims]), (tall, a[batch_dims:row_end]), (deep, a[row_end:]),
        (batch, b[:batch_dims]), (deep, b[batch_dims:-1]), (batch, bias[:batch_dims]),
        ((DEPTH_BLOCK,), (8,)), ((DEPTH_BLOCK,), (width,)),
    ]  # fmt: skip
    items = math.prod(batch) * parts * items_for(rows, row_block) * items_for(columns, column_block)
    room = packs_a * _LEFT_ROOM + (b_way in (_COPIED, _TRANSPOSED)) * min(DEPTH_BLOCK, depth) * column_block
    numbers = rows, depth, columns, row_block, column_block, share, math.prod(shape), packs_a, streams_a, b_way, b[-1]
    kept = [offsets(*each) if math.prod(each[0]) <= _MOST_KEPT else each for each in tables]
    return _Plan(items, parts, room, kept, numbers)


def panels(b: Array, batch_dims: int = 0) -> tuple[Array, Shape]:
    """Repack (batch..., depth..., columns) so that each panel is one run of memory.

    Returns it, and its steps. The last is that from one panel to the next, divided by their width.
    """
    width = PANEL_BYTES // b.itemsize
    whole, rest = divmod(b.shape[-1], width)
    narrow = width if whole else rest
    packed = buffers.empty((*b.shape[:batch_dims], whole + bool(rest), *b.shape[batch_dims:-1], narrow), b.dtype)
    by_panel = packed.transpose(*range(batch_dims), *range(batch_dims + 1, b.ndim), batch_dims, b.ndim)
    if whole:
        copy_into(by_panel[..., :whole, :], b[..., : whole * width].reshape(*b.shape[:-1], whole, width))
    if rest:
        copy_into(by_panel[..., whole, :rest], b[..., whole * width :])
    return packed, (*broadcast_steps(by_panel)[:-2], math.prod(b.shape[batch_dims:-1]))


@functools.lru_cache(1024)
def _is_one_run(shape: Shape, strides: Shape) -> bool:
    return all(size == 1 or step == wanted for size, step, wanted in zip(shape, strides, dense_strides(shape)))


def contract(out: Array, a: Array, b: Array, bias: Array | None, batch_dims: int) -> None:
    """``out[batch, rows, column] = sum of a[batch, rows, depth] * b[batch, depth, column] + bias[batch, column]``

    Batch, rows and depth may each be several dimensions. Columns must be adjacent in ``out`` and ``bias``; any other
    strides will do, and a batch dimension of an operand may be 1.
    """
    way = _AS_IT_IS
    if (
        batch_dims == 1
        and out.shape[-1] == 1 < len(out) == len(a) == len(b)
        and a.strides[0] == out.strides[0] == out.itemsize
    ):
        # One column for each of many neighbouring matrices: let the matrices be the columns.
        out, a, b = (
            out[..., 0].transpose(*range(1, out.ndim - 1), 0),
            a[0],
            b[..., 0].transpose(*range(1, b.ndim - 1), 0),
        )
        b = b if b.strides[-1] == b.itemsize else dense(b)
        bias, batch_dims, way = None if bias is None else bias[:, 0], 0, _LANEWISE
    deep, b_steps = b.shape[batch_dims:-1], broadcast_steps(b)
    if b_steps[-1] not in (0, 1) or (not b_steps[-1] and b.shape[-1] > 1):
        if _is_one_run(deep, b_steps[batch_dims:-1]):
            way = _TRANSPOSED
        else:
            b, b_steps = panels(b, batch_dims)
    _launch(out, a, b, bias, batch_dims, deep, b_steps, way)


def contract_panels(out: Array, a: Array, packed: Array, bias: Array | None) -> None:
    """``contract`` for matrices, of which the right one is what ``panels`` has made of it."""
    _, depth, width = packed.shape
    _launch(out, a, packed, bias, 0, (depth,), (width, depth), _AS_IT_IS)


def blocks_of(code: int, items: int, words: Sequence[int]) -> tuple[int, int, int, int] | None:
    """If each item of a launch finishes a block of one matrix: the rows and columns of that, and those of a block."""
    if code not in _product.addresses.values():
        return None
    rows, _, columns, down, across = words[_product.kinds.index("int") :][:5]
    return (rows, columns, down, across) if items == items_for(rows, down) * items_for(columns, across) else None


def _launch(
    out: Array, a: Array, b: Array, bias: Array | None, batch_dims: int, deep: Shape, b_steps: Shape, way: int
) -> None:
    bias_steps = b_steps if bias is None else broadcast_steps(bias)
    plan = _plan(
        out.shape,
        steps(out),
        deep,
        broadcast_steps(a),
        b_steps,
        bias_steps,
        batch_dims,
        out.itemsize,
        way,
        get_num_threads(),
    )
    target = out if plan.parts == 1 else buffers.empty((plan.parts, *out.shape), out.dtype)
    tables = [offsets(*each) if type(each) is tuple else each for each in plan.tables]
    _product(plan.items, target, a, b, bias, *tables, _PACKED_ROWS, *plan.numbers, scratch=plan.room)
    if plan.parts > 1:
        add_up(out, target)


def is_better_turned(a: Array, b: Array) -> bool:
    rows, columns = a.shape[-2], b.shape[-1]
    return _cost(columns, rows, a.strides[-2], a.itemsize) < 0.75 * _cost(rows, columns, b.strides[-1], a.itemsize)


def prepared_matmul(a: Array, b: Array, bias: Array | None) -> Callable[..., Array] | None:
    """``matmul`` for all operands with the layouts of these, if that is one launch on two matrices as they lie."""
    is_plain = a.ndim == b.ndim == 2 and min(b.shape) > 1 and b.itemsize in b.strides
    if not is_plain or is_better_turned(a, b) or not (bias is None or bias.flags.c_contiguous):
        return None
    shape, dtype, b_steps = (len(a), b.shape[1]), a.dtype, broadcast_steps(b)
    way = _AS_IT_IS if b_steps[1] == 1 else _TRANSPOSED
    layouts = shape, dense_strides(shape), b.shape[:1], broadcast_steps(a), b_steps, ()
    plan = _plan(*layouts, 0, a.itemsize, way, get_num_threads())
    if plan.parts > 1 or any(type(each) is tuple for each in plan.tables):
        return None
    code, room = _product.address(a.itemsize), plan.room * a.itemsize
    rest = _product.pack(a, a, b, bias, *plan.tables, _PACKED_ROWS, *plan.numbers)[_OPERANDS.size :]

    def launch(a: Array, b: Array, bias: Array | None) -> Array:
        """It refers to the plan, and so keeps alive the tables that ``rest`` points to."""
        out, bias_at = buffers.empty(shape, dtype), NULL_AT if bias is None else id(bias) + DATA_AT
        run(code, plan.items, _OPERANDS.pack(id(out) + DATA_AT, id(a) + DATA_AT, id(b) + DATA_AT, bias_at) + rest, room)
        return out

    return launch


def matmul(a: Array, b: Array, bias: Array | None) -> Array:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if max(a.ndim, b.ndim) > 2 else ()
    rows, columns = a.shape[-2], b.shape[-1]
    if is_better_turned(a, b):
        result = dense(matmul(b.mT, a.mT, None).mT)
        return result if bias is None else np.add(result, bias, out=result)
    out = buffers.empty((*batch, rows, columns), a.dtype)
    bias = None if bias is None else dense(bias)
    if batch:
        a, b, bias = (x if x is None else x[(None,) * (out.ndim - x.ndim)] for x in (a, b, bias))
    contract(out, a, b, bias, len(batch))
    return out


@functools.lru_cache(1024)
def _cost(rows: int, columns: int, column_stride: int, itemsize: int) -> float:
    """Roughly the cycles for each step of depth, to choose between ``a @ b`` and the transpose of ``b.T @ a.T``."""
    products = TILE_ROWS * items_for(rows, TILE_ROWS) * items_for(columns * itemsize, VECTOR_BYTES)
    return products + columns * (0.25 if column_stride == itemsize else 1)

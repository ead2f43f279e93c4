"""One register-tiled kernel for every product: matmul, and convolution in all three directions.

It reads the left operand through tables of offsets, so the windows of an image are never copied out. Only the
right operand is repacked, into panels as wide as a tile.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._backend import Array
from . import buffers
from .compiler import Floats, Int64s
from .copying import blocks, copy_into, dense, items_for, offsets, steps
from .frontend import inline
from .pool import parallel
from .simd import advanced, fma, given, lanes, load, store, zeros
from .target import REGISTERS, VECTOR_BYTES

TILE_ROWS = 6
WIDEST = REGISTERS // 8  # vectors in a row of the tile: six rows of sums, and one of the right operand, must fit
_DEPTH_BLOCK = 256  # this much of a panel stays in cache; summing block by block also keeps float32 accurate
_ROW_BLOCK = 16 * TILE_ROWS
_ENOUGH_ITEMS = 32


@inline
def six_rows(
    initial: Any,
    a: Floats,
    a_rows: Int64s,
    rows: int,
    a_depth: Int64s,
    b: Floats,
    b_depth: Int64s,
    depth: int,
    count: int,
) -> tuple[Any, ...]:
    """The register tile: ``initial + a @ b``, for ``count`` columns. With fewer than six rows, the last repeats."""
    last = rows - 1
    a0, a1 = advanced(a, a_rows[0]), advanced(a, a_rows[min(1, last)])
    a2, a3 = advanced(a, a_rows[min(2, last)]), advanced(a, a_rows[min(3, last)])
    a4, a5 = advanced(a, a_rows[min(4, last)]), advanced(a, a_rows[min(5, last)])
    s0 = s1 = s2 = s3 = s4 = s5 = initial
    for k in range(depth):
        at, right = a_depth[k], load(b, b_depth[k], count, initial)
        s0, s1, s2 = fma(a0[at], right, s0), fma(a1[at], right, s1), fma(a2[at], right, s2)
        s3, s4, s5 = fma(a3[at], right, s3), fma(a4[at], right, s4), fma(a5[at], right, s5)
    return s0, s1, s2, s3, s4, s5


@inline
def _finish(out: Floats, at: int, count: int, sums: Any, first: bool) -> None:
    store(out, at, count, sums if first else sums + load(out, at, count, sums))


@inline
def _tiles(
    zero: Any,
    out: Floats,
    out_rows: Int64s,
    a: Floats,
    a_rows: Int64s,
    a_depth: Int64s,
    b: Floats,
    b_depth: Int64s,
    bias: Floats,
    biased: bool,
    rows: int,
    depth: int,
    count: int,
) -> None:
    """``out = a @ b + bias`` for one panel of ``count`` columns, which a vector like ``zero`` spans."""
    for start in range(0, depth, _DEPTH_BLOCK):
        first = start == 0
        initial = load(bias, 0, count, zero) if biased and first else zero
        for row in range(0, rows, TILE_ROWS):
            s0, s1, s2, s3, s4, s5 = six_rows(
                initial, a, advanced(a_rows, row), rows - row, advanced(a_depth, start),
                b, advanced(b_depth, start), min(_DEPTH_BLOCK, depth - start), count,
            )  # fmt: skip
            _finish(out, out_rows[row], count, s0, first)
            if row + 1 < rows:
                _finish(out, out_rows[row + 1], count, s1, first)
            if row + 2 < rows:
                _finish(out, out_rows[row + 2], count, s2, first)
            if row + 3 < rows:
                _finish(out, out_rows[row + 3], count, s3, first)
            if row + 4 < rows:
                _finish(out, out_rows[row + 4], count, s4, first)
            if row + 5 < rows:
                _finish(out, out_rows[row + 5], count, s5, first)


@inline
def _lanewise(
    out: Floats,
    out_rows: Int64s,
    a: Floats,
    a_rows: Int64s,
    a_depth: Int64s,
    b: Floats,
    b_depth: Int64s,
    bias: Floats,
    biased: bool,
    rows: int,
    depth: int,
    count: int,
) -> None:
    """Like ``_tiles``, but each column has its own left operand, next to its neighbour's: depthwise convolution."""
    for start in range(0, depth, _DEPTH_BLOCK):
        for row in range(rows):
            for column in range(0, count, lanes(out)):
                left = count - column
                sums = load(bias, column, left) if biased and start == 0 else zeros(out)
                for k in range(start, min(start + _DEPTH_BLOCK, depth)):
                    sums = fma(
                        load(a, a_rows[row] + a_depth[k] + column, left), load(b, b_depth[k] + column, left), sums
                    )
                _finish(out, out_rows[row] + column, left, sums, start == 0)


@parallel
def _product(
    item: int,
    out: Floats,
    out_batch: Int64s,
    out_rows: Int64s,
    a: Floats,
    a_batch: Int64s,
    a_rows: Int64s,
    a_depth: Int64s,
    b: Floats,
    b_batch: Int64s,
    b_depth: Int64s,
    b_panel: int,
    bias: Floats,
    bias_batch: Int64s,
    rows: int,
    depth: int,
    columns: int,
    width: int,
    row_block: int,
    share: int,
    share_step: int,
    lanewise: int,
) -> None:
    """An item is one panel of one block of rows, over one ``share`` of the depth, of one matrix."""
    item, panel = item // blocks(columns, width), item % blocks(columns, width)
    item, row = item // blocks(rows, row_block), item % blocks(rows, row_block) * row_block
    batch, part = item // blocks(depth, share), item % blocks(depth, share)
    column, k = panel * width, part * share
    args = (
        advanced(out, out_batch[batch] + part * share_step + column), advanced(out_rows, row),
        advanced(a, a_batch[batch] + lanewise * column), advanced(a_rows, row), advanced(a_depth, k),
        advanced(b, b_batch[batch] + panel * b_panel), advanced(b_depth, k),
        advanced(bias, bias_batch[batch] + column), given(bias) and part == 0,
        min(row_block, rows - row), min(share, depth - k), min(width, columns - column),
    )  # fmt: skip
    if lanewise:
        _lanewise(*args)
    elif args[-1] <= lanes(out):
        _tiles(zeros(out), *args)
    elif WIDEST == 2 or args[-1] <= 2 * lanes(out):
        _tiles(zeros(out, 2), *args)
    else:
        _tiles(zeros(out, WIDEST), *args)


def _tables(x: Array, *ends: int) -> list[np.ndarray]:
    """One table of offsets for each group of dimensions, which stop at ``ends``."""
    strides = steps(x)
    return [offsets(x.shape[start:end], strides[start:end]) for start, end in zip((0, *ends), ends)]


def _panels(b: Array, batch_dims: int, width: int) -> tuple[Array, int]:
    """Repack (batch..., depth..., columns) so that each panel is one run of memory. Returns the first, and the step."""
    whole, rest = divmod(b.shape[-1], width)
    packed = buffers.empty((*b.shape[:batch_dims], whole + bool(rest), *b.shape[batch_dims:-1], width), b.dtype)
    by_panel = packed.transpose(*range(batch_dims), *range(batch_dims + 1, b.ndim), batch_dims, b.ndim)
    if whole:
        copy_into(by_panel[..., :whole, :], b[..., : whole * width].reshape(*b.shape[:-1], whole, width))
    if rest:
        copy_into(by_panel[..., whole, :rest], b[..., whole * width :])
    return by_panel[..., 0, :], steps(packed)[batch_dims]


def contract(out: Array, a: Array, b: Array, bias: Array | None, batch_dims: int) -> None:
    """``out[batch, rows, column] = sum of a[batch, rows, depth] * b[batch, depth, column] + bias[batch, column]``

    Batch, rows and depth may each be several dimensions. Columns must be adjacent in ``out`` and ``bias``; any other
    strides will do, and a batch dimension of ``b`` may be 1.
    """
    lanewise = batch_dims == 1 and out.shape[-1] == 1 < len(out) and a.strides[0] == out.strides[0] == out.itemsize
    if lanewise:  # one column for each of many neighbouring matrices: let the matrices be the columns
        out, a, b = np.moveaxis(out[..., 0], 0, -1), a[0], np.moveaxis(b[..., 0], 0, -1)
        bias, batch_dims = None if bias is None else bias[:, 0], 0
    batch, row_end, columns = out.shape[:batch_dims], out.ndim - 1, out.shape[-1]
    rows, depth = math.prod(out.shape[batch_dims:-1]), math.prod(a.shape[row_end:])
    width = panel_step = WIDEST * VECTOR_BYTES // out.itemsize
    adjacent = columns == 1 or b.strides[-1] == b.itemsize
    if not adjacent or (columns > width and rows > 4 * TILE_ROWS and not lanewise):
        b, panel_step = _panels(b, batch_dims, min(width, columns))
    row_block = TILE_ROWS * items_for(rows, TILE_ROWS * items_for(rows, _ROW_BLOCK))
    items = math.prod(batch) * items_for(rows, row_block) * items_for(columns, width)
    # A small result of a long sum, such as a weight gradient, is shared out by depth and added up afterwards.
    share = _DEPTH_BLOCK * max(items_for(depth, _DEPTH_BLOCK * max(_ENOUGH_ITEMS // items, 1)), 4)
    parts = items_for(depth, share)
    target = out if parts == 1 else buffers.empty((parts, *out.shape), out.dtype)
    first = target if parts == 1 else target[0]
    if b.shape[:batch_dims] != batch:
        b = np.broadcast_to(b, batch + b.shape[batch_dims:])
    b_batch, b_depth = _tables(b, batch_dims, b.ndim - 1)
    _product(
        items * parts,
        first, *_tables(first, batch_dims, row_end),
        a, *_tables(a, batch_dims, row_end, a.ndim),
        b, b_batch, b_depth, panel_step,
        bias, b_batch if bias is None else _tables(bias, batch_dims)[0],
        rows, depth, columns, width, row_block, share, out.size, lanewise,
    )  # fmt: skip
    if parts > 1:
        np.add.reduce(target, 0, out=out)


def matmul(a: Array, b: Array, bias: Array | None) -> Array:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if max(a.ndim, b.ndim) > 2 else ()
    if _cost(b.mT, a.mT) < 0.75 * _cost(a, b):
        result = dense(matmul(b.mT, a.mT, None).mT)
        return result if bias is None else np.add(result, bias, out=result)
    out = buffers.empty((*batch, a.shape[-2], b.shape[-1]), a.dtype)
    bias = None if bias is None else dense(bias)
    if batch:
        a, b = np.broadcast_to(a, batch + a.shape[-2:]), b[(None,) * (out.ndim - b.ndim)]
        bias = None if bias is None else np.broadcast_to(bias, batch + bias.shape)
    contract(out, a, b, bias, len(batch))
    return out


def _cost(a: Array, b: Array) -> float:
    """Roughly the cycles for each step of depth, to choose between ``a @ b`` and the transpose of ``b.T @ a.T``."""
    rows, columns = a.shape[-2], b.shape[-1]
    products = TILE_ROWS * items_for(rows, TILE_ROWS) * items_for(columns * b.itemsize, VECTOR_BYTES)
    return products + columns * (0.25 if b.strides[-1] == b.itemsize else 1)

"""The register tile that every product is made of, and the packing of its operands.

The left operand is read through tables of offsets, so the windows of an image are never copied out. The right one is
read in panels as wide as a tile.
"""

from __future__ import annotations

from typing import Any

from .compiler import Floats, Int64s
from .copying import blocks
from .frontend import inline, subroutine
from .simd import advanced, eight_zeros, fma, lanes, load, prefetch, store, transpose_tile, zeros
from .target import REGISTERS, VECTOR_BYTES

TILE_ROWS = 6
WIDEST = REGISTERS // 8  # vectors in a row of the tile: six rows of sums, and one of the right operand, must fit
PANEL_BYTES = WIDEST * VECTOR_BYTES
DEPTH_BLOCK = 256  # this much of a panel stays in cache; summing block by block also keeps float32 accurate
PACKED_TILE = 8 * (DEPTH_BLOCK + 2)  # elements; the two spare steps spread tiles over the cache's sets
_AHEAD, _PANEL_FLOATS = 6, PANEL_BYTES // 4
ADD, SET, SET_WITH_BIAS = range(3)  # what a product does to its output


@inline
def panel_width(x: Floats) -> int:
    return WIDEST * lanes(x)


@inline
def _six_starts(a: Floats, a_rows: Int64s, rows: int) -> tuple[Any, ...]:
    """With fewer than six rows, the last repeats."""
    last = rows - 1
    return (
        advanced(a, a_rows[0]), advanced(a, a_rows[min(1, last)]), advanced(a, a_rows[min(2, last)]),
        advanced(a, a_rows[min(3, last)]), advanced(a, a_rows[min(4, last)]), advanced(a, a_rows[min(5, last)]),
    )  # fmt: skip


@inline
def _add_products(sums: Any, starts: Any, at: int, right: Any) -> tuple[Any, ...]:
    return (
        fma(starts[0][at], right, sums[0]), fma(starts[1][at], right, sums[1]), fma(starts[2][at], right, sums[2]),
        fma(starts[3][at], right, sums[3]), fma(starts[4][at], right, sums[4]), fma(starts[5][at], right, sums[5]),
    )  # fmt: skip


@inline
def six_rows(
    initial: Any, a: Floats, a_rows: Int64s, rows: int, a_depth: Int64s, b: Floats, b_depth: Int64s, depth: int,
    count: int,
) -> tuple[Any, ...]:  # fmt: skip
    """The register tile: ``initial + a @ b``, for ``count`` columns."""
    starts, sums = _six_starts(a, a_rows, rows), (initial, initial, initial, initial, initial, initial)
    unrolled = depth & -4 if count >= panel_width(a) else 0  # a whole panel needs no test of the count in the loop
    for first in range(0, unrolled, 4):
        for k in range(first, first + 4):
            sums = _add_products(sums, starts, a_depth[k], load(b, b_depth[k], panel_width(a), initial))
    for k in range(unrolled, depth):
        sums = _add_products(sums, starts, a_depth[k], load(b, b_depth[k], count, initial))
    return sums


@inline
def _six_lanewise(
    initial: Any, a: Floats, a_rows: Int64s, rows: int, a_depth: Int64s, b: Floats, b_depth: Int64s, depth: int,
    count: int,
) -> tuple[Any, ...]:  # fmt: skip
    """Like ``six_rows``, but each column has its own left operand, next to its neighbour's: depthwise convolution."""
    a0, a1, a2, a3, a4, a5 = _six_starts(a, a_rows, rows)
    s0 = s1 = s2 = s3 = s4 = s5 = initial
    for k in range(depth):
        at, right = a_depth[k], load(b, b_depth[k], count, initial)
        s0, s1 = fma(load(a0, at, count, right), right, s0), fma(load(a1, at, count, right), right, s1)
        s2, s3 = fma(load(a2, at, count, right), right, s2), fma(load(a3, at, count, right), right, s3)
        s4, s5 = fma(load(a4, at, count, right), right, s4), fma(load(a5, at, count, right), right, s5)
    return s0, s1, s2, s3, s4, s5


@inline
def _finish(out: Floats, at: int, count: int, sums: Any, fresh: bool) -> None:
    store(out, at, count, sums if fresh else sums + load(out, at, count, sums))


@inline
def _read_ahead(x: Floats, at: int, count: int) -> None:
    """The CPU's own prefetcher does not follow short runs that are far apart."""
    for start in range(0, count, 32):
        prefetch(x, at + start, min(count - start, 32))


def _tiled(tile: Any) -> Any:
    @inline
    def tiles(
        zero: Any, out: Floats, out_rows: Int64s, a: Floats, a_rows: Int64s, a_depth: Int64s, b: Floats,
        b_depth: Int64s, bias: Floats, mode: int, rows: int, depth: int, count: int, coming: Int64s, fetched: int,
    ) -> None:  # fmt: skip
        each = blocks(fetched, max(blocks(rows, TILE_ROWS), 1))
        for start in range(0, depth, DEPTH_BLOCK):
            fresh = start == 0 and mode != ADD
            initial = load(bias, 0, count, zero) if fresh and mode == SET_WITH_BIAS else zero
            for row in range(0, rows, TILE_ROWS):
                for later in range(TILE_ROWS):  # they arrive while the sums are made
                    prefetch(out, out_rows[min(row + later, rows - 1)], _PANEL_FLOATS)
                for later in range(row // TILE_ROWS * each, min(row // TILE_ROWS * each + each, fetched)):
                    _read_ahead(a, coming[later] + a_depth[0], depth)
                s0, s1, s2, s3, s4, s5 = tile(
                    initial, a, advanced(a_rows, row), rows - row, advanced(a_depth, start),
                    b, advanced(b_depth, start), min(DEPTH_BLOCK, depth - start), count,
                )  # fmt: skip
                _finish(out, out_rows[row], count, s0, fresh)
                if row + 1 < rows:
                    _finish(out, out_rows[row + 1], count, s1, fresh)
                if row + 2 < rows:
                    _finish(out, out_rows[row + 2], count, s2, fresh)
                if row + 3 < rows:
                    _finish(out, out_rows[row + 3], count, s3, fresh)
                if row + 4 < rows:
                    _finish(out, out_rows[row + 4], count, s4, fresh)
                if row + 5 < rows:
                    _finish(out, out_rows[row + 5], count, s5, fresh)

    return tiles


_tiles, lanewise_tiles = _tiled(six_rows), _tiled(_six_lanewise)


@subroutine
def multiply(
    out: Floats, out_rows: Int64s, a: Floats, a_rows: Int64s, a_depth: Int64s, b: Floats, b_depth: Int64s,
    b_panel: int, bias: Floats, mode: int, rows: int, depth: int, columns: int, coming: int = 0,
) -> None:  # fmt: skip
    """Set or add to ``out`` the product of ``a`` and ``b``, whose panels are ``b_panel`` elements apart.

    The next ``coming`` rows of ``a``, which must each be one run of memory, are fetched meanwhile, a few in each tile.
    """
    share = blocks(coming, max(blocks(columns, panel_width(out)), 1))
    for column in range(0, columns, panel_width(out)):
        count, first = min(columns - column, panel_width(out)), min(column // panel_width(out) * share, coming)
        args = (
            advanced(out, column), out_rows, a, a_rows, a_depth, advanced(b, column // panel_width(out) * b_panel),
            b_depth, advanced(bias, column), mode, rows, depth, count, advanced(a_rows, rows + first),
            min(share, coming - first),
        )  # fmt: skip
        if count <= lanes(out):
            _tiles(zeros(out), *args)
        elif WIDEST == 2 or count <= 2 * lanes(out):
            _tiles(zeros(out, 2), *args)
        else:
            _tiles(zeros(out, WIDEST), *args)


@inline
def pack_panels(room: Floats, b: Floats, b_depth: Int64s, depth: int, columns: int) -> None:
    """Copy a matrix whose columns are adjacent into (panel, depth, column)."""
    width, zero = panel_width(b), zeros(b, WIDEST)
    for k in range(depth):
        _read_ahead(b, b_depth[min(k + _AHEAD, depth - 1)], columns)
        for column in range(0, columns, width):
            store(room, column * depth + k * width, width, load(b, b_depth[k] + column, columns - column, zero))


@subroutine
def pack_transposed(room: Floats, b: Floats, column_step: int, depth: int, columns: int) -> None:
    """Like ``pack_panels``, for a matrix that is contiguous along its depth."""
    width = panel_width(b)
    for column in range(0, columns, lanes(b)):
        place = column // width * width * depth + column % width
        for k in range(0, depth, lanes(b)):
            source = column * column_step + k
            transpose_tile(room, place + k * width, width, depth - k, b, source, column_step, columns - column)


@inline
def pack_tiles(room: Floats, a: Floats, a_rows: Int64s, a_depth: Int64s, rows: int, depth: int) -> None:
    """Copy a left operand whose rows are mostly adjacent into (tile, depth, 8), of which six are used."""
    scattered = 0  # a bit for each tile whose rows are not adjacent
    for row in range(rows):
        scattered |= (a_rows[row] != a_rows[row - row % TILE_ROWS] + row % TILE_ROWS) << row // TILE_ROWS
    for k in range(depth):
        source = advanced(a, a_depth[k])
        _read_ahead(a, a_depth[min(k + _AHEAD, depth - 1)] + a_rows[0], rows)
        for tile in range(blocks(rows, TILE_ROWS)):
            row, at = tile * TILE_ROWS, tile * PACKED_TILE + 8 * k
            if scattered >> tile & 1:
                for i in range(min(TILE_ROWS, rows - row)):
                    room[at + i] = source[a_rows[row + i]]
            else:
                store(room, at, 8, load(source, a_rows[row], min(TILE_ROWS, rows - row), eight_zeros(a)))

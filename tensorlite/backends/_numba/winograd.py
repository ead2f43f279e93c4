"""3 by 3 convolution with a quarter of the multiplications, in all three directions.

Each is 36 matrix products between transformed operands, done in blocks that stay in cache::

                   rows             depth            columns
    forward        tiles            input channels   output channels
    weight grad    input channels   tiles            output channels

The input gradient is the forward pass with flipped filters. A block that only one item needs is transformed by that
item, and never reaches main memory. Shared blocks are transformed first.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ..._shapes import Shape
from .._backend import Array
from .._kernels import Window
from . import buffers
from .compiler import Floats, Int64s, Scratch
from .copying import add_up, blocks, channels_last, channels_second, dense, items_for
from .frontend import inline
from .pool import parallel
from .simd import advanced, lanes, load, store, zeros
from .target import VECTOR_BYTES
from .threads import get_num_threads
from .tiles import TILE_ROWS, WIDEST, six_rows
from .winograd_checks import doubtful_places, has_unsuitable_filter, is_hopeless, new_list, seems_whole, sum_directly
from .winograd_tiles import FILTER, HALF, INPUT, OUTPUT, POINTS, restore, tiling, transform

_LANES = VECTOR_BYTES // 4
_LEAST_CHANNELS = 6
_LEAST_SHARE = 128  # the tiles that make a part of a long sum worth restoring

_TILES, _CHANNELS, _BLOCK_TILES, _BLOCK_CHANNELS, _POINT_STEP, _SIZE, _ACROSS, _COUNT = range(8)


def _cut(tiles: int, channels: int, block_tiles: int, block_channels: int, width: int) -> Array:
    """How a matrix of tiles by channels is cut into blocks, and the layout of a transformed one."""
    point_step = (items_for(block_tiles * width, 16) | 1) * 16  # an odd number of cache lines spreads the points out
    size, across = items_for(block_channels, width) * POINTS * point_step, items_for(channels, block_channels)
    count = across * items_for(tiles, block_tiles)
    return np.array([tiles, channels, block_tiles, block_channels, point_step, size, across, count], np.int64)


@inline
def _extent(cut: Int64s, down: int, across: int) -> tuple[int, int, int, int]:
    """A block's first tile and their number, and its first channel and their number."""
    tile, channel = down * cut[_BLOCK_TILES], across * cut[_BLOCK_CHANNELS]
    return (
        tile,
        min(cut[_BLOCK_TILES], cut[_TILES] - tile),
        channel,
        min(cut[_BLOCK_CHANNELS], cut[_CHANNELS] - channel),
    )


@inline
def _block(
    x: Floats, tiles: Int64s, cut: Int64s, ready: int, down: int, across: int, width: int, half: Floats, room: Floats
) -> Floats:
    if ready:
        return advanced(x, (down * cut[_ACROSS] + across) * cut[_SIZE])
    transform(room, cut[_POINT_STEP], width, half, x, tiles, *_extent(cut, down, across))
    return room


@inline
def _multiply(
    zero: Any, width: int, sums: Floats, sums_step: int, first: bool, a: Floats, a_step: int, a_rows: Int64s,
    a_depth: Int64s, b: Floats, b_step: int, b_depth: Int64s, rows: int, depth: int, columns: int,
) -> None:  # fmt: skip
    for point in range(POINTS):
        left = advanced(a, point * a_step)
        for plane in range(point, blocks(columns, width) * POINTS, POINTS):
            right = advanced(b, plane * b_step)
            for row in range(0, rows, TILE_ROWS):
                values = six_rows(zero, left, advanced(a_rows, row), TILE_ROWS, a_depth, right, b_depth, depth, width)
                for number in range(TILE_ROWS):
                    at = plane * sums_step + (row + number) * width
                    store(sums, at, width, values[number] if first else values[number] + load(sums, at, width, zero))


@parallel
def _products(
    item: int,
    out: Floats, out_tiles: Int64s, out_cut: Int64s, bias: Floats, doubts: Int64s, limits: Floats,
    a: Floats, a_tiles: Int64s, a_cut: Int64s, a_ready: int, a_rows: Int64s, a_depth: Int64s,
    b: Floats, b_tiles: Int64s, b_cut: Int64s, b_ready: int, b_depth: Int64s,
    width: int, transposed: int, parts: int, share: int, part_step: int, preparing: int, half: Scratch,
) -> None:  # fmt: skip
    """An item is one block of the result, over one ``share`` of the depth's blocks.

    When ``preparing``, it instead transforms one block of ``b`` into ``out``. One kernel for both compiles once.
    """
    if preparing:
        down, across = item // b_cut[_ACROSS], item % b_cut[_ACROSS]
        _block(b, b_tiles, b_cut, 0, down, across, width, half, advanced(out, item * b_cut[_SIZE]))
        return
    if is_hopeless(doubts):
        return
    sums = advanced(half, HALF)
    a_room = advanced(sums, out_cut[_SIZE])
    b_room = advanced(a_room, a_cut[_SIZE])
    down, across, part = item // parts // out_cut[_ACROSS], item // parts % out_cut[_ACROSS], item % parts
    row, rows, column, columns = _extent(out_cut, down, across)
    for deep in range(part * share, min((part + 1) * share, blocks(b_cut[_TILES], b_cut[_BLOCK_TILES]))):
        left = _block(
            a, a_tiles, a_cut, a_ready, deep if transposed else down, down if transposed else deep, width, half, a_room
        )
        right = _block(b, b_tiles, b_cut, b_ready, deep, across, width, half, b_room)
        args = (
            sums, out_cut[_POINT_STEP], deep == part * share, left, a_cut[_POINT_STEP], a_rows, a_depth,
            right, b_cut[_POINT_STEP], b_depth, rows, _extent(b_cut, deep, across)[1], columns,
        )  # fmt: skip
        if WIDEST == 2 or width == 2 * lanes(out):
            _multiply(zeros(out, 2), 2 * lanes(out), *args)
        else:
            _multiply(zeros(out, WIDEST), WIDEST * lanes(out), *args)
    target = advanced(out, part * part_step)
    extent = row, rows, column, columns
    restore(out_tiles, sums, out_cut[_POINT_STEP], width, half, a_room, target, *extent, bias, doubts, limits)


def _even(total: int, most: int, grain: int) -> int:
    """The size, a multiple of ``grain``, of the fewest equal blocks of at most about ``most``."""
    return grain * items_for(total, grain * items_for(total, most))


@functools.lru_cache(256)
def _plan(rows: int, depth: int, columns: int, transposed: bool) -> tuple[Any, ...]:
    """The blocks of both operands and of the result, the width of a panel, and the register tile's tables."""
    width = _LANES * (WIDEST if -columns % (WIDEST * _LANES) < 2 * _LANES else 2)
    most_depth = 64
    if not transposed:  # blocks span the smaller side, so that the larger operand is not shared
        most_rows, most_columns = (24, 256) if rows > columns else (144, max(32, width))
    elif max(rows, columns) <= 128 and depth >= 256:  # nothing is shared, and threads divide the depth
        most_rows, most_columns, most_depth = 144, 128, 32  # all three blocks are in use at once, and share the cache
    elif depth <= 256:  # the operands are small, and a narrow block of the result stays in cache
        most_rows, most_columns = 48 if depth <= 64 else 264, width
    else:
        most_rows, most_columns = 144, max(64 if rows <= 64 else 32, width)
    down, across = _even(rows, most_rows, TILE_ROWS), _even(columns, most_columns, width)
    deep = _even(depth, most_depth, 1 if transposed else width)
    a = _cut(depth, rows, deep, down, width) if transposed else _cut(rows, depth, down, deep, width)
    panel, lane = np.divmod(np.arange(a[_BLOCK_CHANNELS]), width)
    tables = [np.arange(a[_BLOCK_TILES]) * width, panel * POINTS * a[_POINT_STEP] + lane]
    b, out = _cut(depth, columns, deep, across, width), _cut(rows, columns, down, across, width)
    return a, b, out, width, *(tables[::-1] if transposed else tables), np.arange(deep) * width


def _filled(count: int, vectors: int = 1) -> int:
    """A part of a vector costs as much as all of it."""
    return items_for(count, vectors * _LANES) * vectors * _LANES


def _cost(batch: int, outputs: Shape, channels: int, columns: int) -> float:
    """Roughly, in multiplications: the products, and the transforms of the images and of the filters."""
    tiles = batch * math.prod(items_for(size, OUTPUT) for size in outputs)
    products = (POINTS * max(tiles, TILE_ROWS) + 150) * channels * _filled(columns, 2)
    return products + 300 * tiles * (_filled(channels) + _filled(columns)) if channels >= _LEAST_CHANNELS else math.inf


def _contract(
    a: Array, before: Shape, b: Array, bias: Array | None, outputs: Shape, transposed: bool, workspace: int
) -> Any:
    """Convolve the image ``a`` with the filters ``b``, or if ``transposed`` with the output's gradient ``b``.

    It declines if the direct engine would be faster, if the workspace is too small, or if its error could show.
    """
    tiles, channels, columns = len(a) * math.prod(items_for(size, OUTPUT) for size in outputs), a.shape[1], b.shape[1]
    direct = 9 * len(a) * math.prod(outputs) * channels * max(_filled(columns), 1.5 * _LANES)
    if _cost(len(a), outputs, channels, columns) > 0.8 * direct:
        return NotImplemented
    rows, depth = (channels, tiles) if transposed else (tiles, channels)
    a_cut, b_cut, out_cut, width, a_rows, a_depth, b_depth = _plan(rows, depth, columns, transposed)
    a_shared, b_shared = out_cut[_ACROSS] > 1, out_cut[_COUNT] > out_cut[_ACROSS]
    share = depth_blocks = items_for(depth, b_cut[_BLOCK_TILES])
    if transposed:  # a small result of a long sum is shared out by depth, and added up afterwards
        share = max(items_for(depth_blocks, items_for(16, out_cut[_COUNT])), _LEAST_SHARE // b_cut[_BLOCK_TILES])
    parts = items_for(depth_blocks, share)
    room = HALF + out_cut[_SIZE] + max(a_cut[_SIZE] + b_cut[_SIZE], out_cut[_SIZE] // 4)  # restoring reuses the last
    shape = (columns, channels, 3, 3) if transposed else (len(a), *outputs, columns)
    shared = a_shared * a_cut[_COUNT] * a_cut[_SIZE] + b_shared * b_cut[_COUNT] * b_cut[_SIZE]
    if (shared + room * get_num_threads() + a.size + b.size + parts * math.prod(shape)) * a.itemsize > workspace:
        return NotImplemented

    a, b = channels_last(a), channels_last(b) if transposed else b.transpose(0, 2, 3, 1)
    if (seems_whole(a) and seems_whole(b)) if transposed else has_unsuitable_filter(b):
        return NotImplemented
    a_tiles, b_tiles = tiling(a, INPUT, outputs, before), tiling(b, OUTPUT if transposed else FILTER, outputs)

    def prepared(x: Array, tiles: Array, cut: Array) -> Array:
        ready = buffers.empty((int(cut[_COUNT] * cut[_SIZE]),), x.dtype)
        unused = *[None] * 8, 0, None, None
        _products(cut[_COUNT], ready, *unused, x, tiles, cut, 0, None, width, 0, 0, 0, 0, 1, scratch=room)
        return ready

    result = buffers.empty((int(parts), *shape), a.dtype)
    doubts = new_list(result.size)
    out = result[0].transpose(1, 2, 3, 0) if transposed else result[0]
    _products(
        out_cut[_COUNT] * parts, out, tiling(out, FILTER if transposed else OUTPUT, outputs), out_cut, bias, *doubts,
        prepared(a, a_tiles, a_cut) if a_shared else a, a_tiles, a_cut, int(a_shared), a_rows, a_depth,
        prepared(b, b_tiles, b_cut) if b_shared else b, b_tiles, b_cut, int(b_shared), b_depth,
        width, transposed, parts, share, out.size, 0, scratch=room,
    )  # fmt: skip
    total = add_up(buffers.empty(shape, a.dtype), result) if parts > 1 else result[0]
    if (places := doubtful_places(total, parts, transposed, *doubts)) is None:
        return NotImplemented
    if len(places) and transposed:  # the same sum, with the images and the channels in each other's roles
        sum_directly(total.transpose(1, 2, 3, 0), places, a.swapaxes(0, 3), b, None, before)
    elif len(places):
        sum_directly(total, places, a, b, bias, before)
    return total if transposed else channels_second(total)


def conv_piece(x: Array, weight: Array, bias: Array | None, window: Window, groups: int, *, workspace: int) -> Any:
    bias = None if bias is None else dense(bias)
    return _contract(x, window.before, weight.swapaxes(0, 1), bias, window.output(x.shape[2:]), False, workspace)


def conv_input_grad_piece(
    grad: Array, weight: Array, image: Shape, window: Window, groups: int, *, workspace: int
) -> Any:
    before = tuple(2 - pad for pad in window.before)
    return _contract(grad, before, weight[..., ::-1, ::-1], None, image, False, workspace)


def conv_weight_grad_piece(x: Array, grad: Array, window: Window, groups: int, *, workspace: int) -> Any:
    return _contract(x, window.before, grad, None, grad.shape[2:], True, workspace)

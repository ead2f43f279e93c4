"""Attention, a block of queries at a time, so that the scores never leave the cache."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._shapes import memory_order
from .._backend import Array
from .._kernels.attention import Scoring
from .compiler import Floats, Int64s, Scratch
from .copying import blocks, clear, dense, empty_in, items_for, offsets, steps
from .dropout import dropout_arguments, dropped
from .frontend import inline
from .pool import parallel
from .rows import padded
from .simd import (
    advanced,
    fma,
    given,
    lane_max,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    load_bits,
    store,
    to_double,
    where,
    zeros,
)
from .threads import get_num_threads
from .tiles import ADD, PANEL_BYTES, SET, TILE_ROWS, multiply, pack_panels, pack_transposed, panel_width
from .transcendental import exp

_BLOCK = 6 * TILE_ROWS

# A stack of matrices is its memory and one table: where each of its rows is, and after those where each matrix is.


@inline
def _matrix(x: Floats, table: Int64s, rows: int, number: int) -> Floats:
    return advanced(x, table[rows + number])


@inline
def _weights(row: Floats, mask: Floats, masked: bool, scale: float, visible: int, seen: int) -> None:
    """Turn a row of products into weights, of which those from ``visible`` to ``seen`` are zero."""
    tops, sums = zeros(row) - math.inf, to_double(zeros(row))
    for at in range(0, visible, lanes(row)):
        scores = load(row, at, lanes(row)) * scale
        store(row, at, lanes(row), scores + load(mask, at, visible - at) if masked else scores)
        scores = padded(row, at, visible, -math.inf)
        tops = where(scores > tops, scores, tops)
    top = lane_max(tops)
    for at in range(0, visible, lanes(row)):
        powers = exp(padded(row, at, visible, -math.inf) - (top if top > -math.inf else 0))
        sums = sums + to_double(powers)
        store(row, at, lanes(row), powers)
    factor = 1 / lane_sum(sums) if lane_sum(sums) else 0
    for at in range(0, seen, lanes(row)):
        store(row, at, lanes(row), load(row, at, lanes(row)) * factor if at < visible else zeros(row))


@inline
def _all_finite(x: Floats, starts: Int64s, rows: int, columns: int) -> bool:
    faults = zeros(x)
    for row in range(rows):
        for at in range(0, columns, lanes(x)):
            faults = fma(load(x, starts[row] + at, columns - at), 0, faults)
    return lane_sum(faults) == 0


@inline
def _after_dropout(value: Any, position: int, kept: Int64s, salts: Int64s, threshold: int, boost: float) -> Any:
    if given(kept):
        return where(load_bits(kept, position, value), value * boost, value * 0)
    return dropped(value, lane_numbers(value) + position, salts, threshold, boost) if threshold else value


@parallel
def _attend(
    item: int,
    out: Floats, out_at: Int64s, q: Floats, q_at: Int64s, k: Floats, k_at: Int64s, v: Floats, v_at: Int64s,
    mask: Floats, mask_at: Int64s, grad: Floats, grad_at: Int64s, k_grad: Floats, k_grad_at: Int64s, v_grad: Floats,
    v_grad_at: Int64s, finite: Int64s, unit: Int64s, panel_depth: Int64s,
    score_rows: Int64s, queries: int, keys: int, width: int, v_width: int, share: int, piece: int, scale: float,
    causal: int, kept: Int64s, salts: Int64s, threshold: int, boost: float, k_turned: Scratch,
) -> None:  # fmt: skip
    """An item is a ``share`` of one matrix's queries. Given ``grad``, this is backward, and ``out`` is for ``q``."""
    number, first = item // blocks(queries, share), item % blocks(queries, share) * share
    panel, last = panel_width(q), min(first + share, queries)
    out, q, k = _matrix(out, out_at, queries, number), _matrix(q, q_at, queries, number), _matrix(k, k_at, keys, number)
    v, needed = _matrix(v, v_at, keys, number), min(last, keys) if causal else keys
    mixed, v_turned, scores = advanced(k_turned, piece), advanced(k_turned, 2 * piece), advanced(k_turned, 3 * piece)
    slopes, backward = advanced(scores, _BLOCK * score_rows[1]), given(grad)
    drops = given(kept) or threshold > 0
    pack_transposed(k_turned, k, k_at[1] - k_at[0], width, needed)
    pack_panels(mixed, k if backward else v, k_at if backward else v_at, needed, width if backward else v_width)
    if backward:
        grad = _matrix(grad, grad_at, queries, number)
        k_grad, v_grad = _matrix(k_grad, k_grad_at, keys, number), _matrix(v_grad, v_grad_at, keys, number)
        pack_transposed(v_turned, v, v_at[1] - v_at[0], v_width, needed)
        for key in range(keys):
            clear(k_grad, k_grad_at[key], width)
            clear(v_grad, v_grad_at[key], v_width)
    for top in range(first, last, _BLOCK):
        rows, q_rows = min(_BLOCK, last - top), advanced(q_at, top)
        seen = min(top + rows, keys) if causal else keys
        multiply(scores, score_rows, q, q_rows, unit, k_turned, panel_depth, panel * width, q, SET, rows, width, seen)
        if backward:
            multiply(
                slopes, score_rows, grad, advanced(grad_at, top), unit, v_turned, panel_depth, panel * v_width, q, SET,
                rows, v_width, seen,
            )  # fmt: skip
        for i in range(rows):
            row, slope, start = (
                advanced(scores, score_rows[i]),
                advanced(slopes, score_rows[i]),
                (number * queries + top + i) * keys,
            )
            mask_row = advanced(mask, mask_at[queries + number] + mask_at[top + i])
            _weights(row, mask_row, given(mask), scale, min(top + i + 1, keys) if causal else keys, seen)
            sums = zeros(q)
            for at in range(0, seen if backward else 0, lanes(q)):
                change = _after_dropout(load(slope, at, seen - at), start + at, kept, salts, threshold, boost)
                store(slope, at, lanes(q), change)
                sums = fma(change, load(row, at, lanes(q)), sums)
            total = lane_sum(sums)
            for at in range(0, seen if backward or drops else 0, lanes(q)):
                weights = load(row, at, lanes(q))
                if backward:
                    store(slope, at, lanes(q), weights * (load(slope, at, lanes(q)) - total) * scale)
                if drops:
                    store(row, at, lanes(q), _after_dropout(weights, start + at, kept, salts, threshold, boost))
        left, columns = (slopes, width) if backward else (scores, v_width)
        out_rows = advanced(out_at, top)
        multiply(out, out_rows, left, score_rows, unit, mixed, panel_depth, panel * needed, q, SET, rows, seen, columns)
        if causal and not _all_finite(out, out_rows, rows, columns):
            finite[0] = 0
        if backward:
            grad_rows = advanced(grad_at, top)
            multiply(v_grad, v_grad_at, scores, unit, score_rows, grad, grad_rows, panel, q, ADD, seen, rows, v_width)
            multiply(k_grad, k_grad_at, slopes, unit, score_rows, q, q_rows, panel, q, ADD, seen, rows, width)


def _stack(x: Array) -> tuple[Array, Array]:
    x = x if x.strides[-1] == x.itemsize else dense(x)
    moves = steps(x)
    return x, np.concatenate([offsets(x.shape[-2:-1], moves[-2:-1]), offsets(x.shape[:-2], moves[:-2])])


def _like(x: Array, width: int) -> Array:
    """Heads that were split off one dimension can then be joined again without a copy."""
    order = [dim for dim in memory_order(x.strides) if dim != x.ndim - 1]
    return empty_in((*order, x.ndim - 1), (*x.shape[:-1], width), x.dtype)


def _run(out: Array, q: Array, k: Array, v: Array, mask: Array | None, grads: list[Array], how: Scoring) -> bool:
    """Returns False for a causal result that is not finite: how far a NaN spreads would depend on the blocks."""
    (queries, width), (keys, v_width), count = q.shape[-2:], v.shape[-2:], math.prod(q.shape[:-2])
    stacks = [_stack(x) for x in (out, q, k, v)]
    if mask is not None:
        rows = (
            np.ascontiguousarray(np.broadcast_to(mask, (*mask.shape[:-1], keys)))
            if mask.shape[-1:] != (keys,)
            else mask
        )
        rows = rows if rows.strides[-1] == rows.itemsize else dense(rows)
        mask = np.broadcast_to(rows, (*q.shape[:-1], keys))
    stacks += [(None, stacks[0][1]) if x is None else _stack(x) for x in (mask, *(grads or [None] * 3))]
    panel = PANEL_BYTES // q.itemsize
    long, wide = (panel * items_for(size, panel) for size in (keys, max(width, v_width)))
    pitch, longest = long + panel, max(long, wide, _BLOCK)  # a pitch that is no power of two spreads over the cache
    # Backward adds into the keys' and values' gradients, so there one item has all the queries.
    share = queries if grads else _BLOCK * items_for(queries, _BLOCK * items_for(8 * get_num_threads(), count))
    finite = np.ones(1, np.int64)
    _attend(
        count * items_for(queries, share), *[part for stack in stacks for part in stack], finite,
        offsets((longest,), (1,)), offsets((longest,), (panel,)), offsets((_BLOCK,), (pitch,)), queries, keys, width,
        v_width, share, long * wide, how.scale, how.causal, how.kept, *dropout_arguments(how.p, how.key),
        scratch=3 * long * wide + 2 * _BLOCK * pitch,
    )  # fmt: skip
    return bool(finite[0])


def attention(q: Array, k: Array, v: Array, mask: Array | None, *, how: Scoring) -> Any:
    out = _like(q, v.shape[-1])
    return out if _run(out, q, k, v, mask, [], how) else NotImplemented


def attention_grad(grad: Array, q: Array, k: Array, v: Array, mask: Array | None, *, how: Scoring) -> Any:
    q_grad, k_grad, v_grad = (_like(x, x.shape[-1]) for x in (q, k, v))
    return (q_grad, k_grad, v_grad) if _run(q_grad, q, k, v, mask, [grad, k_grad, v_grad], how) else NotImplemented

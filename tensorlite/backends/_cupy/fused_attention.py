"""Attention in half precision, whose scores never leave the registers.

The method is that of Dao's "FlashAttention-2" (2023). A block holds 128 rows, and streams tiles of the other side past
them. One kernel serves every pass:

=========  ================  ================  ===========================================
Pass       Holds ``a, b``    Streams ``c, d``  Gives
=========  ================  ================  ===========================================
``OUT``    queries           keys, values      the result, as ``second``
``STATS``  queries, grad     keys, values      what the next two need to know of each query
``QUERY``  queries, grad     keys, values      the queries' gradient, as ``first``
``KEY``    keys, values      queries, grad     those of the keys and the values
=========  ================  ================  ===========================================
"""

from __future__ import annotations

import functools
import math
from typing import Any

import cupy
import numpy as np

from .._backend import Array, Backend
from .._kernels.attention import Scoring
from . import (
    attention,  # noqa: F401  (it is added first, and takes what these kernels decline)
    tensor_cores,
)
from .gpu import HALVES, tuned
from .launch import C_TYPES, THREADS, Kernel, blocks, packed
from .layout import dense, new, order_of
from .random import DROPOUT, dropout_numbers

_HELD = THREADS // 2
_WIDEST = 128

_SOURCE = """
struct Matrices { Bits address; Long outer, head, row, column; };  // strides in elements
struct Operands { Matrices a, b, c, d, first, second, mask; };
constexpr int HELD = THREADS / 2, PADDED = (WIDTH + 15) / 16 * 16, VALUE_PADDED = (VALUE_WIDTH + 15) / 16 * 16;
constexpr bool FORWARD = PASS == OUT || PASS == STATS;
// Scores are kept as powers of 2, unless a mask's lowest numbers could overflow that way.
constexpr float LOG2_E = 1.4426950408889634f, BEFORE = MASKED ? 1 : LOG2_E, AFTER = MASKED ? LOG2_E : 1;

template <class Fold> __device__ float over_row(float mine, Fold fold) {
    mine = fold(mine, __shfl_xor_sync(~0u, mine, 1));
    return fold(mine, __shfl_xor_sync(~0u, mine, 2));
}
__device__ float row_total(float mine) { return over_row(mine, [](float a, float b) { return a + b; }); }
__device__ float row_largest(float mine) { return over_row(mine, [](float a, float b) { return fmaxf(a, b); }); }

#define MATRIX(type, name) ((type*)all.name.address + batch / heads * all.name.outer + batch % heads * all.name.head)
// Runs over a lane's pairs of columns in one of its matrices. The first is element `2 * half` of part `n` of the sums.
#define PAIRS(name, width, ...) UNROLLED for (int n = 0; n < (width) / 8; ++n) \\
    UNROLLED for (int half = 0; half < 2; ++half) if (row + 8 * half < held) { \\
        unsigned& both = *(unsigned*)(MATRIX(T, name) + (row + 8 * half) * all.name.row + 8 * n + column); \\
        __VA_ARGS__; }
#define FETCH(name, width, padded) \\
    UNROLLED for (int turn = 0; turn * THREADS < TILE * padded / 8; ++turn) { \\
        const int at = turn * THREADS + threadIdx.x, line = at / (padded / 8), across = at % (padded / 8) * 8; \\
        const bool exists = start + line < streamed && across < width; \\
        const T* from = name##_matrix + (exists ? (start + line) * all.name.row + across : 0); \\
        if (line < TILE) start_copy(&name[stage].rows[line][across], from, exists); }
#define SCORES(...) UNROLLED for (int n = 0; n < TILE / 8; ++n) UNROLLED for (int at = 0; at < 4; ++at) { \\
    const int half = at / 2, line = 8 * n + column + at % 2, mine = row + 8 * half; \\
    const int query = PASS == KEY ? start + line : mine, key = PASS == KEY ? mine : start + line; \\
    float& score = scores.parts[n][at]; __VA_ARGS__; }
#define SHARE (DROPS ? KEPT((Long(batch) * queries + query) * keys + key) : 1)

KERNEL NAME(Operands all, float* statistics, Long head_count, Long held_count, Long streamed_count, double scale,
            Long first, Long second, Long third, Long threshold, double boost_given) {
    __shared__ Tile<TILE, PADDED> c[2];
    __shared__ Tile<TILE, VALUE_PADDED> d[2];
    __shared__ float4 streamed_stats[2][TILE];
    const int heads = head_count, held = held_count, streamed = streamed_count, parts = (held + HELD - 1) / HELD;
    const int queries = PASS == KEY ? streamed : held, keys = PASS == KEY ? held : streamed;
    const int batch = blockIdx.x / parts, part = blockIdx.x % parts;
    const int top_row = (PASS == KEY ? part : parts - 1 - part) * HELD;  // blocks with the most work come first
    const int warp_row = top_row + threadIdx.x / 32 * 16, row = warp_row + threadIdx.x % 32 / 4;
    const int column = threadIdx.x % 4 * 2;
    const float factor = scale * BEFORE, boost = boost_given, *mask = MATRIX(const float, mask);
    const T *c_matrix = MATRIX(T, c), *d_matrix = MATRIX(T, d);
    // For each query: its largest score, one over the sum of its weights, and its result times its gradient.
    float4* stats = (float4*)statistics + Long(batch) * queries;

    auto fetch = [&](int start, int stage) {
        FETCH(c, WIDTH, PADDED)
        FETCH(d, VALUE_WIDTH, VALUE_PADDED)
        const int query = start + threadIdx.x;
        if (PASS == KEY && threadIdx.x < TILE)
            start_copy(&streamed_stats[stage][threadIdx.x], stats + min(query, queries - 1), query < queries);
    };
    const int begin = CAUSAL && PASS == KEY ? top_row : 0;
    const int end = CAUSAL && PASS != KEY ? min(streamed, top_row + HELD) : streamed;
    if (begin < end) fetch(begin, 0);

    Operand<PADDED> a = {};
    Operand<VALUE_PADDED> b = {};
    PAIRS(a, WIDTH, a.parts[n / 2][n % 2 * 2 + half] = both)
    if (!FORWARD) PAIRS(b, VALUE_WIDTH, b.parts[n / 2][n % 2 * 2 + half] = both)
    float4 own[2] = {{-INF}, {-INF}};
    if (PASS == QUERY) UNROLLED for (int half = 0; half < 2; ++half) own[half] = stats[min(row + 8 * half, held - 1)];
    Sums<PADDED> first_sums = {};
    Sums<VALUE_PADDED> second_sums = {};

    for (int start = begin, stage = 0; start < end; start += TILE, stage ^= 1) {
        finish_copies();
        __syncthreads();
        if (start + TILE < end) fetch(start + TILE, stage ^ 1);
        const int low_query = PASS == KEY ? start : warp_row, high_query = low_query + (PASS == KEY ? TILE : 16) - 1;
        const int low_key = PASS == KEY ? warp_row : start, high_key = low_key + (PASS == KEY ? 16 : TILE) - 1;
        if (warp_row >= held || (CAUSAL && low_key > high_query)) continue;

        Sums<TILE> scores = times_flipped(a, c[stage]);
        SCORES(score *= factor)
        if (MASKED) SCORES(score += mask[min(query, queries - 1) * all.mask.row + min(key, keys - 1) * all.mask.column])
        if (start + TILE > streamed || (CAUSAL && high_key > low_query))
            SCORES(if (start + line >= streamed || (CAUSAL && key > query)) score = -INF)
        if constexpr (FORWARD) {
            float top[2] = {own[0].x, own[1].x};
            SCORES(top[half] = fmaxf(top[half], score))
            UNROLLED for (int half = 0; half < 2; ++half) {
                const float largest = row_largest(top[half]);
                top[half] = largest == -INF ? 0 : largest;  // a query may see no key
                const float shrink = exp2f((own[half].x - top[half]) * AFTER);
                own[half].x = largest, own[half].y *= shrink;
                UNROLLED for (auto& sums : second_sums.parts) sums[2 * half] *= shrink, sums[2 * half + 1] *= shrink;
            }
            SCORES(score = exp2f((score - top[half]) * AFTER); own[half].y += score; score *= SHARE)
        } else {
            Sums<TILE> grads = times_flipped(b, d[stage]);
            SCORES(const float4 its = PASS == KEY ? streamed_stats[stage][line] : own[half];
                const float weight = exp2f((score - its.x) * AFTER) * its.y, share = SHARE;
                grads.parts[n][at] = weight * (share * grads.parts[n][at] - its.z);
                score = weight * share)
            add_product(first_sums, grads, c[stage]);
        }
        if (PASS != QUERY) add_product(second_sums, scores, d[stage]);
    }

    if (FORWARD) UNROLLED for (float4& its : own) {
        const float sum = row_total(its.y);
        its.x = its.x == -INF ? 0 : its.x, its.y = sum == 0 ? 0 : 1 / sum;
    }
    #define SCALED(sums, by) pair(sums.parts[n][2 * half] * (by), sums.parts[n][2 * half + 1] * (by))
    if (!FORWARD) PAIRS(first, WIDTH, both = SCALED(first_sums, float(scale)))
    if (PASS == OUT || PASS == KEY) PAIRS(second, VALUE_WIDTH, both = SCALED(second_sums, FORWARD ? own[half].y : 1))
    if (PASS == STATS) {
        PAIRS(b, VALUE_WIDTH, UNROLLED for (int at = 0; at < 2; ++at)
            own[half].z += wide(((const T*)&both)[at]) * second_sums.parts[n][2 * half + at] * own[half].y)
        UNROLLED for (int half = 0; half < 2; ++half) {
            own[half].z = row_total(own[half].z);
            if (!column && row + 8 * half < held) stats[row + 8 * half] = own[half];
        }
    }
}
"""


def _tuning(step: str, width: int) -> tuple[int, int]:
    """The rows of a tile, four of which must fit in 48 kB, and the blocks that share a multiprocessor."""
    if width > 64:
        return 32, 1
    return {"QUERY": (32, 2), "KEY": (64, 1)}.get(step, (64, 2))


@functools.cache
def _kernel(
    step: str, dtype: np.dtype, width: int, value_width: int, causal: bool, masked: bool, drops: bool
) -> Kernel:
    tile, resident = _tuning(step, max(width, value_width))
    return Kernel(
        f"""
typedef {C_TYPES[dtype.name]} T;
#define KIND "{tensor_cores.KINDS[dtype.name]}"
enum {{ OUT, STATS, QUERY, KEY, PASS = {step} }};
constexpr int WIDTH = {width}, VALUE_WIDTH = {value_width}, TILE = {tile};
constexpr bool CAUSAL = {causal:d}, MASKED = {masked:d}, DROPS = {drops:d};
{tensor_cores.TILES}{DROPOUT}{_SOURCE.replace("NAME", f"attention_{step.lower()}")}""",
        resident,
    )


def _is_suited(backend: Backend, q: Array, v: Array) -> bool:
    widths_fit = all(not x.shape[-1] % 8 and x.shape[-1] <= _WIDEST and x.size < 1 << 31 for x in (q, v))
    return q.dtype in HALVES and q.ndim <= 4 and widths_fit and tensor_cores.are_present(backend.device)


def _readable(x: Array) -> Array:
    """With rows that can be read 16 bytes at a time."""
    return x if x.strides[-1] == 2 and not any(each % 16 for each in (x.data.ptr, *x.strides[:-1])) else dense(x)


def _result(lead: Array, width: int) -> Array:
    """Heads that were split off one row can be joined again without a copy."""
    order = order_of(lead)
    return new((*lead.shape[:-1], width), lead.dtype, order if order and order[-1] == lead.ndim - 1 else None)


def _matrices(x: Array | None) -> list[int]:
    if x is None:
        return [0] * 5
    strides = [0 if size == 1 else stride // x.itemsize for size, stride in zip(x.shape, x.strides)]
    return [x.data.ptr, *[0] * (4 - x.ndim), *strides]


def _run(step: str, how: Scoring, mask: Array | None, stats: Array, *matrices: Array | None) -> None:
    a, _, c, d, *_ = arrays = list[Any](matrices)
    kernel = _kernel(step, a.dtype, a.shape[-1], d.shape[-1], how.causal, mask is not None, how.p > 0)
    table = packed([_matrices(x) for x in (*arrays, mask)], np.int64)
    grid, heads = (math.prod(a.shape[:-2]) * blocks(a.shape[-2], _HELD),), a.shape[-3] if a.ndim > 2 else 1
    kernel(grid, table, stats, heads, a.shape[-2], c.shape[-2], how.scale, *dropout_numbers(how.p, how.key))


@tuned("attention")
def _attention(backend: Backend, q: Array, k: Array, v: Array, mask: Array | None, *, how: Scoring) -> Any:
    if not _is_suited(backend, q, v):
        return NotImplemented
    q, k, v = map(_readable, (q, k, v))
    _run("OUT", how, mask, cupy.ndarray(0, np.float32), q, None, k, v, None, out := _result(q, v.shape[-1]))
    return out


@tuned("attention_grad")
def _attention_grad(
    backend: Backend, grad: Array, q: Array, k: Array, v: Array, mask: Array | None, *, how: Scoring
) -> Any:
    if not _is_suited(backend, q, v):
        return NotImplemented
    grad, q, k, v = map(_readable, (grad, q, k, v))
    stats, (q_grad, k_grad, v_grad) = new((*q.shape[:-1], 4), np.float32), (_result(x, x.shape[-1]) for x in (q, k, v))
    _run("STATS", how, mask, stats, q, grad, k, v, None, None)
    _run("QUERY", how, mask, stats, q, grad, k, v, q_grad, None)
    _run("KEY", how, mask, stats, k, v, q, grad, k_grad, v_grad)
    return q_grad, k_grad, v_grad

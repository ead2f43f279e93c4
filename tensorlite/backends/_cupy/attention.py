"""Attention: cuBLAS makes the float32 scores of a block of queries, and one kernel turns them into weights."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import cupy

from ..._shapes import dense_strides
from .._backend import Array, Backend
from .._kernels.attention import Scoring
from .cublas import multiply
from .gpu import tuned, working
from .layout import dense, new
from .random import DROPOUT, DROPOUT_NUMBERS, dropout_numbers
from .sweeps import Rows
from .walks import Counter

_MOST_SCORES = 1 << 26  # held at once

# With the gradient of the weights, it also gives that of the scores.
_WEIGHTS = Rows(
    "attention_weights", "weights score_grad", "scores weight_grad mask query key position",
    f"A scale, Long causal, Long with_grad, Long first_query, Long first_position, {DROPOUT_NUMBERS}", """
    #define SCORE (causal && key > first_query + query ? -INF : scores * scale + mask)
    #define WEIGHT (sum == 0 ? 0 : exp(SCORE - top) / sum)  // a query may see no key
    #define SHARE (threshold ? KEPT(first_position + position) : 1)
    A top = -INF;
    EACH(top = fmax(top, SCORE))
    top = largest(top);
    top = top == -INF ? 0 : top;
    double running = 0, expected = 0;
    EACH(running += exp(SCORE - top))
    const A sum = total(running);
    if (with_grad) {
        EACH(expected += WEIGHT * SHARE * weight_grad)
        expected = total(expected);
    }
    FILL(A weight = WEIGHT, share = SHARE;
        weights = weight * share;
        score_grad = weight * (share * weight_grad - A(expected)) * scale)
""", DROPOUT,
)  # fmt: skip


def _blocks(q: Array, k: Array, v: Array, mask: Array, grad: Array, how: Scoring) -> Iterator[tuple[Any, ...]]:
    """The index of some queries and of the keys that they see, their weights, and the gradient of their scores."""
    batch, queries, keys = q.shape[:-2], q.shape[-2], k.shape[-2]
    step = max(_MOST_SCORES // math.prod(k.shape[:-1]), 128)
    strides, dropout = dense_strides((*batch, queries, keys)), dropout_numbers(how.p, how.key)
    for start in range(0, queries, step):
        stop = min(start + step, queries)
        shape = (*batch, stop - start, min(stop, keys) if how.causal else keys)
        rows, seen = (..., slice(start, stop), slice(None)), (..., slice(shape[-1]), slice(None))
        scores, weights = multiply(new(shape, working(q)), q[rows], k[seen].mT), new(shape, q.dtype)
        weight_grad = None if grad is None else multiply(new(shape, working(q)), grad[rows], v[seen].mT)
        score_grad = None if grad is None else new(shape, q.dtype)
        part = (
            None if mask is None else cupy.broadcast_to(mask, (*mask.shape[:-2], queries, keys))[rows][..., : shape[-1]]
        )
        counters = Counter((shape[-2], 1), (1, 0)), Counter(shape[-1:], (1,)), Counter(shape, strides)
        _WEIGHTS(
            (q.ndim - 1,), weights, score_grad, scores, weight_grad, part, *counters,
            how.scale, how.causal, grad is not None, start, start * keys, *dropout,
        )  # fmt: skip
        del scores, weight_grad
        yield rows, seen, weights, score_grad


@tuned("attention")
def _attention(backend: Backend, q: Array, k: Array, v: Array, mask: Array | None, *, how: Scoring) -> Array:
    q, k, v, out = dense(q), dense(k), dense(v), new((*q.shape[:-1], v.shape[-1]), q.dtype)
    for rows, seen, weights, _ in _blocks(q, k, v, mask, None, how):
        multiply(out[rows], weights, v[seen])
    return out


@tuned("attention_grad")
def _attention_grad(
    backend: Backend, grad: Array, q: Array, k: Array, v: Array, mask: Array | None, *, how: Scoring
) -> tuple[Array, Array, Array]:
    grad, q, k, v = map(dense, (grad, q, k, v))
    q_grad, k_grad, v_grad = new(q.shape, q.dtype), cupy.zeros(k.shape, working(k)), cupy.zeros(v.shape, working(v))
    for rows, seen, weights, score_grad in _blocks(q, k, v, mask, grad, how):
        multiply(q_grad[rows], score_grad, k[seen])
        multiply(k_grad[seen], score_grad.mT, q[rows], adds=True)
        multiply(v_grad[seen], weights.mT, grad[rows], adds=True)
    return q_grad, k_grad, v_grad

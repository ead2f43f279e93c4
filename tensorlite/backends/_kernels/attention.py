"""Scaled dot-product attention.

Queries, keys and values are (..., length, width), with the same leading dimensions and no empty one. A mask is added to
the scores, and broadcasts to them. Backward computes the weights again, so they are never stored.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from .._backend import Array, Backend, kernel
from . import norm, random, twisted
from .products import matmul

_MOST_SCORES = 1 << 22  # held at once


class Scoring(NamedTuple):
    scale: float
    causal: bool  # query i sees keys 0 to i
    p: float = 0.0  # of dropout on the weights
    key: random.Key = (0, 0)
    kept: Array = None  # a mask of bits, in row-major order, which takes the place of the key


def _blocks(backend: Backend, q: Array, k: Array, mask: Array, how: Scoring) -> Iterator[tuple[slice, slice, Array]]:
    """Blocks of queries, the keys that they see, and their weights. Dropout numbers all weights: one block."""
    xp, queries, keys = backend.xp, q.shape[-2], k.shape[-2]
    step = queries if how.p else max(_MOST_SCORES // math.prod(k.shape[:-1]), 16)
    for start in range(0, queries, step):
        stop = min(start + step, queries)
        rows, seen = slice(start, stop), slice(min(stop, keys) if how.causal and not how.p else keys)
        scores = matmul(backend, q[..., rows, :], k[..., seen, :].mT) * how.scale
        if mask is not None:
            scores = scores + xp.broadcast_to(mask, (*mask.shape[:-2], queries, keys))[..., rows, seen]
        if how.causal:
            scores = xp.where(xp.arange(seen.stop) > xp.arange(start, stop)[:, None], -math.inf, scores)
        blind = xp.max(scores, axis=-1, keepdims=True) == -math.inf
        yield rows, seen, xp.where(blind, 0.0, norm.softmax(backend, scores, dim=q.ndim - 1))


def _dropped(backend: Backend, x: Array, how: Scoring) -> Array:
    if how.kept is not None:
        return twisted.times_bits(backend, x, bits=how.kept, scale=1 / (1 - how.p))
    return random.dropout(backend, x, p=how.p, key=how.key) if how.p else x


@kernel
def attention(backend: Backend, q: Array, k: Array, v: Array, mask: Array | None, *, how: Scoring) -> Array:
    """A query that may see no key gives zeros."""
    parts = [
        matmul(backend, _dropped(backend, weights, how), v[..., seen, :])
        for _, seen, weights in _blocks(backend, q, k, mask, how)
    ]
    return parts[0] if len(parts) == 1 else backend.xp.concat(parts, axis=-2)


@kernel
def attention_grad(
    backend: Backend, grad: Array, q: Array, k: Array, v: Array, mask: Array | None, *, how: Scoring
) -> tuple[Array, Array, Array]:
    """The gradients of the queries, the keys and the values."""
    xp = backend.xp

    def added(total: Array, part: Array) -> Array:
        seen = part.shape[-2]
        return xp.concat([total[..., :seen, :] + part, total[..., seen:, :]], axis=-2) if seen < keys else total + part

    keys, q_grads, k_grad, v_grad = k.shape[-2], [], xp.zeros_like(k), xp.zeros_like(v)
    for rows, seen, weights in _blocks(backend, q, k, mask, how):
        v_grad = added(v_grad, matmul(backend, _dropped(backend, weights, how).mT, grad[..., rows, :]))
        weight_grad = _dropped(backend, matmul(backend, grad[..., rows, :], v[..., seen, :].mT), how)
        score_grad = norm.softmax_grad(backend, weight_grad, weights, dim=q.ndim - 1) * how.scale
        q_grads.append(matmul(backend, score_grad, k[..., seen, :]))
        k_grad = added(k_grad, matmul(backend, score_grad.mT, q[..., rows, :]))
    return xp.concat(q_grads, axis=-2), k_grad, v_grad

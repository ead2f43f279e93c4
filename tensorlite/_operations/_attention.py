"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

from .. import _dtypes, _shapes
from .._core.description import Description
from .._core.interception import is_transformed, needs_plain_ops
from .._core.modes import LOCAL
from .._core.tensor import Tensor
from .._dispatch import Primitive, Result, check_kind, families
from .._dispatch.shortcuts import not_planned, planned
from .._shapes import Shape
from ..backends._backend import Array, Backend
from ..backends._kernels.attention import Scoring, attention, attention_grad
from ..backends._selection import for_data
from ._dropout import DROP_AGAIN, TIMES_BITS, dropped, kept_bits
from ._random.samplers import source_for
from ._random.twisted import Twisted

Kept = tuple[Tensor, ...]  # the mask of a twister's dropout, if there is one


def _like_query(q: Description, shape: Shape) -> Result:
    """As in PyTorch, heads that were split off the query's last dimension can be joined again without a copy."""
    order = q.dense_order
    return Result(shape, order=order if order and order[-1] == len(order) - 1 else None)


def _flops(q: Description, k: Description, products: int, of_values: int, v: Description) -> int:
    """So many products run over the width of the queries, and ``of_values`` over that of the values."""
    return 2 * math.prod(q.shape[:-1]) * k.shape[-2] * (products * q.shape[-1] + of_values * v.shape[-1])


def _forward(backend: Backend, q: Array, k: Array, v: Array, mask: Array, *, how: Scoring, kept: Any) -> Array:
    return attention(backend, q, k, v, mask, how=how._replace(kept=kept[0]) if kept else how)


def _backward(
    backend: Backend, grad: Array, q: Array, k: Array, v: Array, mask: Array, *, how: Scoring, kept: Any
) -> Any:
    return attention_grad(backend, grad, q, k, v, mask, how=how._replace(kept=kept[0]) if kept else how)


_attend = Primitive(
    _forward,
    "scaled_dot_product_attention",
    results=lambda q, v: _like_query(q, (*q.shape[:-1], v.shape[-1])),
    flops=lambda q, k, v: _flops(q, k, 1, 1, v),
    batching=families.leading,
    kinds="f",
    tensors=("kept",),
    kernel="attention",
    mixes=True,
    heavy=True,
)
_fused_grads = Primitive(
    _backward,
    "attention_grad",
    tensors=("kept",),
    kernel="attention_grad",
    results=lambda grad, q, k, v: [_like_query(grad, x.shape) for x in (q, k, v)],
    flops=lambda q, k, v: _flops(q, k, 2, 2, v),  # of the formula. The kernel also works out the scores again
    kinds="f",
    extras=("k_grad", "v_grad"),
    mixes=True,
    heavy=True,
)


def _widened(x: Tensor) -> Tensor:
    return x.to(_dtypes.promote_types(x._dtype, _dtypes.float32))


def _weights(q: Tensor, k: Tensor, mask: Tensor | None, how: Scoring) -> Tensor:
    scores = q @ k.mT * how.scale
    scores = scores if mask is None else scores + mask
    if how.causal:
        scores = scores.masked_fill(scores.new_ones(scores._shape[-2:], dtype=_dtypes.bool_).triu(1), -math.inf)
    blind = (scores == -math.inf).all(-1, True)
    return scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)


def _dropped_again(x: Tensor, how: Scoring, kept: Kept) -> Tensor:
    if kept:
        return TIMES_BITS(x, bits=kept[0], scale=1 / (1 - how.p))
    return x * DROP_AGAIN(x.new_ones(x._shape), p=how.p, key=how.key) if how.p else x


def _grads(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, how: Scoring, kept: Kept) -> Any:
    if not needs_plain_ops():
        return *_fused_grads(grad, q, k, v, mask, how=how, kept=kept), None
    grad, q, k, v = map(_widened, (grad, q, k, v))
    weights, weight_grad = _weights(q, k, mask, how), _dropped_again(grad @ v.mT, how, kept)
    score_grad = weights * (weight_grad - (weight_grad * weights).sum(-1, True)) * how.scale
    return score_grad @ k, score_grad.mT @ q, _dropped_again(weights, how, kept).mT @ grad, None


_attend.gradient(_grads)


def additive(hidden: Tensor, dtype: _dtypes.dtype) -> Tensor:
    """A bool mask as one to add to the scores."""
    return hidden.new_zeros(hidden._shape, dtype=dtype).masked_fill(hidden, -math.inf)


def _check_groups(op: str, query: Tensor, x: Tensor) -> None:
    if min(query.ndim, x.ndim) < 3 or not x._shape[-3] or query._shape[-3] % x._shape[-3]:
        raise RuntimeError(f"{op}: with enable_gqa, the heads of {x._shape} must divide those of {query._shape}")


def _shared_heads(query: Tensor, x: Tensor) -> Tensor:
    """Repeat each key or value head for its group of query heads."""
    *batch, heads, length, width = x._shape
    return x.unsqueeze(-3).expand(*batch, heads, query._shape[-3] // heads, length, width).flatten(-4, -3)


def _heads_as_queries(x: Tensor, groups: int) -> Tensor:
    """With one query, the heads that share keys can be the queries of one head. A mask may have no heads to split."""
    return x.squeeze(-2).unflatten(-2, (groups, -1)) if x.ndim > 2 and x._shape[-3] > 1 else x


@planned
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Return ``softmax(query @ key.mT * scale + attn_mask) @ value``; ``scale`` defaults to ``1 / sqrt(width)``.

    A bool mask is true where a query may see a key, and a query that sees none gives zeros. With ``enable_gqa``, groups
    of query heads (dimension -3) share one key and value head.
    """
    op, dtype, mask = "scaled_dot_product_attention", query._dtype, attn_mask
    if key._dtype is not dtype or value._dtype is not dtype:
        raise RuntimeError(f"{op}: needs tensors of the same dtype, got {dtype}, {key._dtype} and {value._dtype}")
    check_kind(op, dtype, "f")
    q, k, v = query._shape, key._shape, value._shape
    if min(len(q), len(k), len(v)) < 2 or q[-1] != k[-1] or k[-2] != v[-2]:
        raise RuntimeError(f"{op}: needs shapes (..., L, E), (..., S, E) and (..., S, Ev), got {q}, {k} and {v}")
    if not 0 <= dropout_p <= 1:
        raise RuntimeError(f"{op}: the dropout probability must be between 0 and 1, got {dropout_p}")
    if dropout_p:  # which generator it draws from is a setting
        not_planned()
    batches, wide = [q[:-2], k[:-2], v[:-2]], _dtypes.promote_types(dtype, _dtypes.float32)
    if enable_gqa:
        for x in (key, value):
            _check_groups(op, query, x)
        batches = [(*each[:-1], q[-3]) for each in batches]
    batch = _shapes.broadcast(op, *batches)
    if mask is not None:
        if mask._dtype not in (_dtypes.bool_, _dtypes.float32, dtype):
            raise RuntimeError(f"{op}: attn_mask must be bool, float32 or {dtype}, got {mask._dtype}")
        _shapes.check_broadcasts_to(op, "attn_mask", mask._shape, (*batch, q[-2], k[-2]))
        mask = additive(~mask, wide) if mask._dtype is _dtypes.bool_ else mask.to(wide)
    if enable_gqa and q[-2] == 1 and k[-3] == v[-3] < q[-3] and not is_causal:  # a step of generation copies no keys
        query, mask = _heads_as_queries(query, k[-3]), None if mask is None else _heads_as_queries(mask, k[-3])
        result = scaled_dot_product_attention(query, key, value, mask, dropout_p, scale=scale)
        return result.flatten(-3, -2).unsqueeze(-2)
    if enable_gqa:
        key, value = _shared_heads(query, key), _shared_heads(query, value)
    inputs = [x if x._shape[:-2] == batch else x.expand(*batch, -1, -1) for x in (query, key, value)]
    how = Scoring(1 / math.sqrt(q[-1] or 1) if scale is None else float(scale), bool(is_causal))
    p = float(dropout_p) if dropout_p < 1 else 0.0
    is_mask_tracked = mask is not None and mask.requires_grad and LOCAL.state.recording
    # The fused kernel has no gradient for the mask, and hides its random draws.
    if 0 in q + k + v or is_mask_tracked or ((p or mask is not None) and is_transformed()):
        inputs = list(map(_widened, inputs))
        weights = _weights(inputs[0], inputs[1], mask, how)
        result = (dropped(op, weights.contiguous(), p, None) if p else weights) @ inputs[2]
    elif not p:
        result = _attend(*inputs, mask, how=how, kept=())
    elif isinstance(source := source_for(op, None, for_data(query._backend)), Twisted):
        bits = kept_bits(source, math.prod(batch) * q[-2] * k[-2], p)
        result = _attend(*inputs, mask, how=how._replace(p=p), kept=(bits,))
    else:
        result = _attend(*inputs, mask, how=how._replace(p=p, key=source.key), kept=())
    if len(q) != 4 or dropout_p or q[-1] != v[-1]:  # where PyTorch's result is row-major
        result = result.contiguous()
    return (result * 0 if dropout_p == 1 else result).to(dtype)

"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

from .. import _dtypes, _shapes
from .._core.generator import next_key
from .._core.modes import LOCAL
from .._core.tensor import Tensor
from .._dispatch import Primitive, check_kind
from ..backends._kernels.attention import Scoring, attention, attention_grad
from ..backends._kernels.random import dropout


class _LikeQuery(Primitive):
    """As in PyTorch, heads that were split off the query's last dimension can be joined again without a copy."""

    def _result_order(self, tensors: list[Tensor]) -> _shapes.Order | None:
        order = tensors[0]._dense_order()
        return order if order and order[-1] == len(order) - 1 else None


_attend = _LikeQuery(attention, "scaled_dot_product_attention", kinds="f", mixes=True)
_dropout = Primitive(dropout, kinds="f")
_fused_grads = _LikeQuery(attention_grad, kinds="f", extras=("k_grad", "v_grad"), mixes=True)


def _widened(x: Tensor) -> Tensor:
    return x.to(_dtypes.promote_types(x._dtype, _dtypes.float32))


def _weights(q: Tensor, k: Tensor, mask: Tensor | None, how: Scoring) -> Tensor:
    scores = q @ k.mT * how.scale
    scores = scores if mask is None else scores + mask
    if how.causal:
        scores = scores.masked_fill(scores.new_ones(scores._shape[-2:], dtype=_dtypes.bool_).triu(1), -math.inf)
    blind = (scores == -math.inf).all(-1, True)
    return scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)


def _dropped(x: Tensor, how: Scoring) -> Tensor:
    return x * _dropout(x.new_ones(x._shape), p=how.p, key=how.key) if how.p else x


def _grads(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, how: Scoring) -> tuple[Any, ...]:
    if not LOCAL.state.recording:
        return *_fused_grads(grad, q, k, v, mask, how=how), None
    grad, q, k, v = map(_widened, (grad, q, k, v))
    weights, weight_grad = _weights(q, k, mask, how), _dropped(grad @ v.mT, how)
    score_grad = weights * (weight_grad - (weight_grad * weights).sum(-1, True)) * how.scale
    return score_grad @ k, score_grad.mT @ q, _dropped(weights, how).mT @ grad, None


_attend.gradient(_grads)


def additive(hidden: Tensor, dtype: _dtypes.dtype) -> Tensor:
    """A bool mask as one to add to the scores."""
    return hidden.new_zeros(hidden._shape, dtype=dtype).masked_fill(hidden, -math.inf)


def _shared_heads(op: str, query: Tensor, x: Tensor) -> Tensor:
    """Repeat each key or value head for its group of query heads."""
    if min(query.ndim, x.ndim) < 3 or not x._shape[-3] or query._shape[-3] % x._shape[-3]:
        raise RuntimeError(f"{op}: with enable_gqa, the heads of {x._shape} must divide those of {query._shape}")
    *batch, heads, length, width = x._shape
    return x.unsqueeze(-3).expand(*batch, heads, query._shape[-3] // heads, length, width).flatten(-4, -3)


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
    if enable_gqa:
        key, value = _shared_heads(op, query, key), _shared_heads(op, query, value)
    batch, wide = (
        _shapes.broadcast(op, q[:-2], key._shape[:-2], value._shape[:-2]),
        _dtypes.promote_types(dtype, _dtypes.float32),
    )
    if mask is not None:
        if mask._dtype not in (_dtypes.bool_, _dtypes.float32, dtype):
            raise RuntimeError(f"{op}: attn_mask must be bool, float32 or {dtype}, got {mask._dtype}")
        _shapes.check_broadcasts_to(op, "attn_mask", mask._shape, (*batch, q[-2], k[-2]))
        mask = additive(~mask, wide) if mask._dtype is _dtypes.bool_ else mask.to(wide)
    inputs = [x if x._shape[:-2] == batch else x.expand(*batch, -1, -1) for x in (query, key, value)]
    how = Scoring(1 / math.sqrt(q[-1] or 1) if scale is None else float(scale), bool(is_causal))
    if 0 < dropout_p < 1:
        how = how._replace(p=float(dropout_p), key=next_key(op, None, query.device))
    if 0 in q + k + v or (mask is not None and mask.requires_grad and LOCAL.state.recording):
        inputs = list(map(_widened, inputs))
        result = _dropped(_weights(inputs[0], inputs[1], mask, how), how) @ inputs[2]
    else:
        result = _attend(*inputs, mask, how=how)
    if len(q) != 4 or dropout_p or q[-1] != v[-1]:  # where PyTorch's result is row-major
        result = result.contiguous()
    return (result * 0 if dropout_p == 1 else result).to(dtype)

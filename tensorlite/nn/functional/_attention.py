"""Attention, with one head or several."""

from __future__ import annotations

import math

from ... import _dtypes
from ..._core.tensor import Tensor
from ..._dispatch.publishing import checked
from ..._operations import _attention
from ..._operations._joining import cat
from ..._operations._padding import pad
from ._dropout import dropout
from ._linear import linear

__all__ = ["multi_head_attention_forward", "scaled_dot_product_attention"]

scaled_dot_product_attention = checked(_attention.scaled_dot_product_attention)
_OP = "multi_head_attention_forward"


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise AssertionError(f"{_OP}: {problem}")


def _as_addend(name: str, mask: Tensor, dtype: _dtypes.dtype) -> Tensor:
    _require(mask._dtype._kind in "bf", f"{name} must be bool or floating-point, got {mask._dtype}")
    return _attention.additive(mask, dtype) if mask._dtype is _dtypes.bool_ else mask


def _joint_mask(
    attn_mask: Tensor | None, padding: Tensor | None, scores: tuple[int, ...], batched: bool, dtype: _dtypes.dtype
) -> Tensor | None:
    """Both masks as one to add to ``scores``, whose shape is (batch, heads, queries, keys)."""
    batch, heads, queries, keys = scores
    if attn_mask is not None:
        shapes = (queries, keys), (batch * heads, queries, keys)
        if attn_mask._shape not in shapes:
            error = RuntimeError if attn_mask.ndim == 2 or (attn_mask.ndim == 3 and batched) else AssertionError
            raise error(f"{_OP}: attn_mask must have shape {shapes[0]} or {shapes[1]}, got {attn_mask._shape}")
        attn_mask = _as_addend("attn_mask", attn_mask.view(scores) if attn_mask.ndim == 3 else attn_mask, dtype)
    if padding is None:
        return attn_mask
    shape = (batch, keys) if batched else (keys,)
    _require(padding._shape == shape, f"key_padding_mask must have shape {shape}, got {padding._shape}")
    padding = _as_addend("key_padding_mask", padding, dtype).view(batch, 1, 1, keys)
    return padding if attn_mask is None else attn_mask + padding


@checked
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    _batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Project (length, batch, width) or (length, width) inputs, attend with each head, and project the joined heads.

    Returns the output and, with ``need_weights``, the attention weights. A bool mask is true where a key is hidden.
    ``is_causal`` promises that ``attn_mask`` is the causal mask.
    """
    inputs, batched, width = (query, key, value), query.ndim == 3, embed_dim_to_check
    shapes = f"got shapes {query._shape}, {key._shape} and {value._shape}"
    _require(query.ndim == key.ndim == value.ndim in (2, 3), f"the inputs must be all 2-D or all 3-D, {shapes}")
    _require(query._shape[-1] == width, f"the query's embedding dimension must be {width}, {shapes}")
    _require(key._shape[:-1] == value._shape[:-1], f"the key and the value must match in length and batch, {shapes}")
    _require(width % num_heads == 0, f"the embedding dimension {width} must be divisible by {num_heads} heads")
    _require((bias_k is None) == (bias_v is None), "bias_k and bias_v must be given together")
    _require(
        bias_k is None or (static_k is None and static_v is None), "a bias cannot be added to static keys or values"
    )
    if is_causal and attn_mask is None:
        raise RuntimeError(f"{_OP}: is_causal is a hint and needs attn_mask, as from generate_square_subsequent_mask")

    weights = [q_proj_weight, k_proj_weight, v_proj_weight] if use_separate_proj_weight else [in_proj_weight]
    matrices = [weight for weight in weights if weight is not None]
    _require(len(matrices) == len(weights), "a projection weight is missing")
    if len(matrices) == 1 and query is key is value:
        projected = linear(query, matrices[0], in_proj_bias).chunk(3, -1)
    else:
        biases = [None] * 3 if in_proj_bias is None else in_proj_bias.chunk(3)
        projected = tuple(map(linear, inputs, matrices[0].chunk(3) if len(matrices) == 1 else matrices, biases))

    def split_heads(x: Tensor) -> Tensor:
        x = (x if batched else x.unsqueeze(0 if _batch_first else 1)).unflatten(2, (num_heads, width // num_heads))
        return x.permute(0, 2, 1, 3) if _batch_first else x.permute(1, 2, 0, 3)

    def from_static(x: Tensor) -> Tensor:
        _require(x._shape[::2] == (len(q) * num_heads, q._shape[3]), f"static keys or values have shape {x._shape}")
        return x.unflatten(0, q._shape[:2])

    q, k, v = map(split_heads, projected)
    if len(k) != len(q):
        raise RuntimeError(f"{_OP}: the query and the key must have the same batch size, {shapes}")
    k, v = k if static_k is None else from_static(static_k), v if static_v is None else from_static(static_v)
    mask = _joint_mask(attn_mask, key_padding_mask, (*q._shape[:3], k._shape[2]), batched, q._dtype)
    if bias_k is not None and bias_v is not None:
        k, v = (
            cat([x, bias.to(x._dtype).view(num_heads, 1, -1).expand(len(q), -1, -1, -1)], 2)
            for x, bias in ((k, bias_k), (v, bias_v))
        )
    if add_zero_attn:
        k, v = pad(k, (0, 0, 0, 1)), pad(v, (0, 0, 0, 1))
    if mask is not None and mask._shape[-1] < k._shape[2]:
        mask = pad(mask, (0, k._shape[2] - mask._shape[-1]))

    p, attention = dropout_p if training else 0.0, None
    if need_weights:
        scores = (q * (1 / math.sqrt(q._shape[3]))) @ k.mT
        attention = (scores if mask is None else scores + mask.to(scores._dtype)).softmax(-1)
        attention = dropout(attention, p)
        mixed = attention @ v
        attention = attention.mean(1) if average_attn_weights else attention
        attention = attention if batched else attention[0]
    else:
        causal = is_causal and key_padding_mask is None
        mixed = scaled_dot_product_attention(q, k, v, None if causal else mask, p, causal)
    joined = mixed.permute(0, 2, 1, 3) if _batch_first else mixed.permute(2, 0, 1, 3)
    output = linear(joined.reshape(query._shape), out_proj_weight, out_proj_bias)
    if _batch_first and batched:
        output._own_notes().mask_order = 1, 0, 2
    return output, attention

"""Dropout. A twister's mask is kept at one bit for each element. A counter's is worked out again from its key."""

from __future__ import annotations

import math
from typing import Any

from .. import _dtypes
from .._core.generator import Generator
from .._core.interception import is_transformed
from .._core.tensor import Tensor
from .._dispatch import Creation, Primitive, check_kind
from .._dispatch.families import Batch
from .._dispatch.shortcuts import with_shortcuts
from .._shapes import Shape
from ..backends import _host, _kernels
from ..backends._backend import Array, Backend
from ..backends._kernels import twisted
from ..backends._selection import for_data
from ..backends._twister import Twister
from ._random.samplers import source_for
from ._random.twisted import Twisted, order_in_memory, restored


def _times_a_mask(op: Primitive, batch: Batch, x: Tensor, **options: Any) -> Any:
    if batch.has(options.get("bits")):
        return NotImplemented
    differs = op.draws and batch.randomness == "different"
    mask = op(x.new_ones((batch.size, *x._shape) if differs else x._shape), **options)
    return batch.composed(lambda: x * (batch.batched(mask) if differs else mask))


def _tangent(op: Primitive, tangents: Any, result: Tensor, x: Tensor, **options: Any) -> Tensor:
    return tangents[0] * op(x.new_ones(x._shape), **options)


def _define(kernel: Any, name: str, **traits: Any) -> Primitive:
    return Primitive(
        kernel, name, results=lambda x: x.shape, batching=_times_a_mask, tangent=_tangent, kinds="fc", **traits
    )


DROP = _define(_kernels.dropout, "dropout", channels_last=True, draws=True)
# This repeats an earlier draw, which vmap must not take for a new one.
DROP_AGAIN = _define(_kernels.dropout, "dropout_grad", channels_last=True)
DROP.gradients(lambda grad, p, key: DROP_AGAIN(grad, p=p, key=key))
DROP_AGAIN.gradients(lambda grad, p, key: DROP_AGAIN(grad, p=p, key=key))

TIMES_BITS = _define(twisted.times_bits, "masked_dropout", tensors=("bits",))
TIMES_BITS.gradients(lambda grad, bits, scale: TIMES_BITS(grad, bits=bits, scale=scale))


@Creation.define("dropout_mask", draws=True, heavy=True)
def _mask(backend: Backend, *, shape: Shape, dtype: _dtypes.dtype, count: int, p: float, key: Twister) -> Array:
    with key.lock:
        masks = [twisted.coin_bits(backend, count, p, key) for _ in range(math.prod(shape[:-1]))]  # several under vmap
    masks = [_kernels.from_host(backend, mask) for mask in masks]
    return masks[0] if len(shape) == 1 else backend.xp.reshape(backend.xp.stack(masks), shape)


def kept_bits(source: Twisted, count: int, p: float) -> Tensor:
    """Which of so many elements stay, if each is dropped with probability ``p``."""
    shape = (twisted.mask_length(count),)
    return _mask(source.backend, shape=shape, dtype=_dtypes.int64, count=count, p=1 - p, key=source.key)


def dropped(op: str, x: Tensor, p: float, generator: Generator | None) -> Tensor:
    """Zero each element with probability ``p`` < 1, and scale up the rest."""
    check_kind(op, x._dtype, "fc")
    is_replayable = generator is None and x._notes.mask_order is None  # a replay does not look at a tensor's notes
    return _dropped_quickly(x, p, op) if is_replayable else _dropped(x, p, op, generator)


def _dropped(x: Tensor, p: float, op: str, generator: Generator | None = None) -> Tensor:
    source = source_for(op, generator, for_data(x._backend))
    if not isinstance(source, Twisted):
        return DROP(x, p=p, key=source.key)
    own_order = order_in_memory(x)
    order = own_order or (x._notes.mask_order if x.ndim == len(x._notes.mask_order or ()) else None)
    scale = float(_host.NATIVE_DTYPES[x._dtype.to_real()].type(1 / (1 - p)))  # rounded as the mask is in PyTorch
    if x._is_sparse:  # only its stored values are dropped
        count = x._entries()[1].numel()  # type: ignore[attr-defined]
        return TIMES_BITS(x, bits=kept_bits(source, count, p), scale=scale)
    if is_transformed():  # vmap may need a mask for each sample
        return x * (source.in_order(order, x._shape, lambda shape: source.coins(shape, 1 - p)).to(x._dtype) * scale)
    bits = kept_bits(source, x.numel(), p)
    if order is None:
        return TIMES_BITS(x, bits=bits, scale=scale)
    return restored(TIMES_BITS(x.permute(order), bits=bits, scale=scale), order)._copy_in_order(own_order)


_dropped_quickly = with_shortcuts(_dropped, "dropout")

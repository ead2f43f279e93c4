"""Padding, with a constant or with the tensor's own elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import _shapes
from .._core.tensor import Tensor
from .._dispatch import Primitive, families
from .._dispatch.publishing import function
from .._dispatch.shortcuts import planned
from .._dtypes import Number
from .._shapes import Shape
from ..backends._kernels import padding as kernels
from ._creation import check_representable


def _pad_samples(
    op: Primitive, batch: families.Batch, x: Tensor, *, before: Shape, after: Shape, **options: Any
) -> Any:
    return op(batch.stacked(x), before=(0, *before), after=(0, *after), **options)


_pad = Primitive(
    kernels.pad,
    results=lambda x, before, after: tuple(map(sum, zip(x.shape, before, after))),
    batching=_pad_samples,
    tangent=lambda op, tangents, result, x, **options: op(tangents[0], **options | {"value": 0}),
    widens="",
    channels_last=True,
)
_pad_grad = Primitive(
    kernels.pad_grad,
    results=lambda grad, before, after: tuple(n - first - last for n, first, last in zip(grad.shape, before, after)),
    batching=_pad_samples,
    tangent=families.linear,
    channels_last=True,
)


def _trimmed(x: Tensor, before: Sequence[int], after: Sequence[int]) -> Tensor:
    for dim, (first, last) in enumerate(zip(before, after)):
        x = x.narrow(dim, first, x._shape[dim] - first - last) if first or last else x
    return x


_pad.gradients(
    lambda grad, before, after, mode: (
        _trimmed(grad, before, after) if mode == "constant" else _pad_grad(grad, before=before, after=after, mode=mode)
    )
)
_pad_grad.gradients(lambda outer, before, after, mode: _pad(outer, before=before, after=after, mode=mode, value=0))


def _positive(amounts: Shape, sign: int) -> Shape:
    return tuple(max(sign * amount, 0) for amount in amounts)


@planned
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: Number | None = None) -> Tensor:
    """Pad the last dimensions. ``pad`` holds (before, after) pairs from the last one back; negative ones crop.

    ``mode`` is ``"constant"``, ``"reflect"``, ``"replicate"`` or ``"circular"``.
    """
    amounts = _shapes.as_ints("pad", "pad", pad)
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise RuntimeError(f"pad: needs at most {input.ndim} (before, after) pairs, got {amounts}")
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise NotImplementedError(f"pad: mode must be constant, reflect, replicate or circular, got {mode!r}")
    if mode != "constant" and value:
        raise RuntimeError(f"pad: mode {mode!r} takes no value, got {value}")
    others = (0,) * (input.ndim - len(amounts) // 2)
    before, after = others + amounts[-2::-2], others + amounts[::-2]
    crops_first = mode in ("constant", "circular")  # the other two may copy from what they crop
    for dim, (size, *ends) in enumerate(zip(input._shape, before, after)):
        left = size + sum(min(end, 0) for end in ends) if crops_first else size
        if any(ends) and (left < 0 if mode == "constant" else min(left, size + sum(ends)) < 1):
            raise RuntimeError(f"pad: {tuple(ends)} leaves nothing of the {size} elements of dimension {dim}")
        if any(ends) and max(ends) > {"reflect": left - 1, "circular": left}.get(mode, max(ends)):
            raise RuntimeError(f"pad: {mode} padding {tuple(ends)} is too large for a dimension of size {left}")
    _shapes.as_shape("pad", tuple(map(sum, zip(input._shape, before, after))))
    crops = _positive(before, -1), _positive(after, -1)
    x = _trimmed(input, *crops) if crops_first else input
    fill = check_representable("pad", value, input._dtype) if value else 0
    x = _pad(x, before=_positive(before, 1), after=_positive(after, 1), mode=mode, value=fill)
    if mode == "circular":
        return x.contiguous()
    return x if crops_first or min(amounts, default=0) >= 0 else _trimmed(x, *crops).clone()


_padded = pad


@function(out=False)
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: Number = 0) -> Tensor:
    """Return ``nn.functional.pad`` with a constant."""
    return _padded(input, pad, "constant", value)

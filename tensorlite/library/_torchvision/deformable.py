"""Deformable convolution: each tap of the window reads the image at an offset of its own, between four pixels."""

from __future__ import annotations

from ... import _dtypes
from ..._api import arange, cat, stack
from ..._core.tensor import Tensor
from ...nn import functional as F

_SAMPLED = 1 << 24  # the most values that are sampled at a time, unless one image has more


def _neighbours(at: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the two pixels around each position and their weights. Those outside the image weigh nothing."""
    at = at.clamp(-2, size + 1)
    below = at.detach().floor()
    pixels = stack([below, below + 1], -1).nan_to_num(0)
    weights = stack([1 - (at - below), at - below], -1) * ((pixels >= 0) & (pixels < size))
    return pixels.clamp(0, size - 1).long(), weights


def _sampled(input: Tensor, y: Tensor, x: Tensor, mask: Tensor | None) -> Tensor:
    """Positions are (images, rows, columns, offset groups, taps). The result adds each group's channels to that."""
    (images, channels, height, width), groups = input.shape, y.shape[3]
    table = input.reshape(images * groups, channels // groups, height * width).mT.flatten(0, 1)
    (rows, down), (columns, across) = _neighbours(y, height), _neighbours(x, width)
    planes = arange(images * groups, device=input.device).view(images, 1, 1, groups, 1, 1)
    pixels = ((planes * height + rows) * width)[..., None] + columns[..., None, :]
    weights = (down if mask is None else down * mask[..., None])[..., None] * across[..., None, :]
    values = F.embedding_bag(pixels.reshape(-1, 4), table, mode="sum", per_sample_weights=weights.reshape(-1, 4))
    return values.view(*y.shape, channels // groups)


def deform_conv2d(
    input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, stride_h: int, stride_w: int, pad_h: int,
    pad_w: int, dilation_h: int, dilation_w: int, groups: int, offset_groups: int, use_mask: bool,
) -> Tensor:  # fmt: skip
    op, tensors = "deform_conv2d", (input, weight, offset, *[mask] * use_mask)
    if any(x.ndim != 4 or x.dtype is not input.dtype for x in tensors):
        raise RuntimeError(f"{op}: needs 4-D tensors of one dtype, got {[(x._shape, x.dtype) for x in tensors]}")
    strides, pads, dilations = (stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w)
    (images, channels, *size), (filters, per_group, *window) = input.shape, weight.shape
    if min(*strides, *dilations, *window, groups, offset_groups) < 1 or min(pads) < 0:
        raise RuntimeError(f"{op}: bad window {window}, stride {strides}, padding {pads} or dilation {dilations}")
    if per_group * groups != channels or filters % groups or channels % offset_groups or bias.shape != (filters,):
        raise RuntimeError(
            f"{op}: weight {weight._shape} and bias {bias._shape} do not fit {channels} channels in {groups} groups "
            f"and {offset_groups} offset groups"
        )
    out = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, p, d, k, s in zip(size, pads, dilations, window, strides)]
    taps = window[0] * window[1]
    for name, x, per_tap in [("offset", offset, 2), *[("mask", mask, 1)] * use_mask]:
        if x.shape != (wanted := (images, offset_groups * taps * per_tap, *out)) or min(out) < 1:
            raise RuntimeError(f"{op}: {name}.shape is not valid: needs {wanted}, got {x._shape}")
    dtype = _dtypes.promote_types(input.dtype, _dtypes.float32)

    def by_position(x: Tensor) -> Tensor:
        return x.to(dtype).unflatten(1, (offset_groups, taps)).permute(0, 3, 4, 1, 2)

    down, across = (
        (arange(n, device=input.device) * s - p)[:, None] + arange(k, device=input.device) * d
        for n, s, p, k, d in zip(out, strides, pads, window, dilations)
    )
    y = by_position(offset[:, 0::2]) + down.repeat_interleave(window[1], 1).view(-1, 1, 1, taps)
    x = by_position(offset[:, 1::2]) + across.repeat(1, window[0]).view(-1, 1, taps)
    filters_by_group = weight.to(dtype).reshape(groups, -1, per_group, *window).movedim(2, -1).flatten(2)
    step, parts = max(_SAMPLED // (channels * taps * out[0] * out[1]), 1), []
    for some in (slice(start, start + step) for start in range(0, max(images, 1), step)):
        values = _sampled(input[some].to(dtype), y[some], x[some], by_position(mask[some]) if use_mask else None)
        values = values.transpose(3, 4).reshape(len(values), out[0] * out[1], taps, groups, per_group)
        parts.append(filters_by_group @ values.movedim(3, 1).flatten(3).mT)
    return (cat(parts).view(images, filters, *out) + bias[:, None, None]).to(input.dtype)

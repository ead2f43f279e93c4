"""Bilinear sampling and its transpose, which differentiate into one another."""

from __future__ import annotations

from typing import Any

from .._core.tensor import Tensor
from .._dispatch import Primitive
from .._dispatch.families import Batch
from ..backends._kernels.grids import Slopes, bilinear_sample, bilinear_spread


def _as_more_images(op: Primitive, batch: Batch, *operands: Tensor, **options: Any) -> Tensor:
    result = op(*[batch.stacked(x).flatten(0, 1) for x in operands], **options)
    return result.unflatten(0, (batch.size, len(operands[0])))


_TRAITS: dict[str, Any] = {"kinds": "f", "batching": _as_more_images}
SAMPLE = Primitive(
    bilinear_sample, "grid_sampler_2d", results=lambda images, y: (*images.shape[:2], y.shape[1]), **_TRAITS
)
_spread = Primitive(
    bilinear_spread, "grid_sampler_2d_backward", results=lambda values, image: (*values.shape[:2], *image), **_TRAITS
)


def _place_grad(values: Tensor, images: Tensor, y: Tensor, x: Tensor, slopes: Slopes, axis: int) -> Tensor:
    if slopes[axis]:  # between pixels, the slope along an axis does not change along it
        return y.new_zeros(y._shape)
    return (SAMPLE(images, y, x, slopes=(slopes[0] or axis == 0, slopes[1] or axis == 1)) * values).sum(1)


SAMPLE.gradients(
    lambda grad, images_shape, y, x, slopes: _spread(grad, y, x, image=images_shape[2:], slopes=slopes),
    lambda grad, images, y, x, slopes: _place_grad(grad, images, y, x, slopes, 0),
    lambda grad, images, y, x, slopes: _place_grad(grad, images, y, x, slopes, 1),
)
_spread.gradients(
    lambda outer, y, x, slopes: SAMPLE(outer, y, x, slopes=slopes),
    lambda outer, values, y, x, slopes: _place_grad(values, outer, y, x, slopes, 0),
    lambda outer, values, y, x, slopes: _place_grad(values, outer, y, x, slopes, 1),
)

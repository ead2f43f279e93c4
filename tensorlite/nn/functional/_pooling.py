"""The poolings that are written in other ops, and unpooling."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

from ... import _dtypes, _shapes
from ..._api import arange, where
from ..._core.tensor import Tensor
from ..._dispatch import check_kind
from ..._dispatch.publishing import checked, named
from ..._operations._conv import check_rank, per_dimension
from ..._operations._pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from ..._shapes import Ints
from ._shared import composed

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool1d_with_indices", "adaptive_max_pool2d", "adaptive_max_pool2d_with_indices",
    "adaptive_max_pool3d", "adaptive_max_pool3d_with_indices", "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "fractional_max_pool2d", "fractional_max_pool2d_with_indices", "fractional_max_pool3d",
    "fractional_max_pool3d_with_indices", "lp_pool1d", "lp_pool2d", "lp_pool3d", "max_pool1d",
    "max_pool1d_with_indices", "max_pool2d", "max_pool2d_with_indices", "max_pool3d", "max_pool3d_with_indices",
    "max_unpool1d", "max_unpool2d", "max_unpool3d",
]  # fmt: skip

Pool = Callable[..., Any]


def _lp_pool(rank: int, average: Pool, maximum: Pool) -> Pool:
    op = f"lp_pool{rank}d"

    def pool(
        input: Tensor, norm_type: float, kernel_size: Ints, stride: Ints | None = None, ceil_mode: bool = False
    ) -> Tensor:
        if not norm_type:
            raise ValueError(f"{op}: norm_type must not be zero")
        if math.isinf(norm_type):
            sign = math.copysign(1, norm_type)
            return sign * maximum(sign * input.abs(), kernel_size, stride, ceil_mode=ceil_mode)
        means = average(input**norm_type, kernel_size, stride, ceil_mode=ceil_mode)
        count = math.prod(per_dimension(op, "kernel_size", kernel_size, rank, 1))
        return (where(means == 0, 0, means) * count) ** (1 / norm_type)  # where() stops an infinite gradient at zero

    return composed(named(op, "Return ``sum(input ** norm_type) ** (1 / norm_type)`` of each window.", pool))


def _max_unpool(rank: int) -> Pool:
    op = f"max_unpool{rank}d"

    def unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        check_rank(op, input._shape, rank)
        if indices._shape != input._shape or indices._dtype is not _dtypes.int64:
            raise RuntimeError(f"{op}: the indices must be int64 of shape {input._shape}, got {indices._describe()}")
        sizes = per_dimension(op, "kernel_size", kernel_size, rank, 1)
        strides = sizes if stride is None else per_dimension(op, "stride", stride, rank, 1)
        dims = zip(input._shape[-rank:], sizes, strides, per_dimension(op, "padding", padding, rank, 0))
        usual = image = tuple((count - 1) * step + size - 2 * pad for count, size, step, pad in dims)
        if output_size is not None:
            image = _shapes.as_ints(op, "output_size", output_size)
            image = image[2:] if len(image) == rank + 2 else image
            if len(image) != rank or any(abs(a - b) >= step for a, b, step in zip(image, usual, strides)):
                raise ValueError(f"{op}: output_size must be less than a stride {strides} from {usual}, got {image}")
        zeros = input.new_zeros(input._shape[:-rank] + image)
        return zeros.flatten(-rank).scatter(-1, indices.flatten(-rank), input.flatten(-rank)).view(zeros._shape)

    return checked(named(op, "Put maxima back at the ``indices`` that max pooling gave, in an image of zeros.", unpool))


def _fractional_max_pool(rank: int) -> Pool:
    op = f"fractional_max_pool{rank}d"

    def pool(
        input: Tensor,
        kernel_size: Ints,
        output_size: Ints | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        check_rank(op, input._shape, rank)
        check_kind(op, input._dtype, "f")
        planes, image = input._shape[:-rank], input._shape[-rank:]
        if output_size is None:
            if output_ratio is None:
                raise ValueError(f"{op}: needs an output_size or an output_ratio")
            ratios = output_ratio if isinstance(output_ratio, Sequence) else [output_ratio] * rank
            output_size = [int(size * ratio) for size, ratio in zip(image, ratios, strict=True)]
        sizes = per_dimension(op, "kernel_size", kernel_size, rank, 1)
        counts = per_dimension(op, "output_size", output_size, rank, 1)
        if any(count + size - 1 > length for count, size, length in zip(counts, sizes, image)):
            raise RuntimeError(f"{op}: {counts} different windows of size {sizes} do not fit in the image {image}")
        noise = input.new_empty(*planes, rank).uniform_() if _random_samples is None else _random_samples.detach()
        shifts = noise.to(_dtypes.promote_types(noise._dtype, _dtypes.float32)).reshape(*planes, 1, rank).unbind(-1)
        shifts = shifts[::-1] if rank == 2 else shifts
        places: Any = 0  # flat positions, as (*planes, *outputs, *taps)
        for dim, (length, size, count, shift) in enumerate(zip(image, sizes, counts, shifts)):
            outputs, step = arange(count, device=input.device), (length - size) / max(count - 1, 1)
            starts = where(
                outputs == count - 1, length - size, ((outputs + shift) * step).long() - (shift * step).long()
            )
            spread = [1] * (2 * rank)
            spread[dim], spread[rank + dim] = count, size
            places = places * length + (starts[..., None] + arange(size, device=input.device)).view(*planes, *spread)
        flat, places = input.flatten(-rank), places.flatten(-rank)
        best = flat.detach().gather(-1, places.flatten(len(planes))).view(places._shape).argmax(-1, True)
        indices = places.gather(-1, best).squeeze(-1)
        values = flat.gather(-1, indices.flatten(-rank)).view(indices._shape)
        return (values, indices) if return_indices else values

    return checked(named(op, "Return the maxima of windows that lie a random, fractional stride apart.", pool))


def _with_indices(pool: Pool) -> Pool:
    def run(*args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(pool).bind(*args, **kwargs).arguments
        return pool(**arguments | {"return_indices": True})

    return named(f"{pool.__name__}_with_indices", f"Return :func:`{pool.__name__}` and its indices.", run)


lp_pool1d = _lp_pool(1, avg_pool1d, max_pool1d)
lp_pool2d = _lp_pool(2, avg_pool2d, max_pool2d)
lp_pool3d = _lp_pool(3, avg_pool3d, max_pool3d)
max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))
fractional_max_pool2d, fractional_max_pool3d = map(_fractional_max_pool, (2, 3))

max_pool1d_with_indices = _with_indices(max_pool1d)
max_pool2d_with_indices = _with_indices(max_pool2d)
max_pool3d_with_indices = _with_indices(max_pool3d)
adaptive_max_pool1d_with_indices = _with_indices(adaptive_max_pool1d)
adaptive_max_pool2d_with_indices = _with_indices(adaptive_max_pool2d)
adaptive_max_pool3d_with_indices = _with_indices(adaptive_max_pool3d)
fractional_max_pool2d_with_indices = _with_indices(fractional_max_pool2d)
fractional_max_pool3d_with_indices = _with_indices(fractional_max_pool3d)

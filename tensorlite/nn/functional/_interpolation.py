"""Resizing images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ... import _dtypes, _shapes
from ..._core.tensor import Tensor
from ..._dispatch import check_kind
from ..._dispatch.publishing import checked
from ..._operations import _pooling
from ..._operations._patches import NEAREST_BYTE, RESAMPLE
from ..._shapes import Ints, Shape
from ...backends._kernels.resampling import Resize
from ._shared import composed

__all__ = ["interpolate", "upsample", "upsample_bilinear", "upsample_nearest"]

Scales = float | Sequence[float]

# The filter of each mode, and the numbers of spatial dimensions that it is for.
_MODES = {name: (name, (1, 2, 3)) for name in ("nearest", "nearest-exact", "area")} | {
    "linear": ("linear", (1,)),
    "bilinear": ("linear", (2,)),
    "trilinear": ("linear", (3,)),
    "bicubic": ("cubic", (2,)),
    "lanczos": ("lanczos", (2,)),
}


def _output_size(image: Shape, size: Any, scale_factor: Any, recompute: bool | None) -> tuple[Shape, Sequence[Any]]:
    """The new size, and for each dimension the scale to sample at, or None for the ratio of the sizes."""
    if (size is None) == (scale_factor is None) or (size is not None and recompute):
        raise ValueError("interpolate: needs either size, or scale_factor with or without recompute_scale_factor")
    given = scale_factor if size is None else size
    given = given if isinstance(given, list | tuple) else [given] * len(image)
    if len(given) != len(image):
        raise ValueError(f"interpolate: an image of size {image} needs {len(image)} sizes or scales, got {given}")
    if size is not None:
        return _shapes.as_ints("interpolate", "size", given), [None] * len(image)
    counts = tuple(math.floor(length * float(scale)) for length, scale in zip(image, given))
    return counts, [None if recompute else float(scale) for scale in given]


@composed
def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: Scales | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize (batch, channels, ...), for images of one to three dimensions.

    ``mode`` is ``"nearest"``, ``"nearest-exact"``, ``"area"``, ``"linear"``, ``"bilinear"``, ``"trilinear"``,
    ``"bicubic"`` or ``"lanczos"``. ``align_corners`` lines up the centres of the corner pixels, and not their edges.
    ``antialias`` widens the filter when shrinking.
    """
    op, image = "interpolate", input._shape[2:]
    filter, ranks = _MODES.get(mode, (mode, ()))
    copies = filter.startswith("nearest")
    if align_corners is not None and (copies or mode == "area"):
        raise ValueError(f"{op}: mode {mode!r} takes no align_corners")
    counts, scales = _output_size(image, size, scale_factor, recompute_scale_factor)
    if antialias and (ranks != (2,) or len(image) != 2):
        raise ValueError(f"{op}: antialias needs a 4-D input and mode 'bilinear', 'bicubic' or 'lanczos', got {mode!r}")
    if len(image) not in ranks:
        raise NotImplementedError(
            f"{op}: mode {mode!r} is not for a {input.ndim}-D input. The first two dimensions are the batch and the "
            f"channels, and the modes are {', '.join(_MODES)}."
        )
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError(f"{op}: mode 'lanczos' needs antialias=True and no align_corners")
    if mode == "area":
        return getattr(_pooling, f"adaptive_avg_pool{len(image)}d")(input, counts)
    if min(input._shape[1:] + counts) < 1:
        raise RuntimeError(f"{op}: only the batch may be empty, got shape {input._shape} and output size {counts}")
    shape = _shapes.as_shape(op, input._shape[:2] + counts)
    pixels = input._dtype is _dtypes.uint8 and (copies or len(image) == 2)
    check_kind(op, input._dtype, "uf" if pixels else "f")
    if not shape[0]:
        return input.reshape(shape).clone()
    # For a small or channels-last image, PyTorch finds the nearest pixels in float32, and goes by the sizes and not
    # the scale where they stay or double.
    channels_last = input.ndim > 3 and shape[1] > 3 and input.movedim(1, -1).is_contiguous()
    rough = copies and (channels_last or (len(image) == 2 and sum(counts) <= 128))
    by_size = rough and mode == "nearest"
    filter = "nearest-rounded" if filter == "nearest-exact" and not rough else filter
    precision = "float64" if input._dtype is _dtypes.float64 and not rough else "float32"
    x = input
    for dim, length, count, scale in reversed([*zip(range(2, input.ndim), image, counts, scales)]):
        if count == length and (antialias or filter == "linear" or scale in (None, 1) or by_size):
            continue
        step = length / count if scale is None or (by_size and count == 2 * length) else 1 / scale
        if align_corners:
            step = (length - 1) / (count - 1) if count > 1 else 0.0
        resize = Resize(length, count, filter, step, bool(align_corners), bool(antialias), precision)
        if pixels and not copies:
            resize = resize._replace(precision="float64", fixed_point=True)
            x = NEAREST_BYTE(RESAMPLE(x.float(), dim=dim, resize=resize))
        else:
            x = RESAMPLE(x, dim=dim, resize=resize)
    if x is not input:
        return x.to(input._dtype)
    order = _shapes.channels_last_order(x.ndim)  # the only layout that a resized image keeps
    return x._copy_in_order(order if x.ndim > 3 and x._dense_order() == order else None)


@checked
def upsample(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: Scales | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """An older name for :func:`interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


@checked
def upsample_nearest(input: Tensor, size: Ints | None = None, scale_factor: Scales | None = None) -> Tensor:
    """Return :func:`interpolate` with ``mode="nearest"``."""
    return interpolate(input, size, scale_factor)


@checked
def upsample_bilinear(input: Tensor, size: Ints | None = None, scale_factor: Scales | None = None) -> Tensor:
    """Return :func:`interpolate` with ``mode="bilinear"`` and ``align_corners=True``."""
    return interpolate(input, size, scale_factor, "bilinear", True)

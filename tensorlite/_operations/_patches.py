"""The linear maps of images: resizing one dimension, and laying out sliding windows."""

from __future__ import annotations

import math

from .. import _shapes
from .._dispatch import Pointwise, Primitive
from .._dispatch.families import as_more_samples, linear
from ..backends._kernels import elementwise, patches
from ..backends._kernels.resampling import resample

RESAMPLE = Primitive(
    resample,
    "upsample",
    results=lambda x, dim, resize: _shapes.with_size(
        x.shape, dim, resize.size if resize.transposed else resize.outputs
    ),
    batching=as_more_samples,
    tangent=linear,
    kinds="uf",
    channels_last=True,
)
RESAMPLE.gradients(
    lambda grad, dim, resize: RESAMPLE(grad, dim=dim, resize=resize._replace(transposed=not resize.transposed))
)

NEAREST_BYTE = Pointwise(elementwise.nearest_byte, kinds="f")

UNFOLD = Primitive(
    patches.unfold,
    "im2col",
    results=lambda x, window: (x.shape[0], x.shape[1] * math.prod(window.size), math.prod(window.output(x.shape[2:]))),
    batching=as_more_samples,
    tangent=linear,
    kinds="bfc",
)
FOLD = Primitive(
    patches.fold,
    "col2im",
    results=lambda columns, image, window: (columns.shape[0], columns.shape[1] // math.prod(window.size), *image),
    batching=as_more_samples,
    tangent=linear,
    kinds="bfc",
)
UNFOLD.gradients(lambda grad, x_shape, window: FOLD(grad, image=x_shape[2:], window=window))
FOLD.gradients(lambda grad, window: UNFOLD(grad, window=window))

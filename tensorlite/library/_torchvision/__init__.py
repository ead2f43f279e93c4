"""The operators of torchvision's compiled extension, written in our ops. ``ops.load_library`` imports this.

Each is differentiable as it stands, which older releases of torchvision rely on. Newer ones register gradients of
their own, which call the ``_backward`` operators. Those differentiate the same code.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from ..._core.modes import enable_grad
from ..._core.tensor import Tensor
from ...autograd import grad as gradients
from .._registering import Library
from . import boxes, deformable, regions

_LIBRARY = Library("torchvision", "FRAGMENT")
_REGIONS = "float spatial_scale, SymInt pooled_height, SymInt pooled_width"
_INPUT_SHAPE = "SymInt batch_size, SymInt channels, SymInt height, SymInt width"
_DEFORMABLE = """Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, SymInt stride_h, SymInt stride_w,
    SymInt pad_h, SymInt pad_w, SymInt dilation_h, SymInt dilation_w, SymInt groups, SymInt offset_groups,
    bool use_mask"""


def _define(name: str, arguments: str, kernel: Callable[..., Any], results: int = 1) -> None:
    _LIBRARY.define(f"{name}({arguments}) -> ({', '.join(['Tensor'] * results)})")
    _LIBRARY.impl(name, kernel)


def _pulled_back(grad: Tensor, function: Callable[..., Any], inputs: list[Tensor], *settings: Any) -> Any:
    """The gradients of the first result of ``function(*inputs, *settings)``."""
    with enable_grad():
        leaves = [x.detach().requires_grad_() for x in inputs]
        result = function(*leaves, *settings)
        found = gradients(result[0] if isinstance(result, tuple) else result, leaves, grad, materialize_grads=True)
    return found if len(found) > 1 else found[0]


def _roi_align_backward(grad: Tensor, rois: Tensor, *numbers: Any) -> Tensor:
    return _pulled_back(grad, regions.roi_align, [grad.new_zeros(numbers[3:7])], rois, *numbers[:3], *numbers[7:])


def _ps_backward(pool: Callable[..., Any]) -> Callable[..., Tensor]:
    def backward(grad: Tensor, rois: Tensor, channel_mapping: Tensor, *numbers: Any) -> Tensor:
        return _pulled_back(grad, pool, [grad.new_zeros(numbers[-4:])], rois, *numbers[:-4])

    return backward


def _deform_conv2d_backward(grad: Tensor, *arguments: Any) -> Any:
    return _pulled_back(grad, deformable.deform_conv2d, list(arguments[:5]), *arguments[5:])


def _quantized(*arguments: Any) -> NoReturn:
    raise NotImplementedError("torchvision: tensorlite has no quantized tensors")


_define("nms", "Tensor dets, Tensor scores, float iou_threshold", boxes.nms)
_define("box_iou_rotated", "Tensor boxes1, Tensor boxes2", boxes.box_iou_rotated)
_define("roi_align", f"Tensor input, Tensor rois, {_REGIONS}, int sampling_ratio, bool aligned", regions.roi_align)
_define("roi_pool", f"Tensor input, Tensor rois, {_REGIONS}", regions.roi_pool, 2)
_define("ps_roi_align", f"Tensor input, Tensor rois, {_REGIONS}, int sampling_ratio", regions.ps_roi_align, 2)
_define("ps_roi_pool", f"Tensor input, Tensor rois, {_REGIONS}", regions.ps_roi_pool, 2)
_define("deform_conv2d", _DEFORMABLE, deformable.deform_conv2d)
_define(
    "_roi_align_backward",
    f"Tensor grad, Tensor rois, {_REGIONS}, {_INPUT_SHAPE}, int sampling_ratio, bool aligned",
    _roi_align_backward,
)
_define(
    "_roi_pool_backward",
    f"Tensor grad, Tensor rois, Tensor argmax, {_REGIONS}, {_INPUT_SHAPE}",
    regions.roi_pool_backward,
)
_define(
    "_ps_roi_align_backward",
    f"Tensor grad, Tensor rois, Tensor channel_mapping, {_REGIONS}, int sampling_ratio, {_INPUT_SHAPE}",
    _ps_backward(regions.ps_roi_align),
)
_define(
    "_ps_roi_pool_backward",
    f"Tensor grad, Tensor rois, Tensor channel_mapping, {_REGIONS}, {_INPUT_SHAPE}",
    _ps_backward(functools.partial(regions.ps_roi_pool, margin=0)),
)
_define("_deform_conv2d_backward", f"Tensor grad, {_DEFORMABLE}", _deform_conv2d_backward, 5)
_define("qnms", "Tensor dets, Tensor scores, float iou_threshold", _quantized)
_define(
    "qroi_align",
    "Tensor input, Tensor rois, float input_scale, int input_zero_point, float rois_scale, int rois_zero_point, "
    f"{_REGIONS}, int sampling_ratio, bool aligned",
    _quantized,
)
_LIBRARY.define("_cuda_version() -> int")
_LIBRARY.impl("_cuda_version", lambda: -1)  # it was compiled for none

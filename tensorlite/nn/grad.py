"""The gradients of convolution and batch norm, as functions."""

from .._dispatch.publishing import checked as _checked
from .._operations import _norm
from .._operations._conv import conv1d_input, conv1d_weight, conv2d_input, conv2d_weight, conv3d_input, conv3d_weight

__all__ = [
    "batch_norm",
    "conv1d_input",
    "conv1d_weight",
    "conv2d_input",
    "conv2d_weight",
    "conv3d_input",
    "conv3d_weight",
]

batch_norm = _checked(_norm.batch_norm_grad, "batch_norm")

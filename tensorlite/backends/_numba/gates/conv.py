"""Gates of convolution, which also choose its engine."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .... import _dtypes
from ...._shapes import Shape
from ... import cuda
from ..._backend import PORTABLE, Array, Backend, Kernel
from ..._kernels import Window, conv_input_grad
from .shared import (
    FLOATS,
    NUMBA,
    Least,
    compiled,
)

_COST_OF_A_TAP = 1 << 19  # products, in the time that unrolling spends in Python on each element of a filter
_LEAST_WINOGRAD = 1 << 24  # smaller convolutions gain little, and stay exact on whole numbers


NUMBA._conv_engines.add("direct")


@NUMBA.kernel("conv_scratch")
def _conv_scratch(
    backend: Backend, channels: int, filters: int, padded: Shape, window: Window, groups: int, dtype: _dtypes.dtype
) -> Any:
    if backend._native[dtype] not in FLOATS:
        return NotImplemented
    if backend.conv_engine == "unrolled":  # the compiled product may repack the columns
        return 2 * PORTABLE["conv_scratch"](backend, channels, filters, padded, window, groups, dtype)
    # A padded image and a result; up to three copies of the output's gradient; tables of int64 offsets.
    outputs = math.prod(size + 2 * reach for size, reach in zip(window.positions(padded), window.reach()))
    return (2 * channels * math.prod(padded) + 3 * filters * outputs) * dtype.itemsize + 32 * outputs


def _input_grad_of_few_windows(
    backend: Backend, grad: Array, weight: Array, image: Shape, window: Window, groups: int
) -> Any:
    """The direct engine takes every tap to every input, which is mostly waste if a filter nearly fills the image."""
    useful = math.prod(grad.shape[2:]) * math.prod(window.stride)
    if math.prod(image) < 8 * useful:
        return NotImplemented
    wasted = len(grad) * weight.size * (math.prod(image) - useful) // math.prod(window.stride)
    if wasted < _COST_OF_A_TAP * min(math.prod(window.size), math.prod(grad.shape[2:])):
        return NotImplemented
    unrolling, shape = backend._configured("unrolled", None), (len(grad), weight.shape[1] * groups, *image)
    return conv_input_grad(unrolling, grad, weight, shape=shape, window=window, groups=groups)


def _gate_conv(name: str, products: Callable[..., int], shortcut: Kernel | None = None) -> None:
    @NUMBA.kernel(name)
    def gate(backend: Backend, x: Array, other: Array, *args: Any) -> Any:
        if x.dtype not in FLOATS and backend.conv_engine == "direct":
            raise RuntimeError(f"conv: conv_engine='direct' needs a floating-point dtype, got {x.dtype}")
        if x.dtype not in FLOATS or backend.conv_engine == "unrolled":
            return NotImplemented
        roomy = backend.conv_workspace >= 256 * Least.products  # the pieces were cut to fit the direct engine
        if backend.conv_engine == "auto":
            count, (window, groups) = products(x, other, *args), args[-2:]
            if roomy and count < Least.products:
                return NotImplemented
            if shortcut and (result := shortcut(backend, x, other, *args)) is not NotImplemented:
                return result
            plain = (window.size, window.stride, window.dilation, groups) == ((3, 3), (1, 1), (1, 1), 1)
            if plain and count >= _LEAST_WINOGRAD and x.dtype == np.float32 and not cuda._deterministic:
                result = compiled("winograd", name)(x, other, *args, workspace=backend.conv_workspace)
                if result is not NotImplemented:
                    return result
        return compiled("conv", name)(x, other, *args)


_gate_conv(
    "conv_piece", lambda x, weight, bias, window, groups: len(x) * math.prod(window.output(x.shape[2:])) * weight.size
)
_gate_conv("conv_input_grad_piece", lambda grad, weight, *_: grad.size * weight[0].size, _input_grad_of_few_windows)
_gate_conv(
    "conv_weight_grad_piece", lambda x, grad, window, groups: grad.size * x.shape[1] // groups * math.prod(window.size)
)

"""Softmax and log-softmax in both directions, on cuDNN."""

from __future__ import annotations

import math
from typing import Any

from .._backend import Array, Backend
from .cublas import FACTORS
from .gpu import tuned
from .layout import dense, new
from .libraries import CUDNN, Handle, LibraryError, why_not_cudnn
from .plans import DATA_TYPES


def _add(name: str, function: str, algorithm: int) -> None:
    @tuned(name, "cuDNN")
    def compute(backend: Backend, *arrays: Array, dim: int) -> Any:
        shape, dtype = arrays[0].shape, arrays[0].dtype
        if why_not_cudnn(backend.device) or not 0 < math.prod(shape) < 1 << 31:
            return NotImplemented
        inputs, out, (zero, one) = [dense(x) for x in arrays[::-1]], new(shape, dtype), FACTORS[dtype.itemsize == 8]
        sizes = math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :]), 1
        try:
            layout = Handle(CUDNN.cudnnCreateTensorDescriptor, CUDNN.cudnnDestroyTensorDescriptor)
            described = [each for x in inputs for each in (layout, x.data.ptr)]
            CUDNN.cudnnSetTensor4dDescriptor(layout, CUDNN.TENSOR_NCHW, DATA_TYPES[dtype.name], *sizes)
            getattr(CUDNN, function)(
                CUDNN.handle(), algorithm, CUDNN.SOFTMAX_MODE_CHANNEL, one, *described, zero, layout, out.data.ptr
            )
        except LibraryError:  # the portable kernel needs nothing of cuDNN
            return NotImplemented
        return out


for _name, _algorithm in (("softmax", CUDNN.SOFTMAX_ACCURATE), ("log_softmax", CUDNN.SOFTMAX_LOG)):
    _add(_name, "cudnnSoftmaxForward", _algorithm)
    _add(f"{_name}_grad", "cudnnSoftmaxBackward", _algorithm)

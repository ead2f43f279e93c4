"""Softmax and log-softmax in both directions, on cuDNN."""

from __future__ import annotations

import math
from typing import Any

from .. import cudnn
from .._backend import Array, Backend
from .cublas import FACTORS
from .gpu import tuned
from .layout import dense, new
from .libraries import CUDNN, Handle, LibraryError
from .plans import DATA_TYPES


def _add(name: str, function: str, algorithm: int) -> None:
    @tuned(name, "cuDNN")
    def compute(backend: Backend, *arrays: Array, dim: int) -> Any:
        shape, dtype = arrays[0].shape, arrays[0].dtype
        if CUDNN.problem or not cudnn.enabled or not 0 < math.prod(shape) < 1 << 31:
            return NotImplemented
        inputs, out, (zero, one) = [dense(x) for x in arrays[::-1]], new(shape, dtype), FACTORS[dtype.itemsize == 8]
        layout = Handle(CUDNN.cudnnCreateTensorDescriptor, CUDNN.cudnnDestroyTensorDescriptor)
        sizes = math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :]), 1
        described = [each for x in inputs for each in (layout, x.data.ptr)]
        try:
            CUDNN.cudnnSetTensor4dDescriptor(layout, CUDNN.TENSOR_NCHW, DATA_TYPES[dtype.name], *sizes)
            getattr(CUDNN, function)(
                CUDNN.handle(), algorithm, CUDNN.SOFTMAX_MODE_CHANNEL, one, *described, zero, layout, out.data.ptr
            )
        except LibraryError as error:
            if error.status // 1000 * 1000 not in (CUDNN.STATUS_BAD_PARAM, CUDNN.STATUS_NOT_SUPPORTED):
                raise
            return NotImplemented
        return out


for _name, _algorithm in (("softmax", CUDNN.SOFTMAX_ACCURATE), ("log_softmax", CUDNN.SOFTMAX_LOG)):
    _add(_name, "cudnnSoftmaxForward", _algorithm)
    _add(f"{_name}_grad", "cudnnSoftmaxBackward", _algorithm)

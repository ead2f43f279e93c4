"""NVIDIA's GPUs: devices, streams, memory and random numbers."""

from .._device import OutOfMemoryError
from ..ops import _typed
from ..utils import _lazy
from ._devices import *
from .memory import *
from .random import *
from .streams import *

__getattr__ = _lazy.submodules_of(__name__)

(
    BoolTensor, ByteTensor, CharTensor, ShortTensor, IntTensor, LongTensor,
    HalfTensor, BFloat16Tensor, FloatTensor, DoubleTensor,
) = _typed.classes(__name__)  # fmt: skip

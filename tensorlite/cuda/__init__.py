"""NVIDIA's GPUs: devices, streams, memory and random numbers."""

from .. import _lazy
from .._device import OutOfMemoryError
from .._operations import _typed
from . import _devices, memory, random, streams
from ._devices import *
from .memory import *
from .random import *
from .streams import *

__getattr__ = _lazy.submodules_of(__name__)

(
    BoolTensor, ByteTensor, CharTensor, ShortTensor, IntTensor, LongTensor,
    HalfTensor, BFloat16Tensor, FloatTensor, DoubleTensor,
) = _typed.classes(__name__)  # fmt: skip

__all__ = [*_devices.__all__, *memory.__all__, *random.__all__, *streams.__all__]

"""The Python array API standard, 2025.12, over the same tensors and ops as ``tensorlite``. All of it differentiates."""

from math import e, inf, nan, pi

from .._dtypes import bool_ as bool
from .._dtypes import (
    complex64,
    complex128,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from . import fft, linalg
from ._creation import *
from ._elementwise import *
from ._manipulation import *
from ._reductions import *
from ._searching import *
from ._types import *
from ._types import __array_namespace_info__
from .linalg import matmul, matrix_transpose, tensordot, vecdot

__array_api_version__ = "2025.12"
newaxis = None

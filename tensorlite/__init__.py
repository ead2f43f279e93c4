"""tensorlite: a PyTorch-like deep-learning library in pure Python, with swappable array API backends."""

import importlib
import importlib.util
from math import e, inf, nan, pi
from typing import Any

from . import ops  # first: it fills _api and attaches the tensor methods

# isort: split
from . import autograd, backends, nn, optim, sparse, utils
from ._api import *
from ._core.generator import Generator, default_generator, get_rng_state, initial_seed, manual_seed, seed, set_rng_state
from ._core.modes import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from ._core.tensor import Tensor
from ._device import OutOfMemoryError, device, layout, memory_format
from ._dtypes import (
    bfloat16,
    can_cast,
    complex64,
    complex128,
    dtype,
    finfo,
    float16,
    float32,
    float64,
    get_default_dtype,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    set_default_dtype,
    uint8,
)
from ._dtypes import bool_ as bool
from ._shapes import Size
from .backends._numba.threads import get_num_threads, set_num_threads
from .backends._selection import backend, get_backend, set_default_backend
from .ops._conversion import _unpickle_tensor

__version__ = "2.13.0+tensorlite.0.1.0"  # programs branch on the PyTorch version that they get

short, int, long = int16, int32, int64
half, float, double = float16, float32, float64
cfloat, cdouble = complex64, complex128

strided = layout.strided
contiguous_format = memory_format.contiguous_format
preserve_format = memory_format.preserve_format
channels_last = memory_format.channels_last
channels_last_3d = memory_format.channels_last_3d


def __getattr__(name: str) -> Any:
    """Import the other submodules when they are first used."""
    if name.isidentifier() and not name.startswith("__") and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

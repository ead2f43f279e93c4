"""tensorlite: a PyTorch-like deep-learning library in pure Python, with swappable array API backends."""

import importlib as _importlib
from math import e, inf, nan, pi

from . import _operations  # first: it fills _api and attaches the tensor methods

# isort: split
from ._operations import _sharing, _storage, _typed

# isort: split
from . import autograd, backends, nn, optim, sparse, utils
from ._api import *
from ._commands import run as _run
from ._compat import *
from ._core.generator import Generator, default_generator, get_rng_state, initial_seed, manual_seed, seed, set_rng_state
from ._core.modes import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from ._core.registry import Operation as _Operation
from ._core.tensor import Tensor
from ._device import OutOfMemoryError, device, layout, memory_format
from ._dtypes import (
    bfloat16,
    can_cast,
    complex64,
    complex128,
    dtype,
    finfo,
    float8_e4m3fn,
    float8_e5m2,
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
    uint16,
    uint32,
    uint64,
)
from ._dtypes import bool_ as bool
from ._lazy import add_to_path as _add_to_path
from ._lazy import names_of as _names_of
from ._lazy import submodules_of as _submodules_of
from ._operations._conversion import _unpickle_meta_tensor, _unpickle_tensor
from ._operations._storage import TypedStorage, UntypedStorage
from ._shapes import Size
from .amp import GradScaler
from .amp.autocast_mode import *
from .autograd.anomaly_mode import is_anomaly_check_nan_enabled, is_anomaly_enabled, set_anomaly_enabled
from .backends._numba.threads import get_num_threads, set_num_threads
from .backends._selection import backend, get_backend, set_default_backend
from .func import vmap
from .futures import Future
from .serialization import load, save
from .torch_version import __version__

short, int, long = int16, int32, int64
half, float, double = float16, float32, float64
cfloat, cdouble = complex64, complex128
newaxis = None
torch = _importlib.import_module(__name__)  # PyTorch has this name too, and some libraries reach it by mistake

(
    BoolTensor, ByteTensor, CharTensor, ShortTensor, IntTensor, LongTensor,
    HalfTensor, BFloat16Tensor, FloatTensor, DoubleTensor,
) = _typed.classes(__name__)  # fmt: skip

strided, sparse_coo, sparse_csr, sparse_csc = layout.strided, layout.sparse_coo, layout.sparse_csr, layout.sparse_csc
contiguous_format = legacy_contiguous_format = memory_format.contiguous_format
preserve_format = memory_format.preserve_format
channels_last = memory_format.channels_last
channels_last_3d = memory_format.channels_last_3d

_add_to_path(__name__, "_import_paths")  # so its modules are tensorlite.jit, tensorlite.xpu and so on
__getattr__, __dir__ = _submodules_of(__name__), _names_of(__name__)
_Operation.is_closed = True
_run.inherit_settings()

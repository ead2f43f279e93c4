"""The names from PyTorch's C++ extension that libraries use."""

from __future__ import annotations

import importlib
from typing import Any

from tensorlite._api import get_default_device
from tensorlite._core.generator import Generator
from tensorlite._core.tensor import Tensor
from tensorlite._device import device
from tensorlite._dtypes import dtype
from tensorlite._lazy import submodules_of
from tensorlite._shapes import Size
from tensorlite.cuda import is_available as _has_gpu
from tensorlite.futures import Future
from tensorlite.linalg import LinAlgError as _LinAlgError

TensorBase = _TensorBase = Tensor
_TensorMeta = type(Tensor)

# These are imported when they are asked for, since most libraries need none of them.
_NAMES_BY_HOME = {
    "tensorlite.library._keys": """
        DispatchKey DispatchKeySet _AutoDispatchBelowAutograd _ExcludeDispatchKeyGuard
        _dispatch_has_kernel_for_dispatch_key
    """,
    "tensorlite._core.overriding": """
        DisableTorchFunction DisableTorchFunctionSubclass _disabled_torch_function_impl _is_torch_function_enabled
        _disabled_torch_dispatch_impl _is_torch_function_mode_enabled
    """,
}


def _log_api_usage_once(event: str) -> None:
    """Nothing is logged, whatever ``event`` is."""


def _get_tracing_state() -> None:
    """Return None: TorchScript is never tracing."""


def _get_accelerator() -> device:
    return device("cuda" if _has_gpu() else "cpu")


def _get_default_device() -> str:
    return get_default_device().type


def _get_privateuse1_backend_name() -> str:
    return "privateuseone"


def __getattr__(name: str) -> Any:
    for home, names in _NAMES_BY_HOME.items():
        if name in names.split():
            return globals().setdefault(name, getattr(importlib.import_module(home), name))
    return submodules_of(__name__)(name)

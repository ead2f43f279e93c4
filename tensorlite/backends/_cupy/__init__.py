"""The cupy backend, for NVIDIA's GPUs. This module says whether it can run. It imports CuPy only when asked."""

from __future__ import annotations

import functools
import importlib
import threading
from typing import TYPE_CHECKING

from ..._device import device

if TYPE_CHECKING:
    from .gpu import GpuBackend

INSTALL = 'In the project folder, run: pip install ".[cuda13]" (or ".[cuda12]", for a driver older than 580)'
_NO_DEVICE = 100  # the runtime's error code
_MAJOR, _MINOR = 75, 76  # its numbers for the attributes that hold the compute capability
TURING = (7, 5)  # the oldest compute capability that CUDA 13, and cuDNN from 9.11 on, have code for


class _Current(threading.local):
    index = 0


CURRENT = _Current()  # the GPU that "cuda" stands for


@functools.cache
def survey() -> tuple[int, str]:
    """The number of GPUs that can be used, and if that is none, why."""
    try:
        runtime = importlib.import_module("cupy").cuda.runtime
        importlib.import_module("array_api_compat.cupy")
    except ImportError as error:
        what = "array-api-compat" if error.name == "array_api_compat" else "CuPy"
        cause = "is not installed" if error.name in ("cupy", "array_api_compat") else f"does not load ({error})"
        return 0, f"{what} {cause}. {INSTALL}"
    try:
        if not runtime.driverGetVersion():
            return 0, "NVIDIA's driver is not installed. If this machine has a GPU, get it from nvidia.com/drivers"
        count = runtime.getDeviceCount()
        if count and all(map(_too_old, range(count))):
            return 0, _too_old(0)
        return count, "the driver finds no GPU"
    except runtime.CUDARuntimeError as error:
        if error.status == _NO_DEVICE:
            return 0, "the driver finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
        return 0, f"NVIDIA's driver does not work with this CuPy ({error}). Update the driver. Or: {INSTALL}"


@functools.cache
def capability(index: int) -> tuple[int, int]:
    runtime = importlib.import_module("cupy").cuda.runtime
    return runtime.deviceGetAttribute(_MAJOR, index), runtime.deviceGetAttribute(_MINOR, index)


def _too_old(index: int) -> str:
    """Why the installed CUDA cannot use a GPU, or nothing if it can."""
    found = capability(index)
    if found >= TURING or importlib.import_module("cupy").cuda.runtime.runtimeGetVersion() < 13000:
        return ""
    return (
        f"GPU {index} has compute capability {found[0]}.{found[1]}, and CUDA 13 needs 7.5. "
        'Uninstall cupy-cuda13x, and in the project folder run: pip install ".[cuda12]"'
    )


def devices() -> list[device]:
    return [device("cuda", index) for index in range(survey()[0])]


def _usable_count() -> int:
    count, why = survey()
    if not count:
        raise RuntimeError(f"the device 'cuda' is not available: {why}")
    return count


def index_of(place: device) -> int:
    """The number of the GPU that a device names."""
    index = CURRENT.index if place.index is None else place.index
    if index >= _usable_count():
        raise RuntimeError(f"invalid device ordinal: there is no {place}, only {', '.join(map(str, devices()))}")
    if why := _too_old(index):
        raise RuntimeError(f"the device 'cuda:{index}' is not available: {why}")
    return index


def is_loaded() -> bool:
    return backend.cache_info().currsize > 0


@functools.cache
def backend() -> GpuBackend:
    """The backend that makes tensors on whichever GPU is current."""
    _usable_count()
    from . import (
        arrays,
        contracts,
        conv,
        fused_attention,
        gpu,
        indexing,
        maps,
        norm,
        optim,
        pooling,
        recurrent,
        routines,
        softmax,
        sparse,
    )

    contracts.enforce()
    return gpu.CUPY


def toolkit_version() -> str | None:
    """CUDA's version if there is a GPU to use."""
    if not devices():
        return None
    import cupy

    major, rest = divmod(cupy.cuda.runtime.runtimeGetVersion(), 1000)
    return f"{major}.{rest // 10}"

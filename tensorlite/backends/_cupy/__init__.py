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
        return runtime.getDeviceCount(), "the driver finds no GPU"
    except runtime.CUDARuntimeError as error:
        if error.status == _NO_DEVICE:
            return 0, "the driver finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
        return 0, f"NVIDIA's driver does not work with this CuPy ({error}). Update the driver. Or: {INSTALL}"


def devices() -> list[device]:
    return [device("cuda", index) for index in range(survey()[0])]


def index_of(place: device) -> int:
    """The number of the GPU that a device names."""
    index, (count, why) = CURRENT.index if place.index is None else place.index, survey()
    if not count:
        raise RuntimeError(f"the device 'cuda' is not available: {why}")
    if index >= count:
        raise RuntimeError(f"invalid device ordinal: there is no {place}, only {', '.join(map(str, devices()))}")
    return index


def is_loaded() -> bool:
    return backend.cache_info().currsize > 0


@functools.cache
def backend() -> GpuBackend:
    """The backend that makes tensors on whichever GPU is current."""
    index_of(device("cuda", 0))
    from . import arrays, conv, fused_attention, gpu, indexing, maps, norm, optim, pooling, recurrent, softmax, sparse

    return gpu.CUPY

"""Which GPUs there are, and which is current. Each thread has a current one of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from .. import _device
from ..backends import _cupy
from ..backends._selection import for_device

__all__ = [
    "current_device", "device", "device_count", "device_of", "get_device_capability", "get_device_name",
    "get_device_properties", "init", "is_available", "is_bf16_supported", "is_initialized", "is_tf32_supported",
    "set_device", "synchronize",
]  # fmt: skip


def place_of(given: Any) -> _device.device:
    """A GPU by its number, its name or its device. None is the current one."""
    place = _device.device("cuda" if given is None else given)
    if place.type != "cuda":
        raise ValueError(f"Expected a cuda device, but got: {given}")
    return _device.device("cuda", _cupy.index_of(place))


def cupy_on(given: Any) -> Any:
    """CuPy, ready to work on a GPU."""
    for_device(place_of(given))
    import cupy

    return cupy


def is_available() -> bool:
    """Return whether tensors can be made on a GPU. If not, making one raises an error that says why."""
    return device_count() > 0


def device_count() -> int:
    """Return the number of GPUs that can be used."""
    return _cupy.survey()[0]


def init() -> None:
    """Load the GPU backend now, and not at its first use."""
    cupy_on(None)


def is_initialized() -> bool:
    """Return whether the GPU backend has been loaded."""
    return _cupy.is_loaded()


def current_device() -> int:
    """Return the number of the GPU that ``"cuda"`` stands for."""
    return _cupy.index_of(_device.device("cuda"))


def set_device(device: Any) -> None:
    """Choose this thread's current GPU. A negative number changes nothing."""
    if not (isinstance(device, int) and device < 0):
        _cupy.CURRENT.index = _cupy.index_of(place_of(device))
        init()


@contextlib.contextmanager
def device(device: Any) -> Iterator[None]:
    """Choose the current GPU within a ``with`` block. None or a negative number changes nothing."""
    before = _cupy.CURRENT.index
    set_device(-1 if device is None else device)
    try:
        yield
    finally:
        _cupy.CURRENT.index = before


def device_of(obj: Any) -> contextlib.AbstractContextManager[None]:
    """Make a tensor's GPU the current one within a ``with`` block, if it is on one."""
    return device(obj.get_device())


def synchronize(device: Any = None) -> None:
    """Wait for all the work on a GPU, and raise any error that it found."""
    cupy_on(device).cuda.runtime.deviceSynchronize()
    from ..backends._cupy import faults

    faults.raise_any(for_device(place_of(device)))


def get_device_properties(device: Any = None) -> Any:
    """Return a GPU's ``name``, ``major`` and ``minor`` capability, ``total_memory`` and ``multi_processor_count``."""
    index = place_of(device).index
    found = cupy_on(None).cuda.runtime.getDeviceProperties(index)
    return SimpleNamespace(
        name=found["name"].decode(), major=found["major"], minor=found["minor"], total_memory=found["totalGlobalMem"],
        multi_processor_count=found["multiProcessorCount"], warp_size=found["warpSize"],
    )  # fmt: skip


def get_device_name(device: Any = None) -> str:
    """Return a GPU's name."""
    return get_device_properties(device).name


def get_device_capability(device: Any = None) -> tuple[int, int]:
    """Return a GPU's compute capability."""
    return (found := get_device_properties(device)).major, found.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Return whether the current GPU multiplies bfloat16 matrices itself or, ``including_emulation``, in float32."""
    return is_available() if including_emulation else is_tf32_supported()


def is_tf32_supported() -> bool:
    """Return whether the current GPU has TensorFloat-32."""
    return is_available() and get_device_capability() >= (8, 0)

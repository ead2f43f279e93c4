"""The CPU, with the calls that programs make on any device's module."""

from tensorlite.backends._numba.buffers import release_idle

from . import amp

__all__ = ["amp", "current_device", "device_count", "empty_cache", "is_available", "set_device", "synchronize"]


def is_available() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> str:
    return "cpu"


def set_device(device: object) -> None:
    """There is one CPU device, so nothing changes, whatever ``device`` is."""


def empty_cache() -> None:
    """Give back to the system the buffers that the numba backend is keeping for reuse."""
    release_idle()


def synchronize(device: object = None) -> None:
    """Ops on the CPU have finished when they return, so there is nothing to wait for on any ``device``."""

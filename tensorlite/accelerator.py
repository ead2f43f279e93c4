"""Questions about accelerators of any kind. There is no backend for one."""

from __future__ import annotations

import contextlib
from typing import Any, NoReturn

from .cuda import device_count, empty_cache, is_available, max_memory_allocated, memory_allocated, memory_reserved

__all__ = [
    "current_accelerator", "current_device_index", "current_stream", "device_count", "device_index", "empty_cache",
    "is_available", "max_memory_allocated", "memory_allocated", "memory_reserved", "set_device_index", "synchronize",
]  # fmt: skip


def current_accelerator(check_available: bool = False) -> None:
    """Return the accelerator's device, or None if there is none."""


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError("tensorlite has no backend for an accelerator. Check accelerator.is_available() first.")


current_device_index = current_stream = synchronize = _refuse


def set_device_index(device: Any, /) -> None:
    """Choose the current accelerator. A negative index changes nothing."""
    if not (isinstance(device, int) and device < 0):
        _refuse()


def device_index(device: int | None, /) -> contextlib.AbstractContextManager[None]:
    """Choose the current accelerator within a ``with`` block. None changes nothing."""
    set_device_index(-1 if device is None else device)
    return contextlib.nullcontext()

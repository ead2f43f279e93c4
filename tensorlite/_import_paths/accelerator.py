"""``tensorlite.cuda``, under names that suit any accelerator."""

from __future__ import annotations

from tensorlite._device import device
from tensorlite.cuda import current_device as current_device_index
from tensorlite.cuda import (
    current_stream,
    device_count,
    empty_cache,
    is_available,
    max_memory_allocated,
    memory_allocated,
    memory_reserved,
    synchronize,
)
from tensorlite.cuda import device as device_index
from tensorlite.cuda import set_device as set_device_index

__all__ = [
    "current_accelerator", "current_device_index", "current_stream", "device_count", "device_index", "empty_cache",
    "is_available", "max_memory_allocated", "memory_allocated", "memory_reserved", "set_device_index", "synchronize",
]  # fmt: skip


def current_accelerator(check_available: bool = False) -> device | None:
    """Return the accelerator's device, or None if there is none. That is checked whatever ``check_available`` says."""
    return device("cuda") if is_available() else None

"""The names from the ``nn`` part of PyTorch's C++ extension that libraries use."""

from __future__ import annotations

from typing import Any

from tensorlite import _device
from tensorlite._operations._conversion import parse_destination


def _parse_to(
    *args: Any, device: Any = None, dtype: Any = None, non_blocking: bool = False, memory_format: Any = None
) -> tuple[Any, Any, bool, Any]:
    """Return the device, dtype, ``non_blocking`` and memory format that these arguments of ``to`` mean."""
    device, dtype, flags = parse_destination("to", args, device, dtype)
    return None if device is None else _device.device(device), dtype, non_blocking or any(flags[:1]), memory_format

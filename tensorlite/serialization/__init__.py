"""Checkpoints in PyTorch's formats and in safetensors. See docs/checkpoints.md."""

from collections.abc import Callable as _Callable

from .._device import device as _device
from ._files import get_unsafe_globals_in_checkpoint, load, save
from ._unpickling import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals

__all__ = [
    "add_safe_globals", "clear_safe_globals", "get_safe_globals", "get_unsafe_globals_in_checkpoint", "load",
    "safe_globals", "save",
]  # fmt: skip

MAP_LOCATION = _Callable | _device | str | dict[str, str] | None  # the type of what ``load`` takes as ``map_location``

"""Checkpoints in PyTorch's formats and in safetensors. See docs/checkpoints.md."""

from ._files import get_unsafe_globals_in_checkpoint, load, save
from ._unpickling import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals

__all__ = [
    "add_safe_globals", "clear_safe_globals", "get_safe_globals", "get_unsafe_globals_in_checkpoint", "load",
    "safe_globals", "save",
]  # fmt: skip

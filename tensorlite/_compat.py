"""PyTorch's global switches, and ``compile``."""

from __future__ import annotations

import contextvars
import importlib
import operator
from typing import Any

from ._device import device
from .backends import cuda
from .backends._selection import backend, serving
from .compiler import compile

__all__ = [
    "are_deterministic_algorithms_enabled", "compile", "get_float32_matmul_precision", "get_num_interop_threads",
    "has_cuda", "has_mps", "is_deterministic_algorithms_warn_only_enabled", "set_float32_matmul_precision",
    "set_num_interop_threads", "use_deterministic_algorithms", "get_deterministic_debug_mode",
    "set_deterministic_debug_mode", "get_device_module",
]  # fmt: skip

has_cuda, has_mps = cuda.is_built(), False
_warn_only = False
_lower_precision = "high"


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Ask that the same inputs always give the same results. On the CPU they do already."""
    global _warn_only
    if not isinstance(mode, bool) or not isinstance(warn_only, bool):
        raise TypeError(f"use_deterministic_algorithms: needs bools, got {mode!r} and warn_only={warn_only!r}")
    cuda._deterministic, _warn_only = mode, warn_only


def are_deterministic_algorithms_enabled() -> bool:
    """Return the ``mode`` last given to ``use_deterministic_algorithms``."""
    return cuda._deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """Return the ``warn_only`` last given to ``use_deterministic_algorithms``."""
    return _warn_only


def get_deterministic_debug_mode() -> int:
    """Return 0 if deterministic algorithms are not asked for, 1 if only with ``warn_only``, and otherwise 2."""
    return 0 if not cuda._deterministic else 1 if _warn_only else 2


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """Call ``use_deterministic_algorithms`` for 0 or ``"default"``, 1 or ``"warn"``, and 2 or ``"error"``."""
    level = {"default": 0, "warn": 1, "error": 2, 0: 0, 1: 1, 2: 2}.get(debug_mode)
    if level is None:
        raise RuntimeError(f"set_deterministic_debug_mode: needs 0, 1, 2 or one of their names, got {debug_mode!r}")
    use_deterministic_algorithms(level > 0, warn_only=level == 1)


def get_device_module(device: Any = None) -> Any:
    """Return the module for a type of device, such as ``cuda``. By default it is the GPU's, if there is one."""
    package = importlib.import_module("tensorlite")
    kind = package.device(("cuda" if package.cuda.is_available() else "cpu") if device is None else device).type
    if not hasattr(package, kind):
        raise RuntimeError(f"get_device_module: the device type {kind!r} has no module")
    return getattr(package, kind)


def set_float32_matmul_precision(precision: str) -> None:
    """Let float32 products trade precision for speed. On the CPU they always keep all of it."""
    global _lower_precision
    if precision not in ("highest", "high", "medium"):
        raise RuntimeError(f"set_float32_matmul_precision: needs 'highest', 'high' or 'medium', got {precision!r}")
    cuda.matmul.allow_tf32 = precision != "highest"
    _lower_precision = "medium" if precision == "medium" else "high"


def get_float32_matmul_precision() -> str:
    """Return ``"highest"``, ``"high"`` or ``"medium"``."""
    return _lower_precision if cuda.matmul.allow_tf32 else "highest"


def set_num_interop_threads(count: int, /) -> None:
    """A hint that changes nothing: ops run one at a time, each on ``get_num_threads()`` threads."""
    if operator.index(count) < 1:
        raise RuntimeError(f"set_num_interop_threads: needs a positive integer, got {count}")


def get_num_interop_threads() -> int:
    """Return 1."""
    return 1


# `with device:` is a backend block. Equal devices are one object, so the open blocks are kept in the context.
_blocks: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar("tensorlite_devices", default=())


def _enter(self: device) -> device:
    block = backend(serving(self))
    block.__enter__()
    _blocks.set((*_blocks.get(), block))
    return self


def _exit(self: device, *error: object) -> None:
    *outer, block = _blocks.get()
    _blocks.set(tuple(outer))
    block.__exit__(None, None, None)


device.__enter__, device.__exit__ = _enter, _exit  # type: ignore[attr-defined]

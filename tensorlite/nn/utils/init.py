"""Making a module whose values will be set afterwards."""

from __future__ import annotations

import inspect
from typing import Any, TypeVar

from ..._core.generator import default_states_kept
from ..modules.module import Module

__all__ = ["skip_init"]

M = TypeVar("M", bound=Module)


def skip_init(module_cls: type[M], *args: Any, **kwargs: Any) -> M:
    """Make a module without using up random numbers. Do not rely on the values of its parameters."""
    if not issubclass(module_cls, Module) or "device" not in inspect.signature(module_cls).parameters:
        raise RuntimeError(f"skip_init: needs a Module that takes a 'device' argument, got {module_cls.__name__}")
    with default_states_kept():
        return module_cls(*args, **kwargs)

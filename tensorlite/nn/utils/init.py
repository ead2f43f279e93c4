"""Making a module whose values will be set afterwards."""

from __future__ import annotations

import inspect
from typing import Any, TypeVar

from ..._core.generator import default_states_kept
from ...backends._selection import for_device
from ..modules.module import Module

__all__ = ["skip_init"]

M = TypeVar("M", bound=Module)


def skip_init(module_cls: type[M], *args: Any, **kwargs: Any) -> M:
    """Make a module on the meta device, and then give it memory with unset values. No random numbers are used."""
    if not issubclass(module_cls, Module) or "device" not in inspect.signature(module_cls).parameters:
        raise RuntimeError(f"skip_init: needs a Module that takes a 'device' argument, got {module_cls.__name__}")
    try:
        module = module_cls(*args, **kwargs | {"device": "meta"})
    except RuntimeError:  # its constructor may need values. Any other error is raised again
        with default_states_kept():
            return module_cls(*args, **kwargs)
    return module.to_empty(device=for_device(kwargs.get("device")))

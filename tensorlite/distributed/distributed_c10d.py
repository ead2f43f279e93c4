"""PyTorch's further import path for the names of ``distributed``."""

from __future__ import annotations

from typing import Any

from .. import distributed as _distributed
from ._world import ProcessGroup, resolve


def _get_default_group() -> ProcessGroup:
    return resolve("_get_default_group", None)


def __getattr__(name: str) -> Any:
    if name.startswith("_") or name not in vars(_distributed):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}: tensorlite does not support it")
    return vars(_distributed)[name]

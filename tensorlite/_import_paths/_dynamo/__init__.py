"""The older home of ``compiler``'s names, and hints that only a tracing compiler would need."""

from __future__ import annotations

from typing import Any

from tensorlite._lazy import submodules_of
from tensorlite.compiler import allow_in_graph, assume_constant_result, disable, is_compiling, list_backends, reset

__all__ = [
    "allow_in_graph", "assume_constant_result", "disable", "graph_break", "is_compiling", "list_backends",
    "mark_dynamic", "mark_static", "mark_static_address", "maybe_mark_dynamic", "reset",
]  # fmt: skip


def mark_static(*args: Any, **kwargs: Any) -> None:
    """A hint about what to compile for, which changes nothing."""


graph_break = mark_dynamic = mark_static_address = maybe_mark_dynamic = mark_static

__getattr__ = submodules_of(__name__)

"""``compile`` and its helpers. Programs always run eagerly, so each returns what it is given."""

from __future__ import annotations

from typing import Any

__all__ = [
    "allow_in_graph", "assume_constant_result", "compile", "cudagraph_mark_step_begin", "disable", "is_compiling",
    "is_dynamo_compiling", "is_exporting", "reset",
]  # fmt: skip


def compile(model: Any = None, **options: Any) -> Any:
    """Return ``model`` itself, or with no model a decorator that does. The options are hints about speed."""
    if model is not None and not callable(model):
        raise TypeError(f"compile: needs a module or a function, got {type(model).__name__}")
    return compile if model is None else model


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Return ``fn`` itself, or with no function a decorator that does."""
    return compile(fn)


def allow_in_graph(fn: Any) -> Any:
    """Return ``fn`` itself."""
    return fn


def is_compiling() -> bool:
    """Return False."""
    return False


def reset() -> None:
    """Forget what has been compiled, which is nothing."""


assume_constant_result = allow_in_graph
is_dynamo_compiling = is_exporting = is_compiling
cudagraph_mark_step_begin = reset

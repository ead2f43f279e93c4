"""``compile`` and its helpers. Programs always run eagerly, so each returns what it is given."""

from __future__ import annotations

from typing import Any

__all__ = [
    "allow_in_graph", "assume_constant_result", "compile", "cudagraph_mark_step_begin", "disable", "is_compiling",
    "is_dynamo_compiling", "is_exporting", "list_backends", "reset",
]  # fmt: skip

_BACKENDS = ("inductor", "eager", "aot_eager", "cudagraphs")  # the usual ones: packages add others
_MODES = (None, "default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


def compile(
    model: Any = None, *, fullgraph: bool = False, dynamic: bool | None = None, backend: Any = None,
    mode: str | None = None, options: dict[str, Any] | None = None, name: str | None = None, disable: bool = False,
    recompile_limit: int | None = None, isolate_recompiles: bool = False, shapes_spec: Any = None,
) -> Any:  # fmt: skip
    """Return ``model`` itself, or with no model a decorator that does.

    ``fullgraph``, ``dynamic``, ``backend``, ``mode``, ``options``, ``name``, ``disable``, ``recompile_limit``,
    ``isolate_recompiles`` and ``shapes_spec`` are hints about speed.
    """
    if model is not None and not callable(model):
        raise TypeError(f"compile: needs a module or a function, got {type(model).__name__}")
    if mode is not None and options is not None:
        raise RuntimeError("compile: takes either mode or options, not both")
    if isinstance(backend, str) and backend not in _BACKENDS:
        import difflib

        if meant := difflib.get_close_matches(backend.lower(), _BACKENDS, 1, 0.8):
            raise RuntimeError(f"compile: there is no backend {backend!r}. Did you mean {meant[0]!r}?")
    if mode not in _MODES and backend in (None, "inductor"):  # other backends have modes of their own
        raise RuntimeError(f"compile: mode must be one of {', '.join(map(repr, _MODES))}, got {mode!r}")
    return compile if model is None else model


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Return ``fn`` itself, or with no function a decorator that does. ``recursive`` and ``reason`` are hints."""
    return compile(fn)


def allow_in_graph(fn: Any) -> Any:
    """Return ``fn`` itself."""
    return fn


def is_compiling() -> bool:
    """Return False."""
    return False


def list_backends(exclude_tags: Any = ("debug", "experimental")) -> list[str]:
    """Return no names, whatever ``exclude_tags`` is: nothing compiles."""
    return []


def reset() -> None:
    """Forget what has been compiled, which is nothing."""


assume_constant_result = allow_in_graph
is_dynamo_compiling = is_exporting = is_compiling
cudagraph_mark_step_begin = reset

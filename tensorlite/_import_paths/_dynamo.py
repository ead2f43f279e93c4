"""The older home of ``compiler``'s names. The settings in ``config`` are hints about speed."""

from types import SimpleNamespace

from tensorlite.compiler import allow_in_graph, disable, is_compiling, reset

__all__ = ["allow_in_graph", "config", "disable", "is_compiling", "reset"]

config = SimpleNamespace(suppress_errors=False)

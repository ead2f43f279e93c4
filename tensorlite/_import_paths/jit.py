"""TorchScript's decorators. Code runs eagerly, so each returns what it is given, and there is no graph to save."""

from __future__ import annotations

from typing import Any, Final, NoReturn

from tensorlite.compiler import allow_in_graph as _unchanged
from tensorlite.compiler import is_compiling as is_scripting
from tensorlite.nn import Module

__all__ = [
    "Final", "ScriptModule", "annotate", "export", "ignore", "interface", "is_scripting", "is_tracing", "load", "save",
    "script", "script_if_tracing", "script_method", "trace", "unused",
]  # fmt: skip

export = unused = interface = script_method = script_if_tracing = _unchanged
is_tracing = is_scripting


class ScriptModule(Module):
    """An ordinary module."""


def script(obj: Any, optimize: Any = None, *, example_inputs: Any = None) -> Any:
    """Return ``obj`` itself. ``optimize`` and ``example_inputs`` are only hints."""
    return obj


def trace(
    func: Any, example_inputs: Any = None, optimize: Any = None, check_trace: bool = True, check_inputs: Any = None,
    check_tolerance: float = 1e-5, strict: bool = True, _force_outplace: bool = False, _module_class: Any = None,
    _compilation_unit: Any = None, example_kwarg_inputs: Any = None, _store_inputs: bool = True,
) -> Any:  # fmt: skip
    """Return ``func`` itself. Unlike a trace, it goes on following its own branches and loops.

    ``example_inputs``, ``example_kwarg_inputs``, ``optimize``, ``strict``, ``check_trace``, ``check_inputs`` and
    ``check_tolerance`` are only hints.
    """
    return func


def ignore(drop: Any = False) -> Any:
    """Return a function itself, or a decorator that does."""
    return drop if callable(drop) else _unchanged


def annotate(the_type: Any, the_value: Any) -> Any:
    """Return ``the_value``. ``the_type`` is only a hint."""
    return the_value


def save(*args: Any, **kwargs: Any) -> NoReturn:
    """Raise NotImplementedError."""
    raise NotImplementedError("tensorlite cannot write or run TorchScript files. Save and load a state_dict().")


load = save

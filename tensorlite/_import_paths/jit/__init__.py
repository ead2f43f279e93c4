"""TorchScript's decorators. Code runs eagerly, so each returns what it is given, and there is no graph to save."""

import builtins
import types
import typing
from typing import Any, Final, NoReturn

from tensorlite.compiler import allow_in_graph as _unchanged
from tensorlite.compiler import is_compiling as is_scripting
from tensorlite.nn import Module

from . import annotations

__all__ = [
    "Attribute", "Final", "RecursiveScriptModule", "ScriptFunction", "ScriptModule", "TracerWarning", "annotate",
    "export", "freeze", "ignore", "interface", "is_scripting", "is_tracing", "isinstance", "load",
    "optimize_for_inference", "save", "script", "script_if_tracing", "script_method", "trace", "trace_module", "unused",
]  # fmt: skip

export = unused = interface = script_method = script_if_tracing = _script_if_tracing = _unchanged
_overload = _overload_method = _unchanged  # the definition that follows them takes their name
is_tracing = is_scripting


class ScriptModule(Module):
    """An ordinary module."""


class RecursiveScriptModule(ScriptModule):
    """The class of PyTorch's scripted modules. ``script`` makes none."""


class ScriptFunction:
    """The class of PyTorch's scripted functions. ``script`` makes none."""


class TracerWarning(Warning):
    """Programs filter this. ``trace`` never gives it."""


def Attribute(value: Any, type: Any) -> Any:
    """Return ``value``, which is what a scripted module would hold. ``type`` is only a hint."""
    return value


def isinstance(obj: Any, target_type: Any) -> bool:
    """Return whether ``obj`` has a type such as ``list[Tensor]``, down to its items."""
    origin, parts = typing.get_origin(target_type), typing.get_args(target_type)
    if builtins.isinstance(target_type, tuple) or origin in (typing.Union, types.UnionType):
        return any(isinstance(obj, each) for each in parts or target_type)
    if not builtins.isinstance(obj, origin or target_type):
        return False
    if origin is dict and parts:
        return all(isinstance(key, parts[0]) and isinstance(value, parts[1]) for key, value in obj.items())
    if origin is tuple and parts and parts[-1] is not ...:
        return len(obj) == len(parts) and all(map(isinstance, obj, parts))
    return not parts or all(isinstance(each, parts[0]) for each in obj)


def freeze(mod: Module, preserved_attrs: Any = None, optimize_numerics: bool = True) -> Module:
    """Return ``mod`` itself, which must be in eval mode. ``preserved_attrs`` and ``optimize_numerics`` are hints."""
    if mod.training:
        raise RuntimeError("freeze: needs a module in eval mode. Call .eval() first.")
    return mod


def optimize_for_inference(mod: Module, other_methods: Any = None) -> Module:
    """Return ``mod`` itself, in eval mode. All its methods stay, so ``other_methods`` is only a hint."""
    return mod.eval()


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


def trace_module(mod: Module, inputs: Any, *args: Any, **kwargs: Any) -> Module:
    """Return ``mod`` itself, as ``trace`` does. ``inputs``, ``args`` and ``kwargs`` are only hints."""
    return mod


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

"""``compile`` and its helpers."""

from __future__ import annotations

import functools
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from ._compiling import sites
from ._core.modes import LOCAL
from .nn.modules._compiled import CALLERS
from .nn.modules.module import Module, call_plainly

__all__ = [
    "allow_in_graph", "assume_constant_result", "compile", "cudagraph_mark_step_begin", "disable", "explain",
    "is_compiling", "is_dynamo_compiling", "is_exporting", "list_backends", "reset",
]  # fmt: skip

_BACKENDS = ("inductor", "eager", "aot_eager", "cudagraphs")  # the usual ones: packages add others
_MODES = (None, "default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_SITES: dict[int, sites.Site] = {}  # by the id of what is compiled


class _Wrapped:
    """A callable whose calls go through ``run(function, *args, **kwargs)``. Its attributes are the original's."""

    def __init__(self, function: Any, run: Callable[..., Any], wrap: Callable[[Any], Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__, self.__run, self.__wrap = function, run, wrap

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__run(self.__wrapped__, *args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        is_method = instance is not None and isinstance(self.__wrapped__, types.FunctionType | _Wrapped)
        return types.MethodType(self, instance) if is_method else self

    def __getattr__(self, name: str) -> Any:
        if name in ("__deepcopy__", "__wrapped__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> Any:
        """A decorated function goes by its name, under which the original cannot be found."""
        name: Any = getattr(self, "__qualname__", "")
        found = functools.reduce(
            lambda x, part: getattr(x, part, None), name.split("."), sys.modules.get(self.__module__)
        )
        return name if found is self else (self.__wrap, (self.__wrapped__,))

    def __repr__(self) -> str:
        return f"{self.__wrap.__name__}({self.__wrapped__!r})"


def _site_of(target: Any) -> sites.Site:
    """What has been learnt of a function or a module outlasts compiling it again, which some programs do in a loop."""
    if not isinstance(target, Module | types.FunctionType):
        return sites.Site()
    if id(target) not in _SITES:
        _SITES[id(target)] = sites.Site()
        weakref.finalize(target, _SITES.pop, id(target), None)
    return _SITES[id(target)]


def _through(run: Callable[..., Any], target: Any, wrap: Callable[[Any], Any]) -> Any:
    if isinstance(target, type):  # it must stay a class
        return target
    if isinstance(target, staticmethod):
        return staticmethod(_through(run, target.__func__, wrap))
    if not isinstance(target, Module):
        return _Wrapped(target, run, wrap)
    if id(target) not in CALLERS:
        weakref.finalize(target, CALLERS.pop, id(target), None)
    CALLERS[id(target)] = functools.partial(run, call_plainly)
    return target


def compile(
    model: Any = None, *, fullgraph: bool = False, dynamic: bool | None = None, backend: Any = None,
    mode: str | None = None, options: dict[str, Any] | None = None, name: str | None = None, disable: bool = False,
    recompile_limit: int | None = None, isolate_recompiles: bool = False, shapes_spec: Any = None,
) -> Any:  # fmt: skip
    """Make a function or a module faster, by running the ops that it repeats as fused native programs.

    Its Python still runs on every call. A module is changed in place and returned, and with no ``model`` this is a
    decorator. ``disable``, or the ``backend`` "eager", leaves ``model`` as it is. ``fullgraph``, ``dynamic``, ``mode``,
    ``options``, ``name``, ``recompile_limit``, ``isolate_recompiles`` and ``shapes_spec`` are hints.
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
    if disable or backend == "eager":
        return allow_in_graph if model is None else model
    return compile if model is None else _through(_site_of(model).call, model, compile)


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Have a function or a module run eagerly inside compiled calls. ``recursive`` and ``reason`` are hints."""
    if fn is not None and not callable(fn):
        raise TypeError(f"disable: needs a module or a function, got {type(fn).__name__}")
    return disable if fn is None else _through(sites.call_eagerly, fn, disable)


def explain(f: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that calls ``f`` once, and prints and returns what would be fused and what would not."""
    from ._compiling.explaining import explained

    return functools.partial(explained, f)


def _compile_all_modules() -> None:
    """From now on, compile each module that is called from outside any compiled call."""

    def compile_and_call(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if LOCAL.state.compiling is not None:
            return call_plainly(module, args, kwargs)
        return CALLERS[id(compile(module))](module, args, kwargs)

    CALLERS[None] = compile_and_call


def allow_in_graph(fn: Any) -> Any:
    """Return ``fn`` itself."""
    return fn


def is_compiling() -> bool:
    """Return False: the Python of a compiled call runs as it always does, and needs to avoid nothing."""
    return False


def list_backends(exclude_tags: Any = ("debug", "experimental")) -> list[str]:
    """Return no names, whatever ``exclude_tags`` is: there is one compiler."""
    return []


def reset() -> None:
    """Forget all traces and programs. What was compiled stays so, and learns them again."""
    sites.forget_all()


def cudagraph_mark_step_begin() -> None:
    """A hint for CUDA graphs, which are not used."""


assume_constant_result = allow_in_graph
is_dynamo_compiling = is_exporting = is_compiling

"""Changing names and methods for as long as a trace runs, so that their calls are recorded and not entered."""

from __future__ import annotations

import builtins
import contextlib
import functools
import sys
from collections.abc import Callable, Collection
from typing import Any

_WRAPPED: dict[tuple[int, str], dict[str, Any]] = {}  # the globals of each call of wrap, by their id and the name


def wrap(fn_or_name: Any) -> Any:
    """Record calls of a function from this file as one node each. It takes the function or its name, or decorates."""
    if not callable(fn_or_name) and not isinstance(fn_or_name, str):
        raise RuntimeError(f"wrap: needs a function or its name, got {type(fn_or_name).__name__}")
    caller = sys._getframe(1)
    if caller.f_code.co_name != "<module>":
        raise NotImplementedError("wrap must be called at the top level of a module")
    _WRAPPED[id(caller.f_globals), getattr(fn_or_name, "__name__", fn_or_name)] = caller.f_globals
    return fn_or_name


def recorded_whole(function: Callable[..., Any]) -> Callable[..., Any]:
    """``function``, except that a call with a proxy is recorded."""
    from .proxy import proxy_in  # proxies need graphs, whose code needs this

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        proxy = proxy_in((args, kwargs))
        if proxy is None:
            return function(*args, **kwargs)
        result = proxy.tracer.create_proxy("call_function", function, args, kwargs)
        result.node.meta["is_wrapped"] = True
        return result

    vars(wrapped)["_is_recorded_whole"] = True
    return wrapped


class _Patcher(contextlib.ExitStack):
    """Undoes its changes at the end of a ``with`` block."""

    def __init__(self) -> None:
        super().__init__()
        self.visited: set[int] = set()

    def patch(self, frame_dict: dict[str, Any], name: str, new_fn: Callable[..., Any]) -> None:
        if name in frame_dict:
            self.callback(frame_dict.__setitem__, name, frame_dict[name])
        else:
            self.callback(frame_dict.pop, name)
        frame_dict[name] = new_fn

    def patch_method(self, cls: type, name: str, new_fn: Callable[..., Any], deduplicate: bool = True) -> None:
        if name in vars(cls):
            self.callback(setattr, cls, name, vars(cls)[name])
        else:
            self.callback(delattr, cls, name)
        setattr(cls, name, new_fn)


def _patch_wrapped_functions(patcher: _Patcher) -> None:
    for (_, name), names in list(_WRAPPED.items()):
        function = names.get(name, getattr(builtins, name, None))
        if function is not None and not hasattr(function, "_is_recorded_whole"):
            patcher.patch(names, name, recorded_whole(function))


def _autowrap_check(patcher: _Patcher, frame_dict: dict[str, Any], function_ids: Collection[int]) -> None:
    """Patch the public names in one file's globals that stand for any of these functions."""
    if id(frame_dict) not in patcher.visited:
        patcher.visited.add(id(frame_dict))
        for name, value in list(frame_dict.items()):
            if id(value) in function_ids and not name.startswith("_"):
                patcher.patch(frame_dict, name, recorded_whole(value))

"""Stand-ins for the parts of PyTorch that libraries import, but that tensorlite does not have.

Each can be imported, and a class can be subclassed and used in ``isinstance``. Doing real work with one raises
``NotImplementedError``. ``table.py`` declares them all, and ``_lazy.py`` puts them in their modules.
"""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Callable
from typing import Any, NoReturn

from .table import TABLE, Names

_NAMES = {f"tensorlite.{path}".rstrip("."): names for path, names in TABLE.items()}

# The modules of the table, and the packages that lead to them.
MODULES = {parent for module in _NAMES for parent in itertools.accumulate(module.split("."), "{}.{}".format)}

# PyTorch offers many classes under several paths, and ``isinstance`` must agree between them.
_classes: dict[str, Any] = {}


def _refuse(module: str, name: str, use: str = "") -> NoReturn:
    path = f"torch{module.removeprefix('tensorlite')}.{name}"
    raise NotImplementedError(f"{path}{use} is not supported: torch is tensorlite here, which has only the name.")


class _Unsupported:
    """The base of the classes that have no instances."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        declared = next(base for base in cls.__mro__ if _Unsupported in base.__bases__)
        _refuse(declared.__module__, declared.__name__, "" if declared is cls else f", the base of {cls.__name__},")

    def __class_getitem__(cls, parameters: Any) -> type:
        return cls


class _Settings:
    """The base of the classes that only hold settings for something unsupported."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._arguments = args, kwargs

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._arguments == other._arguments

    def __hash__(self) -> int:
        return hash(type(self))


def _function(module: str, name: str) -> Callable[..., Any]:
    def placeholder(*args: Any, **kwargs: Any) -> NoReturn:
        _refuse(module, name)

    placeholder.__module__, placeholder.__name__, placeholder.__qualname__ = module, name, name
    return placeholder


def _decorator(*args: Any, **kwargs: Any) -> Callable[[Any], Any]:
    return lambda decorated: decorated


@functools.cache
def members(module: str) -> dict[str, Any]:
    """The placeholders of one module, by name."""
    names = _NAMES.get(module, Names())
    found = dict(names.constants)
    found |= {name: _function(module, name) for name in names.functions.split()}
    found |= dict.fromkeys(names.decorators.split(), _decorator)
    for base, listed in ((_Unsupported, names.classes), (_Settings, names.settings)):
        for name in listed.split():
            found[name] = _classes.setdefault(name, type(name, (base,), {"__module__": module}))
    for name, choices in names.enums.items():
        made = enum.Enum(name, choices, module=module)  # type: ignore[misc]
        found[name] = _classes.setdefault(name, made)
    return found

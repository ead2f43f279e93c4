"""The names of nodes and functions. Programs pick nodes by name, so these are the ones that PyTorch would give."""

from __future__ import annotations

import builtins
import importlib
import keyword
import re
from collections.abc import Callable
from typing import Any

_RESERVED = {*keyword.kwlist, *vars(builtins), "self", "torch", "inf", "nan", "device", "NoneType"}
# Where our functions are public, and what PyTorch puts before the names of those that are there.
_HOMES = {"": "", ".nn.functional": "", ".linalg": "linalg_", ".fft": "fft_", ".special": "special_"}


def public_home(function: Callable[..., Any]) -> str | None:
    """The module that has one of our functions, as what follows ``tensorlite`` in its name."""
    name = getattr(function, "__name__", "")
    modules = ((home, importlib.import_module("tensorlite" + home)) for home in _HOMES)
    return next((home for home, module in modules if vars(module).get(name) is function), None)


def qualified_name(function: Callable[..., Any]) -> str:
    if (home := public_home(function)) is not None:
        return f"torch{home}.{function.__name__}"
    if not hasattr(function, "__qualname__"):
        return str(function)
    return f"{function.__module__}.{function.__name__}".removeprefix("_")  # operator's functions are _operator's


def name_for(target: Any) -> str:
    """What to call the node of a function, a method or a dotted path."""
    if callable(target):
        name = _HOMES[public_home(target) or ""] + getattr(target, "__name__", type(target).__name__)
    else:
        name = target[2:-2] if target.startswith("__") and target.endswith("__") else target
    return re.sub(r"(?<=[a-z])([A-Z])", r"_\1", name).lower()


class Namespace:
    """Hands out identifiers that differ from one another and hide nothing of Python's."""

    def __init__(self, used: Any = ()) -> None:
        self.used: set[str] = set(used)
        self.last_numbers: dict[str, int] = {}

    def create_name(self, candidate: str) -> str:
        name = re.sub(r"[^0-9a-zA-Z_]+", "_", candidate) or "_unnamed"
        name = "_" * name[0].isdigit() + name
        numbered = re.fullmatch(r"(.+)_(\d+)", name)
        base = numbered[1] if numbered else name
        number = int(numbered[2]) if numbered and name not in self.used else self.last_numbers.get(name, 0)
        while name in self.used or name in _RESERVED:
            number += 1
            name = f"{base}_{number}"
        self.used.add(name)
        self.last_numbers[base] = number
        return name

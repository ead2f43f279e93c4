"""Submodules that are imported when they are first used."""

from __future__ import annotations

import importlib
import importlib.util
import os
import pkgutil
from collections.abc import Callable
from typing import Any


def add_to_path(package: str, folder: str) -> None:
    """Make the modules in a folder of ``package`` submodules of the package itself."""
    path = importlib.import_module(package).__path__
    path.append(os.path.join(path[0], folder))


def submodules_of(package: str) -> Callable[[str], Any]:
    """Return a ``__getattr__`` for ``package``."""

    def find(name: str) -> Any:
        if name.isidentifier() and not name.startswith("__") and importlib.util.find_spec(f"{package}.{name}"):
            return importlib.import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}: tensorlite does not support it")

    return find


def names_of(package: str) -> Callable[[], list[str]]:
    """Return a ``__dir__`` that lists the submodules too. array-api-compat copies just the names that it finds."""

    def names() -> list[str]:
        module = importlib.import_module(package)
        return sorted({*vars(module), *(each.name for each in pkgutil.iter_modules(module.__path__))})

    return names

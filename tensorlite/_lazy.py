"""Names that are loaded when they are first used: submodules, and the placeholders for what is not supported."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import pkgutil
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


def add_to_path(package: str, folder: str) -> None:
    """Make the modules in a folder of ``package`` submodules of the package itself."""
    path = importlib.import_module(package).__path__
    path.append(os.path.join(path[0], folder))


def submodules_of(package: str) -> Callable[[str], Any]:
    """Return a ``__getattr__`` for ``package``, which finds its submodules and its placeholders."""

    def find(name: str) -> Any:
        is_pythons_own = name.startswith("__") and name not in ("__config__", "__future__")
        if name.isidentifier() and not is_pythons_own:
            if "__path__" in vars(sys.modules[package]) and importlib.util.find_spec(f"{package}.{name}"):
                return importlib.import_module(f"{package}.{name}")
            from . import _placeholders

            if name in (declared := _placeholders.members(package)):
                return declared[name]
        raise AttributeError(f"module {package!r} has no attribute {name!r}: tensorlite does not support it")

    return find


def names_of(package: str) -> Callable[[], list[str]]:
    """Return a ``__dir__`` that lists the submodules too. array-api-compat copies just the names that it finds."""

    def names() -> list[str]:
        module = importlib.import_module(package)
        return sorted({*vars(module), *(each.name for each in pkgutil.iter_modules(module.__path__))})

    return names


class _PlaceholderModules:
    """Imports the modules that have no file, and exist only in the table of placeholders."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not name.startswith("tensorlite."):
            return None
        from . import _placeholders

        if name not in _placeholders.MODULES:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from . import _placeholders

        vars(module).update(_placeholders.members(module.__name__), __getattr__=submodules_of(module.__name__))


sys.meta_path.append(_PlaceholderModules())  # last, so that a file comes first

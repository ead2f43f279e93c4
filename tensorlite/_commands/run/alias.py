"""Makes ``torch`` and its submodules names for tensorlite's modules."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import sys
from typing import Any

from . import missing_parts


def install(is_installed: bool = False) -> None:
    sys.meta_path.insert(0, _Alias())
    _alias("torch")
    if is_installed:  # under ``run`` PyTorch may be there too, and programs tell the two apart by name
        sys.modules["torch"].__name__ = _PackageName("tensorlite")
    missing_parts.explain_when_uncaught()


class _PackageName(str):
    """Reads as our name, and also equals ``"torch"``. Pyro compares it with the dotted paths that it patches."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return other in (str(self), "torch")

    def __ne__(self, other: object) -> bool:
        return not self == other


def _ours(name: str) -> str:
    return "tensorlite" + name.removeprefix("torch")


class _Alias:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not name.startswith("torch."):
            return None
        spec = None if _ours(name) in sys.modules else importlib.util.find_spec(_ours(name))
        if spec is None and _ours(name) not in sys.modules:
            return None
        return importlib.machinery.ModuleSpec(name, self, origin=spec and spec.origin)  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        _alias(module.__name__)

    def get_code(self, name: str) -> Any:
        """``python -m torch.distributed.run`` asks for this."""
        spec: Any = importlib.util.find_spec(_ours(name))
        return spec.loader.get_code(spec.name)


def _alias(name: str) -> None:
    importlib.import_module(_ours(name))
    # Name all that are loaded. Importing one again would rebind it in its package, where a function may have its name.
    for loaded, module in list(sys.modules.items()):
        if loaded.partition(".")[0] == "tensorlite":
            sys.modules["torch" + loaded.removeprefix("tensorlite")] = module

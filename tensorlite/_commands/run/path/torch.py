"""Makes ``torch`` and its submodules names for tensorlite. The ``run`` command puts this folder on the path."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import pathlib
import sys
from typing import Any


def _ours(name: str) -> str:
    return "tensorlite" + name.removeprefix("torch")


class _Alias:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name.startswith("torch.") and (_ours(name) in sys.modules or importlib.util.find_spec(_ours(name))):
            return importlib.machinery.ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        _alias(module.__name__)


def _alias(name: str) -> None:
    importlib.import_module(_ours(name))
    # Name all that are loaded. Importing one again would rebind it in its package, where a function may have its name.
    for loaded, module in list(sys.modules.items()):
        if loaded.partition(".")[0] == "tensorlite":
            sys.modules["torch" + loaded.removeprefix("tensorlite")] = module


if importlib.util.find_spec("tensorlite") is None:  # the parent found it in its working directory
    sys.path.append(str(pathlib.Path(__file__).parents[4]))
sys.meta_path.insert(0, _Alias())
_alias("torch")

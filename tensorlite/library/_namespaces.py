"""The namespaces of ``ops``, and the compiled libraries that we stand in for."""

from __future__ import annotations

import importlib
import os
import pathlib

from . import _aten
from ._operators import PACKETS, OpOverloadPacket

# By the folder and the stem of the library's file: the module that defines the same operators.
_STAND_INS = {("torchvision", "_C"): "._torchvision", ("torchvision", "image"): "._torchvision.images"}

loaded_libraries: set[str] = set()


class _OpNamespace:
    """The operators whose names start with ``name::``, as attributes."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __getattr__(self, name: str) -> OpOverloadPacket:
        namespace = vars(self).get("name")
        found = _aten.packet(name) if namespace == "aten" else PACKETS.get(f"{namespace}::{name}")
        if found is None:
            raise AttributeError(f"'_OpNamespace' {namespace!r} object has no attribute {name!r}: tensorlite lacks it")
        return found

    def __dir__(self) -> list[str]:
        return [packet.__name__ for packet in PACKETS.values() if packet.namespace == self.name]

    def __repr__(self) -> str:
        return f"<namespace ops.{self.name}>"


def load_library(path: str | os.PathLike[str]) -> None:
    """Define the operators of a compiled extension, if we have our own. The file is never loaded."""
    file = pathlib.Path(path)
    module = _STAND_INS.get((file.parent.name, file.name.partition(".")[0]))
    if module is None:
        raise OSError(f"load_library: torch is tensorlite here, which cannot load code compiled for PyTorch: {file}")
    importlib.import_module(module, __package__)
    loaded_libraries.add(str(file))

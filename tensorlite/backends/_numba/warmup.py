"""Compile the numba backend's kernels ahead of time, for example in a container image. They serve this CPU model."""

from __future__ import annotations

import importlib
import pkgutil

from . import cache
from .compiler import DEFINED, Compiled
from .threads import COMPILING


def all_kernels(double: bool) -> list[tuple[Compiled, int]]:
    """Each compiled function, with each float size that it is needed for."""
    with COMPILING:
        for module in pkgutil.iter_modules(importlib.import_module(__package__).__path__):
            importlib.import_module(f"{__package__}.{module.name}")
    return [(each, size) for each in DEFINED for size in each.itemsizes(double)]


def run(double: bool) -> None:
    for each, size in (wanted := all_kernels(double)):
        each.address(size)
        if cache.read(each.symbol(size)) is None:
            place = cache.folder() or "a home folder"
            raise SystemExit(f"cannot write to {place}. Set TENSORLITE_CACHE_DIR to another folder.")
    print(f"{len(wanted)} kernels are ready in {cache.folder()}")

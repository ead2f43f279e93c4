"""Compile the numba backend's kernels ahead of time, for example in a container image. They serve this CPU model."""

from __future__ import annotations

import functools
import importlib
import pkgutil

import numpy as np

from ..._dtypes import HALF_PRECISION
from .._host import NATIVE_DTYPES
from . import cache
from .compiler import DEFINED, Compiled
from .generated import decoding, folds, indexed, maps, thin
from .generated.routines import Generated
from .threads import COMPILING


def all_kernels(double: bool) -> list[tuple[Compiled, int]]:
    """Each compiled function, with each float size that it is needed for."""
    with COMPILING:
        for module in pkgutil.iter_modules(importlib.import_module(__package__).__path__):
            importlib.import_module(f"{__package__}.{module.name}")
    return [(each, size) for each in DEFINED for size in each.itemsizes(double)]


def usual_generated(double: bool) -> list[Generated]:
    """Other dtypes are left to their first use, since a generated kernel takes a fraction of a second to make."""
    floats = [np.dtype(name) for name in ("float32", *["float64"] * double)]
    found = [
        kernel for dtype in floats for pattern in (maps, folds, indexed) for kernel in pattern.usual_kernels(dtype)
    ]
    for dtype in (*floats, *(NATIVE_DTYPES[each] for each in HALF_PRECISION)):
        found += [*thin.kernels(dtype).values(), decoding.kernel(dtype)]
    return found


def run(double: bool) -> None:
    wanted = {each.symbol(size): functools.partial(each.address, size) for each, size in all_kernels(double)}
    wanted |= {each.symbol(): functools.partial(each.address) for each in usual_generated(double)}
    for symbol, make in wanted.items():
        make()
        if cache.read(symbol) is None:
            place = cache.folder() or "a home folder"
            raise SystemExit(f"cannot write to {place}. Set TENSORLITE_CACHE_DIR to another folder.")
    print(f"{len(wanted)} kernels are ready in {cache.folder()}")

"""The backend itself, and what all of its gates use."""

from __future__ import annotations

import functools
import importlib
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .... import _dtypes
from ..._backend import PORTABLE, Array, Backend, Kernel
from ..._kernels import cast
from ..._numpy import KERNELS
from .. import contracts
from ..threads import COMPILING

NUMBA = Backend("numba", np, KERNELS)
FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
FEW_ROWS = 8
_PACKAGE = __name__.rsplit(".", 2)[0]


class Least:
    """The work from which compiled kernels take over."""

    elements = 1 << 14
    products = 1 << 18  # OpenBLAS starts its own threads above this, and two spinning pools starve each other


@functools.cache
def compiled(module: str, name: str) -> Callable[..., Any]:
    with COMPILING:
        names = vars(importlib.import_module(f"{_PACKAGE}.{module}"))
    return contracts.guarded(name, names.get("KERNELS", names)[name])


@functools.cache
def generated(pattern: str) -> Any:
    """These need no contracts: they work out their sizes, strides and dtypes from every operand."""
    with COMPILING:
        return importlib.import_module(f"{_PACKAGE}.generated.{pattern}")


class _TakingHalf(dict[str, Kernel]):
    """The gates that take half precision, by name. One that a program overrides gets float32 again."""

    def __contains__(self, name: Any) -> bool:
        return name in self.keys() and NUMBA._tuned[name][0] is self[name]


NUMBA._takes_half = taking_half = _TakingHalf()


def is_half(x: Array) -> bool:
    """NumPy gives bfloat16 no kind, and to name it would import ml_dtypes."""
    return x.itemsize == 2 and x.dtype.kind in "fV"


def widened(backend: Backend, *arrays: Array | None) -> list[Array | None]:
    results = list(arrays)
    for at, x in enumerate(arrays):
        if x is not None and is_half(x):
            results[at] = x.astype(np.float32) if x.size < Least.elements else cast(backend, x, _dtypes.float32)
    return results


def in_float32(name: str, backend: Backend, arrays: list[Array], options: dict[str, Any]) -> Array:
    results = (tuned(backend, *arrays, **options) for tuned in (*backend._tuned[name], PORTABLE[name]))
    return next(result for result in results if result is not NotImplemented)


def spread_size(arrays: tuple[Array, ...]) -> int:
    """The number of elements that they broadcast to."""
    columns = itertools.zip_longest(*[x.shape[::-1] for x in arrays], fillvalue=1)
    return math.prod([max(sizes) * (0 not in sizes) for sizes in columns])

"""Host memory: what the layers above need of NumPy, whichever backend runs."""

from __future__ import annotations

import contextvars
import importlib
import math
import os
import sys
import weakref
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np

from .. import _dtypes
from .._shapes import MAX_DIMS, Shape, dense_strides

ARRAY_TYPE = np.ndarray
SCALAR_TYPE = np.generic


_FROM_ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


class _WithMlDtypes(dict[Any, Any]):
    """A table between our dtypes and NumPy's. It gains those of ml_dtypes when asked, since that is slow to import."""

    def __contains__(self, key: object) -> bool:
        if not super().__contains__(key) and (name := str(key).rpartition(".")[2]) in _FROM_ML_DTYPES:
            native, dtype = np.dtype(getattr(importlib.import_module("ml_dtypes"), name)), _dtypes.BY_NAME[name]
            NATIVE_DTYPES[dtype], DTYPE_OF[native] = native, dtype
        return super().__contains__(key)

    def __missing__(self, key: Any) -> Any:
        if key not in self:
            raise KeyError(key)
        return self[key]


NATIVE_DTYPES = _WithMlDtypes(
    {dtype: np.dtype(name) for name, dtype in _dtypes.BY_NAME.items() if name not in _FROM_ML_DTYPES}
)
DTYPE_OF = _WithMlDtypes({native: dtype for dtype, native in NATIVE_DTYPES.items()})

# PyTorch never warns of overflow or 1 / 0. `QUIET.copy().run(kernel, ...)` silences NumPy for one call, far more
# cheaply than np.errstate, and leaves the user's own settings alone.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")


def dtype_of(op: str, array: np.ndarray | np.generic) -> _dtypes.dtype:
    if (known := DTYPE_OF.get(array.dtype)) is not None:
        return known
    if array.dtype not in DTYPE_OF:
        if not array.dtype.isnative:
            raise ValueError(f"{op}: the array's byte order is not this machine's; convert it with astype first")
        raise TypeError(f"{op}: cannot convert NumPy's {array.dtype}; the dtypes are {', '.join(_dtypes.BY_NAME)}")
    return DTYPE_OF[array.dtype]


def computing_dtype(ufunc: str, a: _dtypes.dtype, b: _dtypes.dtype) -> _dtypes.dtype | None:
    """The dtype in which a NumPy function computes on arrays of these dtypes, or None if it refuses them."""
    if a._name in _FROM_ML_DTYPES or b._name in _FROM_ML_DTYPES:
        return None
    try:
        return DTYPE_OF[getattr(np, ufunc).resolve_dtypes((NATIVE_DTYPES[a], NATIVE_DTYPES[b], None))[-1]]
    except TypeError:
        return None


def check_shareable(op: str, array: Any) -> None:
    if not isinstance(array, np.ndarray):
        raise TypeError(f"{op}: needs a numpy.ndarray, got {type(array).__name__}")
    dtype_of(op, array)
    if any(stride % array.itemsize for stride in array.strides):
        raise ValueError(f"{op}: strides {array.strides} must be multiples of the element size; copy the array first")


def shared_array(data: Any) -> np.ndarray | None:
    """The memory of an array or a buffer, or None if there is none that a tensor could share."""
    if isinstance(data, _dtypes.Number | np.generic | list | tuple | range | str):
        return None
    try:
        array = np.asarray(memoryview(data) if isinstance(data, bytes) else data, copy=False)
        check_shareable("asarray", array)
    except (TypeError, ValueError):
        return None
    return array


def plain_view(array: np.ndarray) -> np.ndarray:
    """A new array object on the same memory, so that reshaping one in place leaves the other alone."""
    return array.view(np.ndarray)


def from_data(
    op: str, data: Any, dtype: _dtypes.dtype | None, unwrap: Callable[[Any], Any], depth: int = 0
) -> np.ndarray:
    """Copy nested sequences of numbers and arrays. ``unwrap`` turns an object of any other type into an array."""
    kinds = set(map(type, data)) if type(data) is list else {type(data)}
    if len(kinds) == 1 and (kind := kinds.pop()) in (bool, int, float):  # a number or a flat list, quickly
        return _converted(op, data, dtype or _dtypes.dtype_of_number(kind()))
    shape: list[int] = []
    level = [data]
    while (types := set(map(type, level))) and all(issubclass(each, list | tuple | range) for each in types):
        lengths = set(map(len, level))
        if len(lengths) > 1:
            raise ValueError(f"{op}: sequences at dimension {len(shape)} need one length, got {sorted(lengths)}")
        if depth + len(shape) == MAX_DIMS:
            raise ValueError(f"{op}: the data has more than {MAX_DIMS} dimensions")
        shape.append(lengths.pop())
        level = list(chain.from_iterable(level))
    if types <= {bool, int, float, complex}:
        found = {_dtypes.dtype_of_number(each()) for each in types}
    else:
        nested = [isinstance(item, list | tuple | range) for item in level]  # sequences beside arrays
        level = [
            from_data(op, item, dtype, unwrap, depth + len(shape)) if is_nested else _leaf(op, item, unwrap)
            for item, is_nested in zip(level, nested)
        ]
        found = {
            dtype or (dtype_of(op, item) if hasattr(item, "dtype") else _dtypes.dtype_of_number(item)) for item in level
        }
        # As in PyTorch, one-element tensors may stand for numbers.
        if len({np.shape(item) for item in level}) > 1 and not any(nested):
            level = [np.reshape(item, ()) if np.size(item) == 1 else item for item in level]
    dtype = dtype or (_dtypes.promote_ranked((0, each) for each in found) if found else _dtypes.get_default_dtype())
    array = _converted(op, level, dtype)
    return array.reshape(*shape, *array.shape[1:]) if shape else array[0, ...]


def _converted(op: str, values: Any, dtype: _dtypes.dtype) -> np.ndarray:
    try:
        return QUIET.copy().run(np.array, values, NATIVE_DTYPES[dtype], order="C")
    except OverflowError as error:
        raise RuntimeError(f"{op}: a value cannot be converted to {dtype} without overflow: {error}") from None


def _leaf(op: str, item: Any, unwrap: Callable[[Any], Any]) -> Any:
    if isinstance(item, _dtypes.Number):
        return item
    if isinstance(item, str | bytes):
        raise TypeError(f"{op}: needs numbers, got the text {item[:40]!r}")
    array = np.asarray(unwrap(item))
    if array.dtype.kind in "OSU":
        error = TypeError if isinstance(item, np.ndarray) else RuntimeError
        raise error(f"{op}: needs numbers, or sequences of them, got {type(item).__name__} of dtype {array.dtype}")
    return array


def to_list(array: np.ndarray) -> Any:
    return (array.astype(np.float32) if DTYPE_OF[array.dtype]._name in _FROM_ML_DTYPES else array).tolist()


def restrider(shape: Shape, strides: Shape, dtype: _dtypes.dtype) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that views a row-major array with other strides, many times faster than ``as_strided``."""
    native, steps = NATIVE_DTYPES[dtype], tuple([stride * dtype.itemsize for stride in strides])
    return lambda array: np.ndarray(shape, native, array, 0, steps)


def restrided(array: np.ndarray, offset: int, shape: Shape, strides: Shape, dtype: np.dtype) -> np.ndarray:
    """Another view of the memory of an array that has no gaps. The offset and the strides are in bytes."""
    return np.ndarray(shape, dtype, array.ravel("K").view(np.uint8), offset, strides)


may_share_memory, as_array = np.may_share_memory, np.asarray


class Loan(weakref.ref):
    """A weak reference that marks an array as the first on some memory which the library has lent it."""

    __slots__ = ()


def _references_to_base(array: np.ndarray) -> int:
    return sys.getrefcount(array.base)


_FROM_ONE_VIEW = _references_to_base(np.empty(1)[:])


def is_only_view(array: np.ndarray) -> bool:
    """Whether no other array has this memory. All views of an array have it as their base, and so count in it."""
    if type(array.base) is not np.ndarray or _references_to_base(array) != _FROM_ONE_VIEW:
        return False
    others = weakref.getweakrefs(array.base)
    return (array.base.flags.owndata or bool(others)) and all(isinstance(each, Loan) for each in others)


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def strides(array: np.ndarray) -> Shape:
    """Strides in elements, with PyTorch's values where NumPy leaves zeros that no element depends on."""
    if not array.size:
        return dense_strides(array.shape)
    result, span = [], 1
    for size, stride in zip(array.shape[::-1], array.strides[::-1]):
        result.append(stride // array.itemsize or (span if size == 1 else 0))
        span = size * result[-1]
    return tuple(result[::-1])


def offsets(shape: Shape, strides: Shape, start: int = 0) -> np.ndarray:
    """The position in memory of every element of a strided array, in row-major order."""
    result = np.full(1, start, np.int64)
    for size, stride in zip(shape, strides):
        result = (result[:, None] + np.arange(size, dtype=np.int64) * stride).ravel()
    return result


def physical_memory() -> float:
    """This machine's memory in bytes, where the system tells."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf


def is_all_true(mask: np.ndarray) -> bool:
    """Counting starts several times sooner than ``all``."""
    return bool(np.count_nonzero(mask) == mask.size)

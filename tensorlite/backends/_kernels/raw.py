"""Host arrays as bytes, and bytes as host arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._dtypes import DType
from ..._shapes import Shape
from .._host import NATIVE_DTYPES


def allocate(size: int) -> np.ndarray:
    """Uninitialised bytes, which cost no memory until they are written."""
    return np.empty(size, np.uint8)


def span(array: np.ndarray) -> np.ndarray:
    """The bytes from the lowest address of an array to its highest, gaps included."""
    if not array.size:
        return allocate(0)
    low, high = np.lib.array_utils.byte_bounds(array)
    lowest = array[(*(slice(-1, None) if stride < 0 else slice(1) for stride in array.strides), ...)]
    return np.lib.stride_tricks.as_strided(lowest.reshape(1).view(np.uint8), (high - low,), (1,))


def check_reach(room: int, itemsize: int, shape: Shape, strides: Shape, offset: int) -> None:
    if offset < 0 or (offset + sum((n - 1) * max(step, 0) for n, step in zip(shape, strides)) + 1) * itemsize > room:
        raise ValueError(f"shape {shape} with strides {strides} and offset {offset} needs over {room} bytes")


def strided(buffer: Any, dtype: DType, shape: Shape, strides: Shape, offset: int = 0) -> np.ndarray:
    """A view of a buffer, with strides and offset in elements. Raises ValueError if it reaches outside."""
    if 0 in shape:
        return np.empty(shape, NATIVE_DTYPES[dtype])
    size = dtype.itemsize
    check_reach(len(buffer), size, shape, strides, offset)
    return np.ndarray(shape, NATIVE_DTYPES[dtype], buffer, offset * size, tuple(step * size for step in strides))


def seed_numpy(seed: int) -> None:
    """Seed NumPy's global generator, which datasets draw from."""
    np.random.seed(divmod(seed, 1 << 32))


def seed_numpy_mixed(*words: int) -> None:
    """The same, from 32-bit words that are mixed first."""
    np.random.seed(np.random.SeedSequence(words).generate_state(4))

"""Sampling. The standard has no random numbers, so the portable kernels draw on the host."""

from __future__ import annotations

import math

import numpy as np

from ... import _dtypes
from ..._shapes import Shape
from .. import _host
from .._backend import Array, Backend, kernel
from . import memory

Key = tuple[int, int]  # a generator's seed, and the number of this draw: the same key gives the same values
HASH_MULTIPLIERS = (0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D)  # odd, with well-mixed bits


def _stream(key: Key) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(key[0], spawn_key=key[1:])))


@kernel
def uniform(backend: Backend, shape: Shape, dtype: _dtypes.dtype, key: Key) -> Array:
    """float32 or float64 values in [0, 1)."""
    return memory.from_host(backend, _stream(key).random(shape, _host.NATIVE_DTYPES[dtype]))


@kernel
def normal(backend: Backend, shape: Shape, dtype: _dtypes.dtype, key: Key) -> Array:
    """float32 or float64 values of mean 0 and deviation 1."""
    return memory.from_host(backend, _stream(key).standard_normal(shape, _host.NATIVE_DTYPES[dtype]))


@kernel
def integers(backend: Backend, shape: Shape, low: int, high: int, key: Key) -> Array:
    """int64 values in [low, high)."""
    return memory.from_host(backend, _stream(key).integers(low, high, shape, np.int64))


@kernel
def permutation(backend: Backend, count: int, key: Key) -> Array:
    return memory.from_host(backend, _stream(key).permutation(count).astype(np.int64))


def hash_salts(key: Key, block: int = 0) -> list[int]:
    """One 32-bit word for each round of the dropout hash. Each block of 2**32 elements has its own."""
    return np.random.SeedSequence(key[0], spawn_key=(key[1], block)).generate_state(len(HASH_MULTIPLIERS)).tolist()


def keep_threshold(p: float) -> int:
    return round(p * 2**24)


@kernel
def dropout(backend: Backend, x: Array, *, p: float, key: Key) -> Array:
    """Zero each element with probability ``p`` < 1, and scale up the rest.

    An element's fate is a hash of the key and its row-major position. So no mask is stored, and every backend and
    layout drops the same elements.
    """
    count = math.prod(x.shape)
    keep = np.empty(count, bool)
    for start in range(0, count, 1 << 32):
        bits = np.arange(min(count - start, 1 << 32), dtype=np.uint32)
        for salt, multiplier in zip(hash_salts(key, start >> 32), HASH_MULTIPLIERS):
            bits += np.uint32(salt)
            bits *= np.uint32(multiplier)
            bits ^= bits >> 15
        keep[start : start + bits.size] = bits >> 8 >= keep_threshold(p)
    return x * (backend.xp.astype(memory.from_host(backend, keep.reshape(x.shape)), x.dtype) * (1 / (1 - p)))

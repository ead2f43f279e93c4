"""Sampling. The standard has no random numbers, so the portable kernels draw on the host."""

from __future__ import annotations

import math
import struct
from typing import Any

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


@kernel
def variates(
    backend: Backend, law: str, parameters: tuple[Any, ...], shape: Shape, dtype: _dtypes.dtype, key: Key
) -> Array:
    """Samples from the NumPy distribution named ``law``. Its parameters are numbers, or arrays that broadcast."""
    given = [x if isinstance(x, _dtypes.Number) else memory.to_host(backend, x) for x in parameters]
    return memory.from_host(backend, getattr(_stream(key), law)(*given, shape).astype(_host.NATIVE_DTYPES[dtype]))


@kernel
def multinomial(backend: Backend, weights: Array, count: int, replacement: bool, key: Key) -> Array:
    """``count`` int64 indices for each row of a matrix of finite weights, none negative and some positive."""
    rows, stream = memory.to_host(backend, weights).astype(np.float64), _stream(key)
    if count > 1 and not replacement:  # a race: each index arrives after an exponential wait, at its weight's rate
        arrivals = -stream.gumbel(size=rows.shape) - np.log(rows)
        return memory.from_host(backend, np.argsort(arrivals, axis=1)[:, :count].astype(np.int64))
    totals = np.cumsum(rows / rows.max(1, keepdims=True), axis=1)
    points = stream.random((len(rows), count)) * totals[:, -1:]
    if count == 1:
        return memory.from_host(backend, (totals <= points).sum(1, np.int64, keepdims=True))
    found = [np.searchsorted(row, wanted, "right") for row, wanted in zip(totals, points)]
    return memory.from_host(backend, np.array(found, np.int64).reshape(points.shape))


@kernel
def gamma_slope(backend: Backend, concentration: Array, sample: Array) -> Array:
    """How fast a gamma sample moves with its concentration, if its quantile stays the same."""
    from scipy import special

    a, x = (memory.to_host(backend, each).astype(np.float64) for each in (concentration, sample))
    # SciPy has no derivative of the CDF in a, so take a central difference, in the tail that keeps its digits.
    step, slope = 1e-5 * np.minimum(a, np.sqrt(a)), np.empty(x.shape)
    for chosen, tail, sign in ((x < a, special.gammainc, -1), (~(x < a), special.gammaincc, 1)):
        centre, at, half = a[chosen], x[chosen], step[chosen]
        slope[chosen] = sign * (tail(centre + half, at) - tail(centre - half, at)) / (2 * half)
    slope *= np.exp(special.gammaln(a) + x - (a - 1) * np.log(x))
    slope = np.where(a > 1e6, (a + x) / (2 * a), slope)  # all but normal, and the density above has lost its digits
    return memory.from_host(backend, slope.astype(_host.NATIVE_DTYPES[backend._dtype_of[sample.dtype]]))


def hash_salts(key: Key, block: int = 0) -> list[int]:
    """One 32-bit word for each round of the dropout hash. Each block of 2**32 elements has its own."""
    import hashlib  # slow to import

    return list(struct.unpack("<3I", hashlib.blake2s(struct.pack("<3Q", *key, block), digest_size=12).digest()))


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

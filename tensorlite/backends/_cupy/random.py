"""Counter-based random numbers: an element's value depends only on the key and on its position."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._shapes import Shape
from .._backend import Array, Backend
from .._kernels.random import HASH_MULTIPLIERS, Key, hash_salts, keep_threshold
from .gpu import CUPY, FLOATS, tuned
from .layout import like, new
from .sweeps import Map
from .walks import positions

# Philox 4x64 with 10 rounds, from "Parallel random numbers: as easy as 1, 2, 3" by Salmon and others (2011).
_PHILOX = """
struct Words { Bits a, b, c, d; };
__device__ Words philox(Bits counter, Bits low_key, Bits high_key) {
    const Bits FIRST = 0xD2E7470EE14C6C93ull, SECOND = 0xCA5A826395121157ull;
    Words w = {counter, 0, 0, 0};
    for (int round = 0; round < 10; ++round) {
        w = {__umul64hi(SECOND, w.c) ^ w.b ^ low_key, SECOND * w.c,
             __umul64hi(FIRST, w.a) ^ w.d ^ high_key, FIRST * w.a};
        low_key += 0x9E3779B97F4A7C15ull, high_key += 0xBB67AE8584CAA73Bull;
    }
    return w;
}
// As many bits as the type holds exactly, so that it never rounds up to 1.
__device__ float unit(Bits word, float) { return (word >> 40) * (1.f / (1 << 24)); }
__device__ double unit(Bits word, double) { return (word >> 11) * (1. / (1ull << 53)); }
"""


def _sampler(name: str, numbers: str, body: str) -> Map:
    body = f"Words w = philox(position, seed, draw); decltype(wide(out)) kind = 0; {body}"
    return Map(name, "out", "position", f"Bits seed, Bits draw{numbers}", body, _PHILOX)


_UNIFORM = _sampler("uniform", "", "out = unit(w.a, kind);")
_NORMAL = _sampler("normal", "", "out = sqrt(-2 * log(1 - unit(w.a, kind))) * cospi(2 * unit(w.b, kind));")
# The top word of a 128-bit fraction times the width, which favours no value measurably.
_INTEGERS = _sampler("integers", ", Long low, Bits width", """
    Bits middle = w.a * width;
    out = Bits(low) + __umul64hi(w.a, width) + (middle + __umul64hi(w.b, width) < middle);
""")  # fmt: skip


def _sample(kernel: Map, shape: Shape, dtype: Any, *numbers: int) -> Array:
    kernel(out := new(shape, dtype), positions(shape), *numbers)
    return out


CUPY.kernel("uniform")(lambda backend, shape, dtype, key: _sample(_UNIFORM, shape, backend._native[dtype], *key))
CUPY.kernel("normal")(lambda backend, shape, dtype, key: _sample(_NORMAL, shape, backend._native[dtype], *key))


@CUPY.kernel("integers")
def _integers(backend: Backend, shape: Shape, low: int, high: int, key: Key) -> Any:
    return _sample(_INTEGERS, shape, np.int64, *key, low, high - low) if high - low < 1 << 64 else NotImplemented


@CUPY.kernel("permutation")
def _permutation(backend: Backend, count: int, key: Key) -> Any:
    return _integers(backend, (count,), 0, 1 << 63, key).argsort() if count else NotImplemented


# The portable kernel's hash, so both drop the same of the first 2**32 elements.
DROPOUT_NUMBERS = "Long first, Long second, Long third, Long threshold, A boost"
DROPOUT = f"""
__device__ unsigned stir(unsigned bits, unsigned multiplier) {{ return bits *= multiplier, bits ^ bits >> 15; }}
#define KEPT(position) (stir(stir(stir((position) + first, {HASH_MULTIPLIERS[0]}u) + second + ((position) >> 32), \\
    {HASH_MULTIPLIERS[1]}u) + third, {HASH_MULTIPLIERS[2]}u) >> 8 >= threshold ? boost : 0)
"""
_DROP = Map("dropout", "out", "x position", DROPOUT_NUMBERS, "out = x * KEPT(position);", DROPOUT)


def dropout_numbers(p: float, key: Key) -> tuple[float, ...]:
    return *(hash_salts(key) if p else (0, 0, 0)), keep_threshold(p), 1 / (1 - p)


@tuned("dropout")
def _dropout(backend: Backend, x: Array, *, p: float, key: Key) -> Any:
    if x.dtype not in FLOATS:
        return NotImplemented
    _DROP(out := like(x), x, positions(x.shape), *dropout_numbers(p, key))
    return out

"""The Mersenne Twister in vector code, and the steps of sampling that go one element after the other.

Word ``k + 624`` follows from words ``k``, ``k + 1`` and ``k + 397``, so a whole register of them can be made at once.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._kernels import rejection
from .._kernels.twisted import mask_length
from .._twister import BLOCK, Twister
from . import buffers
from .compiler import Doubles, Floats, Int64s, Words
from .copying import dense
from .frontend import inline, with_helpers
from .pool import parallel
from .simd import advanced, eight_zeros, fma, is_single, lanes, load, long_words, sqrt, store, to_bits, to_floats, zeros
from .transcendental import log, turn_cos_and_sin

_REACH = 397
_SEAM = 32  # words, which are two of the widest registers
_BATCH = 1024  # samples at a time, so that their words stay in the nearest cache


@inline
def _twist(out: Words, old: Words, far: Words) -> None:
    following = load(old, 1, lanes(old))
    joined = (load(old, 0, lanes(old)) & 0x80000000) | (following & 0x7FFFFFFF)
    store(out, 0, lanes(out), load(far, 0, lanes(far)) ^ (joined >> 1) ^ ((0 - (following & 1)) & 0x9908B0DF))


@inline
def _renew(state: Words, seam: Words) -> None:
    """In place. For the registers that would wrap around, ``seam`` has the old end and the new start in a row."""
    size = lanes(state)
    wrap, last = (BLOCK - _REACH) // size * size, BLOCK - size
    for at in range(0, wrap, size):
        _twist(advanced(state, at), advanced(state, at), advanced(state, at + _REACH))
    store(seam, 0, size, load(state, last, size))
    store(seam, size, size, load(state, 0, size))
    _twist(advanced(state, wrap), advanced(state, wrap), advanced(seam, wrap + _REACH - last))
    for at in range(wrap + size, last, size):
        _twist(advanced(state, at), advanced(state, at), advanced(state, at + _REACH - BLOCK))
    _twist(advanced(state, last), seam, advanced(state, _REACH - size))


@inline
def _tempered(word: Any) -> Any:
    word = word ^ (word >> 11)
    word = word ^ ((word << 7) & 0x9D2C5680)
    word = word ^ ((word << 15) & 0xEFC60000)
    return word ^ (word >> 18)


@inline
def _draw(out: Words, count: int, state: Words, work: Words) -> None:
    done, used = 0, int(state[BLOCK])
    while done < count:
        if used >= BLOCK:
            _renew(state, work)
            used = 0
        taken = min(BLOCK - used, count - done)
        whole = taken // lanes(out) * lanes(out)
        for at in range(0, whole, lanes(out)):
            store(out, done + at, lanes(out), _tempered(load(state, used + at, lanes(out))))
        if whole < taken:
            store(out, done + whole, taken - whole, _tempered(load(state, used + whole, taken - whole)))
        done, used = done + taken, used + taken
    state[BLOCK] = used


@inline
def _low_53_bits(words: Words, pair: int) -> Any:
    return long_words(load(words, 2 * pair, lanes(words))) & (2**53 - 1)


def _workspace() -> np.ndarray:
    """The seam, and then the words of a batch."""
    return np.zeros(_SEAM + 2 * _BATCH, np.uint32)


@parallel
def _words(item: int, out: Words, count: int, state: Words, work: Words) -> None:
    _draw(out, count, state, work)


def twister_words(count: int, twister: Twister) -> np.ndarray:
    _words(1, out := np.empty(count, np.uint32), count, twister.state, _workspace())
    return out


@parallel
def _uniforms(item: int, out: Floats, count: int, scale: float, shift: float, state: Words, work: Words) -> None:
    words, is_one_word = advanced(work, _SEAM), is_single(zeros(out))
    for start in range(0, count, _BATCH):
        samples = min(_BATCH, count - start)
        _draw(words, samples if is_one_word else 2 * samples, state, work)
        for at in range(0, samples, lanes(out)):
            if is_one_word:
                singles = to_floats(load(words, at, lanes(words)) & (2**24 - 1), out) * 2.0**-24
                store(out, start + at, samples - at, fma(singles, scale, shift))
            else:
                doubles = to_floats(_low_53_bits(words, at), out) * 2.0**-53
                store(out, start + at, samples - at, fma(doubles, scale, shift))


def twister_uniforms(count: int, twister: Twister, dtype: np.dtype, scale: float, shift: float) -> np.ndarray:
    _uniforms(1, out := np.empty(count, dtype), count, scale, shift, twister.state, _workspace())
    return out


@parallel
def _coins(item: int, mask: Int64s, count: int, threshold: int, state: Words, work: Words) -> None:
    """A bit is set if the low 53 bits of its two words are below ``threshold``."""
    words = advanced(work, _SEAM)
    for start in range(0, count, _BATCH):
        coins = min(_BATCH, count - start)
        _draw(words, 2 * coins, state, work)
        for first in range(0, coins, 64):
            bits = 0
            for at in range(0, 64, lanes(words) // 2):
                bits |= to_bits(_low_53_bits(words, first + at) < threshold) << at
            mask[(start + first) // 64] = bits


def coin_bits(count: int, p: float, twister: Twister) -> np.ndarray:
    mask = np.zeros(mask_length(count), np.int64)
    _coins(1, mask, count, math.ceil(p * 2**53), twister.state, _workspace())
    mask[count // 64] &= (1 << count % 64) - 1
    return mask


@parallel
def _shuffle(item: int, order: Int64s, size: int, first: int, stop: int, words: Words, is_long: int) -> None:
    for at in range(first, stop):
        if is_long:
            pair = np.uint64(words[2 * (at - first)]) << np.uint64(32) | np.uint64(words[2 * (at - first) + 1])
            partner = np.int64(pair % np.uint64(at + 1))
        else:
            partner = at + np.int64(np.uint32(words[at - first]) % np.uint32(size - at))
        order[at], order[partner] = order[partner], order[at]


def shuffle_steps(order: np.ndarray, steps: range, words: np.ndarray, is_long: bool) -> np.ndarray:
    _shuffle(1, order, len(order), steps.start, steps.stop, words, is_long)
    return order


@parallel
def _box_muller(item: int, values: Floats, count: int) -> None:
    eight = eight_zeros(values)
    for at in range(0, count, 16):
        store(values, at, 8, sqrt(log(1 - load(values, at, 8, eight)) * -2))
    for at in range(0, count, 16):  # a pass of its own, since two short chains overlap better than one long one
        radius, (cosine, sine) = load(values, at, 8, eight), turn_cos_and_sin(load(values, at + 8, 8, eight))
        store(values, at, 8, radius * cosine)
        store(values, at + 8, 8, radius * sine)


def normal_blocks(uniforms: np.ndarray) -> np.ndarray:
    _box_muller(1, uniforms, len(uniforms))
    return uniforms


@parallel
def _search(row: int, ends: Floats, weights: Floats, size: int, found: Int64s, points: Doubles, count: int) -> None:
    ends, weights = advanced(ends, row * size), advanced(weights, row * size)
    total = ends[0] = weights[0]
    for at in range(1, size):
        total += weights[at]
        ends[at] = total
    for start in range(row * count, (row + 1) * count, 64):  # these searches take their steps together, and overlap
        stop, left = min(start + 64, (row + 1) * count), size
        for at in range(start, stop):
            found[at] = 0
        while left > 1:
            half = left >> 1
            for at in range(start, stop):
                found[at] += half * (ends[found[at] + half - 1] / total < points[at])
            left -= half


def picks(weights: np.ndarray, *, points: np.ndarray) -> np.ndarray:
    ends, found, size = buffers.empty(weights.shape, weights.dtype), np.empty(points.shape, np.int64), weights.shape[-1]
    _search(weights.size // size, ends, dense(weights), size, found, dense(points), points.shape[-1])
    return found


def _loop_of(law: Callable[..., rejection.Drawn]) -> parallel:
    step = with_helpers(law, rejection.stirling_error, rejection.rounded)

    def loop(
        item: int, first: Floats, second: Floats, out: Doubles, count: int, u: Doubles, stop: int, told: Doubles
    ) -> None:
        made, used, spare = 0, 0, told[2]
        while made < count:
            sample, at, waiting = step(
                u, used, stop, spare, np.float64(first[made]), np.float64(second[made]), is_single(zeros(first))
            )
            if at > stop:
                break
            out[made] = sample
            made, used, spare = made + 1, at, waiting
        told[0], told[1], told[2] = made, used, spare

    loop.__name__ = law.__name__
    return parallel(loop)


_LOOPS = {name: _loop_of(law) for name, law in rejection.STEPS.items()}


def rejection_steps(
    out: np.ndarray, law: str, first: np.ndarray, second: np.ndarray, u: np.ndarray, spare: float
) -> tuple[int, int, float]:
    _LOOPS[law](1, first, second, out, len(out), u, len(u), told := np.array([0, 0, spare]))
    return int(told[0]), int(told[1]), float(told[2])

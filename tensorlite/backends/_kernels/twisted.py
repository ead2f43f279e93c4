"""PyTorch's ways of turning the words of a twister into samples. They run on the host, under the twister's lock.

Each *law* returns a NumPy vector of ``count`` samples, and uses as many words as PyTorch does. The named kernels are
the few steps that array operations make slow.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._device import CPU
from .._backend import Array, Backend, kernel
from .._twister import Twister
from . import memory

_PIECE = 1 << 15  # samples at a time, so that the steps between words and samples stay in the cache
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
# As arrays, which NumPy combines with others sooner than it does numbers.
_LOW_24_BITS, _LOW_53_BITS = np.array(2**24 - 1, np.uint32), np.array(2**53 - 1, np.uint64)
_SINGLE_STEP, _WORD_BITS = np.array(2.0**-24, _SINGLE), np.array(32, np.uint64)
_BOX_MULLER = {dtype: [np.array(x, dtype) for x in (1, -2, 2 * math.pi)] for dtype in (_SINGLE, _DOUBLE)}
_WIDE_RANGE = 1 << 28  # from here on, an integer takes two words
_LONG_SHUFFLE = (2**32 - 1) // 20  # and from here on, so does each step of a shuffle


@kernel
def twister_words(backend: Backend, count: int, twister: Twister) -> np.ndarray:
    """The next words, as uint32 on the host."""
    return twister.words(count)


def _long_words(backend: Backend, twister: Twister, count: int) -> np.ndarray:
    """Pairs of words as uint64, with the first one high."""
    pairs = twister_words(backend, 2 * count, twister).view("<u8")
    swapped = pairs << _WORD_BITS
    swapped |= pairs >> _WORD_BITS
    return swapped


def _halves(x: Any) -> tuple[Any, Any]:
    high = (x * 134217729.0) - (x * 134217729.0 - x)
    return high, x - high


def _fused(x: np.ndarray, scale: Any, shift: Any) -> np.ndarray:
    """``x * scale + shift`` rounded once, as PyTorch's is on a processor with that instruction."""
    if x.dtype == _SINGLE:  # the product is exact in float64
        wide = x.astype(_DOUBLE)
        wide *= scale
        wide += shift
        return wide.astype(_SINGLE)
    product = x * scale
    total = product + shift
    if abs(scale) > 1e290:  # splitting it would overflow
        return total
    # Dekker's and Knuth's sums give exactly what the product and the addition have rounded off.
    (high, low), (scale_high, scale_low), added = _halves(x), _halves(scale), total - product
    lost = ((high * scale_high - product) + high * scale_low + low * scale_high) + low * scale_low
    return total + (((product - (total - added)) + (shift - added)) + lost)


@kernel
def twister_uniforms(
    backend: Backend, count: int, twister: Twister, dtype: np.dtype, scale: float, shift: float
) -> np.ndarray:
    """Samples from [0, 1) with as many bits as ``dtype`` holds, times ``scale`` and plus ``shift``, on the host."""
    if dtype == _DOUBLE:
        values = (_long_words(backend, twister, count) & _LOW_53_BITS).view(np.int64) * 2.0**-53
    else:
        values = (twister_words(backend, count, twister) & _LOW_24_BITS).view(np.int32).astype(_SINGLE)
        values *= _SINGLE_STEP
    return values if scale == 1 and not shift else _fused(values, scale, shift)


def units(backend: Backend, twister: Twister, count: int, dtype: np.dtype = _DOUBLE) -> np.ndarray:
    return twister_uniforms(backend, count, twister, dtype, 1.0, 0.0)


def host_empty(backend: Backend, count: int, dtype: np.dtype) -> np.ndarray:
    """A CPU backend may have memory at hand, which saves page faults."""
    return memory.empty(backend, (count,), dtype) if backend.device is CPU else np.empty(count, dtype)


def _in_pieces(backend: Backend, count: int, dtype: np.dtype, draw: Callable[[int], np.ndarray]) -> np.ndarray:
    if count <= _PIECE:
        return draw(count).astype(dtype, copy=False)
    result = host_empty(backend, count, dtype)
    for start in range(0, count, _PIECE):
        result[start : start + _PIECE] = draw(min(_PIECE, count - start))
    return result


# Uniform samples


def uniform(backend: Backend, twister: Twister, count: int, dtype: np.dtype, low: float, high: float) -> np.ndarray:
    wide = _DOUBLE if dtype == _DOUBLE else _SINGLE
    if dtype == wide and (low, high) == (0, 1):
        return _in_pieces(backend, count, dtype, lambda count: units(backend, twister, count, dtype))
    scale, shift = float(wide.type(high) - wide.type(low)), float(wide.type(low))
    as_bits = np.dtype(f"i{dtype.itemsize}") if high else dtype  # NumPy compares half precision slowly

    def draw(count: int) -> np.ndarray:
        values = twister_uniforms(backend, count, twister, wide, scale, shift).astype(dtype, copy=False)
        values[values.view(as_bits) == np.array(high, dtype).view(as_bits)] = low  # rounding can reach the end
        return values

    return _in_pieces(backend, count, dtype, draw)


def integers(
    backend: Backend, twister: Twister, count: int, dtype: np.dtype, low: int, width: int, is_long: bool | None = None
) -> np.ndarray:
    def draw(count: int) -> np.ndarray:
        takes_two = width >= _WIDE_RANGE if is_long is None else is_long
        words = _long_words(backend, twister, count) if takes_two else twister_words(backend, count, twister)
        if width < 2**64:
            words -= words // width * width  # NumPy divides by a constant in vector code, but not so for remainders
        return words.astype(np.int64) + low if low and width < 2**64 else words.astype(np.int64)

    return _in_pieces(backend, count, dtype, draw)


@kernel
def shuffle_steps(backend: Backend, order: np.ndarray, steps: range, words: np.ndarray, is_long: bool) -> np.ndarray:
    """In place, swap each of these elements with a later one. A long shuffle picks an earlier one, with two words."""
    items, numbers = memoryview(order), words.tolist()  # type: ignore[arg-type]
    if is_long:
        partners = [(high << 32 | low) % (at + 1) for at, high, low in zip(steps, numbers[::2], numbers[1::2])]
    else:
        partners = [at + word % (len(order) - at) for at, word in zip(steps, numbers)]
    for at, partner in zip(steps, partners):
        items[at], items[partner] = items[partner], items[at]
    return order


def permutations(backend: Backend, twister: Twister, count: int, dtype: np.dtype, size: int) -> np.ndarray:
    """Shuffles of ``range(size)``, one after the other."""
    result, is_long = np.arange(count, dtype=np.int64), size >= _LONG_SHUFFLE
    steps = range(size if is_long else size - 1)
    if count > size:
        result %= size
    for order in result.reshape(-1, size) if size > 1 else ():
        for first in range(0, len(steps), _PIECE):
            piece = steps[first : first + _PIECE]
            shuffle_steps(backend, order, piece, twister_words(backend, len(piece) * (1 + is_long), twister), is_long)
    return result.astype(dtype, copy=False)


# Normal samples, by the method of Box and Muller


def _normal_pairs(backend: Backend, twister: Twister, count: int) -> np.ndarray:
    """One pair after the other, in float64. A pair's second sample waits if it is not needed yet."""
    waiting = [twister.spare] if count and twister.spare is not None else []
    pairs = units(backend, twister, (count - len(waiting) + 1) // 2 * 2).reshape(-1, 2)
    angles, radii = pairs[:, 0] * (2 * math.pi), np.sqrt(np.log(1 - pairs[:, 1]) * -2)
    pairs[:, 0], pairs[:, 1] = radii * np.cos(angles), radii * np.sin(angles)
    values = np.concatenate([waiting, pairs.ravel()]) if waiting else pairs.ravel()
    if count:
        twister.spare = float(values[count]) if len(values) > count else None
    return values[:count]


@kernel
def normal_blocks(backend: Backend, uniforms: np.ndarray) -> np.ndarray:
    """Turn each block of 16 into normal samples, in place. Elements j and j + 8 are a pair."""
    blocks = uniforms.reshape(-1, 2, 8).transpose(1, 0, 2)
    one, minus_two, turn = _BOX_MULLER[uniforms.dtype]
    halves = blocks.copy()  # NumPy starts much sooner on arrays with no gaps
    radii, angles = np.sqrt(np.log(one - halves[0]) * minus_two), halves[1] * turn
    blocks[0], blocks[1] = np.cos(angles) * radii, np.sin(angles) * radii
    return uniforms


def _scaled(values: np.ndarray, mean: float, std: float) -> np.ndarray:
    if (mean, std) != (0, 1):
        values *= std
        values += mean
    return values


def normal(
    backend: Backend, twister: Twister, count: int, dtype: np.dtype, mean: float, std: float, is_contiguous: bool
) -> np.ndarray:
    if count < 16 or not is_contiguous:
        return _in_pieces(backend, count, dtype, lambda n: _scaled(_normal_pairs(backend, twister, n), mean, std))
    wide, rest = _DOUBLE if dtype == _DOUBLE else _SINGLE, count % 16

    def draw(count: int) -> np.ndarray:
        values = units(backend, twister, count if dtype == wide else count // 16 * 16, wide)
        _scaled(normal_blocks(backend, values[: count // 16 * 16]), mean, std)
        return values if len(values) == count else np.append(values, np.zeros(rest, wide))

    result = _in_pieces(backend, count, dtype, draw)
    if rest:  # the last 16 are drawn again, as a block of their own
        result[-16:] = draw(16)
    return result


# Other laws, each a function of one float64 sample


def log_normal(backend: Backend, twister: Twister, count: int, dtype: np.dtype, mean: float, std: float) -> np.ndarray:
    return _in_pieces(backend, count, dtype, lambda n: np.exp(_scaled(_normal_pairs(backend, twister, n), mean, std)))


def _law_of(quantile: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    def law(backend: Backend, twister: Twister, count: int, dtype: np.dtype, *parameters: float) -> np.ndarray:
        return _in_pieces(backend, count, dtype, lambda n: quantile(units(backend, twister, n), *parameters))

    return law


LAWS: dict[str, Callable[..., np.ndarray]] = {
    "uniform": uniform,
    "integers": integers,
    "permutations": permutations,
    "normal": normal,
    "log_normal": log_normal,
    "coins": _law_of(lambda u, p: u < p),
    "exponential": _law_of(lambda u, rate: np.log(1 - u) * (-1 / rate)),
    "cauchy": _law_of(lambda u, median, sigma: np.tan((u - 0.5) * math.pi) * sigma + median),
    "geometric": _law_of(lambda u, p: np.ceil(np.log(u) / math.log1p(-p))),
}


@kernel
def picks(backend: Backend, weights: Array, *, points: Array) -> Array:
    """For each row, the categories in whose share of [0, 1) the float64 ``points`` lie.

    As in PyTorch, the shares are added one after the other in their own dtype.
    """
    rows, points = (memory.to_host(backend, x) for x in (weights, points))
    ends = rows.reshape(-1, rows.shape[-1]).cumsum(1)
    ends /= ends[:, -1:].copy()
    wanted = points.reshape(len(ends), points.shape[-1])
    if wanted.shape[1] * ends.shape[1] <= 512:
        found = (ends[:, None] < wanted[..., None]).sum(2)
    else:
        found = np.array([row.searchsorted(each) for row, each in zip(ends, wanted)])
    return memory.from_host(backend, found.astype(np.int64).reshape(points.shape))


# Masks, of one bit for each element. The lowest bit of the first int64 is the first element's.


def mask_length(count: int) -> int:
    """In int64. There is one to spare, so that a few bytes can be read from any element's."""
    return count // 64 + 2


@kernel
def coin_bits(backend: Backend, count: int, p: float, twister: Twister) -> np.ndarray:
    """A mask on the host, in which each bit is set with probability ``p``."""
    mask = np.zeros(8 * mask_length(count), np.uint8)
    for start in range(0, count, _PIECE):
        packed = np.packbits(units(backend, twister, min(_PIECE, count - start)) < p, bitorder="little")
        mask[start // 8 : start // 8 + len(packed)] = packed
    return mask.view(np.int64)


@kernel
def times_bits(backend: Backend, x: Array, *, bits: Array, scale: float) -> Array:
    """``x * scale`` where an element's bit is set, in row-major order, and ``x * 0`` elsewhere."""
    mask = np.unpackbits(memory.to_host(backend, bits).view(np.uint8), count=math.prod(x.shape), bitorder="little")
    return x * (backend.xp.astype(memory.from_host(backend, mask.reshape(x.shape)), x.dtype) * scale)

"""Sorting and selecting with NumPy, whose unstable sort and partition are vector code, unlike its stable sort."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._backend import Array, Backend, Kernel
from ._kernels import empty
from ._kernels.reduction import argsort

_PIECE = 1 << 16  # elements that fit in a cache
_LEAST_PACKED = 1 << 11  # elements. Fewer are sorted in less time than packing takes
_SHORTEST_PACKED = 16


def _arg_extreme(backend: Backend, x: Array, *, dim: int, largest: bool) -> Array:
    return (np.argmax if largest else np.argmin)(x, dim, keepdims=True).astype(np.int64, copy=False)


def _top(backend: Backend, x: Array, *, k: int, dim: int, largest: bool) -> Array:
    """Only the ``k`` chosen are sorted, so the time is linear in the rest."""
    size = x.shape[dim]
    if size < 32 or not 0 < k <= size // 2:
        return NotImplemented
    places = np.arange(size - k, size) if largest else np.arange(k)
    chosen = np.sort(np.argpartition(x, places[0 if largest else -1], dim).take(places, dim), dim)
    order = argsort(backend, np.take_along_axis(x, chosen, dim), dim=dim, descending=largest)
    return np.take_along_axis(chosen, order, dim).astype(np.int64, copy=False)


def _order_of(keys: Array) -> Array:
    """Sort the rows of a spare int64 array. With its position in its low bits each key is unique, so none can tie."""
    size = keys.shape[-1]
    keys <<= size.bit_length()
    for start in range(0, size, _PIECE):
        keys[..., start : start + _PIECE] |= np.arange(start, min(start + _PIECE, size))
    keys.sort()
    keys &= (1 << size.bit_length()) - 1
    return keys


def _sort_keys(backend: Backend, keys: Array, *, bound: int) -> Any:
    if bound.bit_length() + len(keys).bit_length() > 63:
        return NotImplemented
    return _order_of(np.positive(keys, out=empty(backend, keys.shape, keys.dtype)))


def _integers_in_order(x: Array) -> Array:
    """Integers that compare as float32 values do, with one zero, and with NaN the largest."""
    bits = (x + 0).view(np.int32)
    bits ^= (bits >> 31) & 0x7FFFFFFF
    bits[x != x] = 0x7FFFFFFF
    return bits


def _argsort(backend: Backend, x: Array, *, dim: int, descending: bool) -> Any:
    if x.size < _LEAST_PACKED or x.shape[dim] < _SHORTEST_PACKED or x.dtype.kind not in "uif" or x.itemsize < 4:
        return NotImplemented
    rows, room = x.swapaxes(dim, -1), 1 << 63 - x.shape[dim].bit_length()
    rows = _integers_in_order(rows) if x.dtype == np.float32 else rows
    if rows.dtype.kind != "f" and -room <= int(rows.min()) and int(rows.max()) < room:
        keys = empty(backend, rows.shape, np.dtype(np.int64))
        keys[...] = rows
        return _order_of(np.invert(keys, out=keys) if descending else keys).swapaxes(dim, -1)
    # The keys leave no room for positions. The unstable order is the stable one if nothing ties.
    ordered = np.sort(rows)
    if not (ordered[..., 1:] > ordered[..., :-1]).all():
        return NotImplemented
    return np.argsort(rows)[..., :: -1 if descending else 1].astype(np.int64, order="C").swapaxes(dim, -1)


def _ranked(backend: Backend, x: Array, *, rank: int) -> Any:
    if x.size < _LEAST_PACKED or x.dtype.kind not in "uif":
        return NotImplemented
    value = np.partition(x, rank)[..., rank : rank + 1]
    is_equal = x == value if (value == value).all() else (x == value) | ((x != x) & (value != value))
    if np.count_nonzero(is_equal) > value.size:  # equal elements keep their order, after all the smaller ones
        smaller = np.count_nonzero(~(x >= value) & (x == x), -1, keepdims=True)
        is_equal = is_equal.cumsum(-1) > rank - smaller
    return is_equal.argmax(-1, keepdims=True).astype(np.int64, copy=False)


KERNELS: dict[str, Kernel] = {
    "arg_extreme": _arg_extreme,
    "argsort": _argsort,
    "ranked": _ranked,
    "sort_keys": _sort_keys,
    "top": _top,
}

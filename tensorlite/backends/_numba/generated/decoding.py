"""Attention with few queries, as in a step of generation. Keys and values are read as they lie."""

from __future__ import annotations

import functools
import math
import operator
import struct
from typing import Any

import numpy as np

from ...._shapes import Shape, dense_strides
from ..._backend import Array
from .. import buffers, target
from ..copying import ITEM, items_for
from . import elementary, walks
from .conversions import converted, working
from .routines import Generated, Memory, Routine, Variable, launch, table
from .values import Lanes, fma, maximum, minimum, where

_TOGETHER = 4  # sums that are kept side by side, so that none waits for its last step
_SUM_BLOCK = 256  # summing block by block keeps long sums accurate in float32
_MOST_REREAD = 1 << 20  # bytes of one head's keys and values. Each further query must find them in the cache


class _Writer:
    """One query is done in three steps: its scores, their weights, and the weighted sum of the values."""

    def __init__(self, dtype: np.dtype, routine: Routine) -> None:
        self.routine, wide = routine, working(dtype)
        self.size, self.lanes = wide.itemsize, target.VECTOR_BYTES // wide.itemsize
        arrays = [routine.array(each) for each in (wide, wide, wide, wide, dtype, dtype)]
        self.scale = converted(routine.integer().as_float(), wide).filling(self.lanes)
        self.keys, width, v_width, mask_step, k_line, v_line = routine.integers(6)
        walk = walks.Walk(routine, len(arrays), routine.item)
        with walk.runs(arrays) as starts, routine.loop(walk.start, walk.stop) as at:
            out, scores, q, mask, k, v = (x + at * step for x, step in zip(starts, walk.steps))
            self.score(scores, q, k, k_line, width)
            self.mix(out, scores, self.weigh(scores, mask, mask_step), v, v_line, v_width)

    def read(self, x: Memory, at: Lanes, stop: Lanes) -> Lanes:
        size = x.dtype.itemsize
        return walks.read(x + at * size, self.lanes, minimum(stop - at, self.lanes), self.routine.constant(size))

    def write(self, x: Memory, at: Lanes, stop: Lanes, values: Lanes) -> None:
        walks.write(x + at * self.size, values, minimum(stop - at, self.lanes), self.routine.constant(self.size))

    def sums(self) -> list[Variable]:
        return [Variable(self.routine, self.scale.like(0)) for _ in range(_TOGETHER)]

    def score(self, scores: Memory, q: Memory, k: Memory, line: Lanes, width: Lanes) -> None:
        with self.routine.loop(0, self.keys, _TOGETHER) as first:
            keys, sums = [minimum(first + number, self.keys - 1) for number in range(_TOGETHER)], self.sums()
            with self.routine.loop(0, width, self.lanes) as at:
                query = self.read(q, at, width)
                for key, total in zip(keys, sums):
                    total.set(fma(query, self.read(k + key * line, at, width), total.get()))
            for key, total in zip(keys, sums):
                (scores + key * self.size).store(total.get().folded(operator.add))

    def weigh(self, scores: Memory, mask: Memory, mask_step: Lanes) -> Lanes:
        """Returns what the weights must still be multiplied by, which is zero if no key may be seen."""
        routine, double = self.routine, np.dtype(np.float64)
        top = Variable(routine, self.scale.like(-math.inf))
        with routine.loop(0, self.keys, self.lanes) as at:
            count = minimum(self.keys - at, self.lanes)
            added = walks.read(mask + at * mask_step, self.lanes, count, mask_step)
            masked = where(
                count.first_lanes(self.lanes), self.read(scores, at, self.keys) * self.scale + added, -math.inf
            )
            (scores + at * self.size).store(masked)
            top.set(maximum(top.get(), masked))
        peak = top.get().folded(maximum)
        shift = where(peak == -math.inf, 0, peak).filling(self.lanes)
        total = Variable(routine, converted(shift, double).like(0))
        with routine.loop(0, self.keys, self.lanes) as at:
            place = scores + at * self.size
            place.store(powers := elementary.gradual_exp(place.load(self.lanes) - shift))
            total.set(total.get() + converted(powers, double))
        whole = total.get().folded(operator.add)
        return converted(where(whole == 0, 0, 1 / whole), scores.dtype).filling(self.lanes)

    def mix(self, out: Memory, weights: Memory, factor: Lanes, v: Memory, line: Lanes, width: Lanes) -> None:
        routine = self.routine
        with routine.loop(0, width, _TOGETHER * self.lanes) as first:
            # Vectors that would lie past the end do the first one's columns again.
            columns = [where(at < width, at, first) for at in (first + n * self.lanes for n in range(_TOGETHER))]
            totals = self.sums()
            with routine.loop(0, self.keys, _SUM_BLOCK) as block:
                sums = self.sums()
                with routine.loop(block, minimum(block + _SUM_BLOCK, self.keys)) as key:
                    weight = (weights + key * self.size).repeated(self.lanes) * factor
                    for at, each in zip(columns, sums):
                        each.set(fma(weight, self.read(v + key * line, at, width), each.get()))
                for total, each in zip(totals, sums):
                    total.set(total.get() + each.get())
            for at, total in zip(columns, totals):
                self.write(out, at, width, total.get())


def kernel(dtype: np.dtype) -> Generated:
    """For keys and values of this dtype."""
    return Generated(f"decoding.{dtype.name}", "", functools.partial(_Writer, dtype))


@functools.lru_cache(256)
def _plan(dtype: np.dtype, *layouts: tuple[Shape, Shape]) -> tuple[int, int, bytes, int] | None:
    """The launch, and the length of a row of scores, which is of whole vectors."""
    (q, q_strides), (mask, mask_strides), (k, k_strides), (v, v_strides) = layouts
    rows, keys, size = q[:-1], k[-2], working(dtype).itemsize
    if (k, v[:-1]) != ((*q[:-2], keys, q[-1]), k[:-1]) or np.broadcast_shapes(mask, (*rows, keys)) != (*rows, keys):
        return None
    elements = keys * (k[-1] + v[-1])
    is_in_lines = q_strides[-1] == size and k_strides[-1] == v_strides[-1] == dtype.itemsize
    if not is_in_lines or (rows[-1] > 1 and elements * dtype.itemsize > _MOST_REREAD):
        return None
    pitch = items_for(keys * size, target.VECTOR_BYTES) * target.VECTOR_BYTES // size
    *mask_rows, mask_step = walks.spread(mask, mask_strides, len(q))
    operands = [tuple([stride * width * size for stride in dense_strides(rows)]) for width in (v[-1], pitch)]
    operands += [q_strides[:-1], tuple(mask_rows), (*k_strides[:-2], 0), (*v_strides[:-2], 0)]
    dimensions, share = walks.merged(rows, tuple(range(len(rows))), operands), items_for(2 * ITEM, elements)
    piece = min(share, dimensions[0][0])
    items, numbers = walks.cut(dimensions, piece, share // piece)
    sizes = [keys, q[-1], v[-1], mask_step, k_strides[-2], v_strides[-2]]
    return kernel(dtype).address(), items, table(sizes + numbers), pitch


@functools.lru_cache(64)
def _hiding_later_keys(queries: int, keys: int, dtype: np.dtype) -> Array:
    return np.triu(np.full((queries, keys), -np.inf, dtype), 1)


def attend(q: Array, k: Array, v: Array, mask: Array | None, scale: float, causal: bool = False) -> Any:
    """The queries and the mask have the working dtype of the keys. No array is empty."""
    if causal:  # a mask would let a NaN through from keys that must not be seen
        later = _hiding_later_keys(q.shape[-2], k.shape[-2], q.dtype)
        out = attend(q, k, v, later, scale) if mask is None else NotImplemented
        return out if out is not NotImplemented and np.isfinite(out).all() else NotImplemented
    mask = np.zeros((), q.dtype) if mask is None else mask
    if k.dtype != v.dtype or not q.dtype == mask.dtype == working(k.dtype):
        return NotImplemented
    if (plan := _plan(k.dtype, *[(x.shape, x.strides) for x in (q, mask, k, v)])) is None:
        return NotImplemented
    code, items, numbers, pitch = plan
    out, scores = (buffers.empty((*q.shape[:-1], width), q.dtype) for width in (v.shape[-1], pitch))
    launch(code, items, (out, scores, q, mask, k, v), struct.pack("d", scale) + numbers)
    return out

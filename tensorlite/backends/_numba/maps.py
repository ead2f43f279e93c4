"""Elementwise maps. They broadcast, take slices as they are, and pass on the layout of their operands."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._shapes import Shape, memory_order
from .._backend import Array
from .._formulas import FORMULAS, Formula
from . import BROADCASTING_MAPS, SAME_SHAPE_MAPS
from .compiler import Bools, Floats, Int64s
from .copying import broadcast_steps, copy_into, empty_in, locate, run_items, runs_of
from .formulas import on_vectors
from .pool import parallel
from .simd import lanes, load, splat, store, where, zeros

_SHORTEST_RUN = 4


@functools.lru_cache(512)
def _plan(shape: Shape, *operands: Shape) -> tuple[Any, ...]:
    """For operands with these steps: the result's order, the outer dimensions, and the innermost run."""
    # Of two layouts, prefer a whole one that is not row-major: a kernel chose it, and the next will want it again.
    row_major, dims = tuple(range(len(shape))), [dim for dim, size in enumerate(shape) if size > 1]
    whole = [each for each in operands if all(each[dim] for dim in dims)]
    orders = [order for order in map(memory_order, whole) if [dim for dim in order if dim in dims] != dims]
    order = orders[0] if orders else row_major
    merged: list[Shape] = [(1, *[0] * len(operands))]
    for size, *moves in ((shape[dim], *(each[dim] for each in operands)) for dim in order if dim in dims):
        outer, *outer_moves = merged[-1]
        if outer == 1 or outer_moves == [size * move for move in moves]:
            size *= merged.pop()[0]
        merged.append((size, *moves))
    return order, np.array(merged[-2::-1], np.int64).reshape(-1, 1 + len(operands)), *merged[-1]


def _map(formula: Formula) -> Callable[..., Any]:
    """Make the kernel of a formula that has one or two operands, and up to two options."""
    apply, source = on_vectors(formula)

    def body(
        item: int, out: Floats, a: Floats, b: Floats, outer: Int64s, dims: int, length: int, runs: int,
        a_step: int, b_step: int, p: float, q: float,
    ) -> None:  # fmt: skip
        first, last, start, stop = runs_of(item, length, runs)
        for run in range(first, last):
            a_at, b_at = locate(run, outer, dims)
            for i in range(start, stop, lanes(out)):
                x = load(a, a_at + i, stop - i) if a_step else splat(a[a_at], zeros(out))
                y = load(b, b_at + i, stop - i) if b_step else splat(b[b_at], x)
                store(out, run * length + i, stop - i, apply(x, y, p, q))

    # The cache goes by this name and by the files of this folder, and the formula is in neither.
    body.__name__ = f"{formula.name}_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    compiled = parallel(body)

    def kernel(a: Array, b: Array = None, **options: float) -> Any:
        a, b = (a, a) if b is None else (np.asarray(a), np.asarray(b))
        if b.dtype != a.dtype:
            return NotImplemented
        shape = a.shape if b.shape in (a.shape, ()) else np.broadcast_shapes(a.shape, b.shape)
        order, outer, length, a_step, b_step = _plan(
            shape, broadcast_steps(a, len(shape)), broadcast_steps(b, len(shape))
        )
        if 0 in shape or (length < _SHORTEST_RUN and len(outer)):
            return NotImplemented
        out = empty_in(order, shape, a.dtype)
        if {a_step, b_step} - {0, 1}:  # lay an operand that runs another way out like the result
            odd = b if a_step in (0, 1) else a
            if odd.shape != shape:
                return NotImplemented
            copy_into(out, odd)
            return kernel(*[out if x is odd else x for x in (a, b)], **options)
        runs, (p, q, *_) = math.prod(shape) // length, (*[options[each] for each in formula.options], 0, 0)
        compiled(run_items(length, runs), out, a, b, outer, len(outer), length, runs, a_step, b_step, p, q)
        return out

    return kernel


@parallel
def _select(
    item: int, out: Floats, a: Floats, b: Floats, condition: Bools, outer: Int64s, condition_outer: Int64s, dims: int,
    length: int, runs: int, a_step: int, b_step: int,
) -> None:  # fmt: skip
    first, last, start, stop = runs_of(item, length, runs)
    for run in range(first, last):
        (a_at, b_at), (at, _) = locate(run, outer, dims), locate(run, condition_outer, dims)
        for i in range(start, stop, lanes(out)):
            x = load(a, a_at + i, stop - i) if a_step else splat(a[a_at], zeros(out))
            y = load(b, b_at + i, stop - i) if b_step else splat(b[b_at], x)
            store(out, run * length + i, stop - i, where(load(condition, at + i, stop - i, x) != 0, x, y))


def _where(a: Array, b: Array, *, condition: Array) -> Any:
    a, b, shape = np.asarray(a), np.asarray(b), np.broadcast_shapes(a.shape, b.shape, condition.shape)
    order, outer, length, *moves, step = _plan(shape, *[broadcast_steps(x, len(shape)) for x in (a, b, condition)])
    if length < 2 * _SHORTEST_RUN or step != 1 or set(moves) - {0, 1} or 0 in shape:
        return NotImplemented
    out, runs, tables = empty_in(order, shape, a.dtype), math.prod(shape) // length, ([0, 1, 2], [0, 3, 3])
    _select(
        run_items(length, runs),
        out,
        a,
        b,
        condition,
        *[outer.take(each, 1) for each in tables],
        len(outer),
        length,
        runs,
        *moves,
    )
    return out


KERNELS = {name: _map(FORMULAS[name]) for name in (*SAME_SHAPE_MAPS, *BROADCASTING_MAPS)} | {"where": _where}

"""Elementwise maps. They broadcast, take slices as they are, and pass on the layout of their operands."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._shapes import Shape, memory_order
from .._backend import Array
from .._kernels.activations import GELU_CUBIC, GELU_LINEAR
from .compiler import Bools, Floats, Int64s
from .copying import broadcast_steps, copy_into, empty_in, locate, run_items, runs_of
from .frontend import inline
from .pool import parallel
from .simd import absolute, fma, lanes, load, splat, sqrt, store, where, zeros
from .transcendental import exp, gradual_exp, log, log1p, normal_cdf_and_density, sigmoid, tanh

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


def _map(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a kernel of ``function(a, b, p, q)``: one or two operands as vectors, and up to two options."""
    apply, names = inline(function), function.__code__.co_varnames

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

    body.__name__ = name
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
        runs, (p, q, *_) = math.prod(shape) // length, (*[options[each] for each in names if each in options], 0, 0)
        compiled(run_items(length, runs), out, a, b, outer, len(outer), length, runs, a_step, b_step, p, q)
        return out

    return kernel


# A gradient kernel takes the gradient, and then the input x or the output y.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, p, q: a + b,
    "subtract": lambda a, b, p, q: a - b,
    "multiply": lambda a, b, p, q: a * b,
    "divide": lambda a, b, p, q: a / b,
    "maximum": lambda a, b, p, q: where((a > b) | (a != a), a, b),
    "minimum": lambda a, b, p, q: where((a < b) | (a != a), a, b),
    "abs": lambda x, _, p, q: absolute(x),
    "negative": lambda x, _, p, q: x * -1,
    "sign": lambda x, _, p, q: where(x > 0, 1, where(x < 0, -1, where(x != x, 0, x))),
    "square": lambda x, _, p, q: x * x,
    "reciprocal": lambda x, _, p, q: 1 / x,
    "sqrt": lambda x, _, p, q: sqrt(x),
    "rsqrt": lambda x, _, p, q: 1 / sqrt(x),
    "exp": lambda x, _, p, q: gradual_exp(x),
    "log": lambda x, _, p, q: log(x),
    "log1p": lambda x, _, p, q: log1p(x),
    "softplus": lambda x, _, beta, threshold: where(x * beta > threshold, x, _smooth_ramp(x * beta) / beta),
    "softplus_grad": lambda grad, x, beta, threshold: where(x * beta > threshold, grad, grad * sigmoid(x * beta)),
    "relu": lambda x, _, p, q: where(x <= 0, 0, x),
    "relu_grad": lambda grad, y, p, q: where(y <= 0, 0, grad),
    "sigmoid": lambda x, _, p, q: sigmoid(x),
    "sigmoid_grad": lambda grad, y, p, q: grad * (y * (1 - y)),
    "tanh": lambda x, _, p, q: tanh(x),
    "tanh_grad": lambda grad, y, p, q: grad * (1 - y * y),
    "silu": lambda x, _, p, q: x * sigmoid(x),
    "silu_grad": lambda grad, x, p, q: grad * _gated_slope(sigmoid(x), x),
    "gelu": lambda x, _, p, q: x * normal_cdf_and_density(x)[0],
    "gelu_grad": lambda grad, x, p, q: grad * fma(x, *normal_cdf_and_density(x)[::-1]),
    "gelu_tanh": lambda x, _, p, q: x * _gelu_gate(x),
    "gelu_tanh_grad": lambda grad, x, p, q: (
        grad * _gated_slope(_gelu_gate(x), x * fma(x * x, 3 * GELU_CUBIC, GELU_LINEAR))
    ),
    "leaky_relu": lambda x, _, slope, q: where(x > 0, x, x * slope),
    "leaky_relu_grad": lambda grad, x, slope, q: where(x > 0, grad, grad * slope),
    # exp(u) - 1 is tanh(u / 2) * (exp(u) + 1), which does not cancel near zero.
    "elu": lambda x, _, depth, rate: where(x > 0, x, tanh(x * (rate / 2)) * (exp(x * rate) + 1) * depth),
    "elu_grad": lambda grad, x, depth, rate: where(x > 0, grad, grad * exp(x * rate) * (depth * rate)),
    "hardtanh": lambda x, _, low, high: _clamped(x, low, high),
    "hardtanh_grad": lambda grad, x, low, high: where(x <= low, 0, where(x >= high, 0, grad)),
    "hardswish": lambda x, _, p, q: x * _clamped(x + 3, 0, 6) / 6,
    "hardswish_grad": lambda grad, x, p, q: where(x <= -3, 0, where(x >= 3, grad, grad * (x / 3 + 0.5))),
}


@inline
def _gated_slope(gate: Any, scaled: Any) -> Any:
    """The derivative of ``x * gate``, where ``gate = sigmoid(u)`` and ``scaled = x * du/dx``."""
    return gate * fma(1 - gate, scaled, 1)


@inline
def _gelu_gate(x: Any) -> Any:
    return sigmoid(x * fma(x * x, GELU_CUBIC, GELU_LINEAR))


@inline
def _smooth_ramp(x: Any) -> Any:
    return where(x < 0, 0, x) + log1p(gradual_exp(0 - absolute(x)))


@inline
def _clamped(x: Any, low: float, high: float) -> Any:
    x = where(x < low, low, x)
    return where(x > high, high, x)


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


KERNELS = {name: _map(name, function) for name, function in _FUNCTIONS.items()} | {"where": _where}

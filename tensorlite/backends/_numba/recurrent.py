"""Recurrent layers. Sequences never meet, so an item takes some of them through every step with no waiting."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._backend import Array
from .._kernels.recurrent import GATES, Recurrence
from . import buffers
from .compiler import Floats, Int64s
from .copying import dense, items_for, offsets
from .frontend import inline
from .pool import parallel
from .products import matmul, panels
from .simd import advanced, fma, given, lanes, load, store, where
from .threads import get_num_threads
from .tiles import ADD, SET, SET_WITH_BIAS, TILE_ROWS, multiply, panel_width
from .transcendental import sigmoid, tanh

_MODES = list(GATES)
_RELU, _GRU, _LSTM = map(_MODES.index, ("RNN_RELU", "GRU", "LSTM"))


@inline
def _both(a: Floats, b: Floats, at: int, count: int) -> Any:
    return load(a, at, count) + load(b, at, count)


@inline
def _cell(mode: int, size: int, gates: Floats, terms: Floats, h: Floats, c: Floats, memory: Floats, n: int) -> Any:
    """One vector of the next ``h``. ``gates`` holds the input's product, and is left holding the activations."""
    first = _both(gates, terms, 0, n)
    if mode < _GRU:
        result = where(first <= 0, 0, first) if mode == _RELU else tanh(first)
        store(gates, 0, n, result)
        return result
    first, second = sigmoid(first), sigmoid(_both(gates, terms, size, n))
    kept = load(terms, 2 * size, n) if mode == _GRU else load(c, 0, n)
    third = tanh(fma(first, kept, load(gates, 2 * size, n)) if mode == _GRU else _both(gates, terms, 2 * size, n))
    store(gates, 0, n, first)
    store(gates, size, n, second)
    store(gates, 2 * size, n, third)
    store(memory, 0, n, kept)
    if mode == _GRU:
        return fma(second, load(h, 0, n) - third, third)
    fourth, cell = sigmoid(_both(gates, terms, 3 * size, n)), fma(second, kept, first * third)
    store(gates, 3 * size, n, fourth)
    store(c, 0, n, cell)
    return fourth * tanh(cell)


@parallel
def _forward(
    item: int, out: Floats, gates: Floats, previous: Floats, memory: Floats, h: Floats, c: Floats, terms: Floats,
    bias: Floats, weight: Floats, weight_depth: Int64s, weight_step: int, narrow_rows: Int64s, wide_rows: Int64s,
    unit: Int64s, starts: Int64s, counts: Int64s, steps: int, block: int, size: int, wide: int, mode: int,
) -> None:  # fmt: skip
    first = item * block
    for step in range(steps):
        rows = min(block, counts[step] - first)
        multiply(
            advanced(terms, first * wide), wide_rows, advanced(h, first * size), narrow_rows, unit, weight,
            weight_depth, weight_step * panel_width(h), bias, SET_WITH_BIAS if given(bias) else SET, rows, size, wide,
        )  # fmt: skip
        for sequence in range(first, first + rows):
            row = starts[step] + sequence
            for column in range(0, size, lanes(h)):
                n, here, there = size - column, sequence * size + column, row * size + column
                result = _cell(
                    mode, size, advanced(gates, row * wide + column), advanced(terms, sequence * wide + column),
                    advanced(h, here), advanced(c, here), advanced(memory, there), n,
                )  # fmt: skip
                store(previous, there, n, load(h, here, n))
                store(h, here, n, result)
                store(out, there, n, result)


@inline
def _cell_grad(
    mode: int, size: int, total: Any, to_input: Floats, to_state: Floats, gates: Floats, previous: Floats,
    memory: Floats, h_grad: Floats, c_grad: Floats, n: int,
) -> None:  # fmt: skip
    first = load(gates, 0, n)
    if mode < _GRU:
        store(to_input, 0, n, where(first <= 0, 0, total) if mode == _RELU else total * (1 - first * first))
        return
    second, third, kept = load(gates, size, n), load(gates, 2 * size, n), load(memory, 0, n)
    if mode == _GRU:
        to_third = total * (1 - second) * (1 - third * third)
        to_first, to_second = to_third * kept, total * (load(previous, 0, n) - third)
        store(to_state, 2 * size, n, to_third * first)
        store(h_grad, 0, n, total * second)
    else:
        fourth, squashed = load(gates, 3 * size, n), tanh(fma(second, kept, first * third))
        cell = fma(total * fourth, 1 - squashed * squashed, load(c_grad, 0, n))
        to_first, to_second, to_third = cell * third, cell * kept, cell * first * (1 - third * third)
        store(to_input, 3 * size, n, total * squashed * (fourth * (1 - fourth)))
        store(c_grad, 0, n, cell * second)
    store(to_input, 0, n, to_first * (first * (1 - first)))
    store(to_input, size, n, to_second * (second * (1 - second)))
    store(to_input, 2 * size, n, to_third)
    if mode == _GRU:
        store(to_state, 0, n, load(to_input, 0, n))
        store(to_state, size, n, load(to_input, size, n))


@parallel
def _backward(
    item: int, to_input: Floats, to_state: Floats, grad: Floats, gates: Floats, previous: Floats, memory: Floats,
    h_grad: Floats, c_grad: Floats, weight: Floats, weight_depth: Int64s, weight_step: int, narrow_rows: Int64s,
    wide_rows: Int64s, unit: Int64s, starts: Int64s, counts: Int64s, steps: int, block: int, size: int, wide: int,
    mode: int,
) -> None:  # fmt: skip
    first = item * block
    for back in range(steps):
        start, rows = starts[steps - 1 - back], min(block, counts[steps - 1 - back] - first)
        for sequence in range(first, first + rows):
            for column in range(0, size, lanes(grad)):
                n, here = size - column, sequence * size + column
                there, gate = (start + sequence) * size + column, (start + sequence) * wide + column
                _cell_grad(
                    mode, size, load(grad, there, n) + load(h_grad, here, n), advanced(to_input, gate),
                    advanced(to_state, gate), advanced(gates, gate), advanced(previous, there), advanced(memory, there),
                    advanced(h_grad, here), advanced(c_grad, here), n,
                )  # fmt: skip
        multiply(
            advanced(h_grad, first * size), narrow_rows, advanced(to_state, (start + first) * wide), wide_rows, unit,
            weight, weight_depth, weight_step * panel_width(grad), grad, ADD if mode == _GRU else SET, rows, wide, size,
        )  # fmt: skip


def _launch(kernel: parallel, arrays: list[Array | None], weight: Array, how: Recurrence) -> None:
    (size, wide), batch, order = sorted(weight.shape), how.sizes[0], -1 if how.reverse else 1
    packed, (depth_step, weight_step) = panels(weight)
    block = min(max(items_for(batch, get_num_threads()), TILE_ROWS), 8 * TILE_ROWS)
    counts = np.array(how.sizes, np.int64)
    kernel(
        items_for(batch, block), *arrays, packed, offsets((len(weight),), (depth_step,)), weight_step,
        offsets((block,), (size,)), offsets((block,), (wide,)), offsets((wide,), (1,)),
        (counts.cumsum() - counts)[::order].copy(), counts[::order].copy(), len(counts), block, size, wide,
        _MODES.index(how.mode),
    )  # fmt: skip


def _copy(x: Array | None) -> Array | None:
    return None if x is None else x.copy()


def recurrent(
    x: Array, h: Array, c: Array, w_ih: Array, w_hh: Array, b_ih: Array, b_hh: Array, *, how: Recurrence
) -> tuple[Array, ...]:
    gates, h, c = matmul(x, w_ih.mT, b_ih), h.copy(), _copy(c)
    out, previous = (buffers.empty((len(x), h.shape[1]), x.dtype) for _ in range(2))
    memory = buffers.empty(out.shape, x.dtype) if GATES[how.mode] > 1 else None
    terms = buffers.empty((len(h), len(w_hh)), x.dtype)
    _launch(_forward, [out, gates, previous, memory, h, c, terms, _copy(b_hh)], w_hh.mT, how)
    return out, h, c, gates, previous, memory


def recurrent_grad(
    grad: Array, h_grad: Array, c_grad: Array, w_hh: Array, gates: Array, previous: Array, memory: Array, *,
    how: Recurrence,
) -> tuple[Array, ...]:  # fmt: skip
    to_input, h_grad, c_grad = buffers.empty(gates.shape, gates.dtype), h_grad.copy(), _copy(c_grad)
    to_state = buffers.empty(gates.shape, gates.dtype) if how.mode == "GRU" else to_input
    saved = [x if x is None else dense(x) for x in (grad, gates, previous, memory)]
    _launch(_backward, [to_input, to_state, *saved, h_grad, c_grad], w_hh, how)
    return to_input, None if to_state is to_input else to_state, h_grad, c_grad

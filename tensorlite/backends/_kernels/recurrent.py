"""One direction of one recurrent layer, over whole sequences.

The rows of ``x`` are packed: those of the first time step, then those of the second. Step ``t`` has ``sizes[t]`` rows,
which never grows, and its row ``b`` belongs to sequence ``b``. The states ``h`` and ``c`` have a row for each sequence;
only an LSTM has ``c``. Backward gets three arrays from forward, with a row for each of ``x``:

- ``gates``: the activations, side by side in PyTorch's order.
- ``previous``: the ``h`` that the row started from.
- ``memory``: for an LSTM the ``c`` that it started from, and for a GRU the state's term of the new gate.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

from .._backend import Array, Backend, kernel
from .activations import relu, relu_grad, sigmoid, sigmoid_grad, tanh, tanh_grad
from .products import matmul

GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}


class Recurrence(NamedTuple):
    mode: str
    sizes: tuple[int, ...]
    reverse: bool

    def steps(self) -> list[slice]:
        """The rows of each step, in the order in which they run."""
        steps = [slice(stop - size, stop) for size, stop in zip(self.sizes, accumulate(self.sizes))]
        return steps[::-1] if self.reverse else steps


def _columns(x: Array, count: int) -> list[Array]:
    width = x.shape[1] // count
    return [x[:, part * width : (part + 1) * width] for part in range(count)]


class State:
    """A row for each sequence, as arrays or tensors. A step touches only the ``running`` rows, and replaces them."""

    def __init__(self, start: Any, join: Callable[[list[Any]], Any]) -> None:
        self.start, self.join = start, join
        self.running: Any = None
        self.finished: list[Any] = []

    def first(self, count: int) -> Any:
        """Let sequences start or finish so that ``count`` are running, and return their rows."""
        if self.running is None:
            self.running = self.start[:count, :]
        elif count > (before := self.running.shape[0]):
            self.running = self.join([self.running, self.start[before:count, :]])
        elif count < before:
            self.finished.append(self.running[count:, :])
            self.running = self.running[:count, :]
        return self.running

    def last(self) -> Any:
        return self.join([self.running, *self.finished[::-1]]) if self.finished else self.running


def _packed(backend: Backend, by_step: list[tuple[Any, ...]], backwards: bool) -> list[Any]:
    fields = zip(*(by_step[::-1] if backwards else by_step))
    return [None if field[0] is None else backend.xp.concat(field) for field in fields]


@kernel
def lstm_cell(backend: Backend, from_input: Array, from_state: Array, c: Array) -> tuple[Array, Array, Array]:
    """One step's output, gates and next ``c``."""
    i, f, g, o = _columns(from_input + from_state, 4)
    i, f, g, o = sigmoid(backend, i), sigmoid(backend, f), tanh(backend, g), sigmoid(backend, o)
    c = f * c + i * g
    return o * tanh(backend, c), backend.xp.concat([i, f, g, o], axis=1), c


@kernel
def lstm_cell_grad(backend: Backend, grad: Array, c_grad: Array, gates: Array, c: Array) -> tuple[Array, Array]:
    """The gradients of the products and of the ``c`` that the step started from."""
    i, f, g, o = _columns(gates, 4)
    squashed = tanh(backend, f * c + i * g)
    cell = c_grad + tanh_grad(backend, grad * o, squashed)
    parts = [sigmoid_grad(backend, cell * g, i), sigmoid_grad(backend, cell * c, f)]
    parts += [tanh_grad(backend, cell * i, g), sigmoid_grad(backend, grad * squashed, o)]
    return backend.xp.concat(parts, axis=1), cell * f


@kernel
def gru_cell(backend: Backend, from_input: Array, from_state: Array, h: Array) -> tuple[Array, Array, Array]:
    """One step's output, gates and memory."""
    (r, z, n), (state_r, state_z, memory) = _columns(from_input, 3), _columns(from_state, 3)
    r, z = sigmoid(backend, r + state_r), sigmoid(backend, z + state_z)
    n = tanh(backend, n + r * memory)
    return n + z * (h - n), backend.xp.concat([r, z, n], axis=1), memory


@kernel
def gru_cell_grad(backend: Backend, grad: Array, gates: Array, h: Array, memory: Array) -> tuple[Array, Array, Array]:
    """The gradients of the two products, and the part of that of ``h`` which goes through neither."""
    xp, (r, z, n) = backend.xp, _columns(gates, 3)
    new = tanh_grad(backend, grad * (1.0 - z), n)
    parts = [sigmoid_grad(backend, new * memory, r), sigmoid_grad(backend, grad * (h - n), z)]
    return xp.concat([*parts, new], axis=1), xp.concat([*parts, new * r], axis=1), grad * z


@kernel
def recurrent(
    backend: Backend,
    x: Array,
    h: Array,
    c: Array,
    w_ih: Array,
    w_hh: Array,
    b_ih: Array,
    b_hh: Array,
    *,
    how: Recurrence,
) -> tuple[Array, ...]:
    """Returns the output, the last ``h`` and ``c``, ``gates``, ``previous`` and ``memory``."""
    xp, inputs, by_step = backend.xp, matmul(backend, x, w_ih.mT, b_ih), []
    hs, cs = State(h, xp.concat), State(c, xp.concat)
    for rows in how.steps():
        count = rows.stop - rows.start
        previous, memory = hs.first(count), None
        from_input, from_state = inputs[rows, :], matmul(backend, previous, w_hh.mT, b_hh)
        if how.mode == "LSTM":
            memory = cs.first(count)
            output, gates, cs.running = lstm_cell(backend, from_input, from_state, memory)
        elif how.mode == "GRU":
            output, gates, memory = gru_cell(backend, from_input, from_state, previous)
        else:
            gates = output = (tanh if how.mode == "RNN_TANH" else relu)(backend, from_input + from_state)
        hs.running = output
        by_step.append((output, gates, previous, memory))
    output, *saved = _packed(backend, by_step, how.reverse)
    return output, hs.last(), cs.last(), *saved


@kernel
def recurrent_grad(
    backend: Backend,
    grad: Array,
    h_grad: Array,
    c_grad: Array,
    w_hh: Array,
    gates: Array,
    previous: Array,
    memory: Array,
    *,
    how: Recurrence,
) -> tuple[Array, ...]:
    """From the gradients of the output and the last states to those of the two products and the first states.

    The gradient of the state's product is None where it equals that of the input's: for all but a GRU.
    """
    xp, by_step = backend.xp, []
    h_grads, c_grads = State(h_grad, xp.concat), State(c_grad, xp.concat)
    for rows in reversed(how.steps()):
        count = rows.stop - rows.start
        total, to_state = grad[rows, :] + h_grads.first(count), None
        if how.mode == "LSTM":
            to_input, c_grads.running = lstm_cell_grad(
                backend, total, c_grads.first(count), gates[rows, :], memory[rows, :]
            )
            earlier = matmul(backend, to_input, w_hh)
        elif how.mode == "GRU":
            to_input, to_state, direct = gru_cell_grad(
                backend, total, gates[rows, :], previous[rows, :], memory[rows, :]
            )
            earlier = matmul(backend, to_state, w_hh) + direct
        else:
            to_input = (tanh_grad if how.mode == "RNN_TANH" else relu_grad)(backend, total, gates[rows, :])
            earlier = matmul(backend, to_input, w_hh)
        h_grads.running = earlier
        by_step.append((to_input, to_state))
    return *_packed(backend, by_step, not how.reverse), h_grads.last(), c_grads.last()

"""LSTM and GRU cells. An operand with several gates is given as its first, and ``GATE`` reaches the others."""

from __future__ import annotations

from .._backend import Array, Backend
from .gpu import CUPY
from .layout import dense, new
from .sweeps import Map


def _cell(name: str, outputs: str, inputs: str, body: str) -> Map:
    return Map(name, outputs, inputs, "Long width", body, "#define GATE(x, number) x##_at[number * width]")


_LSTM = _cell("lstm_cell", "out gates next_c", "input state c", """
    A i = GATE(gates, 0) = sigmoid(GATE(input, 0) + GATE(state, 0));
    A f = GATE(gates, 1) = sigmoid(GATE(input, 1) + GATE(state, 1));
    A g = GATE(gates, 2) = tanh(GATE(input, 2) + GATE(state, 2));
    A o = GATE(gates, 3) = sigmoid(GATE(input, 3) + GATE(state, 3));
    next_c = f * c + i * g;
    out = o * tanh(next_c);
""")  # fmt: skip
_LSTM_GRAD = _cell("lstm_cell_grad", "out earlier", "grad c_grad gates c", """
    A i = GATE(gates, 0), f = GATE(gates, 1), g = GATE(gates, 2), o = GATE(gates, 3);
    A squashed = tanh(f * c + i * g), cell = c_grad + grad * o * (1 - squashed * squashed);
    GATE(out, 0) = cell * g * (i * (1 - i));
    GATE(out, 1) = cell * c * (f * (1 - f));
    GATE(out, 2) = cell * i * (1 - g * g);
    GATE(out, 3) = grad * squashed * (o * (1 - o));
    earlier = cell * f;
""")  # fmt: skip
_GRU = _cell("gru_cell", "out gates", "input state h", """
    A r = GATE(gates, 0) = sigmoid(GATE(input, 0) + GATE(state, 0));
    A z = GATE(gates, 1) = sigmoid(GATE(input, 1) + GATE(state, 1));
    A n = GATE(gates, 2) = tanh(GATE(input, 2) + r * GATE(state, 2));
    out = n + z * (h - n);
""")  # fmt: skip
_GRU_GRAD = _cell("gru_cell_grad", "input state direct", "grad gates h memory", """
    A r = GATE(gates, 0), z = GATE(gates, 1), n = GATE(gates, 2);
    A fresh = GATE(input, 2) = grad * (1 - z) * (1 - n * n);
    GATE(input, 0) = GATE(state, 0) = fresh * memory * (r * (1 - r));
    GATE(input, 1) = GATE(state, 1) = grad * (h - n) * (z * (1 - z));
    GATE(state, 2) = fresh * r;
    direct = grad * z;
""")  # fmt: skip


def _run(kernel: Map, state: Array, gates: tuple[int, ...], *inputs: Array) -> list[Array]:
    """Returns the outputs, which have these numbers of ``gates``."""
    rows, width = state.shape
    outputs = [new((rows, count * width), state.dtype) for count in gates]
    operands = [x if x.shape[1] == width else dense(x)[:, :width] for x in (*outputs, *inputs)]
    kernel(*operands, width)
    return outputs


@CUPY.kernel("lstm_cell")
def _lstm_cell(backend: Backend, from_input: Array, from_state: Array, c: Array) -> list[Array]:
    return _run(_LSTM, c, (1, 4, 1), from_input, from_state, c)


@CUPY.kernel("lstm_cell_grad")
def _lstm_cell_grad(backend: Backend, grad: Array, c_grad: Array, gates: Array, c: Array) -> list[Array]:
    return _run(_LSTM_GRAD, c, (4, 1), grad, c_grad, gates, c)


@CUPY.kernel("gru_cell")
def _gru_cell(backend: Backend, from_input: Array, from_state: Array, h: Array) -> list[Array]:
    return [*_run(_GRU, h, (1, 3), from_input, from_state, h), from_state[:, 2 * h.shape[1] :]]


@CUPY.kernel("gru_cell_grad")
def _gru_cell_grad(backend: Backend, grad: Array, gates: Array, h: Array, memory: Array) -> list[Array]:
    return _run(_GRU_GRAD, h, (3, 3, 1), grad, gates, h, memory)

"""Recurrent layers: one step in tensor ops, and whole sequences in one kernel."""

from __future__ import annotations

from typing import Any

from .. import _dtypes, autograd
from .._core.description import Description
from .._core.interception import is_transformed, needs_plain_ops
from .._core.modes import LOCAL, enable_grad
from .._core.overriding import overridable
from .._core.tensor import Tensor
from .._dispatch import Primitive
from ..backends._kernels.recurrent import GATES, Recurrence, State, recurrent, recurrent_grad
from ._joining import cat
from ._products import linear

Optional = Tensor | None


def _forward_shapes(x: Description, h: Description, c: Description | None, how: Recurrence) -> list[Any]:
    rows, gates = (x.shape[0], h.shape[1]), GATES[how.mode]
    return [rows, h.shape, c and c.shape, (rows[0], gates * rows[1]), rows, rows if gates > 1 else None]


def _backward_shapes(h_grad: Description, gates: Description, how: Recurrence) -> list[Any]:
    first_c = h_grad.shape if how.mode == "LSTM" else None
    return [gates.shape, gates.shape if how.mode == "GRU" else None, h_grad.shape, first_c]


_forward = Primitive(
    recurrent,
    results=_forward_shapes,
    flops=lambda x, w_ih, w_hh: 2 * x.shape[0] * (w_ih.numel + w_hh.numel),
    kinds="f",
    extras=("last_h", "last_c", "gates", "previous", "memory"),
    heavy=True,
)
_backward = Primitive(
    recurrent_grad,
    results=_backward_shapes,
    flops=lambda gates, w_hh: 2 * gates.shape[0] * w_hh.numel,
    kinds="f",
    extras=("to_state", "first_h", "first_c"),
    heavy=True,
)


def step(mode: str, from_input: Tensor, from_state: Tensor, h: Tensor, c: Any) -> tuple[Tensor, Any]:
    """The next ``h`` and ``c``, given the products of the input and of ``h`` with their weights."""
    if mode == "LSTM":
        i, f, g, o = (from_input + from_state).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c
    if mode == "GRU":
        (r, z, n), (state_r, state_z, state_n) = from_input.chunk(3, -1), from_state.chunk(3, -1)
        n = (n + (r + state_r).sigmoid() * state_n).tanh()
        return n + (z + state_z).sigmoid() * (h - n), None
    total = from_input + from_state
    return total.tanh() if mode == "RNN_TANH" else total.relu(), None


def _composed(
    how: Recurrence,
    x: Tensor,
    h: Tensor,
    c: Any,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Optional,
    b_hh: Optional,
    w_hr: Optional = None,
) -> tuple[Any, ...]:
    outputs, order = [], -1 if how.reverse else 1
    hs, cs = State(h, cat), State(c, cat)
    for from_input in linear(x, w_ih, b_ih).split(how.sizes)[::order]:
        previous, cell = hs.first(len(from_input)), None if c is None else cs.first(len(from_input))
        output, cs.running = step(how.mode, from_input, linear(previous, w_hh, b_hh), previous, cell)
        hs.running = output if w_hr is None else linear(output, w_hr)
        outputs.append(hs.running)
    return cat(outputs[::order]), hs.last(), cs.last()


class _Recurrent(autograd.Function):
    @staticmethod
    def forward(ctx: Any, how: Recurrence, *inputs: Optional) -> tuple[Any, ...]:
        output, h, c, *saved = _forward(*inputs, how=how)
        ctx.how = how
        ctx.save_for_backward(*inputs, *saved)
        return output, h, c

    @staticmethod
    def backward(ctx: Any, /, *grads: Any) -> tuple[Any, ...]:
        *inputs, gates, previous, memory = ctx.saved_tensors
        needed = ctx.needs_input_grad[1:]
        if needs_plain_ops():
            # New views stop the gradient at this layer's inputs, even if one of them was computed from another.
            create_graph = LOCAL.state.recording
            with enable_grad():
                inputs = [x.view_as(x) if wanted else x for x, wanted in zip(inputs, needed)]
                pairs = [(y, grad) for y, grad in zip(_composed(ctx.how, *inputs), grads) if y is not None]
            leaves = [x for x, wanted in zip(inputs, needed) if wanted]
            found = iter(
                autograd.grad([y for y, _ in pairs], leaves, [grad for _, grad in pairs], create_graph=create_graph)
            )
            return None, *(next(found) if wanted else None for wanted in needed)
        x, _, _, w_ih, w_hh, _, _ = inputs
        to_input, to_state, h_grad, c_grad = _backward(*grads, w_hh, gates, previous, memory, how=ctx.how)
        to_state = to_input if to_state is None else to_state
        bias_grad = to_input.sum(0) if needed[5] or needed[6] else None
        return (
            None,
            to_input @ w_ih if needed[0] else None,
            h_grad,
            c_grad,
            to_input.T @ x if needed[3] else None,
            to_state.T @ previous if needed[4] else None,
            bias_grad if needed[5] else None,
            None if not needed[6] else bias_grad if to_state is to_input else to_state.sum(0),
        )


def check_weights(mode: str, x: Tensor, h: Tensor, c: Optional, w_ih: Tensor, w_hh: Tensor, w_hr: Optional) -> None:
    """A program may have put anything in a layer's parameters."""
    size = (h if c is None else c)._shape[-1]
    rows, width = GATES[mode] * size, h._shape[-1]
    wanted = [("weight_ih", w_ih, (rows, x._shape[-1])), ("weight_hh", w_hh, (rows, width))]
    for name, weight, shape in (*wanted, ("weight_hr", w_hr, (width, size))):
        if weight is not None and weight._shape != shape:
            raise RuntimeError(f"{mode}: {name} must have shape {shape}, got {weight._shape}")


def _checked_bias(mode: str, name: str, bias: Optional, rows: int) -> Optional:
    """As a vector. One that broadcasts to a row of gates will do."""
    if bias is None or bias._shape == (rows,):
        return bias
    if bias._shape not in ((), (1,), (1, 1), (1, rows)):
        raise RuntimeError(f"{mode}: {name} must have shape {(rows,)}, got {bias._shape}")
    return bias.reshape(-1).expand(rows)


@overridable
def run(how: Recurrence, *inputs: Any, w_hr: Optional = None) -> tuple[Any, ...]:
    """One direction of one layer, on the arguments of the ``recurrent`` kernel. Returns the output, ``h`` and ``c``."""
    x, h, c, w_ih, w_hh, b_ih, b_hh = inputs
    check_weights(how.mode, x, h, c, w_ih, w_hh, w_hr)
    biases = _checked_bias(how.mode, "bias_ih", b_ih, len(w_ih)), _checked_bias(how.mode, "bias_hh", b_hh, len(w_hh))
    inputs, dtype = (x, h, c, w_ih, w_hh, *biases), x._dtype
    for each in inputs:
        if each is not None and each._dtype is not dtype:
            raise RuntimeError(f"{how.mode}: the input is {dtype}, but a state or a parameter is {each._dtype}")
    if w_hr is not None or not dtype.is_floating_point or not how.sizes[0] or is_transformed():
        return _composed(how, *inputs, w_hr)
    if dtype not in _dtypes.HALF_PRECISION:
        return _Recurrent.apply(how, *inputs)
    results = _Recurrent.apply(how, *(x if x is None else x.float() for x in inputs))
    return tuple(x if x is None else x.to(dtype) for x in results)

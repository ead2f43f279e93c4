"""Recurrent layers and their cells."""

from __future__ import annotations

import math
import numbers
import warnings
from typing import Any

from ..._api import cat, empty, stack
from ..._core.tensor import Tensor
from ..._dtypes import DType, promote_types
from ..._operations import _casting, _recurrent
from ...backends._kernels.recurrent import GATES, Recurrence
from .. import functional as F
from .. import init
from ..parameter import Parameter
from ..utils.rnn import PackedSequence, _sizes_of
from .module import Module

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_NONLINEARITIES = {"tanh": "RNN_TANH", "relu": "RNN_RELU"}


class _Recurrent(Module):
    mode: str
    input_size: int
    hidden_size: int

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size) if self.hidden_size else 0
        for param in self.parameters():
            init.uniform_(param, -bound, bound)

    def _check_input(self, input: Tensor, *ranks: int) -> None:
        name = type(self).__name__
        if not isinstance(input, Tensor):
            raise TypeError(f"{name}: the input must be a Tensor, got {type(input).__name__}")
        if input.ndim not in ranks:
            raise ValueError(f"{name}: the input must be {' or '.join(f'{n}-D' for n in ranks)}, got {input._shape}")
        if input._shape[-1] != self.input_size:
            raise RuntimeError(f"{name}: the input needs {self.input_size} features, but has shape {input._shape}")

    def _states(self, hx: Any, input: Tensor, leading: tuple[int, ...], width: int) -> list[Any]:
        """``h`` and ``c``, checked, or zeros. Only an LSTM has ``c``."""
        name, shapes = (
            type(self).__name__,
            [(*leading, width), (*leading, self.hidden_size)][: 1 + (self.mode == "LSTM")],
        )
        if hx is None:
            states = [input.new_zeros(shape) for shape in shapes]
        else:
            states = list(hx) if self.mode == "LSTM" else [hx]
        if len(states) != len(shapes) or not all(isinstance(state, Tensor) for state in states):
            raise RuntimeError(f"{name}: hx must be {'a pair of tensors (h, c)' if len(shapes) > 1 else 'one tensor'}")
        for state, shape in zip(states, shapes):
            if state._shape != shape:
                raise RuntimeError(f"{name}: expected a hidden state of shape {shape}, got {state._shape}")
        return [*states, None][:2]

    def _shown(self, **unless: Any) -> str:
        settings = self._settings(**unless)
        return f"{self.input_size}, {self.hidden_size}" + (settings and f", {settings}")


class RNNBase(_Recurrent):
    """Layers that run along (length, batch, features), (length, features) or a ``PackedSequence``.

    Calling one returns the last layer's output at every step, and the last state of every layer and direction.
    ``dropout`` applies between layers.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size, self.num_layers = mode, input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, dropout
        self.bidirectional, self.proj_size = bidirectional, proj_size
        self._check_settings()
        self.dropout, self._all_weights = float(dropout), []
        gates, width = GATES[mode] * hidden_size, proj_size or hidden_size
        suffixes = ["", "_reverse"] if bidirectional else [""]
        for layer in range(num_layers):
            shapes: dict[str, tuple[int, ...]] = {"weight_ih": (gates, width * len(suffixes) if layer else input_size)}
            shapes |= {"weight_hh": (gates, width)} | ({"bias_ih": (gates,), "bias_hh": (gates,)} if bias else {})
            shapes |= {"weight_hr": (proj_size, hidden_size)} if proj_size else {}
            for suffix in suffixes:
                self._all_weights.append(names := [f"{kind}_l{layer}{suffix}" for kind in shapes])
                for name, shape in zip(names, shapes.values()):
                    setattr(self, name, Parameter(empty(shape, device=device, dtype=dtype)))
        self.reset_parameters()

    def _check_settings(self) -> None:
        name = type(self).__name__
        for setting, kind in {"input_size": int, "hidden_size": int, "bias": bool, "batch_first": bool}.items():
            if not isinstance(value := getattr(self, setting), numbers.Integral if kind is int else kind):
                raise TypeError(f"{name}: {setting} must be of type {kind.__name__}, got {type(value).__name__}")
        for setting in ("input_size", "hidden_size", "num_layers"):
            if getattr(self, setting) <= 0:
                raise ValueError(f"{name}: {setting} must be greater than zero, got {getattr(self, setting)}")
        if self.mode not in GATES:
            raise ValueError(f"{name}: the mode must be one of {', '.join(GATES)}, got {self.mode!r}")
        if isinstance(self.dropout, bool) or not isinstance(self.dropout, numbers.Real) or not 0 <= self.dropout <= 1:
            raise ValueError(f"{name}: dropout must be a number between 0 and 1, got {self.dropout!r}")
        if self.proj_size and (self.mode != "LSTM" or not 0 < self.proj_size < self.hidden_size):
            raise ValueError(f"{name}: proj_size is for LSTM only, and must be positive and below hidden_size")
        if self.dropout and self.num_layers == 1:
            warnings.warn(f"{name}: dropout applies between layers, so it needs num_layers > 1", stacklevel=4)

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    @property
    def _flat_weights(self) -> list[Tensor]:  # private in PyTorch too, but programs read it
        return [weight for weights in self.all_weights for weight in weights]

    def flatten_parameters(self) -> None:
        """Do nothing: the kernels take the parameters wherever they lie."""

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        name, width = type(self).__name__, self.proj_size or self.hidden_size
        output: Tensor | PackedSequence
        if isinstance(input, PackedSequence):
            self._check_input(input.data, 2)
            x, sizes = input.data, _sizes_of(name, input)
            states = self._states(hx, x, (len(self._all_weights), sizes[0]), width)
            x, states = self._run(x, sizes, _reordered(states, None if hx is None else input.sorted_indices))
            output, states = input._replace(data=x), _reordered(states, input.unsorted_indices)
        else:
            self._check_input(input, 2, 3)
            batched = input.ndim == 3
            x = input.transpose(0, 1) if batched and self.batch_first else input
            if not len(x):
                raise RuntimeError(f"{name}: the sequence length must be larger than 0, got shape {input._shape}")
            steps, states = x._shape[:-1], self._states(hx, x, (len(self._all_weights), *x._shape[1:-1]), width)
            sizes = (steps[1] if batched else 1,) * len(x)
            states = [each if batched or each is None else each.unsqueeze(1) for each in states]
            x, states = self._run(x.reshape(sum(sizes), self.input_size), sizes, states)
            states = [each if batched or each is None else each.squeeze(1) for each in states]
            x = x.view(*steps, x._shape[1])
            output = x.transpose(0, 1) if batched and self.batch_first else x
        return output, tuple(states) if self.mode == "LSTM" else states[0]

    def _run(self, x: Tensor, sizes: tuple[int, ...], states: list[Any]) -> tuple[Tensor, list[Any]]:
        """All layers, on packed rows."""
        weights, dtype = self.all_weights, self.all_weights[0][0]._dtype
        low = _casting.lower_dtype(weights[0][0])
        if low is None:
            if x._dtype is not dtype:
                name = type(self).__name__
                raise ValueError(
                    f"{name}: the input is {x._dtype} but the weights are {dtype}. Convert one with .to()."
                )
            return self._layers(x, sizes, states, weights)
        # Under autocast the operands of the products are rounded. As in PyTorch, the CPU leaves a state as wide as it
        # was where no product ends its step: in a GRU, and for the cell of a projecting LSTM.
        is_kept = [x.is_cpu and self.mode == "GRU", x.is_cpu and bool(self.proj_size)]
        dtypes = [promote_types(low, s._dtype) if s is not None and kept else low for s, kept in zip(states, is_kept)]
        starts = [each if each is None else each.to(dtype).float() for each, dtype in zip(states, dtypes)]
        with _casting.using(_casting.current()._replace(enabled=frozenset())):
            rounded = [[each.to(low).float() for each in layer] for layer in weights]
            x, states = self._layers(x.to(low).float(), sizes, starts, rounded)
        return x.to(dtypes[0]), [each if each is None else each.to(dtype) for each, dtype in zip(states, dtypes)]

    def _layers(
        self, x: Tensor, sizes: tuple[int, ...], states: list[Any], all_weights: list[list[Any]]
    ) -> tuple[Tensor, list[Any]]:
        last = []
        directions = len(all_weights) // self.num_layers
        for layer in range(self.num_layers):
            x, outputs = F.dropout(x, self.dropout, self.training) if layer else x, []
            for direction in range(directions):
                at = layer * directions + direction
                first, weights = [each if each is None else each[at] for each in states], all_weights[at]
                output, *final = _recurrent.run(
                    Recurrence(self.mode, sizes, bool(direction)),
                    x, *first, *weights[:2], *(weights[2:4] if self.bias else (None, None)),
                    w_hr=weights[-1] if self.proj_size else None,
                )  # fmt: skip
                outputs.append(output)
                last.append(final)
            x = outputs[0] if directions == 1 else cat(outputs, 1)
        return x, [None if each[0] is None else stack(each) for each in zip(*last)]

    def extra_repr(self) -> str:
        return self._shown(proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False)


def _reordered(states: list[Any], order: Tensor | None) -> list[Any]:
    return [each if each is None or order is None else each.index_select(1, order) for each in states]


class RNN(RNNBase):
    """``h = tanh(W_ih x + b_ih + W_hh h + b_hh)``, or the same with ``"relu"``. See :class:`RNNBase`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if nonlinearity not in _NONLINEARITIES:
            raise ValueError(f"RNN: the nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
        super().__init__(_NONLINEARITIES[nonlinearity], input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class GRU(RNNBase):
    """Gated recurrent units, with the gates in the order reset, update, new. See :class:`RNNBase`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class LSTM(RNNBase):
    """Long short-term memory, with the gates in the order input, forget, cell, output. See :class:`RNNBase`.

    Its state is a pair ``(h, c)``. ``proj_size`` projects ``h`` to fewer features at every step.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class RNNCellBase(_Recurrent):
    """One step of a recurrent layer, on (batch, features) or (features,). Calling one returns the next state."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        gates = num_chunks * hidden_size
        self.weight_ih = Parameter(empty(gates, input_size, device=device, dtype=dtype))
        self.weight_hh = Parameter(empty(gates, hidden_size, device=device, dtype=dtype))
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, Parameter(empty(gates, device=device, dtype=dtype)) if bias else None)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        self._check_input(input, 1, 2)
        h, c = self._states(hx, input, input._shape[:-1], self.hidden_size)
        _recurrent.check_weights(self.mode, input, h, c, self.weight_ih, self.weight_hh, None)
        products = F.linear(input, self.weight_ih, self.bias_ih), F.linear(h, self.weight_hh, self.bias_hh)
        h, c = _recurrent.step(self.mode, *products, h, c)
        return h if c is None else (h, c)

    def extra_repr(self) -> str:
        return self._shown(bias=True)


class RNNCell(RNNCellBase):
    """One step of :class:`RNN`."""

    mode: Any = property(lambda self: _NONLINEARITIES[self.nonlinearity])

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        if nonlinearity not in _NONLINEARITIES:
            raise RuntimeError(f"RNNCell: the nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def extra_repr(self) -> str:
        return self._shown(bias=True, nonlinearity="tanh")


class _GatedCell(RNNCellBase):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: DType | None = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, GATES[self.mode], device, dtype)


class GRUCell(_GatedCell):
    """One step of :class:`GRU`."""

    mode = "GRU"


class LSTMCell(_GatedCell):
    """One step of :class:`LSTM`."""

    mode = "LSTM"

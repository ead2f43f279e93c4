"""The tensor that a function sees under ``vmap``: it looks like one sample, and holds them all."""

from __future__ import annotations

from typing import Any, NoReturn

from .._core.description import describe
from .._core.graph import Node
from .._core.interception import Mode, Operands, Options, pushed
from .._core.modes import LOCAL
from .._core.overriding import _disabled_torch_function_impl
from .._core.storage import NO_NOTES
from .._core.tensor import Tensor
from .._shapes import Shape


class NotBatchable(RuntimeError):
    """The function does something that needs the samples one at a time, such as branching on their values."""


class _Unhandled(Mode):
    """The format of batched tensors. Their own ``vmap`` takes their ops first, so this gets only those that escaped."""

    def primitive(self, op: Any, operands: Operands, options: Options) -> NoReturn:
        raise NotBatchable(f"{op.name}: a tensor from inside vmap is used outside it. Return it from the function.")


_FORMAT = _Unhandled()


class BatchedTensor(Tensor):
    """Its notes hold its ``vmap`` and the *stacked* tensor, whose first dimension counts the samples.

    Each of the two is on a tape of its own. That of the stacked tensor serves a backward pass that starts outside the
    ``vmap``, and this one serves a pass inside it, whose gradients are for each sample.
    """

    __slots__ = ()
    __torch_function__ = _disabled_torch_function_impl

    def _hold(self, batch: Any, stacked: Tensor) -> None:
        whole = stacked._description
        self._describe_as(describe(whole.shape[1:], whole.dtype, whole.backend, whole.strides[1:], _FORMAT))
        self._array = self._storage = None
        notes = self._own_notes()
        notes.batch, notes.stacked, notes.path = batch, stacked, None

    def _twin(self, stacked: Tensor) -> Tensor:
        twin = new_batched(self._notes.batch, stacked)
        twin._counter = self._ensure_counter()
        return twin

    def _alias(self, cls: type[Tensor] | None = None) -> Tensor:
        return self._twin(self._notes.stacked.detach())

    def _reader(self) -> Tensor:
        reader = self._twin(self._notes.stacked)
        reader._notes.tangents = self._notes.tangents
        return reader

    def _take_memory(self, other: Tensor) -> None:
        self._hold(self._notes.batch, self._notes.batch.stacked(other))

    def _replace_with(self, other: Tensor) -> None:
        self._own_notes().epoch += 1
        self._take_memory(other)

    def _current_node(self) -> Node | None:
        """The node of a view may be rebuilt while its ``vmap`` is busy with an op, and so is off the stack."""
        batch = self._notes.batch
        if self._view is None or self._view.version == self._version or batch in LOCAL.state.modes:
            return super()._current_node()
        with pushed(batch):
            return super()._current_node()

    def _owns_memory(self) -> bool:
        return False

    def _geometry(self) -> tuple[Shape, int]:
        return self._strides(), self._notes.stacked._geometry()[1]

    def _settle(self) -> None:
        pass

    def _needs_memory(self) -> NoReturn:
        self._notes.batch.give_up("uses the memory of a mapped tensor")
        raise AssertionError

    _read = _ensure_storage = _shared_storage = _needs_memory

    def __repr__(self) -> str:
        modes, LOCAL.state.modes = LOCAL.state.modes, ()
        try:
            return f"BatchedTensor({self._notes.stacked!r})"
        finally:
            LOCAL.state.modes = modes


def new_batched(batch: Any, stacked: Tensor) -> BatchedTensor:
    x = object.__new__(BatchedTensor)
    x._node = x._view = x._grad = None
    x._counter, x._notes = LOCAL.state.first_counter, NO_NOTES
    x._hold(batch, stacked)
    return x


def layers(x: Tensor) -> list[Tensor]:
    """``x``, the stacked tensor that it holds if it is batched, and so on through nested ``vmap`` calls."""
    return [x, *layers(x._notes.stacked)] if type(x) is BatchedTensor else [x]

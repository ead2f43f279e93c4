"""A tensor that a node keeps for backward."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .modes import INFERENCE_COUNTER, LOCAL, no_grad
from .overriding import PLAIN_TENSORS

if TYPE_CHECKING:
    from .graph import Node
    from .tensor import Tensor


class Saved:
    """A tensor, with what is needed to tell whether it is still as it was. Make one with ``save``."""

    __slots__ = ("tensor", "version", "memory", "description", "output")
    tensor: Any
    version: int
    memory: Any  # its array or, if it had none of its own, its storage, and the path and the offset into that
    description: Any
    output: int | None  # which of the node's own outputs it is, if any

    def unpack(self, node: Node) -> Tensor:
        x = self.tensor
        counter = x._counter
        if counter is not None and counter.count != self.version:
            raise RuntimeError(
                f"backward: a {x._dtype._name} tensor of shape {x._shape} that {node.name()} needs has been "
                "modified by an inplace operation. Use the out-of-place op, or clone() it first."
            )
        if x._array is not self.memory:
            x = self._as_it_was(node)
        if self.output is not None and LOCAL.state.recording:
            return node.as_output(x, self.output)
        return x if type(x) in PLAIN_TENSORS or node.keeps_subclasses else as_plain(x)

    def _as_it_was(self, node: Node) -> Tensor:
        """``x.data = ...`` and ``Module.to`` give a tensor other memory, but the gradient needs the old values."""
        x, before = self.tensor, self.description
        if x._shape != before.shape:
            raise RuntimeError(
                f"backward: a tensor that {node.name()} needs had shape {before.shape} in the forward pass, "
                f"but has since been resized or given data of shape {x._shape}"
            )
        array = None if type(self.memory) is tuple else self.memory
        storage, path, offset = self.memory if array is None else (None, None, 0)
        if array is None and x._storage is storage and x._notes.path is path and x._description is before:
            return x
        if before.format is not None:  # such a tensor keeps its values elsewhere, and the old ones are gone
            if (x._dtype, x.device) != (before.dtype, before.backend.device):
                raise RuntimeError(f"backward: {node.name()} needs a tensor that was {before}, but is {x._describe()}")
            return x
        old = _with_node(x, x._node)
        old._describe_as(before)
        notes = old._own_notes()
        old._array, old._storage, notes.path, notes.offset = array, storage, path, offset
        return old


class Packed(Saved):
    """What the hooks of ``saved_tensors_hooks`` made of a tensor. It is for them to keep the values right."""

    __slots__ = ("packed", "unpack_hook", "source")
    packed: Any
    unpack_hook: Any
    source: Node | None  # the node that the tensor had

    def unpack(self, node: Node) -> Tensor:
        x = self.unpack_hook(self.packed)
        if not hasattr(x, "_description"):
            raise TypeError(f"saved_tensors_hooks: the unpack hook must return a Tensor, got {type(x).__name__}")
        if x._shape != self.description.shape or x._backend.device is not self.description.backend.device:
            raise RuntimeError(
                f"saved_tensors_hooks: {node.name()} saved {self.description}, but the hook gave {x._describe()}"
            )
        return _with_node(
            x.to(self.description.dtype), self.source if self.output is None else node.output(self.output)
        )


class SavedTuple(Saved):
    """Several tensors, such as the parts of an index."""

    __slots__ = ("parts",)

    def __init__(self, tensors: tuple[Tensor, ...], user: str) -> None:
        self.parts, self.output = [save(x, user) for x in tensors], None

    def unpack(self, node: Node) -> Any:
        return tuple([part.unpack(node) for part in self.parts])


def _with_node(x: Tensor, node: Node | None) -> Tensor:
    x = x._reader()
    x._node = node
    return x


def as_plain(x: Tensor) -> Tensor:
    """The same values and history, in a class that takes no call over."""
    return x if type(x) in PLAIN_TENSORS else _with_node(x, x._current_node())


_new = object.__new__


def save(x: Tensor, user: str, output: int | None = None) -> Saved:
    """Keep ``x`` for the node named ``user``. ``output`` says which of its outputs that is, if it is not an input."""
    if output is not None:  # it is kept without its node, or the two would keep each other alive
        x = x._reader()
    elif x._counter is INFERENCE_COUNTER:
        raise RuntimeError("inference tensors cannot be saved for backward; clone them outside inference_mode first")
    if LOCAL.state.saved_hooks is not None:
        return _pack(x, user, output)
    saved = _new(Saved)
    saved.tensor = x
    saved.output = output
    saved.version = 0 if x._counter is None else x._counter.count
    saved.description = x._description
    saved.memory = x._array if x._array is not None else (x._storage, x._notes.path, x._notes.offset)
    return saved


def save_any(value: Any, user: str) -> Saved | None:
    """Keep a tensor, a tuple of them, or None."""
    return None if value is None else SavedTuple(value, user) if type(value) is tuple else save(value, user)


def _pack(x: Tensor, user: str, output: int | None) -> Packed:
    saved = _new(Packed)
    pack_hook, saved.unpack_hook = LOCAL.state.saved_hooks
    saved.tensor, saved.output, saved.description, saved.source = None, output, x._description, x._current_node()
    version, LOCAL.state.saving_for = x._version, user
    with no_grad():
        saved.packed = pack_hook(x)
    if x._version != version:
        raise RuntimeError("saved_tensors_hooks: the pack hook must not modify its input in place")
    return saved

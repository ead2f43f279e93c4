"""The memory that a tensor shares with its views, and what a view remembers of how it was made."""

from __future__ import annotations

import os
import threading
import weakref
from typing import TYPE_CHECKING, Any, Protocol

from ..backends._backend import Array, Backend
from ..backends._host import ARRAY_TYPE, is_only_view, may_share_memory

if TYPE_CHECKING:
    from .tensor import Tensor

# A tensor moves to other memory when it leaves a private layout, or when an in-place op hands it a new array. Such a
# move holds this lock, and so does whatever it must not overtake: a first view, an export, a write to a private layout.
MOVING = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=MOVING.acquire, after_in_parent=MOVING.release, after_in_child=MOVING.release)


class Deferred(Protocol):
    """Ops that a compiled call has put off. None of them writes, so it is always right to run them early."""

    def run(self) -> None: ...

    def must_precede_write(self, array: Array) -> bool: ...


DEFERRED: dict[Deferred, None] = {}  # of all threads


def finish_readers(array: Array) -> None:
    """Call this before ``array`` is written, or handed to code that may write it."""
    for each in list(DEFERRED):
        if each.must_precede_write(array):
            each.run()


# How the outside has had a storage's memory: only as NumPy arrays, which can be seen to go, or in some other way.
AS_ARRAY, FOR_GOOD = -1, True


class Storage:
    """The cell that a tensor, its views, ``detach()`` and ``.data`` share. A tensor gets one when it first needs it.

    A kernel may return its result in any *private layout*, such as channels last, whatever strides users are told.
    """

    __slots__ = (
        "array",
        "is_private",
        "writes",
        "aliased",
        "exported",
        "pending",
        "slot",
        "order",
        "derived",
        "__weakref__",
    )
    slot: int  # which of the results of ``pending`` this is
    order: Any  # if a view was taken while it was pending, the layout that the view relies on

    def __init__(self, array: Array, is_private: bool = False) -> None:
        self.array, self.is_private = array, is_private
        self.writes = 0  # unlike autograd's version, this counts writes through .data too
        self.aliased = False  # whether anything but one tensor has ever had this memory
        self.exported: int = False  # whether it can be written from outside, unseen by the count. See ``AS_ARRAY``
        self.pending: Deferred | None = None  # the ops that are still to fill in ``array``
        self.derived: dict[Any, Any] | None = None  # what has been worked out from the values, and holds until a write

    def export(self) -> None:
        self.exported = FOR_GOOD
        if self.derived:
            self.derived.clear()
        for other in _KIN.get(self, ()) if _KIN else ():
            if type(self.array) is not ARRAY_TYPE or may_share_memory(self.array, other.array):
                other.exported = FOR_GOOD

    def is_exposed(self) -> bool:
        """Whether the outside can still write it. Once it has dropped all its arrays, the memory is ours again."""
        if self.exported == AS_ARRAY and is_only_view(self.array):
            self.exported, self.writes = False, self.writes + 1
        return bool(self.exported)

    def add_part(self, part: Storage) -> None:
        """Note that another cell has some of this memory. Neither counts the writes to the other."""
        _KIN[part] = kin = _KIN.setdefault(self, weakref.WeakSet([self]))
        kin.add(part)
        part.exported = self.exported = self.exported and FOR_GOOD
        part.derived = self.derived = {} if self.derived is None else self.derived

    def may_overlap_others(self) -> bool:
        return bool(self.exported) or self in _KIN


_KIN: weakref.WeakKeyDictionary[Storage, weakref.WeakSet[Storage]] = weakref.WeakKeyDictionary()


# A view remembers the view ops, its *steps*, that made it. Each is (the steps before it, the op, its options).
Steps = tuple[Any, Any, dict[str, Any]]


def in_order(steps: Steps | None) -> list[tuple[Any, dict[str, Any]]]:
    calls = []
    while steps is not None:
        steps, op, options = steps
        calls.append((op, options))
    return calls[::-1]


def replay(steps: Steps | None, tensor: Tensor) -> Tensor:
    """The same view of another tensor."""
    for op, options in in_order(steps):
        tensor = op(tensor, **options)
    return tensor


def replay_on_array(steps: Steps | None, backend: Backend, array: Array) -> Array:
    for op, options in in_order(steps):
        array = op.forward(backend, array, **options)
    return array


class View:
    """What autograd knows of a view."""

    __slots__ = ("base", "steps", "version", "epoch", "untracked")

    def __init__(self, base: Tensor, steps: Steps | None, version: int, epoch: int, untracked: str | None) -> None:
        self.base = base  # the tensor that is no view itself, from which the steps lead here
        self.steps = steps  # None if they are not known, as for a view that a custom Function returned
        self.version = version  # of the memory, when the view's node was made
        self.epoch = epoch  # of the base: the steps hold only while that keeps its shape and strides
        self.untracked = untracked  # why writes through this view cannot be differentiated, if so


class Notes:
    """What few tensors need. The rest share ``NO_NOTES``, which keeps them small and quick to make."""

    __slots__ = ("leaf", "retains_grad", "epoch", "path", "offset", "tangents", "batch", "stacked", "mask_order")

    def __init__(self) -> None:
        self.leaf: Any = None  # the node of a leaf. It outlives requires_grad_(False), and so do its hooks
        self.retains_grad = False
        self.epoch = 0  # moves when the tensor's shape or strides are changed in place
        self.path: Steps | None = None  # of a view that has no array, the steps from the storage's
        self.offset = 0  # and how many bytes into that array they lead
        self.tangents: Any = None  # in forward mode, a tangent for each level
        self.batch: Any = None  # under vmap: that call, and all the samples as one tensor
        self.stacked: Any = None
        self.mask_order: Any = None  # PyTorch's layout where ours is row-major instead, which dropout must follow


NO_NOTES = Notes()

"""The memory that a tensor shares with its views, and the steps that lead from one to the other."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from .._shapes import Order
from ..backends import _kernels
from ..backends._backend import Array, Backend

if TYPE_CHECKING:
    from .tensor import Tensor


class Storage:
    """The cell that a tensor, its views, ``detach()`` and ``.data`` share. A lone plain tensor has none yet."""

    __slots__ = ("array", "order", "writes", "aliased", "exported")

    def __init__(self, array: Array, order: Order | None = None) -> None:
        self.array = array
        self.order = order  # if set, the array is in a private layout, and users must see this one
        self.writes = 0  # unlike autograd's version, this counts writes through .data too
        self.aliased = False  # whether anything but one tensor has ever had this memory
        self.exported = False  # whether it can be written from outside, unseen by the count

    def settled(self, backend: Backend) -> Array:
        if self.order is not None:
            self.array, self.order = _kernels.copy(backend, self.array, self.order), None
        return self.array


class Step(NamedTuple):
    """One view op, linked to those before it."""

    previous: Step | None
    op: Any
    options: dict[str, Any]


def in_order(last: Step | None) -> list[Step]:
    steps = []
    while last is not None:
        steps.append(last)
        last = last.previous
    return steps[::-1]


def replay_on_array(last: Step | None, backend: Backend, array: Array) -> Array:
    for step in in_order(last):
        array = step.op.forward(backend, array, **step.options)
    return array


def replay(last: Step | None, tensor: Tensor) -> Tensor:
    for step in in_order(last):
        tensor = step.op(tensor, **step.options)
    return tensor


class View:
    """What autograd knows of a view: its base, the steps from there, and the version at which its node was made."""

    __slots__ = ("base", "steps", "version", "epoch", "untracked")

    def __init__(self, base: Tensor, steps: Step | None, version: int, epoch: int, untracked: str | None) -> None:
        self.base, self.steps, self.version = base, steps, version
        self.epoch = epoch  # the steps hold only while the base keeps the geometry that it had then
        self.untracked = untracked  # why writes through this view cannot be differentiated, if so

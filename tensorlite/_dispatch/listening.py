"""Listing what one public call does, so that a replay can do it again."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from .._core.graph import Node
from .._core.interception import Mode, Operands, Options
from .._core.modes import LOCAL
from .._core.tensor import Tensor

_MOST_STEPS = 48
_MOST_BYTES = 16 << 20  # A replay holds all its results to the end, and on large ones it would save little time.


class Unrepeatable(Exception):
    """The call did more than its steps tell."""


class Step(NamedTuple):
    op: Any  # a primitive, or None for ``detach``
    operands: Operands
    options: Options
    returned: Any
    nodes: list[Node | None]  # those that the step gave its results

    def inputs(self) -> list[Tensor]:
        given = self.operands if self.op is None else self.op.inputs(self.operands, self.options)
        return [x for x in given if isinstance(x, Tensor)]


class Listener(Mode):
    """Lists the steps of a call. ``arguments`` are the call's own, by their names in the replay."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments = dict(with_items(arguments))
        self.tensors = {name: x for name, x in self.arguments.items() if isinstance(x, Tensor)}
        self.requires_grad = {name: x.requires_grad for name, x in self.tensors.items()}
        self.recording, self.defers = LOCAL.state.recording, LOCAL.state.defers
        self.steps: list[Step] = []
        self.stream: Any = None  # of random numbers, if the call asked for one
        self.bytes_made = 0
        self.heard_all = True

    def primitive(self, op: Any, operands: Operands, options: Options) -> Any:
        returned = op(*operands, **options)
        self.add(op, operands, options, returned)
        return returned

    def add(self, op: Any, operands: Operands, options: Options, returned: Any) -> None:
        made = [x for x in tensors_in(returned) if op is not None and x._view is None]
        self.bytes_made += sum(x._description.numel * x._dtype.itemsize for x in made)
        is_short = len(self.steps) < _MOST_STEPS and self.bytes_made <= _MOST_BYTES
        if is_short and LOCAL.state.recording == self.recording:
            self.steps.append(Step(op, operands, options, returned, nodes_of(returned)))
        else:
            self.heard_all = False


def listeners() -> list[Listener]:
    """Those of the running call, for code to tell them what it does besides primitives."""
    return [mode for mode in LOCAL.state.modes if isinstance(mode, Listener)]


def with_items(arguments: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in arguments.items():
        yield name, value
        if isinstance(value, tuple | list):
            yield from ((f"{name}[{at}]", item) for at, item in enumerate(value))


def tensors_in(value: Any) -> list[Tensor]:
    return [x for x in (value if isinstance(value, tuple) else (value,)) if isinstance(x, Tensor)]


def nodes_of(value: Any) -> list[Node | None]:
    return [x._node for x in tensors_in(value)]

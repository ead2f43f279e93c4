"""Turning the primitives of one call into a function that runs their plans again, on other tensors like its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._core.graph import Leaf, Node
from .._core.interception import Mode, Operands, Options
from .._core.modes import LOCAL
from .._core.tensor import Tensor, new_tensor
from .._device import CPU, device
from . import templates
from .primitives import DEPENDS_ON_VALUES, Primitive
from .views import ViewPrimitive

_MOST_STEPS = 32
_MOST_KEPT = 1024  # bytes of a tensor that depends on no argument, such as a mask, and so is made only once
_CHECKS, _WRITES = ("assert", "check_index", "is_all_true"), ("copy_", "index_put_")  # the effects that can be replayed

Replay = Callable[..., Any]

# An op may take another course when gradients are wanted, so a replay serves calls that want the same ones, and passes
# the others on. It returns None if the op itself must run after all.
_REPLAY = """
def make(other_replay, {constants}):
    def replay(state, x, first, second, rest):
        if {wants_other_gradients}:
            return other_replay(state, x, first, second, rest)
        {lines}
    return replay
"""


class Unrepeatable(Exception):
    """The call did more than its primitives tell."""


class Step(NamedTuple):
    op: Any
    operands: Operands
    options: Options
    returned: Any
    nodes: list[Node | None]  # those that the primitive gave its results

    def inputs(self) -> list[Tensor]:
        return [x for x in self.op.inputs(self.operands, self.options) if isinstance(x, Tensor)]


class Listener(Mode):
    """Lists the primitives of a call. ``arguments`` are the call's own, by their names in the replay."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments = dict(_with_items(arguments))
        self.tensors = {name: x for name, x in self.arguments.items() if isinstance(x, Tensor)}
        self.requires_grad = {name: x.requires_grad for name, x in self.tensors.items()}
        self.recording = LOCAL.state.recording
        self.steps: list[Step] = []
        self.heard_all = True

    def primitive(self, op: Any, operands: Operands, options: Options) -> Any:
        returned = op(*operands, **options)
        if len(self.steps) < _MOST_STEPS and LOCAL.state.recording == self.recording:
            self.steps.append(Step(op, operands, options, returned, _nodes_of(returned)))
        else:
            self.heard_all = False
        return returned


def _with_items(arguments: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in arguments.items():
        yield name, value
        if isinstance(value, tuple | list):
            yield from ((f"{name}[{at}]", item) for at, item in enumerate(value))


def _tensors_in(value: Any) -> list[Tensor]:
    return [x for x in (value if isinstance(value, tuple) else (value,)) if isinstance(x, Tensor)]


def _nodes_of(value: Any) -> list[Node | None]:
    return [x._node for x in _tensors_in(value)]


def replay_of(call: Listener, result: Any, other_replay: Replay) -> Replay:
    """A function that does what ``call`` did to arrive at ``result``, or that always declines if none can."""
    writer = _Writer({id(x): name for name, x in call.tensors.items()})
    try:
        _write_replay(writer, call, result)
    except Unrepeatable:
        writer.constants, writer.lines = [], ["return None"]
    make = _maker(len(writer.constants), tuple(writer.lines), " or ".join(_tests_for_other_gradients(call)))
    return make(other_replay, *writer.constants)


def _write_replay(writer: _Writer, call: Listener, result: Any) -> None:
    _check_repeatable(call)
    if guards := list(_guards(call)):
        writer.lines.append(f"if {' or '.join(guards)}: return None")
    exposed = _exposed(call.steps, result)
    for step in call.steps:
        if not isinstance(step.op, Primitive):
            writer.add_effect(step)
        elif writer.may_keep(step) and id(step.returned) not in exposed:
            writer.keep(step.returned)
        else:
            writer.add_primitive(step)
    if isinstance(result, Tensor):
        writer.lines.append(f"return {writer.name_of(result)}")
    elif isinstance(result, tuple) and len(_tensors_in(result)) == len(result):
        parts = writer.name_of(tuple(result))
        writer.lines.append(
            f"return {parts}"
            if type(result) is tuple
            else f"return new_tuple({writer.constant(type(result))}, {parts})"
        )
    else:
        raise Unrepeatable


@functools.lru_cache(512)
def _maker(count: int, lines: tuple[str, ...], wants_other_gradients: str) -> Callable[..., Replay]:
    names = {"copysign": math.copysign, "new_tuple": tuple.__new__}
    constants = templates.listed(f"c{at}" for at in range(count))
    body = "\n        ".join(lines)
    return templates.compiled(
        _REPLAY, names, constants=constants, lines=body, wants_other_gradients=wants_other_gradients
    )


def _check_repeatable(call: Listener) -> None:
    given = list(call.tensors.values())
    made = [(step.op, x) for step in call.steps if isinstance(step.op, Primitive) for x in _tensors_in(step.returned)]
    every = given + [x for _, x in made]
    names_a_device = not given or any(isinstance(value, str | device) for value in call.arguments.values())
    if (
        not call.heard_all
        or len(set(map(id, given))) < len(given)  # its uses could not be told apart
        or any(x._description.format is not None for x in every)
        or any(type(x._node) is Leaf or (isinstance(op, ViewPrimitive) and x._view is None) for op, x in made)
        or any(isinstance(step.op, Primitive) and step.nodes != _nodes_of(step.returned) for step in call.steps)
        or any(step.op.draws for step in call.steps)
        or any(step.op.name in _WRITES for step in call.steps[:-1])  # giving up later would write twice
        or (names_a_device and any(x.device is not CPU for x in every))  # the current GPU may change
    ):
        raise Unrepeatable


def _guards(call: Listener) -> Iterator[str]:
    """Tests for the calls that have the same key, and yet are different."""
    for name, value in call.arguments.items():
        if type(value) is int and name.count("[") > name.startswith("rest"):  # (4.0, 2) is equal to (4, 2)
            yield f"type({name}) is not int"
        elif type(value) is float and not value:
            yield f"copysign(1.0, {name}) != {math.copysign(1.0, value)}"
    if len(call.steps) > 1:  # giving up halfway would have the hooks of a checkpoint see some tensors twice
        yield "state.saved_hooks is not None"


def _tests_for_other_gradients(call: Listener) -> Iterator[str]:
    yield "not state.recording" if call.recording else "state.recording"
    for x, requires_grad in call.requires_grad.items():
        if requires_grad:
            yield f"{x}._node is None"
        else:  # a view gets its node late if its base is given one
            yield f"{x}._node is not None or ({x}._view is not None and {x}._view.base._node and {x}.requires_grad)"


def _exposed(steps: list[Step], result: Any) -> set[int]:
    """The tensors whose memory is returned or written, by identity. Each call needs its own."""
    exposed = set(map(id, _tensors_in(result)))
    for step in reversed(steps):
        if step.op.name in _WRITES or (isinstance(step.op, ViewPrimitive) and id(step.returned) in exposed):
            exposed.add(id(step.operands[0]))
    return exposed


class _Writer:
    """The lines of a replay. Its tensors are t0, t1, ..., and all that stays the same is c0, c1, ..."""

    def __init__(self, names: dict[int, str]) -> None:
        self.names = names  # of the tensors that change from call to call, by identity
        self.kept: dict[int, Tensor] = {}
        self.constants: list[Any] = []
        self.lines: list[str] = []

    def constant(self, value: Any) -> str:
        self.constants.append(value)
        return f"c{len(self.constants) - 1}"

    def name_of(self, value: Any) -> str:
        if isinstance(value, tuple):
            return f"({templates.listed(map(self.name_of, value))})"
        if not isinstance(value, Tensor):
            return self.constant(value)
        if id(value) in self.kept:
            return self.constant(self.kept[id(value)])
        if id(value) not in self.names:  # such as what ``detach`` returns
            raise Unrepeatable
        return self.names[id(value)]

    def may_keep(self, step: Step) -> bool:
        x = step.returned
        is_small = isinstance(x, Tensor) and x._array is not None and x.numel() * x._dtype.itemsize <= _MOST_KEPT
        is_known = step.op.result_rule is not DEPENDS_ON_VALUES
        return is_small and is_known and x.device is CPU and all(id(each) in self.kept for each in step.inputs())

    def keep(self, x: Tensor) -> None:
        self.kept[id(x)] = kept = new_tensor(x._description, x._array)
        kept._counter = None  # it serves inside and outside inference mode

    def _options(self, step: Step) -> str:
        fixed = self.constant({name: value for name, value in step.options.items() if name not in step.op.tensors})
        tensors = templates.listed(f"{name!r}: {self.name_of(step.options[name])}" for name in step.op.tensors)
        return f"{{**{fixed}, {tensors}}}" if tensors else fixed

    def add_primitive(self, step: Step) -> None:
        op, operands, options, returned, _ = step
        if op.result_rule is DEPENDS_ON_VALUES:
            raise Unrepeatable
        plan, operands = op.plan_for(operands, options)
        run = f"{self.constant(plan.run)}(state, {self.name_of(operands)}, {self._options(step)})"
        names = [
            self.names.setdefault(id(x), f"t{len(self.names)}") if isinstance(x, Tensor) else "_"
            for x in (returned if op.extras else (returned,))
        ]
        self.lines.append(f"{', '.join(names)} = {run}")

    def add_effect(self, step: Step) -> None:
        """What the call went on to do may depend on the outcome, so a replay goes on only after the same one."""
        op, operands, _, returned, _ = step
        if op.name not in (*_CHECKS, *_WRITES):
            raise Unrepeatable
        run = f"{self.constant(op.run)}({self.name_of(operands)[1:-1]}**{self._options(step)})"
        outcome = dict(_with_items({"outcome": returned}))
        changes = [f"{name} is not {self.name_of(x)}" for name, x in outcome.items() if not isinstance(x, tuple)]
        self.lines += [f"outcome = {run}", f"if {' or '.join(changes)}: return None"]

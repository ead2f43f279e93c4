"""Turning the steps of one call into a function that runs their plans again, on other tensors like its own."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from .._core.generator import default_generator
from .._core.graph import Leaf
from .._device import CPU, device
from ..backends._twister import Twister
from . import templates
from .listening import Listener, Step, Unrepeatable, nodes_of, tensors_in
from .primitives import Primitive
from .replay_lines import CHECKS, WRITES, write_lines
from .views import ViewPrimitive

Replay = Callable[..., Any]

# An op may take another course when gradients are wanted, or when it gets one tensor twice. So a replay serves the
# calls that are like its own in this, and passes the others on. It returns None if the op itself must run after all.
_REPLAY = """
def make(other_replay, {constants}):
    def replay(state, x, first, second, rest):
        if {is_another_kind_of_call}:
            return other_replay(state, x, first, second, rest)
        {lines}
    return replay
"""
_NAMES = {"copysign": math.copysign, "new_tuple": tuple.__new__, "generator": default_generator, "Twister": Twister}


def replay_of(call: Listener, result: Any, other_replay: Replay) -> Replay:
    """A function that does what ``call`` did to arrive at ``result``, or that always declines if none can."""
    try:
        _check_repeatable(call)
        writer = write_lines(call, result)
    except Unrepeatable:
        constants, lines = [], ["return None"]
    else:
        guards = " or ".join(_guards(call))
        lines = [f"if {guards}: return None"] if guards else []
        lines += ["quiet = QUIET.copy()"] if writer.launched else []
        constants, lines = writer.constants, lines + writer.lines
    make = _maker(len(constants), tuple(lines), " or ".join(_tests_for_another_kind_of_call(call)))
    return make(other_replay, *constants)


@functools.lru_cache(512)
def _maker(count: int, lines: tuple[str, ...], is_another_kind_of_call: str) -> Callable[..., Replay]:
    constants = templates.listed(f"c{at}" for at in range(count))
    body = "\n        ".join(lines)
    return templates.compiled(
        _REPLAY, _NAMES, constants=constants, lines=body, is_another_kind_of_call=is_another_kind_of_call
    )


def _check_repeatable(call: Listener) -> None:
    primitives = [step for step in call.steps if step.op is not None]
    makers = [step for step in call.steps if step.op is None or isinstance(step.op, Primitive)]
    given = list(call.tensors.values())
    made = [(step.op, x) for step in makers for x in tensors_in(step.returned)]
    every = given + [x for _, x in made]
    names_a_device = not given or any(isinstance(value, str | device) for value in call.arguments.values())
    if (
        not call.heard_all
        or any(x._description.format is not None for x in every)
        or any(type(x._node) is Leaf or (isinstance(op, ViewPrimitive) and x._view is None) for op, x in made)
        or any(step.nodes != nodes_of(step.returned) for step in makers)
        or any(step.op.name in WRITES for step in primitives if step is not call.steps[-1])  # or it could be done twice
        or not _can_draw_again(call.stream, primitives)
        or (names_a_device and any(x.device is not CPU for x in every))  # the current GPU may change
    ):
        raise Unrepeatable


def _can_draw_again(stream: Any, primitives: list[Step]) -> bool:
    """Only from the CPU's default twister, and only if no later check can make the replay give up."""
    since_first_draw = list(itertools.dropwhile(lambda step: not step.op.draws, primitives))
    if stream is None:
        return not since_first_draw
    is_default = type(stream) is Twister and stream is default_generator._stream
    return is_default and not any(step.op.name in CHECKS for step in since_first_draw)


def _guards(call: Listener) -> Iterator[str]:
    """Tests for the calls that have the same key, and yet are different."""
    for name, value in call.arguments.items():
        if type(value) is int and name.count("[") > name.startswith("rest"):  # (4.0, 2) is equal to (4, 2)
            yield f"type({name}) is not int"
        elif type(value) is float and not value:
            yield f"copysign(1.0, {name}) != {math.copysign(1.0, value)}"
    if len(call.steps) > 1:  # giving up halfway would have the hooks of a checkpoint see some tensors twice
        yield "state.saved_hooks is not None"
    if call.stream is not None:  # seeding gives the generator a new one
        yield "type(stream := generator._stream) is not Twister"


def _tests_for_another_kind_of_call(call: Listener) -> Iterator[str]:
    yield "not state.recording" if call.recording else "state.recording"
    yield "not state.defers" if call.defers else "state.defers"
    first_names: dict[int, str] = {}
    for x, requires_grad in call.requires_grad.items():
        if (first_name := first_names.setdefault(id(call.tensors[x]), x)) != x:
            yield f"{x} is not {first_name}"
        elif requires_grad:
            yield f"{x}._node is None"
        else:  # a view gets its node late if its base is given one
            yield f"{x}._node is not None or ({x}._view is not None and {x}._view.base._node and {x}.requires_grad)"

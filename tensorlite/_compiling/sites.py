"""One compiled function or module: which of its ops are put off, and whether that pays."""

from __future__ import annotations

import bisect
import collections
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from .._core import engine
from .._core.graph import next_number
from .._core.interception import Operands, Options
from .._core.modes import LOCAL, ThreadState
from .._dispatch.plans import Launch
from .._remembered import remember
from . import idioms
from .idioms import Taker

# An op is put off once it has come in two calls that are at most this far apart. So ops on a growing cache, whose
# shapes are always new, run eagerly, and the ops between them make traces that recur.
RECENT = 8
TRIAL = 8  # calls over which gains and losses are added up. The first such stretch is spent on learning
_SHORTEST_REST, _LONGEST_REST = 1 << 8, 1 << 13  # calls that run eagerly after a loss
# Gains are reckoned in microseconds, but never measured: a seeded program must round alike on every run.
_RUN_COST, _RESULT_COST = 10, 3  # of a segment, and of each tensor that it leaves
_INTERPRETING_COST, _PLANNING_COST = 8, 60  # of each op
_BYTES_IN_A_MICROSECOND = 1 << 13


class _Takers(dict[Launch, Taker | None]):
    """What takes over the calls of each plan. While this is a thread's ``compiling``, every launch looks here."""

    def __init__(self, site: Site | None) -> None:
        self.site = site

    def __missing__(self, plan: Launch) -> Taker | None:
        if self.site is not None and plan.backend._unconfigured._fuses:
            return remember(self, plan, idioms.watching(plan, functools.partial(self.site.sighted, plan)))
        return remember(self, plan, idioms.watching(plan, None))


_EAGER = _Takers(None)
SITES: weakref.WeakSet[Site] = weakref.WeakSet()
_RECORDED: collections.deque[tuple[int, int, weakref.ref[Site]]] = collections.deque(maxlen=16)


class Site:
    """All threads share one. Their races can only make it misjudge what pays."""

    def __init__(self) -> None:
        self.forget()
        SITES.add(self)

    def forget(self) -> None:
        self.takers, self.sightings = _Takers(self), dict[Launch, int]()
        self.calls = self.gain = self.rest = 0
        self.next_verdict, self.next_rest = 2 * TRIAL, _SHORTEST_REST
        self.backward: Site | None = None  # for the backward passes that are started outside its calls

    def sighted(self, plan: Launch, state: ThreadState, operands: Operands, options: Options) -> Any:
        if not 0 < self.calls - self.sightings.get(plan, self.calls) <= RECENT:
            remember(self.sightings, plan, self.calls)
            return None
        from .deferring import taker_for  # which imports numba

        take = taker_for(plan, operands, options, self)
        remember(self.takers, plan, idioms.watching(plan, take))
        return take and take(state, operands, options)

    def ran(self, trace: Any, pattern: bytes, program: Any, is_new: bool) -> None:
        """Hear that a segment has been run, as a program or else op by op."""
        self.gain -= _RUN_COST
        if program is None:
            self.gain -= _INTERPRETING_COST * trace.slots
        else:
            self.gain += trace.saving + program.bytes_spared // _BYTES_IN_A_MICROSECOND
            self.gain -= _RESULT_COST * len(program.are_private) + _PLANNING_COST * trace.slots * is_new

    def _is_worth_deferring(self) -> bool:
        """Code that does not repeat itself, or needs a value after every op, is left alone for ever longer."""
        if self.rest:
            self.rest -= 1
            return False
        self.calls += 1
        if self.calls == self.next_verdict - TRIAL:
            self.gain = 0
        elif self.calls >= self.next_verdict:
            if self.gain > 0:
                self.next_verdict, self.next_rest = self.calls + TRIAL, _SHORTEST_REST
            else:
                self.rest, self.next_rest = self.next_rest, min(4 * self.next_rest, _LONGEST_REST)
                self.next_verdict = self.calls + TRIAL + 3  # what repeats is learnt in three calls
            self.gain = 0
        return True

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        state = LOCAL.state
        if state.compiling is not None or state.is_disabled:
            return function(*args, **kwargs)
        defers = not state.modes and self._is_worth_deferring()  # a profiler must see each op take its time
        first = next_number()
        try:
            return call_with(self.takers if defers else _EAGER, defers, function, args, kwargs)
        finally:
            if (last := next_number()) > first + 1:
                _RECORDED.append((first, last, weakref.ref(self)))


def call_with(takers: Any, defers: bool, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    state = LOCAL.state
    try:
        state.compiling, state.defers = takers, defers
        return function(*args, **kwargs)
    finally:
        state.compiling, state.defers = None, False
        idioms.NOTES.by_id.clear()
        finish(state)


def finish(state: ThreadState) -> None:
    """Run what this thread has put off."""
    if (segment := state.segment) is not None:
        state.segment = None
        segment.run()


def call_eagerly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    state = LOCAL.state
    outer = state.compiling, state.defers, state.is_disabled
    try:
        state.compiling, state.defers, state.is_disabled = None, False, True
        return function(*args, **kwargs)
    finally:
        state.compiling, state.defers, state.is_disabled = outer


def forget_all() -> None:
    for site in list(SITES):
        site.forget()
    _EAGER.clear()
    # These are imported with numba, and so only when needed.
    if traces := sys.modules.get(f"{__package__}.traces"):
        traces.TREE.clear()
    if backward := sys.modules.get(f"{__package__}.backward"):
        backward.STRETCHES.clear()
    if packing := sys.modules.get(f"{__package__}.packing"):
        packing.forget()


def _passes_through(walk: engine.Walk, first: int, last: int) -> bool:
    at = bisect.bisect_left(walk.nodes, -last, key=lambda node: -node.number)
    return at < len(walk.nodes) and walk.nodes[at].number > first


def _walk(walk: engine.Walk) -> None:
    """A backward pass is compiled inside a compiled call, or if it goes through what one of the latest recorded."""
    state = LOCAL.state
    if state.compiling is not None or state.is_disabled:
        return _walk_inside(walk)
    for first, last, reference in reversed(list(_RECORDED)):
        if (site := reference()) is not None and _passes_through(walk, first, last):
            site.backward = site.backward or Site()
            return site.backward.call(_walk_inside, walk)
    walk.run(walk.nodes)


def _walk_inside(walk: engine.Walk) -> None:
    takers = LOCAL.state.compiling
    site = takers.site if isinstance(takers, _Takers) else None
    if site is None or not any(node.backend._unconfigured._fuses for node in walk.nodes):
        return walk.run(walk.nodes)
    from . import backward  # which imports numba

    backward.run(walk, site)


engine.WALKERS[:] = [_walk]

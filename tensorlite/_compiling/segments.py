"""The ops that one thread has put off."""

from __future__ import annotations

import os
import threading
from typing import Any, Protocol

from .._core.modes import LOCAL, ThreadState
from .._core.storage import DEFERRED
from .._device import OutOfMemoryError
from ..backends import _host
from ..backends._backend import Array
from ..backends._fusion.programs import Program
from .traces import TREE, Trace, interpret

_MOST_SEARCHED = 16  # inputs


class Account(Protocol):
    """Hears how each segment was run."""

    def ran(self, trace: Trace, pattern: bytes, program: Program | None, is_new: bool) -> None: ...


class Segment:
    """Its thread adds to it with no lock, and any thread may run it.

    Python switches threads, and runs signal handlers, only at calls and loops. So an op is added in plain assignments,
    if ``trace`` is still what it was; ``run`` begins by making that None.
    """

    __slots__ = ("trace", "closed", "inputs", "results", "owner", "account", "lock")

    def __init__(self, state: ThreadState, account: Account) -> None:
        self.trace: Trace | None = TREE.root
        self.closed: Trace | None = None  # the trace from when no more can be added until it has been run
        self.inputs: dict[int, tuple[int, Array]] = {}  # by the array's id, with its number from -1 down
        self.results: dict[int, Any] = {}  # for each slot, a weak reference to its storage
        self.owner, self.account, self.lock = state, account, threading.RLock()

    def must_precede_write(self, array: Array) -> bool:
        if self.owner is LOCAL.state and len(self.inputs) > _MOST_SEARCHED:  # or a loop of writes would crawl
            return True
        is_on_host = type(array) is _host.ARRAY_TYPE
        return is_on_host and any(_host.may_share_memory(array, each) for _, each in list(self.inputs.values()))

    def run(self) -> None:
        """Fill in the storages that are still in use. After an interrupt or an error, the next reader tries again."""
        with self.lock:
            if self.trace is not None:
                self.closed, self.trace = self.trace, None
            if self.closed is not None:
                try:
                    self._fill_in(self.closed)
                except MemoryError as error:
                    raise OutOfMemoryError(f"compile: {error}") from None
                self.closed, self.inputs, self.results = None, {}, {}
            DEFERRED.pop(self, None)

    def _fill_in(self, trace: Trace) -> None:
        storages = [reference() for reference in self.results.values()]
        kept = [storage for storage in storages if storage is not None]
        if not kept:
            return
        pattern = bytes([storage is not None for storage in storages])
        inputs = [array for _, array in list(self.inputs.values())]
        if is_new := (program := trace.programs.get(pattern)) is None:
            slots = [storage.slot for storage in kept]
            if pattern in trace.programs:
                program = trace.compiled(slots)
            else:
                TREE.grow(1 + len(pattern) // 1024)
            trace.programs[pattern] = program
        if program is None:
            arrays, are_private = interpret(trace.steps(), inputs, slots)
        else:
            arrays, are_private = program(inputs), program.are_private
        for storage, array, is_private in zip(kept, arrays, are_private):
            if storage.pending is self:
                storage.array, storage.is_private, storage.pending = array, is_private, None
        self.account.ran(trace, pattern, program, is_new)


def _after_fork() -> None:
    """The thread that was running a segment, if any, is not in the child."""
    for segment in DEFERRED:
        segment.lock = threading.RLock()  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

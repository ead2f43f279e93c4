"""Finding where a program's time goes."""

from __future__ import annotations

import enum
import gzip
import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, Self

from .autograd import profiler as _recorder
from .autograd.profiler import EventList, record_function

__all__ = [
    "ProfilerAction", "ProfilerActivity", "profile", "record_function", "schedule", "supported_activities",
    "tensorboard_trace_handler",
]  # fmt: skip

profiler = sys.modules[__name__]  # in PyTorch, a submodule of this name defines everything here


class ProfilerActivity(enum.Enum):
    CPU, XPU, CUDA = range(3)


class ProfilerAction(enum.Enum):
    NONE, WARMUP, RECORD, RECORD_AND_SAVE = range(4)


def supported_activities() -> set[ProfilerActivity]:
    """Return the kinds of device whose time can be recorded."""
    return {ProfilerActivity.CPU}


def kineto_available() -> bool:
    """Return True. Libraries ask this before they use ``profile`` and its schedules."""
    return True


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Callable[[int], ProfilerAction]:
    """Return a schedule: ``skip_first`` steps, then cycles that record the last ``active`` of their steps.

    There are ``repeat`` cycles, or no end if that is 0. ``skip_first_wait`` drops the first cycle's ``wait``.
    """
    if min(wait, warmup, active - 1, repeat, skip_first) < 0:
        raise AssertionError("schedule: active must be positive, and no other count negative")

    def action(step: int) -> ProfilerAction:
        cycle, at = divmod(step - skip_first + (wait if skip_first_wait else 0), wait + warmup + active)
        if step < skip_first or 0 < repeat <= cycle or at < wait:
            return ProfilerAction.NONE
        if at < wait + warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD if at + 1 < wait + warmup + active else ProfilerAction.RECORD_AND_SAVE

    return action


def _default_schedule_fn(step: int) -> ProfilerAction:
    return ProfilerAction.RECORD


def tensorboard_trace_handler(
    dir_name: str, worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[profile], None]:
    """Return an ``on_trace_ready`` that writes each trace to a new file in a folder."""

    def write(recorded: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        name = f"{worker_name or f'{os.uname().nodename}_{os.getpid()}'}.{time.time_ns()}.pt.trace.json"
        recorded.export_chrome_trace(os.path.join(dir_name, name + ".gz" * use_gzip))

    return write


class profile(_recorder.profile):
    """Record what this thread runs in a ``with`` block, or between ``start()`` and ``stop()``.

    With a ``schedule``, call ``step()`` after each iteration. ``on_trace_ready(profiler)`` is called at the end of
    each recording. The other keywords are those of ``autograd.profiler.profile``. As in PyTorch, where it is for
    TorchScript alone, ``with_modules`` does nothing for eager code.
    """

    def __init__(
        self, *, activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], Any] | None = None, record_shapes: bool = False,
        profile_memory: bool = False, with_stack: bool = False, with_flops: bool = False, **options: Any,
    ) -> None:  # fmt: skip
        # These are in the signature because Lightning passes on only the options that it finds there.
        options.update(
            record_shapes=record_shapes, profile_memory=profile_memory, with_stack=with_stack, with_flops=with_flops
        )
        self.activities = set(activities or supported_activities())
        super().__init__(use_device=None if self.activities == supported_activities() else "cuda", **options)
        self.schedule, self.on_trace_ready, self.step_num = schedule, on_trace_ready, 0
        self._is_recording = False
        self._metadata: dict[str, Any] = {}

    def start(self) -> None:
        self.current_action = self.schedule(self.step_num) if self.schedule else ProfilerAction.RECORD
        if self.current_action not in (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE):
            return self.stop()
        if not self._is_recording:
            super().__enter__()
            self._is_recording = True
        if self.schedule:
            self._step_event = self._begin(f"ProfilerStep#{self.step_num}", "user_annotation")
            self._step_event.key = "ProfilerStep*"

    def stop(self) -> None:
        if self._is_recording:
            self._is_recording = False
            super().__exit__()
            if self.on_trace_ready:
                self.on_trace_ready(self)

    def step(self) -> None:
        """Mark the end of an iteration."""
        if self.schedule and self._is_recording:
            self._end(self._step_event)
        self.step_num += 1
        if self.current_action is ProfilerAction.RECORD_AND_SAVE:
            self.stop()
        self.start()

    def events(self) -> EventList:
        """Return the events of the latest recording."""
        return EventList() if self._events is None else self._events

    def add_metadata(self, key: str, value: str) -> None:
        """Add an entry to the top level of the traces that are exported."""
        self._metadata[key] = value

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        super().export_chrome_trace(path)
        if self._metadata:
            opener: Any = gzip.open if os.fspath(path).endswith(".gz") else open
            with opener(path, "rt") as file:
                trace = json.load(file)
            with opener(path, "wt") as file:
                json.dump(self._metadata | trace, file)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

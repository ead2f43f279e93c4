"""Timing the ops, backward steps and labelled blocks of one thread. ``tensorlite.profiler`` adds a schedule."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

from .._core.frames import user_stack
from .._core.graph import Node, Port
from .._core.interception import Mode, switch
from .._core.modes import LOCAL
from .._core.nested import tensors_in
from .._core.tensor import Tensor
from .._dispatch import Primitive
from .profiler_util import EventList, FunctionEvent, FunctionEventAvg

__all__ = ["EventList", "FunctionEvent", "emit_nvtx", "profile", "record_function"]

_recording: dict[int, profile] = {}  # by thread
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_recording.clear)  # nobody would read a loader worker's events


def _microseconds() -> float:
    return time.perf_counter_ns() / 1000


class record_function(contextlib.ContextDecorator):
    """Show a block or a decorated function under ``name`` in profiles. ``args`` is a note for the trace."""

    def __init__(self, name: str, args: str | None = None) -> None:
        if not isinstance(name, str):
            raise TypeError(f"record_function: the name must be a string, got {type(name).__name__}")
        self.name, self.args = name, args
        self._open: list[tuple[profile, FunctionEvent]] = []

    def _recreate_cm(self) -> record_function:
        return record_function(self.name, self.args)

    def __enter__(self) -> Self:
        if _recording and (recorder := _recording.get(threading.get_ident())):
            self._open.append((recorder, recorder._begin(self.name, "user_annotation", self.args)))
        return self

    def __exit__(self, *error: object) -> None:
        if self._open:
            recorder, event = self._open.pop()
            recorder._end(event)


def emit_nvtx(enabled: bool = True, record_shapes: bool = False) -> contextlib.AbstractContextManager[None]:
    """Marks for NVIDIA's profiler are not supported, so this must be disabled, and ``record_shapes`` does nothing."""
    if enabled:
        raise NotImplementedError("emit_nvtx: NVTX marks are not supported. Use tensorlite.profiler.profile.")
    return contextlib.nullcontext()


class _Timing(Mode):
    def __init__(self, recorder: profile) -> None:
        self.recorder = recorder

    def primitive(self, op: Any, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
        recorder = self.recorder
        if threading.get_ident() not in _recording:
            return op(*operands, **options)
        event = recorder._begin(f"aten::{op.name}", "cpu_op")
        try:
            returned = op(*operands, **options)
            results = tensors_in(returned) if isinstance(op, Primitive) else []
            if recorder.record_shapes:
                event.input_shapes = [list(x._shape) if isinstance(x, Tensor) else [] for x in operands]
            if recorder.profile_memory:
                event.cpu_memory_usage = sum(x.numel() * x._dtype.itemsize for x in results if x._view is None)
            if recorder.with_flops and results:
                is_arithmetic = op.name in ("add", "mul")
                event.flops = results[0].numel() if is_arithmetic else op.count_flops(operands, options, results[0])
            return returned
        finally:
            recorder._end(event)

    def backward(self, node: Node, run: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        if threading.get_ident() not in _recording or isinstance(node, Port):
            return run()
        event = self.recorder._begin(node.name(), "cpu_op")
        try:
            return run()
        finally:
            self.recorder._end(event)


class profile:
    """Record what this thread runs inside a ``with`` block.

    Args:
        record_shapes: Note the shapes of each op's operands.
        with_flops: Count the arithmetic of products, convolutions, ``add`` and ``mul``.
        profile_memory: Note the bytes of each op's new results.
        with_stack: Note the lines of the program that called each op.
        acc_events: Keep the events of earlier blocks.

    ``use_kineto`` and ``use_cpu`` are only hints. As in PyTorch, ``with_modules`` does nothing for eager code.
    """

    def __init__(
        self, enabled: bool = True, *, use_cuda: bool = False, use_device: str | None = None,
        record_shapes: bool = False, with_flops: bool = False, profile_memory: bool = False, with_stack: bool = False,
        with_modules: bool = False, use_kineto: bool = False, use_cpu: bool = True, acc_events: bool = False,
    ) -> None:  # fmt: skip
        if enabled and (use_cuda or use_device not in (None, "cpu")):
            warnings.warn("profile: time on a device is not recorded, only time on the CPU", stacklevel=2)
        self.enabled, self.record_shapes, self.with_flops = enabled, record_shapes or with_flops, with_flops
        self.profile_memory, self.with_stack, self.acc_events = profile_memory, with_stack, acc_events
        self._events: EventList | None = None
        self._open: list[FunctionEvent] = []
        self._mode = _Timing(self)

    def __enter__(self) -> Any:
        if not self.enabled:
            return None
        if _recording.setdefault(threading.get_ident(), self) is not self or self._mode in LOCAL.state.modes:
            raise RuntimeError("profile: a profiler is already running in this thread")
        if self._events is None or not self.acc_events:
            self._events = EventList(profile_memory=self.profile_memory, with_flops=self.with_flops)
        switch(self._mode, True)
        return self

    def __exit__(self, *error: object) -> None:
        if self.enabled:
            switch(self._mode, False)
            _recording.pop(threading.get_ident(), None)
            while self._open:
                self._end(self._open[-1])

    def _begin(self, name: str, category: str, note: str | None = None) -> FunctionEvent:
        event = FunctionEvent(name, category, note, self._open[-1] if self._open else None)
        if self.with_stack:
            event.stack = [f"{file}({line}): {function}" for file, line, function, _ in user_stack()]
        self.function_events.append(event)
        self._open.append(event)
        event.start_us = _microseconds()
        return event

    def _end(self, event: FunctionEvent) -> None:
        """Blocks that are still open inside ``event`` end with it, so that events always nest."""
        now = _microseconds()
        while event in self._open:
            self._open.pop()._finish(now)

    @property
    def function_events(self) -> EventList:
        """Every event, in the order that they began."""
        if self._events is None:
            raise RuntimeError("profile: nothing has been recorded yet")
        return self._events

    @property
    def self_cpu_time_total(self) -> float:
        return self.function_events.self_cpu_time_total

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> EventList:
        """Return the events summed by name, and optionally by operand shapes and by the innermost calling lines."""
        return self.function_events.key_averages(group_by_input_shape, group_by_stack_n)

    def total_average(self) -> FunctionEventAvg:
        return self.function_events.total_average()

    def table(self, *args: Any, **kwargs: Any) -> str:
        return self.function_events.table(*args, **kwargs)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        self.function_events.export_chrome_trace(path)

    def export_stacks(self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total") -> None:
        if not self.with_stack:
            raise AssertionError("export_stacks: needs with_stack=True")
        self.function_events.export_stacks(path, metric)

    def __str__(self) -> str:
        return "<unfinished profile>" if self._events is None else str(self._events)

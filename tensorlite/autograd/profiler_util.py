"""A profile's events, their sums, and the table and files that show them. Times are in microseconds."""

from __future__ import annotations

import gzip
import json
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

from .. import _tables

__all__ = ["EventList", "FunctionEvent", "FunctionEventAvg"]

_SUMMED = ("count", "cpu_time_total", "self_cpu_time_total", "cpu_memory_usage", "self_cpu_memory_usage", "flops")


class FunctionEventAvg:
    """The sum of events. The ``self_`` figures leave out the events nested inside them."""

    count = cpu_memory_usage = self_cpu_memory_usage = flops = 0
    cpu_time_total = self_cpu_time_total = 0.0
    device_time = device_time_total = self_device_time_total = device_memory_usage = self_device_memory_usage = 0

    def __init__(self, key: str, input_shapes: Any = (), stack: Iterable[str] = ()) -> None:
        self.key, self.input_shapes, self.stack = key, list(input_shapes), list(stack)

    @property
    def cpu_time(self) -> float:
        """The mean time of a call."""
        return self.cpu_time_total / (self.count or 1)

    def add(self, other: FunctionEventAvg) -> None:
        vars(self).update({name: getattr(self, name) + getattr(other, name) for name in _SUMMED})

    def __repr__(self) -> str:
        return f"<{type(self).__name__} key={self.key!r} count={self.count} cpu_time={_tables.duration(self.cpu_time)}>"


class FunctionEvent(FunctionEventAvg):
    """One op, backward step or labelled block."""

    count, start_us = 1, 0.0

    def __init__(self, name: str, category: str, note: str | None, parent: FunctionEvent | None) -> None:
        super().__init__(name)
        self.name, self._category, self._note, self.thread = name, category, note, threading.get_native_id()
        self.cpu_parent = parent
        self.cpu_children: list[FunctionEvent] = []
        if parent is not None:
            parent.cpu_children.append(self)

    def _finish(self, end_us: float) -> None:
        self.cpu_time_total, self.self_cpu_memory_usage = end_us - self.start_us, self.cpu_memory_usage
        self.self_cpu_time_total = self.cpu_time_total - sum(child.cpu_time_total for child in self.cpu_children)
        self.cpu_memory_usage += sum(child.cpu_memory_usage for child in self.cpu_children)


class EventList(list[Any]):
    """A list of events, or of their sums."""

    def __init__(self, events: Iterable[Any] = (), *, profile_memory: bool = False, with_flops: bool = False) -> None:
        super().__init__(events)
        self._profile_memory, self._with_flops = profile_memory, with_flops

    @property
    def self_cpu_time_total(self) -> float:
        return sum(event.self_cpu_time_total for event in self)

    def key_averages(self, group_by_input_shapes: bool = False, group_by_stack_n: int = 0) -> EventList:
        """Return the events summed by name, and optionally by operand shapes and by the innermost calling lines."""
        sums: dict[Any, FunctionEventAvg] = {}
        for event in self:
            alike = event.key, event.input_shapes if group_by_input_shapes else [], event.stack[:group_by_stack_n]
            sums.setdefault(repr(alike), FunctionEventAvg(*alike)).add(event)
        return EventList(sums.values(), profile_memory=self._profile_memory, with_flops=self._with_flops)

    def total_average(self) -> FunctionEventAvg:
        """Return the sum of all events."""
        total = FunctionEventAvg("Total")
        for event in self:
            total.add(event)
        return total

    def table(
        self, sort_by: str | None = None, row_limit: int = 100, max_src_column_width: int | None = 75,
        max_name_column_width: int | None = 55, max_shapes_column_width: int | None = 80, header: str | None = None,
        top_level_events_only: bool = False, time_unit: str | None = None,
    ) -> str:  # fmt: skip
        """Return a row for each event, largest first in the attribute ``sort_by``. A ``row_limit`` of -1 is none."""
        events = [each for each in self if not (top_level_events_only and getattr(each, "cpu_parent", None))]
        if not events:
            return ""
        if sort_by is not None:
            events.sort(key=lambda event: getattr(event, sort_by.replace("cuda", "device")), reverse=True)
        total = self.self_cpu_time_total
        columns: dict[str, Callable[[Any], str]] = {
            "Name": lambda event: _tables.one_line(event.key, max_name_column_width),
            "Self CPU %": lambda event: f"{event.self_cpu_time_total / (total or 1):.2%}",
            "Self CPU": lambda event: _tables.duration(event.self_cpu_time_total, time_unit),
            "CPU total %": lambda event: f"{event.cpu_time_total / (total or 1):.2%}",
            "CPU total": lambda event: _tables.duration(event.cpu_time_total, time_unit),
            "CPU time avg": lambda event: _tables.duration(event.cpu_time, time_unit),
        }
        if self._profile_memory:
            columns["CPU Mem"] = lambda event: _tables.size(event.cpu_memory_usage)
            columns["Self CPU Mem"] = lambda event: _tables.size(event.self_cpu_memory_usage)
        columns["# of Calls"] = lambda event: str(event.count)
        if any(event.input_shapes for event in events):
            columns["Input Shapes"] = lambda event: _tables.one_line(str(event.input_shapes), max_shapes_column_width)
        if any(event.stack for event in events):
            columns["Source Location"] = lambda event: _tables.one_line(
                " < ".join(map(os.path.basename, event.stack)), max_src_column_width
            )
        if self._with_flops:
            columns["Total FLOPs"] = lambda event: f"{event.flops:,}" if event.flops else "--"
        shown = events if row_limit < 0 else events[:row_limit]
        rows = [[cell(event) for cell in columns.values()] for event in shown]
        lines = [
            _tables.table(list(columns), rows, ("Name", "Input Shapes", "Source Location")),
            f"Self CPU time total: {_tables.duration(total, time_unit)}",
            "",
        ]
        return "\n".join(lines if header is None else [header, *lines])

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON trace for Perfetto or ``chrome://tracing``, compressed if the path ends in ``.gz``."""
        trace = []
        for event in self:
            details = {"Input Dims": event.input_shapes, "Call stack": event.stack, "args": event._note}
            trace.append({
                "ph": "X", "cat": event._category, "name": event.name, "pid": os.getpid(), "tid": event.thread,
                "ts": event.start_us, "dur": event.cpu_time_total,
                "args": {name: value for name, value in details.items() if value},
            })  # fmt: skip
        with gzip.open(path, "wt") if os.fspath(path).endswith(".gz") else open(path, "w") as file:
            json.dump({"traceEvents": trace, "displayTimeUnit": "ms"}, file)

    def export_stacks(self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total") -> None:
        """Write the folded stacks that flame graphs are drawn from."""
        if metric != "self_cpu_time_total":
            raise ValueError(f"export_stacks: the metric must be 'self_cpu_time_total', got {metric!r}")
        with open(path, "w", encoding="utf-8") as file:
            for event in self:
                calls = (
                    _tables.one_line(call).replace(";", "_").replace(" ", "_")
                    for call in [event.key, *event.stack][::-1]
                )
                print(";".join(calls), round(event.self_cpu_time_total), file=file)

    def __str__(self) -> str:
        return self.table()

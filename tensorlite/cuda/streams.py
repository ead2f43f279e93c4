"""Streams, which are queues of GPU work, and events, which are marks in them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from ..backends import _cupy
from ._devices import cupy_on, device, place_of

__all__ = ["Event", "Stream", "current_stream", "default_stream", "set_stream", "stream"]


class Stream:
    """A queue whose work may overlap that of others. As a ``with`` block, it is the current one."""

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self._adopt(cupy_on(device).cuda.Stream(non_blocking=True, priority=priority), device)
        type(_cupy.backend())._one_queue = False

    def _adopt(self, queue: Any, place: Any) -> Stream:
        self._queue, self.device, self.cuda_stream = queue, place_of(place), queue.ptr
        self._blocks = threading.local()
        return self

    def _ready(self) -> Any:
        cupy_on(self.device)
        return self._queue

    def query(self) -> bool:
        """Return whether all its work is done."""
        return self._ready().done

    def synchronize(self) -> None:
        """Wait until all its work is done."""
        self._ready().synchronize()

    def record_event(self, event: Event | None = None) -> Event:
        """Put an event after the work so far, and return it."""
        event = Event() if event is None else event
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Hold later work back until an event. The host does not wait."""
        if event._mark is not None:
            self._ready().wait_event(event._mark)

    def wait_stream(self, stream: Stream) -> None:
        """Hold later work back until another stream has done what it has now."""
        self.wait_event(stream.record_event())

    def __enter__(self) -> Stream:
        (block := stream(self)).__enter__()
        vars(self._blocks).setdefault("open", []).append(block)
        return self

    def __exit__(self, *error: object) -> None:
        self._blocks.open.pop().__exit__(None, None, None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self.device, self.cuda_stream) == (other.device, other.cuda_stream)

    def __hash__(self) -> int:
        return hash((self.device, self.cuda_stream))

    def __repr__(self) -> str:
        return f"<tensorlite.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class Event:
    """A mark in a stream, to wait for or, with ``enable_timing``, to measure time from."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        place_of(None)  # raises if there is no GPU
        self._options = {"block": blocking, "disable_timing": not enable_timing}
        self._mark: Any = None
        self.device: Any = None

    def record(self, stream: Stream | None = None) -> None:
        """Put the mark after the work so far of a stream, or of the current one."""
        stream = current_stream() if stream is None else stream
        self._mark, self.device = cupy_on(stream.device).cuda.Event(**self._options), stream.device
        self._mark.record(stream._queue)

    def wait(self, stream: Stream | None = None) -> None:
        """Hold back the later work of a stream, or of the current one, until the mark."""
        (current_stream() if stream is None else stream).wait_event(self)

    def query(self) -> bool:
        """Return whether the work before the mark is done."""
        return self._mark is None or self._mark.done

    def synchronize(self) -> None:
        """Wait until the work before the mark is done."""
        if self._mark is not None:
            self._mark.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """Return the milliseconds from this mark to another. Both must have been reached."""
        if any(each._mark is None or each._options["disable_timing"] for each in (self, end_event)):
            raise ValueError("elapsed_time: both events must be made with enable_timing=True, and be recorded")
        return cupy_on(self.device).cuda.get_elapsed_time(self._mark, end_event._mark)


def current_stream(device: Any = None) -> Stream:
    """Return the stream on which this thread's ops run."""
    return object.__new__(Stream)._adopt(cupy_on(device).cuda.get_current_stream(), device)


def default_stream(device: Any = None) -> Stream:
    """Return the stream that is current until another is chosen."""
    return object.__new__(Stream)._adopt(cupy_on(device).cuda.Stream.null, device)


def set_stream(stream: Stream | None) -> None:
    """Make a stream current, and its GPU too."""
    if stream is not None:
        _cupy.CURRENT.index = _cupy.index_of(stream.device)
        stream._ready().use()


@contextlib.contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    """Make a stream current within a ``with`` block. None changes nothing."""
    with device(stream and stream.device):
        before = stream and current_stream()
        set_stream(stream)
        try:
            yield
        finally:
            set_stream(before)

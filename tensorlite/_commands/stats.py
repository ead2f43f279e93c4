"""``run --stats``: running totals of a whole program's ops, which take no more memory as it goes on."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .. import _tables
from .._core.interception import Mode, switch, switch_for_new_threads
from .._core.nested import tensors_in
from .._device import CPU, layout
from .._dispatch import Creation, Primitive
from ..backends._backend import Backend, Kernel
from ..backends._numba.threads import COMPILING
from ..backends._selection import for_data, get_backend
from ..sparse._routing import ROUTER

_SHOWN = 20
_HOUSEKEEPING = {"empty", "assign"}  # that one of these was tuned says nothing of the op that called it


@dataclass
class _Call:
    name: str
    backend: str = ""
    bytes: int = 0
    engines: set[str] = field(default_factory=set)


@dataclass
class _Total:
    calls: int = 0
    seconds: float = 0.0
    bytes: int = 0


def _tensor_bytes(x: Any) -> int:
    return (x if x.layout is layout.strided else x._values()).numel() * x.dtype.itemsize


class _Stats(Mode):
    def __init__(self) -> None:
        self.totals: defaultdict[tuple[str, str, str], _Total] = defaultdict(_Total)
        self.transfers: defaultdict[str, _Total] = defaultdict(_Total)
        self.running: dict[int, _Call] = {}  # by thread
        self.watched: set[int] = set()
        self.lock, self.process, self.started = threading.RLock(), os.getpid(), time.perf_counter()

    @contextlib.contextmanager
    def counted(self, name: str) -> Iterator[_Call]:
        thread, call, start = threading.get_ident(), _Call(name), time.perf_counter() - COMPILING.seconds
        try:
            self.running[thread] = call
            yield call
        finally:
            self.running.pop(thread, None)
        seconds = max(time.perf_counter() - COMPILING.seconds - start, 0)
        self.add(self.totals, (name, call.backend, "+".join(sorted(call.engines)) or "portable"), seconds, call.bytes)

    def add(self, totals: defaultdict[Any, _Total], key: Any, seconds: float, size: int) -> None:
        if os.getpid() == self.process:  # a forked child may have inherited the lock held
            with self.lock:
                total = totals[key]
                total.calls, total.seconds, total.bytes = total.calls + 1, total.seconds + seconds, total.bytes + size

    def primitive(self, op: Any, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
        tensors = tensors_in(operands)
        backend = (
            for_data(tensors[0].backend) if tensors else operands[0] if isinstance(op, Creation) else get_backend()
        )
        self.watch(backend)
        with self.counted(op.name) as call:
            returned = op(*operands, **options)
            results = tensors_in(returned) if isinstance(op, Primitive) else []
            call.backend = (results[0].backend if results else backend).name
            if not results or results[0]._view is None:
                call.bytes = sum(map(_tensor_bytes, (*tensors, *results)))
        source, destination = tensors[0].device if tensors else CPU, results[0].device if results else CPU
        if op.name in ("to_device", "to_host", "lift_fresh") and (source is CPU) != (destination is CPU):
            way = "from the host" if source is CPU else "to the host"
            self.add(self.transfers, way, 0, _tensor_bytes((*tensors, *results)[0]))
        return returned

    def watch(self, backend: Backend) -> None:
        """Have each tuned kernel of a backend note that it has run."""
        for table in (each._tuned for each in (backend, backend._for_small_arrays) if each is not None):
            if id(table) not in self.watched:  # backends with other options, or on other GPUs, share one table
                self.watched.add(id(table))
                for name in table.keys() - _HOUSEKEEPING:
                    table[name] = [functools.partial(self.noted, version) for version in table[name]]

    def noted(self, version: Kernel, /, *args: Any, **options: Any) -> Any:
        result = version(*args, **options)
        if result is not NotImplemented and (call := self.running.get(threading.get_ident())):
            call.engines.add(getattr(version, "engine", "tuned"))
        return result

    def report(self) -> str:
        with self.lock:
            ranked = sorted(self.totals.items(), key=lambda item: -item[1].seconds)
        busy = sum(total.seconds for _, total in ranked)
        rows = [
            [name, str(total.calls), _seconds(total.seconds), f"{total.seconds / (busy or 1):.1%}", backend, engine,
             _tables.size(total.bytes)]
            for (name, backend, engine), total in ranked[:_SHOWN]
        ]  # fmt: skip
        titles = ["Op", "Calls", "Time", "Share", "Backend", "Kernel", "Bytes"]
        transfers = [f"{each.calls} {way} ({_tables.size(each.bytes)})" for way, each in self.transfers.items()]
        fallbacks = [f"{count} in {name}" for name, count in ROUTER.fallbacks.most_common()]
        facts = {
            "Time in ops": f"{_seconds(busy)} of {_seconds(time.perf_counter() - self.started)}, "
            f"in {sum(total.calls for _, total in ranked)} calls",
            "Compile time": f"{_seconds(COMPILING.seconds)}, with importing numba and loading cached kernels",
            "Dense fallbacks": ", ".join(fallbacks) or "none",
            "Transfers": ", ".join(transfers) or "none",
            "Peak memory": _peak_memory(),
        }
        lines = [f"{name + ':':17}{value}" for name, value in facts.items()]
        return "\n".join(["", _tables.table(titles, rows, ("Op", "Backend", "Kernel")), "", *lines])


def _seconds(seconds: float) -> str:
    return _tables.duration(seconds * 1e6)


def _peak_memory() -> str:
    if sys.platform == "win32":
        return "not known on Windows"
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return f"{_tables.size(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)} for the whole process"


def print_at_exit() -> None:
    """Count the ops of all threads from now on."""
    stats = _Stats()

    def show() -> None:
        if os.getpid() == stats.process:
            print(stats.report(), file=sys.stderr)

    switch(stats, True)
    switch_for_new_threads(stats, True)
    atexit.register(show)

"""``run --stats``: running totals of a whole program's ops, which take no more memory as it goes on."""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from . import _tables
from ._core.tensor import Tensor, as_tuple
from ._core.watching import DENSE_FALLBACKS, set_interceptor
from ._device import CPU, layout
from .backends._backend import KERNEL_WATCHER, PORTABLE, Backend
from .backends._numba.threads import COMPILING

_SHOWN = 20
_TRANSFERS = {"to_host": "to the host", "from_host": "from the host"}
_HOUSEKEEPING = {"empty", "assign"}  # that one of these was tuned says nothing of the op that called it


@dataclass
class _Call:
    """An op, or a kernel that ran outside any op, as an optimizer's does."""

    name: str
    backend: str = ""
    bytes: int = 0
    engines: set[str] = field(default_factory=set)


@dataclass
class _Total:
    calls: int = 0
    seconds: float = 0.0
    bytes: int = 0


def _array_bytes(backend: Backend, values: Iterable[Any]) -> int:
    arrays = {id(x): x for x in values if isinstance(x, backend._array_type) and x.dtype in backend._dtype_of}
    return sum(math.prod(x.shape) * backend._dtype_of[x.dtype].itemsize for x in arrays.values())


def _tensor_bytes(x: Any) -> int:
    return (x if x.layout is layout.strided else x._values()).numel() * x.dtype.itemsize


class _Stats:
    def __init__(self) -> None:
        self.totals: defaultdict[tuple[str, str, str], _Total] = defaultdict(_Total)
        self.transfers: defaultdict[str, _Total] = defaultdict(_Total)
        self.running: dict[int, _Call] = {}  # by thread
        self.lock, self.process, self.started = threading.RLock(), os.getpid(), time.perf_counter()

    @contextlib.contextmanager
    def counted(self, name: str) -> Iterator[_Call]:
        """Time a call, unless it is part of one that is being timed."""
        if (thread := threading.get_ident()) in self.running:
            yield _Call(name, engines=self.running[thread].engines)
            return
        call, start = _Call(name), time.perf_counter() - COMPILING.seconds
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

    def op(self, op: Any, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
        with self.counted(op.name) as call:
            returned = op(*operands, **options)
            results = as_tuple(returned)
            call.backend = results[0].backend.name
            if results[0]._view is None:
                call.bytes = sum(_tensor_bytes(x) for x in (*operands, *results) if isinstance(x, Tensor))
        return returned

    def kernel(self, backend: Backend, name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        alone = threading.get_ident() not in self.running
        with self.counted(name) as call:
            for version in (*backend._tuned.get(name, ()), PORTABLE[name]):
                if (result := version(backend, *args, **options)) is not NotImplemented:
                    break
            if version is not PORTABLE[name] and (alone or name not in _HOUSEKEEPING):
                call.engines.add(getattr(version, "engine", "tuned"))
            if alone:
                results = result if isinstance(result, tuple) else (result,)
                call.backend, call.bytes = backend.name, _array_bytes(backend, (*args, *results))
        if name in _TRANSFERS and backend.device is not CPU:
            self.add(self.transfers, _TRANSFERS[name], 0, _array_bytes(backend, (*args, result)))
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
        fallbacks = [f"{count} in {name}" for name, count in DENSE_FALLBACKS.most_common()]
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

    def join_new_thread(*event: Any) -> None:
        sys.setprofile(None)
        set_interceptor(stats.op, True)

    def show() -> None:
        if os.getpid() == stats.process:
            print(stats.report(), file=sys.stderr)

    KERNEL_WATCHER.append(stats.kernel)
    set_interceptor(stats.op, True)
    threading.setprofile(join_new_thread)  # the one hook that runs as a thread starts
    atexit.register(show)

"""How many threads the compiled kernels use."""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401 (numba loads it through SciPy, and Python refuses to once it is exiting)
import contextlib
import operator
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from .quota import cores_allowed

# The handlers of these usually raise: Ctrl-C, a scheduler's request to stop, and a timeout.
_INTERRUPTS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, name)]


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Run the handlers of interrupts only when the block has ended."""
    arrived: dict[int, Any] = {}
    handlers: dict[int, Any] = {number: signal.getsignal(number) for number in _INTERRUPTS}
    try:
        with contextlib.ExitStack() as restore:
            for number, handler in handlers.items():
                if callable(handler) and threading.current_thread() is threading.main_thread():
                    restore.callback(signal.signal, number, handler)
                    signal.signal(number, arrived.__setitem__)
            yield
    finally:
        for number, frame in arrived.items():
            handlers[number](number, frame)


class _CompilerLock:
    """A reentrant lock that adds up how long it is held.

    Interrupts wait for its release, since an exception inside numba's import or its compiler breaks it for good.
    """

    def __init__(self) -> None:
        self._lock, self.seconds = threading.RLock(), 0.0
        self.acquire, self.release = self._lock.acquire, self._lock.release
        self._holds: list[tuple[float, contextlib.ExitStack]] = []

    def __enter__(self) -> None:
        with contextlib.ExitStack() as hold:
            hold.enter_context(_interrupts_deferred())
            hold.enter_context(self._lock)
            self._holds.append((time.perf_counter() - self.seconds, hold.pop_all()))

    def __exit__(self, *error: object) -> None:
        origin, hold = self._holds.pop()
        self.seconds = time.perf_counter() - origin
        hold.close()


# Held while kernels are imported or compiled. A fork waits for it: a child that inherited numba's or the import
# system's locks from another thread would hang at its own first compile.
COMPILING = _CompilerLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release)


def _default_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, cores_allowed() or cores)


_count = _default_count()


def get_num_threads() -> int:
    """Return the number of threads that the numba backend's kernels use."""
    return _count


def set_num_threads(count: int, /) -> None:
    """Set the number of threads that the numba backend's kernels use. Results do not depend on it."""
    global _count
    if operator.index(count) < 1:
        raise RuntimeError(f"set_num_threads: needs a positive integer, got {count}")
    _count = operator.index(count)

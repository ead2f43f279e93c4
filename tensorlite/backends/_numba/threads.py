"""How many threads the compiled kernels use."""

from __future__ import annotations

import contextlib
import math
import operator
import os
import threading
import time
from pathlib import Path


class _TimedLock:
    """A reentrant lock that adds up how long it is held."""

    def __init__(self) -> None:
        self._lock, self.seconds = threading.RLock(), 0.0
        self.acquire, self.release = self._lock.acquire, self._lock.release
        self._origins: list[float] = []

    def __enter__(self) -> None:
        self.acquire()
        self._origins.append(time.perf_counter() - self.seconds)

    def __exit__(self, *error: object) -> None:
        self.seconds = time.perf_counter() - self._origins.pop()
        self.release()


# Held while kernels are imported or compiled. A fork waits for it: a child that inherited numba's or the import
# system's locks from another thread would hang at its own first compile.
COMPILING = _TimedLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release)


def _default_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _quota() or cores)


def _quota(root: str = "/sys/fs/cgroup") -> int | None:
    """The cores' worth of time that a container allows, under either version of cgroups."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # with no limit, the first number is "max" or -1
            allowed, period = map(int, " ".join(Path(root, name).read_text() for name in names).split())
            return math.ceil(allowed / period) if allowed > 0 else None
    return None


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

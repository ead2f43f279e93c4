"""A cache of large buffers. Fresh memory costs a page fault every 4 KB, which is more than most kernels cost."""

from __future__ import annotations

import collections
import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..._shapes import Shape
from .._host import Loan

_ALIGNMENT = 64
SMALLEST, _LARGEST = 1 << 14, 1 << 28  # bytes; other sizes come straight from NumPy
_MOST_IDLE, _MOST_FILLED = 1 << 30, 1 << 24
_MOST_OVERSIZE = 4
_LEAST_SLACK = 1 << 25  # inference holds little at once, but in many sizes

# While this is set, allocations and launches go to it, and nothing runs. See ``_fusion/capture.py``.
CAPTURE: ContextVar[Any] = ContextVar("tensorlite_capture", default=None)


def _fresh(create: Callable[..., np.ndarray], shape: Shape, dtype: Any) -> np.ndarray:
    """An array from NumPy, which may need the room that idle blocks take."""
    try:
        return create(shape, dtype)
    except MemoryError:
        if not release_idle():
            raise
    return create(shape, dtype)


def aligned(size: int) -> np.ndarray:
    raw = _fresh(np.empty, (size + _ALIGNMENT,), np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:size]


class _Lease(Loan):
    """Fires when the last array on a block is gone: every view of it, ours or not, keeps the first alive."""

    __slots__ = ("block",)
    block: memoryview


class _Cache:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.changing = self.interrupted = False
        self.bypasses: list[None] = []
        self.leases: dict[int, _Lease] = {}
        self.ended: collections.deque[Any] = collections.deque()
        self.idle: dict[int, list[memoryview]] = {}  # by size, the longest unused size first
        self.busy_bytes = self.idle_bytes = self.peak_bytes = 0

    def change(self, action: Callable[..., Any], *args: Any) -> Any:
        """Run one of the methods below on sound records. Returns None in a signal handler that cut into another.

        Ctrl-C can strike at any call, but not as ``with`` takes a built-in lock, nor between plain assignments.
        """
        with self.lock:
            if self.changing:
                return None
            try:
                self.changing = True
                if self.interrupted:
                    self.forget()
                self.interrupted = True
                self.collect()
                result = action(*args)
                self.interrupted = False
                return result
            finally:
                self.changing = False

    def forget(self) -> None:
        """Start afresh. A block that is lent stays with its arrays, and is freed with them."""
        self.leases.clear()
        self.ended.clear()
        self.idle.clear()
        self.busy_bytes = self.idle_bytes = 0

    def release(self) -> bool:
        found = bool(self.idle)
        self.idle.clear()
        self.idle_bytes, self.peak_bytes = 0, self.busy_bytes
        return found

    def collect(self) -> None:
        while self.ended:
            if (lease := self.leases.pop(id(self.ended.popleft()), None)) is None:
                continue  # it ended just as it was forgotten
            block = lease.block
            self.idle[len(block)] = blocks = self.idle.pop(len(block), [])
            blocks.append(block)
            self.busy_bytes, self.idle_bytes = self.busy_bytes - len(block), self.idle_bytes + len(block)

    def has_idle(self, size: int) -> bool:
        return size in self.idle or any(len(lease.block) == size for lease in self.ended.copy())

    def lend(self, size: int, count: int, dtype: Any) -> np.ndarray:
        found = self.take(size) if size in self.idle else self.other_block(size)
        array = np.frombuffer(found, dtype, count)
        lease = _Lease(array, self.ended.append)  # a built-in callback cannot swallow a Ctrl-C
        lease.block, self.leases[id(lease)] = found, lease
        self.busy_bytes += len(found)
        self.peak_bytes = max(self.peak_bytes, self.busy_bytes)
        return array

    def other_block(self, size: int) -> memoryview:
        """A new block or, if that would push others out of the cache, an idle one that is somewhat too large."""
        peak = max(self.peak_bytes, self.busy_bytes + size)
        most_idle = min(peak + max(peak // 4, _LEAST_SLACK) - self.busy_bytes - size, _MOST_IDLE)
        if self.idle_bytes > most_idle and (
            larger := [each for each in self.idle if size < each <= _MOST_OVERSIZE * size]
        ):
            return self.take(min(larger))
        while self.idle and self.idle_bytes > most_idle:
            self.take(next(iter(self.idle)))
        try:
            return aligned(size).data
        except MemoryError:
            self.release()
        return aligned(size).data

    def take(self, size: int) -> memoryview:
        blocks = self.idle.pop(size)
        block = blocks.pop()
        if blocks:
            self.idle[size] = blocks
        self.idle_bytes -= size
        return block


_cache = _Cache()


def _after_fork() -> None:
    """The thread that was changing the cache, if any, is not in the child."""
    _cache.lock, _cache.changing = threading.RLock(), False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextlib.contextmanager
def bypassed() -> Iterator[None]:
    """Take all memory straight from NumPy, where ``tracemalloc`` sees it come and go."""
    try:
        _cache.bypasses.append(None)
        yield
    finally:
        _cache.bypasses.pop()


def empty(shape: Shape, dtype: Any) -> np.ndarray:
    if (capture := CAPTURE.get()) is not None:
        return capture.empty(shape, dtype)
    count = math.prod(shape)
    size = count * dtype.itemsize
    if size < SMALLEST:
        return np.empty(shape, dtype)
    cached = size <= _LARGEST and not _cache.bypasses
    lent = _cache.change(_cache.lend, _rounded(size), count, dtype) if cached else None
    return _fresh(np.empty, shape, dtype) if lent is None else lent.reshape(shape)


def _rounded(size: int) -> int:
    grain = 1 << size.bit_length() - 4  # similar sizes share blocks
    return -(-size // grain) * grain


def zeros(shape: Shape, dtype: Any, clear: Callable[[np.ndarray], Any] = lambda array: array.fill(0)) -> np.ndarray:
    """A large array may never be touched in full, so it comes zeroed from the system, unless a block is idle."""
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST or (size > _MOST_FILLED and not _cache.has_idle(_rounded(size))):
        return _fresh(np.zeros, shape, dtype)
    clear(array := empty(shape, dtype))
    return array


def release_idle() -> bool:
    """Give back to the system the blocks that no array is using, and return whether there were any."""
    return bool(_cache.change(_cache.release))

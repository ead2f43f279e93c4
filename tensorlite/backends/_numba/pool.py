"""The one thread pool. A kernel is a numbered list of items, which the caller and the workers claim one by one.

Each thread starts with its own stretch of the list and then helps with the others. So from one op to the next, a part
of a tensor mostly stays with the core that has it in cache.

The caller never waits for a worker to wake, only for items that have been claimed. A second caller that finds the
pool taken does its own items alone. The whole exchange is in compiled code, so Ctrl-C cannot leave it half done.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from . import buffers
from .compiler import DATA_AT, Compiled, Int64s
from .frontend import inline
from .simd import Call, fetch_add, instruction
from .target import IS_X86
from .threads import COMPILING, get_num_threads

# Places in the shared block. The counters that threads fight over have a cache line each.
_TAKEN, _CODE, _ARGUMENTS, _ITEMS, _SCRATCH, _SCRATCH_STEP, _CLOSED, _EXPECTED = range(8)
_DONE, _UNCLAIMED, _LINE = 16, 32, 16
_MOST_STRETCHES = 16  # each has a counter that the caller sets and idle workers poll; further threads share them
_PATIENCE = 1 << 14  # idle polls before a worker sleeps: about half a millisecond, which spans the gaps between ops

_YIELD = ctypes.windll.kernel32.SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield  # type: ignore[attr-defined]
_YIELD_AT = ctypes.cast(_YIELD, ctypes.c_void_p).value
_BYTES_AT = bytes.__basicsize__ - 1  # where the contents of a bytes object start
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_char_p, ctypes.c_void_p)  # calling one releases the GIL


def _slot(call: Call) -> Any:
    return call.builder.gep(call.values[0], [call.arg(1)])


@instruction(lambda shared, place: types.int64)
def _read(call: Call) -> Any:
    return call.builder.load_atomic(_slot(call), "acquire", 8)


@instruction(lambda shared, place, old, new: types.boolean)
def _swap(call: Call) -> Any:
    return call.builder.extract_value(
        call.builder.cmpxchg(_slot(call), call.arg(2), call.arg(3), "acq_rel", "acquire"), 1
    )


@instruction(lambda *code_and_arguments: types.none)
def _invoke(call: Call) -> None:
    code, *args = (call.arg(position) for position in range(len(call.values)))
    kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
    call.builder.call(call.builder.inttoptr(code, kind.as_pointer()), args)


@instruction(lambda pointer: types.int64)
def _address(call: Call) -> Any:
    return call.builder.ptrtoint(call.values[0], ir.IntType(64))


@instruction(lambda address: types.int64)
def _peek(call: Call) -> Any:
    return call.builder.load(call.builder.inttoptr(call.arg(0), ir.IntType(64).as_pointer()))


@instruction(lambda: types.none)
def _pause(call: Call) -> None:
    if IS_X86:
        call.llvm("x86.sse2.pause", ir.VoidType())


@inline
def _wait(polls: int, give_way: int) -> None:
    _pause()
    if polls % 256 == 255:  # with more threads than cores, the one that we wait for may need ours
        _invoke(give_way)


@inline
def _start(stretch: int, stretches: int, items: int) -> int:
    return (stretch * items + stretches - 1) // stretches


@inline
def _claim_and_run(shared: Int64s, thread: int, stretches: int) -> int:
    """Run items until none is unclaimed, and return how many."""
    done, own = 0, thread % _MOST_STRETCHES
    for turn in range(own, own + stretches):
        stretch = turn - stretches * (turn >= stretches)
        while True:
            unclaimed = _read(shared, _UNCLAIMED + stretch * _LINE)
            if not unclaimed:
                break
            if _swap(shared, _UNCLAIMED + stretch * _LINE, unclaimed, unclaimed - 1):
                # The kernel cannot end while this item is open, so only now is it safe to read what it is.
                end = _start(stretch + 1, stretches, _read(shared, _ITEMS))
                scratch = _read(shared, _SCRATCH) + thread * _read(shared, _SCRATCH_STEP)
                _invoke(_read(shared, _CODE), end - unclaimed, _read(shared, _ARGUMENTS), scratch)
                done += 1
    if done:
        fetch_add(shared, _DONE, done)
    return done


@inline
def _share(
    items: int, shared: Int64s, stretches: int, code: int, arguments: int, scratch: int, step: int, give_way: int
) -> None:
    if items == 1 or not _swap(shared, _TAKEN, 0, 1):
        for item in range(items):
            _invoke(code, item, arguments, scratch)
        return
    shared[_CODE], shared[_ARGUMENTS], shared[_ITEMS], shared[_DONE] = code, arguments, items, 0
    shared[_SCRATCH], shared[_SCRATCH_STEP] = scratch, step
    for stretch in range(stretches - 1, -1, -1):  # the caller's last, or an early worker would start on that
        count = _start(stretch + 1, stretches, items) - _start(stretch, stretches, items)
        fetch_add(shared, _UNCLAIMED + stretch * _LINE, count)
    _claim_and_run(shared, 0, stretches)
    polls = 0
    while _read(shared, _DONE) < items:
        polls += 1
        _wait(polls, give_way)
    fetch_add(shared, _TAKEN, -1)


@Compiled
def _launch(
    items: int, shared: Int64s, stretches: int, code: int, arguments: int, scratch: int, step: int, give_way: int
) -> None:
    _share(items, shared, stretches, code, arguments, scratch, step, give_way)


@Compiled
def _launch_all(
    count: int, shared: Int64s, stretches: int, scratch: int, step: int, give_way: int, listed: Int64s, block: Int64s,
    arrays: int, needs_workers: int,
) -> None:  # fmt: skip
    """See ``run_all``. Each block is put together in ``block``, with the data pointers that it points to after it."""
    fetch_add(shared, _EXPECTED, needs_workers)
    at, start = 0, _address(block)
    for _ in range(count):
        code, items, is_shared, words, places = (
            listed[at],
            listed[at + 1],
            listed[at + 2],
            listed[at + 3],
            listed[at + 4],
        )
        at += 5
        for word in range(words):
            block[word] = listed[at + word]
        at += words
        for cell in range(words, words + places):
            block[cell] = _peek(_peek(arrays + 8 * listed[at + 1]) + DATA_AT) + listed[at + 2]
            block[listed[at]] = start + 8 * cell
            at += 3
        if is_shared:
            _share(items, shared, stretches, code, start, scratch, step, give_way)
        else:
            for item in range(items):
                _invoke(code, item, start, scratch)
    fetch_add(shared, _EXPECTED, -needs_workers)


@Compiled
def _serve(thread: int, shared: Int64s, stretches: int, give_way: int) -> None:
    polls = 0
    while polls < _PATIENCE and not _read(shared, _CLOSED):
        polls = 0 if _claim_and_run(shared, thread, stretches) else polls + 1
        _wait(polls, give_way)
        if polls == _PATIENCE and _read(shared, _EXPECTED):  # only Python could wake it again
            polls = 0


class _Pool:
    def __init__(self, size: int) -> None:
        self.size, self.stretches = size, min(size, _MOST_STRETCHES)
        self.shared = np.zeros(_UNCLAIMED + self.stretches * _LINE, np.int64)
        self.launch, self.serve = _Entry(_launch.address(8)), _Entry(_serve.address(8))
        self.alarms = [threading.Lock() for _ in range(size - 1)]  # a worker sleeps until its lock is released
        self.workers: list[threading.Thread] = []
        # Python may refuse a thread, at exit or at a limit. The others then do its stretch.
        with contextlib.suppress(RuntimeError):
            for number_and_alarm in enumerate(self.alarms, 1):
                worker = threading.Thread(target=self.work, args=number_and_alarm, name="tensorlite", daemon=True)
                worker.start()
                self.workers.append(worker)

    def work(self, number: int, alarm: threading.Lock) -> None:
        while alarm.acquire() and not self.shared[_CLOSED]:
            self.serve(number, _serve.pack(self.shared, self.stretches, _YIELD_AT), None)

    def wake(self) -> None:
        for alarm in self.alarms:
            if alarm.locked():
                try:  # noqa: SIM105
                    alarm.release()
                except RuntimeError:  # another caller was quicker
                    pass

    def close(self) -> None:
        self.shared[_CLOSED] = 1
        self.wake()
        for worker in self.workers:
            worker.join()


_pools: list[_Pool] = []  # the current one, if any
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)  # a child has none of the workers


@atexit.register
def _close() -> None:
    while _pools:
        _pools.pop().close()


def _current() -> _Pool:
    for pool in _pools:
        if pool.size == get_num_threads():
            return pool
    with COMPILING:
        if not _pools or _pools[0].size != get_num_threads():
            _close()
            _pools.append(_Pool(get_num_threads()))
        return _pools[0]


class _Kept(threading.local):
    """Scratch of the usual sizes is always the same memory, which so stays in the cache of the core that uses it."""

    areas, address = np.zeros(0, np.uint8), 0


_KEPT, _KEPT_BYTES = _Kept(), 1 << 21


def _scratch(threads: int, size: int) -> tuple[np.ndarray, int, int]:
    """Memory with ``size`` bytes for each thread, its address, and the step from one thread's part to the next."""
    if size > _KEPT_BYTES:
        areas = buffers.empty((threads, size), np.dtype(np.uint8))
        return areas, areas.ctypes.data, size
    if len(_KEPT.areas) != threads * _KEPT_BYTES:
        areas = buffers.aligned(threads * _KEPT_BYTES)
        _KEPT.areas, _KEPT.address = areas, areas.ctypes.data
    return _KEPT.areas, _KEPT.address, _KEPT_BYTES


def run(code: int, items: int, block: bytes, scratch: int = 0, args: Sequence[Any] | None = None) -> None:
    """Call machine code for each item, with a block of arguments and so many bytes of scratch.

    ``args`` is what the block was made from, as far as its last array.
    """
    if (capture := buffers.CAPTURE.get()) is not None:
        return capture.launch(code, items, block, scratch, args)
    pool = _current()
    _alive, address, step = _scratch(pool.size, scratch) if scratch else (None, 0, 0)
    if items > 1:
        pool.wake()
    shared, arguments = id(pool.shared) + DATA_AT, id(block) + _BYTES_AT
    job = _launch.layout.pack(shared, pool.stretches, code, arguments, address, step, _YIELD_AT)
    pool.launch(int(items), job, None)


@functools.cache
def _all_launcher() -> Any:
    return _Entry(_launch_all.address(8))


def run_all(count: int, listed: np.ndarray, arrays: tuple[np.ndarray, ...], scratch: int, needs_workers: bool) -> None:
    """Run ``count`` launches, with no Python between them.

    For each, ``listed`` has its code, its items, whether threads share them, the lengths of its block and of its
    places, and then those two. A place is a position in the block, and the number of an array and the offset into it
    that belong there. The first array begins with room for the longest block and a word for each of its places.
    """
    pool = _current()
    _alive, address, step = _scratch(pool.size, scratch) if scratch else (None, 0, 0)
    if needs_workers:
        pool.wake()
    job = _launch_all.layout.pack(
        id(pool.shared) + DATA_AT, pool.stretches, address, step, _YIELD_AT, id(listed) + DATA_AT,
        id(arrays[0]) + DATA_AT, id(arrays) + tuple.__basicsize__, needs_workers,
    )  # fmt: skip
    _all_launcher()(count, job, None)


class parallel(Compiled):
    """Decorates ``body(item, *arguments)``. Calling it with ``(items, *arguments)`` runs every item, on all threads.

    The first argument is an array of the float type to compile for. Items must not write the same memory, and how
    a sum is cut into parts must not depend on the number of threads, so that results do not either. A body
    that takes ``Scratch`` gets ``scratch`` floats.
    """

    def __call__(self, items: int, *args: Any, scratch: int = 0) -> None:
        code = self.address(args[0].itemsize if self.has_floats else 8)
        run(code, items, self.pack(*args), int(scratch) * args[0].itemsize, args)

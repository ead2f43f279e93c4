"""Worker processes: what runs in them, and how the loader starts, hears from and ends them."""

from __future__ import annotations

import contextlib
import math
import multiprocessing
import multiprocessing.connection
import os
import queue
import random
import signal
import socket
import threading
import time
import traceback
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

from ..._core.generator import follows_pytorch, manual_seed, seed_as_counters
from ...backends._kernels import raw
from ...backends._numba.threads import set_num_threads
from ...backends._selection import CHOSEN, for_device
from . import _channel

_GRACE = 1.0  # seconds in which workers may end by themselves


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's number, the number of workers, its seed, and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Return the ``id``, ``num_workers``, ``seed`` and ``dataset`` of this loader worker, or None outside one."""
    return _info


class Failure(NamedTuple):
    """An exception in a worker. The exception itself may not survive pickling."""

    kind: type[BaseException]
    text: str

    @staticmethod
    def of(error: Exception, worker: int) -> Failure:
        text = f"Caught {type(error).__name__} in DataLoader worker process {worker}.\nOriginal "
        kind = RuntimeError if isinstance(error, StopIteration) else type(error)  # it would end the epoch unseen
        try:
            _channel.pack(kind)
        except Exception:
            kind = RuntimeError
        return Failure(kind, text + "".join(traceback.format_exception(error)))

    def error(self) -> BaseException:
        try:
            return self.kind(_Verbatim(self.text))
        except Exception:
            return RuntimeError(self.text)


class _Verbatim(str):
    __repr__ = str.__str__  # KeyError shows its argument's repr


class Exhausted:
    """Sent in place of a batch when a worker's stream has ended."""


class _Job:
    """A worker's info, fetcher and first call. If they must be pickled, they go by the socket and None arrives here.

    ``Process.start`` would wait for ever to hand large arguments to a child that has failed to start.
    """

    def __init__(self, *parts: Any) -> None:
        self.parts = parts
        self.pickled: Any = None

    def __reduce__(self) -> Any:
        self.pickled = ForkingPickler.dumps(self.parts)  # locks and shared memory can be pickled only at this moment
        return type(None), ()


def _work(end: socket.socket, job: _Job | None) -> None:
    """Answer each ``(epoch, index)`` with ``(epoch, batch)``. Threads keep both directions of the socket moving."""
    global _info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which decides
    CHOSEN.set(for_device("cpu"))
    set_num_threads(1)
    info, fetcher, init, is_like_pytorch = job.parts if job else _channel.unpack(_channel.receive(end))
    _info = info
    random.seed(info.seed)
    if is_like_pytorch:
        manual_seed(info.seed)
        raw.seed_numpy_mixed(info.id, *divmod(info.seed - info.id, 2**32)[::-1])
    else:
        seed_as_counters(info.seed)
        raw.seed_numpy(info.seed)
    tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
    results: queue.SimpleQueue[list[bytes]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(end, tasks), daemon=True).start()
    threading.Thread(target=_reply, args=(end, results), daemon=True).start()
    broken, current = None, None
    try:
        if init is not None:
            init(info.id)
    except Exception as error:
        broken = Failure.of(error, info.id)
    while (task := tasks.get()) is not None:
        epoch, index = _channel.unpack(task)
        try:
            if epoch != current and not broken:
                fetcher.restart()
                current = epoch
            results.put(_channel.pack((epoch, broken or fetcher.fetch(index))))
        except Exception as error:
            results.put(_channel.pack((epoch, Failure.of(error, info.id))))


def _listen(end: socket.socket, tasks: queue.SimpleQueue[Any]) -> None:
    """Queue tasks until the loader hangs up. A fork leaves its end open in other processes, so watch for its death."""
    parent: Any = multiprocessing.parent_process()
    started_by = os.getppid()
    with contextlib.suppress(EOFError, OSError):
        while parent.is_alive() and os.getppid() == started_by:
            if multiprocessing.connection.wait([end], _GRACE):
                tasks.put(_channel.receive(end))
    with contextlib.suppress(queue.Empty):
        while True:
            tasks.get_nowait()
    tasks.put(None)
    time.sleep(2 * _GRACE)
    os._exit(1)  # the dataset is stuck, and nobody is left to end this process


def _reply(end: socket.socket, results: queue.SimpleQueue[list[bytes]]) -> None:
    with contextlib.suppress(OSError):
        while True:
            _channel.send(end, results.get())


def _stop(owner: int, processes: list[Any], ends: list[socket.socket]) -> None:
    if os.getpid() != owner:  # a forked child has copies of other loaders
        return
    for end in ends:
        with end, contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
    deadline = time.monotonic() + _GRACE
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
        process.join()


class Workers:
    """A loader's processes. They end at ``stop()``, or when this object or the interpreter does."""

    def __init__(self, loader: Any, fetcher: Any, seed: int) -> None:
        self.processes: list[Any] = []
        self.ends: list[socket.socket] = []
        self.stop = weakref.finalize(self, _stop, os.getpid(), self.processes, self.ends)
        self.epoch, self.timeout, self.seed = 0, loader.timeout, seed
        context = loader.multiprocessing_context or multiprocessing
        with self.stopping_on_error():
            for number in range(loader.num_workers):
                ours, theirs = socket.socketpair()
                self.ends.append(ours)
                info = WorkerInfo(number, loader.num_workers, seed + number, loader.dataset)
                job = _Job(info, fetcher, loader.worker_init_fn, follows_pytorch(loader.generator))
                with theirs:
                    process = context.Process(target=_work, args=(theirs, job), daemon=True)
                    process.start()
                self.processes.append(process)
                if job.pickled is not None:
                    self._post(number, _channel.framed([job.pickled]))

    @contextlib.contextmanager
    def stopping_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.stop()
            raise

    def begin_epoch(self) -> int:
        self.epoch += 1
        return self.epoch

    def send(self, tasks: Iterable[tuple[int, Any]]) -> None:
        for worker, index in tasks:
            self._post(worker, _channel.pack((self.epoch, index)))

    def _post(self, worker: int, parts: list[bytes]) -> None:
        with contextlib.suppress(OSError):  # a worker's death is reported when its answer is due
            _channel.send(self.ends[worker], parts)

    def answer(self, among: list[int]) -> tuple[int, Any]:
        """Wait for this epoch's next answer from one of some workers, or for the death of any."""
        ends = {self.ends[worker]: worker for worker in among}
        deadline = time.monotonic() + (self.timeout or math.inf)
        while True:
            ready = multiprocessing.connection.wait(ends, min(_GRACE, deadline - time.monotonic()))
            if (worker := next((worker for end, worker in ends.items() if end in ready), None)) is None:
                for worker, process in enumerate(self.processes):
                    if not process.is_alive():  # its own children may keep its socket open
                        raise self._death(worker)
                if time.monotonic() >= deadline:
                    raise RuntimeError(f"DataLoader timed out after {self.timeout} seconds")
                continue
            try:
                received = _channel.receive(self.ends[worker])
            except (EOFError, OSError):
                raise self._death(worker) from None
            epoch, result = _channel.unpack(received)
            if epoch == self.epoch:
                return worker, result

    def _death(self, worker: int) -> RuntimeError:
        process = self.processes[worker]
        process.join(_GRACE)
        code = process.exitcode or 0
        cause = f"was killed by signal {-code}: {signal.strsignal(-code)}" if code < 0 else f"had exit code {code}"
        hint = " The system may have run out of memory." if code == -9 else " Run with num_workers=0 to see why."
        return RuntimeError(f"DataLoader worker {worker} (pid {process.pid}) exited unexpectedly: it {cause}.{hint}")

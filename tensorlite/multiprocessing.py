"""Python's ``multiprocessing``, and ``spawn``. Tensors go to other processes as copies, unless they are shared."""

from __future__ import annotations

import multiprocessing as _standard
import multiprocessing.connection
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing import *  # noqa: F403
from typing import Any

__all__ = [
    *_standard.__all__, "ProcessContext", "ProcessExitedException", "ProcessRaisedException",
    "get_all_sharing_strategies", "get_sharing_strategy", "set_sharing_strategy", "spawn", "start_processes",
]  # fmt: skip

_strategy = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    """Return the names that ``set_sharing_strategy`` takes."""
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    """Return what ``set_sharing_strategy`` was last given."""
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """A hint that changes nothing: batches hold no file descriptors, so they cannot run out."""
    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        raise AssertionError(f"set_sharing_strategy: needs file_descriptor or file_system, got {new_strategy!r}")
    _strategy = new_strategy


class ProcessException(Exception):
    """The process number ``error_index`` of ``spawn``, whose id was ``pid``, has failed."""

    def __init__(self, msg: str, error_index: int = 0, pid: int = 0) -> None:
        super().__init__(msg)
        self.msg, self.error_index, self.pid = msg, error_index, pid


class ProcessRaisedException(ProcessException):
    """Its function raised an exception."""


class ProcessExitedException(ProcessException):
    """It ended with ``exit_code``, which is negative for a signal."""

    exit_code: int


def _call(fn: Callable[..., Any], index: int, args: tuple[Any, ...], errors: Any) -> None:
    parent: Any = _standard.parent_process()

    def follow_parent() -> None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow_parent, daemon=True).start()
    try:
        fn(index, *args)
    except Exception:
        errors.send(traceback.format_exc())
        sys.exit(1)


class ProcessContext:
    """The processes that ``spawn`` has started."""

    def __init__(self, processes: list[Any], errors: list[Any]) -> None:
        self.processes, self._errors = processes, errors

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Wait for one to end, and return whether all have. If one fails, end the others and raise."""
        running = [each for each in zip(self.processes, self._errors) if not each[1].closed]
        if running:
            multiprocessing.connection.wait([end for p, errors in running for end in (p.sentinel, errors)], timeout)
        for process, errors in running:
            if not errors.poll() and process.is_alive():
                continue
            with errors:
                try:
                    text = errors.recv() if errors.poll() else None
                except EOFError:
                    text = None
            process.join(None if text is None else 1)
            if text or process.exitcode:
                raise self._failure(process, text, grace_period)
        return all(errors.closed for errors in self._errors)

    def _failure(self, failed: Any, text: str | None, grace_period: float | None) -> ProcessException:
        for process in self.processes:
            process.join(grace_period or 0)
            process.terminate()
        for process in self.processes:
            process.join(5)
            process.kill()
            process.join()
        index, code = self.processes.index(failed), failed.exitcode
        if text:
            message = f"\n\n-- Process {index} terminated with the following error:\n{text}"
            return ProcessRaisedException(message, index, failed.pid)
        how = f"signal {signal.Signals(-code).name}" if code < 0 else f"exit code {code}"
        error = ProcessExitedException(f"process {index} terminated with {how}", index, failed.pid)
        error.exit_code = code
        return error


def spawn(
    fn: Callable[..., Any],
    args: tuple[Any, ...] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call ``fn(i, *args)`` in ``nprocs`` new processes. Wait for them, or without ``join`` return them."""
    method: Any = _standard.get_context(start_method)
    context = ProcessContext([], [])
    for index in range(nprocs):
        ours, theirs = method.Pipe(duplex=False)
        with theirs:
            process = method.Process(target=_call, args=(fn, index, args, theirs), daemon=daemon)
            process.start()
        context.processes.append(process)
        context._errors.append(ours)
    while join and not context.join():
        pass
    return None if join else context


start_processes = spawn

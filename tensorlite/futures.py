"""Values that another thread, or later code, will supply."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

__all__ = ["Future", "collect_all", "wait_all"]

_T = TypeVar("_T")


class Future(Generic[_T]):
    """A result or an error that is set once. Callbacks run in the thread that sets it. ``devices`` is only a hint."""

    def __init__(self, *, devices: Any = None) -> None:
        self._lock, self._is_set = threading.Lock(), threading.Event()
        self._callbacks: list[Callable[[Future[_T]], Any]] = []
        self._result: Any = None
        self._error: BaseException | None = None

    def done(self) -> bool:
        """Return whether the result or an error has been set."""
        return self._is_set.is_set()

    def wait(self) -> _T:
        """Return the result once there is one, or raise the error."""
        self._is_set.wait()
        return self.value()

    def value(self) -> _T:
        """Return the result, or raise the error, of a future that is done."""
        if not self.done():
            raise RuntimeError("Future.value: the future is not done. Call wait().")
        if self._error is not None:
            raise self._error
        return self._result

    def set_result(self, result: _T) -> None:
        """Complete the future."""
        self._complete(result, None)

    def set_exception(self, result: BaseException) -> None:
        """Complete the future, so that ``wait`` and ``value`` raise ``result``."""
        if not isinstance(result, Exception):
            raise AssertionError(f"Future.set_exception: needs an Exception, got {type(result).__name__}")
        self._complete(None, result)

    def add_done_callback(self, callback: Callable[[Future[_T]], Any]) -> None:
        """Call ``callback(self)`` when the future is done. An error in it is only a warning."""
        with self._lock:
            if not self.done():
                self._callbacks.append(callback)
                return
        try:
            callback(self)
        except Exception as error:
            warnings.warn(f"Future: a callback raised {error!r}", stacklevel=2)

    def then(self, callback: Callable[[Future[_T]], Any]) -> Future[Any]:
        """Return a future of what ``callback(self)`` gives when this one is done."""
        following: Future[Any] = Future()

        def run(done: Future[_T]) -> None:
            try:
                result = callback(done)
            except Exception as error:
                wrapped = RuntimeError(f"Future.then: the callback raised {type(error).__name__}: {error}")
                wrapped.__cause__ = error
                following.set_exception(wrapped)
            else:
                following.set_result(result)

        self.add_done_callback(run)
        return following

    def _complete(self, result: Any, error: BaseException | None) -> None:
        with self._lock:
            if self.done():
                raise RuntimeError("Future: can only be marked completed once")
            self._result, self._error = result, error
            self._is_set.set()
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            self.add_done_callback(callback)


def collect_all(futures: Sequence[Future[Any]]) -> Future[list[Future[Any]]]:
    """Return a future of ``futures`` themselves, which is done when all are, or as soon as one fails."""
    collected: Future[list[Future[Any]]] = Future()
    futures, lock, remaining = list(futures), threading.RLock(), len(futures)

    def count(done: Future[Any]) -> None:
        nonlocal remaining
        with lock:
            remaining -= 1
            if not collected.done() and (done._error is not None or not remaining):
                collected._complete(futures, done._error)

    if not futures:
        collected.set_result([])
    for future in futures:
        future.add_done_callback(count)
    return collected


def wait_all(futures: Sequence[Future[Any]]) -> list[Any]:
    """Return the results of all ``futures``, once they are there."""
    return [future.wait() for future in collect_all(futures).wait()]

"""How a rank's failure reaches whoever started it."""

from typing import TypeVar

__all__ = ["ChildFailedError", "record"]

_Function = TypeVar("_Function")


class ChildFailedError(Exception):
    """A rank that ``torchrun`` started has failed."""


def record(fn: _Function) -> _Function:
    """Return ``fn`` itself: a rank that fails always prints its own traceback."""
    return fn

"""A cache, with a bound in bytes, for the tables that kernels derive from shapes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

MOST_BYTES = 1 << 25  # for each function
_ENTRY_BYTES = 1 << 12  # what an entry counts for at least, which bounds their number
_MOST_AT_FIRST_USE = 1 << 15  # bytes
_MOST_SEEN = 1 << 10


def _bytes_in(result: Any) -> int:
    return (
        result.nbytes if isinstance(result, np.ndarray) else sum(map(_bytes_in, result)) if type(result) is tuple else 0
    )


def kept(function: F) -> F:
    """A large result is kept only once it is wanted again, so signals of ever new lengths leave nothing behind.

    A full cache starts afresh. Threads may at worst make a table twice.
    """
    known: dict[Any, Any] = {}
    seen: set[Any] = set()
    total = 0

    @functools.wraps(function)
    def cached(*args: Any) -> Any:
        nonlocal total
        if (result := known.get(args)) is not None:
            return result
        size = max(_bytes_in(result := function(*args)), _ENTRY_BYTES)
        if size > _MOST_AT_FIRST_USE and args not in seen:
            if len(seen) >= _MOST_SEEN:
                seen.clear()
            seen.add(args)
        elif size <= MOST_BYTES:
            if total + size > MOST_BYTES:
                known.clear()
                total = 0
            known[args], total = result, total + size
        return result

    return cast(F, cached)

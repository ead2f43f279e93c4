"""``__version__``, and its type."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

__all__ = ["TorchVersion"]


def _comparison(compare: Callable[[Any, Any], bool]) -> Any:
    def method(self: str, other: Any) -> bool:
        from packaging.version import InvalidVersion, Version

        if not isinstance(other, str | tuple | list | Version):
            return NotImplemented
        text = ".".join(map(str, other)) if isinstance(other, tuple | list) else str(other)
        try:
            return compare(Version(self), Version(text))
        except InvalidVersion:
            return compare(str(self), text)

    return method


class TorchVersion(str):
    """A string that compares as a version, with strings, tuples and ``packaging`` versions: 2.13 is after 2.9."""

    __slots__ = ()
    __lt__, __le__, __eq__ = map(_comparison, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_comparison, (operator.gt, operator.ge, operator.ne))
    __hash__ = str.__hash__


__version__ = TorchVersion("2.13.0+tensorlite.0.1.0")  # programs branch on the PyTorch version that they get

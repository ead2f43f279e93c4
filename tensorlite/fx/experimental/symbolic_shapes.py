"""Questions about symbolic sizes. Here every size is a plain number, so each has a plain answer."""

from typing import Any

__all__ = [
    "GuardOnDataDependentSymNode", "free_symbols", "free_unbacked_symbols", "guard_or_false", "guard_or_true",
    "guard_size_oblivious", "has_static_value", "statically_known_true",
]  # fmt: skip

guard_or_false = guard_or_true = guard_size_oblivious = statically_known_true = bool


class GuardOnDataDependentSymNode(RuntimeError):
    """Libraries catch this. Nothing raises it."""


def free_symbols(val: Any) -> set[Any]:
    """Return the empty set, since no ``val`` is symbolic."""
    return set()


def has_static_value(a: Any) -> bool:
    """Return True, since no ``a`` is symbolic."""
    return True


free_unbacked_symbols = free_symbols

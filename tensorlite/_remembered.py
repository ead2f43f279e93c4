"""What dispatch has worked out before. It sits below the settings that it depends on, so they can have it forgotten."""

from __future__ import annotations

from typing import Any, TypeVar

T = TypeVar("T")

MOST_ENTRIES = 1 << 13  # in each table. A large model needs a few thousand, of about a kilobyte each
DESCRIPTIONS: dict[Any, Any] = {}
PLANS: dict[Any, Any] = {}
SHORTCUTS: dict[Any, Any] = {}
SIGHTINGS: dict[Any, int] = {}  # how often each call has found no shortcut


def remember(table: dict[Any, T], key: Any, value: T) -> T:
    """A full table starts afresh, which costs a program with ever new shapes less than tracking their ages would."""
    if len(table) >= MOST_ENTRIES:
        table.clear()
    table[key] = value
    return value


def forget_plans() -> None:
    PLANS.clear()
    SHORTCUTS.clear()
    SIGHTINGS.clear()

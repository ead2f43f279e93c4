"""The named tuples that ops return."""

from __future__ import annotations

from collections import namedtuple
from typing import Any

CLASSES: dict[str, type] = {}  # what ``tensorlite.return_types`` offers


def _show(result: Any) -> str:
    fields = ",\n".join(f"{name}={value!r}" for name, value in zip(result._fields, result))
    return f"tensorlite.return_types.{type(result).__name__}(\n{fields})"


def result_type(name: str, *fields: str) -> Any:
    """Make and list the class of what the op ``name`` returns."""
    members = {"__slots__": (), "__repr__": _show, "__module__": "tensorlite.return_types"}
    return CLASSES.setdefault(name, type(name, (namedtuple(name, fields),), members))

"""Tensors inside tuples, lists and dicts."""

from __future__ import annotations

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .tensor import Tensor


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Everything that is not a container, with the subscripts that lead to it."""
    if isinstance(value, tuple | list | Mapping):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(item, f"{path}[{key!r}]")
    else:
        yield path, value


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors among the leaves, and in the fields of dataclasses."""
    if isinstance(value, Tensor):
        return [value]
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, tuple | list) else ()
    return [x for item in items for x in tensors_in(item)]


def mapped(function: Callable[[Any], Any], value: Any, is_leaf: Callable[[Any], bool] | None = None) -> Any:
    """The same nesting, with ``function`` applied to each leaf in the order of ``leaves``."""
    if not isinstance(value, tuple | list | Mapping) or (is_leaf is not None and is_leaf(value)):
        return function(value)
    if isinstance(value, Mapping):
        result: Any = copy.copy(value) if isinstance(value, dict | UserDict) else {}
        result.update({key: mapped(function, item, is_leaf) for key, item in value.items()})
        return result
    items = [mapped(function, item, is_leaf) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)

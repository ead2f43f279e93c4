"""The other ways in which PyTorch lets arguments be written. Each op is defined with just one."""

from __future__ import annotations

import functools
import inspect
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from .. import _device
from .._device import OutOfMemoryError
from . import as_number

_SYNONYMS = {
    "axis": "dim", "axis0": "dim0", "axis1": "dim1", "keepdims": "keepdim",
    "x": "input", "a": "input", "x1": "input", "x2": "other",
    "sections": "indices_or_sections", "indices": "indices_or_sections",
    "tensor_indices_or_sections": "indices_or_sections", "split_size": "split_size_or_sections",
    "from": "start", "element": "elements", "test_element": "test_elements",
}  # fmt: skip
UNUSUAL = frozenset([*_SYNONYMS, "layout", "pin_memory"])


@functools.cache
def parameters(definition: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(definition).parameters


def respelled(op: str, definition: Callable[..., Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The keywords under the definition's names. Creation functions also take ``layout`` and ``pin_memory``."""
    known, result = parameters(definition), {}
    for key, value in kwargs.items():
        if key not in known and _SYNONYMS.get(key) in known and _SYNONYMS[key] not in kwargs:
            result[_SYNONYMS[key]] = value
        elif key in known or key not in ("layout", "pin_memory") or known.keys().isdisjoint(("device", "factory")):
            result[key] = value
        elif key == "layout" and value not in (None, _device.layout.strided):
            raise NotImplementedError(f"{op}: makes only strided tensors, got layout={value}. Use to_sparse() after.")
    return result


def factors_by_position(
    op: str, definition: Callable[..., Any], args: tuple[Any, ...]
) -> tuple[list[Any], dict[str, Any]] | None:
    """Read the old order of arguments, as in ``x.add_(alpha, other)``, in which factors come before their tensors."""
    known = parameters(definition)
    names = [key for key in ("beta", "alpha", "value") if key in known and known[key].kind.name == "KEYWORD_ONLY"]
    spare = len(args) - sum(each.kind is each.POSITIONAL_OR_KEYWORD for each in known.values())
    if not (op.startswith(("add", "sub", "badd")) and 0 < spare <= len(names)):
        return None
    places = [at for at, arg in enumerate(args[:-1]) if as_number(arg) is not None or getattr(arg, "ndim", 1) == 0]
    places = sorted(sorted(places, key=lambda at: (as_number(args[at]) is None, not at))[:spare])  # numbers first
    if len(places) < spare:
        return None
    warnings.warn(f"{op}: passing {' and '.join(names[:spare])} by position is deprecated", stacklevel=3)
    return [arg for at, arg in enumerate(args) if at not in places], {key: args[at] for key, at in zip(names, places)}


NAMED_ERRORS = RuntimeError, IndexError, ValueError, TypeError


def as_error_of(name: str, error: Exception) -> Exception:
    """Make an error name the op that the user called, and not a part of it."""
    if isinstance(error, MemoryError):
        return OutOfMemoryError(f"{name}: {error}")
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (re.sub(r"^\w+: ", f"{name}: ", error.args[0]),)
    return error

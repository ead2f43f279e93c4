"""Ends the report of an uncaught error with the part of ``torch`` that was missing, if that is what caused it.

Libraries catch such errors and raise their own, whose last line would send the user to look in the wrong place.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

_EXPLAINED = "torch is tensorlite here"  # the errors of placeholders say this themselves


def explain_when_uncaught() -> None:
    report = sys.excepthook

    def explain_and_report(kind: Any, error: BaseException, frames: Any) -> None:
        explanation = next(filter(None, map(_explanation, _with_causes(error))), None)
        if explanation is not None and explanation != str(error):
            error.add_note(explanation)
        report(kind, error, frames)

    sys.excepthook = explain_and_report


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _explanation(error: BaseException) -> str | None:
    if isinstance(error, NotImplementedError) and _EXPLAINED in str(error):
        return str(error)
    package, _, part = _missing_path(error).partition(".")
    if package in ("torch", "tensorlite") and part:
        return f"{_EXPLAINED}, which does not support torch.{part}."
    return None


def _missing_path(error: BaseException) -> str:
    """The dotted path of what an import or an attribute's lookup did not find, or else nothing."""
    if isinstance(error, ModuleNotFoundError):
        return error.name or ""
    if isinstance(error, ImportError):
        wanted = re.match(r"cannot import name '(\w+)'", str(error))
        return f"{error.name}.{wanted[1]}" if wanted else ""
    if not isinstance(error, AttributeError) or error.name is None:
        return ""
    if isinstance(error.obj, ModuleType):
        return f"{error.obj.__name__}.{error.name}"
    owner = error.obj if isinstance(error.obj, type) else type(error.obj)
    # A module's attributes are its user's: one that is absent is no part of PyTorch.
    if owner is not error.obj and isinstance(error.obj, sys.modules["tensorlite"].nn.Module):
        return ""
    public_home = owner.__module__.partition("._")[0]
    return f"{public_home}.{owner.__name__}.{error.name}"

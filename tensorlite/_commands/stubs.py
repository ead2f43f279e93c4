"""Prints ``_api.pyi``, which shows editors and type checkers what the ops attach at import. Run by ``make stubs``."""

from __future__ import annotations

import inspect
import re

from .._dispatch.publishing import FORMS, Form

_HEADER = """\
# Generated from tensorlite/_operations by `make stubs`. Do not edit.
import builtins
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import _device, _shapes
from ._core.generator import Generator
from ._core.tensor import Tensor
from ._dtypes import DType, Number
from ._shapes import Ints, Size
from ._operations._selecting import ValuesAndIndices

Operand = Tensor | Number
"""


def _annotation(text: object) -> str:
    return re.sub(r"\b(bool|int|float|complex)\b", r"builtins.\1", str(text))  # some ops have these names


def _declaration(form: Form) -> str:
    signature = inspect.signature(form.definition)
    parameters = list(signature.parameters.values())
    if form.takes_out:
        parameters.append(inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None, annotation="Any"))
    written, starred = [], False
    for each in parameters:
        if each.kind is each.KEYWORD_ONLY and not starred:
            written.append("*")
        starred = starred or each.kind in (each.VAR_POSITIONAL, each.KEYWORD_ONLY)
        prefix = "*" if each.kind is each.VAR_POSITIONAL else "**" if each.kind is each.VAR_KEYWORD else ""
        default = "" if each.default is each.empty else " = ..."
        written.append(f"{prefix}{each.name}: {_annotation(each.annotation)}{default}")
    if form.kind != "function":
        written[0] = "self"
    line = f"def {form.name}({', '.join(written)}) -> {_annotation(signature.return_annotation)}: ..."
    if form.name in ("__eq__", "__ne__"):
        line += "  # type: ignore[override]"
    return {"function": "", "method": "    ", "property": "    @property\n    "}[form.kind] + line


def stub() -> str:
    forms = sorted(FORMS, key=lambda form: form.name)
    functions = [form for form in forms if form.kind == "function"]
    methods = [form for form in forms if form.kind != "function"]
    names = ["__all__ = [", *(f'    "{form.name}",' for form in functions), "]", ""]
    return "\n".join(
        [_HEADER, *names, "class TensorMethods:", *map(_declaration, methods), "", *map(_declaration, functions)]
    )


if __name__ == "__main__":
    print(stub())

"""Schemas, such as ``scale(Tensor x, float by=2.) -> Tensor``: reading them, inferring them, and binding calls."""

from __future__ import annotations

import ast
import collections.abc
import dataclasses
import inspect
import numbers
import operator
import re
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any

from .. import _device, _dtypes
from .._core.tensor import Tensor

_HEAD = re.compile(r"\s*(?:(\w+)::)?(\w*)(?:\.(\w+))?\s*\((.*?)\)\s*->\s*(.*?)\s*", re.DOTALL)
_ARGUMENT = re.compile(r"([\w.]+)(\([^)]*\))?((?:\?|\[\d*\])*)(\([^)]*\))?(?:\s+(\w+))?(?:\s*=\s*(.+))?", re.DOTALL)
_BETWEEN_COMMAS = re.compile(r"""(?:"[^"]*"|'[^']*'|\([^)]*\)|\[[^]]*\]|[^,])+""")
_NAMED_DEFAULTS = {"Mean": 1, "true": True, "false": False, **_device.memory_format.__members__}
_REQUIRED: Any = inspect.Parameter.empty


def _only(*classes: Any) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, classes):
            raise TypeError
        return value

    return check


# Each takes what a caller gave, and returns what the kernel gets or raises TypeError. Other types are not checked.
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "Tensor": _only(Tensor),
    "int": operator.index,
    "SymInt": operator.index,
    "float": lambda value: float(_only(numbers.Real, Tensor)(value)),
    "bool": lambda value: bool(_only(numbers.Real, Tensor)(value)),
    "str": _only(str),
    "ScalarType": _only(_dtypes.dtype),
    "Device": _device.device,
}


def _converted(kind: str, value: Any) -> Any:
    if kind.endswith("?"):
        return None if value is None else _converted(kind[:-1], value)
    if kind.endswith("]"):
        item, _, size = kind[:-1].rpartition("[")
        items = [value] * int(size) if size and isinstance(value, numbers.Real) else _only(list, tuple)(value)
        return [_converted(item, each) for each in items]
    return _CONVERSIONS[kind](value) if kind in _CONVERSIONS else value


@dataclasses.dataclass(frozen=True)
class Argument:
    """An argument or a result."""

    name: str
    type: str
    default_value: Any
    kwarg_only: bool
    is_write: bool
    is_aliased: bool

    def has_default_value(self) -> bool:
        return self.default_value is not _REQUIRED


def _arguments(text: str) -> list[Argument]:
    found, kwarg_only = [], False
    for part in filter(None, map(str.strip, _BETWEEN_COMMAS.findall(text))):
        if part == "*":
            kwarg_only = True
            continue
        if not (match := _ARGUMENT.fullmatch(part)):
            raise RuntimeError(f"library: cannot read {part!r} in a schema. Write a type and a name, as in 'Tensor x'.")
        kind, alias, suffix, list_alias, name, default = match.groups("")
        alias += list_alias
        found.append(Argument(name, kind + suffix, _default(default), kwarg_only, "!" in alias, bool(alias)))
    return found


def _default(text: str) -> Any:
    if not text:
        return _REQUIRED
    if text in _NAMED_DEFAULTS:
        return _NAMED_DEFAULTS[text]
    if isinstance(dtype := getattr(_dtypes, "bool_" if text == "bool" else text, None), _dtypes.dtype):
        return dtype
    try:
        return float(text) if text.lstrip("-") in ("inf", "nan") else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise RuntimeError(f"library: cannot read the default {text!r} in a schema") from None


class Schema:
    """The name, arguments and results of an operator."""

    def __init__(self, text: str, namespace: str) -> None:
        if not (match := _HEAD.fullmatch(text)) or not match[2]:
            raise RuntimeError(f"library: a schema looks like 'name(Tensor x, int n) -> Tensor', got {text!r}")
        if match[1] not in (None, namespace):
            raise RuntimeError(f"library: a library for {namespace!r} cannot define an operator in {match[1]!r}")
        _, name, self.overload_name, arguments, returns = match.groups("")
        self.name = f"{namespace}::{name}"
        self.full_name = self.name + (self.overload_name and "." + self.overload_name)
        self.arguments = _arguments(arguments)
        self.returns = _arguments(returns[1:-1] if returns.startswith("(") else returns)
        self.is_mutable = any(each.is_write for each in self.arguments)
        self._text = f"{self.full_name}({arguments}) -> {returns}"
        self._positional = sum(not each.kwarg_only for each in self.arguments)

    def __repr__(self) -> str:
        return self._text

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A call as kernels get it: checked, with its defaults, and by position as far as the schema allows."""
        if len(args) > self._positional:
            raise self._refusal(f"takes {self._positional} positional argument(s) but {len(args)} was/were given")
        values, unused = [], dict(kwargs)
        for position, argument in enumerate(self.arguments):
            value = args[position] if position < len(args) else unused.pop(argument.name, argument.default_value)
            if value is _REQUIRED:
                raise self._refusal(f"is missing value for argument {argument.name!r}")
            try:
                values.append(_converted(argument.type, value))
            except TypeError:
                wanted = f"a value of type {argument.type!r} for argument {argument.name!r}"
                raise self._refusal(f"Expected {wanted} but instead found type {type(value).__name__!r}") from None
        if unused:
            raise self._refusal(f"got an unknown or repeated keyword argument {next(iter(unused))!r}")
        keywords = {each.name: value for each, value in zip(self.arguments, values) if each.kwarg_only}
        return tuple(values[: self._positional]), keywords

    def _refusal(self, reason: str) -> RuntimeError:
        return RuntimeError(f"{self.name}() {reason}. Declaration: {self}")


_TYPE_NAMES = {
    Tensor: "Tensor", int: "SymInt", float: "float", bool: "bool", str: "str", _dtypes.dtype: "ScalarType",
    _device.device: "Device",
}  # fmt: skip


def _type_name(annotation: Any) -> str:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        others = {*parts} - {type(None)}
        suffix = "?" * (len(others) < len(parts))
        if len(others) == 1:
            return _type_name(*others) + suffix
        if {int, float} <= others <= {int, float, bool, complex}:
            return "Scalar" + suffix
    if origin in (list, collections.abc.Sequence) and parts:
        return _type_name(parts[0]) + "[]"
    if annotation not in _TYPE_NAMES:
        raise ValueError(
            f"infer_schema: unsupported type {annotation}. An operator takes and returns tensors, numbers, strings, "
            "dtypes, devices, and lists or optional values of these."
        )
    return _TYPE_NAMES[annotation]


def _default_text(value: Any) -> str:
    if isinstance(value, _dtypes.dtype):
        return str(value).rpartition(".")[2]
    if isinstance(value, str | _device.device):
        return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"') + '"'
    if value is None or isinstance(value, int | float):
        return str(value)
    raise ValueError(f"infer_schema: unsupported default value {value!r}")


def infer_schema(
    prototype_function: Callable[..., Any], /, *, mutates_args: Iterable[str] | str, op_name: str | None = None
) -> str:
    """Return the schema of a function from its annotations. ``mutates_args`` names the arguments that it writes."""
    signature = inspect.signature(prototype_function)
    try:
        hints = typing.get_type_hints(prototype_function)
    except NameError as error:
        raise ValueError(f"infer_schema: unsupported type annotation: {error}") from None
    written = set() if mutates_args == "unknown" else set(mutates_args)
    if unknown := written - {*signature.parameters}:
        raise ValueError(f"infer_schema: mutates_args must list names of parameters, but has {sorted(unknown)}")
    if missing := [name for name in (*signature.parameters, "return") if name not in hints]:
        raise ValueError(f"infer_schema: {missing[0]} must have a type annotation, in {signature}")
    parts: list[str] = []
    for position, (name, parameter) in enumerate(signature.parameters.items()):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ValueError(f"infer_schema: positional-only and variadic parameters are not supported: {signature}")
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        kind = _type_name(hints[name])
        if name in written and not kind.startswith("Tensor"):
            raise ValueError(f"infer_schema: {name} is in mutates_args, but only tensors can be mutated")
        if name in written or mutates_args == "unknown":
            kind = kind.replace("Tensor", f"Tensor(a{position}!)")
        default = "" if parameter.default is _REQUIRED else "=" + _default_text(parameter.default)
        parts.append(f"{kind} {name}{default}")
    result = hints["return"]
    if result is type(None) or typing.get_origin(result) is tuple:
        returns = f"({', '.join(map(_type_name, typing.get_args(result)))})"
    else:
        returns = _type_name(result)
    return f"{op_name or ''}({', '.join(parts)}) -> {returns}"

"""Structures as JSON, in the form that PyTorch reads and writes."""

from __future__ import annotations

import enum
import json
import pkgutil
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._shapes import Size
from ._spec import LEAF, TreeSpec

DEFAULT_TREESPEC_SERIALIZATION_PROTOCOL = 1
NO_SERIALIZED_TYPE_NAME_FOUND = "NO_SERIALIZED_TYPE_NAME_FOUND"
Convert = Callable[[Any], Any] | None


class _SerializeNodeDef(NamedTuple):
    typ: Any
    serialized_type_name: str
    to_dumpable_context: Convert
    from_dumpable_context: Convert


SUPPORTED_SERIALIZED_TYPES: dict[Any, _SerializeNodeDef] = {}
SERIALIZED_TYPE_TO_PYTHON_TYPE: dict[str, Any] = {}


def name_type(cls: Any, name: str | None, dump_context: Convert = None, load_context: Convert = None) -> None:
    """Say how the nodes of a class are written."""
    name = name or NO_SERIALIZED_TYPE_NAME_FOUND
    SUPPORTED_SERIALIZED_TYPES[cls] = _SerializeNodeDef(cls, name, dump_context, load_context)
    SERIALIZED_TYPE_TO_PYTHON_TYPE[name] = cls


def _name_of(cls: Any) -> str:
    entry = SUPPORTED_SERIALIZED_TYPES.get(cls)
    if entry is None or entry.serialized_type_name == NO_SERIALIZED_TYPE_NAME_FOUND:
        raise NotImplementedError(f"treespec_dumps: {cls} must be registered with a serialized_type_name")
    return entry.serialized_type_name


def _type_named(name: str) -> Any:
    if name not in SERIALIZED_TYPE_TO_PYTHON_TYPE:
        raise NotImplementedError(f"treespec_loads: no class is registered with the serialized_type_name {name!r}")
    return SERIALIZED_TYPE_TO_PYTHON_TYPE[name]


def _dump_defaultdict(context: Any) -> dict[str, Any]:
    factory, keys = context
    where = {"default_factory_module": factory.__module__, "default_factory_name": factory.__qualname__}
    return where | {"dict_context": keys}


def _load_defaultdict(saved: dict[str, Any]) -> list[Any]:
    factory = pkgutil.resolve_name("{default_factory_module}:{default_factory_name}".format_map(saved))
    return [factory, saved["dict_context"]]


for _cls in (tuple, list, dict, OrderedDict, deque):
    name_type(_cls, f"{_cls.__module__}.{_cls.__name__}")
name_type(Size, "torch.Size")
name_type(namedtuple, "collections.namedtuple", _name_of, _type_named)
name_type(defaultdict, "collections.defaultdict", _dump_defaultdict, _load_defaultdict)


def _dump_enum(value: Any) -> dict[str, Any]:
    if not isinstance(value, enum.Enum):
        raise TypeError(f"treespec_dumps: JSON cannot hold {value!r}. Register its class with to_dumpable_context.")
    return {"__enum__": True, "fqn": f"{type(value).__module__}:{type(value).__qualname__}", "name": value.name}


def _load_enum(saved: dict[str, Any]) -> Any:
    return pkgutil.resolve_name(saved["fqn"])[saved["name"]] if "__enum__" in saved else saved


def _dumped(spec: TreeSpec) -> dict[str, Any]:
    name = context = None
    if not spec.is_leaf():
        name, dump = _name_of(spec.type), SUPPORTED_SERIALIZED_TYPES[spec.type].to_dumpable_context
        context = dump(spec.context) if dump else json.dumps(spec.context, default=_dump_enum)
    return {"type": name, "context": context, "children_spec": [_dumped(child) for child in spec.children()]}


def _loaded(saved: dict[str, Any]) -> TreeSpec:
    if saved["type"] is None:
        return LEAF
    cls, _, _, load = SUPPORTED_SERIALIZED_TYPES[_type_named(saved["type"])]
    context = load(saved["context"]) if load else json.loads(saved["context"], object_hook=_load_enum)
    return TreeSpec(cls, context, [_loaded(child) for child in saved["children_spec"]])


def _check_protocol(op: str, protocol: Any) -> None:
    if protocol != DEFAULT_TREESPEC_SERIALIZATION_PROTOCOL:
        raise ValueError(f"{op}: the only protocol is {DEFAULT_TREESPEC_SERIALIZATION_PROTOCOL}, got {protocol!r}")


def treespec_dumps(treespec: TreeSpec, protocol: int | None = None) -> str:
    """Return a structure as JSON."""
    if not isinstance(treespec, TreeSpec):
        raise TypeError(f"treespec_dumps: needs a TreeSpec, got {type(treespec).__name__}")
    protocol = DEFAULT_TREESPEC_SERIALIZATION_PROTOCOL if protocol is None else protocol
    _check_protocol("treespec_dumps", protocol)
    return json.dumps([protocol, _dumped(treespec)], default=_dump_enum)


def treespec_loads(serialized: str) -> TreeSpec:
    """Read what ``treespec_dumps`` wrote. It imports the modules that the text names, so trust the text."""
    protocol, saved = json.loads(serialized)
    _check_protocol("treespec_loads", protocol)
    return _loaded(saved)

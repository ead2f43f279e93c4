"""Teaching the walker new classes of container."""

from __future__ import annotations

import dataclasses
import warnings
from collections import namedtuple
from collections.abc import Callable
from typing import Any

from ..._core.nested import SUPPORTED_NODES, GetAttrKey, NodeDef, keyed_node
from . import _text

CONSTANT_NODES: set[type] = set()


def _private_register_pytree_node(
    cls: Any,
    flatten_fn: Callable[..., Any],
    unflatten_fn: Callable[..., Any],
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: _text.Convert = None,
    from_dumpable_context: _text.Convert = None,
    flatten_with_keys_fn: Callable[..., Any] | None = None,
) -> None:
    if (to_dumpable_context is None) != (from_dumpable_context is None):
        raise ValueError("register_pytree_node: needs both to_dumpable_context and from_dumpable_context, or neither")
    if cls in SUPPORTED_NODES:
        warnings.warn(f"register_pytree_node: {cls} is already registered, and this replaces that", stacklevel=2)
    _text.name_type(cls, serialized_type_name, to_dumpable_context, from_dumpable_context)
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)


def register_pytree_node(
    cls: Any,
    flatten_fn: Callable[..., Any],
    unflatten_fn: Callable[..., Any],
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: _text.Convert = None,
    from_dumpable_context: _text.Convert = None,
    flatten_with_keys_fn: Callable[..., Any] | None = None,
) -> None:
    """Make the instances of ``cls`` nodes, here and wherever tensorlite looks for tensors in nested values.

    Args:
        flatten_fn: Returns a node's children, and a context: whatever else rebuilds it.
        unflatten_fn: Makes a node of the children and the context.
        serialized_type_name: What ``treespec_dumps`` calls the class.
        to_dumpable_context: Turns a context into what JSON can hold, and ``from_dumpable_context`` turns it back.
        flatten_with_keys_fn: Like ``flatten_fn``, with a pair of a key and a child for each child.
    """
    if cls in SUPPORTED_NODES:
        raise ValueError(f"register_pytree_node: {cls} is already registered")
    _private_register_pytree_node(
        cls,
        flatten_fn,
        unflatten_fn,
        serialized_type_name=serialized_type_name,
        to_dumpable_context=to_dumpable_context,
        from_dumpable_context=from_dumpable_context,
        flatten_with_keys_fn=flatten_with_keys_fn,
    )


def _register_pytree_node(
    cls: Any, flatten_fn: Any, unflatten_fn: Any, to_str_fn: Any = None, maybe_from_str_fn: Any = None, **options: Any
) -> None:
    """The older spelling. As in PyTorch, the two functions for text are not used."""
    warnings.warn("_register_pytree_node is deprecated. Use register_pytree_node.", FutureWarning, stacklevel=2)
    _private_register_pytree_node(cls, flatten_fn, unflatten_fn, **options)


def _deregister_pytree_node(cls: Any) -> None:
    del SUPPORTED_NODES[cls]
    _text.SERIALIZED_TYPE_TO_PYTHON_TYPE.pop(_text.SUPPORTED_SERIALIZED_TYPES.pop(cls).serialized_type_name, None)
    CONSTANT_NODES.discard(cls)


def _register(node: NodeDef, name: str | None) -> None:
    cls, split, join, split_with_keys = node
    _private_register_pytree_node(cls, split, join, serialized_type_name=name, flatten_with_keys_fn=split_with_keys)


def _register_namedtuple(cls: Any, *, serialized_type_name: str) -> None:
    """Named tuples are nodes already. This gives one class a name for ``treespec_dumps``."""
    _register(SUPPORTED_NODES[namedtuple]._replace(type=cls), serialized_type_name)


def register_dataclass(
    cls: Any,
    *,
    field_names: list[str] | None = None,
    drop_field_names: list[str] | None = None,
    serialized_type_name: str | None = None,
) -> None:
    """Make a dataclass a node, whose children are its fields that are not None. Other classes need ``field_names``."""
    if dataclasses.is_dataclass(cls):
        declared = [field.name for field in dataclasses.fields(cls) if field.init]
        if field_names is None:
            field_names = declared
        elif set(field_names) != set(declared) - set(drop_field_names or ()):
            raise ValueError(f"register_dataclass: field_names and drop_field_names must divide up {declared}")
    if field_names is None:
        raise ValueError(f"register_dataclass: {cls} is no dataclass, so it needs field_names")
    names = list(field_names)

    def filled(node: Any) -> list[str]:
        return [name for name in names if getattr(node, name) is not None]

    def split(node: Any) -> tuple[list[Any], Any]:
        present = filled(node)
        return [getattr(node, name) for name in present], [present, [name for name in names if name not in present]]

    def join(values: Any, context: Any) -> Any:
        return cls(**dict.fromkeys(context[1]) | dict(zip(context[0], values)))

    _register(keyed_node(cls, split, join, lambda node: map(GetAttrKey, filled(node))), serialized_type_name)


@dataclasses.dataclass(frozen=True)
class ConstantNode:
    """The context of a constant, which is the constant itself."""

    value: Any


def register_constant(cls: Any) -> None:
    """Make the instances of ``cls`` part of a tree's structure: nodes with no leaves."""
    if cls.__eq__ is object.__eq__ or cls.__hash__ is None:
        raise TypeError(f"register_constant: {cls} must define __eq__ and __hash__")
    _register(keyed_node(cls, lambda x: ([], ConstantNode(x)), lambda _, held: held.value, lambda x: ()), None)
    CONSTANT_NODES.add(cls)


def is_constant_class(cls: Any) -> bool:
    """Return whether ``register_constant`` was called for ``cls``."""
    return isinstance(cls, type) and cls in CONSTANT_NODES

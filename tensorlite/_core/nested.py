"""The one walker over nested values. ``utils._pytree`` offers it under PyTorch's names.

A *tree* is either a *node*, which is a container with a ``NodeDef`` that takes it apart and puts it together, or a
*leaf*, which is anything else. What a node needs besides its children to be rebuilt, such as a dict's keys, is its
*context*.
"""

from __future__ import annotations

import copy
import dataclasses
from collections import OrderedDict, UserDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from .._shapes import Size
from .tensor import Tensor

IsLeaf = Callable[[Any], bool] | None


class _Key:
    """One step from a node to a child."""

    __slots__ = ("_step",)

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and other._step == self._step

    def __hash__(self) -> int:
        return hash(self._step)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.__match_args__[0]}={self._step!r})"

    def __str__(self) -> str:
        return f"[{self._step!r}]"

    def get(self, parent: Any) -> Any:
        """Return the child of ``parent`` that this key names."""
        return parent[self._step]

    _step: Any
    __match_args__: tuple[str]


class SequenceKey(_Key):
    """A child's position."""

    __slots__, __match_args__ = (), ("idx",)
    idx = property(lambda self: self._step)

    def __init__(self, idx: int) -> None:
        self._step = idx


class MappingKey(_Key):
    """A child's key."""

    __slots__, __match_args__ = (), ("key",)
    key = property(lambda self: self._step)

    def __init__(self, key: Any) -> None:
        self._step = key


class GetAttrKey(_Key):
    """The name of the attribute that holds a child."""

    __slots__, __match_args__ = (), ("name",)
    name = property(lambda self: self._step)

    def __init__(self, name: str) -> None:
        self._step = name

    def __str__(self) -> str:
        return f".{self._step}"

    def get(self, parent: Any) -> Any:
        return getattr(parent, self._step)


class NodeDef(NamedTuple):
    """How to walk one class of container."""

    type: Any
    flatten_fn: Callable[[Any], tuple[Any, Any]]  # from a node to its children and its context
    unflatten_fn: Callable[[Any, Any], Any]  # and back
    flatten_with_keys_fn: Callable[[Any], tuple[Any, Any]] | None  # like the first, with (key, child) pairs


def keyed_node(
    cls: Any, split: Callable[[Any], Any], join: Callable[[Any, Any], Any], keys: Callable[[Any], Iterable[Any]]
) -> NodeDef:
    """A ``NodeDef`` whose children's keys are ``keys(node)``."""

    def split_with_keys(node: Any) -> tuple[Any, Any]:
        children, context = split(node)
        return list(zip(keys(node), children)), context

    return NodeDef(cls, split, join, split_with_keys)


def _sequence(cls: Any, context: Callable[[Any], Any], join: Callable[[Any, Any], Any]) -> NodeDef:
    return keyed_node(cls, lambda node: (list(node), context(node)), join, lambda x: map(SequenceKey, range(len(x))))


def _mapping(cls: Any, context: Callable[[Any], Any], join: Callable[[Any, Any], Any]) -> NodeDef:
    return keyed_node(cls, lambda node: (list(node.values()), context(node)), join, lambda x: map(MappingKey, x))


def _size_or_tuple(items: Iterable[Any], context: None) -> tuple[Any, ...]:
    items = tuple(items)
    return Size(items) if all(type(each) is int for each in items) else items


def _refilled(values: Iterable[Any], original: Any) -> Any:
    result: Any = copy.copy(original) if isinstance(original, dict | UserDict) else {}
    result.update(dict(zip(original, values)))
    return result


_BUILT_IN = (
    _sequence(tuple, lambda node: None, lambda items, _: tuple(items)),
    _sequence(list, lambda node: None, lambda items, _: list(items)),
    _sequence(Size, lambda node: None, _size_or_tuple),
    _sequence(deque, lambda node: node.maxlen, deque),
    _mapping(dict, list, lambda values, keys: dict(zip(keys, values))),
    _mapping(OrderedDict, list, lambda values, keys: OrderedDict(zip(keys, values))),
    _mapping(
        defaultdict,
        lambda node: [node.default_factory, list(node)],
        lambda values, context: defaultdict(context[0], zip(context[1], values)),
    ),
    keyed_node(  # the function namedtuple stands for every class that it makes
        namedtuple, lambda x: (list(x), type(x)), lambda items, cls: cls(*items), lambda x: map(GetAttrKey, x._fields)
    ),
)
SUPPORTED_NODES: dict[Any, NodeDef] = {each.type: each for each in _BUILT_IN}

_OTHER_SEQUENCE = _sequence(None, type, lambda items, cls: cls(*items) if hasattr(cls, "_fields") else cls(items))
_OTHER_MAPPING = _mapping(None, lambda node: node, _refilled)


def is_namedtuple_class(cls: Any) -> bool:
    """Return whether ``cls`` was made by ``namedtuple``, or derives from such a class."""
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_make")


def node_type(tree: Any) -> Any:
    """What ``tree`` is looked up by in ``SUPPORTED_NODES``."""
    return namedtuple if isinstance(tree, tuple) and is_namedtuple_class(type(tree)) else type(tree)


def registered_node(tree: Any, is_leaf: IsLeaf = None) -> NodeDef | None:
    """How to walk ``tree``, or None for a leaf. As in PyTorch, a subclass of a registered class is a leaf."""
    return None if is_leaf is not None and is_leaf(tree) else SUPPORTED_NODES.get(node_type(tree))


def _any_node(tree: Any) -> NodeDef | None:
    """Like ``registered_node``, but every tuple, list and mapping is a node, so that no tensor in one is missed."""
    node = SUPPORTED_NODES.get(type(tree))
    if node is not None or isinstance(tree, Tensor):
        return node
    return _OTHER_SEQUENCE if isinstance(tree, tuple | list) else _OTHER_MAPPING if isinstance(tree, Mapping) else None


def walk(tree: Any, node_of: Callable[[Any], NodeDef | None]) -> Iterator[Any]:
    """The leaves, from left to right."""
    node = node_of(tree)
    if node is None:
        yield tree
    else:
        for child in node.flatten_fn(tree)[0]:
            yield from walk(child, node_of)


def walk_with_keys(
    tree: Any, node_of: Callable[[Any], NodeDef | None], path: tuple[Any, ...] = ()
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The leaves, each with the keys that lead to it. Where a class gave no keys, they are positions."""
    node = node_of(tree)
    if node is None:
        yield path, tree
        return
    if node.flatten_with_keys_fn is None:
        children = [(SequenceKey(at), child) for at, child in enumerate(node.flatten_fn(tree)[0])]
    else:
        children = node.flatten_with_keys_fn(tree)[0]
    for key, child in children:
        yield from walk_with_keys(child, node_of, (*path, key))


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Everything that is not a container, with the subscripts that lead to it."""
    return ((path + "".join(map(str, keys)), leaf) for keys, leaf in walk_with_keys(value, _any_node))


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors among the leaves, and in the fields of dataclasses."""
    if isinstance(value, Tensor):
        return [value]
    if type(value) not in SUPPORTED_NODES and dataclasses.is_dataclass(value):
        children = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    else:
        node = _any_node(value)
        children = [] if node is None else node.flatten_fn(value)[0]
    return [x for child in children for x in tensors_in(child)]


def mapped(function: Callable[[Any], Any], value: Any, is_leaf: IsLeaf = None) -> Any:
    """The same nesting, with ``function`` applied to each leaf in the order of ``leaves``."""
    node = _any_node(value)
    if node is None or (is_leaf is not None and is_leaf(value)):
        return function(value)
    children, context = node.flatten_fn(value)
    return node.unflatten_fn([mapped(function, child, is_leaf) for child in children], context)

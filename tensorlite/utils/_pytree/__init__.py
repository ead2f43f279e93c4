"""Trees of tuples, lists, dicts and registered classes, as in ``torch.utils._pytree``.

Every function takes ``is_leaf``, which may say that a container is to be left whole.
"""

from __future__ import annotations

import functools
import types
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from ..._core import nested
from ..._core.nested import SUPPORTED_NODES, GetAttrKey, IsLeaf, MappingKey, NodeDef, SequenceKey, is_namedtuple_class
from ._registering import (
    CONSTANT_NODES,
    ConstantNode,
    _deregister_pytree_node,
    _private_register_pytree_node,
    _register_namedtuple,
    _register_pytree_node,
    is_constant_class,
    register_constant,
    register_dataclass,
    register_pytree_node,
)
from ._spec import (
    STANDARD_DICT_TYPES,
    LeafSpec,
    TreeSpec,
    flattened_into,
    treespec_dict,
    treespec_leaf,
    treespec_pprint,
    treespec_tuple,
)
from ._text import (
    DEFAULT_TREESPEC_SERIALIZATION_PROTOCOL,
    NO_SERIALIZED_TYPE_NAME_FOUND,
    SERIALIZED_TYPE_TO_PYTHON_TYPE,
    SUPPORTED_SERIALIZED_TYPES,
    treespec_dumps,
    treespec_loads,
)


class KeyEntry(Protocol):
    """One step of a key path, such as a ``MappingKey``."""

    def get(self, parent: Any) -> Any:
        """Return the child of ``parent`` that this key names."""


PyTree = Any
Context = Any
DumpableContext = Any
KeyPath = tuple[KeyEntry, ...]
PyTreeSpec = TreeSpec
FlattenFn = FlattenFunc = FlattenWithKeysFn = FlattenWithKeysFunc = Callable[[Any], tuple[list[Any], Any]]
UnflattenFn = UnflattenFunc = Callable[[Iterable[Any], Any], Any]
ToDumpableContextFn = FromDumpableContextFn = Callable[[Any], Any]
BUILTIN_TYPES = frozenset({tuple, list, dict, namedtuple, OrderedDict, defaultdict, deque})


def tree_is_leaf(tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    """Return whether ``tree`` is a leaf."""
    return nested.registered_node(tree, is_leaf) is None


def tree_iter(tree: PyTree, is_leaf: IsLeaf = None) -> Iterator[Any]:
    """Yield the leaves."""
    return nested.walk(tree, functools.partial(nested.registered_node, is_leaf=is_leaf))


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    """Return the leaves."""
    return list(tree_iter(tree, is_leaf))


def arg_tree_leaves(*args: PyTree, **kwargs: PyTree) -> list[Any]:
    """Return the leaves of all arguments."""
    return tree_leaves((args, kwargs))


def tree_flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """Return the leaves, and the structure that ``tree_unflatten`` puts them back into."""
    leaves: list[Any] = []
    return leaves, flattened_into(leaves, tree, is_leaf)


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> TreeSpec:
    """Return the structure."""
    return flattened_into([], tree, is_leaf)


def tree_unflatten(leaves: Any, treespec: Any) -> PyTree:
    """Return the tree with these leaves and this structure, which may come in either order."""
    if isinstance(treespec, TreeSpec):
        return treespec.unflatten(leaves)
    if isinstance(leaves, TreeSpec):
        return leaves.unflatten(treespec)
    raise TypeError(f"tree_unflatten: needs a TreeSpec, got {type(treespec).__name__}")


def _called(func: Callable[..., Any], tree: PyTree, rests: Any, is_leaf: IsLeaf) -> tuple[list[Any], TreeSpec]:
    leaves, spec = tree_flatten(tree, is_leaf)
    return [func(*row) for row in zip(leaves, *[spec.flatten_up_to(rest) for rest in rests])], spec


def tree_map(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """Return a tree of ``func(leaf, *others)``, where the others stand at the leaf's place in ``rests``."""
    return tree_unflatten(*_called(func, tree, rests, is_leaf))


def tree_map_(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """Like ``tree_map``, for the calls' effects alone. It returns ``tree``."""
    _called(func, tree, rests, is_leaf)
    return tree


def map_only(wanted: Any, /) -> Callable[[Callable[[Any], Any]], Callable[[Any], Any]]:
    """Return a decorator whose function acts only on the given types, or on what a predicate accepts."""
    is_type = isinstance(wanted, type | tuple | types.UnionType)
    if not is_type and not callable(wanted):
        raise TypeError(f"map_only: needs types or a function, got {wanted!r}")
    accepts = (lambda x: isinstance(x, wanted)) if is_type else wanted
    return lambda func: functools.wraps(func)(lambda x: func(x) if accepts(x) else x)


def tree_map_only(wanted: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """Like ``tree_map``, for the leaves of the given types, or those that a predicate accepts."""
    return tree_map(map_only(wanted)(func), tree, is_leaf=is_leaf)


def tree_map_only_(wanted: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """Like ``tree_map_only``, for the calls' effects alone. It returns ``tree``."""
    return tree_map_(map_only(wanted)(func), tree, is_leaf=is_leaf)


def tree_all(pred: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    """Return whether ``pred`` holds for every leaf."""
    return all(map(pred, tree_iter(tree, is_leaf)))


def tree_any(pred: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    """Return whether ``pred`` holds for some leaf."""
    return any(map(pred, tree_iter(tree, is_leaf)))


def tree_all_only(wanted: Any, /, pred: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    """Like ``tree_all``, among the leaves of the given types."""
    return tree_all(lambda x: not isinstance(x, wanted) or pred(x), tree, is_leaf)


def tree_any_only(wanted: Any, /, pred: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    """Like ``tree_any``, among the leaves of the given types."""
    return tree_any(lambda x: isinstance(x, wanted) and pred(x), tree, is_leaf)


def tree_leaves_with_path(tree: PyTree, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, Any]]:
    """Return each leaf with the keys that lead to it."""

    def node_with_keys(value: Any) -> NodeDef | None:
        node = nested.registered_node(value, is_leaf)
        if node is not None and node.flatten_with_keys_fn is None:
            raise ValueError(f"{node.type} has no key paths, since it was registered with no flatten_with_keys_fn")
        return node

    return list(nested.walk_with_keys(tree, node_with_keys))


def tree_flatten_with_path(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[tuple[KeyPath, Any]], TreeSpec]:
    """Return ``tree_leaves_with_path`` and the structure."""
    return tree_leaves_with_path(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_map_with_path(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """Like ``tree_map``, with each leaf's keys as a first argument."""
    paths = (path for path, _ in tree_leaves_with_path(tree, is_leaf))
    return tree_map(lambda *row: func(next(paths), *row), tree, *rests, is_leaf=is_leaf)


def keystr(kp: KeyPath) -> str:
    """Return keys as Python would spell them, such as ``['a'][0].b``."""
    return "".join(map(str, kp))


def key_get(obj: Any, kp: KeyPath) -> Any:
    """Return the part of ``obj`` that the keys lead to."""
    return functools.reduce(lambda parent, key: key.get(parent), kp, obj)


def _broadcast_to_and_flatten(tree: PyTree, treespec: TreeSpec, is_leaf: IsLeaf = None) -> list[Any] | None:
    """For each leaf of ``treespec``, the leaf of ``tree`` at or above its place. None if ``tree`` does not fit."""
    leaves, spec = tree_flatten(tree, is_leaf)
    try:
        parts = spec.flatten_up_to(treespec.unflatten([0] * treespec.num_leaves))
    except ValueError:
        return None
    return [leaf for leaf, part in zip(leaves, parts) for _ in tree_iter(part, is_leaf)]


def is_namedtuple_instance(obj: Any) -> bool:
    """Return whether ``obj`` is a named tuple."""
    return is_namedtuple_class(type(obj))


def is_namedtuple(obj: Any) -> bool:
    """Return whether ``obj`` is a named tuple, or the class of one."""
    return is_namedtuple_class(obj) or is_namedtuple_instance(obj)


def is_structseq_class(cls: Any) -> bool:
    """Return whether ``cls`` is a class of named tuple that is written in C, such as ``os.stat_result``."""
    return isinstance(cls, type) and cls.__bases__ == (tuple,) and hasattr(cls, "n_sequence_fields")


def is_structseq_instance(obj: Any) -> bool:
    """Return whether ``is_structseq_class`` holds for the class of ``obj``."""
    return is_structseq_class(type(obj))


def is_structseq(obj: Any) -> bool:
    """Return whether ``is_structseq_class`` holds for ``obj`` or for its class."""
    return is_structseq_class(obj) or is_structseq_instance(obj)


# Older and private names that libraries use.
_get_node_type, _is_leaf, _is_namedtuple_instance = nested.node_type, tree_is_leaf, is_namedtuple_instance
pytree_to_str, str_to_pytree, _LEAF_SPEC = treespec_dumps, treespec_loads, treespec_leaf()
_, _tuple_flatten, _tuple_unflatten, _tuple_flatten_with_keys = SUPPORTED_NODES[tuple]
_, _list_flatten, _list_unflatten, _list_flatten_with_keys = SUPPORTED_NODES[list]
_, _dict_flatten, _dict_unflatten, _dict_flatten_with_keys = SUPPORTED_NODES[dict]
_, _namedtuple_flatten, _namedtuple_unflatten, _namedtuple_flatten_with_keys = SUPPORTED_NODES[namedtuple]
_, _ordereddict_flatten, _ordereddict_unflatten, _ordereddict_flatten_with_keys = SUPPORTED_NODES[OrderedDict]
_odict_flatten, _odict_unflatten = _ordereddict_flatten, _ordereddict_unflatten

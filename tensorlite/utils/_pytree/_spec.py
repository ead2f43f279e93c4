"""A tree's structure, apart from its leaves."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

from ..._core.nested import SUPPORTED_NODES, IsLeaf, node_type, registered_node

STANDARD_DICT_TYPES = frozenset({dict, OrderedDict, defaultdict})


class TreeSpec:
    """The class and context of a tree's root, and the specs of its children."""

    __slots__ = ("type", "_context", "_children", "num_nodes", "num_leaves", "num_children")

    def __init__(self, type: Any, context: Any, children_specs: list[TreeSpec]) -> None:
        self.type, self._context, self._children = type, context, children_specs
        self.num_children: int = len(children_specs)
        self.num_nodes: int = 1 + sum(child.num_nodes for child in children_specs)
        self.num_leaves: int = 1 if type is None else sum(child.num_leaves for child in children_specs)

    @property
    def context(self) -> Any:
        """What rebuilds the root besides its children, such as a dict's keys."""
        return self._context

    def children(self) -> list[TreeSpec]:
        """Return the specs of the root's children."""
        return list(self._children)

    children_specs = property(children)

    def child(self, index: int) -> TreeSpec:
        """Return the spec of one child."""
        return self._children[index]

    def is_leaf(self) -> bool:
        """Return whether the whole tree is one leaf."""
        return self.type is None

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """Return the tree of this structure that holds ``leaves``."""
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise ValueError(f"unflatten: got {len(leaves)} leaves for a structure with {self.num_leaves}: {self}")
        return self._built_from(iter(leaves))

    def _built_from(self, leaves: Iterator[Any]) -> Any:
        if self.type is None:
            return next(leaves)
        children = [child._built_from(leaves) for child in self._children]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self._context)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """Return the parts of ``tree`` that stand where this structure has its leaves."""
        if self.type is None:
            return [tree]
        pairs = zip(self._children, self._children_of(tree))
        return [part for spec, child in pairs for part in spec.flatten_up_to(child)]

    def _children_of(self, node: Any) -> list[Any]:
        """The children of a node that must match the root. Dicts match in any order, and deques of any limit."""
        kind = node_type(node)
        if kind in STANDARD_DICT_TYPES and self.type in STANDARD_DICT_TYPES:
            keys = self._context[1] if self.type is defaultdict else self._context
            if set(keys) != set(node):
                raise ValueError(f"the trees do not match: one has the keys {keys}, and another {list(node)}")
            return [node[key] for key in keys]
        if kind is not self.type:
            raise ValueError(f"the trees do not match: one has a {self.type.__name__}, and another a {kind.__name__}")
        children, context = SUPPORTED_NODES[kind].flatten_fn(node)
        if len(children) != self.num_children:
            raise ValueError(
                f"the trees do not match: a {kind.__name__} has {self.num_children} items, and another {len(children)}"
            )
        if kind is not deque and context != self._context:
            raise ValueError(f"the trees do not match: a {kind.__name__} has {self._context}, and another {context}")
        return children

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TreeSpec):
            return NotImplemented
        return (self.type, self._context, self._children) == (other.type, other._context, other._children)

    def __hash__(self) -> int:
        return hash((self.type, *self._children))  # a context need not be hashable

    def __repr__(self, indent: int = 0) -> str:
        if self.type is None:
            return "*"
        children = (",\n" + " " * (indent + 2)).join(child.__repr__(indent + 2) for child in self._children)
        return f"TreeSpec({self.type.__name__}, {self._context}, [{children}])"


class LeafSpec(TreeSpec):
    """The structure of a tree that is one leaf."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(None, None, [])


LEAF = LeafSpec()


def flattened_into(leaves: list[Any], tree: Any, is_leaf: IsLeaf) -> TreeSpec:
    node = registered_node(tree, is_leaf)
    if node is None:
        leaves.append(tree)
        return LEAF
    children, context = node.flatten_fn(tree)
    return TreeSpec(node.type, context, [flattened_into(leaves, child, is_leaf) for child in children])


def treespec_leaf() -> TreeSpec:
    """Return the structure of one leaf."""
    return LEAF


def treespec_tuple(iterable: Iterable[TreeSpec] = (), /) -> TreeSpec:
    """Return the structure of a tuple of trees."""
    return TreeSpec(tuple, None, _only_specs("treespec_tuple", iterable))


def treespec_dict(mapping: Any = (), /, **kwargs: TreeSpec) -> TreeSpec:
    """Return the structure of a dict of trees."""
    specs = dict(mapping, **kwargs)
    return TreeSpec(dict, list(specs), _only_specs("treespec_dict", specs.values()))


def _only_specs(op: str, given: Iterable[Any]) -> list[TreeSpec]:
    specs = list(given)
    if not all(isinstance(each, TreeSpec) for each in specs):
        raise ValueError(f"{op}: needs TreeSpecs, got {specs}")
    return specs


class _Star:
    def __repr__(self) -> str:
        return "*"


def treespec_pprint(treespec: TreeSpec) -> str:
    """Return the text of a tree of this structure, with a star for each leaf."""
    return repr(treespec.unflatten([_Star()] * treespec.num_leaves))

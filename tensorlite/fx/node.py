"""One step of a graph."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from .._core.nested import is_namedtuple_class
from ._names import qualified_name
from .immutable_collections import immutable_dict, immutable_list

if TYPE_CHECKING:
    from .graph import Graph

__all__ = ["Argument", "Node", "Target", "has_side_effect", "map_aggregate", "map_arg"]

Target = Callable[..., Any] | str
Argument = Any
F = TypeVar("F", bound=Callable[..., Any])

KINDS = ("placeholder", "get_attr", "call_function", "call_method", "call_module", "output", "root")
_side_effectful_functions: set[Any] = {operator.setitem}
_CHECKS = ("torch._assert", "torch._assert_async")
_SAMPLERS = "rand randn randint randperm rand_like randn_like randint_like normal poisson bernoulli multinomial"
_DRAWS = tuple("torch." + name for name in _SAMPLERS.split())


def has_side_effect(fn: F) -> F:
    """Mark a function whose calls ``eliminate_dead_code`` must keep."""
    _side_effectful_functions.add(fn)
    return fn


def map_aggregate(a: Argument, fn: Callable[[Any], Any]) -> Argument:
    """Apply ``fn`` to everything in nested tuples, lists, dicts and slices."""
    if isinstance(a, tuple):
        items = [map_aggregate(each, fn) for each in a]
        return type(a)(*items) if is_namedtuple_class(type(a)) else tuple(items)
    if isinstance(a, list):
        return immutable_list(map_aggregate(each, fn) for each in a)
    if isinstance(a, dict):
        return immutable_dict((key, map_aggregate(each, fn)) for key, each in a.items())
    if isinstance(a, slice):
        return slice(*map_aggregate((a.start, a.stop, a.step), fn))
    return fn(a)


def map_arg(a: Argument, fn: Callable[[Node], Any]) -> Argument:
    """Apply ``fn`` to the nodes in nested tuples, lists, dicts and slices."""
    return map_aggregate(a, lambda each: fn(each) if isinstance(each, Node) else each)


class Node:
    """An input, an attribute, a call or the output, as ``op`` says. A graph's methods make them.

    ``target`` is the function, or the name of the input, attribute, method or submodule. ``args`` and ``kwargs`` hold
    constants and earlier nodes, and ``users`` has the nodes that hold this one.
    """

    def __init__(
        self, graph: Graph, name: str, op: str, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any],
        return_type: Any = None,
    ) -> None:  # fmt: skip
        if op not in KINDS:
            raise ValueError(f"Node: op must be one of {', '.join(KINDS)}, got {op!r}")
        if not (callable(target) if op == "call_function" else isinstance(target, str)):
            wanted = "a function" if op == "call_function" else "a string"
            raise ValueError(f"Node: the target of {op} must be {wanted}, got {target!r}")
        self.graph, self.name, self.op, self.target, self.type = graph, name, op, target, return_type
        self.users: dict[Node, None] = {}
        self.meta: dict[str, Any] = {}
        self.stack_trace: str | None = None
        self._input_nodes: dict[Node, None] = {}
        self.prev: Node = self  # the nodes of a graph make a ring, with its root
        self.next: Node = self
        self._erased = False
        self._set_arguments(args, kwargs)

    def _set_arguments(self, args: Any, kwargs: Any) -> None:
        for node in self._input_nodes:
            del node.users[self]
        self._input_nodes = {}

        def use(node: Node) -> Node:
            self._input_nodes[node] = node.users[self] = None
            return node

        self._args, self._kwargs = map_arg((tuple(args), kwargs), use)

    @property
    def args(self) -> tuple[Any, ...]:
        return self._args

    @args.setter
    def args(self, args: tuple[Any, ...]) -> None:
        self._set_arguments(args, self._kwargs)

    @property
    def kwargs(self) -> dict[str, Any]:
        return self._kwargs

    @kwargs.setter
    def kwargs(self, kwargs: dict[str, Any]) -> None:
        self._set_arguments(self._args, kwargs)

    @property
    def all_input_nodes(self) -> list[Node]:
        return list(self._input_nodes)

    def update_arg(self, idx: int, arg: Argument) -> None:
        args = list(self._args)
        args[idx] = arg
        self.args = tuple(args)

    def insert_arg(self, idx: int, arg: Argument) -> None:
        self.args = (*self._args[:idx], arg, *self._args[idx:])

    def update_kwarg(self, key: str, arg: Argument) -> None:
        self.kwargs = {**self._kwargs, key: arg}

    def prepend(self, x: Node) -> None:
        """Move ``x`` to just before this node."""
        if x.graph is not self.graph:
            raise AssertionError(f"prepend: {x} belongs to another graph")
        if x is not self:
            x._unlink()
            x.prev, x.next = self.prev, self
            self.prev.next = self.prev = x

    def append(self, x: Node) -> None:
        """Move ``x`` to just after this node."""
        self.next.prepend(x)

    def _unlink(self) -> None:
        """The node still leads to its neighbours, so a loop that is at it can go on."""
        self.prev.next, self.next.prev = self.next, self.prev

    def replace_input_with(self, old_input: Node, new_input: Node) -> None:
        self._set_arguments(*map_arg((self._args, self._kwargs), lambda x: new_input if x is old_input else x))

    def replace_all_uses_with(
        self, replace_with: Node, delete_user_cb: Callable[[Node], bool] | None = None, *, propagate_meta: bool = False
    ) -> list[Node]:
        """Make the users that ``delete_user_cb`` accepts, by default all, use another node. Return those users."""
        if propagate_meta:
            replace_with.meta.update(self.meta)
        changed = list(filter(delete_user_cb, self.users))
        for user in changed:
            user.replace_input_with(self, replace_with)
        return changed

    def is_impure(self, impure_random: bool = True) -> bool:
        """Whether the node stays though nothing uses it. As in PyTorch, an in-place method is no reason to."""
        if self.op == "call_module":
            owner = self.graph.owning_module
            return owner is not None and getattr(owner.get_submodule(self.target), "_is_impure", False)
        if self.op == "call_function":
            is_listed = qualified_name(self.target) in (*_CHECKS, *(_DRAWS if impure_random else ()))
            writes = getattr(getattr(self.target, "_schema", None), "is_mutable", False)
            return is_listed or writes or self.target in _side_effectful_functions
        return self.op in ("placeholder", "output")

    def format_node(self) -> str:
        """Return the node as one line of ``print(graph)``."""
        if self.op == "output":
            return f"return {self.args[0]}"
        target = self.target if isinstance(self.target, str) else qualified_name(self.target)
        text = f"%{self.name} : [num_users={len(self.users)}] = {self.op}[target={target}]"
        args, kwargs = map_arg((self.args, self.kwargs), lambda node: _Text(f"%{node.name}"))
        if self.op in ("placeholder", "get_attr"):
            return f"{text}(default={args[0]})" if args else text
        return f"{text}(args = {args}, kwargs = {{{', '.join(f'{key}: {x}' for key, x in kwargs.items())}}})"

    def __repr__(self) -> str:
        return self.name


class _Text(str):
    def __repr__(self) -> str:
        return str(self)

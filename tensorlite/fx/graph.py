"""A program as a list of nodes."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any

from .. import _tables
from ._code import PythonCode, python_code
from ._names import Namespace, name_for
from .node import Argument, Node, Target, map_aggregate, map_arg

__all__ = ["Graph", "PythonCode"]

Args = tuple[Any, ...] | None
Kwargs = dict[str, Any] | None


class _Nodes:
    """A live view of a graph's nodes. They may be added and erased during a loop over it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def _walk(self, step: Callable[[Node], Node]) -> Iterator[Node]:
        node = self.graph._root
        while (node := step(node)) is not self.graph._root:
            if not node._erased:
                yield node

    def __iter__(self) -> Iterator[Node]:
        return self._walk(operator.attrgetter("next"))

    def __reversed__(self) -> Iterator[Node]:
        return self._walk(operator.attrgetter("prev"))

    def __len__(self) -> int:
        return self.graph._len


class _InsertPoint:
    """Moves the place for new nodes at once. As a ``with`` block, it moves it back at the end."""

    def __init__(self, graph: Graph, insert: Callable[[Node], None]) -> None:
        self.graph, self.outer, graph._insert = graph, graph._insert, insert

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        self.graph._insert = self.outer


@dataclasses.dataclass
class _Position:
    """Stands for a node in a pickle."""

    at: int


class Graph:
    """Nodes in the order in which they run. ``GraphModule`` runs them."""

    def __init__(self, owning_module: Any = None, tracer_cls: Any = None, tracer_extras: Any = None) -> None:
        self.owning_module, self._tracer_cls, self._tracer_extras = owning_module, tracer_cls, tracer_extras
        self._root = Node(self, "", "root", "", (), {})
        self._insert: Callable[[Node], None] = self._root.prepend
        self._len, self._namespace = 0, Namespace()

    @property
    def nodes(self) -> _Nodes:
        return _Nodes(self)

    def find_nodes(self, *, op: str, target: Target | None = None, sort: bool = True) -> list[Node]:
        """Return the nodes of one kind, and of one target if that is given. They are in order whatever ``sort`` is."""
        return [node for node in self.nodes if node.op == op and target in (None, node.target)]

    def output_node(self) -> Node:
        return self.find_nodes(op="output")[-1]

    # Adding nodes

    def create_node(
        self, op: str, target: Target, args: Args = None, kwargs: Kwargs = None, name: str | None = None,
        type_expr: Any = None,
    ) -> Node:  # fmt: skip
        """Add a node at the place for new ones, which is at first the end."""
        name = self._namespace.create_name(name_for(target) if name is None else name)
        node = Node(self, name, op, target, args or (), kwargs or {}, type_expr)
        self._insert(node)
        self._len += 1
        return node

    def placeholder(self, name: str, type_expr: Any = None, default_value: Any = inspect.Signature.empty) -> Node:
        """Add an input."""
        args = () if default_value is inspect.Signature.empty else (default_value,)
        return self.create_node("placeholder", name, args, type_expr=type_expr)

    def get_attr(self, qualified_name: str, type_expr: Any = None) -> Node:
        """Add the reading of the module's attribute at a dotted path."""
        return self.create_node("get_attr", qualified_name, type_expr=type_expr)

    def call_module(self, module_name: str, args: Args = None, kwargs: Kwargs = None, type_expr: Any = None) -> Node:
        """Add a call of the submodule at a dotted path."""
        return self.create_node("call_module", module_name, args, kwargs, type_expr=type_expr)

    def call_method(self, method_name: str, args: Args = None, kwargs: Kwargs = None, type_expr: Any = None) -> Node:
        """Add a call of a method of ``args[0]``."""
        return self.create_node("call_method", method_name, args, kwargs, type_expr=type_expr)

    def call_function(
        self, the_function: Callable[..., Any], args: Args = None, kwargs: Kwargs = None, type_expr: Any = None,
        name: str | None = None,
    ) -> Node:  # fmt: skip
        """Add a call of a function."""
        return self.create_node("call_function", the_function, args, kwargs, name, type_expr)

    def output(self, result: Argument, type_expr: Any = None) -> Node:
        """Add the return of ``result``."""
        return self.create_node("output", "output", (result,), type_expr=type_expr)

    def inserting_before(self, n: Node | None = None) -> _InsertPoint:
        """Put new nodes just before ``n``, or with None at the start."""
        return self.inserting_after(self._root) if n is None else _InsertPoint(self, n.prepend)

    def inserting_after(self, n: Node | None = None) -> _InsertPoint:
        """Put each new node just after ``n``, or with None at the end."""
        return self.inserting_before(self._root) if n is None else _InsertPoint(self, n.append)

    def node_copy(self, node: Node, arg_transform: Callable[[Node], Argument] = lambda x: x) -> Node:
        """Add a copy of a node. ``arg_transform`` gives what it uses here in the place of each node."""
        args, kwargs = map_arg((node.args, node.kwargs), arg_transform)
        copied = self.create_node(node.op, node.target, args, kwargs, node.name, node.type)
        copied.meta = copy.copy(node.meta)
        return copied

    def graph_copy(self, g: Graph, val_map: dict[Node, Node], return_output_node: bool = False) -> Argument:
        """Copy the nodes of ``g`` that are not in ``val_map``, and note them there. Return what ``g`` would."""
        for node in g.nodes:
            if node.op == "output":
                result = map_arg(node.args[0], val_map.__getitem__)
                return (result, node) if return_output_node else result
            if node not in val_map:
                val_map[node] = self.node_copy(node, val_map.__getitem__)
        return None

    # Removing and checking

    def erase_node(self, to_erase: Node) -> None:
        """Remove a node that nothing uses."""
        if to_erase.users:
            raise RuntimeError(f"Tried to erase Node {to_erase} but it still had users: {list(to_erase.users)}")
        if to_erase.graph is not self:
            raise RuntimeError(f"erase_node: {to_erase} belongs to another graph")
        if not to_erase._erased:
            to_erase._unlink()
            to_erase._erased = True
            to_erase._set_arguments(*map_arg((to_erase.args, to_erase.kwargs), lambda node: None))
            self._len -= 1

    def eliminate_dead_code(self, is_impure_node: Callable[[Node], bool] | None = None) -> bool:
        """Erase the nodes that nothing uses and that have no side effects. Return whether there were any."""
        self.lint()
        before = self._len
        for node in reversed(self.nodes):
            if not node.users and not (is_impure_node or Node.is_impure)(node):
                self.erase_node(node)
        return self._len < before

    def lint(self) -> None:
        """Raise RuntimeError if a node is used before it is made, shares its name, or has no target in the module."""
        seen: dict[str, Node] = {}
        for node in self.nodes:
            for used in node.all_input_nodes:
                if seen.get(used.name) is not used:
                    raise RuntimeError(f"Argument '{used}' of Node '{node}' was used before it has been defined")
            if seen.setdefault(node.name, node) is not node:
                raise RuntimeError(f"Node redefined name {node.name}")
            if self.owning_module is not None and node.op in ("get_attr", "call_module") and node.target:
                try:
                    operator.attrgetter(node.target)(self.owning_module)
                except AttributeError as error:
                    raise RuntimeError(f"Node {node} references the nonexistent {node.target}: {error}") from None

    # As text and as data

    def python_code(self, root_module: str, *, verbose: bool = False) -> PythonCode:
        """Return the graph as a function whose first parameter, the module, is named ``root_module``.

        ``verbose`` is only a hint: the code never has comments.
        """
        return python_code(list(self.nodes), root_module)

    def __str__(self) -> str:
        return "\n    ".join(["graph():", *(node.format_node() for node in self.nodes)])

    def print_tabular(self) -> None:
        """Print a row for each node."""
        columns = ("opcode", "name", "target", "args", "kwargs")
        rows = [tuple(map(str, (n.op, n.name, n.target, n.args, n.kwargs))) for n in self.nodes]
        print(_tables.table(columns, rows, left=set(columns)))

    def __deepcopy__(self, memo: dict[int, Any]) -> Graph:
        copied = Graph(tracer_cls=self._tracer_cls)
        for node in self.nodes:
            memo[id(node)] = copied.node_copy(node, lambda used: memo[id(used)])
        return copied

    def __getstate__(self) -> dict[str, Any]:
        """Nodes go by their positions, or pickle would recurse once for each."""
        positions = {node: _Position(at) for at, node in enumerate(self.nodes)}
        nodes = [
            (n.op, n.target, *map_arg((n.args, n.kwargs), positions.__getitem__), n.name, n.meta) for n in self.nodes
        ]
        return {"nodes": nodes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Graph.__init__(self)
        made: list[Node] = []
        for op, target, args, kwargs, name, meta in state["nodes"]:
            args, kwargs = map_aggregate((args, kwargs), lambda x: made[x.at] if isinstance(x, _Position) else x)
            made.append(self.create_node(op, target, args, kwargs, name))
            made[-1].meta = meta

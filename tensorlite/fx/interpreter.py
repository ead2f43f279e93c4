"""Running a graph one node at a time, so that a subclass can watch or change each step."""

from __future__ import annotations

import operator
from typing import Any

from ..nn import Module
from ._symbolic_trace import Tracer
from .graph import Graph
from .graph_module import GraphModule
from .node import Node, map_arg
from .proxy import Proxy

__all__ = ["Interpreter", "Transformer"]

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Interpreter:
    """``run`` calls ``run_node`` for each node, which calls the method that has the name of the node's ``op``.

    Args:
        garbage_collect_values: Whether to drop each value from ``env`` after its last use.
        graph: A graph to run in the place of the module's own.
    """

    def __init__(self, module: Module, garbage_collect_values: bool = True, graph: Graph | None = None) -> None:
        self.module, self.garbage_collect_values = module, garbage_collect_values
        self.graph: Graph = module.graph if graph is None else graph
        self.submodules = dict(module.named_modules())
        self.env: dict[Node, Any] = {}

    def run(self, *args: Any, initial_env: dict[Node, Any] | None = None, enable_io_processing: bool = True) -> Any:
        """Return the graph's output. Nodes in ``initial_env`` are not run, and have the values given there.

        No graph processes its inputs or outputs, so ``enable_io_processing`` changes nothing.
        """
        self.env, self.args_iter = {} if initial_env is None else initial_env, iter(args)
        last_users = {used: node for node in self.graph.nodes for used in node.all_input_nodes}
        for node in self.graph.nodes:
            if node not in self.env:
                try:
                    self.env[node] = self.run_node(node)
                except Exception as error:
                    error.add_note(f"While executing {node.format_node()}")
                    raise
            if node.op == "output":
                return self.env[node]
            for used in node.all_input_nodes if self.garbage_collect_values else ():
                if last_users.get(used) is node:
                    del self.env[used]
        return None

    def run_node(self, n: Node) -> Any:
        return getattr(self, n.op)(n.target, *self.fetch_args_kwargs_from_env(n))

    def placeholder(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        """Return the next input, or else the default in ``args``. Such a node has no ``kwargs``."""
        if target.startswith("*"):
            return {} if target.startswith("**") else list(self.args_iter)
        for value in self.args_iter:
            return value
        if not args:
            raise RuntimeError(f"Expected positional argument for parameter {target}, but one was not passed in")
        return args[0]

    def get_attr(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        """Return a member of the module. Such a node has no ``args`` or ``kwargs``."""
        return self.fetch_attr(target)

    def call_function(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return target(*args, **kwargs)

    def call_method(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return getattr(args[0], target)(*args[1:], **kwargs)

    def call_module(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.fetch_attr(target)(*args, **kwargs)

    def output(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        """Return the result. ``target`` and ``kwargs`` are the same for every such node."""
        return args[0]

    def fetch_attr(self, target: str) -> Any:
        """Return the module's attribute at a dotted path."""
        try:
            return operator.attrgetter(target)(self.module)
        except AttributeError:
            raise RuntimeError(f"Node referenced nonexistent target {target}") from None

    def fetch_args_kwargs_from_env(self, n: Node) -> tuple[Args, Kwargs]:
        return self.map_nodes_to_values(n.args, n), self.map_nodes_to_values(n.kwargs, n)

    def map_nodes_to_values(self, args: Any, n: Node) -> Any:
        def value_of(used: Node) -> Any:
            if used not in self.env:
                raise RuntimeError(f"Node {n} referenced nonexistent value {used}. Graph.lint() finds such faults.")
            return self.env[used]

        return map_arg(args, value_of)


class Transformer(Interpreter):
    """An interpreter that runs on proxies. Whatever its methods do with them becomes a new graph."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.new_graph, self.tracer = Graph(), Tracer()
        self.tracer.graph, self.tracer.root = self.new_graph, module

    def run_node(self, n: Node) -> Any:
        result = super().run_node(n)
        if n.meta.get("is_wrapped") and isinstance(result, Proxy) and result.node.target is n.target:
            result.node.meta["is_wrapped"] = True
        return result

    def placeholder(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.tracer.create_proxy("placeholder", target, args, kwargs)

    def get_attr(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.tracer.create_proxy("get_attr", target, args, kwargs)

    def call_function(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.tracer.create_proxy("call_function", target, args, kwargs)

    def call_module(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.tracer.create_proxy("call_module", target, args, kwargs)

    def transform(self) -> GraphModule:
        """Return a module that runs the new graph."""
        self.new_graph.output(self.tracer.create_arg(self.run()))
        return GraphModule(self.module, self.new_graph)

"""Finding one graph inside another, and putting a third in its place."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from ._symbolic_trace import symbolic_trace
from .graph import Graph
from .graph_module import GraphModule, _copy_attr
from .node import Node

__all__ = ["Match", "replace_pattern"]


class Match(NamedTuple):
    """``anchor`` is the pattern's last node, and ``nodes_map`` has what each of its nodes matched."""

    anchor: Node
    nodes_map: dict[Node, Any]


def _traced(function: Any) -> GraphModule:
    return function if isinstance(function, GraphModule) else symbolic_trace(function)


def _matches(wanted: Any, given: Any, found: dict[Node, Any]) -> bool:
    """Whether a node or an argument of the pattern fits one of the graph. The nodes that fit are added to ``found``."""
    if isinstance(wanted, slice) and isinstance(given, slice):
        return _matches((wanted.start, wanted.stop, wanted.step), (given.start, given.stop, given.step), found)
    if isinstance(wanted, tuple | list) and isinstance(given, tuple | list):
        return len(wanted) == len(given) and all(_matches(*pair, found) for pair in zip(wanted, given))
    if isinstance(wanted, dict) and isinstance(given, dict):
        return wanted.keys() == given.keys() and all(_matches(wanted[key], given[key], found) for key in wanted)
    if not isinstance(wanted, Node):
        return type(wanted) is type(given) and wanted == given
    if wanted in found:
        return found[wanted] == given
    found[wanted] = given
    if wanted.op == "placeholder":
        return True
    is_alike = isinstance(given, Node) and (wanted.op, wanted.target) == (given.op, given.target)
    return is_alike and _matches((wanted.args, wanted.kwargs), (given.args, given.kwargs), found)


def _sole_result(graph: Graph) -> Node:
    result = graph.output_node().args[0]
    if not isinstance(result, Node) or result.op == "placeholder":
        raise NotImplementedError("replace_pattern: the pattern must compute and return one value")
    if graph.find_nodes(op="get_attr") or graph.find_nodes(op="call_module"):
        raise NotImplementedError("replace_pattern: a pattern may call only functions and methods, on its inputs")
    if any(not node.users for node in graph.nodes if node.op != "output"):
        raise AssertionError("replace_pattern: a pattern cannot have dead code or unused inputs")
    return result


def replace_pattern(gm: GraphModule, pattern: Any, replacement: Any) -> list[Match]:
    """Replace each occurrence of ``pattern`` in ``gm``, and return them. Both functions take the same arguments.

    Occurrences that overlap an earlier one, or whose inner values are used elsewhere, are left.
    """
    graph, old, new = gm.graph, _traced(pattern).graph, _traced(replacement)
    anchor, inputs = _sole_result(old), old.find_nodes(op="placeholder")
    if len(inputs) != len(new_inputs := new.graph.find_nodes(op="placeholder")):
        raise AssertionError(
            f"replace_pattern: the pattern has {len(inputs)} inputs, its replacement {len(new_inputs)}"
        )
    matches, order = [], {node: position for position, node in enumerate(graph.nodes)}
    for node in list(order):
        found: dict[Node, Any] = {}
        if not _matches(anchor, node, found):
            continue
        inner = {given for wanted, given in found.items() if wanted.op != "placeholder"}
        is_input_too = any(found[each] in inner for each in inputs if isinstance(found[each], Node))
        if is_input_too or not inner <= order.keys() or any(each.users.keys() - inner for each in inner - {node}):
            continue
        with graph.inserting_before(node):
            copies = {each: found[old_input] for each, old_input in zip(new_inputs, inputs)}
            node.replace_all_uses_with(graph.graph_copy(new.graph, copies))
        _bring_members(new, gm, copies)
        for each in sorted(inner, key=order.__getitem__, reverse=True):
            graph.erase_node(each)
        matches.append(Match(anchor, found))
    gm.recompile()
    return matches


def _bring_members(source: GraphModule, gm: GraphModule, copies: dict[Node, Any]) -> None:
    """As in PyTorch, a member that ``gm`` has under the same name stays. Constants' names mean nothing, and change."""
    for node, copied in copies.items():
        if node.op == "get_attr" and node.target.startswith("_tensor_constant"):
            while getattr(gm, copied.target, None) is not getattr(source, node.target):
                if hasattr(gm, copied.target):
                    copied.target += "_"
                else:
                    gm.register_buffer(copied.target, getattr(source, node.target))
        elif node.op in ("get_attr", "call_module"):
            try:
                operator.attrgetter(node.target)(gm)
            except AttributeError:
                _copy_attr(source, gm, node.target)

"""Putting an op on the tape, with just what its gradient rules ask for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .._core.graph import Edges, Node, next_number
from .._core.interception import Operands, Options
from .._core.saved import Saved, save, save_any
from .._core.tensor import Tensor
from . import templates

if TYPE_CHECKING:
    from .primitives import Primitive

# Like those of ``templates``, this is filled in for each op. A value is saved, and later checked and unpacked, only if
# it is read by the rule of an operand that wants a gradient.
_RECORDING = """
def make(gradients, {rules}):
    name = gradients.name

    def record(result, operands, options):
        {operands} = operands
        edges = {edge_names} = {edges}
        if {has_no_edge} or not result._dtype._differentiable:
            return
        saved = {saved}
        result._node = node = new(OpNode)
        node.gradients = gradients
        node.edges = edges
        node.saved = saved
        node.hooks = None
        node.description = result._description
        node.number = next_number()

    def backward(node, grad, edges):
        {edge_names} = edges
        [{values}] = node.saved
        {unpacking}
        return {parts}

    return record, backward
"""


def parameter_names(rule: Any) -> tuple[str, ...]:
    return rule.__code__.co_varnames[: rule.__code__.co_argcount]


class Gradients:
    """The gradient rules of one op. If ``is_joint``, a single rule gives the gradients of all operands."""

    backward: Callable[[OpNode, Tensor, Edges], Sequence[Any]]

    def __init__(self, op: Primitive, rules: Sequence[Callable[..., Any]], is_joint: bool) -> None:
        self.op, self.rules, self.is_joint = op, rules, is_joint
        self.name = op.name.title().replace("_", "") + "Backward0"
        self.record: Callable[[Tensor, Operands, Options], None] = self._record_first

    def _record_first(self, result: Tensor, operands: Operands, options: Options) -> None:
        """Most programs differentiate few ops, so the code for one is made when it is first needed."""
        names = {"OpNode": OpNode, "Saved": Saved, "next_number": next_number, "save": save, "save_any": save_any}
        self.record, self.backward = templates.compiled(_RECORDING, names, **self._parts())(self, *self.rules)
        self.record(result, operands, options)

    def _parts(self) -> dict[str, str]:
        """The operands are x0, x1, ..., with the edges e0, e1, ..., and the saved values are v0, v1, ..."""
        count, asked = len(self.op.operand_names), [parameter_names(rule)[1:] for rule in self.rules]
        values = {name: f"v{at}" for at, name in enumerate(dict.fromkeys(name for each in asked for name in each))}
        edge = "({0}._node if {0}._view is None else {0}._current_node()) if isinstance({0}, Tensor) else None"
        saved, unpacking = [], []
        for name, value in values.items():
            readers = [f"e{at} is not None" for at, each in enumerate(asked) if name in each]
            is_read = "True" if self.is_joint else " or ".join(readers)
            saved.append(f"({self._saving(name)}) if {is_read} else None")
            unpacking.append(f"if ({is_read}) and isinstance({value}, Saved): {value} = {value}.unpack(node)")
        calls = [f"rule{at}(grad, {templates.listed(values[name] for name in each)})" for at, each in enumerate(asked)]
        parts = templates.listed(f"None if e{at} is None else {call}" for at, call in enumerate(calls))
        return {
            "rules": templates.listed(f"rule{at}" for at in range(len(calls))),
            "operands": templates.listed(f"x{at}" for at in range(count)) or "_",
            "edge_names": templates.listed(f"e{at}" for at in range(count)) or "_",
            "edges": templates.listed(edge.format(f"x{at}") for at in range(count))
            or f"[{edge.format('x')} for x in operands]",
            "has_no_edge": f"({' is '.join([f'e{at}' for at in range(count)])} is None)" if count else "not any(edges)",
            "saved": f"[{templates.listed(saved)}]" if saved else "()",
            "values": templates.listed(values.values()),
            "unpacking": "\n        ".join(unpacking),
            "parts": calls[0] if self.is_joint else parts,
        }

    def _saving(self, name: str) -> str:
        """The expression that saves what a rule's parameter ``name`` stands for."""
        operands = {operand: f"x{at}" for at, operand in enumerate(self.op.operand_names)}
        if name in operands:
            return "save({0}, name) if isinstance({0}, Tensor) else {0}".format(operands[name])
        if name.removesuffix("_shape") in operands:
            return f"{operands[name.removesuffix('_shape')]}._shape"
        if name in (*self.op.tensors, *self.op.extras):
            return f"save_any(options[{name!r}], name)"
        others = {"result": "save(result, name, 0)", "shapes": "[x._shape for x in operands]"}
        return others.get(name, f"options[{name!r}]")

    def pull_back(
        self, grad: Tensor, wanted: Sequence[Any], operands: Operands, options: Options, result: Tensor
    ) -> Sequence[Any]:
        """The gradients of the operands whose entry in ``wanted`` is not None, straight from a call's own tensors."""
        offered = {**options, "result": result, "shapes": [getattr(x, "_shape", None) for x in operands]}
        for name, x, shape in zip(self.op.operand_names, operands, offered["shapes"]):
            offered[name], offered[f"{name}_shape"] = x, shape

        def apply(rule: Callable[..., Any]) -> Any:
            return rule(grad, *[offered[name] for name in parameter_names(rule)[1:]])

        if self.is_joint:
            return apply(self.rules[0])
        return [None if edge is None else apply(rule) for rule, edge in zip(self.rules, wanted)]


class OpNode(Node):
    __slots__ = ("gradients",)
    gradients: Gradients
    returns_new_tensors = True

    def backward(self, grad: Tensor, edges: Edges) -> Sequence[Any]:
        if self.saved is None:
            raise self.freed()
        return self.gradients.backward(self, grad, edges)

    def release(self) -> None:
        for each in self.saved:
            if isinstance(each, Saved):
                self.saved = None
                return

    def follow_result(self, home: Tensor) -> None:
        held = [(at, each) for at, each in enumerate(self.saved) if type(each) is Saved]
        if any(each.tensor._counter is home._counter for _, each in held):
            return  # the write also hit a saved operand, and backward must say so
        for at, each in held:
            if each.output is not None:
                self.saved[at] = save(home, self.name(), each.output)

    def name(self) -> str:
        return self.gradients.name


OpNode.recipe = vars(OpNode)["gradients"]  # the same slot

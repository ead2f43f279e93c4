"""Writing a graph as the Python source of ``forward``."""

from __future__ import annotations

import keyword
import math
import operator
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._core.nested import is_namedtuple_class
from .._dtypes import DType
from ._names import Namespace, name_for, public_home, qualified_name
from ._patching import recorded_whole
from .node import Node

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "matmul": "@",
    "lshift": "<<", "rshift": ">>", "and_": "&", "or_": "|", "xor": "^",
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip
_FORMATS = {getattr(operator, name): f"{{}} {sign} {{}}" for name, sign in _INFIX.items()} | {
    operator.neg: "-{}", operator.pos: "+{}", operator.invert: "~{}", operator.getitem: "{}[{}]",
}  # fmt: skip


class PythonCode(NamedTuple):
    """The source of a function, and the global names that it uses."""

    src: str
    globals: dict[str, Any]


def _attribute(owner: str, name: str) -> str:
    return f"{owner}.{name}" if name.isidentifier() and not keyword.iskeyword(name) else f"getattr({owner}, {name!r})"


class _Writer:
    def __init__(self, nodes: list[Node], root: str) -> None:
        self.root, self.globals = root, {"torch": sys.modules["tensorlite"]}
        parameters = {node.target.lstrip("*") for node in nodes if node.op == "placeholder"}
        # Users may rename nodes, so their names are made safe again. None may hide another input's parameter.
        own = {node for node in nodes if node.op == "placeholder" and node.name == node.target.lstrip("*")}
        self.namespace = Namespace({root, *parameters})
        self.names = {node: node.name if node in own else self.namespace.create_name(node.name) for node in nodes}
        self.constants: dict[int, str] = {}

    def constant(self, value: Any, name: str, stand_in: Any = None) -> str:
        """Whatever has no literal goes by a global name, so that nobody's ``repr`` is ever run as code."""
        if id(value) not in self.constants:
            self.constants[id(value)] = name = self.namespace.create_name(name)
            self.globals[name] = stand_in or value
        return self.constants[id(value)]

    def value(self, x: Any) -> str:
        if isinstance(x, Node):
            return self.names[x]
        if x is None or x is ... or type(x) in (bool, int, str) or (type(x) is float and math.isfinite(x)):
            return repr(x)
        if is_namedtuple_class(type(x)):
            return f"{self.constant(type(x), type(x).__name__)}({self.values(x)})"
        if isinstance(x, tuple):
            return f"({self.values(x)}{',' * (len(x) == 1)})"
        if isinstance(x, list):
            return f"[{self.values(x)}]"
        if isinstance(x, dict):
            return "{" + ", ".join(f"{self.value(key)}: {self.value(each)}" for key, each in x.items()) + "}"
        if isinstance(x, slice):
            return f"slice({self.values((x.start, x.stop, x.step))})"
        if isinstance(x, DType):
            return "torch." + str(x).rpartition(".")[2]
        return self.constant(x, f"_{type(x).__name__}")

    def values(self, items: Iterable[Any]) -> str:
        return ", ".join(map(self.value, items))

    def operand(self, x: Any) -> str:
        text = self.value(x)
        return f"({text})" if text.startswith("-") else text  # or -2 ** x would negate the power

    def call(self, callee: str, args: Iterable[Any], kwargs: dict[str, Any]) -> str:
        named = [
            f"{key} = {self.value(x)}" if _attribute("", key) == "." + key else "**" + self.value({key: x})
            for key, x in kwargs.items()
        ]
        return f"{callee}({', '.join([*map(self.value, args), *named])})"

    def expression(self, node: Node) -> str:
        target, args, kwargs = node.target, node.args, node.kwargs
        if node.op == "placeholder":
            return target.lstrip("*")
        if node.op == "call_method":
            return self.call(_attribute(self.operand(args[0]), target), args[1:], kwargs)
        if node.op in ("get_attr", "call_module"):
            member = self.root
            for name in target.split(".") if target else ():
                member = _attribute(member, name)
            return member if node.op == "get_attr" else self.call(member, args, kwargs)
        if target in _FORMATS and not kwargs:
            return _FORMATS[target].format(*map(self.operand, args))
        if target is getattr and len(args) == 2 and isinstance(args[1], str):
            return _attribute(self.operand(args[0]), args[1])
        if node.meta.get("is_wrapped"):  # it stays one call if this code is traced in turn
            return self.call(self.constant(target, "_" + name_for(target), recorded_whole(target)), args, kwargs)
        if public_home(target) is not None:
            return self.call(qualified_name(target), args, kwargs)
        return self.call(self.constant(target, "_" + name_for(target)), args, kwargs)

    def signature(self, inputs: list[Node]) -> str:
        parameters, has_defaults = [self.root], False
        for node in inputs:
            if not node.target.lstrip("*").isidentifier():
                raise ValueError(f"Graph: an input's name must be an identifier, got {node.target!r}")
            if has_defaults and not node.args and not any(each.startswith("*") for each in (*parameters, node.target)):
                parameters.append("*")
            has_defaults |= bool(node.args)
            parameters.append(f"{node.target} = {self.value(node.args[0])}" if node.args else node.target)
        return ", ".join(parameters)


def python_code(nodes: list[Node], root: str) -> PythonCode:
    writer = _Writer(nodes, root)
    last_users = {used: node for node in nodes for used in node.all_input_nodes}
    lines = [f"def forward({writer.signature([node for node in nodes if node.op == 'placeholder'])}):"]
    for node in nodes:
        if node.op == "output":
            lines.append(f"    return {writer.value(node.args[0])}")
        elif (name := writer.names[node]) != (expression := writer.expression(node)):
            # Each value is dropped after its last use, or a model would keep every activation until it returned.
            dropped = [writer.names[used] for used in node.all_input_nodes if last_users[used] is node]
            dropped += [name] * (not node.users)
            lines.append(f"    {name} = {expression}" + f";  {' = '.join(dropped)} = None" * bool(dropped))
    return PythonCode("\n".join(lines if lines[1:] else [*lines, "    pass"]) + "\n", writer.globals)

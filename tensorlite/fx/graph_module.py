"""A module whose ``forward`` is written from a graph."""

from __future__ import annotations

import copy
import hashlib
import linecache
import operator
import textwrap
from typing import Any, Self

from .._core.tensor import Tensor
from ..nn import Module, Parameter
from ._code import PythonCode
from .graph import Graph

__all__ = ["GraphModule"]

_USER_PRESERVED_ATTRIBUTES_KEY = "_user_preserved_attributes"


def _parent_in(module: Module, target: str) -> tuple[Module, str]:
    """The module that is to hold a dotted path's last name, and that name. Empty modules fill the gaps on the way."""
    *path, last = target.split(".")
    for name in path:
        if getattr(module, name, None) is None:
            setattr(module, name, Module())
        module = getattr(module, name)
    return module, last


def _assign_attr(from_obj: Any, to_module: Module, target: str) -> None:
    parent, name = _parent_in(to_module, target)
    if getattr(parent, name, None) is from_obj is not None:  # the parent is itself shared with the original
        return
    if isinstance(from_obj, Tensor) and not isinstance(from_obj, Parameter):
        parent.register_buffer(name, from_obj)
    else:
        setattr(parent, name, from_obj)


def _copy_attr(from_module: Module, to_module: Module, target: str) -> None:
    """Share the attribute at a dotted path."""
    _assign_attr(operator.attrgetter(target)(from_module), to_module, target)


class _CodeOnlyModule(Module):
    """A module with the attributes in ``body``. Subclasses of ``GraphModule`` copy themselves through it."""

    def __init__(self, body: dict[str, Any]) -> None:
        super().__init__()
        vars(self).update(body)


def _blank(base: type[GraphModule], name: str) -> GraphModule:
    module = base.__new__(base)
    type(module).__name__ = name
    return module


class GraphModule(Module):
    """Runs ``graph``, on the submodules and attributes that it names. After editing the graph, call ``recompile``.

    Args:
        root: A module to share them with, or a dict that has them by their dotted paths.
    """

    _base_class: type[GraphModule]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Each has a class to itself, which holds its ``forward`` and its name."""
        base = vars(cls).get("_base_class", cls)
        return object.__new__(type(base.__name__, (base,), {"_base_class": base, "__module__": base.__module__}))

    def __init__(self, root: Module | dict[str, Any], graph: Graph, class_name: str = "GraphModule") -> None:
        super().__init__()
        if not isinstance(root, Module | dict):
            raise RuntimeError(f"GraphModule: root must be a Module or a dict, got {type(root).__name__}")
        type(self).__name__ = class_name
        targets = [node.target for node in graph.nodes if node.op in ("get_attr", "call_module")]
        if isinstance(root, Module):
            self.training = root.training
            for target in targets:
                _copy_attr(root, self, target)
        elif missing := set(targets) - set(root):
            raise RuntimeError(f"GraphModule: the graph uses {sorted(missing)}, which root lacks")
        else:
            for target in sorted(targets, key=lambda path: path.count(".")):
                _assign_attr(root[target], self, target)
        self.graph = graph
        self.meta: dict[str, Any] = {}

    @property
    def graph(self) -> Graph:
        return self._graph

    @graph.setter
    def graph(self, graph: Graph) -> None:
        if not isinstance(graph, Graph):
            raise AssertionError(f"GraphModule: needs a Graph, got {type(graph).__name__}")
        self._graph, graph.owning_module = graph, self
        self.recompile()

    @property
    def code(self) -> str:
        """The source of ``forward``."""
        return self._code

    def recompile(self) -> PythonCode:
        """Write ``forward`` again from the graph."""
        code = self._graph.python_code("self")
        file = f"<fx {hashlib.sha256(code.src.encode()).hexdigest()[:12]}>"
        linecache.cache[file] = (len(code.src), None, code.src.splitlines(True), file)  # so that tracebacks show it
        names = dict(code.globals)
        exec(compile(code.src, file, "exec", dont_inherit=True), names)
        self._code, type(self).forward = code.src, names["forward"]
        return code

    def add_submodule(self, target: str, m: Module) -> bool:
        """Put ``m`` at a dotted path, and return whether that could be done."""
        parent, name = _parent_in(self, target)
        if isinstance(parent, Module):
            parent.add_module(name, m)
        return isinstance(parent, Module)

    def delete_submodule(self, target: str) -> bool:
        """Remove the submodule at a dotted path, and return whether there was one."""
        path, _, name = target.rpartition(".")
        try:
            self.get_submodule(target)
        except AttributeError:
            return False
        delattr(self.get_submodule(path), name)
        return True

    def delete_all_unused_submodules(self) -> None:
        """Remove the submodules that the graph neither uses nor reaches through."""
        used = [node.target + "." for node in self.graph.nodes if node.op in ("get_attr", "call_module")]
        for name, _ in list(self.named_modules())[1:]:
            if not any(each.startswith(name + ".") or name.startswith(each) for each in used):
                self.delete_submodule(name)

    def print_readable(self, print_output: bool = True) -> str:
        """Return the module as the source of a class, and print that."""
        text = f"class {type(self).__name__}(torch.nn.Module):\n{textwrap.indent(self.code, '    ')}"
        if print_output:
            print(text)
        return text

    def __str__(self) -> str:
        return f"{self!r}\n\n{self.code}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (self._base_class, type(self).__name__), vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.graph = self._graph

    def __copy__(self) -> GraphModule:
        copied = GraphModule(self, self.graph, type(self).__name__)
        copied.meta = copy.copy(getattr(self, "meta", {}))
        return copied

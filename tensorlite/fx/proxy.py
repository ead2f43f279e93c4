"""Proxies: stand-ins for values, which add a node to a graph for whatever is done with them."""

from __future__ import annotations

import dataclasses
import dis
import enum
import numbers
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .._core.nested import is_namedtuple_class
from .._core.tensor import Tensor
from .._device import device
from .._dtypes import DType
from ..library._operators import OperatorBase
from .graph import Args, Graph, Kwargs
from .node import Argument, Node, Target, map_aggregate

__all__ = ["Attribute", "GraphAppendingTracer", "Proxy", "TraceError", "TracerBase"]

_CONSTANTS = (numbers.Number, str, bytes, type(None), type(...), type, enum.Enum, DType, device, OperatorBase, Tensor)


class TraceError(ValueError):
    """The traced code needs a value, which a proxy does not have."""


class TracerBase:
    """Turns what is done with proxies into nodes of ``graph``. Subclasses may override any step."""

    graph: Graph
    proxy_buffer_attributes = False
    traced_func_name = "forward"

    def create_node(
        self, kind: str, target: Target, args: Args, kwargs: Kwargs, name: str | None = None, type_expr: Any = None
    ) -> Node:
        return self.graph.create_node(kind, target, args, kwargs, name, type_expr)

    def proxy(self, node: Node) -> Proxy:
        return Proxy(node, self)

    def create_proxy(
        self, kind: str, target: Target, args: Args, kwargs: Kwargs, name: str | None = None, type_expr: Any = None,
        proxy_factory_fn: Callable[[Node], Proxy] | None = None,
    ) -> Proxy:  # fmt: skip
        """Record one step, whose arguments may hold proxies, and return the proxy of its result."""
        node = self.create_node(kind, target, self.create_arg(args), self.create_arg(kwargs), name, type_expr)
        return (proxy_factory_fn or self.proxy)(node)

    def create_arg(self, a: Any) -> Argument:
        """Return a value as a node holds it: proxies become their nodes, in containers too."""
        if isinstance(a, Proxy):
            return a.node
        if is_namedtuple_class(type(a)):
            return self.create_node("call_function", type(a), self.create_arg(tuple(a)), {})
        if isinstance(a, tuple | list):
            return (tuple if isinstance(a, tuple) else list)(map(self.create_arg, a))
        if isinstance(a, dict):
            if proxy_in(list(a)) is not None:
                raise RuntimeError(f"fx: the keys of a dict cannot be traced values, got {list(a)}")
            return {key: self.create_arg(each) for key, each in a.items()}
        if isinstance(a, slice | range):
            return type(a)(*self.create_arg((a.start, a.stop, a.step)))
        if isinstance(a, _CONSTANTS):
            return a
        if dataclasses.is_dataclass(a):
            fields = {field.name: getattr(a, field.name) for field in dataclasses.fields(a)}
            return self.create_node("call_function", type(a), (), self.create_arg(fields))
        raise NotImplementedError(f"fx: cannot record an argument of type {type(a)}")

    def to_bool(self, obj: Proxy) -> bool:
        raise TraceError("symbolically traced variables cannot be used as inputs to control flow")

    def iter(self, obj: Proxy) -> Iterator[Any]:
        raise TraceError(
            "Proxy object cannot be iterated, in a loop or as *args or **kwargs: its length is not known. "
            "Move that code to a function, and mark it with fx.wrap."
        )

    def keys(self, obj: Proxy) -> Any:
        return Attribute(obj, "keys")()


class GraphAppendingTracer(TracerBase):
    """Adds to a graph that exists."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph


class Proxy:
    """The value of ``node``. Operators, methods and our functions on it record themselves, and give more proxies."""

    __array_ufunc__ = None  # so that a NumPy number on the left leaves an operator to us

    def __init__(self, node: Node, tracer: TracerBase | None = None) -> None:
        self.node, self.tracer = node, tracer or GraphAppendingTracer(node.graph)

    def __repr__(self) -> str:
        return f"Proxy({self.node.name})"

    def __getattr__(self, k: str) -> Attribute:
        if k.startswith("__") and k.endswith("__"):  # a protocol that something is looking for
            raise AttributeError(k)
        return Attribute(self, k)

    def __call__(self, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_method", "__call__", (self, *args), kwargs)

    def __iter__(self) -> Iterator[Any]:
        """``a, b = proxy`` can be traced, because the caller's instruction says how many values there are."""
        caller = sys._getframe(1)
        for instruction in dis.get_instructions(caller.f_code):
            if instruction.offset == caller.f_lasti and instruction.opname == "UNPACK_SEQUENCE":
                return (self[index] for index in range(instruction.argval))  # type: ignore[index]
        return self.tracer.iter(self)

    def __bool__(self) -> bool:
        return self.tracer.to_bool(self)

    def __len__(self) -> int:
        raise RuntimeError("'len' is not supported in symbolic tracing. To record it, call fx.wrap('len') in the file.")

    def keys(self) -> Any:
        return self.tracer.keys(self)

    @classmethod
    def __torch_function__(cls, orig_method: Any, types: Any, args: Args = None, kwargs: Kwargs = None) -> Any:
        proxy = proxy_in((args, kwargs))
        assert proxy is not None
        name = getattr(orig_method, "__name__", "")
        if getattr(Tensor, name, None) is orig_method:
            return proxy.tracer.create_proxy("call_method", name, args or (), kwargs or {})
        return proxy.tracer.create_proxy("call_function", orig_method, args or (), kwargs or {})


class Attribute(Proxy):
    """``proxy.name``. It becomes a node only if it is used as a value, since most are methods about to be called."""

    def __init__(self, root: Proxy, attr: str) -> None:
        self.root, self.attr, self.tracer = root, attr, root.tracer
        self._node: Node | None = None

    @property
    def node(self) -> Node:  # type: ignore[override]
        if self._node is None:
            self._node = self.tracer.create_proxy("call_function", getattr, (self.root, self.attr), {}).node
        return self._node

    def __call__(self, *args: Any, **kwargs: Any) -> Proxy:
        return self.tracer.create_proxy("call_method", self.attr, (self.root, *args), kwargs)


def proxy_in(value: Any) -> Proxy | None:
    """The first proxy in nested containers."""
    found: list[Proxy] = []
    map_aggregate(value, lambda each: found.append(each) if isinstance(each, Proxy) else None)
    return found[0] if found else None


def _add_operator(name: str, is_reflected: bool) -> None:
    function = getattr(operator, f"__{name}__")

    def record(self: Proxy, *others: Any) -> Proxy:
        return self.tracer.create_proxy(
            "call_function", function, (*others, self) if is_reflected else (self, *others), {}
        )

    setattr(Proxy, f"__{'r' * is_reflected}{name}__", record)


# There are no in-place operators. As in PyTorch, `x += y` is recorded as `x = x + y`.
_REFLECTABLE = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor"
_OTHERS = "eq ne lt le gt ge neg pos abs invert getitem"
for _name in _REFLECTABLE.split():
    _add_operator(_name, True)
for _name in f"{_REFLECTABLE} {_OTHERS}".split():
    _add_operator(_name, False)

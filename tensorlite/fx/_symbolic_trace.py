"""Tracing a module or a function. PyTorch Geometric writes its own ``trace`` from the names here, private ones too."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import threading
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

from .._core.tensor import Tensor
from ..nn import Module, Parameter, Sequential
from ..utils._pytree import tree_map_with_path
from ._compatibility import compatibility
from ._patching import _autowrap_check, _patch_wrapped_functions, _Patcher, wrap
from .graph import Graph
from .graph_module import GraphModule
from .node import Argument, has_side_effect
from .proxy import Proxy, TracerBase

__all__ = ["PH", "Tracer", "compatibility", "is_fx_symbolic_tracing", "is_fx_tracing", "symbolic_trace", "wrap"]

_orig_module_call, _orig_module_getattr = Module.__call__, Module.__getattr__
PH = object()  # in concrete_args, a part that stays an input


class ScriptObject:
    """The class of TorchScript's objects, of which there are none."""


class _Local(threading.local):
    tracer: Tracer | None = None


_LOCAL = _Local()


def is_fx_tracing() -> bool:
    """Return whether this thread is in ``Tracer.trace``."""
    return _LOCAL.tracer is not None


is_fx_symbolic_tracing = is_fx_tracing


@has_side_effect
def _assert_specialized(value: Any, expected: Any, name: str) -> None:
    if value is not expected and (expected is None or value != expected):
        raise AssertionError(f"{name} has been specialized to have value {expected!r} but got another value")


class Tracer(TracerBase):
    """Runs a module on proxies. Its *leaf* modules are recorded as one call each, and the others are entered.

    Args:
        autowrap_modules: Python modules whose functions are recorded as if they had been given to ``wrap``.
        autowrap_functions: More such functions.
    """

    root: Module

    def __init__(
        self, autowrap_modules: Iterable[ModuleType] = (math,), autowrap_functions: Iterable[Any] = (),
        param_shapes_constant: bool = False,
    ) -> None:  # fmt: skip
        if param_shapes_constant:
            raise NotImplementedError("Tracer: tensorlite does not support param_shapes_constant")
        self._autowrap_search = list(autowrap_modules)
        public = (x for module in self._autowrap_search for name, x in vars(module).items() if not name.startswith("_"))
        self._autowrap_function_ids = {*map(id, filter(inspect.isroutine, public)), *map(id, autowrap_functions)}
        self.submodule_paths: dict[Module, str] | None = None
        self.tensor_attrs: dict[Tensor, str] = {}

    def is_leaf_module(self, m: Module, module_qualified_name: str) -> bool:
        """Whether to record a call of ``m`` and not enter it. That is so for the layers of ``nn``.

        ``module_qualified_name`` is for subclasses that choose by name.
        """
        return type(m).__module__.startswith("tensorlite.nn") and not isinstance(m, Sequential)

    def path_of_module(self, mod: Module) -> str:
        """Return the dotted path of a submodule of the root."""
        paths = self.submodule_paths or {module: name for name, module in self.root.named_modules()}
        if mod not in paths:
            raise NameError(f"fx: a {type(mod).__name__} was called, but that module is not installed as a submodule")
        return paths[mod]

    def call_module(self, m: Module, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Record a call of a module, or enter it by calling ``forward``."""
        path = self.path_of_module(m)
        if self.is_leaf_module(m, path):
            return self.create_proxy("call_module", path, args, kwargs)
        return forward(*args, **kwargs)

    def _path_of_tensor(self, x: Tensor) -> str | None:
        members = self.root.named_parameters() if isinstance(x, Parameter) else self.root.named_buffers()
        return next((name for name, member in members if member is x), None)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Proxy]) -> Any:
        """Return what the traced code gets for a member. A parameter gives a proxy, found by value and not ``attr``."""
        is_traced = isinstance(attr_val, Tensor if self.proxy_buffer_attributes else Parameter)
        if not is_traced or (path := self._path_of_tensor(attr_val)) is None:
            return attr_val
        if path not in parameter_proxy_cache:
            parameter_proxy_cache[path] = self.create_proxy("get_attr", path, (), {})
        return parameter_proxy_cache[path]

    def get_fresh_qualname(self, prefix: str) -> str:
        """Return a name that the root does not have yet."""
        return next(name for number in itertools.count() if not hasattr(self.root, name := f"{prefix}{number}"))

    def create_arg(self, a: Any) -> Argument:
        """Tensors and modules are read from the root. A tensor that is not there yet is added, as a constant."""
        if isinstance(a, Module):
            return self.create_node("get_attr", self.path_of_module(a), (), {})
        if not isinstance(a, Tensor):
            return super().create_arg(a)
        path = self._path_of_tensor(a) or self.tensor_attrs.get(a)
        if path is None and isinstance(a, Parameter):
            raise NameError("fx: a parameter was used that is not a member of this module")
        if path is None:
            path = self.tensor_attrs[a] = self.get_fresh_qualname("_tensor_constant")
            setattr(self.root, path, a)
        return self.create_node("get_attr", path, (), {})

    def _input(self, parameter: inspect.Parameter, concrete_args: dict[str, Any]) -> Any:
        name = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(parameter.kind.name, "") + parameter.name
        default = () if parameter.default is parameter.empty else (parameter.default,)
        kind = None if parameter.annotation is parameter.empty else parameter.annotation
        label = f"{name}_1" if name in concrete_args else None
        given = self.create_proxy("placeholder", name, default, {}, label, kind)

        def specialized(path: tuple[Any, ...], value: Any) -> Any:
            if value is PH or value is None or isinstance(value, int | float | str):
                part = functools.reduce(lambda whole, key: key.get(whole), path, given)
                if value is PH:
                    return part
                self.create_proxy("call_function", _assert_specialized, (part, value, name), {})
            return value

        return tree_map_with_path(specialized, concrete_args[name]) if name in concrete_args else given

    def create_args_for_root(
        self, root_fn: Any, is_module: bool, concrete_args: Any = None
    ) -> tuple[Callable[..., Any], list[Any]]:
        """Add the inputs to the graph. Return ``root_fn`` in a form that takes them by position, and their proxies."""
        parameters = list(inspect.signature(root_fn).parameters.values())[is_module:]
        if isinstance(concrete_args, tuple):
            concrete_args = dict(zip((each.name for each in parameters), concrete_args, strict=True))
        inputs = {each.name: self._input(each, concrete_args or {}) for each in parameters}
        owner = [self.root] * is_module
        if all(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters):
            return root_fn, [*owner, *inputs.values()]
        if hasattr(root_fn, "__wrapped__") or not isinstance(root_fn, FunctionType):
            if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters):
                raise NotImplementedError("fx: cannot trace a decorated function that has *args or **kwargs")
            return functools.partial(root_fn, **inputs), owner
        # One proxy stands for all of *args, so that must become an ordinary parameter.
        code, count = root_fn.__code__, len(owner) + len(inputs)
        flags = code.co_flags & ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        code = code.replace(co_argcount=count, co_posonlyargcount=0, co_kwonlyargcount=0, co_flags=flags)
        flat = FunctionType(code, root_fn.__globals__, closure=root_fn.__closure__)
        return flat, [*owner, *(inputs[name] for name in code.co_varnames[len(owner) : count])]

    def trace(self, root: Any, concrete_args: Any = None) -> Graph:
        """Return the graph of a module or a function. ``concrete_args`` fixes some of its arguments, by name."""
        is_module = isinstance(root, Module)
        self.root = root if is_module else Module()
        function = getattr(type(root), self.traced_func_name) if is_module else root
        self.graph = Graph(tracer_cls=type(self))
        self.submodule_paths = {module: path for path, module in self.root.named_modules()}
        self.tensor_attrs = {
            x: f"{path}.{name}".lstrip(".")
            for module, path in self.submodule_paths.items()
            for name, x in vars(module).items()
            if isinstance(x, Tensor)
        }
        flat, args = self.create_args_for_root(function, is_module, concrete_args)
        with _Patcher() as patcher:
            patcher.callback(setattr, self, "submodule_paths", None)
            patcher.callback(setattr, _LOCAL, "tracer", _LOCAL.tracer)
            _LOCAL.tracer = self
            self._patch_modules(patcher)
            _patch_wrapped_functions(patcher)
            for names in (getattr(function, "__globals__", {}), *map(vars, self._autowrap_search)):
                _autowrap_check(patcher, names, self._autowrap_function_ids)
            result = self.create_arg(flat(*args))
        self.create_node("output", "output", (result,), {}, None, inspect.get_annotations(function).get("return"))
        return self.graph

    def _patch_modules(self, patcher: _Patcher) -> None:
        """The class changes for every thread, so the others are let through."""
        proxies: dict[str, Proxy] = {}

        def get_member(module: Module, name: str) -> Any:
            member = _orig_module_getattr(module, name)
            return self.getattr(name, member, proxies) if _LOCAL.tracer is self else member

        def call(module: Module, *args: Any, **kwargs: Any) -> Any:
            if _LOCAL.tracer is not self:
                return _orig_module_call(module, *args, **kwargs)
            _autowrap_check(patcher, getattr(module.forward, "__globals__", {}), self._autowrap_function_ids)
            return self.call_module(module, functools.partial(_orig_module_call, module), args, kwargs)

        patcher.enter_context(_ONE_AT_A_TIME)
        patcher.patch_method(Module, "__getattr__", get_member)
        patcher.patch_method(Module, "__call__", call)


_ONE_AT_A_TIME = threading.RLock()  # two threads would undo each other's patches


def symbolic_trace(root: Any, concrete_args: dict[str, Any] | None = None) -> GraphModule:
    """Trace a module or a function with the default ``Tracer``, and return a module that runs its graph."""
    tracer = Tracer()
    graph = tracer.trace(root, concrete_args)
    return GraphModule(tracer.root, graph, getattr(root, "__name__", type(root).__name__))

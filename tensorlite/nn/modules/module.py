"""The base class of all layers and models."""

from __future__ import annotations

import importlib
import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from ... import _device, _dtypes
from ..._api import empty_like
from ..._core.graph import RemovableHandle
from ..._core.modes import no_grad
from ..._core.tensor import Tensor
from ..._operations._conversion import parse_destination
from ..._operations._sharing import share_all
from ..parameter import Buffer, Parameter, is_lazy
from ._compiled import CALLERS, has_original
from ._hooks import (
    CALL_HOOKS,
    GLOBAL_HOOKS,
    Hook,
    Tables,
    call_with_hooks,
    register_module_backward_hook,
    register_module_forward_hook,
    register_module_forward_pre_hook,
    register_module_full_backward_hook,
    register_module_full_backward_pre_hook,
)
from ._state import _EXTRA_STATE_KEY_SUFFIX, STATE_HOOKS, Stateful, _IncompatibleKeys  # noqa: F401

__all__ = [
    "Module", "register_module_backward_hook", "register_module_forward_hook", "register_module_forward_pre_hook",
    "register_module_full_backward_hook", "register_module_full_backward_pre_hook",
]  # fmt: skip

_MEMBERS = ("_parameters", "_buffers", "_modules")
_HOOK_OPTIONS = ("_forward_hooks_with_kwargs", "_forward_hooks_always_called", "_forward_pre_hooks_with_kwargs")


def call_plainly(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What a call is without ``compile``. ``Module.__call__`` repeats it, which spares every layer a frame."""
    if module._call_hooks_by_name or GLOBAL_HOOKS:
        return call_with_hooks(module, module._call_hooks_by_name, args, kwargs)
    return module.forward(*args, **kwargs)


def _hook_table(name: str) -> Any:
    """A table of hooks that is made when first looked at, so that a call has just one thing to check."""
    return property(
        lambda module: module._call_hooks_by_name.setdefault(name, {}),
        lambda module, table: module._call_hooks_by_name.update({name: table}),
    )


def _lacks_persistent(module: Module) -> bool:
    is_overridden = type(module).register_buffer is not Module.register_buffer
    return is_overridden and "persistent" not in inspect.signature(module.register_buffer).parameters


def _is_op(value: Any) -> bool:
    # A method that a user has made with ``functools.wraps`` has an op's attributes, but not its globals.
    is_ours = inspect.isfunction(value) and value.__globals__.get("__name__", "").startswith("tensorlite.")
    return is_ours and hasattr(value, "is_overridable")


class Module(Stateful):
    """Subclass this, assign parameters and submodules as attributes, and define ``forward``."""

    # Subclasses use all sorts of private names, so ours are PyTorch's, mangled, or unlikely.
    training: bool
    _call_hooks_by_name: Tables
    _forward_pre_hooks, _forward_hooks, _backward_pre_hooks, _backward_hooks = map(_hook_table, CALL_HOOKS)
    call_super_init = False
    # The attributes that a layer pickled by an older PyTorch may lack, with the values that it behaved as having.
    _added_settings: tuple[tuple[str, Any], ...] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        """PyTorch's ops are built in, so after ``conv = torch.conv2d`` in a class, ``self.conv`` is no method."""
        super().__init_subclass__(**options)
        for name, value in list(vars(cls).items()):
            if _is_op(value):
                setattr(cls, name, staticmethod(value))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        tables: dict[str, Any] = {name: {} for name in (*_MEMBERS, *STATE_HOOKS, "_call_hooks_by_name")}
        vars(self).update(tables, training=True, _non_persistent_buffers_set=set())
        if self.call_super_init:
            super().__init__(*args, **kwargs)
        elif args or kwargs:
            raise TypeError(f"{type(self).__name__}: Module.__init__ takes no arguments, got {args or kwargs}")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A module that PyTorch pickled has its tables of hooks as attributes."""
        if any(state.get(name) for name in _HOOK_OPTIONS):
            raise NotImplementedError(
                f"this {type(self).__name__} has PyTorch's hooks with options. Save its state_dict() instead."
            )
        own = vars(self)
        own.update({name: {} for name in STATE_HOOKS if name not in own}, **state)
        own.setdefault("_non_persistent_buffers_set", set())  # from before there were such buffers
        own.update({name: value for name, value in self._added_settings if not hasattr(self, name)})
        own.setdefault("_call_hooks_by_name", {name: table for name in CALL_HOOKS if (table := own.pop(name, None))})

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f'Module [{type(self).__name__}] is missing the required "forward" function')

    forward: Callable[..., Any] = _missing_forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if CALLERS and (caller := CALLERS.get(id(self), CALLERS.get(None))) is not None:
            return caller(self, args, kwargs)
        if self._call_hooks_by_name or GLOBAL_HOOKS:
            return call_with_hooks(self, self._call_hooks_by_name, args, kwargs)
        return self.forward(*args, **kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compile this module's calls. The options are those of ``compile``."""
        importlib.import_module("tensorlite.compiler").compile(self, *args, **kwargs)  # a layer above this one

    # Members

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        if "_modules" in own:
            for kind in _MEMBERS:
                if name in own[kind]:
                    return own[kind][name]
        if name == "_orig_mod" and has_original(self):
            return self
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __kind_of(self, name: str) -> str | None:
        return next((kind for kind in _MEMBERS if name in vars(self).get(kind, ())), None)

    def __setattr__(self, name: str, value: Any) -> None:
        kind = old = self.__kind_of(name)
        if isinstance(value, Parameter):
            kind = "_parameters"
        elif old != "_parameters" and isinstance(value, Module | Buffer):
            kind = "_modules" if isinstance(value, Module) else "_buffers"
        if kind is None:
            object.__setattr__(self, name, value)
            return
        # Parameters and buffers go through the public methods, which subclasses and libraries override.
        self.__check_member(kind, name, value)
        vars(self).pop(name, None)
        if old not in (None, kind):
            Module.__delattr__(self, name)
        if kind == "_modules":
            self._modules[name] = value
        elif kind == "_parameters":
            self.register_parameter(name, value)
        else:
            persistent = value.persistent if isinstance(value, Buffer) else name not in self._non_persistent_buffers_set
            # An override may be older than the third argument.
            self.register_buffer(name, value, *(() if persistent and _lacks_persistent(self) else (persistent,)))

    def __delattr__(self, name: str) -> None:
        if (kind := self.__kind_of(name)) is None:
            object.__delattr__(self, name)
        else:
            del vars(self)[kind][name]
            self._non_persistent_buffers_set.discard(name)

    def __dir__(self) -> list[str]:
        members = (name for kind in _MEMBERS for name in vars(self)[kind] if not name[0].isdigit())
        return sorted({*super().__dir__(), *members})

    def __check_member(self, kind: str, name: str, value: Any) -> None:
        what, wanted = kind[1:-1], {"_parameters": Parameter, "_buffers": Tensor, "_modules": Module}[kind]
        if kind not in vars(self):
            raise AttributeError(f"cannot assign a {what} before Module.__init__() is called")
        if not isinstance(name, str):
            raise TypeError(f"a {what}'s name must be a string, got {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a {what}'s name cannot be empty or contain '.', got {name!r}")
        if value is not None and not isinstance(value, wanted):
            raise TypeError(
                f"cannot assign {type(value).__name__} as {what} {name!r}: it needs a {wanted.__name__} or None"
            )

    def __register(self, kind: str, name: str, value: Any) -> None:
        self.__check_member(kind, name, value)
        if name not in vars(self)[kind] and hasattr(self, name):
            raise KeyError(f"attribute {name!r} already exists")
        vars(self)[kind][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, or reserve its name with None."""
        self.__register("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add state that is not trained. Unless ``persistent`` is False, it is part of the ``state_dict``."""
        self.__register("_buffers", name, tensor)
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a submodule."""
        self.__register("_modules", name, module)

    def register_module(self, name: str, module: Module | None) -> None:
        """Call ``add_module``."""
        self.add_module(name, module)

    def get_submodule(self, target: str) -> Module:
        """Return the submodule at a dotted path."""
        found = self
        for name in target.split(".") if target else ():
            if not isinstance(found := getattr(found, name), Module):
                raise AttributeError(f"{name!r} in {target!r} is not a Module")
        return found

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put ``module`` at a dotted path. With ``strict``, there must be one to replace."""
        if not target or not isinstance(module, Module):
            raise ValueError(f"set_submodule: needs a path and a Module, got {target!r} and {type(module).__name__}")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def __get_member(self, kind: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        members = vars(self.get_submodule(path))[kind]
        if name not in members:
            raise AttributeError(f"{type(self).__name__} has no {kind[1:-1]} {target!r}")
        return members[name]

    def get_parameter(self, target: str) -> Parameter:
        """Return the parameter at a dotted path."""
        return self.__get_member("_parameters", target)

    def get_buffer(self, target: str) -> Tensor:
        """Return the buffer at a dotted path."""
        return self.__get_member("_buffers", target)

    # Walking the tree

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """Yield this module and all below it, with their dotted paths."""
        memo = set() if memo is None else memo
        if self not in memo:
            if remove_duplicate:
                memo.add(self)
            yield prefix, self
            for name, child in self._modules.items():
                if child is not None:
                    yield from child.named_modules(memo, f"{prefix}.{name}" if prefix else name, remove_duplicate)

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        modules = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate) if recurse else [(prefix, self)]
        for path, module in modules:
            for name, member in get_members_fn(module):
                if member is not None and not (remove_duplicate and id(member) in seen):
                    seen.add(id(member))
                    yield f"{path}.{name}" if path else name, member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield the parameters with their dotted paths."""
        return self._named_members(lambda module: module._parameters.items(), prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the buffers with their dotted paths."""
        return self._named_members(lambda module: module._buffers.items(), prefix, recurse, remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Yield the direct submodules with their names."""
        return self._named_members(lambda module: module._modules.items(), "", False, True)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yield each parameter once."""
        return (param for _, param in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield each buffer once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def children(self) -> Iterator[Module]:
        """Yield each direct submodule once."""
        return (child for _, child in self.named_children())

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """Yield this module and each below it once."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call ``fn`` on every submodule, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Training

    def train(self, mode: bool = True) -> Self:
        """Put this module and all below it in training mode, or in evaluation mode."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: the mode must be a bool, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Return ``train(False)``."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze all parameters."""
        for param in self.parameters():
            param.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Reset the gradients of all parameters."""
        for param in self.parameters():
            param._clear_grad(set_to_none)

    # Conversion

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert every tensor. Parameters stay the same objects, so optimizers and ties keep working.

        As in PyTorch, a move to or from the meta device makes new ones, and whoever holds the old keeps their values.
        """
        for child in self.children() if recurse else ():
            child._apply(fn)
        for name, x in (*self._parameters.items(), *self._buffers.items()):
            if x is None:
                continue
            if is_lazy(x):
                x.data = fn(x.data)
            elif name in self._buffers:
                self._buffers[name] = fn(x)
            else:
                with no_grad():
                    grad = None if x.grad is None else fn(x.grad)
                    converted = fn(x)
                    if converted.is_meta != x.is_meta:
                        self._parameters[name] = moved = Parameter(converted, x.requires_grad)
                        moved.grad = grad
                    elif converted is not x:
                        x.data, x.grad = converted, grad
        return self

    def to(
        self,
        *args: Any,
        device: Any = None,
        dtype: _dtypes.dtype | None = None,
        non_blocking: bool = False,
        memory_format: _device.memory_format | None = None,
    ) -> Self:
        """Move all parameters and buffers to a device or a backend, and convert the floating-point ones to a dtype."""
        device, dtype, flags = parse_destination("to", args, device, dtype)
        if dtype is not None and not dtype._differentiable:
            raise TypeError(f"Module.to: needs a floating-point or complex dtype, got {dtype}")
        rank = {_device.memory_format.channels_last: (4,), _device.memory_format.channels_last_3d: (5,)}

        def convert(x: Tensor) -> Tensor:
            layout = memory_format if memory_format and x.ndim in rank.get(memory_format, (4, 5)) else None
            wanted = dtype if x.dtype._differentiable else None
            return x.to(device=device, dtype=wanted, non_blocking=non_blocking or any(flags[:1]), memory_format=layout)

        return self._apply(convert)

    def __to_floating(self, dtype: _dtypes.dtype) -> Self:
        return self._apply(lambda x: x.to(dtype) if x.is_floating_point() else x)

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Give all parameters and buffers new memory on ``device``, with unset values."""
        return self._apply(lambda x: empty_like(x, device=device), recurse)

    def type(self, dst_type: Any) -> Self:
        """Convert all parameters and buffers, integer ones too, as ``Tensor.type`` does."""
        return self._apply(lambda x: x.type(dst_type))

    def share_memory(self) -> Self:
        """Move all parameters and buffers to memory that child processes share."""
        members = (*self.parameters(), *self.buffers())
        share_all(x for x in members if not x._is_sparse)  # together, so that their views are looked for once
        return self._apply(lambda x: x.share_memory_())

    def cpu(self) -> Self:
        """Move all parameters and buffers to the CPU."""
        return self._apply(lambda x: x.cpu())

    def cuda(self, device: Any = None) -> Self:
        """Move all parameters and buffers to a GPU."""
        return self._apply(lambda x: x.cuda(device))

    def half(self) -> Self:
        """Convert the floating-point parameters and buffers to float16."""
        return self.__to_floating(_dtypes.float16)

    def bfloat16(self) -> Self:
        """Convert the floating-point parameters and buffers to bfloat16."""
        return self.__to_floating(_dtypes.bfloat16)

    def float(self) -> Self:
        """Convert the floating-point parameters and buffers to float32."""
        return self.__to_floating(_dtypes.float32)

    def double(self) -> Self:
        """Convert the floating-point parameters and buffers to float64."""
        return self.__to_floating(_dtypes.float64)

    # Hooks

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call ``hook(module, args)`` before ``forward``. It may return new arguments."""
        return Hook(hook, with_kwargs).add_to(self._forward_pre_hooks, prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call ``hook(module, args, output)`` after ``forward``. It may return a new output."""
        return Hook(hook, with_kwargs, always_call).add_to(self._forward_hooks, prepend)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call ``hook(module, grad_output)`` when the outputs' gradients are known. It may return new ones."""
        return Hook(hook).add_to(self._backward_pre_hooks, prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call ``hook(module, grad_input, grad_output)`` after the module's backward. It may return new ones."""
        return Hook(hook).add_to(self._backward_hooks, prepend)

    def register_backward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """The older kind of backward hook, whose ``grad_input`` is that of the last op in ``forward``."""
        return Hook(hook, on_last_op=True).add_to(self._backward_hooks)

    # Printing

    def extra_repr(self) -> str:
        """Return the settings to show between the parentheses of ``repr``."""
        return ""

    def _get_name(self) -> str:
        return type(self).__name__

    def _repr_of_children(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        own, children = self.extra_repr().splitlines(), self._repr_of_children()
        body = "\n".join(own + children)
        if children or len(own) > 1:
            body = "\n" + textwrap.indent(body, "  ") + "\n"
        return f"{self._get_name()}({body})"

    def _settings(self, *names: str, **unless: Any) -> str:
        """``name=value`` for the attributes ``names``, and for those in ``unless`` that differ from it."""
        shown = [*names, *(name for name, default in unless.items() if getattr(self, name) != default)]
        return ", ".join(f"{name}={getattr(self, name)}" for name in shown)

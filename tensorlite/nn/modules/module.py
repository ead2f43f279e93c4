"""The base class of all layers and models."""

from __future__ import annotations

import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from ... import _device, _dtypes
from ..._core.graph import RemovableHandle
from ..._core.modes import no_grad
from ..._core.tensor import Tensor
from ...ops._conversion import parse_destination
from ..parameter import Parameter
from ._hooks import Hook, call_with_hooks

__all__ = ["Module"]

_MEMBERS = ("_parameters", "_buffers", "_modules")


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __str__(self) -> str:
        return repr(self) if self.missing_keys or self.unexpected_keys else "<All keys matched successfully>"


class Module:
    """Subclass this, assign parameters and submodules as attributes, and define ``forward``."""

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _hooks: dict[int, Hook]

    def __init__(self) -> None:
        vars(self).update({kind: {} for kind in _MEMBERS}, training=True, _non_persistent_buffers_set=set(), _hooks={})

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f'Module [{type(self).__name__}] is missing the required "forward" function')

    forward: Callable[..., Any] = _missing_forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._hooks:
            return call_with_hooks(self, list(self._hooks.values()), args, kwargs)
        return self.forward(*args, **kwargs)

    # Members

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        if "_modules" in own:
            for kind in _MEMBERS:
                if name in own[kind]:
                    return own[kind][name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def _kind_of(self, name: str) -> str | None:
        return next((kind for kind in _MEMBERS if name in vars(self).get(kind, ())), None)

    def __setattr__(self, name: str, value: Any) -> None:
        old = self._kind_of(name)
        kind = "_parameters" if isinstance(value, Parameter) else old
        kind = "_modules" if isinstance(value, Module) and old != "_parameters" else kind
        if kind is None:
            object.__setattr__(self, name, value)
        else:
            self._register(kind, name, value, replacing=True)

    def __delattr__(self, name: str) -> None:
        if (kind := self._kind_of(name)) is None:
            object.__delattr__(self, name)
        else:
            del vars(self)[kind][name]
            self._non_persistent_buffers_set.discard(name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(name for kind in _MEMBERS for name in vars(self)[kind])})

    def _register(self, kind: str, name: str, value: Any, replacing: bool = False) -> None:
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
        if name not in vars(self)[kind]:
            if replacing and (name in vars(self) or self._kind_of(name)):
                delattr(self, name)
            elif hasattr(self, name) and not (replacing and kind == "_modules"):
                raise KeyError(f"attribute {name!r} already exists")
        vars(self)[kind][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, or reserve its name with None."""
        self._register("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add state that is not trained. Unless ``persistent`` is False, it is part of the ``state_dict``."""
        self._register("_buffers", name, tensor)
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a submodule."""
        self._register("_modules", name, module)

    register_module = add_module

    def get_submodule(self, target: str) -> Module:
        """Return the submodule at a dotted path."""
        found = self
        for name in target.split(".") if target else ():
            if not isinstance(found := getattr(found, name), Module):
                raise AttributeError(f"{name!r} in {target!r} is not a Module")
        return found

    def _get_member(self, kind: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        members = vars(self.get_submodule(path))[kind]
        if name not in members:
            raise AttributeError(f"{type(self).__name__} has no {kind[1:-1]} {target!r}")
        return members[name]

    def get_parameter(self, target: str) -> Parameter:
        """Return the parameter at a dotted path."""
        return self._get_member("_parameters", target)

    def get_buffer(self, target: str) -> Tensor:
        """Return the buffer at a dotted path."""
        return self._get_member("_buffers", target)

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

    def _named_members(self, kind: str, prefix: str, recurse: bool, unique: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, module in self.named_modules(None, prefix, unique) if recurse else [(prefix, self)]:
            for name, member in vars(module)[kind].items():
                if member is not None and not (unique and id(member) in seen):
                    seen.add(id(member))
                    yield f"{path}.{name}" if path else name, member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield the parameters with their dotted paths."""
        return self._named_members("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the buffers with their dotted paths."""
        return self._named_members("_buffers", prefix, recurse, remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Yield the direct submodules with their names."""
        return self._named_members("_modules", "", False, True)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yield each parameter once."""
        return (param for _, param in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield each buffer once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def children(self) -> Iterator[Module]:
        """Yield each direct submodule once."""
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        """Yield this module and each below it once."""
        return (module for _, module in self.named_modules())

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

    def _apply(self, fn: Callable[[Tensor], Tensor]) -> Self:
        """Convert every tensor. Parameters stay the same objects, so optimizers and ties keep working."""
        for child in self.children():
            child._apply(fn)
        with no_grad():
            for param in self.parameters(recurse=False):
                grad = None if param.grad is None else fn(param.grad)
                if (converted := fn(param)) is not param:
                    param.data, param.grad = converted, grad
        self._buffers.update({name: fn(buffer) for name, buffer in self._buffers.items() if buffer is not None})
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
        device, dtype, _ = parse_destination("to", args, device, dtype)
        if dtype is not None and not dtype._differentiable:
            raise TypeError(f"Module.to: needs a floating-point or complex dtype, got {dtype}")
        rank = {_device.memory_format.channels_last: (4,), _device.memory_format.channels_last_3d: (5,)}

        def convert(x: Tensor) -> Tensor:
            layout = memory_format if memory_format and x.ndim in rank.get(memory_format, (4, 5)) else None
            return x.to(device=device, dtype=dtype if x.dtype._differentiable else None, memory_format=layout)

        return self._apply(convert)

    def _to_floating(self, dtype: _dtypes.dtype) -> Self:
        return self._apply(lambda x: x.to(dtype) if x.is_floating_point() else x)

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        return self._apply(lambda x: x.cuda(device))

    def half(self) -> Self:
        return self._to_floating(_dtypes.float16)

    def bfloat16(self) -> Self:
        return self._to_floating(_dtypes.bfloat16)

    def float(self) -> Self:
        return self._to_floating(_dtypes.float32)

    def double(self) -> Self:
        return self._to_floating(_dtypes.float64)

    # State

    def _own_state(self) -> dict[str, Tensor]:
        members = {**self._parameters, **self._buffers}
        return {
            name: x for name, x in members.items() if x is not None and name not in self._non_persistent_buffers_set
        }

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:
        """Return the parameters and persistent buffers by dotted path. They share this module's memory."""
        destination = OrderedDict() if destination is None else destination
        destination.update({prefix + name: x if keep_vars else x.detach() for name, x in self._own_state().items()})
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return destination

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copy in the values of a ``state_dict``, or with ``assign`` take its tensors. An error changes nothing."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: needs a dict, got {type(state_dict).__name__}")
        slots = {
            f"{path}.{name}" if path else name: (module, name, x)
            for path, module in self.named_modules(remove_duplicate=False)
            for name, x in module._own_state().items()
        }
        # Checkpoints from before batch norm counted its batches load in PyTorch too.
        missing = [key for key, slot in slots.items() if key not in state_dict and slot[1] != "num_batches_tracked"]
        keys = _IncompatibleKeys(missing, [key for key in state_dict if key not in slots])
        problems = [
            f"{kind} key(s) in state_dict: {', '.join(map(repr, names))}."
            for kind, names in zip(("Missing", "Unexpected"), keys)
            if strict and names
        ]
        given = {key: state_dict[key] for key in slots if key in state_dict}
        for key, value in given.items():
            if not isinstance(value, Tensor):
                problems.append(f"{key} must be a Tensor, got {type(value).__name__}.")
            elif value.shape != (shape := slots[key][2].shape) and (tuple(value.shape), tuple(shape)) != ((1,), ()):
                problems.append(f"size mismatch for {key}: the checkpoint has {value.shape}, and the model {shape}.")
        if problems:
            raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *problems]))
        with no_grad():
            for key, value in given.items():
                module, name, x = slots[key]
                if assign:
                    setattr(module, name, Parameter(value, x.requires_grad) if isinstance(x, Parameter) else value)
                else:
                    x.copy_(value.reshape(x.shape))
        return keys

    # Hooks

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call ``hook(module, args)`` before ``forward``. It may return new arguments."""
        return RemovableHandle(self._hooks, Hook("before forward", hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call ``hook(module, args, output)`` after ``forward``. It may return a new output."""
        return RemovableHandle(self._hooks, Hook("after forward", hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call ``hook(module, grad_output)`` when the outputs' gradients are known. It may return new ones."""
        return RemovableHandle(self._hooks, Hook("before backward", hook), prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call ``hook(module, grad_input, grad_output)`` after the module's backward. It may return new ones."""
        return RemovableHandle(self._hooks, Hook("after backward", hook), prepend)

    # Printing

    def extra_repr(self) -> str:
        """Return the settings to show between the parentheses of ``repr``."""
        return ""

    def __repr__(self) -> str:
        own, children = (
            self.extra_repr().splitlines(),
            [f"({name}): {child!r}" for name, child in self._modules.items()],
        )
        body = "\n".join(own + children)
        if children or len(own) > 1:
            body = "\n" + textwrap.indent(body, "  ") + "\n"
        return f"{type(self).__name__}({body})"

    def _settings(self, *names: str, **unless: Any) -> str:
        """``name=value`` for the attributes ``names``, and for those in ``unless`` that differ from it."""
        shown = [*names, *(name for name, default in unless.items() if getattr(self, name) != default)]
        return ", ".join(f"{name}={getattr(self, name)}" for name in shown)

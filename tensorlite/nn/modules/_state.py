"""Saving and loading a module's state.

Programs override ``_save_to_state_dict`` and ``_load_from_state_dict``, so those have PyTorch's names and arguments.
"""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..._core.graph import RemovableHandle
from ..._core.modes import no_grad
from ..._core.tensor import Tensor
from ..parameter import Parameter, is_lazy

_EXTRA_STATE_KEY_SUFFIX = "_extra_state"

STATE_HOOKS = (
    "_state_dict_pre_hooks", "_state_dict_hooks", "_load_state_dict_pre_hooks", "_load_state_dict_post_hooks",
)  # fmt: skip


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class _LoadHook(NamedTuple):
    """A hook that is told its module. A bound one would keep the module alive, and be copied wrongly."""

    function: Callable[..., Any]


def _own_tensors(module: Stateful) -> dict[str, Tensor]:
    members = {**module._parameters, **module._buffers}
    return {name: x for name, x in members.items() if x is not None and name not in module._non_persistent_buffers_set}


def _overrides(module: Stateful, method: str) -> bool:
    return getattr(type(module), method) is not getattr(Stateful, method)


@no_grad()
def _load_tensor(module: Stateful, prefix: str, name: str, own: Any, value: Any, assign: bool) -> str | None:
    """Return what is wrong with ``value``, or else load it."""
    if not isinstance(value, Tensor):
        return f"{prefix}{name} must be a Tensor, got {type(value).__name__}."
    if is_lazy(value):
        return None if is_lazy(own) else f"{prefix}{name} is uninitialized in the checkpoint."
    if is_lazy(own):
        own.materialize(value.shape)
    value = value[0] if value._shape == (1,) and not own._shape else value  # from before there were 0-d tensors
    if value._shape != own._shape:
        return f"size mismatch for {prefix}{name}: the checkpoint has {value.shape}, and the model {own.shape}."
    if not assign and value.is_meta and not own.is_meta:
        return f"{prefix}{name} is on the meta device in the checkpoint, so it has no values to copy."
    if not assign:
        if own.is_meta and not value.is_meta:
            warnings.warn(
                f"for {prefix}{name}: copying from a non-meta parameter to a meta one keeps no values, and so is a "
                "no-op. Pass `assign=True` to take the checkpoint's tensors, or call to_empty() first.",
                stacklevel=2,
            )
        own.copy_(value)
    elif isinstance(own, Parameter):
        param = value if isinstance(value, Parameter) else Parameter(value, False)
        setattr(module, name, param.requires_grad_(own.requires_grad))
    else:
        setattr(module, name, value)
    return None


class Stateful:
    """The part of ``Module`` that deals in state dicts."""

    _version = 1  # of the layout of a class's state, which a checkpoint records
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _state_dict_pre_hooks: dict[int, Any]
    _state_dict_hooks: dict[int, Any]
    _load_state_dict_pre_hooks: dict[int, Any]
    _load_state_dict_post_hooks: dict[int, Any]

    def get_extra_state(self) -> Any:
        """Override this and :meth:`set_extra_state` to keep any object in the ``state_dict``."""
        raise RuntimeError(f"get_extra_state: {type(self).__name__} does not override it")

    def set_extra_state(self, state: Any) -> None:
        """Take back what :meth:`get_extra_state` returned."""
        raise RuntimeError(f"set_extra_state: {type(self).__name__} does not override it")

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name, x in _own_tensors(self).items():
            destination[prefix + name] = x if keep_vars or is_lazy(x) else x.detach()
        if _overrides(self, "get_extra_state"):
            destination[prefix + _EXTRA_STATE_KEY_SUFFIX] = self.get_extra_state()

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:
        """Return the parameters and persistent buffers by dotted path. They share this module's memory."""
        if destination is None:
            vars(destination := OrderedDict())["_metadata"] = OrderedDict()
        metadata = getattr(destination, "_metadata", {})[prefix[:-1]] = {"version": self._version}
        for hook in list(self._state_dict_pre_hooks.values()):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in list(self._state_dict_hooks.values()):
            returned = hook(self, destination, prefix, metadata)
            destination = destination if returned is None else returned
        return destination

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own state, and note in the three lists what does not fit."""
        arguments = state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        for hook in list(self._load_state_dict_pre_hooks.values()):
            hook.function(self, *arguments) if isinstance(hook, _LoadHook) else hook(*arguments)
        own: dict[str, Any] = _own_tensors(self) | (
            {_EXTRA_STATE_KEY_SUFFIX: None} if _overrides(self, "set_extra_state") else {}
        )
        assign = local_metadata.get("assign_to_params_buffers", False)
        for name, x in own.items():
            if (key := prefix + name) not in state_dict:
                missing_keys += [key] if strict else []
            elif x is None:
                self.set_extra_state(state_dict[key])
            elif problem := _load_tensor(self, prefix, name, x, state_dict[key], assign):
                error_msgs.append(problem)
        for key in state_dict if strict else ():
            name, nested, _ = key.removeprefix(prefix).partition(".")
            if key.startswith(prefix) and name not in (self._modules if nested else own):
                unexpected_keys.append(key)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copy in the values of a ``state_dict``, or with ``assign`` take its tensors.

        Entries that fit are loaded even if others raise, as in PyTorch: programs catch the error and go on.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: needs a dict, got {type(state_dict).__name__}")
        metadata, keys = getattr(state_dict, "_metadata", None) or {}, _IncompatibleKeys([], [])
        problems: list[str] = []

        def load(module: Stateful, state: dict[str, Any], prefix: str) -> None:
            notes = {**metadata.get(prefix[:-1], {}), **({"assign_to_params_buffers": True} if assign else {})}
            module._load_from_state_dict(state, prefix, notes, True, *keys, problems)
            parts: dict[str, dict[str, Any]] = {}
            for key, value in state.items():
                name, nested, _ = key.removeprefix(prefix).partition(".")
                if nested and key.startswith(prefix):
                    parts.setdefault(name, {})[key] = value
            for name, child in module._modules.items():
                if child is not None:
                    load(child, parts.get(name, {}), f"{prefix}{name}.")
            for hook in list(module._load_state_dict_post_hooks.values()):
                hook(module, keys)

        load(self, OrderedDict(state_dict), "")  # a copy, since hooks edit it
        problems[:0] = [
            f"{kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in names) + "."
            for kind, names in zip(("Missing", "Unexpected"), keys)
            if strict and names
        ]
        if problems:
            raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *problems]))
        return keys

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call ``hook(module, prefix, keep_vars)`` before this module's state is saved."""
        return RemovableHandle(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call ``hook(module, state_dict, prefix, local_metadata)``, which may edit the saved state."""
        return RemovableHandle(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Before loading, call ``hook`` with the module and the arguments of ``_load_from_state_dict``."""
        return self._register_load_state_dict_pre_hook(hook, True)

    def _register_load_state_dict_pre_hook(
        self, hook: Callable[..., Any], with_module: bool = False
    ) -> RemovableHandle:
        return RemovableHandle(self._load_state_dict_pre_hooks, _LoadHook(hook) if with_module else hook)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """After loading, call ``hook(module, incompatible_keys)``, which may edit the two lists of keys."""
        return RemovableHandle(self._load_state_dict_post_hooks, hook)

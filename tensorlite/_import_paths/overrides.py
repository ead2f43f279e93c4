"""Taking public calls over with ``__torch_function__``, from a class or for a block."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Self

from tensorlite._core import overriding
from tensorlite._core.overriding import _is_torch_function_mode_enabled
from tensorlite._core.overriding import pop_mode as _pop_mode
from tensorlite._core.overriding import push_mode as _push_mode
from tensorlite._core.overriding import without_newest_mode as _pop_mode_temporarily  # noqa: F401
from tensorlite._core.tensor import Tensor
from tensorlite._operations._subclasses import KEEP_THEIR_CLASS

__all__ = [
    "BaseTorchFunctionMode", "TorchFunctionMode", "get_default_nowrap_functions", "get_overridable_functions",
    "handle_torch_function", "has_torch_function", "has_torch_function_unary", "has_torch_function_variadic",
    "is_tensor_like", "is_tensor_method_or_property", "resolve_name", "wrap_torch_function",
]  # fmt: skip

_NAMESPACES = ("", ".nn.functional", ".linalg", ".fft", ".special", ".sparse")


class TorchFunctionMode:
    """In a ``with`` block, this object's ``__torch_function__`` gets every public call of the thread.

    It does not get the calls that it makes itself. Those go to the mode of the enclosing block, if there is one.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_function__")

    def __enter__(self) -> Self:
        _push_mode(self)
        return self

    def __exit__(self, *error: object) -> None:
        _pop_mode()


class BaseTorchFunctionMode(TorchFunctionMode):
    """A mode that passes every call on."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **kwargs or {})


def _get_current_function_mode_stack() -> list[Any]:
    return list(overriding.STATE.modes)


def _get_current_function_mode() -> Any:
    return overriding.STATE.modes[-1] if overriding.STATE.modes else None


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Return whether a mode or one of these arguments would take a call over."""
    return _is_torch_function_mode_enabled() or bool(overriding.overriding_arguments(relevant_args))


def has_torch_function_unary(obj: Any) -> bool:
    """Return ``has_torch_function((obj,))``."""
    return has_torch_function((obj,))


def has_torch_function_variadic(*args: Any) -> bool:
    """Return ``has_torch_function(args)``."""
    return has_torch_function(args)


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    """Hand the call ``public_api(*args, **kwargs)`` to the newest mode, or else to ``relevant_args``."""
    return overriding.offer_to(relevant_args, public_api, args, kwargs)


def wrap_torch_function(dispatcher: Callable[..., Iterable[Any]]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that lets a function be taken over by the arguments that ``dispatcher`` picks."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def public(*args: Any, **kwargs: Any) -> Any:
            relevant = tuple(dispatcher(*args, **kwargs))
            if has_torch_function(relevant):
                return overriding.offer_to(relevant, public, args, kwargs)
            return function(*args, **kwargs)

        return public

    return decorate


def is_tensor_like(inp: Any) -> bool:
    """Return whether this is a tensor, or an object whose class has ``__torch_function__``."""
    return hasattr(type(inp), "__torch_function__")


def get_default_nowrap_functions() -> set[Callable[..., Any]]:
    """Return the functions whose results a subclass leaves as they are, such as the getter of ``grad``."""
    return set(KEEP_THEIR_CLASS)


def _is_overridable(value: Any) -> bool:
    return inspect.isfunction(value) and hasattr(value, "is_overridable")


@functools.cache
def _members() -> dict[Any, dict[str, Any]]:
    """What can be taken over, by its namespace and its name in PyTorch."""
    found: dict[Any, dict[str, Any]] = {}
    for path in _NAMESPACES:
        module = importlib.import_module("tensorlite" + path)
        found[module] = {f"torch{path}.{name}": x for name, x in vars(module).items() if _is_overridable(x)}
    found[Tensor] = {}
    for name, member in vars(Tensor).items():
        if _is_overridable(member) or name in ("size", "numel"):
            found[Tensor][f"torch.Tensor.{name}"] = member
        elif isinstance(member, property):
            found[member] = {f"torch.Tensor.{name}.__get__": member.__get__}
    return found


@functools.cache
def _names() -> dict[Any, str]:
    return {member: name for members in reversed(_members().values()) for name, member in members.items()}


def get_overridable_functions() -> dict[Any, list[Callable[..., Any]]]:
    """Return the functions that ``__torch_function__`` can take over, by their namespace."""
    return {namespace: list(members.values()) for namespace, members in _members().items()}


def resolve_name(f: Any) -> str | None:
    """Return the dotted name of a function that ``__torch_function__`` was given, such as ``"torch.Tensor.add"``."""
    return _names().get(f)


def is_tensor_method_or_property(func: Callable[..., Any]) -> bool:
    """Return whether a function that ``__torch_function__`` was given is a member of ``Tensor``."""
    return func.__name__ == "__get__" or inspect.getattr_static(Tensor, func.__name__, None) is func

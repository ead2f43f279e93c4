"""``__torch_function__``: an argument, or a *function mode*, takes a public call over.

Each public call looks up its arguments' classes in ``INERT``. Nothing global is switched on for a subclass, so its
instances slow no call that they are not in.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

from .._device import device, layout, memory_format
from .._dtypes import DType
from .._shapes import Size
from .interception import CALL_HOOKS, CallHook, Operands, Options, add_hook

F = TypeVar("F", bound=Callable[..., Any])

PLAIN_TENSORS: set[type] = set()  # Tensor, and its subclasses that override nothing, such as Parameter
PLAIN_OPERANDS: set[type] = {int, float}  # and the plain tensors
INERT: set[type] = {
    int, float, bool, complex, str, slice, range, type(None), type(...), DType, device, layout, memory_format, Size,
}  # fmt: skip
_DATA = frozenset([int, float, bool, complex, list, tuple])
_LONGEST_SHAPE = 64  # A longer list that starts with a number is data, and is not searched.

# These take any object, or read a tensor as mere data. Modes see only the second kind.
_NEVER_OFFERED = frozenset(["is_tensor", "is_storage", "typename", "as_subclass", "from_numpy", "from_dlpack"])
_READ_AS_DATA = frozenset(["tensor", "as_tensor", "asarray"])
_FIRST_ALONE_COUNTS = frozenset(["new", "new_tensor"])


class _Local(threading.local):
    asks_arguments = True
    asks_modes = True
    modes: tuple[Any, ...] = ()


STATE = _Local()


class DisableTorchFunctionSubclass:
    """In this block, no argument's ``__torch_function__`` is called, so results are plain tensors."""

    def __enter__(self) -> None:
        self._outer = STATE.asks_arguments, STATE.asks_modes
        STATE.asks_arguments = False

    def __exit__(self, *error: object) -> None:
        STATE.asks_arguments, STATE.asks_modes = self._outer


class DisableTorchFunction(DisableTorchFunctionSubclass):
    """In this block, neither an argument's ``__torch_function__`` nor a mode's is called."""

    def __enter__(self) -> None:
        super().__enter__()
        STATE.asks_modes = False


def _run_plainly(func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
    with DisableTorchFunctionSubclass():
        return func(*args, **kwargs or {})


# As a class's ``__torch_function__``, this says that it has none.
_disabled_torch_function_impl: Any = staticmethod(_run_plainly)


def _disabled_torch_dispatch_impl(*args: Any, **kwargs: Any) -> Any:
    """As a class's ``__torch_dispatch__``, this says that it has none."""
    return NotImplemented


def _is_torch_function_enabled() -> bool:
    return STATE.asks_arguments


def _is_torch_function_mode_enabled() -> bool:
    return bool(STATE.modes) and STATE.asks_modes


def declare_plain(cls: type) -> None:
    PLAIN_TENSORS.add(cls)
    PLAIN_OPERANDS.add(cls)
    INERT.add(cls)


def overrides(cls: type) -> bool:
    """Whether instances of ``cls`` take over the calls that they are in."""
    return cls not in INERT and getattr(cls, "__torch_function__", _run_plainly) is not _run_plainly


def _items(argument: Any) -> Iterable[Any]:
    """What may override in one argument: itself, or the items of a sequence."""
    if not isinstance(argument, (list, tuple)) or overrides(type(argument)):
        return (argument,)
    return () if len(argument) > _LONGEST_SHAPE and type(argument[0]) in _DATA else argument


def takes_over(argument: Any) -> bool:
    """Whether an argument that is not inert must be offered the call."""
    if type(argument) is tuple and INERT.issuperset(map(type, argument)):  # an index or a shape, quickly
        return False
    items = _items(argument)
    return not INERT.issuperset(map(type, items)) and STATE.asks_arguments and any(map(overrides, map(type, items)))


def overriding_arguments(arguments: Iterable[Any]) -> list[Any]:
    """One of each class that overrides, from left to right, except that a subclass comes before its bases."""
    found: list[Any] = []
    for x in arguments if STATE.asks_arguments else ():
        if overrides(type(x)) and all(type(each) is not type(x) for each in found):
            found.insert(next((at for at, each in enumerate(found) if isinstance(x, type(each))), len(found)), x)
    return found


def offer(name: str, func: Callable[..., Any], args: Operands, kwargs: Options) -> Any:
    """Hand a public call to whatever overrides it."""
    if name in _NEVER_OFFERED or (name in _READ_AS_DATA and not _is_torch_function_mode_enabled()):
        with DisableTorchFunction():
            return func(*args, **kwargs)
    counted = args[:1] if name in _FIRST_ALONE_COUNTS else () if name in _READ_AS_DATA else (*args, *kwargs.values())
    return offer_to([x for argument in counted for x in _items(argument)], func, args, kwargs)


def offer_to(candidates: Iterable[Any], func: Callable[..., Any], args: Operands, kwargs: Options) -> Any:
    """Ask the newest mode, and then each candidate that overrides, until one does not return ``NotImplemented``."""
    found = overriding_arguments(candidates)
    types = tuple(map(type, found))
    if _is_torch_function_mode_enabled():
        with without_newest_mode() as mode:
            result = mode.__torch_function__(func, types, args, kwargs)
        if result is not NotImplemented:
            return result
    elif not found:
        return _run_plainly(func, types, args, kwargs)
    for x in found:
        result = x.__torch_function__(func, types, args, kwargs)
        if result is not NotImplemented:
            return result
    name = getattr(func, "__name__", func)
    raise TypeError(f"no implementation found for '{name}' on types that implement __torch_function__: {list(types)}")


def mark_overridable(public: F) -> F:
    public.is_overridable = True  # type: ignore[attr-defined]
    return public


def overridable(definition: F) -> F:
    """Let ``__torch_function__`` take over a function that is not an op, and so is none of the other hooks' concern."""

    @functools.wraps(definition)
    def public(*args: Any, **kwargs: Any) -> Any:
        for x in (*args, *kwargs.values()) if kwargs else args:
            if type(x) not in INERT and takes_over(x):
                return offer(definition.__name__, public, args, kwargs)
        if CALL_HOOKS and _is_torch_function_mode_enabled():
            return offer(definition.__name__, public, args, kwargs)
        return definition(*args, **kwargs)

    return mark_overridable(cast(F, public))


# Function modes


class _Modes(CallHook):
    """It is listed once for each mode that is on, in any thread."""

    rank = 0

    def applies(self, name: str, args: Operands, kwargs: Options) -> bool:
        return _is_torch_function_mode_enabled()

    def call(self, name: str, public: Callable[..., Any], args: Operands, kwargs: Options) -> Any:
        return offer(name, public, args, kwargs)


MODES_HOOK = _Modes()


def push_mode(mode: Any) -> None:
    STATE.modes += (mode,)
    add_hook(MODES_HOOK)


def pop_mode() -> Any:
    if not STATE.modes:
        raise RuntimeError("there is no function mode to leave")
    mode, STATE.modes = STATE.modes[-1], STATE.modes[:-1]
    CALL_HOOKS.remove(MODES_HOOK)
    return mode


@contextlib.contextmanager
def without_newest_mode() -> Iterator[Any]:
    """A mode does not see the calls that it makes itself."""
    modes = STATE.modes
    STATE.modes = modes[:-1]
    try:
        yield modes[-1]
    finally:
        STATE.modes = modes

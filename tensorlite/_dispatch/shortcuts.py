"""Remembering which primitives a public call comes down to, so that its arguments are checked only once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .._core.interception import CALL_HOOKS, Operands, Options, hook_for, pushed
from .._core.modes import LOCAL
from .._core.overriding import PLAIN_TENSORS
from .._device import device, memory_format
from .._dtypes import DType
from .._remembered import SHORTCUTS, SIGHTINGS, remember
from .._shapes import Size
from ..backends._selection import CHOSEN, DEFAULT
from .listening import Listener, listeners
from .replays import replay_of
from .spellings import NAMED_ERRORS, UNUSUAL, as_error_of

F = TypeVar("F", bound=Callable[..., Any])

LEARNT_AT = 3  # Learning costs as much as many calls, so arguments that seldom recur are not worth it.
_ABSENT: Any = object()
_UNLEARNT = object()
_MOST_REPLAYS = 6  # for one key, each for calls that want other gradients, or are compiled
_MOST_ITEMS = 16  # in an argument that is a sequence
_CONSTANTS = frozenset([int, bool, float, str, type(None), type(...), DType, device, memory_format])
_SEQUENCES = frozenset([tuple, list, Size])
_DESCRIPTION = itertools.repeat("_description")


def planned(definition: F) -> F:
    """Promise that the primitives which an op calls depend only on its arguments, and not on any setting.

    Of a tensor, it may look at the description and at ``requires_grad``. A call that recurs then goes straight to the
    plans of those primitives.
    """
    definition.is_planned = True  # type: ignore[attr-defined]
    return definition


def not_planned() -> None:
    """Withdraw that promise for the running call, which does something besides primitives, such as warning."""
    for listener in listeners():
        listener.heard_all = False


def with_shortcuts(public: F, name: str) -> F:
    """Put the table of shortcuts in front of the public form of a ``planned`` op."""

    @functools.wraps(public)
    def call(x: Any = _ABSENT, first: Any = _ABSENT, second: Any = _ABSENT, /, *more: Any, **kwargs: Any) -> Any:
        state = LOCAL.state
        key: Any = None
        if not (state.modes or (CALL_HOOKS and hook_for(name, (x, first, second, *more), kwargs))):
            # A tensor counts by its description. The types tell 1 from True and 1.0, which are equal as keys.
            head = x._description if type(x) in PLAIN_TENSORS else _key_of(x)
            if first is _ABSENT:
                key = call, CHOSEN.get(DEFAULT[0]), head
            else:
                kind = type(first)
                one = first if kind is int else tuple(first) if kind is list else getattr(first, "_description", first)
                two = second if second is _ABSENT else getattr(second, "_description", second)
                key = call, CHOSEN.get(DEFAULT[0]), head, one, kind, two, type(second)
            rest = more
            if more or kwargs:
                rest = *more, *kwargs.values()
                key = *key, tuple(kwargs), *map(getattr, rest, _DESCRIPTION, rest), *map(type, rest)
            try:
                replay = SHORTCUTS.get(key, _no_replay)
            except TypeError:  # an argument cannot be hashed
                key = None
            else:
                try:
                    result = replay(state, x, first, second, rest)
                except (*NAMED_ERRORS, MemoryError) as error:
                    raise as_error_of(name, error) from None
                if result is None:
                    key = None
                elif result is not _UNLEARNT:
                    return result
        args = (x, first, second, *more) if second is not _ABSENT else (x, first) if first is not _ABSENT else (x,)
        args = () if x is _ABSENT else args
        return public(*args, **kwargs) if key is None else _learn(key, public, args, kwargs)

    return cast(F, call)


def _no_replay(state: Any, x: Any, first: Any, second: Any, rest: Any) -> Any:
    return _UNLEARNT


def _key_of(value: Any) -> Any:
    kind = type(value)
    if kind in _SEQUENCES and len(value) <= _MOST_ITEMS:
        return kind, *[x._description if type(x) in PLAIN_TENSORS else x for x in value]
    return kind, value


def _is_plain(value: Any, may_list_tensors: bool) -> bool:
    """Whether a key says all that matters about an argument, keeps no tensor alive, and overrides nothing."""
    if type(value) in _SEQUENCES and len(value) <= _MOST_ITEMS:
        return all(type(item) is int or (may_list_tensors and type(item) in PLAIN_TENSORS) for item in value)
    return type(value) in _CONSTANTS or type(value) in PLAIN_TENSORS


def _learn(key: Any, public: Any, args: Operands, kwargs: Options) -> Any:
    for at, value in enumerate((*args, *kwargs.values())):
        if type(value) not in _CONSTANTS and not _is_plain(value, bool(args) and not at):
            return public(*args, **kwargs)
    if not LEARNT_AT <= remember(SIGHTINGS, key, SIGHTINGS.get(key, 0) + 1) < LEARNT_AT + _MOST_REPLAYS:
        return public(*args, **kwargs)
    arguments = dict(zip(("x", "first", "second"), args))
    arguments |= {f"rest[{at}]": value for at, value in enumerate((*args[3:], *kwargs.values()))}
    with pushed(listener := Listener(arguments)):
        result = public(*args, **kwargs)
    listener.heard_all &= UNUSUAL.isdisjoint(kwargs) and "out" not in kwargs
    remember(SHORTCUTS, key, replay_of(listener, result, SHORTCUTS.get(key, _no_replay)))
    return result

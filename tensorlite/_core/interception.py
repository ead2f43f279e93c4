"""The two places where something other than the op itself can act.

A *call hook* sees a public call, such as ``a + b`` or ``F.linear(x, w)``, with the user's own arguments. A *mode* sees
each primitive that such a call comes down to. While there is none, each costs one test.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .modes import LOCAL, ThreadState

if TYPE_CHECKING:
    from .graph import Node
    from .registry import Operation
    from .tensor import Tensor

Operands = tuple[Any, ...]
Options = dict[str, Any]


class CallHook:
    """Acts on the public calls of every thread while it is in ``CALL_HOOKS``."""

    rank: int  # hooks of a lower rank get a call first

    def applies(self, name: str, args: Operands, kwargs: Options) -> bool:
        """Whether to take this call. It must say no while its own ``call`` is running the same one."""
        raise NotImplementedError

    def call(self, name: str, public: Callable[..., Any], args: Operands, kwargs: Options) -> Any:
        raise NotImplementedError


CALL_HOOKS: list[CallHook] = []
_ADDING = threading.Lock()


def add_hook(hook: CallHook) -> None:
    with _ADDING:
        CALL_HOOKS.insert(sum(each.rank < hook.rank for each in tuple(CALL_HOOKS)), hook)


def hook_for(name: str, args: Operands, kwargs: Options) -> CallHook | None:
    for hook in tuple(CALL_HOOKS):  # a copy, since other threads may add or remove theirs
        if hook.applies(name, args, kwargs):
            return hook
    return None


class Mode:
    """Acts on the primitives of one thread while it is on that thread's stack. Each method passes the work on.

    The newest mode gets a primitive first. The primitives that it calls in turn go to the modes below it. A mode can
    also be the *format* of a tensor's description, and then gets the primitives on that tensor after all the others.
    """

    transforms = False  # whether it changes what ops compute, as vmap does, and so needs every step to be in its sight

    def primitive(self, op: Operation, operands: Operands, options: Options) -> Any:
        return op(*operands, **options)

    def backward(self, node: Node, run: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        """One step of a backward pass. ``run()`` returns the gradients that the node sends on."""
        return run()

    def function(self, function: Any, args: Operands, kwargs: Options) -> Any:
        """A call of an ``autograd.Function``, which only a mode that transforms gets. Returns its result and ctx."""
        raise NotImplementedError

    def before_accumulating(self) -> None:
        """A backward pass is about to add to the ``.grad`` of leaves."""

    def update(self, op: str, compute: Callable[..., Tensor], target: Tensor, args: Operands, kwargs: Options) -> bool:
        """As a format, do an in-place op in a way of its own, and return whether it did."""
        return False


def send_to_newest_mode(state: ThreadState, op: Operation, operands: Operands, options: Options) -> Any:
    modes = state.modes
    state.modes = modes[:-1]
    try:
        return modes[-1].primitive(op, operands, options)
    finally:
        state.modes = modes


def watched_backward(node: Node, run: Callable[[], Sequence[Any]]) -> Sequence[Any]:
    for mode in LOCAL.state.modes:
        run = functools.partial(mode.backward, node, run)
    return run()


@contextlib.contextmanager
def only_modes(modes: tuple[Mode, ...]) -> Iterator[None]:
    """Make ``modes`` this thread's whole stack for a block."""
    state = LOCAL.state
    outer, state.modes = state.modes, modes
    try:
        yield
    finally:
        state.modes = outer


@contextlib.contextmanager
def pushed(mode: Mode) -> Iterator[None]:
    """Make ``mode`` the newest for a block. Modes that the block switches on or off stay so."""
    LOCAL.state.modes += (mode,)
    try:
        yield
    finally:
        switch(mode, False)


def without(mode: Mode) -> contextlib.AbstractContextManager[None]:
    return only_modes(tuple(each for each in LOCAL.state.modes if each is not mode))


def switch(mode: Mode, on: bool) -> None:
    """Add or remove a mode that watches, with no need to nest. It goes below the others, to see what really runs."""
    others = tuple(each for each in LOCAL.state.modes if each is not mode)
    LOCAL.state.modes = (mode, *others) if on else others


def switch_for_new_threads(mode: Mode, on: bool) -> None:
    others = tuple(each for each in ThreadState.first_modes if each is not mode)
    ThreadState.first_modes = (mode, *others) if on else others


def transforms() -> list[Mode]:
    """This thread's modes that transform, the oldest first."""
    return [mode for mode in LOCAL.state.modes if mode.transforms]


def is_transformed() -> bool:
    return bool(LOCAL.state.modes and transforms())


def needs_plain_ops() -> bool:
    """Whether what runs now will be differentiated or batched. A fused backward kernel can be neither."""
    return LOCAL.state.recording or is_transformed()


class Watcher(Mode):
    """A mode made of one function, ``primitive(op, operands, options)``."""

    def __init__(self, primitive: Callable[[Any, Operands, Options], Any]) -> None:
        self.primitive = primitive  # type: ignore[method-assign,assignment]

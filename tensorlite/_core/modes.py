"""The state of each thread, and the grad modes, which say whether its ops are recorded."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, ClassVar, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class VersionCounter:
    """Counts the writes that autograd sees to a tensor and its views."""

    __slots__ = ("count",)

    def __init__(self) -> None:
        self.count = 0


INFERENCE_COUNTER = VersionCounter()  # that of every tensor made in inference mode, which marks it as such


class ThreadState:
    __slots__ = (
        "grad_enabled", "inference", "recording", "first_counter", "modes", "saved_hooks", "saving_for", "compiling",
        "defers", "segment", "is_disabled",
    )  # fmt: skip
    first_modes: ClassVar[tuple[Any, ...]] = ()  # the stack that a new thread starts with

    def __init__(self) -> None:
        self.modes = self.first_modes  # see ``interception``
        self.saved_hooks: Any = None  # the pair from the innermost ``saved_tensors_hooks``
        self.saving_for = ""  # the name of the node that last called the pack hook
        self.compiling: Any = None  # in a compiled call, what takes over each plan. See ``_compiling``
        self.defers = False  # whether that may put ops off
        self.segment: Any = None  # the ops that it has put off
        self.is_disabled = False  # whether this is inside a function that ``compiler.disable`` has marked
        self.set(True, False)

    def set(self, grad_enabled: bool, inference: bool) -> None:
        self.grad_enabled, self.inference = grad_enabled, inference
        self.recording = grad_enabled and not inference
        self.first_counter = INFERENCE_COUNTER if inference else None


class _Local(threading.local):
    def __init__(self) -> None:
        self.state = ThreadState()


LOCAL = _Local()


def is_grad_enabled() -> bool:
    """Return whether ops in this thread are recorded for ``backward``."""
    return LOCAL.state.grad_enabled


def is_inference_mode_enabled() -> bool:
    """Return whether this thread is inside ``inference_mode``."""
    return LOCAL.state.inference


class _Mode:
    """A grad mode, as a context manager or a decorator."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if args and callable(args[0]):  # a decorator written without parentheses
            return cls()(args[0])
        return super().__new__(cls)

    def __init__(self, grad_enabled: bool = True, inference: bool | None = None) -> None:
        self._wanted = grad_enabled, inference
        self._outer: list[tuple[bool, bool]] = []

    def __enter__(self) -> None:
        state, (grad_enabled, inference) = LOCAL.state, self._wanted
        self._outer.append((state.grad_enabled, state.inference))
        state.set(grad_enabled, state.inference if inference is None else inference)

    def __exit__(self, *error: object) -> None:
        LOCAL.state.set(*self._outer.pop())

    def __call__(self, function: F) -> F:
        def in_mode(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            with _Mode(*self._wanted):
                return call(*args, **kwargs)

        def plain(*args: Any, **kwargs: Any) -> Any:
            return in_mode(function, *args, **kwargs)

        def generating(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            """The mode holds while the generator runs, and not while its consumer does."""
            generator = function(*args, **kwargs)
            resume, sent = generator.send, None
            while True:
                try:
                    item = in_mode(resume, sent)
                except StopIteration as end:
                    return end.value
                try:
                    resume, sent = generator.send, (yield item)
                except BaseException as error:
                    resume, sent = generator.throw, error

        return cast(F, functools.wraps(function)(generating if inspect.isgeneratorfunction(function) else plain))


class no_grad(_Mode):
    """Do not record ops, in a ``with`` block or a decorated function."""

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_Mode):
    """Record ops again inside ``no_grad``."""

    def __init__(self) -> None:
        super().__init__(True)


class inference_mode(_Mode):
    """Like ``no_grad``, and the tensors made inside can never be saved for ``backward``."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode, mode)


class set_grad_enabled(_Mode):
    """Turn recording on or off: for good when called, or for a block or a decorated function."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        if not self._outer:
            super().__enter__()

    def __call__(self, function: F) -> F:
        if self._outer:
            self.__exit__()
        return super().__call__(function)

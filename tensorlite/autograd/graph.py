"""The type of ``tensor.grad_fn``, and tools that act on the tape."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._core import writes
from .._core.graph import Node
from .._core.modes import LOCAL
from .._core.tensor import Tensor, as_tuple

__all__ = ["Node", "disable_saved_tensors_hooks", "increment_version", "save_on_cpu", "saved_tensors_hooks"]


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tell autograd of a write that it could not see, such as one through NumPy."""
    for x in as_tuple(tensor):
        writes.count_write(x)


class saved_tensors_hooks:
    """Decide how tensors are kept for backward, for the ops of this thread inside a ``with`` block.

    ``pack_hook(tensor)`` returns anything to keep in its place, and ``unpack_hook`` makes an equal tensor of that when
    backward needs it. Only the innermost block counts. Autograd no longer checks such a tensor for later writes.
    """

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        self._outer: list[Any] = []

    def __enter__(self) -> None:
        if _refusal.message is not None:
            raise RuntimeError(_refusal.message)
        self._outer.append(LOCAL.state.saved_hooks)
        LOCAL.state.saved_hooks = self.pack_hook, self.unpack_hook

    def __exit__(self, *error: object) -> None:
        LOCAL.state.saved_hooks = self._outer.pop()


class save_on_cpu(saved_tensors_hooks):
    """Keep the tensors for backward on the CPU: with ``pin_memory``, those of ``device_type`` in pinned memory."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        def pack(x: Tensor) -> tuple[Any, Tensor]:
            moved = x.cpu()
            return x.device, moved.pin_memory() if pin_memory and x.device.type == device_type else moved

        super().__init__(pack, lambda packed: packed[1].to(packed[0], non_blocking=pin_memory))


class _Refusal(threading.local):
    message: str | None = None


_refusal = _Refusal()


@contextlib.contextmanager
def disable_saved_tensors_hooks(error_message: str) -> Iterator[None]:
    """Raise ``error_message`` if ``saved_tensors_hooks`` is in use, or is entered inside the block."""
    if LOCAL.state.saved_hooks is not None:
        raise RuntimeError(error_message)
    outer, _refusal.message = _refusal.message, error_message
    try:
        yield
    finally:
        _refusal.message = outer

"""The type of ``tensor.grad_fn``, and tools that act on the tape."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NoReturn

from .._core import writes
from .._core.graph import Node
from .._core.tensor import Tensor, as_tuple

__all__ = ["Node", "increment_version", "save_on_cpu", "saved_tensors_hooks"]


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tell autograd of a write that it could not see, such as one through NumPy."""
    for x in as_tuple(tensor):
        writes.count_write(x)


def saved_tensors_hooks(*args: Any, **kwargs: Any) -> NoReturn:
    """Not supported: saved tensors stay where they are."""
    raise NotImplementedError("hooks on saved tensors are not supported. To save memory, use utils.checkpoint.")


save_on_cpu = saved_tensors_hooks

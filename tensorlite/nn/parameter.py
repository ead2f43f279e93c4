"""A tensor that a module trains."""

from __future__ import annotations

from .._api import empty
from .._core.tensor import Tensor

__all__ = ["Parameter"]


class Parameter(Tensor):
    """A tensor that a module registers when it is assigned as an attribute. It shares the memory of ``data``."""

    __slots__ = ()

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        if not isinstance(data, Tensor | None):
            raise TypeError(f"Parameter: data must be a Tensor, got {type(data).__name__}")
        source = (empty(0) if data is None else data).detach()
        self._take_memory(source)
        self._counter, self._node, self._view = source._counter, None, None
        self.requires_grad = bool(requires_grad)

    def __repr__(self) -> str:
        return "Parameter containing:\n" + super().__repr__()

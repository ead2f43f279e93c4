"""The base of the layers that are one function and its settings."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from ..._core.tensor import Tensor
from .module import Module


class _FunctionLayer(Module):
    """``class ELU(_FunctionLayer, function=F.elu)`` calls ``F.elu`` with the settings that its constructor names.

    ``repr`` shows the settings in ``shows``, by default all of them.
    """

    _function: ClassVar[Any]
    _passed: ClassVar[list[str]] = []
    _shown: ClassVar[list[str]] = []

    def __init_subclass__(
        cls, function: Callable[..., Any] | None = None, shows: str | None = None, **others: Any
    ) -> None:
        super().__init_subclass__(**others)
        if function is not None:
            # A loss turns size_average and reduce into its reduction.
            taken = inspect.signature(function).parameters.keys() - {"size_average", "reduce"}
            cls._function = staticmethod(function)
            cls._passed = [name for name in inspect.signature(cls.__init__).parameters if name in taken]
            cls._shown = cls._passed if shows is None else shows.split()

    def _keep(self, **settings: Any) -> None:
        Module.__init__(self)
        for name, value in settings.items():
            setattr(self, name, value)

    def _call(self, *inputs: Any, **named: Any) -> Any:
        return self._function(*inputs, **named, **{name: getattr(self, name) for name in self._passed})

    def _one_input(self, input: Tensor) -> Any:
        return self._call(input)

    forward: Callable[..., Any] = _one_input

    def extra_repr(self) -> str:
        return self._settings(*(name for name in self._shown if name != "inplace" or self.inplace))

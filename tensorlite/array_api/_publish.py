"""What every function of the namespace has in common."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .._core.modes import LOCAL
from .._core.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])
Axes = int | tuple[int, ...]


def public(definition: F, name: str = "") -> F:
    """List a function in its module's ``__all__``, and refuse other libraries' arrays where it needs tensors."""
    if name:  # a factory made it
        definition.__name__ = definition.__qualname__ = name
        definition.__doc__ = f"The standard's ``{name}``."
    name = definition.__name__
    definition.__globals__.setdefault("__all__", []).append(name)
    parameters = inspect.signature(definition).parameters.values()
    needed = [each.annotation == "Tensor" for each in parameters if each.kind is each.POSITIONAL_ONLY]

    @functools.wraps(definition)
    def checked(*args: Any, **kwargs: Any) -> Any:
        for arg, is_needed in zip(args, needed):
            if is_needed and not isinstance(arg, Tensor):
                raise TypeError(f"{name}: needs a Tensor, got {type(arg).__name__}. Convert it with asarray.")
        return definition(*args, **kwargs)

    return cast(F, checked)


def insulated(op: Callable[..., Tensor], *tensors: Tensor, **options: Any) -> Tensor:
    """Call ``op`` so that the tape saves copies: code written for the standard overwrites operands and results."""
    if LOCAL.state.recording and any(x.requires_grad for x in tensors):
        return op(*(x.clone() for x in tensors), **options).clone()
    return op(*tensors, **options)

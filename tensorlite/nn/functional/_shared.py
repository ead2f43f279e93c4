"""What the families of functions have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

from ... import _dtypes
from ..._api import where
from ..._core.tensor import Tensor
from ..._dispatch import overwriting
from ..._dispatch.publishing import F, checked


def composed(definition: F) -> F:
    """Publish a function of several steps. Half precision is computed in float32, so that it rounds only once."""

    @functools.wraps(definition)
    def run(*args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values()) if kwargs else args
        for x in given:
            if isinstance(x, Tensor) and x._dtype in _dtypes.HALF_PRECISION:
                break
        else:
            return definition(*args, **kwargs)
        dtypes = {x._dtype for x in given if isinstance(x, Tensor) and x._dtype._differentiable}
        result = definition(*map(_widened, args), **{name: _widened(x) for name, x in kwargs.items()})
        return result.to(functools.reduce(_dtypes.promote_types, dtypes))

    return checked(cast(F, run))


def _widened(x: Any) -> Any:
    return x.float() if isinstance(x, Tensor) and x._dtype in _dtypes.HALF_PRECISION else x


def applied(op: str, compute: Callable[..., Tensor], inplace: bool, input: Tensor, *args: Any) -> Tensor:
    """``compute(input, *args)``, written into ``input`` if ``inplace``."""
    if not isinstance(input, Tensor):
        raise TypeError(f"{op}: argument 'input' must be a Tensor, not {type(input).__name__}")
    return overwriting.update(op, compute, input, *args) if inplace else compute(input, *args)


def at_least(x: Tensor, least: float) -> Tensor:
    """Like ``clamp``, but an element that is too small keeps its gradient."""
    return where(x < least, x - x.detach() + least, x)

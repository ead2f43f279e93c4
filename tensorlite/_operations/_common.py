"""Small pieces that several families of ops share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

from .. import _dtypes
from .._core.tensor import Tensor
from .._dispatch.publishing import F


def no_gradient(what: str) -> Callable[[Tensor], Tensor]:
    """The rule of an op that has none."""

    def refuse(grad: Tensor) -> Tensor:
        raise NotImplementedError(f"backward: the derivative of {what} is not implemented")

    return refuse


def flat(grad: Tensor) -> Tensor:
    """The rule of an op whose derivative is zero."""
    return grad.new_zeros(grad._shape)


def widened(x: Tensor) -> Tensor:
    """Half precision becomes float32."""
    return x.to(_dtypes.float32) if x._dtype in _dtypes.HALF_PRECISION else x


def in_float32(definition: F) -> F:
    """Run a composed op on a half-precision first argument in float32, so that it rounds only once."""

    @functools.wraps(definition)
    def rounded_once(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        if input._dtype not in _dtypes.HALF_PRECISION or kwargs.get("dtype") is not None:
            return definition(input, *args, **kwargs)
        return definition(input.to(_dtypes.float32), *args, **kwargs).to(input._dtype)

    return cast(F, rounded_once)

"""Dropout of elements and of whole channels."""

from __future__ import annotations

import math

from ..._api import ones_like, where
from ..._core.generator import Generator
from ..._core.tensor import Tensor
from ..._dispatch.publishing import checked
from ..._operations._dropout import dropped
from ._activations import SELU_ALPHA, SELU_SCALE
from ._shared import applied

__all__ = ["alpha_dropout", "dropout", "dropout1d", "dropout2d", "dropout3d", "feature_alpha_dropout"]


def _dropped(
    op: str,
    input: Tensor,
    p: float,
    training: bool,
    inplace: bool,
    generator: Generator | None,
    leading: int | None = None,
    alpha: bool = False,
) -> Tensor:
    """Drop each element or, given ``leading``, each block that so many leading dimensions index."""
    if not 0 <= p <= 1:
        raise ValueError(f"{op}: the probability must be between 0 and 1, got {p}")

    def drop(x: Tensor) -> Tensor:
        if not training or p == 0 or 0 in x._shape:
            return x
        if p == 1:
            return x * 0
        if leading is None and not alpha:
            return dropped(op, x, float(p), generator)
        blocks = x._shape[:leading]
        scales = dropped(
            op, x.new_ones(blocks + (1,) * (x.ndim - len(blocks))) if leading else ones_like(x), float(p), generator
        )
        if not alpha:
            return x * scales
        lowest = -SELU_ALPHA * SELU_SCALE
        return (where(scales == 0, lowest, x) - p * lowest) / math.sqrt((1 - p) * (1 + p * lowest**2))

    return applied(op, drop, inplace and training, input)


@checked
def dropout(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """In training, zero each element with probability ``p``, and scale the rest by ``1 / (1 - p)``."""
    return _dropped("dropout", input, p, training, inplace, generator)


@checked
def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Like :func:`dropout`, for whole channels of (batch, channels, length) or (channels, length)."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: needs a 2-D or 3-D input, got shape {input._shape}")
    return _dropped("dropout1d", input, p, training, inplace, generator, input.ndim - 1)


@checked
def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Like :func:`dropout`, for whole channels of (batch, channels, ...)."""
    return _dropped("dropout2d", input, p, training, inplace, generator, 2)


@checked
def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Like :func:`dropout`, for whole channels of (batch, channels, depth, height, width) or (channels, ...)."""
    return _dropped("dropout3d", input, p, training, inplace, generator, 1 + (input.ndim == 5))


@checked
def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Dropout for ``selu``: it drops to the lowest value of that, and keeps a mean of zero and a variance of one."""
    return _dropped("alpha_dropout", input, p, training, inplace, generator, alpha=True)


@checked
def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Like :func:`alpha_dropout`, for whole channels of (batch, channels, ...)."""
    return _dropped("feature_alpha_dropout", input, p, training, inplace, generator, 2, alpha=True)

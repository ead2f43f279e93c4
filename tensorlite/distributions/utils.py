"""Helpers for writing distributions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .. import _api as ops
from .._core.modes import enable_grad
from .._core.tensor import Tensor
from .._dispatch import Operand, as_number
from .._dtypes import DType, finfo, get_default_dtype
from .._shapes import Ints

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]


def broadcast_all(*values: Operand) -> tuple[Tensor, ...]:
    """Broadcast tensors and numbers together. Numbers take the dtype and device of the first tensor."""
    first = next((value for value in values if isinstance(value, Tensor)), None)

    def as_tensor(value: Any) -> Tensor:
        if (number := as_number(value)) is None:
            raise ValueError(f"broadcast_all: needs tensors or numbers, got {type(value).__name__}")
        holds = first is not None and (first.dtype._differentiable or isinstance(number, int))
        dtype = first.dtype if first is not None and holds else get_default_dtype()
        return ops.full((), number, dtype=dtype, device=None if first is None else first.device)

    tensors = [value if isinstance(value, Tensor) else as_tensor(value) for value in values]
    return tuple(tensors if len({x._shape for x in tensors}) < 2 else ops.broadcast_tensors(*tensors))


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """Return probabilities from log-odds, or from the log-weights of the categories in the last dimension."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def clamp_probs(probs: Tensor) -> Tensor:
    """Keep probabilities a rounding step away from 0 and 1."""
    return probs.clamp(finfo(probs.dtype).eps, 1 - finfo(probs.dtype).eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Undo ``logits_to_probs``, after ``clamp_probs``."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


class lazy_property:
    """A property that is computed once, on the tape even if it is first read under ``no_grad``."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        functools.update_wrapper(self, wrapped)  # type: ignore[arg-type]
        self.wrapped = wrapped

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        with enable_grad():
            value = vars(instance)[self.wrapped.__name__] = self.wrapped(instance)
        return value


# Private in PyTorch too, but programs that subclass its distributions import them.


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value


def _standard_normal(shape: Ints, dtype: DType, device: Any) -> Tensor:
    return ops.randn(shape, dtype=dtype, device=device)

"""Helpers for writing distributions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from .. import _api as ops
from .._core.modes import enable_grad
from .._core.tensor import Tensor
from .._dispatch import Operand, as_number
from .._dtypes import DType, finfo, get_default_dtype
from .._shapes import Ints

__all__ = [
    "broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits", "tril_matrix_to_vec",
    "vec_to_tril_matrix",
]  # fmt: skip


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


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """Return the elements on and below the diagonal ``diag``, row by row."""
    rows, columns = ops.tril_indices(mat.shape[-1], mat.shape[-1], diag, device=mat.device)
    return mat[..., rows, columns]


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """Undo ``tril_matrix_to_vec``, with zeros above."""
    count = vec.shape[-1]
    sizes = range(max(-diag, 0), math.isqrt(2 * count) + abs(diag) + 2)
    size = next((n for n in sizes if sum(min(max(row + diag + 1, 0), n) for row in range(n)) >= count), 0)
    rows, columns = ops.tril_indices(size, size, diag, device=vec.device)
    if len(rows) != count:
        raise ValueError(f"vec_to_tril_matrix: no triangle up to the diagonal {diag} has {count} elements")
    matrix = vec.new_zeros(*vec.shape[:-1], size, size)
    matrix[..., rows, columns] = vec
    return matrix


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

"""Losses over class labels, and classification accuracy."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from .. import _dtypes, _shapes
from .._core.tensor import Tensor
from .._dispatch import Primitive, check_kind, families
from .._dispatch.families import Batch
from .._dispatch.shortcuts import planned
from .._shapes import Shape
from ..backends._kernels.losses import Labelling, negative_likelihood, negative_likelihood_grad
from ._common import in_float32, widened
from ._comparison import where
from ._creation import arange
from ._indexing import GATHER, along_dim, within


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """``size_average`` and ``reduce`` are PyTorch's older way to say ``reduction``, and win over it."""
    if size_average is None and reduce is None:
        return "mean" if reduction == "elementwise_mean" else reduction
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"


def reduced(op: str, losses: Tensor, reduction: str, count: Tensor | int | None = None) -> Tensor:
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f"{op}: reduction must be 'none', 'sum' or 'mean', got {reduction!r}")
    if reduction == "mean":
        return losses.sum() / (losses.numel() if count is None else count)
    return losses.sum() if reduction == "sum" else losses


def class_dim(op: str, scores: Tensor, weight: Tensor | None) -> int:
    if not scores._shape:
        raise ValueError(f"{op}: the input needs a dimension of classes, got a 0-d tensor")
    check_kind(op, scores._dtype, "f")
    dim = 1 if len(scores._shape) > 1 else 0
    if weight is not None and weight._shape != scores._shape[dim : dim + 1]:
        raise RuntimeError(f"{op}: needs a weight for each of {scores._shape[dim]} classes, got shape {weight._shape}")
    return dim


def checked_labels(
    op: str, scores: Tensor, target: Tensor, ignore_index: int | None, error: type[Exception] | None = None
) -> tuple[Tensor, Tensor | None]:
    """Return the labels with ignored ones set to zero, and a mask of the others unless that is all of them."""
    dim = 1 if len(scores._shape) > 1 else 0
    wanted, classes = _shapes.with_size(scores._shape, dim), scores._shape[dim]
    target = target.view(()) if target._shape == (1,) and not wanted else target
    if target._shape != wanted:
        error = error or (ValueError if target._shape[:1] != wanted[:1] else RuntimeError)
        raise error(f"{op}: an input of shape {scores._shape} needs a target of shape {wanted}, got {target._shape}")
    if target._dtype not in (_dtypes.int64, _dtypes.uint8):
        raise RuntimeError(f"{op}: class labels must be int64, got {target._dtype}. Use .long().")
    complaint = error or IndexError, f"{op}: target {{}} is out of bounds for {classes} classes"
    return within(target if target._dtype is _dtypes.int64 else target.long(), 0, classes, complaint, ignore_index)


def at_labels(scores: Tensor, labels: Tensor) -> Tensor:
    if not labels._shape:
        return GATHER(scores, index=(labels,))
    others = along_dim(labels, -1)
    return GATHER(scores, index=(others[0], labels, *others[1:]))


def _shares(like: Tensor, labels: Tensor, classes: int, how: Labelling) -> tuple[Tensor, Tensor, Tensor | int]:
    """The labels made safe, a mask of those that count, and what the loss is divided by."""
    counted = labels != how.ignored
    safe = within(labels, 0, classes, how.complaint(classes), how.ignored)[0]
    return safe, counted, -counted.sum().to(like._dtype) if how.is_mean else -1


def _total_of_samples(op: Primitive, batch: Batch, scores: Tensor, *, labels: Tensor, how: Labelling) -> Any:
    def total() -> Tensor:
        safe, counted, divisor = _shares(scores, labels, scores._shape[1], how)
        return where(counted, at_labels(scores, safe), 0).sum() / divisor

    return batch.composed(total)


def _spread_of_samples(
    op: Primitive, batch: Batch, grad: Tensor, *, labels: Tensor, how: Labelling, shape: Shape
) -> Any:
    def spread() -> Tensor:
        safe, counted, divisor = _shares(grad, labels, shape[1], how)
        is_label = safe.unsqueeze(1) == arange(shape[1], device=grad.device)
        return where(is_label & counted.unsqueeze(1), grad / divisor, 0)

    return batch.composed(spread)


_OF_LABELS: dict[str, Any] = {"tangent": families.linear, "kinds": "f", "tensors": ("labels",)}
_label_total = Primitive(negative_likelihood, "nll_loss", results=lambda: (), batching=_total_of_samples, **_OF_LABELS)
_label_spread = Primitive(
    negative_likelihood_grad, "nll_loss_grad", results=lambda shape: shape, batching=_spread_of_samples, **_OF_LABELS
)
_label_total.gradients(
    lambda grad, scores_shape, labels, how: _label_spread(grad, labels=labels, how=how, shape=scores_shape)
)
_label_spread.gradients(lambda outer, labels, how: _label_total(outer, labels=labels, how=how))
_labelling = functools.lru_cache(64)(Labelling)


def _class_weighted(scores: Tensor, weight: Tensor | None) -> Tensor:
    return scores if weight is None else scores * weight.view((-1,) + (1,) * (scores.ndim - 2))


def _negative_likelihood(
    op: str, log_p: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    shape = log_p._shape
    is_usual = weight is None and not smoothing and reduction in ("mean", "sum") and type(ignore_index) is int
    if is_usual and len(shape) == 2 and shape[0] and target._shape == shape[:1] and target._dtype is _dtypes.int64:
        return _label_total(log_p, labels=target, how=_labelling(op, ignore_index, reduction == "mean"))
    labels, counted = checked_labels(op, log_p, target, ignore_index)
    losses, shares = -at_labels(log_p, labels), counted
    if weight is not None:
        shares = weight.to(log_p._dtype)[labels]
        losses, shares = losses * shares, shares if counted is None else where(counted, shares, 0)
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * _class_weighted(log_p, weight).mean(int(log_p.ndim > 1))
    if counted is not None:
        losses = where(counted, losses, 0)
    return reduced(op, losses, reduction, None if shares is None else shares.sum())


@planned
@in_float32
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return minus the log-probability of each label. ``input`` is (batch, classes, ...) or (classes,)."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    class_dim("nll_loss", input, weight)
    return _negative_likelihood("nll_loss", input, target, weight, ignore_index, reduction, 0.0)


@planned
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return the cross-entropy between logits and either class labels or, of the same shape, probabilities."""
    op, reduction = "cross_entropy", chosen_reduction(size_average, reduce, reduction)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"{op}: label_smoothing must be between 0 and 1, got {label_smoothing}")
    dim = class_dim(op, input, weight)
    dtype, log_p = input._dtype, widened(input).log_softmax(dim)
    if target._shape != input._shape or (input._shape == (1,) and not target._dtype.is_floating_point):
        loss = _negative_likelihood(op, log_p, target, weight, ignore_index, reduction, label_smoothing)
        return loss if dtype is log_p._dtype else loss.to(dtype)
    if not target._dtype.is_floating_point or ignore_index >= 0:
        raise RuntimeError(
            f"{op}: a target of the input's shape holds probabilities, so it must be floating point and cannot have "
            f"an ignore_index; got {target._dtype} and ignore_index={ignore_index}"
        )
    for x in (target, weight):
        dtype = dtype if x is None else _dtypes.promote_types(dtype, x._dtype)
    if label_smoothing:
        target = widened(target) * (1 - label_smoothing) + label_smoothing / input._shape[dim]
    return reduced(op, -_class_weighted(log_p * target, weight).sum(dim), reduction).to(dtype)


def topk_accuracy(logits: Tensor, target: Tensor, k: int = 1) -> Tensor:
    """Return the fraction of rows whose label is among the ``k`` highest logits, as a 0-d tensor.

    A row with NaN counts as wrong. Of equal logits the lower class ranks first, as in ``argmax``.
    """
    op, logits = "topk_accuracy", logits.detach()
    dim = class_dim(op, logits, None)
    if not 1 <= operator.index(k) <= logits._shape[dim]:
        raise RuntimeError(f"{op}: k must be between 1 and the number of classes, {logits._shape[dim]}, got {k}")
    labels, _ = checked_labels(op, logits, target, None)
    own = at_labels(logits, labels).unsqueeze(dim)
    earlier = along_dim(logits, -1)[dim] < labels.unsqueeze(dim)
    right = (((logits > own) | ((logits == own) & earlier)).sum(dim) < k) & ~logits.isnan().any(dim)
    return right.sum() / (right.numel() or math.nan)

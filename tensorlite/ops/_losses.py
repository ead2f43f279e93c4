"""Losses over class labels, and classification accuracy."""

from __future__ import annotations

import math
import operator

from .. import _dtypes, _shapes
from .._core.tensor import Tensor
from .._dispatch import Primitive, check_kind
from ..backends import _kernels
from ._comparison import where
from ._export import in_float32, widened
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
    dim = int(scores.ndim > 1)
    if weight is not None and weight._shape != scores._shape[dim : dim + 1]:
        raise RuntimeError(f"{op}: needs a weight for each of {scores._shape[dim]} classes, got shape {weight._shape}")
    return dim


def checked_labels(
    op: str, scores: Tensor, target: Tensor, ignore_index: int | None, error: type[Exception] | None = None
) -> tuple[Tensor, Tensor | None]:
    """Return the labels with ignored ones set to zero, and a mask of the others unless that is all of them."""
    dim = int(scores.ndim > 1)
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


_label_total = Primitive(_kernels.label_total, "nll_loss", kinds="f", tensors=("labels",))
_label_spread = Primitive(_kernels.label_spread, "nll_loss_grad", kinds="f", tensors=("labels",))
_label_total.gradients(
    lambda grad, scores_shape, labels, divisor: _label_spread(grad, labels=labels, divisor=divisor, shape=scores_shape)
)
_label_spread.gradients(lambda grad, labels, divisor: _label_total(grad, labels=labels, divisor=divisor))


def _class_weighted(scores: Tensor, weight: Tensor | None) -> Tensor:
    return scores if weight is None else scores * weight.view((-1,) + (1,) * (scores.ndim - 2))


def _negative_likelihood(
    op: str, log_p: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    dim = class_dim(op, log_p, weight)
    labels, counted = checked_labels(op, log_p, target, ignore_index)
    if log_p.ndim == 2 and weight is None and not smoothing and reduction in ("mean", "sum") and len(labels):
        if counted is None:
            return _label_total(log_p, labels=(labels,), divisor=-len(labels) if reduction == "mean" else -1)
        total = _label_total(log_p, labels=(labels, counted), divisor=-1)
        return total / counted.sum() if reduction == "mean" else total
    losses, shares = -at_labels(log_p, labels), counted
    if weight is not None:
        shares = weight.to(log_p._dtype)[labels]
        losses, shares = losses * shares, shares if counted is None else where(counted, shares, 0)
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * _class_weighted(log_p, weight).mean(dim)
    if counted is not None:
        losses = where(counted, losses, 0)
    return reduced(op, losses, reduction, None if shares is None else shares.sum())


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
    return _negative_likelihood("nll_loss", input, target, weight, ignore_index, reduction, 0.0)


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

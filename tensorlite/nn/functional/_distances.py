"""Distances between vectors, and the losses that want a margin between distances or scores."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ... import _dtypes, _shapes
from ..._api import arange, cat, triu_indices, unravel_index, where
from ..._core.tensor import Tensor
from ..._dispatch import check_kind
from ..._dispatch.publishing import checked
from ..._dispatch.shortcuts import planned
from ..._operations._checks import fails, is_readable
from ..._operations._indexing import span_of
from ..._operations._losses import at_labels, checked_labels, chosen_reduction, class_dim, reduced
from ._shared import at_least, composed

__all__ = [
    "cosine_embedding_loss", "cosine_similarity", "hinge_embedding_loss", "margin_ranking_loss", "multi_margin_loss",
    "multilabel_margin_loss", "pairwise_distance", "pdist", "triplet_margin_loss", "triplet_margin_with_distance_loss",
]  # fmt: skip


@composed
@planned
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """Return the cosine of the angle between vectors along ``dim``. A length counts as at least ``eps``."""
    dtype, shape = (
        _dtypes.promote_types(x1._dtype, x2._dtype),
        _shapes.broadcast("cosine_similarity", x1._shape, x2._shape),
    )
    check_kind("cosine_similarity", dtype, "f")
    dim = _shapes.wrap_dim("cosine_similarity", dim, len(shape))

    def unit(x: Tensor) -> Tensor:  # broadcast along dim alone, so that each vector is measured once
        own = (1,) * (len(shape) - x.ndim) + x._shape
        x = x.to(dtype).expand(_shapes.with_size(own, dim, *shape[dim : dim + 1]))
        return x / at_least(x.norm(2, dim, True), eps)

    return (unit(x1) * unit(x2)).sum(dim)


@composed
@planned
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """Return the ``p``-norm of ``x1 - x2 + eps`` over the last dimension."""
    return (x1 - x2 + float(eps)).norm(p, -1, keepdim)


@composed
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """Return the ``p``-norm distance of each row from each later one."""
    if input.ndim != 2 or p < 0:
        raise RuntimeError(f"pdist: needs a matrix and p >= 0, got shape {input._shape} and p={p}")
    check_kind("pdist", input._dtype, "f")
    first, second = triu_indices(len(input), len(input), 1, device=input.device)
    if not input.numel():
        return input.sum(1)[first]
    block = max((1 << 18) // input._shape[1], 1)  # bounds the differences that exist at one time
    return cat([(input[a] - input[b]).norm(p, 1) for a, b in zip(first.split(block), second.split(block))])


def _check_same_rank(op: str, *tensors: Tensor) -> None:
    if len({x.ndim for x in tensors}) > 1:
        raise RuntimeError(f"{op}: needs tensors with equally many dimensions, got {[x._shape for x in tensors]}")


@composed
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return one minus the cosine where ``target`` is 1, and the cosine's excess over ``margin`` where it is -1."""
    op = "cosine_embedding_loss"
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            f"{op}: needs two matrices and a vector, or two vectors and a 0-d target; "
            f"got {input1._shape}, {input2._shape} and {target._shape}"
        )
    lengths = [x.square().sum(-1) + 1e-12 for x in (input1, input2)]
    cosine = (input1 * input2).sum(-1) / (lengths[0] * lengths[1]).sqrt()
    losses = where(target == 1, 1 - cosine, where(target == -1, (cosine - margin).clamp(min=0), 0))
    return reduced(op, losses, chosen_reduction(size_average, reduce, reduction))


@composed
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the distance ``input`` where ``target`` is 1, and its shortfall from ``margin`` where it is -1."""
    losses = where(target != -1, input, 0) + where(target != 1, (float(margin) - input).clamp(min=0), 0)
    return reduced("hinge_embedding_loss", losses, chosen_reduction(size_average, reduce, reduction))


@composed
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the shortfall of ``target * (input1 - input2)`` from ``margin``."""
    _check_same_rank("margin_ranking_loss", input1, input2, target)
    losses = (float(margin) - target * (input1 - input2)).clamp(min=0)
    return reduced("margin_ranking_loss", losses, chosen_reduction(size_average, reduce, reduction))


@checked
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """Return by how much the negative fails to be ``margin`` further from the anchor than the positive is.

    With ``swap``, the negative's distance is to the nearer of the other two.
    """
    op = "triplet_margin_with_distance_loss"
    if margin <= 0:
        raise ValueError(f"{op}: margin must be greater than 0, got {margin}")
    _check_same_rank(op, anchor, positive, negative)
    distance = pairwise_distance if distance_function is None else distance_function
    near, far = distance(anchor, positive), distance(anchor, negative)
    far = far.minimum(distance(positive, negative)) if swap else far
    return reduced(op, (margin + near - far).clamp(min=0), reduction)


@composed
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return :func:`triplet_margin_with_distance_loss` for :func:`pairwise_distance`."""
    distance = functools.partial(pairwise_distance, p=p, eps=eps)
    reduction = chosen_reduction(size_average, reduce, reduction)
    return triplet_margin_with_distance_loss(
        anchor, positive, negative, distance_function=distance, margin=margin, swap=swap, reduction=reduction
    )


def _as_scores(op: str, input: Tensor) -> Tensor:
    if input.ndim > 2 or input._shape[-1:] == (0,):
        raise RuntimeError(f"{op}: needs scores of shape (batch, classes) or (classes,), got {input._shape}")
    check_kind(op, input._dtype, "f")
    return input if input.ndim == 2 else input.view(1, -1)


@composed
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the mean, over classes, of how far the label's score fails to lead by ``margin``, to the power ``p``."""
    op = "multi_margin_loss"
    if p not in (1, 2):
        raise ValueError(f"{op}: p must be 1 or 2, got {p}")
    scores = _as_scores(op, input)
    class_dim(op, scores, weight)
    labels, _ = checked_labels(op, scores, target if target._shape else target.view(1), None, RuntimeError)
    others = arange(scores._shape[1], device=input.device) != labels[:, None]
    losses = (where(others, margin - at_labels(scores, labels)[:, None] + scores, 0).relu() ** int(p)).mean(1)
    losses = (losses if weight is None else losses * weight[labels]).view(target._shape)
    return reduced(op, losses, chosen_reduction(size_average, reduce, reduction))


@composed
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """Return how far each label's score fails to lead each other class's by 1, summed and divided by the classes.

    Each row of ``target`` lists labels up to its first -1.
    """
    op = "multilabel_margin_loss"
    scores = _as_scores(op, input)
    classes = scores._shape[1]
    if (
        (target._shape or (1,)) != (input._shape or (1,))
        or target._dtype is not _dtypes.int64
        or fails((target >= -1) & (target < classes))
    ):
        raise RuntimeError(
            f"{op}: the target must be int64 of shape {input._shape}, from -1 to {classes - 1}; "
            f"got {target._describe()}{span_of(target)}"
        )
    labels = target.view(scores._shape)
    counted = (labels < 0).cumsum(1) == 0
    listed = labels.new_zeros(labels._shape).scatter_add(1, labels.clamp(min=0), counted.long()) > 0
    if is_readable(counted):
        rows, places = counted.nonzero(as_tuple=True)
    else:  # every place must then be computed, whether it counts or not
        rows, places = unravel_index(arange(labels.numel(), device=labels.device), labels._shape)
    leads = scores[rows, labels[rows, places].clamp(min=0)][:, None]
    shortfalls = where(listed[rows] | ~counted[rows, places][:, None], 0, 1 - leads + scores[rows]).relu().mean(1)
    losses = scores.new_zeros(len(scores)).index_add(0, rows, shortfalls).view(input._shape[:-1])
    return reduced(op, losses, chosen_reduction(size_average, reduce, reduction))

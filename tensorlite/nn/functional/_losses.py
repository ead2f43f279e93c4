"""Losses that compare each element with its target, and those over class labels."""

from __future__ import annotations

import math

from ... import _shapes
from ..._api import where
from ..._core.tensor import Tensor
from ..._dispatch import check_kind
from ..._dispatch.publishing import checked
from ..._dispatch.shortcuts import planned
from ..._operations import _losses
from ..._operations._checks import require, warn
from ..._operations._elementwise_losses import BINARY_CROSS_ENTROPY, HUBER
from ..._operations._losses import chosen_reduction, reduced
from ..._operations._reductions import sum_of_squares
from ._activations import logsigmoid
from ._shared import at_least, composed

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "gaussian_nll_loss", "huber_loss",
    "kl_div", "l1_loss", "mse_loss", "multilabel_soft_margin_loss", "nll_loss", "poisson_nll_loss", "smooth_l1_loss",
    "soft_margin_loss", "topk_accuracy",
]  # fmt: skip

cross_entropy = checked(_losses.cross_entropy)
nll_loss = checked(_losses.nll_loss)
topk_accuracy = checked(_losses.topk_accuracy)


def _difference(op: str, input: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
    if input._shape != target._shape:
        _shapes.broadcast(op, input._shape, target._shape)
        warn(f"{op}: the target {target._shape} is broadcast against the input {input._shape}")
    if weight is not None and weight._shape != input._shape:
        raise ValueError(f"{op}: the weight must have the input's shape, {input._shape}, got {weight._shape}")
    difference = input - (target.to(input._dtype) if target._dtype._kind == "b" else target)
    check_kind(op, difference._dtype, "fc")
    return difference


def _weighted_mean(op: str, losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    return reduced(op, losses, reduction) if weight is None else reduced(op, losses * weight, reduction, weight.sum())


@composed
@planned
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Return the squared error."""
    errors, reduction = (
        _difference("mse_loss", input, target, weight),
        chosen_reduction(size_average, reduce, reduction),
    )
    if weight is None and reduction in ("mean", "sum") and errors._dtype.is_floating_point:
        return sum_of_squares(errors) / errors.numel() if reduction == "mean" else sum_of_squares(errors)
    return _weighted_mean("mse_loss", errors.square(), weight, reduction)


@composed
@planned
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Return the absolute error."""
    errors = _difference("l1_loss", input, target, weight).abs()
    return _weighted_mean("l1_loss", errors, weight, chosen_reduction(size_average, reduce, reduction))


@composed
@planned
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Return half the squared error up to an error of ``delta``, and its tangent beyond."""
    if not delta > 0:
        raise RuntimeError(f"huber_loss: delta must be positive, got {delta}")
    check_kind("huber_loss", input._dtype, "f")  # the result has its dtype
    losses = HUBER(_difference("huber_loss", input, target, weight), delta=float(delta)).to(input._dtype)
    return reduced("huber_loss", losses if weight is None else losses * weight, reduction)


@composed
@planned
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """Return :func:`huber_loss` with ``delta=beta``, divided by ``beta``."""
    if not beta >= 0:
        raise RuntimeError(f"smooth_l1_loss: beta must not be negative, got {beta}")
    errors = _difference("smooth_l1_loss", input, target)
    losses = HUBER(errors, delta=float(beta)) if beta else errors.abs()
    losses = losses if beta in (0, 1) else losses / beta
    return reduced("smooth_l1_loss", losses, chosen_reduction(size_average, reduce, reduction))


def _check_binary(op: str, input: Tensor, target: Tensor, *weights: Tensor | None) -> None:
    if input._shape != target._shape:
        raise ValueError(f"{op}: the target must have the input's shape, {input._shape}, got {target._shape}")
    if not target._dtype.is_floating_point:
        raise RuntimeError(f"{op}: the target must be floating point, got {target._dtype}. Use .float().")
    for weight in weights:
        if weight is not None:
            _shapes.check_broadcasts_to(op, "a weight", weight._shape, input._shape)


@composed
@planned
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the cross-entropy between probabilities and their targets. A logarithm counts as at least -100."""
    op = "binary_cross_entropy"
    _check_binary(op, input, target, weight)
    if input._dtype is not target._dtype:
        raise RuntimeError(f"{op}: the target must have the input's dtype, {input._dtype}, got {target._dtype}")
    losses = BINARY_CROSS_ENTROPY(input, target)
    return reduced(op, losses if weight is None else losses * weight, chosen_reduction(size_average, reduce, reduction))


@composed
@planned
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Return :func:`binary_cross_entropy` of ``sigmoid(input)``, without overflow. ``pos_weight`` scales the ones."""
    op = "binary_cross_entropy_with_logits"
    _check_binary(op, input, target, weight, pos_weight)
    log_p = logsigmoid(input)
    losses = (1 - target) * input - (log_p if pos_weight is None else log_p * ((pos_weight - 1) * target + 1))
    losses = (losses if weight is None else losses * weight).to(target._dtype)
    return reduced(op, losses, chosen_reduction(size_average, reduce, reduction))


@composed
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return each sample's mean, over its classes, of the binary cross-entropy of the logits."""
    losses = (target - 1) * logsigmoid(-input) - target * logsigmoid(input)
    losses = (losses if weight is None else losses * weight).mean(input.ndim - 1)
    return reduced("multilabel_soft_margin_loss", losses, chosen_reduction(size_average, reduce, reduction))


@composed
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """Return ``log(1 + exp(-target * input))``, for targets of 1 and -1."""
    _shapes.check_broadcasts_to("soft_margin_loss", "the target", target._shape, input._shape)
    losses = -logsigmoid(input * target.to(input._dtype))
    return reduced("soft_margin_loss", losses, chosen_reduction(size_average, reduce, reduction))


@composed
@planned
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """Return ``target * (log(target) - input)``. The divergence itself is ``reduction="batchmean"``."""
    for x in (input, target):
        check_kind("kl_div", x._dtype, "f")
    reduction = chosen_reduction(size_average, reduce, reduction)
    losses = target.exp() * (target - input) if log_target else target.xlogy(target) - target * input
    if reduction == "batchmean":
        return losses.sum() / (input._shape or (1,))[0]
    return reduced("kl_div", losses, reduction)


@composed
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return minus the log-likelihood of counts. ``full`` adds Stirling's approximation of ``log(target!)``."""
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        count = target.clamp(min=1)
        losses = losses + where(target <= 1, 0, count * count.log() - count + 0.5 * (2 * math.pi * count).log())
    return reduced("poisson_nll_loss", losses, chosen_reduction(size_average, reduce, reduction))


@composed
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """Return minus the log-likelihood under normal distributions. ``full`` adds the constant term.

    ``var`` has the input's shape, apart from one size of 1 or a missing last dimension. It counts as at least ``eps``.
    """
    op, var = "gaussian_nll_loss", var if isinstance(var, Tensor) else input.new_full(input._shape, var)
    require(~(var < 0), f"{op}: var has negative entries", ValueError)
    var = var.unsqueeze(-1) if input._shape and var._shape == input._shape[:-1] else var
    if var.ndim != input.ndim or [a for a, b in zip(var._shape, input._shape) if a != b] not in ([], [1]):
        raise ValueError(f"{op}: var of shape {var._shape} does not suit an input of shape {input._shape}")
    var = at_least(var, eps)
    losses = 0.5 * (var.log() + (input - target).square() / var)
    return reduced(op, losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)

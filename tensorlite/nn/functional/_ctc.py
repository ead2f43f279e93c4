"""Connectionist temporal classification. A path goes through states: the target's labels, with blanks round each."""

from __future__ import annotations

import math
from typing import Any

from ... import _shapes
from ..._api import arange, as_tensor, cat, stack, where
from ..._core.modes import LOCAL
from ..._core.tensor import Tensor
from ..._dispatch import check_kind
from ..._operations._checks import fails, is_readable
from ..._operations._indexing import bounds, span_of
from ..._operations._losses import reduced
from ...autograd import Function
from ._shared import composed

__all__ = ["ctc_loss"]


def _arrivals(emitted: Tensor, labels: Tensor, first_step: Tensor, first_state: Tensor) -> Tensor:
    """The log-probability of all paths up to each (step, sample, state), without what that step emits."""
    steps, batch, states = emitted._shape
    never = emitted.new_full((batch, 2), -math.inf)
    skip = cat([never, where(labels[:, 2:] == labels[:, :-2], never[:, :1], 0)], 1)[:, :states]
    offset = arange(states, device=emitted.device) - first_state[:, None]
    start = where((offset == 0) | (offset == 1), 0, never[:, :1])
    found, paths = [], start
    for step, starting in enumerate(arange(steps, device=emitted.device)[:, None, None] == first_step[:, None]):
        before = cat([never, paths], 1)
        found.append(where(starting, start, paths.logaddexp(before[:, 1:-1]).logaddexp(before[:, :-2] + skip)))
        paths = found[-1] + emitted[step]
    return stack(found)


class _CtcLoss(Function):
    @staticmethod
    def forward(ctx: Any, log_probs: Tensor, labels: Tensor, steps: Tensor, last: Tensor, zero_infinity: bool) -> Any:
        emitted = log_probs.gather(2, labels.expand(len(log_probs), -1, -1))
        paths = _arrivals(emitted, labels, steps * 0, steps * 0) + emitted
        ends = paths[(steps - 1).clamp(min=0), arange(len(steps), device=steps.device)]
        offset = last[:, None] - arange(labels._shape[1], device=last.device)
        losses = -where((offset == 0) | (offset == 1), ends, -math.inf).logsumexp(1)
        losses = where(steps > 0, losses, where(last > 0, math.inf, losses.new_zeros(())))
        ignored = (losses == math.inf) & zero_infinity
        ctx.save_for_backward(log_probs, labels, steps, last, emitted, paths, losses, ignored)
        return where(ignored, 0, losses)

    @staticmethod
    def backward(ctx: Any, /, *grads: Any) -> Any:
        """As in PyTorch, this is the gradient for the logits that ``log_probs`` is the ``log_softmax`` of."""
        if LOCAL.state.recording:
            raise RuntimeError("ctc_loss: has no second derivative, so it cannot be used with create_graph=True")
        log_probs, labels, steps, last, emitted, paths, losses, ignored = ctx.saved_tensors
        length, _, states = emitted._shape
        onward = _arrivals(emitted.flip(0, 2), labels.flip(1), length - steps, states - 1 - last).flip(0, 2)
        visits = (paths + onward + losses[:, None]).exp()
        grad = log_probs.exp().scatter_add_(2, labels.expand(length, -1, -1), -visits) * grads[0][:, None]
        counted = (arange(length, device=steps.device)[:, None] < steps) & ~ignored
        return where(counted[..., None], grad, 0), None, None, None, None


def _lengths(name: str, lengths: Any, log_probs: Tensor, most: int) -> Tensor:
    lengths = as_tensor(lengths, device=log_probs.device).reshape(-1)
    if (
        not lengths._dtype._is_integer
        or len(lengths) != log_probs._shape[1]
        or fails((lengths >= 0) & (lengths <= most))
    ):
        raise RuntimeError(
            f"ctc_loss: {name} must be {log_probs._shape[1]} integers from 0 to {most}, "
            f"got {lengths._describe()}{span_of(lengths)}"
        )
    return lengths.long()


@composed
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | _shapes.Ints,
    target_lengths: Tensor | _shapes.Ints,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Return minus the log-probability of each target, over all its alignments to (time, batch, classes).

    ``targets`` has a padded row for each sample, or is their concatenation. The mean divides by the target lengths.
    """
    op, scores = "ctc_loss", log_probs.unsqueeze(1) if log_probs.ndim == 2 else log_probs
    if scores.ndim != 3 or 0 in scores._shape or targets.ndim not in (1, 2) or not 0 <= blank < scores._shape[2]:
        raise RuntimeError(
            f"{op}: needs non-empty (time, batch, classes), 1-D or 2-D targets and a blank among the classes; "
            f"got {log_probs._shape}, {targets._shape} and {blank}"
        )
    check_kind(op, scores._dtype, "f")
    targets = targets.to(scores.device).long()
    targets = targets.reshape(1, targets.numel()) if log_probs.ndim == 2 else targets
    steps = _lengths("input_lengths", input_lengths, scores, len(scores))
    counts = _lengths("target_lengths", target_lengths, scores, targets._shape[-1])
    if len(targets) != len(counts) if targets.ndim == 2 else fails(counts.sum() == len(targets)):
        wanted = len(counts) if targets.ndim == 2 else int(counts.sum())
        raise RuntimeError(f"{op}: targets needs a first dimension of size {wanted}, got shape {targets._shape}")
    longest = bounds(counts)[1] if is_readable(counts) else targets._shape[-1]
    places = arange(longest, device=counts.device)
    if targets.ndim == 1:
        targets = targets[((counts.cumsum(0) - counts)[:, None] + places).clamp(max=len(targets) - 1)]
    labels = counts.new_full((len(counts), 2 * longest + 1), blank)
    labels[:, 1::2] = where(places < counts[:, None], targets[:, :longest], blank)
    losses = _CtcLoss.apply(scores, labels, steps, 2 * counts, bool(zero_infinity))
    losses = losses / counts.clamp(min=1) if reduction == "mean" else losses
    return reduced(op, losses.view(log_probs._shape[1:-1]), reduction)

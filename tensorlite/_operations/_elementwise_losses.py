"""The primitives of the losses in ``nn.functional`` that compare each element with its target."""

from __future__ import annotations

from .._dispatch import Pointwise
from ..backends._kernels import losses

HUBER = Pointwise(losses.huber_loss, kinds="f")
HUBER.gradients(lambda grad, error, delta: grad * error.clamp(-delta, delta))

BINARY_CROSS_ENTROPY = Pointwise(losses.binary_cross_entropy, kinds="f")
BINARY_CROSS_ENTROPY.gradients(
    lambda grad, p, target: grad * (p - target) / (p * (1 - p)).clamp(min=1e-12),
    lambda grad, p: grad * ((-p).log1p() - p.log()),
)

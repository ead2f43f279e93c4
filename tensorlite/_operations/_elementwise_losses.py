"""The primitives of the losses in ``nn.functional`` that compare each element with its target."""

from __future__ import annotations

from .._dispatch import Pointwise
from ..backends._kernels import losses

HUBER = Pointwise(losses.huber_loss, kinds="f")
_huber_grad = Pointwise(losses.huber_loss_grad, "huber_loss_backward", kinds="f")
HUBER.gradients(lambda grad, error, delta: _huber_grad(grad, error, delta=delta))
_huber_grad.gradients(
    lambda outer, error, delta: _huber_grad(outer, error, delta=delta),
    lambda outer, grad, error, delta: (outer * grad).where(error.abs() <= delta, 0),
)

BINARY_CROSS_ENTROPY = Pointwise(losses.binary_cross_entropy, kinds="f")
BINARY_CROSS_ENTROPY.gradients(
    lambda grad, p, target: grad * (p - target) / (p * (1 - p)).clamp(min=1e-12),
    lambda grad, p: grad * ((-p).log1p() - p.log()),
)

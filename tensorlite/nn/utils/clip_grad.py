"""Limiting gradients."""

from __future__ import annotations

import types
import warnings
from collections.abc import Iterable

from ..._api import stack, tensor
from ..._core.modes import no_grad
from ..._core.tensor import Tensor, as_tuple

__all__ = ["clip_grad_norm", "clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "get_total_norm"]

Tensors = Tensor | Iterable[Tensor]


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [param.grad for param in as_tuple(parameters) if param.grad is not None]


@no_grad()
def get_total_norm(
    tensors: Tensors, norm_type: float = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """Return the norm of all the tensors' elements, as if they were one vector. ``foreach`` is only a hint."""
    norms = [x._stored_values().norm(float(norm_type)) for x in as_tuple(tensors)]
    total = stack([norm.to(norms[0].device) for norm in norms]).norm(float(norm_type)) if norms else tensor(0.0)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(
            f"clip_grad_norm_: the total norm of order {norm_type} is non-finite, so the gradients cannot be clipped. "
            "Pass error_if_nonfinite=False to scale them by it anyway."
        )
    return total


@no_grad()
def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale the gradients by ``max_norm / total_norm``, if that is below one. ``foreach`` is only a hint."""
    factor = (float(max_norm) / (total_norm + 1e-6)).clamp(max=1)
    if not (factor.is_cpu and factor == 1):  # elsewhere, looking would wait for the device
        for grad in _gradients(parameters):
            grad._stored_values().mul_(factor.to(grad.device))


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their total norm is at most ``max_norm``, and return the norm that they had.

    ``foreach`` is only a hint.
    """
    listed = as_tuple(parameters)
    if not listed and isinstance(parameters, types.GeneratorType):
        warnings.warn("clip_grad_norm_: `parameters` is an empty generator, so nothing is clipped", stacklevel=2)
    total = get_total_norm(_gradients(listed), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(listed, max_norm, total)
    return total


clip_grad_norm = clip_grad_norm_  # its name before PyTorch 0.4


@no_grad()
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp every element of the gradients to ``[-clip_value, clip_value]``. ``foreach`` is only a hint."""
    for grad in _gradients(parameters):
        grad._stored_values().clamp_(-float(clip_value), float(clip_value))

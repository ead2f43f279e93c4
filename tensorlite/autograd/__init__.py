"""Automatic differentiation."""

from .._core.modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from . import function, graph
from ._gradcheck import GradcheckError, gradcheck, gradgradcheck
from ._passes import backward, grad
from .function import Function

__all__ = [
    "Function",
    "GradcheckError",
    "backward",
    "enable_grad",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_grad_enabled",
]

"""The primitives of the activations in ``nn.functional``.

Each has a second primitive for its gradient. In the rules of that, ``outer`` is the gradient of the gradient, and
``grad`` the operand of that name.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from .._core.tensor import Tensor
from .._dispatch import Pointwise
from ..backends._kernels import activations as kernels
from ._activations import sigmoid
from ._common import flat
from ._comparison import where


def _with_backward(name: str, kinds: str = "f") -> tuple[Pointwise, Pointwise]:
    backward = Pointwise(getattr(kernels, f"{name}_grad"), f"{name}_backward", kinds="f")
    return Pointwise(getattr(kernels, name), kinds=kinds), backward


def _without_options(name: str, second_derivative: Callable[[Tensor], Tensor] | None) -> Pointwise:
    """None stands for a second derivative of zero."""
    op, backward = _with_backward(name)
    op.gradients(lambda grad, x: backward(grad, x))
    backward.gradients(
        lambda outer, x: backward(outer, x),
        flat if second_derivative is None else lambda outer, grad, x: outer * grad * second_derivative(x),
    )
    return op


def _gated_curvature(x: Tensor, linear: float, cubic: float) -> Tensor:
    """The second derivative of ``x * sigmoid(linear * x + cubic * x ** 3)``."""
    bend = cubic * x * x
    gate, rate = sigmoid(x * (linear + bend)), linear + 3 * bend
    return gate * (1 - gate) * (2 * rate + 6 * bend + (1 - 2 * gate) * x * rate * rate)


def _mish_curvature(x: Tensor) -> Tensor:
    gate, slope = SOFTPLUS(x, beta=1.0, threshold=math.inf).tanh(), sigmoid(x)
    return (1 - gate * gate) * slope * (2 + x * (1 - slope - 2 * gate * slope))


GELU = _without_options("gelu", lambda x: (2 - x * x) * (-0.5 * x * x).exp() * kernels.NORMAL_PEAK)
GELU_TANH = _without_options("gelu_tanh", lambda x: _gated_curvature(x, kernels.GELU_LINEAR, kernels.GELU_CUBIC))
SILU = _without_options("silu", lambda x: _gated_curvature(x, 1, 0))
MISH = _without_options("mish", _mish_curvature)
LOG_SIGMOID = _without_options("log_sigmoid", lambda x: -sigmoid(x) * sigmoid(-x))
HARDSWISH = _without_options("hardswish", lambda x: (x.abs() < 3).to(x._dtype) / 3)
HARDSIGMOID = _without_options("hardsigmoid", None)

LEAKY_RELU, _leaky_relu_backward = _with_backward("leaky_relu")
LEAKY_RELU.gradients(lambda grad, x, slope: _leaky_relu_backward(grad, x, slope=slope))
_leaky_relu_backward.gradients(lambda outer, x, slope: _leaky_relu_backward(outer, x, slope=slope), flat)

HARDTANH, _hardtanh_backward = _with_backward("hardtanh", "uif")
HARDTANH.gradients(lambda grad, x, low, high: _hardtanh_backward(grad, x, low=low, high=high))
_hardtanh_backward.gradients(lambda outer, x, low, high: _hardtanh_backward(outer, x, low=low, high=high), flat)


def _elu_curvature(outer: Tensor, grad: Tensor, x: Tensor, depth: float, rate: float) -> Tensor:
    return where(x < 0, _elu_backward(outer * grad * rate, x, depth=depth, rate=rate), 0)


ELU, _elu_backward = _with_backward("elu")
ELU.gradients(lambda grad, x, depth, rate: _elu_backward(grad, x, depth=depth, rate=rate))
_elu_backward.gradients(lambda outer, x, depth, rate: _elu_backward(outer, x, depth=depth, rate=rate), _elu_curvature)


def _softplus_curvature(outer: Tensor, grad: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
    gate = sigmoid(x * beta)
    return where(x * beta > threshold, 0, outer * grad * beta * gate * (1 - gate))


SOFTPLUS, _softplus_backward = _with_backward("softplus")
SOFTPLUS.gradients(lambda grad, x, beta, threshold: _softplus_backward(grad, x, beta=beta, threshold=threshold))
_softplus_backward.gradients(
    lambda outer, x, beta, threshold: _softplus_backward(outer, x, beta=beta, threshold=threshold), _softplus_curvature
)

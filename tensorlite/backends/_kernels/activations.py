"""The formulas of activations.

Each has a second one, which multiplies a gradient by its derivative at the input ``x`` or the output ``y``.
The direction of a comparison matters: it decides where NaN goes, and is chosen so that NaN goes as in PyTorch.
"""

from __future__ import annotations

import math

from .._formulas import Value, formula
from .._formulas import scalar as s
from .elementwise import clamp

# The tanh form of GELU is x * sigmoid(GELU_LINEAR * x + GELU_CUBIC * x ** 3).
GELU_LINEAR = math.sqrt(8 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR
NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)

sigmoid, tanh = formula(s.sigmoid), formula(s.tanh)


@formula
def sigmoid_grad(grad: Value, y: Value) -> Value:
    return grad * s.conj(y * (1.0 - y))


@formula
def tanh_grad(grad: Value, y: Value) -> Value:
    return grad * s.conj(1.0 - y * y)


@formula
def relu(x: Value) -> Value:
    return s.maximum(x, 0)


@formula
def relu_grad(grad: Value, y: Value) -> Value:
    return s.where(y <= 0.0, 0.0, grad)


@formula
def gelu(x: Value) -> Value:
    return x * s.special("ndtr", x)


@formula
def gelu_grad(grad: Value, x: Value) -> Value:
    return grad * s.fma(x, s.normal_density(x), s.special("ndtr", x))


def _gated_slope(gate: Value, scaled: Value) -> Value:
    """The derivative of ``x * gate``, where ``gate = sigmoid(u)`` and ``scaled = x * du/dx``."""
    return gate * s.fma(1.0 - gate, scaled, 1.0)


def _gelu_gate(x: Value, squared: Value) -> Value:
    return s.sigmoid(x * s.fma(squared, GELU_CUBIC, GELU_LINEAR))


@formula
def gelu_tanh(x: Value) -> Value:
    return x * _gelu_gate(x, x * x)


@formula
def gelu_tanh_grad(grad: Value, x: Value) -> Value:
    squared = x * x
    return grad * _gated_slope(_gelu_gate(x, squared), x * s.fma(squared, 3 * GELU_CUBIC, GELU_LINEAR))


@formula
def silu(x: Value) -> Value:
    return x * s.sigmoid(x)


@formula
def silu_grad(grad: Value, x: Value) -> Value:
    return grad * _gated_slope(s.sigmoid(x), x)


@formula
def leaky_relu(x: Value, *, slope: Value) -> Value:
    return s.where(x > 0, x, x * slope)


@formula
def leaky_relu_grad(grad: Value, x: Value, *, slope: Value) -> Value:
    return s.where(x > 0, grad, grad * slope)


@formula
def elu(x: Value, *, depth: Value, rate: Value) -> Value:
    return s.where(x > 0, x, s.expm1(x * rate) * depth)


@formula
def elu_grad(grad: Value, x: Value, *, depth: Value, rate: Value) -> Value:
    return s.where(x <= 0, grad * s.exp(x * rate) * (depth * rate), grad)


def _rounded_corner(x: Value) -> Value:
    """How far ``log(1 + exp(x))`` lies above ``max(x, 0)``."""
    return s.log1p(s.exp(-abs(x)))


@formula
def softplus(x: Value, *, beta: Value, threshold: Value) -> Value:
    scaled = x * beta
    return s.where(scaled > threshold, x, (s.maximum(scaled, 0.0) + _rounded_corner(scaled)) / beta)


@formula
def softplus_grad(grad: Value, x: Value, *, beta: Value, threshold: Value) -> Value:
    scaled = x * beta
    return s.where(scaled > threshold, grad, grad * s.sigmoid(scaled))


@formula
def log_sigmoid(x: Value) -> Value:
    return s.minimum(x, 0.0) - _rounded_corner(x)


@formula
def log_sigmoid_grad(grad: Value, x: Value) -> Value:
    small = s.exp(-abs(x))
    return grad * (s.where(x < 0, 1.0, small) / (small + 1.0))


def _mish_parts(x: Value) -> tuple[Value, Value]:
    """``e = exp(x)``, and ``n = (1 + e) ** 2 - 1``, so that ``tanh(softplus(x))`` is ``n / (n + 2)``.

    Beyond 21 that is one even in float64, so ``x`` stops there, before anything overflows.
    """
    grown = s.exp(s.minimum(x, 21.0))
    return grown, grown * (grown + 2.0)


@formula
def mish(x: Value) -> Value:
    _, n = _mish_parts(x)
    return x * (n / (n + 2.0))


@formula
def mish_grad(grad: Value, x: Value) -> Value:
    grown, n = _mish_parts(x)
    share = s.reciprocal(n + 2.0)
    gate_slope = s.where(x > 21, 0.0, 4.0 * (grown * share) * ((grown + 1.0) * share))
    return grad * s.fma(x, gate_slope, n * share)


@formula
def hardtanh(x: Value, *, low: Value, high: Value) -> Value:
    return clamp.formula(x, low=low, high=high)


@formula
def hardtanh_grad(grad: Value, x: Value, *, low: Value, high: Value) -> Value:
    return s.where((x <= low) | (x >= high), 0.0, grad)


@formula
def hardsigmoid(x: Value) -> Value:
    return clamp.formula(x + 3.0, low=0.0, high=6.0) / 6.0


@formula
def hardsigmoid_grad(grad: Value, x: Value) -> Value:
    return s.where(abs(x) < 3, grad * (1 / 6), 0.0)


@formula
def hardswish(x: Value) -> Value:
    return x * clamp.formula(x + 3.0, low=0.0, high=6.0) / 6.0


@formula
def hardswish_grad(grad: Value, x: Value) -> Value:
    return s.where(x <= -3, 0.0, s.where(x < 3, grad * (x / 3.0 + 0.5), grad))

"""Activations, each with the kernel that multiplies a gradient by its derivative at the input ``x``."""

from __future__ import annotations

import math

from .._backend import Array, Backend, kernel
from . import memory
from .elementwise import sigmoid

# The tanh form of GELU is x * sigmoid(GELU_LINEAR * x + GELU_CUBIC * x ** 3).
GELU_LINEAR = math.sqrt(8 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR
NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)


def _normal_cdf(backend: Backend, x: Array) -> Array:
    from scipy.special import ndtr

    return memory.from_host(backend, ndtr(memory.to_host(backend, x)))


@kernel
def gelu(backend: Backend, x: Array) -> Array:
    return x * _normal_cdf(backend, x)


@kernel
def gelu_grad(backend: Backend, grad: Array, x: Array) -> Array:
    return grad * (_normal_cdf(backend, x) + x * backend.xp.exp(-0.5 * x * x) * NORMAL_PEAK)


@kernel
def gelu_tanh(backend: Backend, x: Array) -> Array:
    return x * sigmoid(backend, x * (GELU_LINEAR + GELU_CUBIC * x * x))


@kernel
def gelu_tanh_grad(backend: Backend, grad: Array, x: Array) -> Array:
    cubic = GELU_CUBIC * x * x
    gate = sigmoid(backend, x * (GELU_LINEAR + cubic))
    return grad * gate * (1.0 + (1.0 - gate) * x * (GELU_LINEAR + 3.0 * cubic))


@kernel
def silu(backend: Backend, x: Array) -> Array:
    return x * sigmoid(backend, x)


@kernel
def silu_grad(backend: Backend, grad: Array, x: Array) -> Array:
    gate = sigmoid(backend, x)
    return grad * gate * (1.0 + x * (1.0 - gate))


@kernel
def leaky_relu(backend: Backend, x: Array, *, slope: float) -> Array:
    return backend.xp.where(x > 0, x, x * slope)


@kernel
def leaky_relu_grad(backend: Backend, grad: Array, x: Array, *, slope: float) -> Array:
    return backend.xp.where(x > 0, grad, grad * slope)


@kernel
def elu(backend: Backend, x: Array, *, depth: float, rate: float) -> Array:
    return backend.xp.where(x > 0, x, backend.xp.expm1(x * rate) * depth)


@kernel
def elu_grad(backend: Backend, grad: Array, x: Array, *, depth: float, rate: float) -> Array:
    return backend.xp.where(x > 0, grad, grad * backend.xp.exp(x * rate) * (depth * rate))


@kernel
def softplus(backend: Backend, x: Array, *, beta: float, threshold: float) -> Array:
    xp, scaled = backend.xp, x * beta
    smooth = xp.maximum(scaled, 0.0) + xp.log1p(xp.exp(-xp.abs(scaled)))
    return xp.where(scaled > threshold, x, smooth / beta)


@kernel
def softplus_grad(backend: Backend, grad: Array, x: Array, *, beta: float, threshold: float) -> Array:
    return backend.xp.where(x * beta > threshold, grad, grad * sigmoid(backend, x * beta))


@kernel
def hardtanh(backend: Backend, x: Array, *, low: float, high: float) -> Array:
    return backend.xp.minimum(backend.xp.maximum(x, low), high)


@kernel
def hardtanh_grad(backend: Backend, grad: Array, x: Array, *, low: float, high: float) -> Array:
    return backend.xp.where((x <= low) | (x >= high), 0.0, grad)


@kernel
def hardswish(backend: Backend, x: Array) -> Array:
    return x * hardtanh(backend, x + 3.0, low=0.0, high=6.0) / 6.0


@kernel
def hardswish_grad(backend: Backend, grad: Array, x: Array) -> Array:
    xp = backend.xp
    return xp.where(x <= -3, 0.0, xp.where(x >= 3, grad, grad * (x / 3.0 + 0.5)))

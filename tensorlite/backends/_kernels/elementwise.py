"""The elementwise maps that are worth tuning. Ops take the others straight from the namespace."""

from __future__ import annotations

from .._backend import Array, Backend, kernel


def conj(backend: Backend, x: Array) -> Array:
    return backend.xp.conj(x) if backend._dtype_of[x.dtype].is_complex else x


@kernel
def add(backend: Backend, a: Array, b: Array) -> Array:
    return a + b


@kernel
def subtract(backend: Backend, a: Array, b: Array) -> Array:
    return a - b


@kernel
def multiply(backend: Backend, a: Array, b: Array) -> Array:
    return a * b


@kernel
def divide(backend: Backend, a: Array, b: Array) -> Array:
    return a / b


@kernel
def floor_divide(backend: Backend, a: Array, b: Array) -> Array:
    return a // b


@kernel
def remainder(backend: Backend, a: Array, b: Array) -> Array:
    return a % b


@kernel
def where(backend: Backend, a: Array, b: Array, *, condition: Array) -> Array:
    return backend.xp.where(condition, a, b)


@kernel
def relu(backend: Backend, x: Array) -> Array:
    return backend.xp.maximum(x, 0)


@kernel
def relu_grad(backend: Backend, grad: Array, y: Array) -> Array:
    """``grad`` where the output ``y`` is positive or NaN, and zero elsewhere."""
    return backend.xp.where(y <= 0.0, 0.0, grad)


@kernel
def sigmoid(backend: Backend, x: Array) -> Array:
    return backend.xp.reciprocal(backend.xp.exp(-x) + 1.0)


@kernel
def sigmoid_grad(backend: Backend, grad: Array, y: Array) -> Array:
    return grad * conj(backend, y * (1.0 - y))


@kernel
def tanh(backend: Backend, x: Array) -> Array:
    return backend.xp.tanh(x)


@kernel
def tanh_grad(backend: Backend, grad: Array, y: Array) -> Array:
    return grad * conj(backend, 1.0 - y * y)

"""The elementwise maps that are worth tuning. Ops take the others straight from the namespace."""

from __future__ import annotations

from typing import Any

from .._backend import Array, Backend, Kernel, kernel


def conj(backend: Backend, x: Array) -> Array:
    return backend.xp.conj(x) if backend._dtype_of[x.dtype].is_complex else x


def _from_namespace(name: str, operands: int) -> Kernel:
    def unary(backend: Backend, x: Array) -> Array:
        return getattr(backend.xp, name)(x)

    def binary(backend: Backend, a: Array, b: Array) -> Array:
        return getattr(backend.xp, name)(a, b)

    function: Any = unary if operands == 1 else binary
    function.__name__ = name
    return function


_TUNABLE = {
    name: kernel(_from_namespace(name, operands))
    for operands, names in ((1, "abs exp log log1p negative reciprocal sqrt square"), (2, "maximum minimum pow"))
    for name in names.split()
}


def standard(name: str, operands: int = 1) -> Kernel:
    """An elementwise function of the standard, as a named kernel if it is common enough to tune."""
    return _TUNABLE.get(name) or _from_namespace(name, operands)


@kernel
def rsqrt(backend: Backend, x: Array) -> Array:
    return backend.xp.reciprocal(backend.xp.sqrt(x))


@kernel
def sign(backend: Backend, x: Array) -> Array:
    """As in PyTorch, that of NaN is zero."""
    return backend.xp.where(backend.xp.isnan(x), 0, backend.xp.sign(x))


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

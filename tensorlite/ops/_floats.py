"""Ops on the sign, the exponent and the spacing of floating-point numbers, and their kin for integers."""

from __future__ import annotations

import math
from typing import Any

from .._core.tensor import Tensor
from .._dispatch import Operand, Pointwise, Primitive
from ..backends._backend import Array, Backend
from ..backends._kernels import special
from ._arithmetic import conjugate
from ._comparison import where
from ._export import export, flat
from ._return_types import result_type

_copysign = Pointwise(lambda backend, a, b: backend.xp.copysign(a, b), "copysign", kinds="f", floats=True)
_copysign.gradients(lambda grad, a, result: grad * a.sign() * result.sign(), flat)


@export(inplace=True)
def copysign(input: Tensor, other: Operand) -> Tensor:
    """Return the magnitude of ``input`` with the sign of ``other``."""
    return _copysign(input, other)


_signbit = Pointwise(lambda backend, x: backend.xp.signbit(x), "signbit", kinds="f", floats=True)


@export()
def signbit(input: Tensor) -> Tensor:
    """Return where the sign bit is set, as it is in -0.0."""
    return _signbit(input)


_nextafter = Pointwise(lambda backend, a, b: backend.xp.nextafter(a, b), "nextafter", kinds="f", widens="")
_nextafter.gradients(lambda grad, a, b: where(a != b, grad, 0), lambda grad, a, b: where(a == b, grad, 0))


@export(inplace=True)
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """Return the next representable value after ``input``, towards ``other``."""
    return _nextafter(input, other)


@Pointwise.define(floats=True)
def _ldexp(backend: Backend, a: Array, b: Array) -> Array:
    xp = backend.xp
    if backend._dtype_of[a.dtype].is_complex:
        return a * 2.0**b
    # In three factors, each of which is in range whenever the result can be.
    most = xp.finfo(a.dtype).max
    third = xp.clip(xp.trunc(b / 3), -(reach := int(most).bit_length() - 2), reach)
    return a * 2.0 ** (b - 2 * third) * 2.0**third * 2.0**third


_ldexp.gradients(
    lambda grad, b: _ldexp(grad, conjugate(b)), lambda grad, result: grad * conjugate(result) * math.log(2)
)


@export(inplace=True)
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """Return ``input * 2 ** other``."""
    return _ldexp(input, other)


_frexp = Primitive(special.frexp, kinds="f", extras=("exponent",))
_frexp.gradients(lambda grad, exponent: _ldexp(grad, -exponent))
_Split = result_type("frexp", "mantissa", "exponent")


@export()
def frexp(input: Tensor) -> Any:
    """Return a mantissa of magnitude in ``[0.5, 1)`` and an int32 exponent, which ``ldexp`` puts together again."""
    return _Split(*_frexp(input))


_gcd = Pointwise(special.gcd, kinds="ui")


@export(inplace=True)
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """Return the greatest common divisor of each pair of integers."""
    return _gcd(input, other)


@Pointwise.define(kinds="ui")
def _lcm(backend: Backend, a: Array, b: Array) -> Array:
    divisor = special.gcd(backend, a, b)
    return backend.xp.abs(a // backend.xp.where(divisor == 0, 1, divisor) * b)


@export(inplace=True)
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """Return the least common multiple of each pair of integers."""
    return _lcm(input, other)

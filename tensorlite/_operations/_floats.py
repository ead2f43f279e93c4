"""Ops on the sign, the exponent and the spacing of floating-point numbers, and their kin for integers."""

from __future__ import annotations

import math
from typing import Any

from .. import _dtypes
from .._core.tensor import Tensor
from .._dispatch import Operand, Pointwise, Primitive, Result, families
from .._dispatch.publishing import export
from ..backends._kernels import comparisons, elementwise, special
from ._arithmetic import conjugate
from ._common import flat
from ._comparison import where
from ._return_types import result_type

_copysign = Pointwise(elementwise.copysign, kinds="f", floats=True)
_copysign.gradients(lambda grad, a, result: grad * where(a == 0, 0, result / a), flat)


@export(inplace=True)
def copysign(input: Tensor, other: Operand) -> Tensor:
    """Return the magnitude of ``input`` with the sign of ``other``."""
    return _copysign(input, other)


_signbit = Pointwise(comparisons.signbit, kinds="f", floats=True)


@export()
def signbit(input: Tensor) -> Tensor:
    """Return where the sign bit is set, as it is in -0.0."""
    return _signbit(input)


_nextafter = Pointwise(elementwise.nextafter, kinds="f", widens="")
_nextafter.gradients(lambda grad, a, b: where(a != b, grad, 0), flat)


@export(inplace=True)
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """Return the next representable value after ``input``, towards ``other``."""
    return _nextafter(input, other)


_ldexp = Pointwise(elementwise.ldexp, floats=True)
_ldexp.gradients(
    lambda grad, b: _ldexp(grad, conjugate(b)), lambda grad, result: grad * conjugate(result) * math.log(2)
)


@export(inplace=True)
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """Return ``input * 2 ** other``."""
    return _ldexp(input, other)


_frexp = Primitive(
    special.frexp,
    results=lambda x: [x.shape, Result(x.shape, _dtypes.int32)],
    batching=families.leading,
    kinds="f",
    extras=("exponent",),
)
_frexp.gradients(lambda grad, exponent: _ldexp(grad, -exponent))
_Split = result_type("frexp", "mantissa", "exponent")


@export()
def frexp(input: Tensor) -> Any:
    """Return a mantissa of magnitude in ``[0.5, 1)`` and an int32 exponent, which ``ldexp`` puts together again."""
    return _Split(*_frexp(input))


_gcd = Pointwise(elementwise.gcd, kinds="ui")


@export(inplace=True)
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """Return the greatest common divisor of each pair of integers."""
    return _gcd(input, other)


_lcm = Pointwise(elementwise.lcm, kinds="ui")


@export(inplace=True)
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """Return the least common multiple of each pair of integers."""
    return _lcm(input, other)

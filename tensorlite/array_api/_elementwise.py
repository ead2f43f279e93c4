"""The standard's elementwise functions."""

from __future__ import annotations

from collections.abc import Callable

from .. import _api as tl
from .._core.tensor import Tensor
from .._dispatch import Operand
from ._publish import insulated, public
from ._types import promoted


def _unary(name: str, op_name: str = "") -> Callable[[Tensor], Tensor]:
    op = getattr(tl, op_name or name)

    def definition(x: Tensor, /) -> Tensor:
        return insulated(op, x)

    return public(definition, name)


def _binary(name: str, op_name: str = "") -> Callable[[Operand, Operand], Tensor]:
    op = getattr(tl, op_name or name)

    def definition(x1: Operand, x2: Operand, /) -> Tensor:
        return insulated(op, *promoted(name, x1, x2))

    return public(definition, name)


abs = _unary("abs")
acos = _unary("acos")
acosh = _unary("acosh")
asin = _unary("asin")
asinh = _unary("asinh")
atan = _unary("atan")
atanh = _unary("atanh")
bitwise_invert = _unary("bitwise_invert", "bitwise_not")
ceil = _unary("ceil")
conj = _unary("conj")
cos = _unary("cos")
cosh = _unary("cosh")
exp = _unary("exp")
floor = _unary("floor")
isfinite = _unary("isfinite")
isinf = _unary("isinf")
isnan = _unary("isnan")
log = _unary("log")
log1p = _unary("log1p")
log2 = _unary("log2")
log10 = _unary("log10")
logical_not = _unary("logical_not")
negative = _unary("negative")
positive = _unary("positive", "clone")
reciprocal = _unary("reciprocal")
signbit = _unary("signbit")
sin = _unary("sin")
sinh = _unary("sinh")
sqrt = _unary("sqrt")
square = _unary("square")
tan = _unary("tan")
trunc = _unary("trunc")

add = _binary("add")
atan2 = _binary("atan2")
bitwise_and = _binary("bitwise_and")
bitwise_left_shift = _binary("bitwise_left_shift")
bitwise_or = _binary("bitwise_or")
bitwise_right_shift = _binary("bitwise_right_shift")
bitwise_xor = _binary("bitwise_xor")
copysign = _binary("copysign")
divide = _binary("divide")
equal = _binary("equal", "eq")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
hypot = _binary("hypot")
less = _binary("less")
less_equal = _binary("less_equal")
logaddexp = _binary("logaddexp")
logical_and = _binary("logical_and")
logical_or = _binary("logical_or")
logical_xor = _binary("logical_xor")
maximum = _binary("maximum")
minimum = _binary("minimum")
multiply = _binary("multiply")
nextafter = _binary("nextafter")
not_equal = _binary("not_equal")
pow = _binary("pow")
remainder = _binary("remainder")
subtract = _binary("subtract")


@public
def real(x: Tensor, /) -> Tensor:
    """Return the real part, as a view."""
    return x.real


@public
def imag(x: Tensor, /) -> Tensor:
    """Return the imaginary part, as a view."""
    return x.imag


@public
def floor_divide(x1: Operand, x2: Operand, /) -> Tensor:
    """Return ``floor(x1 / x2)``. It differs from ``//`` only where an operand is infinite."""
    a, b = promoted("floor_divide", x1, x2)
    if not a._dtype.is_floating_point:
        return a // b
    return tl.where(a.isinf() | b.isinf(), a.detach() / b.detach(), a // b)


@public
def round(x: Tensor, /) -> Tensor:
    """Round halves to even, and each part of a complex number."""
    return tl.complex(x.real.round(), x.imag.round()) if x._dtype.is_complex else x.round()


@public
def sign(x: Tensor, /) -> Tensor:
    """Return ``x / abs(x)``, zero at zero, and NaN at NaN."""
    if x._dtype.is_complex:
        return tl.where(x == 0, 0, insulated(tl.sgn, x))
    return tl.where(x.isnan(), x.detach(), x.sgn())


@public
def expm1(x: Tensor, /) -> Tensor:
    """Return ``exp(x) - 1``, accurate near zero."""
    result = insulated(tl.expm1, x)
    if not x._dtype.is_complex:
        return result
    # The standard's special cases are those of exp, and its zero has no sign.
    return tl.where(x.real.abs() < 1, tl.complex(result.real + 0.0, result.imag), x.exp() - 1)


@public
def tanh(x: Tensor, /) -> Tensor:
    """Return the hyperbolic tangent."""
    result = insulated(tl.tanh, x)
    if not x._dtype.is_complex:
        return result
    # At infinity the standard gives the zero the sign of the imaginary part, and C that of its sine.
    return tl.complex(result.real, tl.where(x.real.isinf(), result.imag.copysign(x.imag), result.imag))


@public
def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit each element to ``[min, max]``. Bounds of a wider dtype of the same kind do not widen the result."""
    result = x.clone() if min is None and max is None else x
    for clamp, bound in ((tl.clamp_min, min), (tl.clamp_max, max)):
        if bound is not None:
            result = clamp(*promoted("clip", result, bound)) if isinstance(bound, Tensor) else clamp(result, bound)
    return result.to(x._dtype) if result._dtype._category == x._dtype._category else result

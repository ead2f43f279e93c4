"""Elementwise maps of one operand."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

from .. import _dtypes
from .._core.tensor import Tensor
from .._dispatch import Pointwise, check_kind
from .._dispatch.overwriting import one_pass
from .._dispatch.publishing import export, named
from .._dispatch.shortcuts import planned
from ..backends._kernels import elementwise
from ._arithmetic import conjugate as c
from ._common import flat, in_float32
from ._comparison import where
from ._complex import complex


def _primitive(name: str, rule: Callable[..., Tensor], kernel_name: str = "", **traits: Any) -> Pointwise:
    op = Pointwise(getattr(elementwise, kernel_name or name), name, **traits)
    op.gradients(rule)
    return op


def publish(op: Any, doc: str, *aliases: str) -> None:
    @planned
    @one_pass
    def definition(input: Tensor) -> Tensor:
        return op(input)

    export(*aliases, inplace=True)(named(op.name, f"Return {doc} of each element.", definition))


def _analytic(name: str, doc: str, rule: Callable[..., Tensor], *aliases: str) -> None:
    publish(_primitive(name, rule, floats=True), doc, *aliases)


def _acosh_grad(grad: Tensor, x: Tensor) -> Tensor:
    if x._dtype.is_complex:  # the root of the product would have its cut elsewhere
        return grad * c((x + 1).rsqrt() * (x - 1).rsqrt())
    return grad * (x * x - 1).rsqrt()


_analytic("exp", "the exponential", lambda grad, result: grad * c(result))
_analytic("expm1", "``exp(x) - 1``, accurate near zero,", lambda grad, result: grad * c(result + 1))
_analytic("log", "the natural logarithm", lambda grad, x: grad / c(x))
_analytic("log1p", "``log(1 + x)``, accurate near zero,", lambda grad, x: grad / c(x + 1))
_analytic("log2", "the base-2 logarithm", lambda grad, x: grad / c(x * math.log(2)))
_analytic("log10", "the base-10 logarithm", lambda grad, x: grad / c(x * math.log(10)))
_analytic("sqrt", "the square root", lambda grad, result: grad / c(2 * result))
_analytic("reciprocal", "the reciprocal", lambda grad, result: -grad * c(result * result))
_analytic("sin", "the sine", lambda grad, x: grad * c(x.cos()))
_analytic("cos", "the cosine", lambda grad, x: -grad * c(x.sin()))
_analytic("tan", "the tangent", lambda grad, result: grad * c(1 + result * result))
_analytic("sinh", "the hyperbolic sine", lambda grad, x: grad * c(x.cosh()))
_analytic("cosh", "the hyperbolic cosine", lambda grad, x: grad * c(x.sinh()))
_analytic("asin", "the inverse sine", lambda grad, x: grad * c((1 - x * x).rsqrt()), "arcsin")
_analytic("acos", "the inverse cosine", lambda grad, x: -grad * c((1 - x * x).rsqrt()), "arccos")
_analytic("atan", "the inverse tangent", lambda grad, x: grad / c(1 + x * x), "arctan")
_analytic("asinh", "the inverse of sinh", lambda grad, x: grad * c((1 + x * x).rsqrt()), "arcsinh")
_analytic("acosh", "the inverse of cosh", _acosh_grad, "arccosh")
_analytic("atanh", "the inverse of tanh", lambda grad, x: grad / c(1 - x * x), "arctanh")

NEG = _primitive("neg", lambda grad: -grad, "negative", kinds="uifc")
publish(NEG, "the negative", "negative")
publish(_primitive("abs", lambda grad, x: grad * x.sgn(), kinds="uifc"), "the absolute value", "absolute")

_square = _primitive("square", lambda grad, x: grad * c(2 * x))


@export(inplace=True)
@one_pass
def square(input: Tensor) -> Tensor:
    """Return the square of each element."""
    return _square(input.long() if input._dtype is _dtypes.bool_ else input)


_rsqrt = Pointwise(elementwise.rsqrt, floats=True)
_rsqrt.gradients(lambda grad, result: -0.5 * grad * c(result * result * result))
publish(_rsqrt, "``1 / sqrt(x)``")


_exp2 = Pointwise(elementwise.exp2, floats=True)
_exp2.gradients(lambda grad, result: grad * c(result) * math.log(2))
publish(_exp2, "``2 ** x``")


def _change_of_unit(name: str, doc: str) -> None:
    op = Pointwise(getattr(elementwise, name), kinds="f", floats=True)
    op.gradients(lambda grad: op(grad))
    publish(op, doc)


_change_of_unit("deg2rad", "the value in radians")
_change_of_unit("rad2deg", "the value in degrees")


@export(out=False)
def positive(input: Tensor) -> Tensor:
    """Return ``input`` itself."""
    check_kind("positive", input._dtype, "uifc")
    return input


_sign = Pointwise(elementwise.sign, kinds="buif")
_sign.gradients(flat)
publish(_sign, "the sign, as -1, 0 or 1,")
publish(_primitive("floor", flat, kinds="uif"), "the floor")
publish(_primitive("ceil", flat, kinds="uif"), "the ceiling")
publish(_primitive("trunc", flat, kinds="uif"), "the whole part", "fix")
_round = _primitive("round", flat, kinds="f")


@export(inplace=True)
@in_float32
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to ``decimals`` places, halves to even."""
    if not decimals:
        return input.clone() if input._dtype._is_integer else _round(input)
    check_kind("round", input._dtype, "f")
    scale = 10.0 ** builtins.abs(decimals)
    return _round(input * scale) / scale if decimals > 0 else _round(input / scale) * scale


publish(_primitive("frac", lambda grad: grad, kinds="f"), "the fractional part, with its sign,")


@export(inplace=True)
def sgn(input: Tensor) -> Tensor:
    """Return ``input / abs(input)``, and zero at zero."""
    if not input._dtype.is_complex:
        return _sign(input)
    return where(zero := input == 0, 0, input / where(zero, 1, input.abs()))


_nan_to_num = Pointwise(elementwise.nan_to_num, kinds="f")
_nan_to_num.gradients(lambda grad, x: where(x.isfinite(), grad, 0))


@export(inplace=True)
@planned
@one_pass
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities: by default with zero and the dtype's extremes."""
    if input._dtype.is_complex:
        return complex(*(nan_to_num(part, nan, posinf, neginf) for part in (input.real, input.imag)))
    if not input._dtype.is_floating_point:
        return input.clone()
    largest = _dtypes.finfo(input._dtype).max
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return _nan_to_num(input, filler=float(nan or 0.0), high=float(high), low=float(low))

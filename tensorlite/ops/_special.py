"""The special functions that have a top-level name. ``tensorlite.special`` has the others."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from .. import _dtypes
from .._core.tensor import Tensor
from .._dispatch import Operand, Pointwise, Primitive
from ..backends._backend import Array, Backend
from ..backends._kernels.special import special
from ._arithmetic import conjugate
from ._comparison import where
from ._export import export, function, in_float32, method, named, no_gradient
from ._unary import publish


def from_scipy(name: str, scipy_name: str, *rules: Callable[..., Tensor] | None, operands: int = 1) -> Primitive:
    """A real function with one rule for each operand. None stands for a derivative that PyTorch lacks too."""

    def unary(backend: Backend, x: Array, **options: Any) -> Array:
        return special(backend, x, name=scipy_name, **options)

    def binary(backend: Backend, a: Array, b: Array) -> Array:
        return special(backend, a, b, name=scipy_name)

    op = Pointwise(unary if max(len(rules), operands) < 2 else binary, name, kinds="f", floats=True)
    if rules:
        op.gradients(
            *(rule or no_gradient(f"{name} for {operand}") for rule, operand in zip(rules, ("input", "other")))
        )
    return op


ERF_SLOPE = 2 / math.sqrt(math.pi)
publish(from_scipy("erf", "erf", lambda grad, x: grad * ERF_SLOPE * (-x * x).exp()), "the error function")
publish(from_scipy("erfc", "erfc", lambda grad, x: grad * -ERF_SLOPE * (-x * x).exp()), "``1 - erf(x)``")
publish(
    from_scipy("erfinv", "erfinv", lambda grad, result: grad / ERF_SLOPE * (result * result).exp()),
    "the inverse of ``erf``",
)
publish(from_scipy("lgamma", "gammaln", lambda grad, x: grad * x.digamma()), "``log(abs(gamma(x)))``")
publish(from_scipy("digamma", "digamma", lambda grad, x: grad * x.polygamma(1)), "the derivative of ``lgamma``")
_polygamma = from_scipy("polygamma", "polygamma", lambda grad, x, n: grad * x.polygamma(n + 1))


@function()
def polygamma(n: int, input: Tensor) -> Tensor:
    """Return the ``n``-th derivative of ``digamma``."""
    if operator.index(n) < 0:
        raise RuntimeError(f"polygamma: n must not be negative, got {n}")
    return _polygamma(input, n=operator.index(n)) if n else input.digamma()


def _polygamma_method(input: Tensor, n: int) -> Tensor:
    return polygamma(n, input)


method(inplace=True)(named("polygamma", "Return the ``n``-th derivative of ``digamma``.", _polygamma_method))


@export(inplace=True)
@in_float32
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """Return the logarithm of the gamma function of dimension ``p``."""
    if operator.index(p) < 1 or input._dtype is _dtypes.bool_:
        raise RuntimeError(f"mvlgamma: needs numbers and p >= 1, got {input._dtype} and p={p}")
    return sum(((input - at / 2).lgamma() for at in range(1, p)), input.lgamma()) + p * (p - 1) / 4 * math.log(math.pi)


def over(numerator: Tensor, x: Tensor, at_zero: float) -> Tensor:
    """``numerator / x``, with its limit where ``x`` is too near zero."""
    tiny = x.abs() <= _dtypes.finfo(x._dtype).eps
    return where(tiny, at_zero, numerator / where(tiny, 1, x))


I1 = from_scipy("i1", "i1", lambda grad, x, result: grad * (x.i0() - over(result, x, 0.5)))
publish(from_scipy("i0", "i0", lambda grad, x: grad * I1(x)), "the modified Bessel function of order 0")


I0E = from_scipy("i0e", "i0e", lambda grad, x, result: grad * (I1E(x) - x.sign() * result))
I1E: Primitive = from_scipy(
    "i1e", "i1e", lambda grad, x, result: grad * (I0E(x) - x.sign() * result - over(result, x, 0.5))
)


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return ((a - 1) * x.log() - x - a.lgamma()).exp()


_igamma = from_scipy("igamma", "gammainc", None, lambda grad, a, b: grad * _gamma_density(a, b))
_igammac = from_scipy("igammac", "gammaincc", None, lambda grad, a, b: -grad * _gamma_density(a, b))


@export(inplace=True)
def igamma(input: Tensor, other: Tensor) -> Tensor:
    """Return the regularised lower incomplete gamma function, of shape ``input``, at ``other``."""
    return _igamma(input, other)


@export(inplace=True)
def igammac(input: Tensor, other: Tensor) -> Tensor:
    """Return ``1 - igamma(input, other)``, accurate where it is tiny."""
    return _igammac(input, other)


def times_logarithm(name: str, logarithm: str, shift: int) -> Primitive:
    """``a * log(b + shift)``, which is zero where ``a`` is, unless ``b`` is NaN."""

    def forward(backend: Backend, a: Array, b: Array) -> Array:
        xp = backend.xp
        return xp.where((a == 0) & ~xp.isnan(b), 0.0, a * getattr(xp, logarithm)(b))

    def for_a(grad: Tensor, a: Tensor, b: Any) -> Tensor:
        return where((a == 0) & (b <= -shift), 0, op(grad, b))

    op = Pointwise(forward, name, kinds="f", floats=True)
    op.gradients(for_a, lambda grad, a, b: grad * a / (b + shift))
    return op


_xlogy = times_logarithm("xlogy", "log", 0)


@export(inplace=True)
def xlogy(input: Operand, other: Operand) -> Tensor:
    """Return ``input * log(other)``, and zero where ``input`` is zero."""
    return _xlogy(input, other)


@Pointwise.define(kinds="f", floats=True)
def _logit(backend: Backend, x: Array, *, eps: float | None) -> Array:
    xp = backend.xp
    if eps is not None:
        x = xp.where(x < eps, eps, xp.where(x > 1 - eps, 1 - eps, x))
    return xp.log(x / (1 - x))


def _logit_grad(grad: Tensor, x: Tensor, eps: float | None) -> Tensor:
    inside = (x >= (eps or 0)) & (x <= 1 - (eps or 0))
    return where(inside, grad / (x * (1 - x)), math.nan if eps is None else 0)


_logit.gradients(_logit_grad)


@export(inplace=True)
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """Return ``log(input / (1 - input))``, after clamping to ``[eps, 1 - eps]`` if ``eps`` is given."""
    return _logit(input, eps=None if eps is None or eps < 0 else float(eps))


@Pointwise.define(floats=True)
def _sinc(backend: Backend, x: Array) -> Array:
    return backend.xp.where(x == 0, 1.0, backend.xp.sin(math.pi * x) / (math.pi * x))


def _sinc_grad(grad: Tensor, x: Tensor, result: Tensor) -> Tensor:
    near = x.abs() < _dtypes.finfo(x._dtype).eps ** 0.25 / 2  # the formula cancels there, so use its series
    series = -(math.pi**2) / 3 * x * (1 - math.pi**2 / 10 * x * x)
    return grad * conjugate(where(near, series, ((math.pi * x).cos() - result) / where(near, 1, x)))


_sinc.gradients(_sinc_grad)
publish(_sinc, "``sin(pi * x) / (pi * x)``")

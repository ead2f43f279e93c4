"""The special functions that have a top-level name. ``tensorlite.special`` has the others."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from .. import _dtypes
from .._core.tensor import Tensor
from .._dispatch import Operand, Pointwise, Primitive
from .._dispatch.publishing import export, function, method, named
from ..backends._kernels import special
from ._arithmetic import conjugate
from ._common import in_float32, no_gradient
from ._comparison import where
from ._unary import publish


def real_function(name: str, *rules: Callable[..., Tensor] | None) -> Primitive:
    """A primitive with one rule for each operand. None stands for a derivative that PyTorch lacks too."""
    op = Pointwise(special.FROM_SCIPY.get(name) or getattr(special, name), kinds="f", floats=True)
    if rules:
        op.gradients(
            *(rule or no_gradient(f"{name} for {operand}") for rule, operand in zip(rules, ("input", "other")))
        )
    return op


ERF_SLOPE = 2 / math.sqrt(math.pi)
publish(real_function("erf", lambda grad, x: grad * ERF_SLOPE * (-x * x).exp()), "the error function")
publish(real_function("erfc", lambda grad, x: grad * -ERF_SLOPE * (-x * x).exp()), "``1 - erf(x)``")
publish(
    real_function("erfinv", lambda grad, result: grad / ERF_SLOPE * (result * result).exp()),
    "the inverse of ``erf``",
)
publish(real_function("lgamma", lambda grad, x: grad * x.digamma()), "``log(abs(gamma(x)))``")
publish(real_function("digamma", lambda grad, x: grad * x.polygamma(1)), "the derivative of ``lgamma``")
_polygamma = real_function("polygamma", lambda grad, x, n: grad * x.polygamma(n + 1))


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


def _first_order_slope(x: Tensor, result: Tensor, leading_term: Callable[[Tensor], Tensor]) -> Tensor:
    """``leading_term(x) - result / x``, with its limit of one half where ``x`` is too near zero."""
    sizeable = x.abs() > _dtypes.finfo(x._dtype).eps
    x = where(sizeable, x, 1)
    return where(sizeable, leading_term(x) - result / x, 0.5)


I1 = real_function("i1", lambda grad, x, result: grad * _first_order_slope(x, result, lambda x: x.i0()))
publish(real_function("i0", lambda grad, x: grad * I1(x)), "the modified Bessel function of order 0")


I0E = real_function("i0e", lambda grad, x, result: grad * (I1E(x) - x.sign() * result))
I1E: Primitive = real_function(
    "i1e", lambda grad, x, result: grad * _first_order_slope(x, result, lambda x: I0E(x) - x.sign() * result)
)


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return ((a - 1) * x.log() - x - a.lgamma()).exp()


_igamma = real_function("igamma", None, lambda grad, a, b: grad * _gamma_density(a, b))
_igammac = real_function("igammac", None, lambda grad, a, b: -grad * _gamma_density(a, b))


@export(inplace=True)
def igamma(input: Tensor, other: Tensor) -> Tensor:
    """Return the regularised lower incomplete gamma function, of shape ``input``, at ``other``."""
    return _igamma(input, other)


@export(inplace=True)
def igammac(input: Tensor, other: Tensor) -> Tensor:
    """Return ``1 - igamma(input, other)``, accurate where it is tiny."""
    return _igammac(input, other)


def times_logarithm(name: str, shift: int) -> Primitive:
    """``a * log(b + shift)``, which is zero where ``a`` is, unless ``b`` is NaN."""

    def for_a(grad: Tensor, a: Tensor, b: Any) -> Tensor:
        return where((a == 0) & (b <= -shift), 0, op(grad, b))

    op = real_function(name, for_a, lambda grad, a, b: grad * a / (b + shift if shift else b))  # -0.0 + 0 is 0.0
    return op


_xlogy = times_logarithm("xlogy", 0)


@export(inplace=True)
def xlogy(input: Operand, other: Operand) -> Tensor:
    """Return ``input * log(other)``, and zero where ``input`` is zero."""
    return _xlogy(input, other)


def _logit_grad(grad: Tensor, x: Tensor, eps: float) -> Tensor:
    outside = (x < max(eps, 0)) | (x > 1 - max(eps, 0))
    return where(outside, math.nan if eps < 0 else 0, grad / (x * (1 - x)).abs())  # the slope is positive at -0.0 too


_logit = real_function("logit", _logit_grad)


@export(inplace=True)
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """Return ``log(input / (1 - input))``, after clamping to ``[eps, 1 - eps]`` if ``eps`` is given."""
    return _logit(input, eps=-math.inf if eps is None or eps < 0 else float(eps))


_sinc = Pointwise(special.sinc, floats=True)


def _sinc_grad(grad: Tensor, x: Tensor, result: Tensor) -> Tensor:
    near = x.abs() < _dtypes.finfo(x._dtype).eps ** 0.25 / 2  # the formula cancels there, so use its series
    series = -(math.pi**2) / 3 * x * (1 - math.pi**2 / 10 * x * x)
    return grad * conjugate(where(near, series, ((math.pi * x).cos() - result) / where(near, 1, x)))


_sinc.gradients(_sinc_grad)
publish(_sinc, "``sin(pi * x) / (pi * x)``")


# The primitives that only ``tensorlite.special`` publishes.

_ROOT_TAU = math.sqrt(math.tau)

ENTR = real_function("entr", lambda grad, x: -grad * (1 + x.log()))
ERFCX = real_function("erfcx", lambda grad, x, result: grad * (2 * x * result - ERF_SLOPE))
NDTR = real_function("ndtr", lambda grad, x: grad * (-x * x / 2).exp() / _ROOT_TAU)
LOG_NDTR = real_function("log_ndtr", lambda grad, x: grad * (2 / _ROOT_TAU) / ERFCX(-x / math.sqrt(2)))
NDTRI = real_function("ndtri", lambda grad, result: grad * (result * result / 2).exp() * _ROOT_TAU)
XLOG1PY = times_logarithm("xlog1py", 1)
ZETA: Primitive = real_function("zeta", None, lambda grad, a, b: -grad * a * ZETA(a + 1, b))

# As in PyTorch, the rest have no derivatives.
_BESSELS = "bessel_j", "bessel_y", "modified_bessel_i", "modified_bessel_k", "scaled_modified_bessel_k"
_POLYNOMIALS = {
    "chebyshev": "t u v w",
    "shifted_chebyshev": "t u v w",
    "hermite": "h he",
    "laguerre": "l",
    "legendre": "p",
}
WITHOUT_DERIVATIVES = {
    name: real_function(name)
    for name in (
        "airy_ai",
        "spherical_bessel_j0",
        *(f"{family}{order}" for family in _BESSELS for order in (0, 1)),
        *(f"{family}_polynomial_{each}" for family, letters in _POLYNOMIALS.items() for each in letters.split()),
    )
}

"""Special functions. SciPy computes those that the array API lacks."""

from __future__ import annotations

from collections.abc import Callable

from ._api import (
    digamma,
    erf,
    erfc,
    erfinv,
    exp2,
    expm1,
    i0,
    log1p,
    log_softmax,
    logit,
    logsumexp,
    polygamma,
    round,
    sinc,
    softmax,
    xlogy,
)
from ._api import digamma as psi
from ._api import igamma as gammainc
from ._api import igammac as gammaincc
from ._api import lgamma as gammaln
from ._api import mvlgamma as multigammaln
from ._api import sigmoid as expit
from ._core.tensor import Tensor
from ._dispatch import Operand, Primitive
from ._dispatch.publishing import named, publisher
from ._operations import _special
from ._operations._special import WITHOUT_DERIVATIVES

__all__ = [
    "digamma", "erf", "erfc", "erfinv", "exp2", "expit", "expm1", "gammainc", "gammaincc", "gammaln", "i0", "log1p",
    "log_softmax", "logit", "logsumexp", "multigammaln", "polygamma", "psi", "round", "sinc", "softmax", "xlogy",
]  # fmt: skip


def _publish(name: str, doc: str, definition: Callable[..., Tensor]) -> Callable[..., Tensor]:
    __all__.append(name)
    return publisher(__name__)(named(name, f"Return {doc}.", definition))


def _unary(op: Primitive, doc: str) -> Callable[..., Tensor]:
    def definition(input: Tensor) -> Tensor:
        return op(input)

    return _publish(op.name, doc, definition)


def _binary(op: Primitive, doc: str) -> Callable[..., Tensor]:
    def definition(input: Operand, other: Operand) -> Tensor:
        return op(input, other)

    return _publish(op.name, doc, definition)


entr = _unary(_special.ENTR, "``-x * log(x)``, and 0 at 0")
erfcx = _unary(_special.ERFCX, "``exp(x ** 2) * erfc(x)`` without overflow")
ndtr = _unary(_special.NDTR, "the standard normal distribution function")
log_ndtr = _unary(_special.LOG_NDTR, "``log(ndtr(x))``, accurate far into the tail")
ndtri = _unary(_special.NDTRI, "the inverse of ``ndtr``")
i0e = _unary(_special.I0E, "``exp(-abs(x)) * i0(x)``")
i1 = _unary(_special.I1, "the modified Bessel function of order 1")
i1e = _unary(_special.I1E, "``exp(-abs(x)) * i1(x)``")
xlog1py = _binary(_special.XLOG1PY, "``input * log1p(other)``, and zero where ``input`` is zero")
zeta = _binary(_special.ZETA, "the Hurwitz zeta function")
airy_ai = _unary(WITHOUT_DERIVATIVES["airy_ai"], "the Airy function Ai")
spherical_bessel_j0 = _unary(WITHOUT_DERIVATIVES["spherical_bessel_j0"], "``sin(x) / x``")


def _bessel(prefix: str, letter: str) -> list[Callable[..., Tensor]]:
    doc = f"the {prefix.replace('_', ' ')}Bessel function {letter.upper()}"
    return [_unary(WITHOUT_DERIVATIVES[f"{prefix}bessel_{letter}{n}"], f"{doc}{n}") for n in (0, 1)]


bessel_j0, bessel_j1 = _bessel("", "j")
bessel_y0, bessel_y1 = _bessel("", "y")
modified_bessel_i0, modified_bessel_i1 = _bessel("modified_", "i")
modified_bessel_k0, modified_bessel_k1 = _bessel("modified_", "k")
scaled_modified_bessel_k0, scaled_modified_bessel_k1 = _bessel("scaled_modified_", "k")


def _polynomial(family: str, letter: str) -> Callable[..., Tensor]:
    op = WITHOUT_DERIVATIVES[f"{family}_polynomial_{letter}"]

    def definition(x: Operand, n: Operand) -> Tensor:
        return op(x, n)

    name = family.title().replace("Shifted_", "shifted ")
    return _publish(op.name, f"the {name} polynomial {letter.title()} of degree ``n``, at ``x``", definition)


chebyshev_polynomial_t, chebyshev_polynomial_u, chebyshev_polynomial_v, chebyshev_polynomial_w = (
    _polynomial("chebyshev", letter) for letter in "tuvw"
)
(
    shifted_chebyshev_polynomial_t,
    shifted_chebyshev_polynomial_u,
    shifted_chebyshev_polynomial_v,
    shifted_chebyshev_polynomial_w,
) = (_polynomial("shifted_chebyshev", letter) for letter in "tuvw")
hermite_polynomial_h = _polynomial("hermite", "h")
hermite_polynomial_he = _polynomial("hermite", "he")
laguerre_polynomial_l = _polynomial("laguerre", "l")
legendre_polynomial_p = _polynomial("legendre", "p")

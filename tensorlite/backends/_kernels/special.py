"""The formulas of special functions. SciPy computes on the host what the standard lacks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backend import Array, Backend, kernel
from .._formulas import FormulaKernel, Value, formula
from .._formulas import scalar as s
from .memory import from_host, to_host


def _polygamma(scipy: Any, x: np.ndarray, n: int) -> np.ndarray:
    wide = x.astype(np.float64)
    if n == 1:  # the series takes a step for each unit below zero, so reflect
        mirrored = np.square(np.pi / np.sin(np.pi * wide)) - scipy.zeta(2, 1 - np.minimum(wide, 0.5))
        return np.where(wide < 0.5, mirrored, scipy.zeta(2, np.maximum(wide, 0.5)))
    return (-1) ** (n + 1) * scipy.gamma(n + 1.0) * scipy.zeta(n + 1, wide)


def _polynomial(scipy: Any, family: str, x: np.ndarray, degree: np.ndarray) -> np.ndarray:
    """As in PyTorch, a degree that is negative or that no int64 holds gives zero."""
    x, n = x.astype(np.float64), np.where((degree > -1) & (degree < 2.0**63), degree, -1).astype(np.int64)
    if family.startswith("sh_"):
        family, x = family.removeprefix("sh_"), 2 * x - 1
    if family in ("chebyv", "chebyw"):  # the third and fourth kinds come from the second
        values = scipy.eval_chebyu(n, x) + (1 if family == "chebyw" else -1) * scipy.eval_chebyu(n - 1, x)
    else:
        values = getattr(scipy, f"eval_{family}")(np.maximum(n, 0), x)
    return np.where(n < 0, 0, values)


def _airy_ai(scipy: Any, x: np.ndarray) -> np.ndarray:
    """SciPy gives NaN beyond about a million. There the function is zero, or the first term of its expansion."""
    depth = -x.astype(np.float64)
    wave = np.sin(2 / 3 * depth**1.5 + np.pi / 4) / np.sqrt(np.pi * np.sqrt(depth))
    return np.where(x < -1e6, wave, np.where((x > 1e6) & np.isfinite(x), 0, scipy.airy(x)[0]))


# By name, each function that SciPy lacks or that differs from PyTorch's at the edges. It gets `scipy.special` first.
_ADAPTED: dict[str, Callable[..., Any]] = {
    "polygamma": _polygamma,
    "gammaln": lambda scipy, x: np.where(np.isinf(x), np.inf, scipy.gammaln(x)),
    "polynomial": _polynomial,
    "spherical_j0": lambda scipy, x: scipy.spherical_jn(0, x),
    "airy_ai": _airy_ai,
}


@kernel
def special(backend: Backend, *arrays: Array, name: str, **options: Any) -> Array:
    """The function of ``scipy.special`` called ``name``, in the dtype of its operands. More words are arguments."""
    import scipy.special

    host = [to_host(backend, x) for x in arrays]
    name, *details = name.split()
    function = functools.partial(_ADAPTED[name], scipy.special) if name in _ADAPTED else getattr(scipy.special, name)
    result = function(*details, *host, **options)
    return from_host(backend, np.asarray(result, host[0].dtype))


def _from_scipy(name: str, scipy_name: str, operands: int = 1) -> FormulaKernel:
    def unary(x: Value) -> Value:
        return s.special(scipy_name, x)

    def binary(a: Value, b: Value) -> Value:
        return s.special(scipy_name, a, b)

    function: Any = unary if operands == 1 else binary
    function.__name__ = name
    return formula(function)


_NAMED_ALIKE = "airy_ai digamma entr erf erfc erfcx erfinv i0 i0e i1 i1e log_ndtr ndtr ndtri"
_BESSEL = {
    "bessel_j": "j{}", "bessel_y": "y{}", "modified_bessel_i": "i{}", "modified_bessel_k": "k{}",
    "scaled_modified_bessel_k": "k{}e",
}  # fmt: skip
_OF_ONE = {
    **{name: name for name in _NAMED_ALIKE.split()},
    **{f"{family}{order}": pattern.format(order) for family, pattern in _BESSEL.items() for order in (0, 1)},
    "lgamma": "gammaln",
    "spherical_bessel_j0": "spherical_j0",
}
_OF_TWO = {
    **{f"chebyshev_polynomial_{letter}": f"polynomial cheby{letter}" for letter in "tuvw"},
    **{f"shifted_chebyshev_polynomial_{letter}": f"polynomial sh_cheby{letter}" for letter in "tuvw"},
    "hermite_polynomial_h": "polynomial hermite",
    "hermite_polynomial_he": "polynomial hermitenorm",
    "laguerre_polynomial_l": "polynomial laguerre",
    "legendre_polynomial_p": "polynomial legendre",
    "zeta": "zeta",
}
# The kernels that are one function of SciPy's, by PyTorch's names.
FROM_SCIPY = {
    name: _from_scipy(name, table[name], operands) for operands, table in ((1, _OF_ONE), (2, _OF_TWO)) for name in table
}


@formula
def polygamma(x: Value, *, n: Value) -> Value:
    return s.special("polygamma", x, n)


def _incomplete_gamma(scipy_name: str, a: Value, x: Value, at_start: float, at_end: float) -> Value:
    """As in PyTorch, where one operand alone settles the result, the other may be NaN."""
    result = s.where(s.isnan(a) & (x == math.inf), at_end, s.special(scipy_name, a, x))
    return s.where((s.isnan(a) & (x == 0)) | ((a == math.inf) & s.isnan(x)), at_start, result)


@formula
def igamma(a: Value, b: Value) -> Value:
    return _incomplete_gamma("gammainc", a, b, 0.0, 1.0)


@formula
def igammac(a: Value, b: Value) -> Value:
    return _incomplete_gamma("gammaincc", a, b, 1.0, 0.0)


@formula
def xlogy(a: Value, b: Value) -> Value:
    """Zero where ``a`` is, unless ``b`` is NaN."""
    return s.where((a == 0) & (b == b), 0.0, a * s.log(b))


@formula
def xlog1py(a: Value, b: Value) -> Value:
    return s.where((a == 0) & (b == b), 0.0, a * s.log1p(b))


@formula
def logit(x: Value, *, eps: Value) -> Value:
    """``x`` is first limited to ``[eps, 1 - eps]``. Minus infinity sets no limit."""
    x = s.where(x < eps, eps, s.where(x > 1 - eps, 1 - eps, x))
    return s.log(x / (1 - x))


@formula
def sinc(x: Value) -> Value:
    angle = math.pi * x
    return s.where(x == 0, 1.0, s.sin(angle) / angle)


@kernel
def frexp(backend: Backend, x: Array) -> tuple[Array, Array]:
    mantissa, exponent = np.frexp(to_host(backend, x))
    return from_host(backend, np.asarray(mantissa)), from_host(backend, np.asarray(exponent, np.int32))

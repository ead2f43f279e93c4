"""The elementwise functions that the standard lacks. SciPy and NumPy compute them on the host."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backend import Array, Backend, kernel
from .memory import from_host, to_host


def _polygamma(scipy: Any, x: np.ndarray, n: int) -> np.ndarray:
    wide = x.astype(np.float64)
    if n == 1:  # the series takes a step for each unit below zero, so reflect
        mirrored = np.square(np.pi / np.sin(np.pi * wide)) - scipy.zeta(2, 1 - np.minimum(wide, 0.5))
        return np.where(wide < 0.5, mirrored, scipy.zeta(2, np.maximum(wide, 0.5)))
    return (-1) ** (n + 1) * scipy.gamma(n + 1.0) * scipy.zeta(n + 1, wide)


def _polynomial(scipy: Any, family: str, x: np.ndarray, degree: np.ndarray) -> np.ndarray:
    x, n = x.astype(np.float64), np.nan_to_num(degree, nan=-1, posinf=-1, neginf=-1).astype(np.int64)
    if family.startswith("sh_"):
        family, x = family.removeprefix("sh_"), 2 * x - 1
    if family in ("chebyv", "chebyw"):  # the third and fourth kinds come from the second
        values = scipy.eval_chebyu(n, x) + (1 if family == "chebyw" else -1) * scipy.eval_chebyu(n - 1, x)
    else:
        values = getattr(scipy, f"eval_{family}")(np.maximum(n, 0), x)
    return np.where(n < 0, 0, values)


# By name, each function that SciPy lacks or that differs from PyTorch's at the edges. It gets `scipy.special` first.
_ADAPTED: dict[str, Callable[..., Any]] = {
    "polygamma": _polygamma,
    "gammaln": lambda scipy, x: np.where(np.isinf(x), np.inf, scipy.gammaln(x)),
    "polynomial": _polynomial,
    "spherical_j0": lambda scipy, x: scipy.spherical_jn(0, x),
    "airy_ai": lambda scipy, x: scipy.airy(x)[0],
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


@kernel
def gcd(backend: Backend, a: Array, b: Array) -> Array:
    return from_host(backend, np.asarray(np.gcd(to_host(backend, a), to_host(backend, b))))


@kernel
def frexp(backend: Backend, x: Array) -> tuple[Array, Array]:
    mantissa, exponent = np.frexp(to_host(backend, x))
    return from_host(backend, np.asarray(mantissa)), from_host(backend, np.asarray(exponent, np.int32))

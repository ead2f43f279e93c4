"""The elementwise functions that the standard lacks. SciPy and NumPy compute them on the host."""

from __future__ import annotations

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


# By name, each function that SciPy lacks or that differs from PyTorch's at the edges. It gets `scipy.special` first.
_ADAPTED: dict[str, Callable[..., Any]] = {
    "polygamma": _polygamma,
    "gammaln": lambda scipy, x: np.where(np.isinf(x), np.inf, scipy.gammaln(x)),
    "airy_ai": lambda scipy, x: scipy.airy(x)[0],
}


@kernel
def special(backend: Backend, *arrays: Array, name: str, **options: Any) -> Array:
    """The function of ``scipy.special`` called ``name``, in the dtype of its operands."""
    import scipy.special

    host = [to_host(backend, x) for x in arrays]
    result = (
        _ADAPTED[name](scipy.special, *host, **options) if name in _ADAPTED else getattr(scipy.special, name)(*host)
    )
    return from_host(backend, np.asarray(result, host[0].dtype))


@kernel
def gcd(backend: Backend, a: Array, b: Array) -> Array:
    return from_host(backend, np.asarray(np.gcd(to_host(backend, a), to_host(backend, b))))


@kernel
def frexp(backend: Backend, x: Array) -> tuple[Array, Array]:
    mantissa, exponent = np.frexp(to_host(backend, x))
    return from_host(backend, np.asarray(mantissa)), from_host(backend, np.asarray(exponent, np.int32))

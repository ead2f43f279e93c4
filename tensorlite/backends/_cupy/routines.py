"""Sorts and Fourier transforms, which CuPy hands to libraries that ask more of their input than NumPy does."""

from __future__ import annotations

from typing import Any

from .._backend import PORTABLE, Array, Backend
from .gpu import CUPY, FLOATS
from .layout import dense, like
from .sweeps import Map

_SORT_KEY = Map("sort_key", "out", "x", "", "out = x != x ? positive_nan(x) : x;", """
    __device__ float positive_nan(float) { return __int_as_float(0x7fc00000); }
    __device__ double positive_nan(double) { return __longlong_as_double(0x7ff8000000000000ll); }
""")  # fmt: skip


@CUPY.kernel("argsort")
def _argsort(backend: Backend, x: Array, *, dim: int, descending: bool) -> Any:
    """CuPy's is stable. It gives a vector to a radix sort, which orders NaNs by their bits: negative ones first."""
    if descending or not x.size:
        return NotImplemented
    if x.ndim == 1 and x.dtype in FLOATS:
        _SORT_KEY(keys := like(x), x)
        return keys.argsort()
    return x.argsort(dim)


@CUPY.kernel("fft")
def _fft(backend: Backend, x: Array, **options: Any) -> Array:
    """cuFFT wants even a real signal aligned as a complex number is, and CuPy does not see to that."""
    return PORTABLE["fft"](backend, dense(x) if x.data.ptr % 16 else x, **options)

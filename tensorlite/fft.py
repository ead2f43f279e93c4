"""Discrete Fourier transforms.

``n`` or ``s`` is the signal's size, to which the input is cut or padded with zeros. ``norm`` says which direction
divides by the number of points: "backward" (the default) or "forward", or "ortho" for its square root in both.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ._core.tensor import Tensor
from ._dispatch.publishing import named, publisher
from ._dtypes import DType
from ._operations._fourier import frequencies, shifted, transform
from ._shapes import Ints, as_ints

__all__ = [
    "fft", "fft2", "fftn", "ifft", "ifft2", "ifftn", "rfft", "rfft2", "rfftn", "irfft", "irfft2", "irfftn",
    "hfft", "hfft2", "hfftn", "ihfft", "ihfft2", "ihfftn", "fftfreq", "rfftfreq", "fftshift", "ifftshift",
]  # fmt: skip

_public = publisher(__name__)


def _family(name: str, what: str) -> list[Callable[..., Tensor]]:
    def one(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        if n is not None and as_ints(name, "n", [n]) < (1,):
            raise RuntimeError(f"{name}: n must be positive, got {n}")
        return transform(name, input, n, [dim], norm)

    def two(input: Tensor, s: Ints | None = None, dim: Ints | None = (-2, -1), norm: str | None = None) -> Tensor:
        return transform(name, input, s, dim, norm)

    def many(input: Tensor, s: Ints | None = None, dim: Ints | None = None, norm: str | None = None) -> Tensor:
        return transform(name, input, s, dim, norm)

    forms: list[Any] = [("", one, "one dimension"), ("2", two, "two dimensions"), ("n", many, "any dimensions")]
    return [_public(named(name + suffix, f"Return {what}, over {dims}.", form)) for suffix, form, dims in forms]


fft, fft2, fftn = _family("fft", "the spectrum of a signal")
ifft, ifft2, ifftn = _family("ifft", "the signal that has this spectrum")
rfft, rfft2, rfftn = _family("rfft", "the non-redundant half of a real signal's spectrum")
irfft, irfft2, irfftn = _family("irfft", "the real signal that has this half of a spectrum")
hfft, hfft2, hfftn = _family("hfft", "the real spectrum of a Hermitian signal, from half of it")
ihfft, ihfft2, ihfftn = _family("ihfft", "half of the Hermitian signal that has this real spectrum")


@_public
def fftfreq(
    n: int, d: float = 1.0, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """Return the frequencies of ``fft`` for ``n`` samples ``d`` apart: zero, the positive ones, then the negative."""
    return frequencies("fftfreq", n, d, dtype, device).requires_grad_(requires_grad)


@_public
def rfftfreq(
    n: int, d: float = 1.0, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """Return the frequencies of ``rfft`` for ``n`` samples ``d`` apart."""
    return frequencies("rfftfreq", n, d, dtype, device).requires_grad_(requires_grad)


@_public
def fftshift(input: Tensor, dim: Ints | None = None) -> Tensor:
    """Roll a spectrum so that frequency zero is in the middle."""
    return shifted("fftshift", input, dim, 1)


@_public
def ifftshift(input: Tensor, dim: Ints | None = None) -> Tensor:
    """Undo ``fftshift``."""
    return shifted("ifftshift", input, dim, -1)

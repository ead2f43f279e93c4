"""The standard's Fourier transform extension."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import fft as _fft
from .._core.tensor import Tensor
from .._dtypes import DType
from .._shapes import Ints
from ._publish import public


def _one_axis(name: str) -> Callable[..., Tensor]:
    def definition(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
        return getattr(_fft, name)(x, n, axis, norm)

    return public(definition, name)


def _many_axes(name: str) -> Callable[..., Tensor]:
    def definition(
        x: Tensor, /, *, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: str = "backward"
    ) -> Tensor:
        return getattr(_fft, name)(x, s, axes, norm)

    return public(definition, name)


def _frequencies(name: str) -> Callable[..., Tensor]:
    def definition(n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: Any = None) -> Tensor:
        return getattr(_fft, name)(n, d, dtype=dtype, device=device)

    return public(definition, name)


def _shift(name: str) -> Callable[..., Tensor]:
    def definition(x: Tensor, /, *, axes: Ints | None = None) -> Tensor:
        return getattr(_fft, name)(x, axes)

    return public(definition, name)


fft, ifft = _one_axis("fft"), _one_axis("ifft")
rfft, irfft = _one_axis("rfft"), _one_axis("irfft")
hfft, ihfft = _one_axis("hfft"), _one_axis("ihfft")
fftn, ifftn = _many_axes("fftn"), _many_axes("ifftn")
rfftn, irfftn = _many_axes("rfftn"), _many_axes("irfftn")
fftfreq, rfftfreq = _frequencies("fftfreq"), _frequencies("rfftfreq")
fftshift, ifftshift = _shift("fftshift"), _shift("ifftshift")

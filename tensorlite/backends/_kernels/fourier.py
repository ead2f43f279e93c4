"""Discrete Fourier transforms, from the namespace's ``fft`` extension."""

from __future__ import annotations

from ..._shapes import Shape
from .._backend import Array, Backend, kernel


@kernel
def fft(backend: Backend, x: Array, *, name: str, sizes: Shape, dims: Shape, norm: str) -> Array:
    """The standard's "fftn", "ifftn", "rfftn" or "irfftn" of an array with elements. ``sizes`` are the signal's."""
    return getattr(backend._extension("fft"), name)(x, s=sizes, axes=dims, norm=norm)

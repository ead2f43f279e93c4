"""Discrete Fourier transforms, from the namespace's ``fft`` extension."""

from __future__ import annotations

from ..._shapes import Shape
from .._backend import Array, Backend, kernel


@kernel
def fft(backend: Backend, x: Array, *, name: str, sizes: Shape, dims: Shape, norm: str) -> Array:
    """The standard's "fftn", "ifftn", "rfftn" or "irfftn" of an array with elements. ``sizes`` are the signal's.

    "irfftn" ignores the part of the spectrum that no real signal has, as the gradient of "rfftn" needs.
    """
    xp, library = backend.xp, backend._extension("fft")
    if name == "irfftn":
        # Some libraries, cuFFT among them, give undefined results for that part. Once the other dimensions are
        # transformed, it is just the imaginary part at frequency zero and at the Nyquist frequency.
        if len(dims) > 1:
            x = library.ifftn(x, s=sizes[:-1], axes=dims[:-1], norm=norm)
        sizes, dims = sizes[-1:], dims[-1:]
        frequencies = xp.reshape(xp.arange(x.shape[dims[0]]), (-1,) + (1,) * (x.ndim - 1 - dims[0]))
        x = xp.where(frequencies * 2 % sizes[0] == 0, xp.real(x), x)
    return getattr(library, name)(x, s=sizes, axes=dims, norm=norm)

"""Discrete Fourier transforms. ``tensorlite.fft`` publishes them."""

from __future__ import annotations

from typing import Any, cast

from .. import _dtypes, _shapes
from .._core.tensor import Tensor
from .._dispatch import Primitive, Result, families
from .._dtypes import DType
from .._shapes import Ints, Shape
from ..backends import _kernels
from ..backends._backend import Array, Backend
from ._creation import arange
from ._joining import cat

# The inverse transform with the opposite norm has the same scale, and so is the adjoint.
_INVERSE = {"fftn": "ifftn", "ifftn": "fftn", "rfftn": "irfftn", "irfftn": "rfftn"}
_OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _transformed(shape: Shape, dtype: DType, name: str, sizes: Shape, dims: Shape) -> Result:
    shape = _shapes.with_size(shape, dims[-1], sizes[-1] // 2 + 1 if name == "rfftn" else sizes[-1])
    return Result(shape, dtype.to_real() if name == "irfftn" else dtype.to_complex())


@Primitive.define(
    "fft",
    results=lambda x, name, sizes, dims: _transformed(x.shape, x.dtype, name, sizes, dims),
    batching=families.with_dims("dims"),
    tangent=families.linear,
    kinds="fc",
)
def _fft(backend: Backend, x: Array, *, name: str, sizes: Shape, dims: Shape, norm: str) -> Array:
    if 0 not in x.shape:
        return _kernels.fft(backend, x, name=name, sizes=sizes, dims=dims, norm=norm)
    shape, dtype, _ = _transformed(x.shape, backend._dtype_of[x.dtype], name, sizes, dims)
    return _kernels.zeros(backend, shape, backend._native[cast(DType, dtype)])


def _fft_gradient(grad: Tensor, name: str, sizes: Shape, dims: Shape, norm: str) -> Tensor:
    def adjoint(x: Tensor) -> Tensor:
        return _fft(x, name=_INVERSE[name], sizes=sizes, dims=dims, norm=_OPPOSITE[norm])

    if "r" not in name:
        return adjoint(grad)
    # In half a spectrum, each frequency stands for two, except zero and the Nyquist frequency.
    at = arange(sizes[-1] // 2 + 1, device=grad.device).view(-1, *[1] * (grad.ndim - 1 - dims[-1]))
    counts = (at * 2 % sizes[-1] != 0).to(grad._dtype.to_real()) + 1
    return adjoint(grad / counts) if name == "rfftn" else adjoint(grad) * counts


_fft.gradients(_fft_gradient)


def _extents(op: str, shape: Shape, s: Ints | None, dim: Ints | None, from_half: bool) -> tuple[Shape, Shape]:
    """The signal's sizes and dimensions. A size of -1, or none, comes from the input."""
    given = None if s is None else _shapes.as_ints(op, "the sizes", s)
    if dim is None:
        dim = range(len(shape) - len(shape if given is None else given), len(shape))
        if dim.start < 0:
            raise RuntimeError(f"{op}: got the sizes {given} for an input of only {len(shape)} dimensions")
    dims = _shapes.wrap_dims(op, dim, len(shape))
    if dims and not shape:
        raise IndexError(f"{op}: a 0-d tensor has no dimension to transform")
    if given is not None and len(given) != len(dims):
        raise RuntimeError(f"{op}: needs as many sizes as dimensions, got {given} and {dim}")
    own = [2 * (shape[at] - 1) if from_half and at == dims[-1] else shape[at] for at in dims]
    return tuple(default if size == -1 else size for size, default in zip(given or own, own)), dims


def transform(op: str, input: Tensor, s: Ints | None, dim: Ints | None, norm: str | None) -> Tensor:
    """The transform that ``op`` names, of ``input`` cut or padded with zeros to the sizes ``s``."""
    kind = op.partition("fft")[0]
    name = {"": "fftn", "i": "ifftn", "r": "rfftn", "ir": "irfftn", "h": "irfftn", "ih": "rfftn"}[kind]
    norm = "backward" if norm is None else norm
    if norm not in _OPPOSITE:
        raise RuntimeError(f"{op}: norm must be 'backward', 'ortho' or 'forward', got {norm!r}")
    dtype = input._dtype if input._dtype._differentiable else _dtypes.get_default_dtype()
    if dtype in _dtypes.HALF_PRECISION:
        raise NotImplementedError(f"{op}: not implemented for {dtype}. Use .float() first.")
    if name == "rfftn" and dtype.is_complex:
        raise RuntimeError(f"{op}: needs a real input, got {dtype}")
    x = input.to(dtype if name == "rfftn" else dtype.to_complex())
    sizes, dims = _extents(op, x._shape, s, dim, name == "irfftn")
    if not dims and not kind.strip("i"):
        return x.clone()
    if min(sizes, default=0) < 1:
        raise RuntimeError(f"{op}: needs at least one dimension, and one data point in each; got the sizes {sizes}")
    for at, size in zip(dims, sizes):
        missing = (size // 2 + 1 if name == "irfftn" and at == dims[-1] else size) - x._shape[at]
        if missing < 0:
            x = x.narrow(at, 0, x._shape[at] + missing)
        elif missing:
            x = cat([x, x.new_zeros(_shapes.with_size(x._shape, at, missing))], at)
    # A Hermitian transform is a real one in the other direction, with the complex side conjugated.
    norm = _OPPOSITE[norm] if "h" in kind else norm
    result = _fft(x.conj() if kind == "h" else x, name=name, sizes=sizes, dims=dims, norm=norm)
    return result.conj() if kind == "ih" else result


def frequencies(op: str, n: int, d: float, dtype: DType | None, device: Any) -> Tensor:
    (n,), dtype = _shapes.as_shape(op, n), dtype or _dtypes.get_default_dtype()
    if not dtype._differentiable:
        raise RuntimeError(f"{op}: needs a floating-point or complex dtype, got {dtype}")
    steps = arange(n // 2 + 1, device=device) if op == "rfftfreq" else arange(-(n // 2), n - n // 2, device=device)
    steps = steps if op == "rfftfreq" else steps.roll(-(n // 2))
    return (steps.to(_dtypes.promote_types(dtype.to_real(), _dtypes.float32)) / (n * d)).to(dtype)


def shifted(op: str, input: Tensor, dim: Ints | None, direction: int) -> Tensor:
    dims = _shapes.as_ints(op, "dim", range(input.ndim) if dim is None else dim)
    shifts = [input.size(at) // 2 * direction for at in dims]
    return input.roll(shifts, dims) if dims else input.clone()

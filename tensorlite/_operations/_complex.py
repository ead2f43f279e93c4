"""Making complex numbers, and taking them apart. Conjugates are computed at once, so there is none to resolve."""

from __future__ import annotations

import math

from .. import _dtypes
from .._core.tensor import Tensor
from .._dispatch import Pointwise
from .._dispatch.publishing import attribute, export, function, named
from ..backends._kernels import elementwise
from ._comparison import where
from ._reductions import as_inexact

_conj = Pointwise(elementwise.conj)
_conj.gradients(lambda grad: grad.conj())


@export(out=False)
def conj(input: Tensor) -> Tensor:
    """Return the complex conjugate as a new tensor, or a real ``input`` itself."""
    return _conj(input) if input._dtype.is_complex else input


@export(inplace=True)
def conj_physical(input: Tensor) -> Tensor:
    """Return ``conj(input)``."""
    return conj(input)


def _never_pending(what: str) -> None:
    def is_pending(input: Tensor) -> bool:
        return False

    def resolve(input: Tensor) -> Tensor:
        return input

    export(out=False)(named(f"is_{what}", f"Return False: ``{what}`` is never put off.", is_pending))
    export(out=False)(named(f"resolve_{what}", f"Return ``input``: ``{what}`` is never put off.", resolve))


_never_pending("conj")
_never_pending("neg")


@export(out=False)
def adjoint(input: Tensor) -> Tensor:
    """Return the conjugate, with the last two dimensions swapped."""
    return conj(input).mT


@attribute
def mH(input: Tensor) -> Tensor:
    """The conjugate, with the last two dimensions swapped."""
    return adjoint(input)


@attribute
def H(input: Tensor) -> Tensor:
    """The conjugate transpose of a matrix."""
    if input.ndim not in (0, 2):
        raise RuntimeError(f"H: needs a matrix, got shape {input._shape}. For batches of matrices, use mH.")
    return adjoint(input)


_complex = Pointwise(elementwise.make_complex, "complex", kinds="f")
_complex.gradients(lambda grad: grad.real, lambda grad: grad.imag)


def _check_parts(op: str, a: Tensor, b: Tensor) -> None:
    if a._dtype is not b._dtype or a._dtype not in (_dtypes.float32, _dtypes.float64):
        raise RuntimeError(f"{op}: needs two float32 or two float64 tensors, got {a._dtype} and {b._dtype}")


@function()
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """Return ``real + 1j * imag``."""
    _check_parts("complex", real, imag)
    return _complex(real, imag)


@function()
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """Return ``abs * exp(1j * angle)``."""
    _check_parts("polar", abs, angle)
    return _complex(abs * angle.cos(), abs * angle.sin())


@export()
def angle(input: Tensor) -> Tensor:
    """Return the argument of each element in radians. That of a real number is 0 or pi."""
    if input._dtype.is_complex:
        return input.imag.atan2(input.real)
    x = as_inexact(input)
    return where(x.isnan(), math.nan, x.sign().clamp(max=0).abs() * math.pi)


@export(out=False)
def isreal(input: Tensor) -> Tensor:
    """Return where the imaginary part is zero."""
    return input.imag == 0 if input._dtype.is_complex else input.new_ones(input._shape, dtype=_dtypes.bool_)

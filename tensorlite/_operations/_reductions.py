"""Reductions over dimensions."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

from .. import _dtypes, _shapes
from .._core.description import Description
from .._core.interception import is_transformed
from .._core.tensor import Tensor
from .._device import CPU
from .._dispatch import Primitive, Result, check_kind, families
from .._dispatch.publishing import export, method
from .._dispatch.shortcuts import planned
from .._dtypes import DType
from .._shapes import Ints, Shape
from ..backends import _kernels
from ..backends._backend import Array, Backend
from ._checks import surely, warn
from ._common import in_float32
from ._comparison import where
from ._joining import cat
from ._return_types import result_type


def reduced_dims(op: str, input: Tensor, dim: Ints | None) -> Shape:
    """The dimensions to reduce. None and an empty list both mean all."""
    dims = () if dim is None else _shapes.wrap_dims(op, dim, len(input._shape))
    return tuple(sorted(dims) if dims and input._shape else range(len(input._shape)))


def _count(input: Tensor, dims: Shape) -> int:
    return math.prod([input._shape[dim] for dim in dims])


def _with_dims(reduced: Tensor, shape: Shape, dims: Shape) -> Tensor:
    """A reduction's result with its reduced dimensions put back as size 1."""
    return reduced.reshape([1 if dim in dims else size for dim, size in enumerate(shape)])


def accumulated(input: Tensor, dtype: DType | None) -> Tensor:
    """Sums and products of integers are int64, unless a dtype is given."""
    if dtype is None:
        return input if input._dtype._differentiable else input.to(_dtypes.int64)
    return input.to(dtype)


def as_inexact(input: Tensor) -> Tensor:
    """Bools and integers become the default float."""
    return input if input._dtype._differentiable else input.to(_dtypes.get_default_dtype())


def _reduced_shape(x: Description, dims: Shape, keepdim: bool) -> Shape:
    return tuple([1 if dim in dims else size for dim, size in enumerate(x.shape) if keepdim or dim not in dims])


def reduction(forward: Callable[..., Array], name: str, **traits: Any) -> Primitive:
    """A primitive that reduces the dimensions ``dims``, and with ``keepdim`` leaves them as size 1."""
    return Primitive(forward, name, results=_reduced_shape, batching=families.with_dims("dims"), **traits)


SUM = reduction(_kernels.sum, "sum", tangent=families.linear, widens="f")
SUM.gradients(lambda grad, x_shape, dims: _with_dims(grad, x_shape, dims).expand(x_shape))

_LEAST_UNCOPIED = 1 << 14  # Fewer bools or narrow integers are as quickly copied to int64, and summed as that.
_integer_sum = Primitive(
    _kernels.integer_sum,
    results=lambda x, dims, keepdim: Result(_reduced_shape(x, dims, keepdim), _dtypes.int64),
    batching=families.with_dims("dims"),
    kinds="bui",
    widens="",
)


@export()
@planned
def sum(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """Return the sum over ``dim``. It stays accurate in float32 however long it is."""
    if dtype is _dtypes.bool_:
        return sum(input.to(dtype), dim, keepdim).to(dtype)
    dims, x = reduced_dims("sum", input, dim), input._description
    is_narrow = dtype is None and not x.dtype._differentiable and x.dtype is not _dtypes.int64
    if is_narrow and x.numel >= _LEAST_UNCOPIED and x.format is None:
        return _integer_sum(input, dims=dims, keepdim=keepdim)
    return SUM(accumulated(input, dtype), dims=dims, keepdim=keepdim)


@method()
@planned
def sum_to_size(input: Tensor, *size: Ints) -> Tensor:
    """Undo broadcasting: sum down to ``size``."""
    shape = _shapes.as_ints("sum_to_size", "size", size)
    lead = len(input._shape) - len(shape)
    if lead >= 0 and input._shape[lead:] == shape:
        return SUM(accumulated(input, None), dims=tuple(range(lead)), keepdim=False) if lead else input
    _shapes.check_broadcasts_to("sum_to_size", "the result", shape, input._shape)
    dims = (*range(lead), *(dim for dim, size in enumerate(shape, lead) if size == 1))
    return sum(input, dims).reshape(shape)


def _mean_grad(grad: Tensor, x_shape: Shape, dims: Shape) -> Tensor:
    count = math.prod([x_shape[dim] for dim in dims])
    return (_with_dims(grad, x_shape, dims) / builtins.max(count, 1)).expand(x_shape)


_mean = reduction(_kernels.mean, "mean", tangent=families.linear, kinds="fc")
_mean.gradients(_mean_grad)


@export()
@planned
def mean(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """Return the mean over ``dim``."""
    if dtype is not None:  # as in PyTorch, only the result is rounded to half precision
        return mean(input.to(_dtypes.float32 if dtype in _dtypes.HALF_PRECISION else dtype), dim, keepdim).to(dtype)
    if not input._dtype._differentiable:
        raise RuntimeError(f"mean: needs a floating-point or complex dtype, got {input._dtype}. Use .float() first.")
    return _mean(input, dims=reduced_dims("mean", input, dim), keepdim=keepdim)


def _products_before(x: Tensor) -> Tensor:
    return cat([x.new_ones((*x._shape[:-1], 1)), x[..., :-1]], -1).cumprod(-1)


def _product_grad(grad: Tensor, x: Tensor, dims: Shape) -> Tensor:
    """Each factor's gradient is the product of the others. Unlike ``result / x``, that is right at zeros."""
    if not x.numel():
        return grad.new_zeros(x._shape)
    last = tuple(range(x.ndim - len(dims), x.ndim))
    moved = x.movedim(dims, last)
    rows = moved.reshape(-1, _count(x, dims))
    others = _products_before(rows) * _products_before(rows.flip(-1)).flip(-1)
    return _with_dims(grad, x._shape, dims) * others.view(moved._shape).movedim(last, dims).conj()


_product = reduction(_kernels.product, "prod")
_product.gradients(_product_grad)


@export()
@planned
@in_float32
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """Return the product over ``dim``."""
    if dtype in _dtypes.HALF_PRECISION:
        return prod(input.to(dtype), dim, keepdim)
    return _product(accumulated(input, dtype), dims=reduced_dims("prod", input, dim), keepdim=keepdim)


def _of_the_standard(function: str, name: str, **traits: Any) -> Primitive:
    def forward(backend: Backend, x: Array, *, dims: Shape, keepdim: bool) -> Array:
        return getattr(backend.xp, function)(x, axis=dims, keepdims=keepdim)

    return reduction(forward, name, **traits)


def _extremes(combine: str, name: str) -> Primitive:
    def forward(backend: Backend, x: Array, *, dims: Shape, keepdim: bool) -> Array:
        return _kernels.extreme(backend, x, dims=dims, keepdim=keepdim, combine=combine)

    return reduction(forward, name, kinds="buif", kernel="extreme")


_amax, _amin = _extremes("maximum", "amax"), _extremes("minimum", "amin")


def shared_among_ties(grad: Tensor, x: Tensor, result: Tensor, dims: Shape) -> Tensor:
    result = _with_dims(result, x._shape, dims)
    ties = (x == result) | (x.isnan() & result.isnan())
    return where(ties, _with_dims(grad, x._shape, dims) / SUM(ties.long(), dims=dims, keepdim=True), 0)


_amax.gradients(shared_among_ties)
_amin.gradients(shared_among_ties)


def extreme(op: str, input: Tensor, dim: Ints | None, keepdim: bool, largest: bool) -> Tensor:
    dims = reduced_dims(op, input, dim)
    if not _count(input, dims):
        error = IndexError if isinstance(dim, int) or dim else RuntimeError
        raise error(f"{op}: cannot reduce a dimension of size zero, in shape {input._shape}")
    check_kind(op, input._dtype, "buif")
    return (_amax if largest else _amin)(input, dims=dims, keepdim=keepdim)


@export()
@planned
def amax(input: Tensor, dim: Ints | None = (), keepdim: bool = False) -> Tensor:
    """Return the maximum over ``dim``. Ties share the gradient."""
    return extreme("amax", input, dim, keepdim, True)


@export()
@planned
def amin(input: Tensor, dim: Ints | None = (), keepdim: bool = False) -> Tensor:
    """Return the minimum over ``dim``. Ties share the gradient."""
    return extreme("amin", input, dim, keepdim, False)


_Extremes = result_type("aminmax", "min", "max")


@export()
@planned
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Any:
    """Return ``amin`` and ``amax``."""
    return _Extremes(*(extreme("aminmax", input, dim, keepdim, largest) for largest in (False, True)))


_any, _all = _of_the_standard("any", "any", widens=""), _of_the_standard("all", "all", widens="")


def _truth(op: str, input: Tensor, dim: Ints | None, keepdim: bool) -> Tensor:
    dims = () if dim in ((), []) else reduced_dims(op, input, dim)
    result = (_all if op == "all" else _any)(input.to(_dtypes.bool_), dims=dims, keepdim=keepdim)
    return result.to(input._dtype) if input._dtype is _dtypes.uint8 else result


@export()
@planned
def any(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Return whether any element over ``dim`` is not zero."""
    return _truth("any", input, dim, keepdim)


@export()
@planned
def all(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Return whether no element over ``dim`` is zero."""
    return _truth("all", input, dim, keepdim)


@export(out=False)
@planned
def count_nonzero(input: Tensor, dim: Ints | None = None) -> Tensor:
    """Return the number of elements over ``dim`` that are not zero."""
    return sum(input.to(_dtypes.bool_), dim)


@export()
@planned
@in_float32
def logsumexp(input: Tensor, dim: Ints, keepdim: bool = False) -> Tensor:
    """Return ``log(sum(exp(input)))`` over ``dim`` without overflow."""
    x = as_inexact(input)
    if 0 in x._shape:
        return sum(x, dim, keepdim) - math.inf
    peak = amax(x.detach().real, dim, True)
    peak = where(peak.isinf(), 0, peak)
    total = sum((x - peak).exp(), dim, keepdim).log()
    return total + peak.reshape(total._shape)


_sum_of_squares = reduction(_kernels.sum_of_squares, "sum_of_squares", kinds="f")
_sum_of_squares.gradients(lambda grad, x, dims: _with_dims(grad * 2, x._shape, dims) * x)


def sum_of_squares(x: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Of the magnitudes, in one pass."""
    if x._dtype.is_complex:
        return sum(x.real.square() + x.imag.square(), dim, keepdim)
    if x._is_sparse:
        return sum(x.square(), dim, keepdim)
    return _sum_of_squares(x, dims=reduced_dims("sum", x, dim), keepdim=keepdim)


def _root(x: Tensor, degree: float) -> Tensor:
    """``x ** (1 / degree)``, with a gradient of zero at zero, where it would be infinite."""
    if degree == 2 and not (x.requires_grad or is_transformed()):
        return x.sqrt()
    zero = x == 0
    x = where(zero, 1, x)
    return where(zero, 0 if degree > 0 else math.inf, x.sqrt() if degree == 2 else x ** (1 / degree))


def _squared_deviations(x: Tensor, dims: Shape, keepdim: bool) -> Tensor:
    centred = x - mean(x, dims, True)
    centred = centred - mean(centred, dims, True)  # what the rounded mean left over
    return sum_of_squares(centred, dims, keepdim)


def _variance(op: str, input: Tensor, dim: Any, unbiased: bool | None, keepdim: bool, correction: Any) -> Tensor:
    """The result may be wider than the input."""
    if isinstance(dim, bool):  # var(x, False) gives unbiased in the place of dim
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise TypeError(f"{op}: give either unbiased or correction, not both")
    check_kind(op, input._dtype, "fc")
    dims = reduced_dims(op, input, dim)
    freedom = _count(input, dims) - (unbiased is None or bool(unbiased) if correction is None else correction)
    if freedom <= 0:
        warn(f"{op}: degrees of freedom is <= 0: the correction must be below the count")
    squares = _squared_deviations(input, dims, keepdim)
    if input.device is CPU and input._dtype is _dtypes.float32 and not surely((squares > 1e-30) & (squares < 1e38)):
        squares = _squared_deviations(input.double(), dims, keepdim)  # they may have left float32's range
    return squares / builtins.max(freedom, 0)


@export()
@planned
@in_float32
def var(
    input: Tensor,
    dim: Ints | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """Return the variance over ``dim``, dividing by the count less ``correction`` (1 by default)."""
    return _variance("var", input, dim, unbiased, keepdim, correction).to(input._dtype.to_real())


@export()
@planned
@in_float32
def std(
    input: Tensor,
    dim: Ints | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """Return the square root of ``var``."""
    return _root(_variance("std", input, dim, unbiased, keepdim, correction), 2).to(input._dtype.to_real())


@export()
@planned
@in_float32
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """Return the vector ``p``-norm over ``dim``, or for ``"nuc"`` the sum of the singular values."""
    if dtype is not None:
        return norm(input.to(dtype), p, dim, keepdim)
    check_kind("norm", input._dtype, "fc")
    if p is None or p in ("fro", 2):
        return _root(sum_of_squares(input, dim, keepdim), 2)
    if p == "nuc":
        from ._linalg.norms import matrix_norm  # which is built on this module

        return matrix_norm(input, p, range(input.ndim) if dim is None else dim, keepdim)
    if isinstance(p, str):
        raise RuntimeError(f"norm: p must be a number, 'fro' or 'nuc', got {p!r}")
    x = input.abs()
    if p == 0:
        return sum(x.nan_to_num(1).sign(), dim, keepdim)
    if math.isinf(p):
        return extreme("norm", x, dim, keepdim, p > 0)
    return sum(x, dim, keepdim) if p == 1 else _root(sum(_root(x, 1 / p), dim, keepdim), p)


@export(out=False)
@planned
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """Return the ``p``-norm of ``input - other``."""
    return (input - other).norm(p)


@export(inplace=True)
@planned
@in_float32
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along ``dim`` whose ``p``-norm is above ``maxnorm``."""
    if input.ndim < 2 or not p > 0 or not maxnorm >= 0:
        raise RuntimeError(
            f"renorm: needs 2 dimensions or more, p > 0 and maxnorm >= 0, got shape {input._shape}, {p} and {maxnorm}"
        )
    dim = _shapes.wrap_dim("renorm", dim, input.ndim)
    lengths = input.norm(p, [at for at in range(input.ndim) if at != dim], True)
    return input * where(lengths > maxnorm, maxnorm / (lengths + 1e-7), 1)

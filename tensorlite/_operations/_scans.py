"""Running sums, products and extremes along a dimension."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import _dtypes, _shapes
from .._core.tensor import Tensor
from .._dispatch import Primitive, check_kind, families
from .._dispatch.publishing import export
from .._dispatch.shortcuts import planned
from .._dtypes import DType
from ..backends._kernels import reduction
from ._arithmetic import conjugate
from ._checks import surely
from ._comparison import where
from ._creation import arange
from ._joining import cat
from ._reductions import accumulated
from ._return_types import result_type


def _scan(op: Primitive, input: Tensor, dim: int, **options: Any) -> Tensor:
    dim = _shapes.wrap_dim(op.name, dim, input.ndim)
    return op(input, dim=dim, **options) if input._shape and input.numel() else input.clone()


def _scan_primitive(forward: Callable[..., Any], name: str, **traits: Any) -> Primitive:
    return Primitive(forward, name, results=lambda x: x.shape, batching=families.with_dims("dim"), **traits)


def _backwards(scan: Callable[..., Tensor], x: Tensor, dim: int) -> Tensor:
    return scan(x.flip(dim), dim=dim).flip(dim)


_cumsum = _scan_primitive(reduction.cumsum, "cumsum", tangent=families.linear, kinds="uifc")
_cumsum.gradients(lambda grad, dim: _backwards(_cumsum, grad, dim))


@export(inplace=True)
@planned
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Return the running sums along ``dim``."""
    return _scan(_cumsum, accumulated(input, dtype), dim)


def _shifted(x: Tensor, dim: int, by: int, fill: float) -> Tensor:
    """``x`` moved forwards along ``dim``, or backwards if ``by`` is negative."""
    filler = x.new_full(_shapes.with_size(x._shape, dim, abs(by)), fill)
    kept = x.narrow(dim, max(-by, 0), x._shape[dim] - abs(by))
    return cat([filler, kept] if by > 0 else [kept, filler], dim)


def _carried_back(values: Tensor, factors: Tensor, dim: int) -> Tensor:
    """Solve ``s[i] = values[i] + factors[i] * s[i + 1]`` with no division. Each round doubles the reach."""
    for bit in range((values._shape[dim] - 1).bit_length()):
        values = values + factors * _shifted(values, dim, -(1 << bit), 0)
        factors = factors * _shifted(factors, dim, -(1 << bit), 0)
    return values


def _cumprod_grad(grad: Tensor, x: Tensor, result: Tensor, dim: int) -> Tensor:
    x, result = conjugate(x), conjugate(result)
    if surely(x != 0):
        return _backwards(_cumsum, grad * result, dim) / x
    before = _shifted(result, dim, 1, 1)
    return before * _carried_back(grad, _shifted(x, dim, -1, 0), dim)


_cumprod = _scan_primitive(reduction.cumprod, "cumprod", kinds="uifc")
_cumprod.gradients(_cumprod_grad)


@export(inplace=True)
@planned
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Return the running products along ``dim``."""
    return _scan(_cumprod, accumulated(input, dtype), dim)


_cummax, _cummin = (_scan_primitive(reduction.accumulate, name, kinds="buif") for name in ("cummax", "cummin"))


def _running_extreme(op: str, input: Tensor, dim: int, combine: str) -> tuple[Tensor, Tensor]:
    check_kind(op, input._dtype, "buif")
    dim, x = _shapes.wrap_dim(op, dim, input.ndim), input.detach().view(input._shape or 1)
    leads = (x == _scan(_cummax if op == "cummax" else _cummin, x, dim, combine=combine)) | x.isnan()
    places = arange(x._shape[dim], device=x.device).view((x._shape[dim],) + (1,) * (x.ndim - dim - 1))
    indices = _scan(_cummax, where(leads, places, 0), dim, combine="maximum").view(input._shape)
    return input.gather(dim, indices), indices


_Cummax, _Cummin = (result_type(name, "values", "indices") for name in ("cummax", "cummin"))


@export()
@planned
def cummax(input: Tensor, dim: int) -> Any:
    """Return the running maxima along ``dim``, and where each was last seen."""
    return _Cummax(*_running_extreme("cummax", input, dim, "maximum"))


@export()
@planned
def cummin(input: Tensor, dim: int) -> Any:
    """Return the running minima along ``dim``, and where each was last seen."""
    return _Cummin(*_running_extreme("cummin", input, dim, "minimum"))


def _logcumsumexp_grad(grad: Tensor, x: Tensor, result: Tensor, dim: int) -> Tensor:
    # exp(x[i] - result[j]) is a product of factors that never exceed one.
    x, result = conjugate(x), conjugate(result)
    finite = where(result.real == -math.inf, _dtypes.finfo(x._dtype).min, result)
    steps = (finite - _shifted(finite, dim, -1, _dtypes.finfo(x._dtype).max)).exp()
    return (x - finite).exp() * _carried_back(grad, steps, dim)


_logcumsumexp = _scan_primitive(reduction.accumulate, "logcumsumexp", kinds="fc")
_logcumsumexp.gradients(_logcumsumexp_grad)


@export()
@planned
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """Return ``log(cumsum(exp(input)))`` along ``dim`` without overflow."""
    check_kind("logcumsumexp", input._dtype, "fc")
    return _scan(_logcumsumexp, input, dim, combine="logaddexp")

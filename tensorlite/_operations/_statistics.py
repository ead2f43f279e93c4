"""Statistics that are written in reductions and sorting."""

from __future__ import annotations

from typing import Any

from .. import _dtypes
from .._core.tensor import Tensor
from .._dispatch import Operand, check_kind
from .._dispatch.publishing import export, function, named
from .._dispatch.shortcuts import planned
from .._dtypes import DType
from .._shapes import Ints
from ._checks import fails, require
from ._common import in_float32
from ._comparison import where
from ._complex import complex as make_complex
from ._reductions import as_inexact, reduced_dims, std, var


def _with_mean(spread: Any) -> None:
    @planned
    def definition(
        input: Tensor,
        dim: Ints | None = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> tuple[Tensor, Tensor]:
        result = spread(input, dim, unbiased, keepdim, correction=correction)
        return result, input.mean(None if isinstance(dim, bool) else dim, keepdim)

    function(out=False)(named(f"{spread.__name__}_mean", f"Return ``{spread.__name__}`` and ``mean``.", definition))


_with_mean(var)
_with_mean(std)


@export()
@planned
def nansum(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """Return the sum over ``dim``, leaving out NaN."""
    return input.masked_fill(input.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@export()
@planned
@in_float32
def nanmean(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """Return the mean over ``dim``, leaving out NaN."""
    check_kind("nanmean", input._dtype, "fc")
    if dtype is not None:
        return nanmean(input.to(dtype), dim, keepdim)
    return nansum(input, dim, keepdim) / (~input.isnan()).sum(dim, keepdim)


def _quantile(op: str, input: Tensor, q: Operand, dim: int | None, keepdim: bool, interpolation: str) -> Tensor:
    if input._dtype not in (_dtypes.float32, _dtypes.float64) or not input.numel():
        raise RuntimeError(f"{op}: needs a float32 or float64 tensor that is not empty, got {input._describe()}")
    q = q if isinstance(q, Tensor) else input.new_full((), q)
    if q.ndim > 1 or q._dtype is not input._dtype or fails((q >= 0) & (q <= 1)):
        raise RuntimeError(f"{op}: q must be a number or a vector of {input._dtype}, in the range [0, 1], got {q}")
    if interpolation not in ("linear", "lower", "higher", "midpoint", "nearest"):
        raise RuntimeError(
            f"{op}: interpolation must be linear, lower, higher, midpoint or nearest, got {interpolation!r}"
        )
    dims = reduced_dims(op, input, dim)
    ordered = (input.movedim(dims[0], -1) if len(dims) == 1 else input.reshape(-1)).sort().values
    last, missing = ordered._shape[-1] - 1, ordered.isnan().sum(-1, True)
    shares = q.view(-1) if last < 1 << 24 else q.view(-1).double()  # float32 cannot count further
    # NaN sorts last, where quantile picks it and nanquantile stops short of it.
    ranks = where(missing > 0, last, shares * last) if op == "quantile" else shares * (last - missing).clamp(min=0)
    rounded = {"higher": ranks.ceil, "nearest": ranks.round}.get(interpolation, ranks.floor)().detach()
    result = ordered.gather(-1, rounded.long())
    if interpolation in ("linear", "midpoint"):
        weight = (ranks - rounded).to(input._dtype) if interpolation == "linear" else 0.5
        result = result.lerp(ordered.gather(-1, ranks.ceil().long()), weight)
    rest = [1 if at in dims else size for at, size in enumerate(input._shape) if keepdim or at not in dims]
    return result.movedim(-1, 0).contiguous().view(*q._shape, *rest) if q._shape or rest else result.view(())


@export()
def quantile(
    input: Tensor, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """Return the ``q``-th quantiles along ``dim``. A vector of them gives the result a new first dimension."""
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@export()
def nanquantile(
    input: Tensor, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """Like ``quantile``, leaving out NaN."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)


def _check_weights(name: str, weights: Tensor | None, count: int, category: int) -> None:
    if weights is not None and (
        weights.ndim > 1 or weights.numel() != count or weights._dtype._category != category or fails(~(weights < 0))
    ):
        kind = "integers" if category == 1 else "floats"
        raise RuntimeError(f"cov: {name} must be {count} {kind} that are not negative, got {weights._describe()}")


@export(out=False)
@in_float32
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """Return the covariance of the rows. ``fweights`` count each column's repeats, and ``aweights`` its importance."""
    if input.ndim > 2 or input._dtype is _dtypes.bool_:
        raise RuntimeError(f"cov: needs numbers in at most 2 dimensions, got {input._describe()}")
    x = as_inexact(input).view((1, 1, *input._shape)[-2:])
    count = x._shape[1]
    _check_weights("fweights", fweights, count, 1)
    _check_weights("aweights", aweights, count, 2)
    weights = x.real.new_ones(count) if fweights is None else fweights
    if aweights is not None:
        weights = aweights if fweights is None else fweights * aweights
    total = weights.sum()
    require(not count or total != 0, "cov: the weights sum to zero, and cannot be normalised")
    centred = x - (x * weights).sum(1, True) / total
    if aweights is None or not count:
        freedom = total - correction
    elif count == 1 and fweights is None:  # the same as below, without the rounding that would hide a zero
        freedom = total * (1 - correction)
    else:
        freedom = total - correction * (weights * aweights).sum() / total
    return (centred @ (centred * weights).mH / freedom.clamp(min=0)).squeeze()


@export(out=False)
@in_float32
def corrcoef(input: Tensor) -> Tensor:
    """Return the Pearson correlation of each pair of rows."""
    covariance = cov(input)
    if not covariance._shape:
        return covariance / covariance
    spread = covariance.diagonal().real.sqrt()
    result = covariance / spread[:, None] / spread
    if result._dtype.is_complex:
        return make_complex(result.real.clamp(-1, 1), result.imag.clamp(-1, 1))
    return result.clamp(-1, 1)

"""Kernels for small NumPy arrays, on which the number of calls to NumPy decides the time.

A *planner* is given what the plan of a primitive knows, and returns the function to call in place of its kernel, or
None. Its parameters name operands, which come as descriptions, and options. It may rely only on the options that the
primitive's result rule reads, since the others can change without a new plan.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _dtypes
from .._shapes import Shape
from ._backend import Array, Backend, Kernel
from ._host import NATIVE_DTYPES, is_all_true
from ._kernels import losses, norm
from ._kernels.reduction import SHORT_SUM

PLANNERS: dict[str, Callable[..., Kernel | None]] = {}

_FLOATS = (_dtypes.float32, _dtypes.float64)
_LONGEST_CENTRED = 1 << 12  # A longer sum than usual is accurate enough if it is corrected, or has no negative term.
_FEW = 32  # numbers, which Python compares sooner than NumPy can be asked to


def _planner(*primitives: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def add(planner: Callable[..., Any]) -> Callable[..., Any]:
        PLANNERS.update(dict.fromkeys(primitives, planner))
        return planner

    return add


class SmallBackend(Backend):
    """What the CPU's own backends come down to on small arrays."""

    _planners = PLANNERS

    def _version_of(self, function: Kernel, dtype: _dtypes.dtype) -> Kernel:
        version, formula = super()._version_of(function, dtype), getattr(function, "formula", None)
        if formula is None or version is not formula.portable or dtype not in _FLOATS:
            return version
        from ._formulas import portable  # which most programs need only later, if at all

        return portable.for_numpy(formula, NATIVE_DTYPES[dtype])


# Making and moving values


@_planner("empty")
def _empty(dtype: _dtypes.dtype) -> Kernel:
    native = NATIVE_DTYPES[dtype]
    return lambda backend, shape, dtype: np.empty(shape, native)


@_planner("zeros")
def _zeros(dtype: _dtypes.dtype) -> Kernel:
    native = NATIVE_DTYPES[dtype]
    return lambda backend, shape, dtype: np.zeros(shape, native)


@_planner("full")
def _full(dtype: _dtypes.dtype) -> Kernel | None:
    if dtype not in _FLOATS:
        return None
    native = NATIVE_DTYPES[dtype]

    def full(backend: Backend, shape: Shape, dtype: _dtypes.dtype, value: float) -> Array:
        result = np.empty(shape, native)
        result.fill(value.real)
        return result

    return full


@_planner("arange")
def _arange(dtype: _dtypes.dtype) -> Kernel | None:
    return (lambda backend, shape, dtype: np.arange(shape[0], dtype=np.int64)) if dtype is _dtypes.int64 else None


@_planner("clone")
def _clone() -> Kernel:
    return lambda backend, x: x.copy("K")


@_planner("contiguous")
def _contiguous() -> Kernel:
    return lambda backend, x: x.copy()


@_planner("to_copy")
def _to_copy(x: Any, dtype: _dtypes.dtype) -> Kernel | None:
    native = NATIVE_DTYPES[dtype]
    is_plain = not x.dtype.is_complex and dtype not in _dtypes.FLOAT8
    return (lambda backend, x, dtype: x.astype(native)) if is_plain else None


@_planner("flip")
def _flip() -> Kernel:
    return lambda backend, x, dims: x[_backwards_along(dims)].copy()


@functools.lru_cache(64)
def _backwards_along(dims: Shape) -> tuple[Any, ...]:
    return *[slice(None, None, -1 if dim in dims else 1) for dim in range(max(dims, default=-1) + 1)], ...


@_planner("cat")
def _cat() -> Kernel:
    return lambda backend, *arrays, dim: np.concatenate(arrays, dim)


@_planner("index")
def _index(x: Any, index: tuple[Any, ...]) -> Kernel | None:
    if len(index) == 1:
        return lambda backend, x, index: x.take(index[0], 0)
    return (lambda backend, x, index: x[index]) if all(part.shape for part in index) else None


@_planner("embedding")
def _embedding() -> Kernel:
    return lambda backend, weight, rows: weight.take(rows, 0)


def index_bounds(backend: Backend, index: Array) -> tuple[int, int]:
    if index.size <= _FEW:
        values = index.tolist() if index.ndim == 1 else index.ravel().tolist()
        return min(values), max(values)
    return int(np.minimum.reduce(index, None)), int(np.maximum.reduce(index, None))


# Products. The method dot is called with half the overhead of the operator.


@_planner("matmul")
def _matmul(a: Any, b: Any, flip_a: bool, flip_b: bool) -> Kernel | None:
    if a.dtype not in _FLOATS or min(*a.shape[-2:], *b.shape[-2:]) < 2:
        return None  # dot takes a single element for a scalar, and then skips NaN times zero
    if a.ndim > 2 or b.ndim > 2:
        return lambda backend, a, b, flip_a, flip_b: (a.mT if flip_a else a) @ (b.mT if flip_b else b)
    return lambda backend, a, b, flip_a, flip_b: (a.T if flip_a else a).dot(b.T if flip_b else b)


@_planner("linear")
def _linear(x: Any, weight: Any) -> Kernel | None:
    if not (x.dtype in _FLOATS and min(x.numel // max(x.shape[-1], 1), *weight.shape) > 1):
        return None
    shape = None if x.ndim == 2 else (*x.shape[:-1], weight.shape[0])

    def linear(backend: Backend, x: Array, weight: Array, bias: Array | None) -> Array:
        rows = (x.reshape(-1, x.shape[-1]) if shape else x).dot(weight.T)
        if bias is not None:
            rows += bias
        return rows.reshape(shape) if shape else rows

    return linear


# Sums. A short one is quickest as a product with ones.


@functools.lru_cache(256)
def _constants(shape: Shape, value: float, dtype: _dtypes.dtype) -> np.ndarray:
    return np.full(shape, value, NATIVE_DTYPES[dtype])


def _row_totals(size: int, dtype: _dtypes.dtype) -> np.ndarray:
    """What rows are multiplied by for their sums. Narrow ones get it in each column, as broadcasting is slower."""
    return _constants((size, size if size <= _FEW else 1), 1, dtype)


def _summing(x: Any, dims: Shape, keepdim: bool) -> Callable[[Array], Array] | None:
    count = math.prod([x.shape[dim] for dim in dims])
    if x.dtype not in _FLOATS or not 1 < count <= SHORT_SUM:
        return None
    ones = _constants((count,), 1, x.dtype)
    if len(dims) == x.ndim and not keepdim:
        return lambda array: array.ravel().dot(ones)
    if x.ndim == 2 and len(dims) == 1 and x.numel:
        ones = (ones[:, None] if dims[0] else ones[None]) if keepdim else ones
        return (lambda array: array.dot(ones)) if dims[0] else ones.dot
    return lambda array: np.add.reduce(array, dims, None, None, keepdim)  # type: ignore[call-overload]


@_planner("sum")
def _sum(x: Any, dims: Shape, keepdim: bool) -> Kernel | None:
    total = _summing(x, dims, keepdim)
    return None if total is None else lambda backend, x, dims, keepdim: total(x)


@_planner("mean")
def _mean(x: Any, dims: Shape, keepdim: bool) -> Kernel | None:
    if (total := _summing(x, dims, keepdim)) is None:
        return None
    count = _constants((), math.prod([x.shape[dim] for dim in dims]), x.dtype)
    return lambda backend, x, dims, keepdim: total(x) / count


@_planner("cumsum")
def _cumsum(x: Any) -> Kernel | None:
    return (lambda backend, x, dim: x.cumsum(dim, np.float64).astype(x.dtype)) if x.dtype in _FLOATS else None


@_planner("cumprod")
def _cumprod(x: Any) -> Kernel | None:
    return (lambda backend, x, dim: x.cumprod(dim, np.float64).astype(x.dtype)) if x.dtype in _FLOATS else None


# Selecting


@_planner("amax")
def _amax(x: Any, dims: Shape, keepdim: bool) -> Kernel:
    if len(dims) == x.ndim and not keepdim:
        return lambda backend, x, dims, keepdim: x.flat[x.argmax()]
    return lambda backend, x, dims, keepdim: np.maximum.reduce(x, dims, keepdims=keepdim)


@_planner("amin")
def _amin(x: Any, dims: Shape, keepdim: bool) -> Kernel:
    if len(dims) == x.ndim and not keepdim:
        return lambda backend, x, dims, keepdim: x.flat[x.argmin()]
    return lambda backend, x, dims, keepdim: np.minimum.reduce(x, dims, keepdims=keepdim)


@_planner("any")
def _any(x: Any, dims: Shape, keepdim: bool) -> Kernel:
    if len(dims) == x.ndim and not keepdim:
        return lambda backend, x, dims, keepdim: np.array(np.count_nonzero(x) > 0)
    return lambda backend, x, dims, keepdim: np.logical_or.reduce(x, dims, keepdims=keepdim)


@_planner("all")
def _all(x: Any, dims: Shape, keepdim: bool) -> Kernel:
    if len(dims) == x.ndim and not keepdim:
        return lambda backend, x, dims, keepdim: np.array(is_all_true(x))
    return lambda backend, x, dims, keepdim: np.logical_and.reduce(x, dims, keepdims=keepdim)


def _order(backend: Backend, x: Array, dim: int, descending: bool) -> Array:
    if not descending:
        return x.argsort(dim, "stable")
    backwards = _backwards_along((dim,))  # before and after, so that ties keep their order
    return x.shape[dim] - 1 - x[backwards].argsort(dim, "stable")[backwards]


@_planner("argsort")
def _argsort(x: Any) -> Kernel | None:
    return _order if x.dtype in _FLOATS else None


@_planner("topk")
def _topk(x: Any, k: int, dim: int) -> Kernel | None:
    if x.dtype not in _FLOATS or x.shape[dim] > 2 * _FEW:
        return None
    first = (*[slice(None)] * dim, slice(k))
    return lambda backend, x, k, dim, largest: _order(backend, x, dim, largest)[first].copy()


@_planner("argmax")
def _argmax() -> Kernel:
    return lambda backend, x, dim, keepdim: x.argmax(dim, keepdims=True) if keepdim else x.argmax(dim)


@_planner("argmin")
def _argmin() -> Kernel:
    return lambda backend, x, dim, keepdim: x.argmin(dim, keepdims=True) if keepdim else x.argmin(dim)


# Normalising


def _has_short_rows(x: Any) -> bool:
    return x.dtype in _FLOATS and x.numel > 0 and 1 < x.shape[-1] <= SHORT_SUM


def _extremes(x: Array) -> tuple[float, float]:
    """The least and the greatest element, or NaN. Finding their places is several times quicker than ``min``."""
    return x.item(x.argmin()), x.item(x.argmax())


@_planner("softmax")
def _softmax(x: Any, dim: int) -> Kernel | None:
    """Subtracting each row's maximum is most of the time, and is needed only if a sum of powers is out of range."""
    if not (_has_short_rows(x) and dim == x.ndim - 1):
        return None
    shape, size, ones = x.shape, x.shape[-1], _row_totals(x.shape[-1], x.dtype)

    def softmax(backend: Backend, x: Array, dim: int) -> Array:
        powers = np.exp(x.reshape(-1, size) if len(shape) != 2 else x)
        least, most = _extremes(totals := powers.dot(ones))
        if not 1e-3 < least <= most < 1e30:
            return norm.softmax(backend, x, dim=dim)
        powers /= totals
        return powers.reshape(shape) if len(shape) != 2 else powers

    return softmax


@_planner("log_softmax")
def _log_softmax(x: Any, dim: int) -> Kernel | None:
    """Between -40 and 40, no quotient of two powers leaves the normal numbers of float32."""
    if not (_has_short_rows(x) and dim == x.ndim - 1):
        return None
    shape, size, ones = x.shape, x.shape[-1], _row_totals(x.shape[-1], x.dtype)

    def log_softmax(backend: Backend, x: Array, dim: int) -> Array:
        least, most = _extremes(x)
        if not -40 < least <= most < 40:
            return norm.log_softmax(backend, x, dim=dim)
        powers = np.exp(x.reshape(-1, size) if len(shape) != 2 else x)
        rows = np.log(powers / powers.dot(ones))
        return rows.reshape(shape) if len(shape) != 2 else rows

    return log_softmax


@_planner("nll_loss")
def _nll_loss(scores: Any) -> Kernel | None:
    count, classes = scores.shape
    if scores.dtype not in _FLOATS or count > _FEW:
        return None
    number = NATIVE_DTYPES[scores.dtype].type

    def nll_loss(backend: Backend, scores: Array, labels: Array, how: losses.Labelling) -> Any:
        listed = labels.tolist()
        if min(listed) < 0 or max(listed) >= classes or how.ignored in listed:
            return losses.negative_likelihood(backend, scores, labels=labels, how=how)
        return number(sum(map(scores.item, range(count), listed)) / (-count if how.is_mean else -1))

    return nll_loss


@_planner("native_layer_norm")
def _layer_norm(x: Any, shape: Shape) -> Kernel | None:
    if len(shape) > 1 or x.dtype not in _FLOATS or not x.numel or not 1 < shape[0] <= _LONGEST_CENTRED:
        return None
    whole, size = x.shape, shape[0]
    shares = _constants(_row_totals(size, x.dtype).shape, 1 / size, x.dtype)

    def layer_norm(
        backend: Backend, x: Array, weight: Array, bias: Array, shape: Shape, eps: float, with_statistics: bool
    ) -> Any:
        rows = x.reshape(-1, size) if len(whole) != 2 else x
        mean = rows.dot(shares)
        centred = rows - mean
        centred -= (rounding := centred.dot(shares))  # what the rounded mean left over
        centred /= (deviation := np.sqrt((centred * centred).dot(shares) + eps))
        if weight is not None:
            centred *= weight
        if bias is not None:
            centred += bias
        result = centred.reshape(whole) if len(whole) != 2 else centred
        if not with_statistics:
            return result, None, None
        return result, mean[:, 0] + rounding[:, 0], np.reciprocal(deviation[:, 0])

    return layer_norm

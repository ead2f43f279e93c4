"""Batch, layer and group normalisation, in any layout. Statistics are summed in double."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._shapes import Shape
from .._backend import Array, Backend
from .._kernels.sample_norm import Triple
from .gpu import CUPY, tuned, working
from .layout import like, new, per_channel
from .sweeps import Map, Rows, Totals

_WIDE = np.dtype(np.float64)

# Measuring from a channel's first element keeps the squares from cancelling, far from zero.
_ORIGIN = "__device__ double origin(A first) { return isfinite(first) ? first : 0; }"
_POWERS = Totals(
    "powers", "x first", "", "x - origin(first)", "(x - origin(first)) * (x - origin(first))", helpers=_ORIGIN
)
_MOMENTS = Map("moments", "mean variance", "first sum squares", "double count", """
    double shift = sum / count, spread = squares / count - shift * shift;
    mean = origin(first) + shift;
    variance = spread < 0 ? 0 : spread;
""", _ORIGIN)  # fmt: skip
_SUMMARY = Map(
    "summary", "invstd new_mean new_variance", "mean variance old_mean old_variance", "A count, A rate, A eps", """
    invstd = 1 / sqrt(variance + eps);
    new_mean = mean * rate + old_mean * (1 - rate);
    new_variance = variance * (rate * count) / (count - 1) + old_variance * (1 - rate);
""")  # fmt: skip
_SCALE = Map("batch_norm", "out", "x mean scale bias", "", "out = (x - mean) * scale + bias;")
_PARAMETER_GRADS = Totals("parameter_grads", "x grad mean invstd", "", "grad * ((x - mean) * invstd)", "grad")
_BATCH_GRAD = Map("batch_norm_grad", "out", "x grad weight mean invstd weight_grad bias_grad", "A count", """
    if (has_bias_grad) grad = grad - bias_grad / count - (x - mean) * invstd * (weight_grad / count);
    out = grad * (has_weight ? invstd * weight : invstd);
""")  # fmt: skip

_NORMALISE = Rows("normalise", "out mean invstd", "x weight bias", "double eps", """
    double sum = 0, squares = 0;
    EACH(sum += x)
    double centre = total(sum) / count;
    EACH(squares += (x - centre) * (x - centre))
    A scale = 1 / sqrt(total(squares) / count + eps);
    FILL(out = A(x - centre) * scale * (has_weight ? weight : 1) + bias)
    ONCE(mean = centre; invstd = scale)
""")  # fmt: skip
_NORMALISE_GRAD = Rows("normalise_grad", "out", "x grad weight mean invstd", "", """
    #define SCALED (has_weight ? grad * weight : grad)
    double sum = 0, weighted = 0;
    EACH(sum += SCALED; weighted += SCALED * ((x - mean) * invstd))
    A level = total(sum) / count, slope = total(weighted) / count;
    FILL(out = (SCALED - level - (x - mean) * invstd * slope) * invstd)
""")  # fmt: skip


def _others(x: Array) -> Shape:
    return (0, *range(2, x.ndim))


@tuned("batch_moments")
def _batch_moments(backend: Backend, x: Array) -> Any:
    if not x.size:
        return NotImplemented
    first = x[(0, slice(None), *[0] * (x.ndim - 2))]
    sums = _POWERS.of(_others(x), _WIDE, x, per_channel(first, x)).reshape(2, -1)
    mean, variance = new(first.shape, working(x)), new(first.shape, working(x))
    _MOMENTS(mean, variance, first, sums[0], sums[1], x.size // len(first))
    return mean, variance


@CUPY.kernel("batch_summary")
def _batch_summary(
    backend: Backend, mean: Array, variance: Array, old: tuple[Array, ...] = (None, None), *, eps: float,
    count: int = 0, momentum: float = 0.0,
) -> tuple[Array, ...]:  # fmt: skip
    results = like(mean), *(None if x is None else like(mean) for x in old)
    _SUMMARY(*results, mean, variance, *old, count, momentum, eps)
    return results


@tuned("batch_norm")
def _batch_norm(backend: Backend, x: Array, mean: Array, scale: Array, bias: Array | None) -> Array:
    _SCALE(out := like(x), x, *(per_channel(each, x) for each in (mean, scale, bias)))
    return out


@tuned("batch_norm_grad")
def _batch_norm_grad(
    backend: Backend, grad: Array, x: Array, weight: Array | None, mean: Array, invstd: Array, *, training: bool
) -> Any:
    if not x.size:
        return NotImplemented
    weight, mean, invstd = (per_channel(each, x) for each in (weight, mean, invstd))
    sums = _PARAMETER_GRADS.of(_others(x), mean.dtype, x, grad, mean, invstd)
    used = (sums[0], sums[1]) if training else (None, None)
    _BATCH_GRAD(out := like(x), x, grad, weight, mean, invstd, *used, x.size // x.shape[1])
    return out, sums[0].reshape(-1), sums[1].reshape(-1)


def _normalised(out: Array, x: Array, weight: Array, bias: Array, lead: int, eps: float) -> tuple[Array, Array]:
    """Fill ``out``, where the first ``lead`` dimensions number the rows. Returns their statistics."""
    mean, invstd = (new(x.shape[:lead] + (1,) * (x.ndim - lead), x.dtype) for _ in range(2))
    _NORMALISE(tuple(range(lead, x.ndim)), out, mean, invstd, x, weight, bias, eps)
    return mean.reshape(-1), invstd.reshape(-1)


def _grads(
    out: Array, grad: Array, x: Array, weight: Array, mean: Array, invstd: Array, lead: int, shared: Shape
) -> tuple[Array, Array]:
    """Fill ``out``, and return the gradients of the parameters, which are the same along ``shared``."""
    mean, invstd = (each.reshape(x.shape[:lead] + (1,) * (x.ndim - lead)) for each in (mean, invstd))
    _NORMALISE_GRAD(tuple(range(lead, x.ndim)), out, x, grad, weight, mean, invstd)
    sums = _PARAMETER_GRADS.of(shared, x.dtype, x, grad, mean, invstd).reshape(2, -1)
    return sums[0], sums[1]


@CUPY.kernel("layer_norm")
def _layer_norm(backend: Backend, x: Array, weight: Array | None, bias: Array | None, *, eps: float) -> Triple:
    return (out := like(x)), *_normalised(out, x, weight, bias, 1, eps)


@CUPY.kernel("layer_norm_grad")
def _layer_norm_grad(backend: Backend, grad: Array, x: Array, weight: Array, mean: Array, invstd: Array) -> Triple:
    return (out := like(x)), *_grads(out, grad, x, weight, mean, invstd, 1, (0,))


def _grouped(groups: int, x: Array, *others: Array | None) -> list[Array]:
    """Views with the channels split, of arrays like ``x`` and of vectors for its channels."""
    split = (groups, x.shape[1] // groups)
    shapes = {x.ndim: (x.shape[0], *split, *x.shape[2:]), 1: split + (1,) * (x.ndim - 2)}
    return [None if each is None else each.reshape(shapes[each.ndim]) for each in (x, *others)]


@CUPY.kernel("group_norm")
def _group_norm(backend: Backend, x: Array, weight: Array, bias: Array, *, groups: int, eps: float) -> Triple:
    result, x, weight, bias = _grouped(groups, out := like(x), x, weight, bias)
    return out, *_normalised(result, x, weight, bias, 2, eps)


@CUPY.kernel("group_norm_grad")
def _group_norm_grad(backend: Backend, grad: Array, x: Array, weight: Array, mean: Array, invstd: Array) -> Triple:
    result, grad, x, weight = _grouped(len(mean) // len(x), out := like(x), grad, x, weight)
    return out, *_grads(result, grad, x, weight, mean, invstd, 2, (0, *range(3, x.ndim)))

"""The numba backend: SIMD kernels on every core.

Each kernel here is a gate. It sends small arrays and other dtypes on to NumPy, and otherwise imports the module
that holds the compiled version, and numba with it. That runs only if the arguments meet its contract.
"""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _dtypes
from ..._shapes import Shape
from .. import cuda
from .._backend import PORTABLE, Array, Backend
from .._kernels import Window, activations, attention, recurrent, rejection, resampling, sample_norm, special
from .._numpy import KERNELS, SMALL
from . import buffers, contracts
from .threads import COMPILING

NUMBA = Backend("numba", np, KERNELS)
NUMBA.kernel("empty")(lambda backend, shape, dtype: buffers.empty(shape, dtype))
NUMBA.kernel("zeros")(lambda backend, shape, dtype: buffers.zeros(shape, dtype))
NUMBA._conv_engines.add("direct")
NUMBA._release_idle_memory = buffers.release_idle  # type: ignore[method-assign]

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_LEAST_ELEMENTS = 1 << 14
_LEAST_PRODUCTS = 1 << 18  # OpenBLAS starts its own threads above this, and two spinning pools starve each other
_LEAST_WINOGRAD = 1 << 24  # smaller convolutions gain little, and stay exact on whole numbers


@functools.cache
def _compiled(module: str, name: str) -> Callable[..., Any]:
    with COMPILING:
        names = vars(importlib.import_module(f"{__name__}.{module}"))
    return contracts.guarded(module, name, names.get("KERNELS", names)[name])


def _gate_by_size(module: str, *names: str) -> None:
    def add(name: str) -> None:
        @NUMBA.kernel(name)
        def gate(backend: Backend, x: Array, *args: Any, **options: Any) -> Any:
            if x.size < _LEAST_ELEMENTS or x.dtype not in _FLOATS:
                return NotImplemented
            return _compiled(module, name)(x, *args, **options)

    for name in names:
        add(name)


def _with_gradients(*names: str) -> list[str]:
    return [name + suffix for name in names for suffix in ("", "_grad")]


_gate_by_size("copying", "assign")
# The formulas that are compiled. A gradient has the shape of its result, so the first operand tells the size.
_ACTIVATIONS = """relu sigmoid tanh silu gelu gelu_tanh leaky_relu elu softplus log_sigmoid mish hardtanh hardsigmoid
    hardswish clamp"""
_OF_ONE = "abs negative sign square cube inverse_square reciprocal sqrt rsqrt exp expm1 log log1p"
SAME_SHAPE_MAPS = (*_with_gradients(*_ACTIVATIONS.split()), *_OF_ONE.split())
BROADCASTING_MAPS = "add", "subtract", "multiply", "divide", "maximum", "minimum", "xlogy"
_gate_by_size("maps", *SAME_SHAPE_MAPS)
_gate_by_size("dropout", "dropout", "times_bits")
_gate_by_size("twister", "normal_blocks")
_gate_by_size("norm", "sum", "batch_moments", *_with_gradients("batch_norm", "group_norm"))
_gate_by_size("rows", *_with_gradients("softmax", "log_softmax", "layer_norm"))
_gate_by_size("pooling", "max_pool", "max_pool_grad", "sum_pool")
_gate_by_size("sparse", "resample")


def _gate_broadcasting(name: str) -> None:
    @NUMBA.kernel(name)
    def gate(backend: Backend, a: Array, b: Array, **condition: Array) -> Any:
        if max(a.size, b.size, *[x.size for x in condition.values()]) < _LEAST_ELEMENTS or a.dtype not in _FLOATS:
            return NotImplemented
        return _compiled("maps", name)(a, b, **condition)


for _name in (*BROADCASTING_MAPS, "where"):
    _gate_broadcasting(_name)


@NUMBA.kernel("step_all")
def _step_all(backend: Backend, jobs: list[list[Array]], **options: Any) -> Any:
    if jobs[0][0].dtype not in _FLOATS or sum(job[-1].size for job in jobs) < _LEAST_ELEMENTS:
        return NotImplemented
    return _compiled("optim", "step_all")(jobs, **options)


@NUMBA.kernel("matmul")
def _matmul(backend: Backend, a: Array, b: Array, bias: Array | None = None) -> Any:
    if a.size * b.size < _LEAST_PRODUCTS:
        return NotImplemented
    # One large product is enough; many small ones must each fill some of a register tile.
    rows, (depth, columns) = a.shape[-2], b.shape[-2:]
    if (
        max(a.size * columns, b.size * rows) < _LEAST_PRODUCTS
        or rows * depth * columns * 512 < _LEAST_PRODUCTS
        or a.dtype not in _FLOATS
    ):
        return NotImplemented
    return _compiled("products", "matmul")(a, b, bias)


def _gate_by_products(module: str, name: str, products: Callable[..., int]) -> None:
    @NUMBA.kernel(name)
    def gate(backend: Backend, x: Array, *args: Any, **options: Any) -> Any:
        if x.dtype not in _FLOATS or products(x, *args, **options) < _LEAST_PRODUCTS:
            return NotImplemented
        return _compiled(module, name)(x, *args, **options)


def _attention_products(q: Array, k: Array, *rest: Any, how: attention.Scoring) -> int:
    scores = math.prod(q.shape[:-1]) * k.shape[-2]
    is_hashed = how.p and how.kept is None
    return 0 if is_hashed and scores > 1 << 32 else scores * q.shape[-1]  # the compiled hash counts in 32 bits


_gate_by_products("attention", "attention", _attention_products)
_gate_by_products("attention", "attention_grad", lambda grad, *args, how: _attention_products(*args, how=how))
# A step in NumPy costs as much as a good many products, however small it is.
_gate_by_products(
    "recurrent", "recurrent", lambda x, h, c, w, *_, how: x.size and len(x) * w.size + (len(how.sizes) << 14)
)
_gate_by_products("recurrent", "recurrent_grad", lambda x, h, c, w, *_, how: len(x) * w.size + (len(how.sizes) << 14))


@NUMBA.kernel("spmm")
def _spmm(backend: Backend, x: Array, values: Array | None, starts: Array, columns: Array) -> Any:
    worthwhile = len(columns) * x.shape[1] >= _LEAST_ELEMENTS and x.dtype in _FLOATS
    return _compiled("sparse", "spmm")(x, values, starts, columns) if worthwhile else NotImplemented


@NUMBA.kernel("sampled_product")
def _sampled_product(backend: Backend, a: Array, b: Array, rows: Array, columns: Array) -> Any:
    worthwhile = len(rows) * a.shape[1] >= _LEAST_ELEMENTS and a.dtype in _FLOATS
    return _compiled("sparse", "sampled_product")(a, b, rows, columns) if worthwhile else NotImplemented


@NUMBA.kernel("sort_keys")
def _sort_keys(backend: Backend, keys: Array, *, bound: int) -> Any:
    worthwhile = len(keys) >= _LEAST_ELEMENTS and keys.dtype == np.int64
    return _compiled("sorting", "sort_keys")(keys, bound) if worthwhile else NotImplemented


def _gate_sampling(name: str, size: Callable[..., int], least_if_loaded: int) -> None:
    """These give exactly what NumPy does, so once numba is loaded anyway they may as well take smaller sizes."""

    @NUMBA.kernel(name)
    def gate(backend: Backend, *args: Any, **options: Any) -> Any:
        least = min(least_if_loaded, _LEAST_ELEMENTS) if _compiled.cache_info().currsize else _LEAST_ELEMENTS
        return _compiled("twister", name)(*args, **options) if size(*args, **options) >= least else NotImplemented


_gate_sampling("twister_words", lambda count, twister: count, 2048)
_gate_sampling("twister_uniforms", lambda count, *_: count, 1024)
_gate_sampling("coin_bits", lambda count, p, twister: count, 1)
_gate_sampling("shuffle_steps", lambda order, *_: len(order), 16)
_gate_sampling("rejection_steps", lambda out, law, first, second, u, spare: len(u), 128)
_gate_sampling("picks", lambda weights, points: weights.size + 8 * points.size, 2048)


@NUMBA.kernel("concat")
def _concat(backend: Backend, arrays: tuple[Array, ...], dim: int) -> Any:
    worthwhile = sum(x.size for x in arrays) >= len(arrays) * _LEAST_ELEMENTS and arrays[0].dtype in _FLOATS
    return _compiled("copying", "concat")(arrays, dim) if worthwhile else NotImplemented


def _picks_many_rows(x: Array, index: tuple[Array, ...]) -> bool:
    plain = len(index) == 1 and x.itemsize in (4, 8) and x.flags.c_contiguous  # it moves bits, of whatever type
    return plain and index[0].dtype == np.int64 and index[0].size * math.prod(x.shape[1:]) >= _LEAST_ELEMENTS


@NUMBA.kernel("gather")
def _gather(backend: Backend, x: Array, *, index: tuple[Array, ...]) -> Any:
    return _compiled("sparse", "gather")(x, index[0]) if _picks_many_rows(x, index) else NotImplemented


@NUMBA.kernel("scatter")
def _scatter(backend: Backend, x: Array, index: tuple[Array, ...], values: Array, accumulate: bool) -> Any:
    if (
        accumulate
        or not _picks_many_rows(x, index)
        or (values.shape, values.dtype) != ((index[0].size, *x.shape[1:]), x.dtype)
    ):
        return NotImplemented
    (rows,) = index  # threads must never write the same row
    distinct = rows.ndim == 1 and rows[0] >= 0 and (rows[1:] > rows[:-1]).all() and not np.may_share_memory(x, values)
    return _compiled("sparse", "scatter")(x, rows, values) if distinct else NotImplemented


@NUMBA.kernel("conv_scratch")
def _conv_scratch(
    backend: Backend, channels: int, filters: int, padded: Shape, window: Window, groups: int, dtype: _dtypes.dtype
) -> Any:
    if backend._native[dtype] not in _FLOATS:
        return NotImplemented
    if backend.conv_engine == "unrolled":  # the compiled product may repack the columns
        return 2 * PORTABLE["conv_scratch"](backend, channels, filters, padded, window, groups, dtype)
    # A padded image and a result; up to three copies of the output's gradient; tables of int64 offsets.
    outputs = math.prod(size + 2 * reach for size, reach in zip(window.positions(padded), window.reach()))
    return (2 * channels * math.prod(padded) + 3 * filters * outputs) * dtype.itemsize + 32 * outputs


def _gate_conv(name: str, products: Callable[..., int]) -> None:
    @NUMBA.kernel(name)
    def gate(backend: Backend, x: Array, other: Array, *args: Any) -> Any:
        if x.dtype not in _FLOATS and backend.conv_engine == "direct":
            raise RuntimeError(f"conv: conv_engine='direct' needs a floating-point dtype, got {x.dtype}")
        if x.dtype not in _FLOATS or backend.conv_engine == "unrolled":
            return NotImplemented
        roomy = backend.conv_workspace >= 256 * _LEAST_PRODUCTS  # the pieces were cut to fit the direct engine
        if backend.conv_engine == "auto":
            count, (window, groups) = products(x, other, *args), args[-2:]
            if roomy and count < _LEAST_PRODUCTS:
                return NotImplemented
            plain = (window.size, window.stride, window.dilation, groups) == ((3, 3), (1, 1), (1, 1), 1)
            if plain and count >= _LEAST_WINOGRAD and x.dtype == np.float32 and not cuda._deterministic:
                result = _compiled("winograd", name)(x, other, *args, workspace=backend.conv_workspace)
                if result is not NotImplemented:
                    return result
        return _compiled("conv", name)(x, other, *args)


_gate_conv(
    "conv_piece", lambda x, weight, bias, window, groups: len(x) * math.prod(window.output(x.shape[2:])) * weight.size
)
_gate_conv("conv_input_grad_piece", lambda grad, weight, *_: grad.size * weight[0].size)
_gate_conv(
    "conv_weight_grad_piece", lambda x, grad, window, groups: grad.size * x.shape[1] // groups * math.prod(window.size)
)
NUMBA._for_small_arrays, NUMBA._tuned_from = SMALL, _LEAST_ELEMENTS

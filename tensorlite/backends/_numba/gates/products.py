"""Gates of matrix products, attention and recurrent layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...._remembered import PLANS, remember
from ... import _kernels
from ..._backend import PORTABLE, Array, Backend
from ..._kernels import attention
from ..threads import get_num_threads
from .shared import (
    FEW_ROWS,
    FLOATS,
    NUMBA,
    Least,
    compiled,
    generated,
    in_float32,
    is_half,
    taking_half,
    widened,
)

_LEAST_THIN = 1 << 18  # elements on the right of a thin product
_FEW_SCORES = 1 << 12  # are worked out one by one in less time than packing the keys takes


Route = Callable[[Array, Array, Array | None], Array]  # a product, for operands of given layouts


def _thin(a: Array, b: Array, bias: Array | None) -> Route | None:
    if not (product := generated("thin").prepared(a, b)):
        return None
    if bias is None:
        return lambda a, b, bias: product(a, b)
    if bias.shape != b.shape[-1:] or (bias.dtype == np.float64) != (b.dtype == np.float64):
        return None
    return lambda a, b, bias: np.add(out := product(a, b), np.asarray(bias, out.dtype), out=out)


def _integer_product(backend: Backend, a: Array, b: Array) -> Any:
    """Float64 has the quick kernels, and is exact while no sum can pass 2 ** 53."""
    if min(a.shape[-2], *b.shape[-2:]) < 2 * FEW_ROWS or a.dtype != b.dtype or not a.size or not b.size:
        return NotImplemented
    if math.prod([max(-int(x.min()), int(x.max())) for x in (a, b)]) * a.shape[-1] >= 2**53:
        return NotImplemented
    exact = _kernels.matmul(backend, a.astype(np.float64), b.astype(np.float64))
    return exact.astype(np.int64).astype(a.dtype, copy=False)  # narrow integers wrap round


def is_worth_streaming(x: Array, share: int = 1) -> bool:
    """Whether a thin product should read it. Otherwise, half precision would have to be converted first."""
    return share * x.size >= (Least.elements if is_half(x) else _LEAST_THIN if x.dtype in FLOATS else math.inf)


def has_few_rows(a: Array, b: Array) -> bool:
    if (rows := a.shape[-2]) <= FEW_ROWS:
        return is_worth_streaming(b)
    is_linear = b.ndim == 2 and b.strides[0] == b.itemsize  # there, tiles of dot products beat packing for longer
    return is_linear and rows <= (4 if is_half(b) else 2) * FEW_ROWS and is_worth_streaming(b, 4)


def _is_worth_tiling(a: Array, b: Array) -> bool:
    """One large product is enough; many small ones must each fill some of a register tile."""
    rows, (depth, columns) = a.shape[-2], b.shape[-2:]
    is_large = min(a.size * b.size, max(a.size * columns, b.size * rows)) >= Least.products
    return a.dtype in FLOATS and is_large and rows * depth * columns * 512 >= Least.products


def is_one_long_sum(a: Array, b: Array) -> bool:
    return a.shape[-2] == b.shape[-1] == 1 and a.dtype in FLOATS and a.size >= _LEAST_THIN


def _route(a: Array, b: Array, bias: Array | None) -> Route | None:
    """The products that are one launch. Working out which, and its arguments, takes as long as a small one."""
    if not a.size or not b.size or is_one_long_sum(a, b):
        return None
    if has_few_rows(a, b) and (route := _thin(a, b, bias)):
        return route
    has_few_columns = b.shape[-1] <= FEW_ROWS < a.shape[-2] and bias is None and is_worth_streaming(a)
    if has_few_columns and (turned := _thin(b.mT, a.mT, None)):
        return lambda a, b, bias: turned(b.mT, a.mT, None).mT
    route = compiled("products", "prepared_matmul")(a, b, bias) if _is_worth_tiling(a, b) else None
    return None if route is NotImplemented else route


@NUMBA.kernel("matmul")
def _matmul(backend: Backend, a: Array, b: Array, bias: Array | None = None) -> Any:
    of_bias = bias if bias is None else (bias.shape, bias.strides, bias.dtype)
    key = _route, a.shape, a.strides, a.dtype, b.shape, b.strides, b.dtype, of_bias, get_num_threads()
    if (route := PLANS.get(key, _route)) is _route:
        route = remember(PLANS, key, _route(a, b, bias))
    if route is not None:
        return route(a, b, bias)
    if is_half(a) or is_half(b):
        return in_float32("matmul", backend, widened(backend, a, b, bias), {})
    if is_one_long_sum(a, b) and bias is None:  # which threads can share
        terms = _kernels.multiply(backend, a, b.mT)
        return _kernels.sum(backend, terms, dims=(terms.ndim - 1,), keepdim=True)
    if a.dtype.kind in "ui" and bias is None and a.size * b.size >= Least.products:
        return _integer_product(backend, a, b)
    return compiled("products", "matmul")(a, b, bias) if _is_worth_tiling(a, b) else NotImplemented


taking_half["matmul"] = _matmul


def _gate_by_products(module: str, name: str, products: Callable[..., int]) -> None:
    @NUMBA.kernel(name)
    def gate(backend: Backend, x: Array, *args: Any, **options: Any) -> Any:
        if x.dtype not in FLOATS or products(x, *args, **options) < Least.products:
            return NotImplemented
        return compiled(module, name)(x, *args, **options)


def _attention_products(q: Array, k: Array, *rest: Any, how: attention.Scoring) -> int:
    scores = math.prod(q.shape[:-1]) * k.shape[-2]
    is_hashed = how.p and how.kept is None
    return 0 if is_hashed and scores > 1 << 32 else scores * q.shape[-1]  # the compiled hash counts in 32 bits


@NUMBA.kernel("attention")
def _attention(backend: Backend, q: Array, k: Array, v: Array, mask: Array | None, *, how: attention.Scoring) -> Any:
    is_short = math.prod(q.shape[:-1]) * k.shape[-2] <= _FEW_SCORES or (q.shape[-2] <= FEW_ROWS and not how.causal)
    if is_short and 16 * k.size >= Least.elements and not how.p and (k.dtype in FLOATS or is_half(k)):
        query, added = widened(backend, q, mask)
        if (result := generated("decoding").attend(query, k, v, added, how.scale, how.causal)) is not NotImplemented:
            return result
    if is_half(q) and q.shape[-2] <= FEW_ROWS:  # two thin products, which read the keys as they are
        return PORTABLE["attention"](backend, *widened(backend, q), k, v, *widened(backend, mask), how=how)
    if is_half(q):
        return in_float32("attention", backend, widened(backend, q, k, v, mask), {"how": how})
    worthwhile = q.dtype in FLOATS and _attention_products(q, k, how=how) >= Least.products
    return compiled("attention", "attention")(q, k, v, mask, how=how) if worthwhile else NotImplemented


taking_half["attention"] = _attention
_gate_by_products("attention", "attention_grad", lambda grad, *args, how: _attention_products(*args, how=how))
# A step in NumPy costs as much as a good many products, however small it is.
_gate_by_products(
    "recurrent", "recurrent", lambda x, h, c, w, *_, how: x.size and len(x) * w.size + (len(how.sizes) << 14)
)
_gate_by_products("recurrent", "recurrent_grad", lambda x, h, c, w, *_, how: len(x) * w.size + (len(how.sizes) << 14))

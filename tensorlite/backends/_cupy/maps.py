"""Arithmetic, activations and sums. Unlike CuPy's own, they keep a layout and take half precision in one pass."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._shapes import Shape
from .._backend import Array, Backend
from .._kernels.activations import GELU_CUBIC, GELU_LINEAR, NORMAL_PEAK
from .gpu import CUPY, FLOATS, tuned
from .layout import like, new
from .sweeps import SUM, Map

_HELPERS = f"""
__device__ A normal_cdf(A x) {{ return erfc(x * A(-0.7071067811865476)) / 2; }}
__device__ A clamp(A x, A low, A high) {{ x = x < low ? low : x; return x > high ? high : x; }}
__device__ A smooth_ramp(A x) {{ return (x < 0 ? 0 : x) + log1p(exp(-fabs(x))); }}
__device__ bool overshoots(A rest, A b) {{ return rest != 0 && (rest < 0) != (b < 0); }}
__device__ A modulo(A a, A b) {{
    A rest = fmod(a, b);
    return overshoots(rest, b) ? rest + b : rest == 0 ? copysign(rest, b) : rest;
}}
__device__ A quotient(A a, A b, A rest) {{
    A whole = rint((a - rest) / b) - overshoots(rest, b);
    return whole == 0 ? copysign(whole, a / b) : whole;
}}
constexpr A LINEAR = {GELU_LINEAR}, CUBIC = {GELU_CUBIC}, PEAK = {NORMAL_PEAK};
"""
# By name: the inputs, the options, and the result.
_FORMULAS = {
    "add": ("a b", "", "a + b"),
    "subtract": ("a b", "", "a - b"),
    "multiply": ("a b", "", "a * b"),
    "divide": ("a b", "", "a / b"),
    # CuPy's own lose every digit when the quotient is large.
    "remainder": ("a b", "", "modulo(a, b)"),
    "floor_divide": ("a b", "", "b == 0 ? a / b : quotient(a, b, fmod(a, b))"),
    "maximum": ("a b", "", "a > b || a != a ? a : b"),
    "minimum": ("a b", "", "a < b || a != a ? a : b"),
    "abs": ("x", "", "fabs(x)"),
    "negative": ("x", "", "-x"),
    "square": ("x", "", "x * x"),
    "sqrt": ("x", "", "sqrt(x)"),
    "rsqrt": ("x", "", "1 / sqrt(x)"),
    "exp": ("x", "", "exp(x)"),
    "log": ("x", "", "log(x)"),
    "softplus": ("x", "beta threshold", "x * beta > threshold ? x : smooth_ramp(x * beta) / beta"),
    "softplus_grad": ("grad x", "beta threshold", "x * beta > threshold ? grad : grad * sigmoid(x * beta)"),
    "relu": ("x", "", "x < 0 ? 0 : x"),
    "relu_grad": ("grad y", "", "y <= 0 ? 0 : grad"),
    "sigmoid": ("x", "", "sigmoid(x)"),
    "sigmoid_grad": ("grad y", "", "grad * (y * (1 - y))"),
    "tanh": ("x", "", "tanh(x)"),
    "tanh_grad": ("grad y", "", "grad * (1 - y * y)"),
    "silu": ("x", "", "x * sigmoid(x)"),
    "silu_grad": ("grad x", "", "grad * sigmoid(x) * (1 + x * (1 - sigmoid(x)))"),
    "gelu": ("x", "", "x * normal_cdf(x)"),
    "gelu_grad": ("grad x", "", "grad * (normal_cdf(x) + x * exp(-x * x / 2) * PEAK)"),
    "gelu_tanh": ("x", "", "x * sigmoid(x * (LINEAR + CUBIC * x * x))"),
    "gelu_tanh_grad": ("grad x", "", """[&](A gate) {
        return grad * gate * (1 + (1 - gate) * x * (LINEAR + 3 * CUBIC * x * x));
    }(sigmoid(x * (LINEAR + CUBIC * x * x)))"""),
    "leaky_relu": ("x", "slope", "x > 0 ? x : x * slope"),
    "leaky_relu_grad": ("grad x", "slope", "x > 0 ? grad : grad * slope"),
    "elu": ("x", "depth rate", "x > 0 ? x : expm1(x * rate) * depth"),
    "elu_grad": ("grad x", "depth rate", "x > 0 ? grad : grad * exp(x * rate) * (depth * rate)"),
    "hardtanh": ("x", "low high", "clamp(x, low, high)"),
    "hardtanh_grad": ("grad x", "low high", "x <= low || x >= high ? 0 : grad"),
    "hardswish": ("x", "", "x * clamp(x + 3, 0, 6) / 6"),
    "hardswish_grad": ("grad x", "", "x <= -3 ? 0 : x >= 3 ? grad : grad * (x / 3 + A(0.5))"),
}  # fmt: skip
_WHERE = Map("where", "out", "a b condition", "", "out = condition ? *a_at : *b_at;")
_SPECIAL = {
    name: Map(name, "out", "x", "", f"out = {function}(x);", _HELPERS)
    for name, function in {"erf": "erf", "erfc": "erfc", "gammaln": "lgamma", "ndtr": "normal_cdf"}.items()
}


def _result_for(a: Array, b: Array | None = None) -> Array:
    """A number beside half precision comes as float32, so the narrower dtype is the result's."""
    if b is None:
        return like(a)
    dtype, lead = (a if a.itemsize <= b.itemsize else b).dtype, a if a.size >= b.size else b
    shape = a.shape if a.shape == b.shape else np.broadcast_shapes(a.shape, b.shape)
    return like(lead, dtype) if lead.shape == shape else new(shape, dtype)


def _add_formula(name: str, inputs: str, options: list[str], formula: str) -> None:
    kernel = Map(name, "out", inputs, ",".join(f"A {each}" for each in options), f"out = {formula};", _HELPERS)

    @tuned(name)
    def compute(backend: Backend, *arrays: Array, **given: float) -> Any:
        if arrays[0].dtype not in FLOATS or arrays[-1].dtype not in FLOATS:
            return NotImplemented
        kernel(out := _result_for(*arrays), *arrays, *[given[each] for each in options])
        return out


for _name, (_inputs, _options, _formula) in _FORMULAS.items():
    _add_formula(_name, _inputs, _options.split(), _formula)


@CUPY.kernel("where")
def _where(backend: Backend, a: Array, b: Array, *, condition: Array) -> Array:
    shape = np.broadcast_shapes(a.shape, b.shape, condition.shape)
    whole = [x for x in (a, b, condition) if x.shape == shape]
    _WHERE(out := like(whole[0], a.dtype) if whole else new(shape, a.dtype), a, b, condition)
    return out


@CUPY.kernel("special")
def _special(backend: Backend, *arrays: Array, name: str, **options: Any) -> Any:
    if name not in _SPECIAL:
        return NotImplemented
    _SPECIAL[name](out := like(*arrays), *arrays)
    return out


@tuned("sum")
def _sum(backend: Backend, x: Array, *, dims: Shape, keepdim: bool = False) -> Any:
    if x.dtype not in FLOATS or not x.size:
        return NotImplemented
    total = SUM.of(dims, x.dtype, x)[0]
    return total if keepdim else total.reshape([size for dim, size in enumerate(x.shape) if dim not in dims])

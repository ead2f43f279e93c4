"""Elementwise arithmetic on two or more operands."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import _dispatch, _dtypes
from .._core.tensor import Tensor
from .._dispatch import Operand, Pointwise, Primitive
from .._dispatch.overwriting import one_pass
from .._dispatch.publishing import attach, export, function
from .._dispatch.shortcuts import planned
from .._dtypes import DType, Number
from ..backends import _kernels
from ..backends._backend import Kernel
from ..backends._kernels import elementwise
from ._checks import check_same_dtype
from ._common import flat
from ._comparison import where
from ._creation import check_representable


def conjugate(x: Any) -> Any:
    """Complex gradients multiply by the conjugate of the derivative."""
    if isinstance(x, Tensor):
        return x.conj() if x._dtype.is_complex else x
    return x.conjugate()


def _scaled(op: str, input: Operand, other: Operand, alpha: Number) -> Operand:
    """``alpha * other``, computed in the dtype of the result."""
    dtype = _dispatch.result_type(input, other)
    if isinstance(alpha, float | complex) and not _dtypes.can_cast(_dtypes.dtype_of_number(alpha), dtype):
        raise RuntimeError(f"{op}: for {dtype} operands, alpha must not be a {type(alpha).__name__}, got {alpha}")
    if dtype is _dtypes.bool_:
        return other if alpha else False
    return (other.to(dtype) if isinstance(other, Tensor) else other) * alpha


ADD = Pointwise(_kernels.add)
ADD.gradients(lambda grad: grad, lambda grad: grad)
_add_scaled = Pointwise(elementwise.add_scaled, kinds="f")
_add_scaled.gradients(lambda grad: grad, lambda grad, alpha: grad * alpha, lambda grad, b: grad * b)


def _are_dense_floats(first: Any, *others: Any) -> bool:
    """Whether a chain of ops on them can be one formula. Sparse tensors have rules only for its steps."""
    if not isinstance(first, Tensor) or not first._dtype.is_floating_point:
        return False
    for x in (first, *others):
        is_dense = isinstance(x, Tensor) and x._description.format is None and x._dtype is first._dtype
        if not is_dense and type(x) not in (int, float):
            return False
    return True


def _adds_in_one_pass(input: Any, other: Any, alpha: Number) -> bool:
    """In half precision, PyTorch rounds the product too."""
    return _are_dense_floats(other, input, alpha) and other._dtype not in _dtypes.HALF_PRECISION


@export(inplace=True)
@one_pass
def add(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """Return ``input + alpha * other``."""
    if alpha == 1:
        return ADD(input, other)
    if _adds_in_one_pass(input, other, alpha):
        return _add_scaled(input, other, alpha)
    return ADD(input, _scaled("add", input, other, alpha))


attach("_plus", ADD.__call__, add)  # for summing gradients, which need none of the operator's checks

_sub = Pointwise(_kernels.subtract, "sub", kinds="uifc")
_sub.gradients(lambda grad: grad, lambda grad: -grad)


@export("subtract", inplace=True)
@one_pass
def sub(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """Return ``input - alpha * other``."""
    if getattr(input, "_dtype", None) is _dtypes.bool_ or getattr(other, "_dtype", None) is _dtypes.bool_:
        raise NotImplementedError("sub: a bool tensor cannot be subtracted. To invert a mask, use ~ or logical_not().")
    if alpha != 1 and _adds_in_one_pass(input, other, alpha):
        return _add_scaled(input, other, -alpha)
    return _sub.__call__(input, other if alpha == 1 else _scaled("sub", input, other, alpha))


@function(out=False)
def rsub(input: Tensor, other: Operand, alpha: Number = 1) -> Tensor:
    """Return ``other - alpha * input``."""
    return sub(other, input, alpha=alpha)


MUL = Pointwise(_kernels.multiply, "mul")
_multiply = MUL.__call__  # a function is quicker to call than an object, and few rules run as often as these
MUL.gradients(lambda grad, b: _multiply(grad, conjugate(b)), lambda grad, a: _multiply(grad, conjugate(a)))


@export("multiply", inplace=True)
@one_pass
def mul(input: Operand, other: Operand) -> Tensor:
    """Return ``input * other``."""
    return MUL(input, other)


DIV = Pointwise(_kernels.divide, "div", floats=True)
DIV.gradients(lambda grad, b: grad / conjugate(b), lambda grad, a, b: -grad * conjugate(a / b / b))


_floor_divide = Pointwise(elementwise.floor_divide, kinds="uif")
_trunc_divide = Pointwise(elementwise.trunc_divide, kinds="uif")
_remainder = Pointwise(elementwise.remainder, kinds="uif")
_fmod = Pointwise(elementwise.fmod, kinds="uif")
_trunc_divide.gradients(flat, flat)
_floor_divide.gradients(flat, flat)
_remainder.gradients(lambda grad: grad, lambda grad, a, b: -grad * _floor_divide(a, b))
_fmod.gradients(lambda grad: grad, lambda grad, a, b: -grad * _trunc_divide(a, b))


@export("divide", inplace=True)
@one_pass
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """Return ``input / other``, rounded if ``rounding_mode`` is ``"floor"`` or ``"trunc"``."""
    if rounding_mode is None:
        return DIV(input, other)
    if rounding_mode == "floor":
        return _floor_divide(input, other)
    if rounding_mode != "trunc":
        raise RuntimeError(f"div: rounding_mode must be None, 'trunc' or 'floor', got {rounding_mode!r}")
    return _trunc_divide(input, other)


@export(inplace=True)
@one_pass
def true_divide(input: Operand, other: Operand) -> Tensor:
    """Return ``input / other``."""
    return DIV(input, other)


@export(inplace=True)
def floor_divide(input: Operand, other: Operand) -> Tensor:
    """Return ``input // other``."""
    return _floor_divide(input, other)


@export(inplace=True)
def remainder(input: Operand, other: Operand) -> Tensor:
    """Return ``input % other``, which has the sign of ``other``."""
    return _remainder(input, other)


@export(inplace=True)
def fmod(input: Operand, other: Operand) -> Tensor:
    """Return the remainder that has the sign of ``input``."""
    return _fmod(input, other)


_pow = Pointwise(elementwise.pow, kinds="fc")
_integer_pow = Pointwise(elementwise.integer_pow, kinds="bui")


def _pow_base_grad(grad: Tensor, base: Tensor, exponent: Any) -> Tensor:
    if isinstance(exponent, Tensor):
        return grad * conjugate(exponent * _pow(base, where(exponent == 0, 1, exponent) - 1))
    if exponent == 0:
        return flat(grad)
    return grad * conjugate(exponent * (base if exponent == 2 else _inexact_pow(base, exponent - 1)))


def _pow_exponent_grad(grad: Tensor, base: Any, exponent: Tensor, result: Tensor) -> Tensor:
    base = base.to(result._dtype) if isinstance(base, Tensor) else result.new_full((), base)
    flat = (base == 0) & (exponent.real >= 0)  # 0 ** y does not change with y there
    return grad * conjugate(result * where(flat, 1, base).log())


_pow.gradients(
    lambda grad, a, b: _pow_base_grad(grad, a, b), lambda grad, a, b, result: _pow_exponent_grad(grad, a, b, result)
)

# As in PyTorch, these two exponents are square roots, which differ from powers at -0.0 and at minus infinity.
_pow_half = Pointwise(elementwise.sqrt, "pow_half", floats=True)
_pow_half.gradients(lambda grad, x: _pow_base_grad(grad, x, 0.5))
_pow_minus_half = Pointwise(elementwise.rsqrt, "pow_minus_half", floats=True)
_pow_minus_half.gradients(lambda grad, x: _pow_base_grad(grad, x, -0.5))


def _inexact_pow(base: Operand, exponent: Operand) -> Tensor:
    if isinstance(exponent, float) and abs(exponent) == 0.5 and isinstance(base, Tensor):
        return _pow_half(base) if exponent > 0 else _pow_minus_half(base)
    return _pow(base, exponent)


@export(inplace=True)
@planned
def pow(input: Operand, exponent: Operand) -> Tensor:
    """Return ``input ** exponent``."""
    is_inexact = isinstance(input, Tensor) and input._dtype._differentiable
    if is_inexact or (dtype := _dispatch.result_type(input, exponent))._differentiable:
        return _inexact_pow(input, exponent)
    if isinstance(exponent, int):
        if exponent < 0:
            raise RuntimeError(f"pow: integers to negative integer powers are not allowed, got {exponent}")
        check_representable("pow", exponent, dtype)
    return _integer_pow(input, exponent)


@export(inplace=True)
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """Return ``input ** exponent``, computed in double precision."""
    dtype = _dtypes.promote_types(_dispatch.result_type(input, exponent), _dtypes.float64)
    return _inexact_pow(*(x.to(dtype) if isinstance(x, Tensor) else x for x in (input, exponent)))


def _binary(name: str, *rules: Callable[..., Tensor], kernel: Kernel | None = None, **traits: Any) -> Primitive:
    op = Pointwise(kernel or getattr(elementwise, name), name, kinds="buif", **traits)
    op.gradients(*rules)
    return op


def _if_chosen(grad: Tensor, lost: Tensor, tied: Tensor) -> Tensor:
    return where(lost, 0, where(tied, grad / 2, grad))


_maximum = _binary(
    "maximum", lambda grad, a, b: _if_chosen(grad, a < b, a == b), lambda grad, a, b: _if_chosen(grad, a > b, a == b)
)
_minimum = _binary(
    "minimum", lambda grad, a, b: _if_chosen(grad, a > b, a == b), lambda grad, a, b: _if_chosen(grad, a < b, a == b)
)
# Unlike maximum and minimum, a clamp gives all of a tie to its input.
_at_least = _binary(
    "clamp_min",
    lambda grad, a, b: where(a >= b, grad, 0),
    lambda grad, a, b: where(a < b, grad, 0),
    kernel=elementwise.maximum,
)
_at_most = _binary(
    "clamp_max",
    lambda grad, a, b: where(a <= b, grad, 0),
    lambda grad, a, b: where(a > b, grad, 0),
    kernel=elementwise.minimum,
)
_clamp = Pointwise(elementwise.clamp, kinds="f")
_clamp_grad = Pointwise(elementwise.clamp_grad, "clamp_backward", kinds="f")
_clamp.gradients(lambda grad, x, low, high: _clamp_grad(grad, x, low=low, high=high))
_clamp_grad.gradients(lambda outer, x, low, high: _clamp_grad(outer, x, low=low, high=high), flat)
_clamp_between = Pointwise(elementwise.clamp_between, kinds="f")
_clamp_between.gradients(
    lambda grad, x, low, high: where((x >= low) & (x <= high), grad, 0),
    lambda grad, x, low, high: where((x < low) & (low < high), grad, 0),
    lambda grad, x, low, high: where((x > high) | (high < low), grad, 0),
)


@export()
@one_pass
def maximum(input: Tensor, other: Tensor) -> Tensor:
    """Return the larger of each pair, or NaN if either is."""
    return _maximum(input, other)


@export()
@one_pass
def minimum(input: Tensor, other: Tensor) -> Tensor:
    """Return the smaller of each pair, or NaN if either is."""
    return _minimum(input, other)


@export()
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """Return the larger of each pair, passing over NaN."""
    return where((input >= other) | other.isnan(), input, other)


@export()
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """Return the smaller of each pair, passing over NaN."""
    return where((input <= other) | other.isnan(), input, other)


@export(inplace=True)
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """Return 0 where ``input`` is negative, 1 where it is positive, and ``values`` where it is zero."""
    check_same_dtype("heaviside", input, values)
    return where(input == 0, values, (input > 0).to(input._dtype))


@export("clip", inplace=True)
@planned
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit each element to ``[min, max]``."""
    if min is None and max is None:
        raise RuntimeError("clamp: at least one of min and max must not be None")
    if isinstance(min, (int, float)) and isinstance(max, (int, float)) and input._dtype.is_floating_point:
        return _clamp(input, low=float(min), high=float(max))
    # Each bound's gradient depends on the other bound. Without one, two compiled passes are quicker than this.
    if isinstance(min, Tensor) and isinstance(max, Tensor) and (min.requires_grad or max.requires_grad):
        return _clamp_between(input, min, max)
    for op, bound in ((_at_least, min), (_at_most, max)):
        if isinstance(bound, int) and input._dtype._is_integer:  # a bound that does not fit must not wrap round
            limits = _dtypes.iinfo(input._dtype)
            if bound > limits.max if op is _at_least else bound < limits.min:
                raise RuntimeError(f"clamp: {bound} cannot be converted to {input._dtype} without overflow")
            bound = sorted((limits.min, bound, limits.max))[1]
        input = input if bound is None else op(input, bound)
    return input


@export(inplace=True)
@one_pass
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """Raise each element to at least ``min``."""
    return clamp(input, min=min)


@export(inplace=True)
@one_pass
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """Lower each element to at most ``max``."""
    return clamp(input, max=max)


def _over_squared_radius(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    squared = a * a + b * b
    return x / where(squared == 0, math.inf, squared)


_atan2 = _binary(
    "atan2",
    lambda grad, a, b: grad * _over_squared_radius(b, a, b),
    lambda grad, a, b: -grad * _over_squared_radius(a, a, b),
    floats=True,
)
_hypot = _binary(
    "hypot", lambda grad, a, result: grad * (a / result), lambda grad, b, result: grad * (b / result), floats=True
)
# sigmoid(a - b) equals exp(a) / (exp(a) + exp(b)), and stays finite for large inputs.
_logaddexp = _binary(
    "logaddexp", lambda grad, a, b: grad * (a - b).sigmoid(), lambda grad, a, b: grad * (b - a).sigmoid(), floats=True
)


@export("arctan2", inplace=True)
def atan2(input: Tensor, other: Tensor) -> Tensor:
    """Return the angle of the point ``(other, input)``."""
    return _atan2(input, other)


@export(inplace=True)
def hypot(input: Tensor, other: Tensor) -> Tensor:
    """Return ``sqrt(input ** 2 + other ** 2)`` without overflow."""
    return _hypot(input, other)


@export()
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """Return ``log(exp(input) + exp(other))`` without overflow."""
    return _logaddexp(input, other)


_logaddexp2 = Pointwise(elementwise.logaddexp2, kinds="f")
_logaddexp2.gradients(
    lambda grad, a, b: grad * ((a - b) * math.log(2)).sigmoid(),
    lambda grad, a, b: grad * ((b - a) * math.log(2)).sigmoid(),
)


@export()
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """Return ``log2(2 ** input + 2 ** other)`` without overflow."""
    return _logaddexp2(input, other)


_LEAST_FUSED = 1 << 14  # On fewer elements a formula is several NumPy calls, of which a known weight saves half.
_NEVER_READY = frozenset([*_dtypes.HALF_PRECISION, _dtypes.bool_])


def _rounded_once(op: Callable[..., Tensor], *operands: Operand, **options: Any) -> Tensor:
    """Run an op of several steps with all its operands promoted first, and half precision in float32."""
    dtype = _dispatch.result_type(*operands)
    _dispatch.check_kind(op.__name__, dtype, "uifc")
    wide = _dtypes.float32 if dtype in _dtypes.HALF_PRECISION else dtype
    return op(*(x.to(wide) if isinstance(x, Tensor) else x for x in operands), **options).to(dtype)


def _are_ready(a: Tensor, b: Tensor, c: Operand) -> bool:
    """Whether ``_rounded_once`` would change nothing."""
    dtype = a._dtype
    return b._dtype is dtype is getattr(c, "_dtype", dtype) and dtype not in _NEVER_READY


_addcmul = Pointwise(elementwise.addcmul, kinds="f")
_addcmul.gradients(
    lambda grad: grad,
    lambda grad, b, value: grad * b * value,
    lambda grad, a, value: grad * a * value,
    lambda grad, a, b: grad * a * b,
)
_addcdiv = Pointwise(elementwise.addcdiv, kinds="f")
_addcdiv.gradients(
    lambda grad: grad,
    lambda grad, b, value: grad / b * value,
    lambda grad, a, b, value: -grad * (value * a / b / b),
    lambda grad, a, b: grad * a / b,
)
_lerp = Pointwise(elementwise.lerp, kinds="f")
_lerp.gradients(
    lambda grad, weight: grad * (1 - weight),
    lambda grad, weight: grad * weight,
    lambda grad, start, end: grad * (end - start),
)


@export(inplace=True)
@planned
@one_pass
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """Return ``input + value * tensor1 * tensor2``."""
    if _are_dense_floats(input, tensor1, tensor2, value):
        return _addcmul(input, tensor1, tensor2, value)
    if not _are_ready(input, tensor1, tensor2):
        return _rounded_once(addcmul, input, tensor1, tensor2, value=value)
    return input + (value if input._dtype._differentiable else int(value.real)) * tensor1 * tensor2


@export(inplace=True)
@planned
@one_pass
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """Return ``input + value * tensor1 / tensor2``."""
    _dispatch.check_kind("addcdiv", _dispatch.result_type(tensor1, tensor2), "fc")
    if _are_dense_floats(input, tensor1, tensor2, value):
        return _addcdiv(input, tensor1, tensor2, value)
    if not _are_ready(input, tensor1, tensor2):
        return _rounded_once(addcdiv, input, tensor1, tensor2, value=value)
    return input + value * tensor1 / tensor2


@export(inplace=True)
@planned
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """Return ``input + weight * (end - input)``, exact at both ends."""
    _dispatch.check_kind("lerp", input._dtype, "fc")
    if _are_dense_floats(input, end, weight) and (isinstance(weight, Tensor) or input.numel() >= _LEAST_FUSED):
        return _lerp(input, end, weight)
    if not _are_ready(input, end, weight):
        return _rounded_once(lerp, input, end, weight)
    gap = end - input
    if isinstance(weight, Tensor):
        near_start = weight.abs() < 0.5
        return where(near_start, input, end) + where(near_start, weight, weight - 1) * gap
    return input + weight * gap if abs(weight) < 0.5 else end - gap * (1 - weight)


@function(out=False)
def result_type(tensor1: Operand, tensor2: Operand) -> DType:
    """Return the dtype of arithmetic on two operands."""
    return _dispatch.result_type(tensor1, tensor2)

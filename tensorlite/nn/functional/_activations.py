"""Activations. The common ones are primitives, and the others are written in tensor ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import _shapes
from ..._api import sigmoid, tanh, where
from ..._core.generator import Generator, follows_pytorch
from ..._core.overriding import overridable
from ..._core.tensor import Tensor
from ..._dispatch import check_kind
from ..._dispatch.publishing import checked, named
from ..._dispatch.shortcuts import planned
from ..._dtypes import DType, float64, iinfo
from ..._operations import _activations
from ..._operations import _layer_activations as primitives
from ..._operations._checks import is_readable
from ..._operations._common import in_float32
from ._shared import applied, composed

__all__ = [
    "celu", "celu_", "elu", "elu_", "gelu", "glu", "gumbel_softmax", "hardshrink", "hardsigmoid", "hardswish",
    "hardtanh", "hardtanh_", "leaky_relu", "leaky_relu_", "log_softmax", "logsigmoid", "mish", "prelu", "relu", "relu6",
    "relu_", "rrelu", "rrelu_", "scaled_tanh", "selu", "selu_", "sigmoid", "silu", "softmax", "softmin", "softplus",
    "softshrink", "softsign", "tanh", "tanhshrink", "threshold", "threshold_",
]  # fmt: skip

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805

scaled_tanh = checked(_activations.scaled_tanh)

_GELUS = {"none": primitives.GELU, "tanh": primitives.GELU_TANH}


@checked
@planned
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Return ``input`` times the normal distribution function at ``input``, or with ``"tanh"`` its approximation."""
    if approximate not in _GELUS:
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return _GELUS[approximate](input)


@checked
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return ``input * sigmoid(input)``."""
    return applied("silu", primitives.SILU, inplace, input)


@checked
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """Return ``input * hardsigmoid(input)``."""
    return applied("hardswish", primitives.HARDSWISH, inplace, input)


@checked
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return ``max(input, 0)``."""
    return applied("relu", _activations.relu, inplace, input)


@checked
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Scale the negative elements by ``negative_slope``."""
    return applied("leaky_relu", lambda x: primitives.LEAKY_RELU(x, slope=float(negative_slope)), inplace, input)


def _limited(x: Tensor, low: float, high: float) -> Tensor:
    if not x._dtype._is_integer:
        return primitives.HARDTANH(x, low=float(low), high=float(high))
    limits = iinfo(x._dtype)
    if not limits.min <= int(low) <= int(high) <= limits.max:
        raise RuntimeError(f"hardtanh: the limits {low} and {high} must fit in {x._dtype}")
    return primitives.HARDTANH(x, low=int(low), high=int(high))


@checked
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Limit each element to ``[min_val, max_val]``. Unlike ``clamp``, it has no gradient at the limits."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val must not be greater than max_val, got {min_val} and {max_val}")
    return applied("hardtanh", _limited, inplace, input, min_val, max_val)


@checked
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Limit each element to ``[0, 6]``."""
    return applied("relu6", _limited, inplace, input, 0, 6)


@checked
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """Return ``relu6(input + 3) / 6``."""
    return applied("hardsigmoid", primitives.HARDSIGMOID, inplace, input)


@checked
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return the positive elements, and ``alpha * (exp(input) - 1)`` for the others."""
    return applied("elu", lambda x: primitives.ELU(x, depth=float(alpha), rate=1.0), inplace, input)


@checked
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return the positive elements, and ``alpha * (exp(input / alpha) - 1)`` for the others."""
    if not alpha:
        raise RuntimeError("celu: alpha must not be zero")
    return applied("celu", lambda x: primitives.ELU(x, depth=float(alpha), rate=1 / float(alpha)), inplace, input)


@checked
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return the multiple of ``elu`` that keeps a mean of zero and a variance of one."""
    return applied(
        "selu", in_float32(lambda x: SELU_SCALE * primitives.ELU(x, depth=SELU_ALPHA, rate=1.0)), inplace, input
    )


@checked
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Return ``log(1 + exp(beta * input)) / beta``, or ``input`` itself where ``beta * input > threshold``."""
    return primitives.SOFTPLUS(input, beta=float(beta), threshold=float(threshold))


@checked
def logsigmoid(input: Tensor) -> Tensor:
    """Return ``log(sigmoid(input))``, without overflow."""
    return primitives.LOG_SIGMOID(input).contiguous()


@checked
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """Return ``input * tanh(softplus(input))``."""
    return applied("mish", primitives.MISH, inplace, input)


@checked
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Replace the elements that are at most ``threshold`` with ``value``."""

    def replace(x: Tensor) -> Tensor:
        return where(x <= x.new_full((), threshold), x.new_full((), value), x)

    return applied("threshold", replace, inplace, input)


@checked
@planned
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Scale the negative elements by ``weight``: one slope, or one for each channel (dimension 1)."""
    channels = input._shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels) or weight._dtype is not input._dtype:
        raise RuntimeError(f"prelu: needs 1 or {channels} slopes of {input._dtype}, got {weight._describe()}")
    check_kind("prelu", input._dtype, "f")
    slopes = weight.view(()) if weight.numel() == 1 else weight.view((-1,) + (1,) * (input.ndim - 2))
    return where(input > 0, input, input * slopes)


@checked
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Scale each negative element by a slope drawn from ``[lower, upper]`` in training, and by their mean otherwise."""
    if lower > upper:
        raise RuntimeError(f"rrelu: lower must not be greater than upper, got {lower} and {upper}")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    if follows_pytorch(generator, input.device) and is_readable(input):  # which draws only where a slope is used
        drawn = input.new_empty(int((input <= 0).sum()), dtype=float64).uniform_(lower, upper, generator=generator)
        slopes = input.new_ones(input._shape).masked_scatter(input <= 0, drawn.to(input._dtype))
    else:
        slopes = input.new_empty(input._shape).uniform_(lower, upper, generator=generator)
    return applied("rrelu", lambda x: where(x > 0, x, x * slopes).contiguous(), inplace, input)


@checked
@planned
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero the elements within ``lambd`` of zero."""
    check_kind("hardshrink", input._dtype, "f")
    return where(input.abs() <= lambd, 0, input)


@composed
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Move each element towards zero by ``lambd``, and no further than zero."""
    if not lambd >= 0:
        raise RuntimeError(f"softshrink: lambd must not be negative, got {lambd}")
    return hardshrink(input, lambd) - input.detach().sign() * (input.abs() > lambd) * lambd


@composed
def softsign(input: Tensor) -> Tensor:
    """Return ``input / (1 + abs(input))``."""
    return input / (input.abs() + 1)


@composed
def tanhshrink(input: Tensor) -> Tensor:
    """Return ``input - tanh(input)``."""
    return input - tanh(input)


@composed
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """Return the first half of ``dim`` times the sigmoid of the second."""
    if not input._shape or input._shape[_shapes.wrap_dim("glu", dim, input.ndim)] % 2:
        raise RuntimeError(f"glu: dimension {dim} must have an even size, got shape {input._shape}")
    check_kind("glu", input._dtype, "f")
    value, gate = input.chunk(2, dim)
    return value * sigmoid(gate)


def _usual_dim(input: Tensor, dim: int | None) -> int:
    return int(input.ndim not in (0, 1, 3)) if dim is None else dim


@checked
@planned
def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """Return ``exp(input)`` scaled to sum to one along ``dim``."""
    return _activations.softmax(input, _usual_dim(input, dim), dtype)


@checked
@planned
def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """Return ``softmax(-input)``."""
    return _activations.softmax(-input, _usual_dim(input, dim), dtype)


@checked
@planned
def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None) -> Tensor:
    """Return the logarithm of :func:`softmax`."""
    return _activations.log_softmax(input, _usual_dim(input, dim), dtype)


@composed
def gumbel_softmax(
    logits: Tensor,
    tau: float = 1,
    hard: bool = False,
    eps: float = 1e-10,
    dim: int = -1,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Sample a relaxed one-hot vector. With ``hard`` it is one-hot, and has the gradient of the relaxed one.

    On a GPU the noise comes from uniform samples, and ``eps`` is the least that one can be.
    """
    waits = logits.new_empty(logits._shape)
    if follows_pytorch(generator, logits.device):
        waits.exponential_(generator=generator)
    else:
        waits = -waits.uniform_(generator=generator).clamp(min=eps).log()
    soft = ((logits - waits.log()) / tau).softmax(dim)
    if not hard:
        return soft
    return soft.new_zeros(soft._shape).scatter_(dim, soft.argmax(dim, True), 1) + (soft - soft.detach())


def _in_place(function: Any) -> Callable[..., Tensor]:
    def update(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return function(input, *args, inplace=True, **kwargs)

    return overridable(named(f"{function.__name__}_", f"The in-place form of :func:`{function.__name__}`.", update))


celu_, elu_, hardtanh_, leaky_relu_ = map(_in_place, (celu, elu, hardtanh, leaky_relu))
relu_, rrelu_, selu_, threshold_ = map(_in_place, (relu, rrelu, selu, threshold))

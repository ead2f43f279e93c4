"""Initial values for parameters. Each function fills its tensor in place, unrecorded, and returns it."""

from __future__ import annotations

import math

from .._api import empty_like as _empty_like
from .._api import eye as _eye
from .._api import randperm as _randperm
from .._core.generator import Generator, follows_pytorch
from .._core.modes import no_grad
from .._core.tensor import Tensor
from .._dtypes import float32, promote_types

__all__ = [
    "calculate_gain", "constant", "constant_", "dirac", "dirac_", "eye", "eye_", "kaiming_normal", "kaiming_normal_",
    "kaiming_uniform", "kaiming_uniform_", "normal", "normal_", "ones_", "orthogonal", "orthogonal_", "sparse",
    "sparse_", "trunc_normal_", "uniform", "uniform_", "xavier_normal", "xavier_normal_", "xavier_uniform",
    "xavier_uniform_", "zeros_",
]  # fmt: skip

_LINEAR = ["linear", "sigmoid", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3))]
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor on the initial deviation that makes up for ``nonlinearity``."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: needs leaky_relu or one of {', '.join(_GAINS)}, got {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ValueError(f"init: fan in and fan out need at least 2 dimensions, got shape {tuple(tensor.shape)}")
    taps = tensor.shape[2:].numel()
    return tensor.shape[1] * taps, tensor.shape[0] * taps


@no_grad()
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Sample uniformly from ``[a, b)``."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Sample from a normal distribution."""
    return tensor.normal_(mean, std, generator=generator)


def _draw_between(out: Tensor, low: float, high: float, generator: Generator | None) -> Tensor:
    """One round of rejection sampling from the standard normal within limits. Returns which draws are rejected."""
    if low < 0 < high and high - low > 2:
        return (out.normal_(generator=generator) < low) | (out > high)
    peak = min(max(low, 0), high)
    reach = math.hypot(peak, 8)  # further out, the density is below e**-32 of its peak
    out.uniform_(max(low, -reach), min(high, reach), generator=generator)
    return out.new_empty(len(out)).uniform_(generator=generator) > ((peak - out) * (peak + out) / 2).exp()


def _redraw_whole(tensor: Tensor, mean: float, std: float, a: float, b: float, generator: Generator | None) -> Tensor:
    """PyTorch's rejection sampling. Each round draws for all elements, and those that still lack a sample take it."""
    mass = (math.erf((b - mean) / std / math.sqrt(2)) - math.erf((a - mean) / std / math.sqrt(2))) / 2
    peak = (min(max(a, mean), b) - mean) / std

    def draw(out: Tensor) -> Tensor:
        """Fill ``out``, and return which draws are rejected."""
        if mass > 0.3:
            return (out.normal_(mean, std, generator=generator) < out.new_tensor(a)) | (out > out.new_tensor(b))
        log_density = ((out.uniform_(a, b, generator=generator) - mean) / std).square() / -2 + peak**2 / 2
        return _empty_like(out).uniform_(generator=generator).log() > log_density

    missing = draw(tensor)
    while missing.any():
        rejected = draw(tried := _empty_like(tensor))
        tensor.copy_(tried.where(missing, tensor))
        missing &= rejected
    return tensor


@no_grad()
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Sample from a normal distribution cut off at ``a`` and ``b``."""
    if not (a < b and std > 0):
        raise ValueError(f"trunc_normal_: needs a < b and std > 0, got a={a}, b={b} and std={std}")
    if tensor.is_meta:
        return tensor
    low, high = (a - mean) / std, (b - mean) / std
    # In a long, thin tail, PyTorch's way accepts so few draws that it may never end.
    is_long_tail = max(low, -high) > 0.5 and (high - low) * max(low, -high) > 1000
    if follows_pytorch(generator, tensor.device) and not is_long_tail:
        return _redraw_whole(tensor, mean, std, a, b, generator)
    work = tensor.new_zeros(tensor.numel(), dtype=promote_types(tensor.dtype, float32))
    missing = _draw_between(work, low, high, generator).nonzero()[:, 0]
    while len(missing):
        rejected = _draw_between(tried := work.new_empty(len(missing)), low, high, generator)
        work[missing] = tried
        missing = missing[rejected]
    return tensor.copy_((work * std + mean).clamp(a, b).view(tensor.shape))


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Set every element to ``val``."""
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Set every element to zero."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Set every element to one."""
    return constant_(tensor, 1)


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Make a matrix the identity."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: needs a matrix, got shape {tuple(tensor.shape)}")
    return tensor.copy_(_eye(*tensor.shape, device=tensor.device))


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Sample uniformly, with variance ``gain**2 * 2 / (fan_in + fan_out)``."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Sample normally, with variance ``gain**2 * 2 / (fan_in + fan_out)``."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor)))
    if mode.lower() not in fans:
        raise ValueError(f"init: mode must be 'fan_in' or 'fan_out', got {mode!r}")
    return fans[mode.lower()]


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(_calculate_correct_fan(tensor, mode), 1))


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Sample uniformly, with variance ``gain**2 / fan``. ``a`` is the slope of a leaky ReLU."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Sample normally, with variance ``gain**2 / fan``. ``a`` is the slope of a leaky ReLU."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Sample a matrix with orthogonal rows or columns of length ``gain``. Later dimensions count as columns."""
    from ..linalg import qr

    if tensor.ndim < 2:
        raise ValueError(f"orthogonal_: needs at least 2 dimensions, got shape {tuple(tensor.shape)}")
    if not tensor.numel():
        return tensor
    rows, columns = tensor.flatten(1).shape
    dtype = promote_types(tensor.dtype, float32)
    is_drawn_wide = rows < columns and follows_pytorch(generator, tensor.device)
    shape = (rows, columns) if is_drawn_wide or rows >= columns else (columns, rows)
    drawn = tensor.new_empty(shape, dtype=dtype).normal_(generator=generator)
    q, r = qr(drawn.T if is_drawn_wide else drawn)
    q = q * r.diagonal().sgn() * gain  # without the signs, some directions would be likelier than others
    return tensor.copy_((q.T if rows < columns else q).reshape(tensor.shape))


@no_grad()
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> Tensor:
    """Sample a matrix normally, and zero the fraction ``sparsity`` of each column."""
    if tensor.ndim != 2:
        raise ValueError(f"sparse_: needs a matrix, got shape {tuple(tensor.shape)}")
    zeros = math.ceil(sparsity * len(tensor))
    if follows_pytorch(generator, tensor.device):
        for column in normal_(tensor, 0.0, std, generator).T:
            column[_randperm(len(tensor), generator=generator, device=tensor.device)[:zeros]] = 0
        return tensor
    ranks = tensor.new_empty(tensor.shape, dtype=float32).uniform_(generator=generator).argsort(0)
    return normal_(tensor, 0.0, std, generator).masked_fill_(ranks < zeros, 0)


@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Make the weight of a convolution pass on as many input channels as it can, unchanged."""
    if tensor.ndim not in (3, 4, 5) or len(tensor) % groups:
        raise ValueError(f"dirac_: needs 3 to 5 dimensions, the first in {groups} groups; got {tuple(tensor.shape)}")
    identity = _eye(len(tensor) // groups, tensor.shape[1], device=tensor.device)
    tensor.zero_()[(..., *(size // 2 for size in tensor.shape[2:]))].copy_(identity.repeat(groups, 1))
    return tensor


# Older names.
constant, dirac, eye, normal, orthogonal, sparse = constant_, dirac_, eye_, normal_, orthogonal_, sparse_
uniform, xavier_normal, xavier_uniform = uniform_, xavier_normal_, xavier_uniform_
kaiming_normal, kaiming_uniform = kaiming_normal_, kaiming_uniform_


# Libraries call these by PyTorch's private names.
_no_grad_uniform_, _no_grad_normal_, _no_grad_trunc_normal_ = uniform_, normal_, trunc_normal_
_no_grad_fill_, _no_grad_zero_ = constant_, zeros_

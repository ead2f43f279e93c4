"""Sampling."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from .. import _device, _dtypes, _shapes
from .._core import writes
from .._core.generator import Generator, next_key
from .._core.tensor import Tensor
from .._dispatch import Operand, Primitive, check_kind
from .._dtypes import DType
from .._shapes import Ints, Shape
from ..backends import _kernels
from ..backends._backend import Array, Backend
from ..backends._kernels import random as kernels
from ..backends._selection import for_data, for_device
from ._complex import complex
from ._creation import finest_float, like, made
from ._export import export, function, method, named, no_gradient, widened

Sampler = Callable[[str, Shape, DType, Any, Generator | None], Tensor]


def _draw(op: str, kernel: Callable[..., Any], device: Any, generator: Generator | None, *args: Any) -> Tensor:
    key = next_key(op, generator, for_device(device).device)
    return made(lambda backend: kernel(backend, *args, key), device, False)


def _uniform(op: str, shape: Shape, dtype: DType, device: Any, generator: Generator | None) -> Tensor:
    check_kind(op, dtype, "fc")
    if dtype.is_complex:
        return complex(*_uniform(op, (2, *shape), dtype.to_real(), device, generator))
    if dtype in _dtypes.HALF_PRECISION:  # rounding to nearest could give 1
        grid = 2 / _dtypes.finfo(dtype).eps
        return ((_uniform(op, shape, _dtypes.float32, device, generator) * grid).floor() / grid).to(dtype)
    return _draw(op, _kernels.uniform, device, generator, shape, dtype)


def _normal(op: str, shape: Shape, dtype: DType, device: Any, generator: Generator | None) -> Tensor:
    check_kind(op, dtype, "fc")
    if dtype.is_complex:
        return complex(*_normal(op, (2, *shape), dtype.to_real(), device, generator) * math.sqrt(0.5))
    return _draw(op, _kernels.normal, device, generator, shape, _dtypes.promote_types(dtype, _dtypes.float32)).to(dtype)


def _with_zero_gradient(sample: Tensor, *parameters: Tensor) -> Tensor:
    """As in PyTorch, a sample stays on the tape of its parameters, although no gradient reaches them."""
    for parameter in parameters:
        if parameter.requires_grad:
            sample = sample.where(sample.new_ones((), dtype=_dtypes.bool_), parameter.to(sample._dtype))
    return sample


def _family(name: str, what: str, sampler: Sampler) -> None:
    def sample(
        *sizes: Ints,
        size: Ints | None = None,
        generator: Generator | None = None,
        dtype: DType | None = None,
        device: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:
        if not sizes and size is None:
            raise TypeError(f"{name}: needs a size")
        shape = _shapes.as_shape(name, sizes if size is None else size)
        return sampler(name, shape, dtype or _dtypes.get_default_dtype(), device, generator).requires_grad_(
            requires_grad
        )

    def sample_like(
        input: Tensor,
        *,
        generator: Generator | None = None,
        dtype: DType | None = None,
        device: Any = None,
        requires_grad: bool = False,
        memory_format: _device.memory_format = _device.memory_format.preserve_format,
    ) -> Tensor:
        make = functools.partial(sample, generator=generator, dtype=dtype or input._dtype)
        return like(input, device, requires_grad, memory_format, make)

    function()(named(name, f"Return {what}.", sample))
    function(out=False)(named(f"{name}_like", f"Return {what}, like ``input`` in all else.", sample_like))


_family("rand", "uniform samples from [0, 1)", _uniform)
_family("randn", "samples from the standard normal distribution", _normal)


def _sample_for(op: str, sampler: Sampler, input: Tensor, generator: Generator | None) -> Tensor:
    return sampler(op, input._shape, input._dtype, for_data(input._backend), generator)


@method()
def uniform_(input: Tensor, start: float = 0.0, to: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with uniform samples from ``[start, to)``. As a keyword, ``start`` may also be spelled ``from``."""
    if not (start <= to and math.isfinite(to - start)):
        raise RuntimeError(f"uniform_: needs a finite range [from, to) with from <= to, got {start} and {to}")
    values = _sample_for("uniform_", _uniform, input, generator) * (to - start)
    if input._dtype.is_complex:
        return writes.write("uniform_", input, values + start * (1 + 1j))
    values = values + start
    return writes.write("uniform_", input, values.where(values < to, start))  # rounding can reach the end


@method()
def normal_(input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with samples from a normal distribution."""
    if not std >= 0:
        raise RuntimeError(f"normal_: std must not be negative, got {std}")
    return writes.write("normal_", input, _sample_for("normal_", _normal, input, generator) * std + mean)


@function()
def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Ints | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return normal samples: one for each mean and deviation in the given tensors, or ``size`` for two numbers."""
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    if (size is None) != bool(tensors):
        raise TypeError("normal: needs a size if mean and std are numbers, and otherwise none")
    if not ((std >= 0).all() if isinstance(std, Tensor) else std.real >= 0):
        raise RuntimeError("normal: std must not be negative")
    if tensors:
        size, dtype, device = (
            _shapes.broadcast("normal", *(x._shape for x in tensors)),
            tensors[0]._dtype,
            tensors[0].device,
        )
    noise = _normal("normal", _shapes.as_shape("normal", size), dtype or _dtypes.get_default_dtype(), device, generator)
    sample = (noise * std + mean).detach().to(noise._dtype)
    return _with_zero_gradient(sample.requires_grad_(requires_grad), *tensors)


@method()
def bernoulli_(input: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with ones with probability ``p``, and otherwise zeros."""
    if not (((p >= 0) & (p <= 1)).all() if isinstance(p, Tensor) else 0 <= p.real <= 1):
        raise RuntimeError("bernoulli: probabilities must be between 0 and 1")
    if isinstance(p, Tensor):
        _shapes.check_broadcasts_to("bernoulli_", "p", p._shape, input._shape)
    backend = for_data(input._backend)
    noise = _uniform("bernoulli", input._shape, finest_float(backend), backend, generator)
    return writes.write("bernoulli_", input, noise < p)


@export()
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    """Return ones and zeros, with the probabilities in ``input``, or with ``p`` everywhere."""
    if p is None:
        check_kind("bernoulli", input._dtype, "f")
    sample = bernoulli_(input.new_empty(input._shape), input if p is None else p, generator=generator)
    return _with_zero_gradient(sample, input)


def _exact_integers(dtype: DType) -> range:
    """The integers that ``dtype`` holds with no gaps."""
    if dtype._differentiable:
        most = round(2 / _dtypes.finfo(dtype).eps)
        return range(-most, most + 1)
    return _dtypes.integer_range(dtype)


def _integers(op: str, shape: Shape, low: int, high: int, dtype: DType, device: Any, generator: Any) -> Tensor:
    (low, high), exact = _shapes.as_ints(op, "the bounds", (low, high)), _exact_integers(dtype)
    if not exact.start <= low < high <= exact.stop:
        raise RuntimeError(f"{op}: needs low < high, both within what {dtype} holds exactly, got {low} and {high}")
    return _draw(op, _kernels.integers, device, generator, shape, low, high).to(dtype)


@function()
def randint(
    low: int = 0,
    high: Any = None,
    size: Ints | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return integers from ``[low, high)``. Call it as ``randint(high, size)`` or ``randint(low, high, size)``."""
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    if not isinstance(size, tuple | list):
        raise TypeError(f"randint: size must be a tuple of integers, got {size!r}")
    shape = _shapes.as_shape("randint", size)
    return _integers("randint", shape, low, high, dtype or _dtypes.int64, device, generator).requires_grad_(
        requires_grad
    )


@function(out=False)
def randint_like(
    input: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
    memory_format: _device.memory_format = _device.memory_format.preserve_format,
) -> Tensor:
    """Return integers from ``[low, high)``, like ``input`` in all else. One bound is the upper one."""
    make = functools.partial(randint, low, high, generator=generator, dtype=dtype or input._dtype)
    return like(input, device, requires_grad, memory_format, make)


@method()
def random_(input: Tensor, start: int | None = None, to: Any = ..., *, generator: Generator | None = None) -> Tensor:
    """Fill with integers from ``[start, to)``. One bound is the upper one, and None is the dtype's largest."""
    start, to = (0, start) if to is ... else (start, to)
    to = _exact_integers(input._dtype).stop if to is None else to
    values = _integers("random_", input._shape, start or 0, to, input._dtype, for_data(input._backend), generator)
    return writes.write("random_", input, values)


@function()
def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return the integers below ``n`` in a random order."""
    (n,), dtype = _shapes.as_shape("randperm", n), dtype or _dtypes.int64
    if n > _exact_integers(dtype).stop:
        raise RuntimeError(f"randperm: {dtype} cannot hold {n} different integers")
    return _draw("randperm", _kernels.permutation, device, generator, n).to(dtype).requires_grad_(requires_grad)


def variates(op: str, law: str, like: Tensor, generator: Generator | None, *parameters: Operand) -> Tensor:
    """Samples from one of NumPy's distributions, with the shape, dtype and device of ``like``."""
    arrays = tuple(widened(x.detach())._read() if isinstance(x, Tensor) else x for x in parameters)
    dtype = _dtypes.float32 if like._dtype in _dtypes.HALF_PRECISION else like._dtype
    return _draw(op, kernels.variates, for_data(like._backend), generator, law, arrays, like._shape, dtype).to(
        like._dtype
    )


def _check_positive(op: str, name: str, value: float) -> None:
    if not value > 0:
        raise RuntimeError(f"{op}: {name} must be positive, got {value}")


@method()
def exponential_(input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with samples from the exponential distribution of rate ``lambd``."""
    check_kind("exponential_", input._dtype, "f")
    _check_positive("exponential_", "lambd", lambd)
    return writes.write("exponential_", input, variates("exponential_", "exponential", input, generator, 1 / lambd))


@method()
def cauchy_(input: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with samples from a Cauchy distribution."""
    check_kind("cauchy_", input._dtype, "f")
    _check_positive("cauchy_", "sigma", sigma)
    values = variates("cauchy_", "standard_cauchy", widened(input.detach()), generator) * sigma + median
    return writes.write("cauchy_", input, values)


@method()
def log_normal_(input: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with samples whose logarithm is normal, with this mean and deviation."""
    check_kind("log_normal_", input._dtype, "f")
    _check_positive("log_normal_", "std", std)
    return writes.write("log_normal_", input, variates("log_normal_", "lognormal", input, generator, mean, std))


@method()
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials up to and including the first success."""
    check_kind("geometric_", input._dtype, "uif")
    if not 0 < p < 1:
        raise RuntimeError(f"geometric_: p must be strictly between 0 and 1, got {p}")
    return writes.write("geometric_", input, variates("geometric_", "geometric", input, generator, p))


@function(out=False)
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Return a Poisson sample for each rate in ``input``."""
    check_kind("poisson", input._dtype, "f")
    if not ((input >= 0) & (input < 9e18)).all():
        raise RuntimeError("poisson: rates must be non-negative, and below 9e18")
    return _with_zero_gradient(variates("poisson", "poisson", input, generator, input), input)


@function(out=False)
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """Return the number of successes in ``count`` trials of probability ``prob``."""
    check_kind("binomial", count._dtype, "f")
    if not ((count >= 0) & (count < 9e18) & (count == count.floor()) & (prob >= 0) & (prob <= 1)).all():
        raise RuntimeError("binomial: needs whole counts from 0 to 9e18, and probabilities between 0 and 1")
    like = count.expand(_shapes.broadcast("binomial", count._shape, prob._shape))
    return variates("binomial", "binomial", like, generator, count.long(), prob)


@export()
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Return ``num_samples`` indices for a vector of weights, or for each row of a matrix of them."""
    (count,) = _shapes.as_ints("multinomial", "num_samples", num_samples)
    check_kind("multinomial", input._dtype, "f")
    if input.ndim not in (1, 2) or not input._shape[-1]:
        raise RuntimeError(f"multinomial: needs a vector or a matrix with at least one category, got {input._shape}")
    _check_positive("multinomial", "num_samples", count)
    if count > input._shape[-1] and not replacement:
        raise RuntimeError(f"multinomial: cannot draw {count} of {input._shape[-1]} categories without replacement")
    weights = widened(input.detach()).reshape(-1, input._shape[-1])
    largest = weights.amax(1)
    if not ((weights.amin(1) >= 0) & (largest < math.inf)).all():
        raise RuntimeError("multinomial: probability tensor contains either `inf`, `nan` or element < 0")
    if not largest.all():
        raise RuntimeError("multinomial: invalid multinomial distribution (sum of probabilities <= 0)")
    backend = for_data(input._backend)
    found = _draw("multinomial", kernels.multinomial, backend, generator, weights._read(), count, replacement)
    return found if input.ndim == 2 else found[0].clone()


@Primitive.define("standard_gamma", kinds="f")
def _gamma(backend: Backend, concentration: Array, *, key: _kernels.Key, least: float) -> Array:
    dtype = backend._dtype_of[concentration.dtype]
    sample = kernels.variates(backend, "standard_gamma", (concentration,), concentration.shape, dtype, key)
    return backend.xp.maximum(sample, least)  # never zero, which is outside the support


_gamma_slope = Primitive(kernels.gamma_slope, kinds="f")
_gamma_slope.gradient(no_gradient("a gamma sample's gradient"))
_gamma.gradients(lambda grad, concentration, result: grad * _gamma_slope(concentration, result))


@function(out=False)
def _standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Return a gamma sample of rate 1 for each concentration in ``input``, with its reparameterised gradient."""
    check_kind("_standard_gamma", input._dtype, "f")
    if (input < 0).any():
        raise RuntimeError("_standard_gamma: concentrations must not be negative")
    key = next_key("_standard_gamma", generator, input.device)
    return _gamma(input, key=key, least=_dtypes.finfo(input._dtype).tiny)

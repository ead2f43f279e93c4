"""The ops that sample. They check their arguments, and leave the drawing to the generator's kind of stream."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, cast

from ... import _api, _device, _dtypes, _shapes
from ..._core import writes
from ..._core.generator import Generator, follows_pytorch, stream_for
from ..._core.modes import LOCAL
from ..._core.tensor import Tensor
from ..._dispatch import Operand, Primitive, check_kind, families
from ..._dispatch.listening import listeners
from ..._dispatch.publishing import DESTINATION, export, function, method, named
from ..._dispatch.shortcuts import not_planned, planned
from ..._dtypes import DType
from ..._shapes import Ints, Shape
from ...backends import _host, _kernels
from ...backends._backend import Array, Backend
from ...backends._kernels import random as kernels
from ...backends._kernels import rejection
from ...backends._selection import for_data, for_device
from ...backends._twister import Twister
from .._checks import require, surely
from .._common import no_gradient, widened
from .counted import Counted, each_its_own
from .twisted import Twisted, order_in_memory

Source = Twisted | Counted
_PRESERVE = _device.memory_format.preserve_format


def source_for(op: str, generator: Generator | None, backend: Backend) -> Source:
    """What one call draws from. Its ``key`` is the twister itself, or the counter's next key."""
    stream = stream_for(op, generator, backend.device)
    for listener in listeners() if LOCAL.state.modes else ():
        listener.stream = stream
    return Twisted(stream, backend) if isinstance(stream, Twister) else Counted(stream.next_key(), backend)


def _fill(op: str, input: Tensor, generator: Generator | None, draw: Callable[[Source, Shape], Tensor]) -> Tensor:
    source = source_for(op, generator, for_data(input._backend))
    values = source.in_order(order_in_memory(input), input._shape, lambda shape: draw(source, shape))
    return writes.write(op, input, values)


def _blank_for_out(shape: Shape, dtype: DType) -> Tensor | None:
    """A tensor to fill that is laid out like the call's ``out``, if that has gaps or another order."""
    out = DESTINATION.get()
    if out is None:
        return None
    not_planned()
    if out._shape != shape or out._is_sparse or out.is_contiguous() or min(out._strides()) <= 0:
        return None
    return out.new_empty_strided(shape, out._strides(), dtype=dtype)


def _blank_like(input: Tensor, dtype: DType | None, device: Any, memory_format: _device.memory_format) -> Tensor:
    """The layout decides which element gets which sample, so it comes first."""
    return _api.empty_like(input, dtype=dtype, device=device, memory_format=memory_format)


def _with_zero_gradient(sample: Tensor, *parameters: Tensor) -> Tensor:
    """As in PyTorch, a sample stays on the tape of its parameters, although no gradient reaches them."""
    for parameter in parameters:
        if parameter.requires_grad:
            sample = sample.where(sample.new_ones((), dtype=_dtypes.bool_), parameter.to(sample._dtype))
    return sample


def _family(name: str, what: str, law: str) -> None:
    @planned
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
        shape, dtype = _shapes.as_shape(name, sizes if size is None else size), dtype or _dtypes.get_default_dtype()
        check_kind(name, dtype, "fc")
        if (blank := _blank_for_out(shape, dtype)) is not None:
            return getattr(blank, f"{law}_")(generator=generator)
        values = getattr(source_for(name, generator, for_device(device)), law)(shape, dtype, 0, 1)
        return values.requires_grad_() if requires_grad else values

    @planned
    def sample_like(
        input: Tensor,
        *,
        generator: Generator | None = None,
        dtype: DType | None = None,
        device: Any = None,
        requires_grad: bool = False,
        memory_format: _device.memory_format = _PRESERVE,
    ) -> Tensor:
        if memory_format is _PRESERVE and device is None and input._description.is_row_major:  # this saves a copy
            place = for_data(input._backend)
            values = sample(input._shape, generator=generator, dtype=dtype or input._dtype, device=place)
        else:
            values = getattr(_blank_like(input, dtype, device, memory_format), f"{law}_")(generator=generator)
        return values.requires_grad_(requires_grad)

    function()(named(name, f"Return {what}.", sample))
    function(out=False)(named(f"{name}_like", f"Return {what}, like ``input`` in all else.", sample_like))


_family("rand", "uniform samples from [0, 1)", "uniform")
_family("randn", "samples from the standard normal distribution", "normal")


@method()
@planned
def uniform_(input: Tensor, start: float = 0.0, to: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with uniform samples from ``[start, to)``. As a keyword, ``start`` may also be spelled ``from``."""
    if not (start <= to and math.isfinite(to - start)):
        raise RuntimeError(f"uniform_: needs a finite range [from, to) with from <= to, got {start} and {to}")
    check_kind("uniform_", input._dtype, "fc")
    if max(-start, to, to - start) > _dtypes.finfo(input._dtype).max:
        raise RuntimeError(f"uniform_: the range from {start} to {to} does not fit in {input._dtype}")
    bounds = float(start), float(to)
    return _fill("uniform_", input, generator, lambda source, shape: source.uniform(shape, input._dtype, *bounds))


@method()
@planned
def normal_(input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with samples from a normal distribution."""
    if not std >= 0:
        raise RuntimeError(f"normal_: std must not be negative, got {std}")
    check_kind("normal_", input._dtype, "fc")
    parameters = input._dtype, float(mean), float(std), input.is_contiguous()
    return _fill("normal_", input, generator, lambda source, shape: source.normal(shape, *parameters))


@function()
@planned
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
    require(std >= 0 if isinstance(std, Tensor) else std.real >= 0, "normal: std must not be negative")
    if tensors:
        size, dtype, device = (
            _shapes.broadcast("normal", *(x._shape for x in tensors)),
            tensors[0]._dtype,
            tensors[0].device,
        )
    shape, dtype = _shapes.as_shape("normal", size), dtype or _dtypes.get_default_dtype()
    check_kind("normal", dtype, "fc")
    shift, scale = cast(tuple[float, float], (0, 1) if tensors else (mean, std))
    if (blank := _blank_for_out(shape, dtype)) is not None:
        sample = normal_(blank, shift, scale, generator=generator)
    else:
        sample = source_for("normal", generator, for_device(device)).normal(shape, dtype, float(shift), float(scale))
    if tensors:
        sample = (sample * std + mean).detach().to(dtype)
    return _with_zero_gradient(sample.requires_grad_(requires_grad), *tensors)


@method()
@planned
def bernoulli_(input: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with ones with probability ``p``, and otherwise zeros."""
    is_probability = (p >= 0) & (p <= 1) if isinstance(p, Tensor) else 0 <= p.real <= 1
    require(is_probability, "bernoulli: probabilities must be between 0 and 1")
    if not isinstance(p, Tensor):
        return _fill("bernoulli_", input, generator, lambda source, shape: source.coins(shape, p))
    _shapes.check_broadcasts_to("bernoulli_", "p", p._shape, input._shape)
    order = order_in_memory(input)
    chances = p.expand(input._shape).permute(order) if order and follows_pytorch(generator, input.device) else p
    return _fill("bernoulli_", input, generator, lambda source, shape: source.coins(shape, chances))


@export()
@planned
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None) -> Tensor:
    """Return ones and zeros, with the probabilities in ``input``, or with ``p`` everywhere."""
    if p is None:
        check_kind("bernoulli", input._dtype, "f")
    blank = _blank_for_out(input._shape, input._dtype)
    sample = bernoulli_(
        input.new_empty(input._shape) if blank is None else blank, input if p is None else p, generator=generator
    )
    return _with_zero_gradient(sample, input)


def _exact_integers(dtype: DType) -> range:
    """The integers that ``dtype`` holds with no gaps."""
    if dtype._differentiable:
        most = round(2 / _dtypes.finfo(dtype).eps)
        return range(-most, most + 1)
    return _dtypes.integer_range(dtype)


def _bounds(op: str, low: int, high: int, dtype: DType) -> tuple[int, int]:
    (low, high), exact = _shapes.as_ints(op, "the bounds", (low, high)), _exact_integers(dtype)
    if not exact.start <= low < high <= exact.stop:
        raise RuntimeError(f"{op}: needs low < high, both within what {dtype} holds exactly, got {low} and {high}")
    return low, high


@function()
@planned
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
    shape, dtype = _shapes.as_shape("randint", size), dtype or _dtypes.int64
    bounds = _bounds("randint", low, high, dtype)
    if (blank := _blank_for_out(shape, dtype)) is not None:
        return random_(blank, *bounds, generator=generator)
    values = source_for("randint", generator, for_device(device)).integers(shape, dtype, *bounds)
    return values.requires_grad_() if requires_grad else values


@function(out=False)
@planned
def randint_like(
    input: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
    memory_format: _device.memory_format = _PRESERVE,
) -> Tensor:
    """Return integers from ``[low, high)``, like ``input`` in all else. One bound is the upper one."""
    blank, bounds = _blank_like(input, dtype, device, memory_format), (0, low) if high is None else (low, high)
    return random_(blank, *bounds, generator=generator).requires_grad_(requires_grad)


@method()
def random_(input: Tensor, start: int | None = None, to: Any = ..., *, generator: Generator | None = None) -> Tensor:
    """Fill with integers from ``[start, to)``. One bound is the upper one, and None is the dtype's largest."""
    is_default = start is None and to is ...
    start, to = (0, start) if to is ... else (start, to)
    bounds = _bounds("random_", start or 0, _exact_integers(input._dtype).stop if to is None else to, input._dtype)
    parameters = input._dtype, *bounds, is_default
    return _fill("random_", input, generator, lambda source, shape: source.integers(shape, *parameters))


@function()
@planned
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
    order = source_for("randperm", generator, for_device(device)).permutation(n)
    return order.to(dtype).requires_grad_(requires_grad)


def _fill_with(law: str, input: Tensor, generator: Generator | None, *parameters: float) -> Tensor:
    given = tuple(map(float, parameters))
    return _fill(f"{law}_", input, generator, lambda source, shape: source.variates(shape, input._dtype, law, *given))


def _elementwise_samples(backend: Backend, law: str, like: Array, parameters: tuple[Array, ...], key: Any) -> Array:
    dtype = backend._dtype_of[like.dtype]
    if not isinstance(key, Twister):
        return kernels.variates(backend, law, parameters, like.shape, dtype, key)
    with key.lock:
        values = rejection.LAWS[law](backend, key, *[_kernels.to_host(backend, x) for x in parameters])
    return _kernels.from_host(backend, values.astype(_host.NATIVE_DTYPES[dtype]))


@Primitive.define(
    "variates_of",
    results=lambda like: like.shape,
    batching=each_its_own,
    kinds="f",
    tensors=("parameters",),
    heavy=True,
    draws=True,
)
def _variates_of(backend: Backend, like: Array, *, law: str, parameters: tuple[Array, ...], key: Any) -> Array:
    return _elementwise_samples(backend, law, like, parameters, key)


def variates_of(op: str, law: str, like: Tensor, generator: Generator | None, *parameters: Tensor) -> Tensor:
    """Samples like ``like``, where each element has parameters of its own. ``law`` is NumPy's name."""
    expanded = tuple(widened(x.detach()).expand(like._shape) for x in parameters)
    return _variates_of(like.detach(), law=law, parameters=expanded, key=source_for(op, generator, like._backend).key)


def _check_positive(op: str, name: str, value: float) -> None:
    if not value > 0:
        raise RuntimeError(f"{op}: {name} must be positive, got {value}")


@method()
@planned
def exponential_(input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with samples from the exponential distribution of rate ``lambd``."""
    check_kind("exponential_", input._dtype, "f")
    _check_positive("exponential_", "lambd", lambd)
    return _fill_with("exponential", input, generator, lambd)


@method()
def cauchy_(input: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with samples from a Cauchy distribution."""
    check_kind("cauchy_", input._dtype, "f")
    _check_positive("cauchy_", "sigma", sigma)
    return _fill_with("cauchy", input, generator, median, sigma)


@method()
def log_normal_(input: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with samples whose logarithm is normal, with this mean and deviation."""
    check_kind("log_normal_", input._dtype, "f")
    _check_positive("log_normal_", "std", std)
    return _fill_with("log_normal", input, generator, mean, std)


@method()
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials up to and including the first success."""
    check_kind("geometric_", input._dtype, "uif")
    if not 0 < p < 1:
        raise RuntimeError(f"geometric_: p must be strictly between 0 and 1, got {p}")
    return _fill_with("geometric", input, generator, p)


@function(out=False)
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Return a Poisson sample for each rate in ``input``."""
    check_kind("poisson", input._dtype, "f")
    require((input >= 0) & (input < 9e18), "poisson: rates must be non-negative, and below 9e18")
    return _with_zero_gradient(variates_of("poisson", "poisson", input, generator, input), input)


@function(out=False)
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """Return the number of successes in ``count`` trials of probability ``prob``."""
    check_kind("binomial", count._dtype, "f")
    require(
        (count == widened(count.detach()).floor().clamp(0, 9e18)) & (prob == prob.detach().clamp(0, 1)),
        "binomial: needs whole counts from 0 to 9e18, and probabilities between 0 and 1",
    )
    like = count.expand(_shapes.broadcast("binomial", count._shape, prob._shape))
    trials = count if follows_pytorch(generator, count.device) else count.long()  # NumPy's method needs integers
    return variates_of("binomial", "binomial", like, generator, trials, prob)


@export()
@planned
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
    weights = input.detach()
    largest = weights.amax(-1, True)
    is_valid = (weights.amin(-1, True) >= 0) & (largest < math.inf)
    require(is_valid, "multinomial: probability tensor contains either `inf`, `nan` or element < 0")
    require(largest != 0, "multinomial: invalid multinomial distribution (sum of probabilities <= 0)")
    source = source_for("multinomial", generator, for_data(input._backend))
    if isinstance(source, Twisted) and input._dtype is not _dtypes.float16 and not surely(largest < 1e20):
        weights = weights / largest.where(largest >= 1e20, 1)  # or their sums and quotients could overflow
    return source.multinomial(weights, count, replacement)


@Primitive.define(
    "standard_gamma",
    results=lambda concentration: concentration.shape,
    batching=each_its_own,
    kinds="f",
    heavy=True,
    draws=True,
)
def _gamma(backend: Backend, concentration: Array, *, key: Any, least: float) -> Array:
    sample = _elementwise_samples(backend, "standard_gamma", concentration, (concentration,), key)
    return backend.xp.maximum(sample, least)  # never zero, which is outside the support


_gamma_slope = Primitive(kernels.gamma_slope, results=lambda sample: sample.shape, batching=families.leading, kinds="f")
_gamma_slope.gradient(no_gradient("a gamma sample's gradient"))
_gamma.gradients(lambda grad, concentration, result: grad * _gamma_slope(concentration, result))


@function(out=False)
def _standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Return a gamma sample of rate 1 for each concentration in ``input``, with its reparameterised gradient."""
    check_kind("_standard_gamma", input._dtype, "f")
    require(~(input < 0), "_standard_gamma: concentrations must not be negative")
    key = source_for("_standard_gamma", generator, input._backend).key
    return _gamma(input, key=key, least=_dtypes.finfo(input._dtype).tiny)


@function(out=False)
def _sample_dirichlet(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Return a probability vector for each vector of concentrations."""
    check_kind("_sample_dirichlet", input._dtype, "f")
    parts, limits = _standard_gamma(input.double(), generator), _dtypes.finfo(input._dtype)
    return (parts / parts.sum(-1, True)).to(input._dtype).clamp(limits.tiny, 1 - limits.eps / 2)

"""Distributions of one real number, and the Dirichlet distribution that underlies Beta."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import _api as ops
from .. import special
from .._core.generator import follows_pytorch
from .._core.tensor import Tensor
from .._dispatch import Operand
from .._dtypes import finfo
from .._operations._random.samplers import variates_of
from . import constraints
from .distribution import Distribution, _alias
from .utils import _standard_normal, broadcast_all

EULER = 0.5772156649015329
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def open_uniform(shape: Sequence[int], like: Tensor) -> Tensor:
    """Uniform samples that are never 0 or 1, where quantiles are infinite."""
    return ops.rand(shape, dtype=like.dtype, device=like.device).clamp(min=finfo(like.dtype).eps / 4)


def log_beta(a: Tensor, b: Any) -> Tensor:
    a, b = broadcast_all(a, b)
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


class _LocationScale(Distribution):
    """``loc + scale * z``. A subclass describes the standard variable ``z``."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    mean = mode = _alias("loc")
    loc: Tensor
    scale: Tensor
    _entropy: Any
    _variance: Any
    _log_density: Any
    _cdf: Any
    _quantile: Any

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        self._init_from(validate_args, loc=loc, scale=scale)

    def _draw(self, shape: Sequence[int]) -> Tensor:
        raise NotImplementedError

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * self._variance

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self._draw(self._extended_shape(sample_shape)) * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_density((self._checked(value) - self.loc) / self.scale) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._cdf((self._checked(value) - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._quantile(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + self._entropy


class Normal(_LocationScale):
    """The Gaussian distribution, of mean ``loc`` and standard deviation ``scale``."""

    stddev = _alias("scale")
    _entropy, _variance = 0.5 + LOG_ROOT_TWO_PI, 1
    _log_density = staticmethod(lambda z: z.square() * -0.5 - LOG_ROOT_TWO_PI)
    _cdf = staticmethod(lambda z: (z * -math.sqrt(0.5)).erfc() / 2)
    _quantile = staticmethod(lambda p: special.ndtri(p))

    def _draw(self, shape: Sequence[int]) -> Tensor:
        return _standard_normal(shape, self.loc.dtype, self.loc.device)


class Laplace(_LocationScale):
    """Two exponential tails, back to back at ``loc``."""

    _entropy, _variance = 1 + math.log(2), 2
    _log_density = staticmethod(lambda z: -z.abs() - math.log(2))
    _cdf = staticmethod(lambda z: ops.where(z < 0, z.clamp(max=0).exp() / 2, 1 - (-z.clamp(min=0)).exp() / 2))
    _quantile = staticmethod(lambda p: ops.where(p < 0.5, (2 * p).log(), -(2 - 2 * p).log()))

    def _draw(self, shape: Sequence[int]) -> Tensor:
        signed = self.loc.new_empty(shape).uniform_(finfo(self.loc.dtype).eps - 1, 1)
        return -signed.sign() * (-signed.abs()).log1p()


class Cauchy(_LocationScale):
    """The ratio of two normal variables: half its mass is within ``scale`` of ``loc``, and it has no mean."""

    mean = property(lambda self: ops.full_like(self.loc, math.nan))
    variance = property(lambda self: ops.full_like(self.loc, math.inf))
    _entropy = math.log(4 * math.pi)
    _log_density = staticmethod(lambda z: -z.square().log1p() - math.log(math.pi))
    _cdf = staticmethod(lambda z: z.atan() / math.pi + 0.5)
    _quantile = staticmethod(lambda p: (math.pi * (p - 0.5)).tan())

    def _draw(self, shape: Sequence[int]) -> Tensor:
        return self.loc.new_empty(shape).cauchy_()


class Gumbel(_LocationScale):
    """The limiting distribution of a maximum, with its peak at ``loc``."""

    mean = property(lambda self: self.loc + self.scale * EULER)
    _entropy, _variance = 1 + EULER, math.pi**2 / 6
    _log_density = staticmethod(lambda z: -z - (-z).exp())
    _cdf = staticmethod(lambda z: (-(-z).exp()).exp())
    _quantile = staticmethod(lambda p: -(-p.log()).log())

    def _draw(self, shape: Sequence[int]) -> Tensor:
        return self._quantile(open_uniform(shape, self.loc) * (1 - finfo(self.loc.dtype).eps))


class StudentT(_LocationScale):
    """Student's t distribution with ``df`` degrees of freedom."""

    arg_constraints = {"df": constraints.positive, **_LocationScale.arg_constraints}
    mean = property(lambda self: self.loc.masked_fill(self.df <= 1, math.nan))
    cdf, icdf = Distribution.cdf, Distribution.icdf
    df: Tensor

    def __init__(
        self, df: Operand, loc: Operand = 0.0, scale: Operand = 1.0, validate_args: bool | None = None
    ) -> None:
        self._init_from(validate_args, df=df, loc=loc, scale=scale)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2).masked_fill(self.df <= 2, 1)
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    @property
    def _entropy(self) -> Tensor:
        half = self.df / 2
        return (half + 0.5) * ((half + 0.5).digamma() - half.digamma()) + self.df.log() / 2 + log_beta(half, 0.5)

    def _log_density(self, z: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * (z.square() / self.df).log1p() - self.df.log() / 2 - log_beta(self.df / 2, 0.5)

    def _draw(self, shape: Sequence[int]) -> Tensor:
        return _standard_normal(shape, self.df.dtype, self.df.device) * _mean_square(self.df, shape).rsqrt()


def _mean_square(df: Tensor, shape: Sequence[int]) -> Tensor:
    """Chi-squared samples over their degrees of freedom."""
    return ops._standard_gamma((df / 2).expand(shape)) / (df / 2)


class Uniform(Distribution):
    """An even density on ``[low, high)``."""

    has_rsample = True
    support = constraints.dependent_property(lambda self: constraints.interval(self.low, self.high))
    mean = property(lambda self: (self.low + self.high) / 2)
    mode = property(lambda self: self.high * math.nan)
    variance = property(lambda self: (self.high - self.low).square() / 12)
    low: Tensor
    high: Tensor

    def __init__(self, low: Operand, high: Operand, validate_args: bool | None = None) -> None:
        self._init_from(validate_args, low=low, high=high)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        sample = self.icdf(ops.rand(self._extended_shape(sample_shape), dtype=self.low.dtype, device=self.low.device))
        return sample.where(sample < self.high, self.low)  # rounding can reach high, whose density is zero

    def log_prob(self, value: Tensor) -> Tensor:
        inside = (self._checked(value) >= self.low) & (value < self.high)
        return inside.to(self.low.dtype).log() - self.entropy()

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class Exponential(Distribution):
    """The wait for the next of events that come at ``rate``."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    mean = stddev = property(lambda self: self.rate.reciprocal())
    mode = property(lambda self: ops.zeros_like(self.rate))
    variance = property(lambda self: self.mean.square())
    rate: Tensor

    def __init__(self, rate: Operand, validate_args: bool | None = None) -> None:
        self._init_from(validate_args, rate=rate)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rate.new_empty(self._extended_shape(sample_shape)).exponential_() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Gamma(Distribution):
    """A density proportional to ``x ** (concentration - 1) * exp(-rate * x)``."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    mean = property(lambda self: self.concentration / self.rate)
    mode = property(lambda self: ((self.concentration - 1) / self.rate).clamp(min=0))
    variance = property(lambda self: self.concentration / self.rate.square())
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Operand, rate: Operand, validate_args: bool | None = None) -> None:
        self._init_from(validate_args, concentration=concentration, rate=rate)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        sample = ops._standard_gamma(self.concentration.expand(self._extended_shape(sample_shape))) / self.rate
        return sample.clamp(min=finfo(sample.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        shape = self.concentration
        value = self._checked(self._from_number(float(value)) if type(value) in (int, float) else value)
        return shape.xlogy(self.rate) + (shape - 1).xlogy(value) - self.rate * value - shape.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return self.concentration.igamma(self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape - self.rate.log() + shape.lgamma() + (1 - shape) * shape.digamma()


class Chi2(Gamma):
    """The sum of the squares of ``df`` standard normal variables."""

    df = property(lambda self: self.concentration * 2)

    def __init__(self, df: Operand, validate_args: bool | None = None) -> None:
        super().__init__(0.5 * df, 0.5, validate_args)


class FisherSnedecor(Distribution):
    """The F distribution: a ratio of two variance estimates, with ``df1`` and ``df2`` degrees of freedom."""

    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive
    has_rsample = True
    mean = property(lambda self: self.df2 / (self.df2 - 2).masked_fill(self.df2 <= 2, math.nan))
    df1: Tensor
    df2: Tensor

    def __init__(self, df1: Operand, df2: Operand, validate_args: bool | None = None) -> None:
        self._init_from(validate_args, df1=df1, df2=df2)

    @property
    def mode(self) -> Tensor:
        return ((self.df1 - 2) / self.df1 * self.df2 / (self.df2 + 2)).masked_fill(self.df1 <= 2, math.nan)

    @property
    def variance(self) -> Tensor:
        spare = (self.df2 - 4).masked_fill(self.df2 <= 4, math.nan)
        return 2 * self.mean.square() * (self.df1 + self.df2 - 2) / (self.df1 * spare)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, limits = self._extended_shape(sample_shape), finfo(self.df1.dtype)
        return (_mean_square(self.df1, shape) / _mean_square(self.df2, shape)).clamp(limits.tiny, limits.max)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b, scaled = self.df1 / 2, self.df2 / 2, self._checked(value) * self.df1 / self.df2
        return a * scaled.log() - (a + b) * scaled.log1p() - value.log() - log_beta(a, b)


def _angles_around_zero(concentration: Tensor) -> Tensor:
    """The method of Best and Fisher (1979). As in PyTorch, each round draws for all, and a later success wins."""
    root = 1 + (1 + 4 * concentration.square()).sqrt()
    rho = (root - (2 * root).sqrt()) / (2 * concentration)
    r = ops.where(concentration < 1e-5, 1 / concentration + concentration, (1 + rho.square()) / (2 * rho))
    angles, missing = r * 0, r.isfinite()
    while missing.any():
        turn, level, side = ops.rand(3, *r.shape, dtype=r.dtype, device=r.device)
        cosine = (1 + r * (z := (math.pi * turn).cos())) / (r + z)
        c = concentration * (r - cosine)
        accepted = (c * (2 - c) > level) | ((c / level).log() + 1 >= c)
        angles, missing = ((side - 0.5).sign() * cosine.acos()).where(accepted, angles), missing & ~accepted
    return angles


class VonMises(Distribution):
    """Angles in radians around ``loc``, the more tightly the greater ``concentration``. The variance is circular."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    mean = mode = _alias("loc")
    variance = property(lambda self: 1 - special.i1e(self.concentration) / special.i0e(self.concentration))
    loc: Tensor
    concentration: Tensor

    def __init__(self, loc: Operand, concentration: Operand, validate_args: bool | None = None) -> None:
        self._init_from(validate_args, loc=loc, concentration=concentration)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        like = self.loc.expand(self._extended_shape(sample_shape))
        if not follows_pytorch(None, like.device):
            return variates_of("VonMises", "vonmises", like, None, self.loc, self.concentration)
        angles = _angles_around_zero(self.concentration.detach().double().expand(like.shape))
        return ((angles + self.loc.detach() + math.pi) % (2 * math.pi) - math.pi).to(like.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        fall = 2 * ((self._checked(value) - self.loc) / 2).sin().square()  # 1 - cos, without cancelling
        return -self.concentration * fall - (2 * math.pi * special.i0e(self.concentration)).log()


class Dirichlet(Distribution):
    """Probability vectors, with a density proportional to ``prod(x ** (concentration - 1))``."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True
    mean = property(lambda self: self.concentration / self.concentration.sum(-1, True))
    variance = property(lambda self: self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1))

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.ndim < 1:
            raise ValueError("Dirichlet: concentration needs at least one dimension")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        first = ops.arange(excess.shape[-1], device=excess.device) == 0  # where every corner is a peak
        excess = ops.where((self.concentration < 1).all(-1, True), first, excess)
        return excess / excess.sum(-1, True)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, limits = self.concentration.expand(self._extended_shape(sample_shape)), finfo(self.concentration.dtype)
        if follows_pytorch(None, shape.device):
            return ops._sample_dirichlet(shape)
        # Gamma(a) underflows for a small a, so its logarithm comes from Gamma(a + 1) * Uniform ** (1 / a).
        small = shape < 1
        logs = ops._standard_gamma(shape + small).log() + small * open_uniform(shape.shape, shape).log() / shape
        return logs.softmax(-1).clamp(limits.tiny, 1 - limits.eps / 2)

    def _log_normalizer(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(self._checked(value)).sum(-1) - self._log_normalizer()

    def entropy(self) -> Tensor:
        return self._log_normalizer() - ((self.concentration - 1) * self._mean_log()).sum(-1)


class Beta(Distribution):
    """A density on [0, 1] proportional to ``x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)``."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True
    mean = property(lambda self: self._dirichlet.mean[..., 0])
    mode = property(lambda self: self._dirichlet.mode[..., 0])
    variance = property(lambda self: self._dirichlet.variance[..., 0])
    concentration1: Tensor
    concentration0: Tensor

    def __init__(self, concentration1: Operand, concentration0: Operand, validate_args: bool | None = None) -> None:
        self._init_from(validate_args, concentration1=concentration1, concentration0=concentration0)
        self._dirichlet = Dirichlet(ops.stack([self.concentration1, self.concentration0], -1), False)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0].contiguous()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(ops.stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()

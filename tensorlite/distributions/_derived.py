"""Distributions that are another one's samples, transformed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import _api as ops
from .._core.tensor import Tensor
from .._dispatch import Operand
from ..nn.functional import logsigmoid
from . import constraints, transforms
from ._combined import TransformedDistribution
from ._continuous import EULER, Cauchy, Exponential, Gamma, Normal, Uniform, log_beta, open_uniform
from ._discrete import Choices, Trials
from .distribution import _alias
from .transforms import AffineTransform, ExpTransform, PowerTransform
from .utils import broadcast_all


class LogNormal(TransformedDistribution):
    """``exp`` of ``Normal(loc, scale)``."""

    arg_constraints = Normal.arg_constraints
    support = constraints.positive
    loc, scale = _alias("base_dist.loc"), _alias("base_dist.scale")
    mean = property(lambda self: (self.loc + self.scale.square() / 2).exp())
    mode = property(lambda self: (self.loc - self.scale.square()).exp())
    variance = property(lambda self: self.scale.square().expm1() * self.mean.square())

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class LogisticNormal(TransformedDistribution):
    """Probability vectors, one longer than ``loc``, from ``StickBreakingTransform`` of ``Normal(loc, scale)``."""

    arg_constraints = Normal.arg_constraints
    support = constraints.simplex
    loc, scale = _alias("base_dist.base_dist.loc"), _alias("base_dist.base_dist.scale")

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        base = Normal(loc, scale, validate_args)
        super().__init__(base.expand(base.batch_shape or (1,)), transforms.StickBreakingTransform(), validate_args)


class _Folded(TransformedDistribution):
    """The absolute value of a variable of ``_family`` that is centred on zero."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    scale = _alias("base_dist.scale")
    mode = property(lambda self: ops.zeros_like(self.scale))
    _family: Any

    def __init__(self, scale: Operand, validate_args: bool | None = None) -> None:
        super().__init__(self._family(0, scale, False), transforms.AbsTransform(), validate_args)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value)
        return (self.base_dist.log_prob(value) + math.log(2)).masked_fill(value < 0, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Folded):
    """The absolute value of ``Normal(0, scale)``."""

    mean = property(lambda self: self.scale * math.sqrt(2 / math.pi))
    variance = property(lambda self: self.scale.square() * (1 - 2 / math.pi))
    _family = Normal


class HalfCauchy(_Folded):
    """The absolute value of ``Cauchy(0, scale)``."""

    mean = variance = _alias("base_dist.variance")  # both are infinite
    _family = Cauchy


class InverseGamma(TransformedDistribution):
    """The reciprocal of ``Gamma(concentration, rate)``."""

    arg_constraints = Gamma.arg_constraints
    support = constraints.positive
    concentration, rate = _alias("base_dist.concentration"), _alias("base_dist.rate")
    mean = property(lambda self: (self.rate / (self.concentration - 1)).where(self.concentration > 1, math.inf))
    mode = property(lambda self: self.rate / (self.concentration + 1))

    def __init__(self, concentration: Operand, rate: Operand, validate_args: bool | None = None) -> None:
        base = Gamma(concentration, rate, validate_args)
        super().__init__(base, PowerTransform(base.rate.new_full((), -1)), validate_args)

    @property
    def variance(self) -> Tensor:
        shape = self.concentration
        return ((self.rate / (shape - 1)).square() / (shape - 2)).where(shape > 2, math.inf)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - 2 * (self.concentration.digamma() - self.rate.log())


class Pareto(TransformedDistribution):
    """A power law above ``scale``: the chance of exceeding ``x`` is ``(scale / x) ** alpha``."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}
    support = constraints.dependent_property(lambda self: constraints.greater_than_eq(self.scale))
    mean = property(lambda self: self.scale / (1 - 1 / self.alpha.clamp(min=1)))
    mode = _alias("scale")

    def __init__(self, scale: Operand, alpha: Operand, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        steps = [ExpTransform(), AffineTransform(0, self.scale)]
        super().__init__(Exponential(self.alpha, validate_args), steps, validate_args)

    @property
    def variance(self) -> Tensor:
        alpha = self.alpha.clamp(min=2)
        return (self.scale / (alpha - 1)).square() * alpha / (alpha - 2)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha


class Weibull(TransformedDistribution):
    """Lifetimes: the chance of exceeding ``x`` is ``exp(-(x / scale) ** concentration)``."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    mean = property(lambda self: self._moment(1))
    mode = property(lambda self: self.scale * (1 - 1 / self.concentration) ** (1 / self.concentration))
    variance = property(lambda self: self._moment(2) - self._moment(1).square())

    def __init__(self, scale: Operand, concentration: Operand, validate_args: bool | None = None) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        steps = [PowerTransform(1 / self.concentration), AffineTransform(0, self.scale)]
        super().__init__(Exponential(ops.ones_like(self.scale), validate_args), steps, validate_args)

    def _moment(self, n: int) -> Tensor:
        return self.scale**n * (1 + n / self.concentration).lgamma().exp()

    def entropy(self) -> Tensor:
        return EULER * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1


class Kumaraswamy(TransformedDistribution):
    """Like ``Beta``, but with the simple CDF ``1 - (1 - x ** concentration1) ** concentration0``."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    mean = property(lambda self: self._moment(1))
    variance = property(lambda self: self._moment(2) - self._moment(1).square())

    def __init__(self, concentration1: Operand, concentration0: Operand, validate_args: bool | None = None) -> None:
        a, b = self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        steps = [PowerTransform(1 / b), AffineTransform(1.0, -1.0), PowerTransform(1 / a)]
        super().__init__(Uniform(ops.zeros_like(a), ops.ones_like(a), validate_args), steps, validate_args)

    def _moment(self, n: int) -> Tensor:
        return self.concentration0 * log_beta(1 + n / self.concentration1, self.concentration0).exp()

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (((a - 1) / (a * b - 1)) ** (1 / a)).masked_fill((a < 1) | (b < 1), math.nan)

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + EULER) - (a * b).log()


class LogitRelaxedBernoulli(Trials):
    """The logit of ``RelaxedBernoulli``."""

    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Operand,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = temperature if isinstance(temperature, Tensor) else self._param.new_tensor(temperature)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return (self.logits + open_uniform(self._extended_shape(sample_shape), self._param).logit()) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise = self._checked(value) * self.temperature - self.logits
        return self.temperature.log() + logsigmoid(noise) + logsigmoid(-noise)


class ExpRelaxedCategorical(Choices):
    """The logarithm of ``RelaxedOneHotCategorical``."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Operand,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = temperature if isinstance(temperature, Tensor) else self._param.new_tensor(temperature)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        gumbels = -(-open_uniform(self._extended_shape(sample_shape), self._param).log()).log()
        return ((self.logits + gumbels) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        scores, count = self.logits - self._checked(value) * self.temperature, self._num_events
        return scores.log_softmax(-1).sum(-1) + math.lgamma(count) + (count - 1) * self.temperature.log()


class _Relaxed(TransformedDistribution):
    temperature, probs, logits = _alias("base_dist.temperature"), _alias("base_dist.probs"), _alias("base_dist.logits")
    _base: Any
    _transform: Any

    def __init__(
        self, temperature: Operand, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(self._base(temperature, probs, logits, validate_args), self._transform(), validate_args)


class RelaxedBernoulli(_Relaxed):
    """Differentiable samples in (0, 1), which approach those of ``Bernoulli`` as ``temperature`` falls."""

    arg_constraints = Trials.arg_constraints
    support = constraints.unit_interval
    _base, _transform = LogitRelaxedBernoulli, transforms.SigmoidTransform


class RelaxedOneHotCategorical(_Relaxed):
    """Gumbel-softmax samples, which approach those of ``OneHotCategorical`` as ``temperature`` falls."""

    arg_constraints = Choices.arg_constraints
    support = constraints.simplex
    _base, _transform = ExpRelaxedCategorical, ExpTransform

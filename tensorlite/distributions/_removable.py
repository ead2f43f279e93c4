"""Families whose formulas are 0 / 0 at one value of a parameter, so that a series takes over near it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import _api as ops
from .._core.tensor import Tensor
from .._dispatch import Operand
from . import constraints
from ._discrete import Trials
from .distribution import Distribution, _alias
from .exp_family import ExponentialFamily

Formula = Callable[[Tensor], Tensor]


def _with_series(x: Tensor, radius: float, series: Formula, exact: Formula) -> Tensor:
    """Each form sees only values that suit it, so that neither spoils the gradient of the other."""
    is_near = x.abs() < radius
    return ops.where(is_near, series(x.where(is_near, 0)), exact(x.where(~is_near, radius)))


def _log1p_ratio(x: Tensor) -> Tensor:
    return _with_series(x, 1e-4, lambda x: 1 - x / 2 + x * x / 3, lambda x: x.log1p() / x)


def _expm1_ratio(x: Tensor) -> Tensor:
    return _with_series(x, 1e-4, lambda x: 1 + x / 2 + x * x / 6, lambda x: x.expm1() / x)


def _uniform(distribution: Distribution, sample_shape: Sequence[int], like: Tensor) -> Tensor:
    return ops.rand(distribution._extended_shape(sample_shape), dtype=like.dtype, device=like.device)


class ContinuousBernoulli(Trials, ExponentialFamily):
    """A density on [0, 1] proportional to ``exp(logits * x)``. ``lims`` is only a hint: the series is chosen here."""

    support = constraints.unit_interval
    has_rsample = True
    _mean_carrier_measure = 0
    _natural_params = property(lambda self: (self.logits,))

    def __init__(
        self,
        probs: Operand | None = None,
        logits: Operand | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        self._init_trials(probs, logits, validate_args)

    def _log_normalizer(self, logits: Tensor) -> Tensor:
        return _with_series(
            logits,
            0.05,
            lambda t: t / 2 + t**2 / 24 - t**4 / 2880,
            lambda t: t.relu() + _expm1_ratio(-t.abs()).log(),
        )

    @property
    def mean(self) -> Tensor:
        return 0.5 + _with_series(
            self.logits, 0.1, lambda t: t / 12 - t**3 / 720 + t**5 / 30240, lambda t: 0.5 / (t / 2).tanh() - 1 / t
        )

    @property
    def variance(self) -> Tensor:
        return _with_series(
            self.logits,
            0.1,
            lambda t: 1 / 12 - t**2 / 240 + t**4 / 6048,
            lambda t: t**-2 - (-t.abs()).exp() / (-t.abs()).expm1() ** 2,
        )

    def entropy(self) -> Tensor:
        return self._log_normalizer(self.logits) - self.logits * self.mean

    def log_prob(self, value: Tensor) -> Tensor:
        return self.logits * self._checked(value) - self._log_normalizer(self.logits)

    def _mirrored(self, falling: Callable[[Tensor, Tensor], Tensor], value: Tensor) -> Tensor:
        """``falling(logits, value)`` cannot overflow for a falling density, and a rising one is its mirror image."""
        rises = self.logits > 0
        result = falling(ops.where(rises, -self.logits, self.logits), ops.where(rises, 1 - value, value))
        return ops.where(rises, 1 - result, result)

    def cdf(self, value: Tensor) -> Tensor:
        return self._mirrored(lambda t, x: x * _expm1_ratio(t * x) / _expm1_ratio(t), self._checked(value).clamp(0, 1))

    def icdf(self, value: Tensor) -> Tensor:
        return self._mirrored(lambda t, u: u * _expm1_ratio(t) * _log1p_ratio(u * t.expm1()), value).clamp(0, 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(_uniform(self, sample_shape, self.logits))


class GeneralizedPareto(Distribution):
    """Excesses over ``loc``. The tail is exponential for a ``concentration`` of 0, heavy above, and bounded below."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive, "concentration": constraints.real}
    has_rsample = True
    mode = _alias("loc")
    loc: Tensor
    scale: Tensor
    concentration: Tensor

    def __init__(self, loc: Operand, scale: Operand, concentration: Operand, validate_args: bool | None = None) -> None:
        self._init_from(validate_args, loc=loc, scale=scale, concentration=concentration)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:
        end = ops.where(self.concentration < 0, self.loc - self.scale / self.concentration, math.inf)
        return constraints.interval(self.loc, end)

    def _below(self, limit: float, moment: Formula) -> Tensor:
        exists = self.concentration < limit
        return moment(self.concentration.where(exists, 0)).where(exists, math.nan)

    @property
    def mean(self) -> Tensor:
        return self._below(1, lambda c: self.loc + self.scale / (1 - c))

    @property
    def variance(self) -> Tensor:
        return self._below(0.5, lambda c: (self.scale / (1 - c)) ** 2 / (1 - 2 * c))

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1

    def log_survival_function(self, value: Tensor) -> Tensor:
        """Return the logarithm of the probability of a sample greater than ``value``."""
        excess = (self._checked(value) - self.loc) / self.scale
        return -excess * _log1p_ratio(self.concentration * excess)

    def log_prob(self, value: Tensor) -> Tensor:
        return (1 + self.concentration) * self.log_survival_function(value) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return -self.log_survival_function(value).expm1()

    def log_cdf(self, value: Tensor) -> Tensor:
        """Return the logarithm of ``cdf``."""
        return self.cdf(value).log()

    def icdf(self, value: Tensor) -> Tensor:
        exponential = -(-value).log1p()
        return self.loc + self.scale * exponential * _expm1_ratio(self.concentration * exponential)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(_uniform(self, sample_shape, self.loc))

"""Distributions of counts and categories."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import _api as ops
from .._core.generator import follows_pytorch
from .._core.tensor import Tensor
from .._dispatch import Operand
from .._dtypes import finfo, promote_types
from ..nn.functional import logsigmoid, one_hot
from . import constraints
from .distribution import Distribution, _alias
from .utils import lazy_property, logits_to_probs, probs_to_logits


def _as_counts(value: Tensor, param: Tensor) -> Tensor:
    """``value`` in a dtype that loses neither its precision nor the parameter's."""
    return value.to(promote_types(value.dtype, param.dtype))


class _Weighted(Distribution):
    """Given by ``probs`` or by ``logits``. The other is derived when it is first read."""

    _is_binary: bool
    param_shape = _alias("_param.shape")

    def _choose(self, probs: Any, logits: Any) -> tuple[str, Any]:
        if (probs is None) == (logits is None):
            raise ValueError(f"{type(self).__name__}: either `probs` or `logits` must be specified, but not both")
        self._is_logits = probs is None
        return ("logits", logits) if probs is None else ("probs", probs)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, self._is_binary)

    @lazy_property
    def _param(self) -> Tensor:
        return self.logits if self._is_logits else self.probs


class Trials(_Weighted):
    """Made of trials that succeed with probability ``probs``, or with log-odds ``logits``."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    _is_binary = True

    def __init__(
        self, probs: Operand | None = None, logits: Operand | None = None, validate_args: bool | None = None
    ) -> None:
        self._init_trials(probs, logits, validate_args)

    def _init_trials(self, probs: Any, logits: Any, validate_args: bool | None, **others: Operand) -> None:
        name, value = self._choose(probs, logits)
        self._init_from(validate_args, **{name: value}, **others)

    def _log_outcomes(self, successes: Tensor, failures: Operand) -> Tensor:
        """The log-probability of one sequence of trials. An impossible outcome that never came adds nothing."""
        least = finfo(self.logits.dtype).min
        of_success, of_failure = (logsigmoid(x) for x in (self.logits, -self.logits))
        return successes * of_success.clamp(min=least) + failures * of_failure.clamp(min=least)


class Bernoulli(Trials):
    """One with probability ``probs``, and otherwise zero."""

    support = constraints.boolean
    has_enumerate_support = True
    mean = _alias("probs")
    mode = property(lambda self: (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, math.nan))
    variance = property(lambda self: self.probs * (1 - self.probs))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        ones = _as_counts(value := self._checked(value), self._param)
        result = self._log_outcomes(ones, 1 - ones)
        return (
            result.to(value.dtype) if value.is_floating_point() else result
        )  # as in PyTorch, the value's dtype decides

    def entropy(self) -> Tensor:
        return -self._log_outcomes(self.probs, 1 - self.probs)

    def _all_values(self) -> Tensor:
        return self._param.new_tensor([0, 1])


class Geometric(Trials):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer
    mean = property(lambda self: 1 / self.probs - 1)
    mode = property(lambda self: ops.zeros_like(self.probs))
    variance = property(lambda self: self.mean / self.probs)

    def __init__(
        self, probs: Operand | None = None, logits: Operand | None = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if self._validate_args and probs is not None:
            self._require("parameter probs", self.probs, "to satisfy the constraint", constraints.positive)

    def _log_failure(self) -> Tensor:
        return logsigmoid(-self.logits) if self._is_logits else (-self.probs).log1p()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        waits = self._param.new_empty(self._extended_shape(sample_shape))
        if follows_pytorch(None, waits.device):
            waits = -waits.uniform_(finfo(waits.dtype).tiny, 1).log()
        else:
            waits.exponential_()
        return (waits / -self._log_failure().detach()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value)
        if self._is_logits:
            return self._log_outcomes(value.new_ones(()), value)
        return value * (-self.probs.where((self.probs < 1) | (value != 0), 0)).log1p() + self.probs.log()

    def entropy(self) -> Tensor:
        return -self._log_outcomes(self.probs, 1 - self.probs) / self.probs


class Binomial(Trials):
    """The number of successes in ``total_count`` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **Trials.arg_constraints}
    support = constraints.dependent_property(
        lambda self: constraints.integer_interval(0, self.total_count), is_discrete=True
    )
    has_enumerate_support = True
    mean = property(lambda self: self.total_count * self.probs)
    mode = property(lambda self: ((self.total_count + 1) * self.probs).floor().clamp(max=self.total_count))
    variance = property(lambda self: self.mean * (1 - self.probs))
    total_count: Tensor

    def __init__(
        self,
        total_count: Operand = 1,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._init_trials(probs, logits, validate_args, total_count=total_count)
        self.total_count = self.total_count.to(self._param.dtype)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ops.binomial(self.total_count.expand(self._extended_shape(sample_shape)), self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        value = _as_counts(self._checked(value), self._param)
        failures = self.total_count - value
        orders = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return orders + self._log_outcomes(value, failures)

    def entropy(self) -> Tensor:
        log_prob = self.log_prob(self.enumerate_support(False))
        return -(log_prob.exp() * log_prob).sum(0)

    def _all_values(self) -> Tensor:
        if (count := int(self.total_count.max())) != self.total_count.min():
            raise NotImplementedError(
                "Binomial: entropy and enumerate_support need one total_count for the whole batch"
            )
        return ops.arange(count + 1, dtype=self._param.dtype, device=self._param.device)


class NegativeBinomial(Trials):
    """The number of successes before ``total_count`` failures."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    mean = property(lambda self: self.total_count * self.logits.exp())
    mode = property(lambda self: ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0))
    variance = property(lambda self: self.mean / (-self.logits).sigmoid())
    total_count: Tensor

    def __init__(
        self,
        total_count: Operand,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._init_trials(probs, logits, validate_args, total_count=total_count)
        self.total_count = self.total_count.to(self._param.dtype)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rates = ops._standard_gamma(self.total_count.expand(self._extended_shape(sample_shape))) * self.logits.exp()
        return ops.poisson(rates.detach())

    def log_prob(self, value: Tensor) -> Tensor:
        value = _as_counts(self._checked(value), self._param)
        trials = self.total_count + value
        orders = trials.lgamma() - (value + 1).lgamma() - self.total_count.lgamma()
        return orders.masked_fill(trials == 0, 0) + self._log_outcomes(value, self.total_count)


class Poisson(Distribution):
    """The number of independent events in a span where ``rate`` of them are expected."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    mean = variance = _alias("rate")
    mode = property(lambda self: self.rate.floor())
    rate: Tensor

    def __init__(self, rate: Operand, validate_args: bool | None = None) -> None:
        self._init_from(validate_args, rate=rate)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ops.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        value = _as_counts(self._checked(value), self.rate)
        return value.xlogy(self.rate) - self.rate - (value + 1).lgamma()


class Choices(_Weighted):
    """Made of choices among the categories in the last dimension of ``probs`` or ``logits``, which get normalised."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _is_binary = False
    _has_vector_events = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        name, weights = self._choose(probs, logits)
        if weights.ndim < 1:
            raise ValueError(f"{type(self).__name__}: `{name}` needs at least one dimension")
        if probs is None:
            vars(self)[name] = (weights if weights.is_floating_point() else weights * 1.0).log_softmax(-1)
        else:
            vars(self)[name] = weights / weights.sum(-1, True)
        self._num_events = weights.shape[-1]
        super().__init__(weights.shape[:-1], weights.shape[-1:] if self._has_vector_events else (), validate_args)

    def _choices(self, sample_shape: Sequence[int]) -> Tensor:
        count, rows = math.prod(sample_shape), self.probs.detach().reshape(-1, self._num_events)
        chosen = rows.multinomial(count or 1, True)[:, :count]
        return chosen.T.reshape((*sample_shape, *self._batch_shape)).contiguous()

    def _log_choice(self, index: Tensor) -> Tensor:
        shape = ops.broadcast_shapes(index.shape, self._batch_shape)
        return self.logits.expand(*shape, -1).gather(-1, index.long().expand(shape).unsqueeze(-1)).squeeze(-1)

    def _choice_entropy(self) -> Tensor:
        return -(self.logits.clamp(min=finfo(self.logits.dtype).min) * self.probs).sum(-1)


class Categorical(Choices):
    """The index of one category, chosen with the weights ``probs`` or ``exp(logits)``."""

    support = constraints.dependent_property(
        lambda self: constraints.integer_interval(0, self._num_events - 1), is_discrete=True
    )
    has_enumerate_support = True
    mean = variance = property(lambda self: self._param.new_full(self._batch_shape, math.nan))
    mode = property(lambda self: self.probs.argmax(-1))
    _has_vector_events = False

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._choices(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_choice(self._checked(value))

    def entropy(self) -> Tensor:
        return self._choice_entropy()

    def _all_values(self) -> Tensor:
        return ops.arange(self._num_events, device=self._param.device)


class OneHotCategorical(Choices):
    """``Categorical``, with each sample as a vector that is one at the chosen index."""

    support = constraints.one_hot
    has_enumerate_support = True
    mean = _alias("probs")
    mode = property(lambda self: one_hot(self.probs.argmax(-1), self._num_events).to(self.probs.dtype))
    variance = property(lambda self: self.probs * (1 - self.probs))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return one_hot(self._choices(sample_shape), self._num_events).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_choice(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._choice_entropy()

    def _all_values(self) -> Tensor:
        return ops.eye(self._num_events, dtype=self._param.dtype, device=self._param.device)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """``OneHotCategorical``, whose ``rsample`` hands its gradient to ``probs`` unchanged."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(Choices):
    """How often each category comes up in ``total_count`` choices."""

    support = constraints.dependent_property(
        lambda self: constraints.multinomial(self.total_count), is_discrete=True, event_dim=1
    )
    mean = property(lambda self: self.total_count * self.probs)
    variance = property(lambda self: self.mean * (1 - self.probs))

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(f"Multinomial: total_count must be one int, got {type(total_count).__name__}")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        chosen = self._choices((self.total_count, *sample_shape)).movedim(0, -1)
        counts = chosen.new_zeros(self._extended_shape(sample_shape)).scatter_add_(-1, chosen, ops.ones_like(chosen))
        return counts.to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        value = _as_counts(self._checked(value), self._param)
        logits = self.logits.where((value != 0) | (self.logits > -math.inf), 0)
        return (value.sum(-1) + 1).lgamma() + (value * logits - (value + 1).lgamma()).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        repeats = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * self._choice_entropy() - math.lgamma(self.total_count + 1) + repeats

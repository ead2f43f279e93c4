"""Distributions that are built out of any others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from .. import _api as ops
from .._core.modes import no_grad
from .._core.tensor import Tensor
from . import constraints
from ._discrete import Categorical
from .distribution import Distribution, _alias
from .transforms import ComposeTransform, Transform, _with_event_dim
from .utils import _sum_rightmost


class Independent(Distribution):
    """``base_distribution``, with its last ``reinterpreted_batch_ndims`` batch dimensions counted as one event."""

    arg_constraints = {}
    support = constraints.dependent_property(
        lambda self: _with_event_dim(self.base_dist.support, len(self.event_shape))
    )
    has_rsample = _alias("base_dist.has_rsample")
    has_enumerate_support = property(
        lambda self: self.base_dist.has_enumerate_support and not self.reinterpreted_batch_ndims
    )
    mean, mode, variance = _alias("base_dist.mean"), _alias("base_dist.mode"), _alias("base_dist.variance")

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        batch = base_distribution.batch_shape
        if not 0 <= reinterpreted_batch_ndims <= len(batch):
            raise ValueError(f"Independent: cannot take {reinterpreted_batch_ndims} dimensions of batch shape {batch}")
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        kept = len(batch) - reinterpreted_batch_ndims
        super().__init__(batch[:kept], batch[kept:] + base_distribution.event_shape, validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise NotImplementedError("Independent: enumerating every combination of values is not implemented")
        return self.base_dist.enumerate_support(expand)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"


class TransformedDistribution(Distribution):
    """The samples of ``base_distribution``, put through ``transforms`` in order."""

    arg_constraints = {}
    has_rsample = _alias("base_dist.has_rsample")

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = list(transforms) if isinstance(transforms, Sequence) else [transforms]
        if not all(isinstance(each, Transform) for each in self.transforms):
            raise ValueError(f"{type(self).__name__}: needs a Transform or a list of them, got {transforms!r}")
        base, whole = base_distribution, ComposeTransform(self.transforms)
        shape, taken = base._extended_shape(), whole.domain.event_dim
        if len(shape) < taken:
            raise ValueError(f"{type(self).__name__}: the transforms need {taken} dimensions, but samples have {shape}")
        result = whole.forward_shape(shape)
        if (needed := tuple(whole.inverse_shape(result))) != shape:  # or a transform would reuse one sample
            base = base.expand(needed[: len(needed) - len(base.event_shape)])
        self.base_dist = Independent(base, taken - len(base.event_shape)) if taken > len(base.event_shape) else base
        rank = len(self.base_dist.batch_shape)
        super().__init__(result[:rank], result[rank:], validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        last = self.transforms[-1].codomain if self.transforms else self.base_dist.support
        return _with_event_dim(last, len(self._event_shape))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, event_dim, stretches = self._checked(value), len(self._event_shape), []
        for transform in reversed(self.transforms):
            x, extra = transform.inv(y), event_dim - transform.codomain.event_dim
            stretches.append(_sum_rightmost(transform.log_abs_det_jacobian(x, y), extra))
            y, event_dim = x, extra + transform.domain.event_dim
        return self.base_dist.log_prob(y) - sum(stretches)

    def _oriented(self, probability: Tensor) -> Tensor:
        """A decreasing map swaps the two tails."""
        sign = ComposeTransform(self.transforms).sign
        return sign * probability + (1 - sign) / 2

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.icdf(self._oriented(value)))


@dataclass(eq=False, repr=False)
class _EveryComponent(constraints.Constraint):
    base_constraint: constraints.Constraint

    def __post_init__(self) -> None:
        self.is_discrete, self.event_dim = self.base_constraint.is_discrete, self.base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)


class MixtureSameFamily(Distribution):
    """``mixture_distribution`` chooses one of the components in the last batch dimension of the other."""

    arg_constraints = {}
    support = constraints.dependent_property(lambda self: _EveryComponent(self.component_distribution.support))

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        if not isinstance(mixture_distribution, Categorical) or not isinstance(component_distribution, Distribution):
            raise ValueError("MixtureSameFamily: needs a Categorical and a Distribution")
        weights, components = mixture_distribution.param_shape, component_distribution.batch_shape
        clashes = any(1 not in (a, b) and a != b for a, b in zip(weights[::-1], components[::-1]))
        if clashes or weights[-1:] != components[-1:]:
            raise ValueError(f"MixtureSameFamily: weights {tuple(weights)} do not fit components {tuple(components)}")
        self.mixture_distribution, self.component_distribution = mixture_distribution, component_distribution
        self._dim = -1 - len(component_distribution.event_shape)  # of the components, in a sample of them all
        batch = ops.broadcast_shapes(weights, components)[:-1]
        super().__init__(batch, component_distribution.event_shape, validate_args)

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        new, components = self._get_checked_instance(MixtureSameFamily, _instance), self.component_distribution
        components = components.expand((*batch_shape, components.batch_shape[-1]))  # they may lack batch dimensions
        MixtureSameFamily.__init__(new, self.mixture_distribution.expand(batch_shape), components, self._validate_args)
        return new

    def _average(self, values: Tensor) -> Tensor:
        return (values * self.mixture_distribution.probs[(..., *[None] * len(self._event_shape))]).sum(self._dim)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        each = self.component_distribution
        return self._average(each.variance + (each.mean - self.mean.unsqueeze(self._dim)).square())

    def cdf(self, value: Tensor) -> Tensor:
        return self._average(self.component_distribution.cdf(value.unsqueeze(self._dim)))

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(self._checked(value).unsqueeze(self._dim))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        # Each member of the batch needs draws of its own, even where parameters are shared.
        mixture, components = self.mixture_distribution, self.component_distribution
        if mixture.batch_shape != self._batch_shape:
            mixture = mixture.expand(self._batch_shape)
        if components.batch_shape[:-1] != self._batch_shape:
            components = components.expand(self._batch_shape + components.batch_shape[-1:])
        chosen = mixture.sample(sample_shape)[(..., *[None] * -self._dim)]
        return components.sample(sample_shape).take_along_dim(chosen, self._dim).squeeze(self._dim)

    def __repr__(self) -> str:
        return f"MixtureSameFamily({self.mixture_distribution}, {self.component_distribution})"

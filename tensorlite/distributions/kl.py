"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

from .. import _api as ops
from .._core.tensor import Tensor
from .._operations._checks import require
from ..nn.functional import logsigmoid
from ._combined import Independent, TransformedDistribution
from ._continuous import Beta, Cauchy, Dirichlet, Exponential, Gamma, Gumbel, Laplace, Normal, Uniform
from ._derived import HalfNormal, Pareto
from ._discrete import Bernoulli, Binomial, Categorical, Geometric, OneHotCategorical, Poisson
from ._gaussians import Gaussian
from .distribution import Distribution
from .exp_family import ExponentialFamily
from .utils import _sum_rightmost

__all__ = ["kl_divergence", "register_kl"]

_Rule = Callable[[Any, Any], Tensor]
_RULES: dict[tuple[type, type], _Rule] = {}


def register_kl(type_p: type[Distribution], type_q: type[Distribution]) -> Callable[[_Rule], _Rule]:
    """Return a decorator that makes ``rule(p, q)`` the divergence for these classes and their subclasses."""
    if not all(isinstance(kind, type) for kind in (type_p, type_q)):  # Pyro's base class is no subclass of ours
        raise TypeError(f"register_kl: needs two classes of distribution, got {type_p!r} and {type_q!r}")

    def register(rule: _Rule) -> _Rule:
        _RULES[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return the mean of ``p.log_prob(x) - q.log_prob(x)`` over ``p``, by the rule for their nearest classes."""
    for pair in itertools.product(type(p).__mro__, type(q).__mro__):
        if pair in _RULES:
            return _RULES[pair](p, q)
    raise NotImplementedError(
        f"kl_divergence: no rule is registered for {type(p).__name__} and {type(q).__name__}. Add one with register_kl."
    )


def _register_each(kinds_p: list[Any], type_q: Any) -> Callable[[_Rule], _Rule]:
    return lambda rule: functools.reduce(lambda rule, kind: register_kl(kind, type_q)(rule), kinds_p, rule)


# Two of one family.


@register_kl(ExponentialFamily, ExponentialFamily)
def _exponential_families(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise NotImplementedError(f"kl_divergence: no rule is registered for {type(p).__name__} and {type(q).__name__}")
    return q._log_normalizer(*q._natural_params) - p._log_normalizer_along(q._natural_params)


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio.square() + ((p.loc - q.loc) / q.scale).square() - 1) / 2 - ratio.log()


@register_kl(Gaussian, Gaussian)
def _gaussians(p: Gaussian, q: Gaussian) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: the event shapes {tuple(p.event_shape)} and {tuple(q.event_shape)} differ")
    spread = q._squared_distances(p._root) + q._squared_distances((p.loc - q.loc).unsqueeze(-1))
    if p._noise is not None:
        spread = spread + (p._noise * q._precision_diagonal()).sum(-1)
    return (spread - p.event_shape[0]) / 2 + q._half_log_det() - p._half_log_det()


def _weighted(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """``p * log_ratio``: zero for an outcome that ``p`` rules out, and otherwise infinite if ``q`` does."""
    return (p * log_ratio.where((p != 0) & (q != 0), 0)).masked_fill((q == 0) & (p != 0), math.inf)


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categoricals(p: Categorical, q: Categorical) -> Tensor:
    return _weighted(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _trials(p: Any, q: Any) -> Tensor:
    def failure(each: Any) -> Tensor:
        return (-each.logits).sigmoid() if each._is_logits else 1 - each.probs

    successes = _weighted(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
    return successes + _weighted(failure(p), failure(q), logsigmoid(-p.logits) - logsigmoid(-q.logits))


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    message = "kl_divergence: not implemented for a Binomial q with more trials than p"
    require(~(p.total_count < q.total_count), message, NotImplementedError)
    return (p.total_count * _trials(p, q)).masked_fill(p.total_count > q.total_count, math.inf)


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _trials(p, q) / p.probs


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) + q.rate - p.rate


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    return q._log_normalizer() - p._log_normalizer() + ((p.concentration - q.concentration) * p._mean_log()).sum(-1)


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale - q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log1p()


@register_kl(HalfNormal, HalfNormal)
def _half_normals(p: HalfNormal, q: HalfNormal) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: not implemented for different reinterpreted_batch_ndims")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError("kl_divergence: not implemented for different transforms or event shapes")
    return kl_divergence(p.base_dist, q.base_dist)


# Across families: less the entropy of p, and less the mean of q.log_prob, which needs only a few of p's moments.


def _mean_log(p: Any) -> Tensor:
    """The mean of ``log(x)``."""
    if isinstance(p, Uniform):
        return _mean_log_between(p.low, p.high)
    if isinstance(p, Beta):
        return p._dirichlet._mean_log()[..., 0]
    if isinstance(p, Pareto):
        return p.scale.log() + 1 / p.alpha
    return _concentration(p).digamma() - p.rate.log()


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (high.xlogy(high) - low.xlogy(low)) / (high - low) - 1


def _concentration(p: Gamma | Exponential) -> Tensor:
    return p.concentration if isinstance(p, Gamma) else ops.ones_like(p.rate)


def _log_mean_decay(p: Any, rate: Tensor) -> Tensor:
    """The logarithm of the mean of ``exp(-rate * x)``."""
    if isinstance(p, Normal):
        return (rate * p.scale).square() / 2 - rate * p.loc
    if isinstance(p, Gumbel):
        return (1 + rate * p.scale).lgamma() - rate * p.loc
    if isinstance(p, Uniform):
        width = rate * (p.high - p.low)
        return (-(-width).expm1() / width).log() - rate * p.low
    return -_concentration(p) * (rate / p.rate).log1p()


def _within(p: Any, q: Any, divergence: Tensor) -> Tensor:
    """The divergence, but infinite where the support of ``p`` reaches past that of ``q``."""
    low, least = (getattr(each.support, "lower_bound", -math.inf) for each in (p, q))
    high, most = (getattr(each.support, "upper_bound", math.inf) for each in (p, q))
    return divergence.masked_fill(ops.as_tensor((low < least) | (high > most), device=divergence.device), math.inf)


@_register_each([Beta, Exponential, Gamma, Gumbel, Laplace, Pareto, Uniform], Normal)
def _to_normal(p: Any, q: Normal) -> Tensor:
    spread = (p.variance + (p.mean - q.loc).square()) / q.variance
    return q.entropy() - p.entropy() + (spread - 1) / 2


@_register_each([Beta, Exponential, Gamma, Pareto, Uniform], Exponential)
def _to_exponential(p: Any, q: Exponential) -> Tensor:
    return _within(p, q, q.rate * p.mean - q.rate.log() - p.entropy())


@_register_each([Beta, Exponential, Gamma, Pareto, Uniform], Gamma)
def _to_gamma(p: Any, q: Gamma) -> Tensor:
    shape = q.concentration
    mean_log_prob = shape * q.rate.log() - shape.lgamma() + (shape - 1) * _mean_log(p) - q.rate * p.mean
    return _within(p, q, -mean_log_prob - p.entropy())


@_register_each([Exponential, Gamma, Gumbel, Normal, Uniform], Gumbel)
def _to_gumbel(p: Any, q: Gumbel) -> Tensor:
    decay = (q.loc / q.scale + _log_mean_decay(p, 1 / q.scale)).exp()
    return q.scale.log() + (p.mean - q.loc) / q.scale + decay - p.entropy()


@_register_each([Laplace, Normal], Laplace)
def _to_laplace(p: Laplace | Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / p.scale
    if isinstance(p, Laplace):
        distance = z.abs() + (-z.abs()).exp()
    else:
        distance = z * (z * math.sqrt(0.5)).erf() + math.sqrt(2 / math.pi) * (-z.square() / 2).exp()
    return (2 * q.scale).log() + distance * p.scale / q.scale - p.entropy()


@_register_each([Pareto, Uniform], Pareto)
def _to_pareto(p: Pareto | Uniform, q: Pareto) -> Tensor:
    return _within(p, q, (q.alpha + 1) * _mean_log(p) - q.alpha.log() - q.alpha * q.scale.log() - p.entropy())


@_register_each([Beta, Uniform], Uniform)
def _to_uniform(p: Beta | Uniform, q: Uniform) -> Tensor:
    return _within(p, q, q.entropy() - p.entropy())


@register_kl(Uniform, Beta)
def _to_beta(p: Uniform, q: Beta) -> Tensor:
    powers = (q.concentration1 - 1) * _mean_log(p) + (q.concentration0 - 1) * _mean_log_between(1 - p.high, 1 - p.low)
    return _within(p, q, q._dirichlet._log_normalizer() - powers - p.entropy())


@register_kl(Bernoulli, Poisson)
def _to_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs.xlogy(q.rate) - p.entropy()


@register_kl(Beta, Pareto)
@register_kl(Poisson, Bernoulli)
@register_kl(Poisson, Binomial)
@_register_each([Exponential, Gamma, Gumbel, Laplace, Normal, Pareto], Beta)
@_register_each([Exponential, Gamma, Gumbel, Laplace, Normal, Pareto], Uniform)
@_register_each([Exponential, Gamma, Gumbel, Laplace, Normal], Pareto)
@_register_each([Gumbel, Laplace, Normal], Exponential)
@_register_each([Gumbel, Laplace, Normal], Gamma)
def _never_within(p: Distribution, q: Distribution) -> Tensor:
    return ops.full_like(p.mean + q.mean, math.inf)

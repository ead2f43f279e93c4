"""Distributions have PyTorch's densities, moments and divergences, and their samples follow them."""

import itertools

import numpy as np
import pytest
import scipy.stats
import torch
from reference import assert_same, to_numpy

import tensorlite as tl

REAL, POSITIVE, SHARE = [0.3, -1.2], [2.5, 4.5], [0.2, 0.7]
SIMPLEX, FACTOR = [[0.2, 0.5, 0.3], [0.6, 0.1, 0.3]], [[1.5, 0.0], [-0.4, 0.8]]
FAMILIES = {
    **dict.fromkeys("Normal Laplace Cauchy Gumbel LogNormal".split(), (REAL, SHARE)),
    **dict.fromkeys("Beta Gamma InverseGamma Kumaraswamy Weibull".split(), ([5.0, 6.5], POSITIVE)),
    **dict.fromkeys("Exponential Chi2 HalfNormal HalfCauchy Poisson".split(), (POSITIVE,)),
    **dict.fromkeys("Bernoulli Geometric".split(), (SHARE,)),
    **dict.fromkeys("Categorical OneHotCategorical Dirichlet".split(), (SIMPLEX,)),
    "Uniform": (REAL, POSITIVE),
    "Pareto": (SHARE, POSITIVE),
    "StudentT": (POSITIVE, REAL, SHARE),
    "Binomial": (7, SHARE),
    "NegativeBinomial": (4, SHARE),
    "Multinomial": (5, SIMPLEX),
    "MultivariateNormal": (REAL, None, None, FACTOR),
    "LowRankMultivariateNormal": (REAL, FACTOR, SHARE),
}
COMBINED = {
    "Independent": lambda D, t: D.Independent(D.Normal(t(REAL), t(SHARE)), 1),
    "Mixture": lambda D, t: D.MixtureSameFamily(D.Categorical(logits=t(REAL)), D.Normal(t(REAL), t(SHARE))),
    "Squashed": lambda D, t: D.TransformedDistribution(
        D.Normal(t(REAL), t(SHARE)), [D.TanhTransform(), D.AffineTransform(1, 2)]
    ),
}
NAMES = [*FAMILIES, *COMBINED]


def build(T, name, scale=1.0):
    leaves = []

    def leaf(values):
        leaves.append(T.tensor(values, dtype=T.float64, requires_grad=True))
        return leaves[-1] * scale

    if name in COMBINED:
        return COMBINED[name](T.distributions, leaf), leaves
    return getattr(T.distributions, name)(*(leaf(x) if isinstance(x, list) else x for x in FAMILIES[name])), leaves


@pytest.mark.parametrize("name", NAMES)
def test_densities_moments_and_gradients(name, backend):
    (ours, our_leaves), (theirs, their_leaves) = build(tl, name), build(torch, name)
    assert (ours.batch_shape, ours.event_shape) == (theirs.batch_shape, theirs.event_shape)
    value = theirs.sample((3,))
    assert (ours.has_rsample, ours.sample((3,)).shape) == (theirs.has_rsample, value.shape)
    got, wanted = ours.log_prob(tl.tensor(to_numpy(value))), theirs.log_prob(value)
    assert_same(got, wanted)
    assert_same(tl.autograd.grad(got.sum(), our_leaves), torch.autograd.grad(wanted.sum(), their_leaves))
    for ask in (lambda d, x: d.mean, lambda d, x: d.variance, lambda d, x: d.entropy(), lambda d, x: d.cdf(x)):
        try:
            wanted = ask(theirs, value)
        except NotImplementedError:
            continue
        assert_same(ask(ours, tl.tensor(to_numpy(value))), wanted, 1e-6 if "nomial" in name else None)


@pytest.mark.parametrize("name", NAMES)
def test_samples_follow_the_distribution(name):
    ours, theirs = (to_numpy(build(T, name)[0].sample((4000,))).reshape(4000, -1) for T in (tl, torch))
    assert scipy.stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > 1e-4


@pytest.mark.parametrize(
    "name", ["Normal", "Laplace", "Gamma", "Beta", "Dirichlet", "Exponential", "MultivariateNormal"]
)
def test_reparameterised_gradients_estimate_those_of_the_mean(name):
    distribution, leaves = build(tl, name)
    exact = tl.autograd.grad(distribution.mean[..., 0].sum(), leaves[0], retain_graph=True)
    estimate = tl.autograd.grad(distribution.rsample((40_000,))[..., 0].sum() / 40_000, leaves[0])
    np.testing.assert_allclose(to_numpy(estimate[0]), to_numpy(exact[0]), rtol=0.05, atol=2e-3)


def test_every_divergence_that_pytorch_has():
    compared = 0
    for first, second in itertools.product(NAMES, repeat=2):
        try:
            wanted = torch.distributions.kl_divergence(build(torch, first)[0], build(torch, second, 1.1)[0])
        except NotImplementedError:
            continue
        assert_same(tl.distributions.kl_divergence(build(tl, first)[0], build(tl, second, 1.1)[0]), wanted, 1e-7)
        compared += 1
    assert compared > 50


def test_a_mixture_with_shared_components_expands():
    def run(T):
        D, t = T.distributions, T.tensor
        mixture = D.MixtureSameFamily(D.Categorical(t([SHARE, POSITIVE])), D.Normal(t(REAL), t(SHARE)))
        return mixture.expand((3, 2)).log_prob(t(SIMPLEX).T)

    assert_same(run(tl), run(torch))


@pytest.mark.parametrize(
    "ask",
    [
        lambda T, D: D.Exponential(T.tensor(POSITIVE).double(), False).cdf(0.1),
        lambda T, D: D.Gamma(T.tensor(POSITIVE).double(), 2).log_prob(0.1),
        lambda T, D: D.Poisson(T.tensor([2, 3]), False).log_prob(T.tensor(POSITIVE)),
        lambda T, D: D.Poisson(T.tensor([1.0]).bfloat16()).log_prob(T.tensor([301.0])),
        lambda T, D: D.Multinomial(301, logits=T.zeros(2).bfloat16()).log_prob(T.tensor([301.0, 0.0])),
    ],
)
def test_values_are_not_rounded(ask):
    assert_same(ask(tl, tl.distributions), ask(torch, torch.distributions))


def test_integer_counts_get_the_precision_of_the_parameters():
    counts, probs = tl.tensor([100, 200]), tl.tensor(SHARE, dtype=tl.float64)
    for ours, wanted in [
        (tl.distributions.Binomial(500, probs), scipy.stats.binom(500, SHARE)),
        (tl.distributions.NegativeBinomial(500, 1 - probs), scipy.stats.nbinom(500, SHARE)),
    ]:
        np.testing.assert_allclose(to_numpy(ours.log_prob(counts)), wanted.logpmf([100, 200]), rtol=1e-10)


def test_arguments_and_values_are_validated():
    D = tl.distributions
    for wrong in (
        lambda: D.Normal(0, -1),
        lambda: D.Bernoulli(0.5, 0.1),
        lambda: D.Exponential(1).log_prob(tl.tensor(-1.0)),
    ):
        with pytest.raises(ValueError):
            wrong()


@pytest.mark.parametrize("form", ["covariance_matrix", "precision_matrix", "scale_tril"])
def test_wishart(form):
    def run(T):
        df, factor = (T.tensor(x, dtype=T.float64, requires_grad=True) for x in (POSITIVE, FACTOR))
        d = T.distributions.Wishart(df + 1, **{form: factor if form == "scale_tril" else factor @ factor.T})
        density = d.expand((3, 2)).log_prob(T.tensor([[2.0, 0.5], [0.5, 1.0]]).double())
        return d, (density, T.autograd.grad(density.sum(), df), d.mean, d.mode, d.variance, d.entropy())

    (ours, got), (_, wanted) = run(tl), run(torch)
    assert_same(got, wanted, 1e-6)
    samples = ours.sample((20_000,))
    np.testing.assert_allclose(to_numpy(samples.mean(0)), to_numpy(ours.mean), rtol=0.05)
    np.testing.assert_allclose(to_numpy(samples.var(0)), to_numpy(ours.variance), rtol=0.1)


@pytest.mark.parametrize("concentration", [-0.3, 0.0, 1e-7, 0.2])
def test_generalized_pareto(concentration):
    d = tl.distributions.GeneralizedPareto(tl.tensor(1.0).double(), 2.0, concentration)
    reference, x = scipy.stats.genpareto(concentration, 1, 2), d.sample((2000,))
    assert scipy.stats.kstest(to_numpy(x), reference.cdf).pvalue > 1e-4
    np.testing.assert_allclose([d.log_prob(x), d.cdf(x)], [reference.logpdf(x), reference.cdf(x)], 1e-9)
    np.testing.assert_allclose([d.mean, d.variance, d.entropy()], [*reference.stats(), reference.entropy()], 1e-9)


def test_lkj_cholesky():
    def run(T):
        T.manual_seed(0)
        d = T.distributions.LKJCholesky(4, T.tensor(POSITIVE))
        return (x := d.sample((3,))), d.log_prob(x), d.support.check(x), d.support.check(x * 1.1)

    assert_same(run(tl), run(torch), 1e-4)


@pytest.mark.parametrize("logit", [-30.0, -2.0, -0.07, 0.0, 1e-6, 0.2, 800.0])
def test_continuous_bernoulli_agrees_with_integrals_of_its_density(logit):
    d, q = (tl.distributions.ContinuousBernoulli(logits=tl.tensor(x).double()) for x in (logit, 0.5))
    x = (tl.arange(400_000).double() + 0.5) / 400_000
    weights = (x * d.logits).softmax(0)
    log_density, mean = (x * d.logits).log_softmax(0) + np.log(len(x)), weights @ x
    got = [
        d.mean,
        d.variance,
        d.entropy(),
        tl.distributions.kl_divergence(d, q),
        d.log_prob(x[-9]),
        d.cdf(x.new_tensor(0.999)),
    ]
    wanted = [mean, weights @ (x - mean) ** 2, -weights @ log_density, weights @ (log_density - q.log_prob(x))]
    np.testing.assert_allclose(
        [each.item() for each in got], [*map(float, wanted), log_density[-9], weights[x < 0.999].sum()], 1e-5, 1e-9
    )
    np.testing.assert_allclose(d.cdf(d.icdf(x[::50_000])), x[::50_000], atol=1e-9)


def test_an_exponential_family_gets_entropy_and_divergence_from_its_normaliser():
    class Waiting(tl.distributions.ExponentialFamily):
        _mean_carrier_measure = 0

        def __init__(self, rate):
            self.rate = rate
            super().__init__(rate.shape, validate_args=False)

        _natural_params = property(lambda self: (-self.rate,))

        def _log_normalizer(self, x):
            return -(-x).log()

    def run(T, family):
        rate = T.tensor(POSITIVE, requires_grad=True)
        results = family(rate).entropy(), T.distributions.kl_divergence(family(rate), family(T.tensor(SHARE)))
        return results, [T.autograd.grad(each.sum(), rate) for each in results]

    assert_same(run(tl, Waiting), run(torch, torch.distributions.Exponential))


@pytest.mark.parametrize(
    "make",
    [
        lambda D: D.biject_to(D.constraints.corr_cholesky),
        lambda D: D.biject_to(D.constraints.cat([D.constraints.positive, D.constraints.unit_interval], -1, [4, 2])),
        lambda D: D.StackTransform([D.ExpTransform(), D.TanhTransform()]),
    ],
)
def test_transforms_of_parts_and_onto_correlations(make):
    def run(T):
        transform, x = make(T.distributions), T.linspace(-1, 2, 12, dtype=T.float64).view(2, 6)
        y = transform(x)
        assert transform.forward_shape(x.shape) == y.shape and transform.codomain.check(y).all()
        return y, transform.inv(y), transform.log_abs_det_jacobian(x, y)

    assert_same(run(tl), run(torch), 1e-9)


@pytest.mark.parametrize("probs", ["float32", "float64"])
@pytest.mark.parametrize("value", ["float32", "float64"])
def test_bernoulli_log_prob_has_the_dtype_of_its_value(probs, value):
    def run(T):
        bernoulli = T.distributions.Bernoulli(T.full((2,), 0.25, dtype=getattr(T, probs)))
        return bernoulli.log_prob(T.tensor([0, 1], dtype=getattr(T, value)))

    assert_same(run(tl), run(torch), 1e-6)

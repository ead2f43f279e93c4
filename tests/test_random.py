"""Sampling and generators."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from reference import to_numpy
from scipy import stats

import tensorlite as tl
from tensorlite.nn import init

COUNT = 20_000
WEIGHTS = [0.0, 1e38, 0.0, 3e38, 1e38]
PICKS = stats.rv_discrete(values=([1, 3, 4], [0.2, 0.6, 0.2]))
SAMPLERS = {
    "rand": (lambda **g: tl.rand(COUNT, **g), stats.uniform()),
    "rand_like": (lambda **g: tl.rand_like(tl.empty(COUNT, dtype=tl.float64), **g), stats.uniform()),
    "uniform_": (lambda **g: tl.empty(COUNT).uniform_(-2, 3, **g), stats.uniform(-2, 5)),
    "randn": (lambda **g: tl.randn(COUNT, **g), stats.norm()),
    "randn complex": (lambda **g: tl.randn(COUNT, dtype=tl.complex64, **g).imag, stats.norm(0, 0.5**0.5)),
    "normal_": (lambda **g: tl.empty(COUNT).normal_(1, 3, **g), stats.norm(1, 3)),
    "normal": (lambda **g: tl.normal(tl.ones(COUNT), 2.0, **g), stats.norm(1, 2)),
    "trunc_normal_": (lambda **g: init.trunc_normal_(tl.empty(COUNT), 1, 2, 0, 9, **g), stats.truncnorm(-0.5, 4, 1, 2)),
    "trunc_normal_ wide": (lambda **g: init.trunc_normal_(tl.empty(COUNT), std=0.02, **g), stats.norm(0, 0.02)),
    "xavier_uniform_": (
        lambda **g: init.xavier_uniform_(tl.empty(200, 100), 2, **g),
        stats.uniform(-(0.08**0.5), 0.32**0.5),
    ),
    "xavier_normal_": (lambda **g: init.xavier_normal_(tl.empty(200, 100), **g), stats.norm(0, 150**-0.5)),
    "kaiming_uniform_": (lambda **g: init.kaiming_uniform_(tl.empty(200, 6, 4, 4), **g), stats.uniform(-0.25, 0.5)),
    "kaiming_normal_": (
        lambda **g: init.kaiming_normal_(tl.empty(200, 100), 0, "fan_out", "relu", **g),
        stats.norm(0, 0.1),
    ),
    "randint": (lambda **g: tl.randint(-2, 5, (COUNT,), **g), stats.randint(-2, 5)),
    "randint_like": (lambda **g: tl.randint_like(tl.empty(COUNT), 3, **g), stats.randint(0, 3)),
    "random_": (lambda **g: tl.empty(COUNT, dtype=tl.int8).random_(**g), stats.randint(0, 128)),
    "random_ upwards": (lambda **g: tl.empty(COUNT, dtype=tl.int8).random_(100, None, **g), stats.randint(100, 128)),
    "random_ below": (lambda **g: tl.empty(COUNT).random_(7, **g), stats.randint(0, 7)),
    "bernoulli": (lambda **g: tl.bernoulli(tl.full((COUNT,), 0.2), **g), stats.bernoulli(0.2)),
    "bernoulli_": (lambda **g: tl.empty(COUNT, dtype=tl.bool).bernoulli_(0.7, **g), stats.bernoulli(0.7)),
    "randperm": (lambda **g: tl.randperm(4 * COUNT, **g)[:COUNT], stats.randint(0, 4 * COUNT)),
    "exponential_": (lambda **g: tl.empty(COUNT).exponential_(4, **g), stats.expon(0, 0.25)),
    "cauchy_": (lambda **g: tl.empty(COUNT).cauchy_(1, 2, **g), stats.cauchy(1, 2)),
    "log_normal_": (lambda **g: tl.empty(COUNT).log_normal_(**g), stats.lognorm(2, 0, np.e)),
    "geometric_": (lambda **g: tl.empty(COUNT, dtype=tl.int32).geometric_(0.3, **g), stats.geom(0.3)),
    "poisson": (lambda **g: tl.poisson(tl.tensor(3.5).expand(COUNT), **g), stats.poisson(3.5)),
    "binomial": (lambda **g: tl.binomial(tl.tensor(9.0), tl.full((COUNT,), 0.3), **g), stats.binom(9, 0.3)),
    "gamma": (lambda **g: tl._standard_gamma(tl.full((COUNT,), 0.4), **g), stats.gamma(0.4)),
    "multinomial": (lambda **g: tl.tensor(WEIGHTS).multinomial(COUNT, True, **g), PICKS),
    "multinomial rows": (lambda **g: tl.multinomial(tl.tensor(WEIGHTS).expand(COUNT, 5), 1, **g), PICKS),
    "multinomial first": (lambda **g: tl.multinomial(tl.tensor(WEIGHTS).expand(COUNT, 5), 2, **g)[:, 0], PICKS),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_samplers_have_their_distribution_and_follow_their_generator(name, backend):
    sample, distribution = SAMPLERS[name]
    values = np.sort(to_numpy(sample()).ravel().astype(np.float64))
    seen = np.searchsorted(values, values, side="right") / values.size
    assert np.abs(seen - distribution.cdf(values)).max() < 2 / values.size**0.5  # Kolmogorov's test, at about 0.1%
    low, high = distribution.support()
    assert low - 1e-7 <= values[0] and values[-1] <= high + 1e-7

    generator, default_state = tl.Generator().manual_seed(1), tl.get_rng_state()
    sample(generator=generator)
    state, first, second = generator.get_state(), sample(generator=generator), sample(generator=generator)
    assert sample(generator=tl.Generator().set_state(state)).equal(first) and not first.equal(second)
    assert tl.get_rng_state().equal(default_state)


def test_manual_seed_repeats_the_default_stream(backend):
    draws = [tl.manual_seed(seed) and tl.rand(4).tolist() for seed in (7, 8, 7)]
    assert draws[0] == draws[2] != draws[1] and tl.initial_seed() == 7


@pytest.mark.parametrize("dtype", [tl.float16, tl.bfloat16])
def test_half_precision_never_rounds_up_to_the_bound(dtype):
    assert tl.rand(COUNT, dtype=dtype).max() < 1 and tl.empty(COUNT, dtype=dtype).uniform_(1, 2).max() < 2


def test_a_normal_sample_has_the_dtype_of_its_mean():
    assert tl.normal(tl.zeros(2), tl.ones(2, dtype=tl.float64)).dtype is tl.float32


def test_threads_that_share_a_generator_never_get_the_same_draws():
    with ThreadPoolExecutor(4) as pool:
        draws = list(pool.map(lambda _: tuple(tl.rand(3).tolist()), range(2000)))
    assert len(set(draws)) == 2000


def test_a_foreign_state_is_refused():
    with pytest.raises(RuntimeError, match="not the state"):
        tl.set_rng_state(tl.zeros(20, dtype=tl.uint8))
    with pytest.raises(TypeError, match="uint8"):
        tl.set_rng_state(tl.zeros(20))


def test_multinomial_without_replacement_takes_empty_categories_last(backend):
    picks = tl.multinomial(tl.tensor(WEIGHTS).expand(100, 5), 5)
    assert (picks.dtype, picks.shape) == (tl.int64, (100, 5)) and tl.multinomial(tl.ones(0, 3), 2, True).shape == (0, 2)
    assert all(sorted(row[:3]) == [1, 3, 4] and sorted(row[3:]) == [0, 2] for row in picks.tolist())


@pytest.mark.parametrize(
    "call",
    [
        lambda T: T.multinomial(T.tensor([1.0, -1.0]), 1),
        lambda T: T.multinomial(T.tensor([1.0, np.nan]), 1),
        lambda T: T.multinomial(T.tensor([1.0, np.inf]), 1),
        lambda T: T.multinomial(T.tensor([[1.0, 1.0], [0.0, 0.0]]), 2, True),
        lambda T: T.multinomial(T.ones(2), 3),
        lambda T: T.multinomial(T.ones(2), 0),
        lambda T: T.multinomial(T.ones(2, 2, 2), 1),
        lambda T: T.poisson(T.tensor([-1.0])),
        lambda T: T.empty(2).exponential_(0),
        lambda T: T.empty(2).geometric_(1.5),
        lambda T: T.empty(2).log_normal_(0, -1),
    ],
)
def test_bad_parameters_are_refused(call):
    for T in (torch, tl):
        with pytest.raises(RuntimeError):
            call(T)


def test_a_gamma_sample_moves_with_its_quantile(backend):
    concentration = tl.tensor([0.02, 0.7, 1.0, 30.0, 5e4, 1e8], dtype=tl.float64).repeat(50).requires_grad_()
    sample = tl._standard_gamma(concentration)
    sample.sum().backward()
    a = to_numpy(concentration)
    quantile, step = stats.gamma.cdf(to_numpy(sample), a), 1e-6 * a
    slope = (stats.gamma.ppf(quantile, a + step) - stats.gamma.ppf(quantile, a - step)) / (2 * step)
    np.testing.assert_allclose(to_numpy(concentration.grad), slope, 1e-5)


@pytest.mark.parametrize("sample", [tl.bernoulli, tl.poisson, tl.normal])
def test_other_samples_have_a_gradient_of_zero(sample):
    parameter = tl.full((3,), 0.5, requires_grad=True)
    sample(parameter).sum().backward()
    assert parameter.grad.tolist() == [0, 0, 0]

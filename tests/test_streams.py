"""On the CPU a seed gives PyTorch's numbers, and leaves the stream where PyTorch leaves it."""

import itertools
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from reference import assert_same, to_numpy
from stored_draws import stored_draws

import tensorlite as tl
from tensorlite.backends._kernels import twisted

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
on_the_cpu = pytest.mark.parametrize("backend", ["numba", "numpy"], indirect=True)

FLOATS = ("float32", "float64", "float16", "bfloat16")
INEXACT = (*FLOATS, "complex64", "complex128")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
LAYOUTS = {
    "none": lambda x: x[:0],
    "one": lambda x: x[0, 0, 0, 0],
    "few": lambda x: x[0, 0, 0],
    "sixteen": lambda x: x.view(-1)[:16],
    "contiguous": lambda x: x,
    "transposed": lambda x: x.transpose(1, 3),
    "gaps": lambda x: x[:, ::2, 1:].permute(2, 0, 3, 1),
    "channels last": lambda x: x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2),
}


def state_of(T):
    """Without the value that a used-up spare normal sample leaves behind."""
    state = to_numpy(T.get_rng_state()).copy()
    if not state[5040]:
        state[5024:5032] = 0
    return state


def same_stream(program, is_exact=False, seed=3, tolerance=None):
    results = []
    for T in (tl, torch):
        T.manual_seed(seed)
        T.randn(1)  # this leaves a spare normal sample, and starts within a block
        results.append(program(T))
    assert_same(*results, 1e-300 if is_exact else tolerance)
    ours, theirs = state_of(tl), state_of(torch)
    np.testing.assert_allclose(ours[5024:5032].view(np.float64), theirs[5024:5032].view(np.float64), 1e-12)
    ours[5024:5032] = theirs[5024:5032]
    assert (ours == theirs).all()
    return results


def chances(T, x, dtype=None):
    return T.tensor(np.sin(np.arange(x.numel())) ** 2).to(dtype or x.dtype).view(x.shape)


EXACT = {
    "uniform_": (INEXACT, lambda T, x: x.uniform_()),
    "uniform_ between": (INEXACT, lambda T, x: x.uniform_(-0.3, 1.7)),
    "rand_like": (INEXACT, lambda T, x: T.rand_like(x)),
    "rand": (INEXACT, lambda T, x: T.rand(x.shape, dtype=x.dtype)),
    "random_": ((*FLOATS, *INTEGERS, "bool"), lambda T, x: x.random_()),
    "random_ below": ((*FLOATS, *INTEGERS), lambda T, x: x.random_(100)),
    "random_ upwards": ((*FLOATS, *INTEGERS), lambda T, x: x.random_(5, None)),
    "random_ everything": (("int64",), lambda T, x: x.random_(-(2**63), None)),
    "randint_like": (("int64", "int32", "float32"), lambda T, x: T.randint_like(x, -5, 1000)),
    "randint": (("int64", "int32"), lambda T, x: [T.randint(-3, 2**28 - n, x.shape, dtype=x.dtype) for n in (3, 4)]),
    "randint wide": (("int64",), lambda T, x: T.randint(-(2**62) - 9, 2**63 - 1, x.shape)),
    "randperm": (("int64", "int32", "float32"), lambda T, x: T.randperm(x.numel(), dtype=x.dtype)),
    "bernoulli_": ((*FLOATS, "int8", "bool"), lambda T, x: x.bernoulli_(0.3)),
    "bernoulli_ of each": (FLOATS, lambda T, x: [x.bernoulli_(chances(T, x, p)).clone() for p in (None, T.float64)]),
    "bernoulli": (FLOATS, lambda T, x: [T.bernoulli(x.copy_(chances(T, x))), T.bernoulli(x, 0.4)]),
    "geometric_": ((*FLOATS, "int32"), lambda T, x: x.geometric_(0.2)),
    "poisson": (FLOATS[:2], lambda T, x: T.poisson(x.copy_(chances(T, x).square() * 60))),
    "binomial": (
        FLOATS[:2],
        lambda T, x: T.binomial((chances(T, x).mul(7).frac() * 90).floor(), x.copy_(chances(T, x))),
    ),
}
CLOSE = {
    "normal_": (INEXACT, lambda T, x: x.normal_(1, 2)),
    "randn_like": (INEXACT, lambda T, x: T.randn_like(x)),
    "randn_like in a format": (FLOATS[:1], lambda T, x: T.randn_like(x, memory_format=T.contiguous_format)),
    "randn": (INEXACT, lambda T, x: T.randn(x.shape, dtype=x.dtype)),
    "normal": (FLOATS, lambda T, x: [T.normal(x, 2.0), T.normal(1.0, x), T.normal(x, x), T.normal(1, 2, x.shape)]),
    "exponential_": (FLOATS, lambda T, x: x.exponential_(2)),
    "cauchy_": (FLOATS, lambda T, x: x.cauchy_(1, 2)),
    "log_normal_": (FLOATS, lambda T, x: x.log_normal_(0.5, 0.3)),
    "gamma": (FLOATS[:2], lambda T, x: T._standard_gamma(x.copy_(chances(T, x) * 3))),
    **{
        name: (FLOATS, lambda T, x, name=name: getattr(T.nn.functional, name)(x.copy_(chances(T, x)), 0.3, True))
        for name in ("dropout", "alpha_dropout")
    },
    "dropout in place": (FLOATS[:1], lambda T, x: T.nn.functional.dropout(x, 0.6, inplace=True)),
    "rrelu": (FLOATS[:2], lambda T, x: T.nn.functional.rrelu(x.copy_(chances(T, x) - 0.5), training=True)),
    "gumbel_softmax": (FLOATS[:2], lambda T, x: T.nn.functional.gumbel_softmax(x)),
}


@on_the_cpu
@pytest.mark.parametrize("name", EXACT | CLOSE)
def test_each_sampler_in_every_dtype_and_layout(name, backend):
    dtypes, sample = (EXACT | CLOSE)[name]
    for dtype, (layout, arrange) in itertools.product(dtypes, LAYOUTS.items()):
        print(dtype, layout)
        same_stream(lambda T: sample(T, arrange(T.ones(3, 5, 4, 7, dtype=getattr(T, dtype)))), name in EXACT)  # noqa: B023


@pytest.mark.parametrize("name", EXACT | CLOSE)
def test_each_sampler_on_many_elements(name):
    dtypes, sample = (EXACT | CLOSE)[name]
    for dtype in dtypes[:3]:
        same_stream(lambda T: sample(T, T.ones(257, 259, dtype=getattr(T, dtype))), name in EXACT)  # noqa: B023


@on_the_cpu
@pytest.mark.parametrize("count, replacement", [(1, False), (1, True), (4, False), (4, True), (900, True)])
@pytest.mark.parametrize("dtype", FLOATS)
def test_multinomial(dtype, count, replacement, backend):
    """In half precision categories tie, and which of those comes first is open."""
    arrange = (lambda x: x.sort().values) if "16" in dtype and not replacement else (lambda x: x)

    def program(T):
        weights = chances(T, T.ones(6, 11, dtype=getattr(T, dtype)))
        return [arrange(T.multinomial(each, count, replacement)) for each in (weights, weights[1], weights.T)]

    same_stream(program)


def test_states_cross_in_both_directions():
    for ours_first in (False, True):
        giver, taker = (tl, torch) if ours_first else (torch, tl)
        for drawn in (0, 1, 311, 312, 700):
            generator = giver.Generator().manual_seed(2**40 + 7)
            giver.rand(drawn, dtype=giver.float64, generator=generator)
            giver.randn(drawn % 2, generator=generator)
            twin = taker.Generator()
            twin.set_state(taker.tensor(generator.get_state().numpy()))
            clone = twin.clone_state()
            assert twin.initial_seed() == 2**40 + 7
            wanted = giver.randn(5, generator=generator).tolist(), giver.rand(700, generator=generator).tolist()
            for each in (twin, clone):
                assert taker.randn(5, generator=each).tolist() == pytest.approx(wanted[0], 1e-6)
                assert taker.rand(700, generator=each).tolist() == wanted[1]


@pytest.mark.parametrize("seed", [None, 0, -1, 2**64 - 1])
def test_a_fresh_state_has_pytorchs_bytes(seed):
    ours, theirs = (T.Generator() if seed is None else T.Generator().manual_seed(seed) for T in (tl, torch))
    assert_same(ours.get_state(), theirs.get_state())


@pytest.mark.parametrize("place, value", [(slice(8, 12), 0), (9, 9), (slice(12, 16), 0), (slice(24, 5016), 0)])
def test_a_damaged_state_is_refused_and_changes_nothing(place, value):
    state = tl.get_rng_state()
    damaged = state.clone()
    damaged[place] = value
    with pytest.raises(RuntimeError, match="not a valid state"):
        tl.set_rng_state(damaged)
    assert tl.get_rng_state().equal(state)


def test_a_forked_block_leaves_the_stream_alone():
    def program(T):
        with T.random.fork_rng():
            first = T.randn(3)
            T.manual_seed(9)
        return first, T.randn(3), T.initial_seed()

    same_stream(program)


def test_threads_share_out_the_words_of_one_stream():
    generator, sizes = tl.Generator().manual_seed(1), [5, 40_000, 700, 20_000] * 10
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda size: tl.rand(size, generator=generator), sizes))
    wanted = torch.rand(sum(sizes), generator=torch.Generator().manual_seed(1))
    assert_same(tl.cat(parts).sort().values, wanted.sort().values, 1e-300)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_can_draw_although_another_thread_was_drawing_at_the_fork():
    generator, holding, done = tl.Generator(), threading.Event(), threading.Event()

    def hold():
        with generator._stream.lock:
            holding.set()
            done.wait()

    threading.Thread(target=hold).start()
    holding.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: tl.rand(3, generator=generator))
    child.start()
    done.set()
    child.join(20)
    code = child.exitcode
    child.kill()
    assert code == 0


@on_the_cpu
def test_the_mask_for_backward_takes_a_bit_an_element(backend):
    sizes, x = [], tl.ones(64, 1000, requires_grad=True)
    with tl.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.nbytes) or x, lambda x: x):
        tl.nn.functional.dropout(x)
    assert 0 < sum(sizes) <= x.numel() // 8 + 16


def test_a_shuffle_too_long_for_one_word_a_step(monkeypatch):
    """PyTorch changes its method at 215 million. Here each element goes to a place among those before it."""
    monkeypatch.setattr(twisted, "_LONG_SHUFFLE", 2)
    places = torch.empty(50, dtype=torch.int64).random_(-(2**63), None, generator=torch.Generator()).tolist()
    wanted = []
    for at, place in enumerate(places):
        wanted.append(at)
        wanted[at], wanted[place % 2**64 % (at + 1)] = wanted[place % 2**64 % (at + 1)], at
    assert tl.randperm(50, generator=tl.Generator()).tolist() == wanted


@on_the_cpu
@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_state_goes_on_with_its_numbers(version, backend):
    stored = tl.load(Path(__file__).parent / "data" / f"generator_v{version}.pt")
    for seed in range(4):  # calls that have recurred on another stream must notice the change
        tl.manual_seed(seed)
        stored_draws(tl)
    tl.set_rng_state(stored["state"])
    for name, values in stored_draws(tl).items():
        tl.testing.assert_close(values, stored["draws"][name], msg=lambda text, name=name: f"{name}: {text}")
    assert tl.get_rng_state()[:5024].equal(stored["state after"][:5024])

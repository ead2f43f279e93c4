"""A call that recurs is replayed from its plans. It must give what the op itself would, whatever has changed since."""

import contextlib
import gc
import tracemalloc
import warnings
import weakref

import pytest
import torch
from reference import assert_same
from test_ops import compare_values, derivatives, dtypes_of, inputs, judge, rows

import tensorlite as tl
import tensorlite.nn.functional as F
from tensorlite import _remembered
from tensorlite._dispatch import shortcuts
from tensorlite.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def _learnt_at_once(monkeypatch):
    monkeypatch.setattr(shortcuts, "LEARNT_AT", 1)
    _remembered.forget_plans()


def learn_on_other_values(case, sample, dtype, with_grad=False):
    xs = [x.flip(list(range(x.ndim))).contiguous() for x in inputs(tl, case, sample, dtype)]
    xs = [(x * 0.75).requires_grad_(with_grad) if x.is_floating_point() or x.is_complex() else x for x in xs]
    with contextlib.suppress(RuntimeError, IndexError, ValueError):  # the other values may be invalid
        case.call(tl, *xs)


@rows(lambda case: case.samples)
def test_a_replay_takes_new_values(case):
    for dtype in dtypes_of(case, tl.get_backend()):
        for sample in case.samples:
            learn_on_other_values(case, sample, dtype)
            for _ in range(2):
                *_, got, _ = compare_values(case, sample, dtype)
                for y in got:  # a result that was kept between calls would now be spoiled
                    with contextlib.suppress(AttributeError, RuntimeError):
                        y.detach().fill_(1)


@pytest.mark.parametrize("learnt_with_grad", [False, True])
@rows(lambda case: case.samples and "float64" in case.dtypes)
def test_a_replay_gives_the_derivatives(case, learnt_with_grad):
    for sample in case.samples:
        learn_on_other_values(case, sample, "float64", learnt_with_grad)
        got, wanted = (derivatives(T, case, sample, "float64") for T in (tl, torch))
        for order, *pair in zip((0, 1, 1, 2), got, wanted, strict=True):
            judge(case, *pair, order)


def in_turn(*calls):
    """Each call, with what the ones before it have left behind, against PyTorch."""
    for call in (*calls, *calls):
        try:
            wanted = call(torch)
        except (TypeError, RuntimeError, IndexError):
            with pytest.raises((TypeError, RuntimeError, IndexError)):
                call(tl)
        else:
            assert_same(call(tl), wanted)


def test_the_op_itself_runs_only_once(monkeypatch):
    x = tl.ones(3, 3)
    x.tril()
    monkeypatch.setattr(tl._operations._diagonals, "_beyond", None)
    assert_same((x * 2).tril(), torch.full((3, 3), 2.0).tril())


def test_equal_numbers_of_other_types_are_other_calls():
    in_turn(*[lambda T, value=value: T.full((2,), value) for value in (1, True, 1.0)])
    in_turn(*[lambda T, value=value: T.arange(3).pow(value) for value in (2, 2.0)])
    in_turn(*[lambda T, value=value: T.arange(3).clamp(max=value) for value in (1, 1.0)])
    in_turn(*[lambda T, shape=shape: T.ones(8).view(shape) for shape in ((4, 2), (4.0, 2), [4, 2], [4, 2.0])])
    in_turn(*[lambda T, zero=zero: 1 / T.full((2,), zero) for zero in (0.0, -0.0)])


def test_each_argument_may_want_a_gradient_of_its_own():
    def clamped(T, wanted):
        xs = [T.tensor(values).requires_grad_(flag) for values, flag in zip(([0.0, 5], [3.0, 1], [2.0, 4]), wanted)]
        y = T.clamp(*xs)
        return T.autograd.grad(y.sum(), [x for x in xs if x.requires_grad]) if any(wanted) else y

    patterns = [(a, b, c) for a in (False, True) for b in (False, True) for c in (False, True)]
    in_turn(*[lambda T, wanted=wanted: clamped(T, wanted) for wanted in patterns])


def test_a_view_may_come_to_want_a_gradient():
    def call(T, writes):
        base, source = T.ones(2, 4), T.arange(8.0).view(2, 4).requires_grad_()
        view = base.view(2, 4)
        y = T.nn.functional.layer_norm((base.copy_(source), view)[1] if writes else view, (4,))
        return T.autograd.grad(y[0, 0], source) if writes else y

    in_turn(lambda T: call(T, False), lambda T: call(T, True))


def test_settings_reach_a_replayed_call():
    def in_float64(T):
        T.set_default_dtype(T.float64)
        try:
            return T.zeros(2), T.arange(2).exp()
        finally:
            T.set_default_dtype(T.float32)

    def under_autocast(T):
        with T.autocast("cpu"):
            return T.ones(2, 2, dtype=T.bfloat16).trace()

    in_turn(
        lambda T: (T.zeros(2), T.arange(2).exp(), T.ones(2, 2, dtype=T.bfloat16).trace()), in_float64, under_autocast
    )
    x = tl.ones(2, requires_grad=True)
    for _ in range(2):
        assert x.exp().requires_grad and not tl.zeros(2).is_inference()
        with tl.no_grad():
            assert not x.exp().requires_grad
        with tl.inference_mode():
            assert tl.zeros(2).is_inference()
        with tl.device("meta"):
            assert tl.zeros(2).is_meta
        with tl.backend("numpy"):
            assert x.exp().backend.name == "numpy"


def test_values_are_still_checked():
    in_turn(*[lambda T, at=at: T.arange(3.0).gather(0, T.tensor([at])) for at in (0, 2, 3, -1)])
    in_turn(*[lambda T, at=at: T.nn.functional.cross_entropy(T.eye(2), T.tensor([0, at])) for at in (1, -100, 2)])
    in_turn(*[lambda T, scale=scale: (T.arange(4.0) * scale).std() / scale for scale in (1, 1e-25, 1e25)])


def test_a_warning_comes_every_time():
    for _ in range(3):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            tl.ones(1).var()
            tl.where(tl.ones(1, dtype=tl.uint8), 1.0, 2.0)
        assert [each.filename for each in caught] == [__file__] * 2


def test_a_checkpoint_sees_the_same_tensors_when_a_replay_gives_up():
    def gradient(T, run, scale):
        x = (T.arange(4.0) * scale).requires_grad_()
        return T.autograd.grad(run(lambda x: x.std() * x.sin(), x).sum(), x)

    for scale in (1, 1e-25, 1, 1e-25):
        got = gradient(tl, lambda f, x: checkpoint(f, x, use_reentrant=False), scale)
        assert_same(got, gradient(torch, lambda f, x: f(x), scale))


def test_no_tensor_is_kept_alive():
    x, labels = tl.ones(4, 3), tl.zeros(4, dtype=tl.int64)
    F.cross_entropy(x, labels), tl.cat([x, x + 1]), x.type_as(other=labels)
    references = weakref.ref(x), weakref.ref(labels)
    del x, labels
    gc.collect()
    assert [each() for each in references] == [None, None]


def test_a_large_call_lets_go_of_its_temporaries_every_time():
    def peak():
        tracemalloc.start()
        try:
            x.isclose(x)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    with tl.backend("numpy"):
        x = tl.ones(1 << 23)
        assert max(peak() for _ in range(3)) < 4 * x.nbytes


def test_the_tables_are_bounded(monkeypatch):
    monkeypatch.setattr(_remembered, "MOST_ENTRIES", 16)
    for size in range(50):
        assert tl.ones(size).sum() == size
    assert max(map(len, (_remembered.PLANS, _remembered.SHORTCUTS, _remembered.SIGHTINGS))) <= 16


def test_an_error_that_comes_only_once_is_not_lost():
    """A GPU reports a fault once, and a signal handler raises once."""
    errors = []

    def exp(backend, x):
        if errors:
            raise errors.pop()
        return NotImplemented

    with tl.backend(tl.backends.Backend("once", tl.get_backend().xp, {"exp": exp})):
        for error in (IndexError, TimeoutError):
            tl.ones(3).exp(), tl.ones(3).exp()
            errors.append(error())
            with pytest.raises(error):
                tl.ones(3).exp()


def test_one_tensor_twice_is_another_call_than_two_tensors():
    def product(T, is_same):
        x = T.arange(3.0)
        return x.outer(x if is_same else x + 1)

    for first in (True, False):
        _remembered.forget_plans()
        in_turn(lambda T, first=first: product(T, first), lambda T, first=first: product(T, not first))


def test_a_result_that_was_detached_inside_stays_off_the_tape():
    def gradient(T, shift):
        x = (T.arange(6.0).view(2, 3) + shift).requires_grad_()
        return x.isnan(), T.autograd.grad(x.logsumexp(1).sum() + x.median(), x)[0]

    in_turn(lambda T: gradient(T, 0), lambda T: gradient(T, 100))


def test_indices_beside_whole_dimensions_are_new_and_checked_each_time():
    def picked(T, at):
        x, index = T.arange(24.0).view(2, 3, 4), T.tensor([at, 0])
        return x[:, index], x[index, ..., index], x[None, index, :, index[:, None]], x[:, x[0, :, 0] > at]

    in_turn(*[lambda T, at=at: picked(T, at) for at in (0, 1, -2, 2, 5)])


DRAWS = {
    "rand": lambda T: T.rand(3, 4),
    "randn": lambda T: T.randn(5),
    "randn_like": lambda T: T.randn_like(T.ones(4, 5).t()),
    "randint": lambda T: T.randint(3, 9, (6,)),
    "randperm": lambda T: T.randperm(7),
    "normal": lambda T: T.normal(T.arange(4.0), 2.0),
    "uniform_": lambda T: T.ones(2, 3).t().uniform_(-1, 1),
    "bernoulli": lambda T: T.bernoulli(T.linspace(0, 1, 9)),
    "multinomial": lambda T: T.multinomial(T.arange(6.0), 3),
    "dropout": lambda T: T.nn.functional.dropout(T.ones(4, 5), 0.3),
    "dropout_gradient": lambda T: T.autograd.grad(T.dropout(x := T.ones(4, 5).requires_grad_(), 0.3, True).sum(), x),
    "into_out": lambda T: T.rand(3, 4, out=T.empty(4, 3).t()),
    "own_generator": lambda T: T.rand(3, 4, generator=T.Generator().manual_seed(5)),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_replay_draws_anew_from_the_current_stream(draw):
    def draws(T, seed):
        T.manual_seed(seed)
        return [draw(T) for _ in range(3)], T.rand(3, 4)

    in_turn(lambda T: draws(T, 1), lambda T: draws(T, 2))


def test_an_in_place_op_is_replayed_on_new_values_and_views():
    def updated(T, shift):
        leaf = (T.arange(6.0) + shift).requires_grad_()
        whole, base = leaf * 1, leaf * 2
        whole.clamp_(1, 4).masked_fill_(leaf > 3, 7)
        base[:3].addcmul_(leaf[3:], leaf[:3]).sigmoid_()
        return whole, base, T.autograd.grad((whole * base).sum(), leaf)

    in_turn(lambda T: updated(T, 0.5), lambda T: updated(T, -2.5))


def test_a_refused_draw_leaves_the_stream_alone():
    def after_a_refusal(T):
        T.manual_seed(0)
        for weight in (1.0, 2.0, -1.0):
            with contextlib.suppress(RuntimeError):
                T.multinomial(T.full((4,), weight), 2)
        return T.rand(3)

    in_turn(after_a_refusal)


def test_a_number_that_recurs_is_not_confused_with_the_next():
    numbers = (0.0, -0.0, 0.0, 2.0, float("nan"), 1e300, 2.0)
    in_turn(*[lambda T, number=number: 1 / (T.ones(2) * number) for number in numbers])

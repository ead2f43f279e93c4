"""utils.checkpoint, against the same program without it."""

import contextlib
import dataclasses
import gc
import importlib
import tracemalloc
import weakref

import pytest
from sequence_reference import check, derivatives, flattened, normal

import tensorlite as tl
from tensorlite import nn
from tensorlite.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential, set_checkpoint_early_stop


def kept(function, *args, **kwargs):
    return checkpoint(function, *args, use_reentrant=False, **kwargs)


def direct(function, *args, **kwargs):
    return function(*args, **kwargs)


def assert_equal(got, wanted):
    for a, b in zip(flattened(got), flattened(wanted), strict=True):
        assert a.dtype == b.dtype and tl.allclose(a, b, 1e-11, 1e-11)


@pytest.mark.parametrize("reentrant", [False, True])
def test_values_derivatives_and_random_state(reentrant, backend):
    layers = nn.TransformerEncoderLayer(4, 2, 6, 0.3).double(), nn.GRU(4, 4).double()

    def run(call):
        def inner(x, gain):
            y, last = layers[1](x)
            return y.mul_(gain).relu_()[1:], last.exp(), x

        def outer(x):
            y, last, same = call(inner, layers[0](x), 2)
            return y.tanh() * same[:1], last

        tl.manual_seed(0)
        x = normal(tl, 3, 2, 4)
        outputs, between = call(outer, x), tl.rand(2)
        outputs[0].add_(1)
        return derivatives(tl, outputs, [x, *layers[0].parameters(), *layers[1].parameters()]), between, tl.rand(2)

    assert_equal(run(lambda *args: checkpoint(*args, use_reentrant=reentrant)), run(direct))


def test_a_gradient_penalty_through_a_weight_that_the_first_pass_skips():
    def run(call):
        x, w = normal(tl, 3), normal(tl, 3, seed=1)
        y = call(lambda x: (x * w.exp().sin()).tanh(), x).sum()
        return tl.autograd.grad(y + tl.autograd.grad(y, x, create_graph=True)[0].square().sum(), w)

    assert_equal(run(kept), run(direct))


def test_a_sequence_in_segments(backend):
    def program(T, model, x):
        module = importlib.import_module(f"{T.__name__}.utils.checkpoint")
        return module.checkpoint_sequential(model, 3, x, use_reentrant=False)

    check(lambda T: T.nn.Sequential(*(T.nn.Tanh() if n % 2 else T.nn.Linear(3, 3) for n in range(7))), program, (2, 3))


@dataclasses.dataclass
class Result:
    value: tl.Tensor


@pytest.mark.parametrize(("pack", "unpack"), [(lambda y: {"y": [y]}, lambda r: r["y"][0]), (Result, lambda r: r.value)])
def test_intermediates_are_freed_and_the_function_runs_once_more(pack, unpack):
    made = []

    def function(*, x):
        made.append(weakref.ref(hidden := x * 2))
        return pack(hidden.sin() * hidden)

    gc.disable()
    try:
        result = unpack(kept(function, x=normal(tl, 3))).sum()
        assert [each() for each in made] == [None]
        result.backward(retain_graph=True)
        result.backward()
        assert [each() for each in made] == [None, None]
    finally:
        gc.enable()
    with pytest.raises(RuntimeError, match="second time"):
        result.backward()


def test_peak_memory_falls():
    def peak(segments):
        tracemalloc.start()
        checkpoint_sequential([tl.sin] * 64, segments, tl.ones(20_000, requires_grad=True), False).sum().backward()
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    with tl.backend("numpy"):
        assert peak(8) < peak(1) / 3


def test_the_second_run_has_the_first_ones_settings_and_its_own_context():
    seen, weight = [], tl.randn(3, 3, requires_grad=True)

    @contextlib.contextmanager
    def note(name):
        seen.append(name)
        yield

    def function(x):
        seen.append((tl.get_backend().name, (y := x @ weight).dtype))
        return y.sin()

    with tl.backend("numpy"), tl.amp.autocast("cpu"):
        y = kept(function, tl.ones(2, 3), context_fn=lambda: (note("first"), note("second")))
    y.sum().backward()
    assert seen == ["first", ("numpy", tl.bfloat16), "second", ("numpy", tl.bfloat16)]


def test_a_function_that_overwrites_its_input_is_not_run_again():
    def run(call):
        x = normal(tl, 3)
        return tl.autograd.grad(call(lambda y: y.mul_(3).sin(), x + 1).sum(), x)

    assert_equal(run(kept), run(direct))


@pytest.mark.parametrize("changed", [0, 1])
def test_a_changed_input_or_weight_is_an_error(changed):
    x, weight = tensors = normal(tl, 3), normal(tl, 3)
    y = kept(lambda x: (x + 1).exp() * weight, x)
    tensors[changed].detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


def test_a_function_that_changes_its_mind_is_an_error():
    choices = [tl.sin, tl.cos]
    with pytest.raises(CheckpointError, match="other ops"):
        kept(lambda x: choices.pop()(x), normal(tl, 3)).sum().backward()


def test_the_reentrant_form_keeps_its_limits():
    with pytest.warns(UserWarning, match="none of the inputs"):
        assert not checkpoint(nn.Linear(2, 2), tl.ones(2), use_reentrant=True).requires_grad
    with pytest.warns(UserWarning, match="use_reentrant"), pytest.raises(ValueError, match="keyword"):
        checkpoint(tl.sum, normal(tl, 2), dim=0)


@pytest.mark.parametrize("early_stop, overridden, runs", [(True, None, 1), (False, None, 2), (True, False, 2)])
def test_the_second_run_stops_when_it_has_enough(early_stop, overridden, runs):
    ends, x = [], tl.ones(3, requires_grad=True)

    def function(x):
        y = x.sin()
        ends.append(None)
        return y + 1

    with contextlib.nullcontext() if overridden is None else set_checkpoint_early_stop(overridden):
        y = kept(function, x, early_stop=early_stop)
    y.sum().backward()
    assert len(ends) == runs
    assert_equal(x.grad, x.cos())


def test_the_determinism_check_can_be_turned_off():
    def gradient(check):
        functions, x = [tl.sin, tl.cos], tl.ones(3, requires_grad=True)
        kept(lambda x: functions.pop()(x), x, determinism_check=check).sum().backward()
        return x.grad

    assert_equal(gradient("none"), -tl.ones(3).sin())
    with pytest.raises(CheckpointError):
        gradient("default")
    with pytest.raises(ValueError, match="determinism_check"):
        gradient("some")


def test_the_reentrant_form_does_not_record_its_first_run():
    recording, x = [], tl.ones(3, requires_grad=True)
    checkpoint(lambda x: recording.append(tl.is_grad_enabled()) or x.sin(), x, use_reentrant=True).sum().backward()
    assert recording == [False, True]

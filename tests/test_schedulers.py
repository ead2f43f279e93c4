"""Learning-rate schedules, against PyTorch step by step."""

import copy

import numpy as np
import pytest
import torch
from sequence_reference import check_refused

import tensorlite as tl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Halving:
    def __init__(self):
        self.calls = 0

    def __call__(self, epoch):
        self.calls += 1
        return 0.5 ** (self.calls // 3)


def warmup(L):
    class Warmup(L._LRScheduler):
        def get_lr(self):
            assert self._get_lr_called_within_step
            return [lr * min(1, self._step_count / 4) + self.last_epoch for lr in self.base_lrs]

    return Warmup


SIMPLE = {
    "step": lambda L, o, **k: L.StepLR(o, 3, 0.5, **k),
    "multistep": lambda L, o, **k: L.MultiStepLR(o, [0, 2, 6, 6, 9], 0.5, **k),
    "exponential": lambda L, o, **k: L.ExponentialLR(o, 0.9, **k),
    "constant": lambda L, o, **k: L.ConstantLR(o, 0.25, 6, **k),
    "linear": lambda L, o, **k: L.LinearLR(o, 0.1, 0.8, 8, **k),
    "linear to zero": lambda L, o, **k: L.LinearLR(o, 1.0, 0.0, 4, **k),
    "polynomial": lambda L, o, **k: L.PolynomialLR(o, 9, 2.0, **k),
    "cosine": lambda L, o, **k: L.CosineAnnealingLR(o, 5, 0.01, **k),
    "lambda": lambda L, o, **k: L.LambdaLR(o, [lambda epoch: 1 / (epoch + 1), Halving()], **k),
    "multiplicative": lambda L, o, **k: L.MultiplicativeLR(o, lambda epoch: 1 - epoch / 50, **k),
    "restarts": lambda L, o, **k: L.CosineAnnealingWarmRestarts(o, 3, eta_min=0.01, **k),
    "longer restarts": lambda L, o, **k: L.CosineAnnealingWarmRestarts(o, 2, 2, **k),
    "cyclic": lambda L, o, **k: L.CyclicLR(o, [0.01, 0.02], 0.3, 2, 3, "triangular2", **k),
    "cyclic range": lambda L, o, **k: L.CyclicLR(o, 0.01, 0.3, 3, mode="exp_range", gamma=0.9, **k),
    "cyclic custom": lambda L, o, **k: L.CyclicLR(o, 0.01, 0.3, 2, scale_fn=Halving(), cycle_momentum=False, **k),
    "one cycle": lambda L, o, **k: L.OneCycleLR(o, [0.5, 1.0], epochs=2, steps_per_epoch=8, **k),
    "three phases": lambda L, o, **k: L.OneCycleLR(o, 0.5, 17, anneal_strategy="linear", three_phase=True, **k),
    "subclass": lambda L, o, **k: warmup(L)(o, **k),
    "swa": lambda L, o, **k: L.SWALR(o, [0.05, 0.5], 5, **k),
    "swa linear": lambda L, o, **k: L.SWALR(o, 0.05, 7, "linear", **k),
    "swa at once": lambda L, o, **k: L.SWALR(o, 0.05, 0, **k),
}


def of(L, o, names):
    return [SIMPLE[name](L, o) for name in names.split(",")]


SCHEDULES = SIMPLE | {
    "chained": lambda L, o: L.ChainedScheduler(of(L, o, "constant,exponential,cosine,step")),
    "sequential": lambda L, o: L.SequentialLR(o, of(L, o, "linear,cosine,polynomial,lambda"), [3, 8, 11]),
    "sequential cycles": lambda L, o: L.SequentialLR(o, of(L, o, "constant,longer restarts,exponential"), [2, 11]),
    "no warm-up": lambda L, o: L.SequentialLR(o, [L.LinearLR(o, total_iters=0), *of(L, o, "cosine")], [0]),
    "nested": lambda L, o: L.SequentialLR(o, [L.ChainedScheduler(of(L, o, "linear,step")), *of(L, o, "cosine")], [5]),
    "plateau": lambda L, o: L.ReduceLROnPlateau(o, factor=0.5, patience=1, cooldown=1, min_lr=[0.03, 0], threshold=0.2),
    "plateau max": lambda L, o: L.ReduceLROnPlateau(o, "max", 0.1, 0, 0.1, "abs", eps=1e-4),
}


class Run:
    def __init__(self, T, name, optimizer="SGD", lr=0.1):
        self.T, self.name, self.seen = T, name, []
        groups = [{"params": [T.ones(1)]}, {"params": [T.ones(1)], "lr": 0.4}]
        self.optimizer = getattr(T.optim, optimizer)(groups, lr)
        self.start()

    def start(self, **keywords):
        names = vars(self.T.optim.lr_scheduler) | vars(self.T.optim.swa_utils)
        self.scheduler = SCHEDULES[self.name](type("Names", (), names), self.optimizer, **keywords)
        return self

    def steps(self, epochs, jump=False):
        for epoch in epochs:
            for group, last in zip(self.optimizer.param_groups, self.scheduler.get_last_lr()):
                self.seen += [float(group["lr"]), float(last), group.get("momentum", 0), *group.get("betas", ())]
            self.optimizer.step()
            self.scheduler.step(*[np.sin(epoch) + 1] if "plateau" in self.name else [epoch] * jump)
        return self

    def state(self):
        return copy.deepcopy((self.optimizer.state_dict(), self.scheduler.state_dict()))

    def load(self, state):
        self.optimizer.load_state_dict(state[0])
        self.scheduler.load_state_dict(state[1])
        return self


def assert_agree(scenario):
    ours, theirs = scenario(tl).seen, scenario(torch).seen
    assert theirs and ours == pytest.approx(theirs, rel=1e-9, abs=1e-15)


@pytest.mark.parametrize("name", SCHEDULES)
def test_each_step_agrees_even_after_a_change_from_outside(name):
    def scenario(T):
        run = Run(T, name, "Adam").steps(range(3))
        run.optimizer.param_groups[0]["lr"] *= 0.7
        return run.steps(range(3, 16))

    assert_agree(lambda T: Run(T, name).steps(range(16)))
    assert_agree(scenario)


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_saved_state_resumes_in_either_library(name):
    expected = Run(torch, name).steps(range(16)).seen
    for saver, loader in ((tl, tl), (tl, torch), (torch, tl)):
        first = Run(saver, name).steps(range(4))
        assert first.seen + Run(loader, name).load(first.state()).steps(range(4, 16)).seen == pytest.approx(expected)


@pytest.mark.parametrize("name", SIMPLE)
def test_last_epoch_and_explicit_epochs(name):
    for last in (2, 5):
        assert_agree(lambda T: Run(T, name).steps(range(last + 1)).start(last_epoch=last).steps(range(8)))  # noqa: B023
    assert_agree(lambda T: Run(T, name).steps([1, 7, 2.5, 0, 14, 6, 6], jump=True))


@pytest.mark.parametrize("name", ["cosine", "sequential", "plateau", "cyclic"])
def test_a_tensor_rate_is_updated_in_place(name):
    rate = tl.tensor(0.1, dtype=tl.float64)
    run = Run(tl, name, lr=rate).steps(range(10))
    assert run.optimizer.param_groups[0]["lr"] is rate
    assert run.seen == pytest.approx(Run(torch, name).steps(range(10)).seen)


def test_stepping_before_the_optimizer_warns():
    with pytest.warns(UserWarning, match="before `optimizer.step"):
        Run(tl, "step").scheduler.step()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda L, o: L.StepLR(None, 1),
        lambda L, o: L.StepLR(o, 1, last_epoch=3),
        lambda L, o: L.LambdaLR(o, [abs, abs]),
        lambda L, o: L.LinearLR(o, 0),
        lambda L, o: L.ConstantLR(o, 2),
        lambda L, o: L.ReduceLROnPlateau(o, "best"),
        lambda L, o: L.CyclicLR(o, 0.1, 1),
        lambda L, o: L.OneCycleLR(o, 0.1, epochs=3, cycle_momentum=False),
        lambda L, o: L.OneCycleLR(o, 0.1, 10, cycle_momentum=False).step(11),
        lambda L, o: L.CosineAnnealingWarmRestarts(o, 2.5),
        lambda L, o: L.SequentialLR(o, [L.StepLR(o, 1)], [1]),
        lambda L, o: L.ChainedScheduler([L.ReduceLROnPlateau(o)]),
        lambda L, o: L.ChainedScheduler([L.StepLR(o, 1)], copy.deepcopy(o)),
    ],
)
def test_misuse_raises_as_in_pytorch(misuse):
    check_refused(lambda T: misuse(T.optim.lr_scheduler, T.optim.Adagrad([T.ones(1)])))

"""Optimizers and weight averaging, against PyTorch."""

import copy
import pickle
import pkgutil

import numpy as np
import pytest
import torch
from reference import assert_same
from sequence_reference import check_refused, normal

import tensorlite as tl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def converted(value, T):
    """A saved state, for the other library."""
    if isinstance(value, dict):
        return {key: converted(each, T) for key, each in value.items()}
    if isinstance(value, list):
        return [converted(each, T) for each in value]
    return T.tensor(value.numpy(force=True)) if hasattr(value, "numpy") else value


def train(T, name, settings, saved=None, steps=9):
    rng = np.random.default_rng(0)
    values = [T.tensor(rng.normal(size=(5, 3))).t(), T.tensor(rng.normal(size=(4, 2)))]
    if name != "Muon":
        values += [T.tensor(rng.normal(size=(2, 2, 3))), T.tensor(rng.normal(size=4)), T.tensor(0.3).double()]
    if name not in ("Muon", "Adafactor"):
        values += [T.tensor(np.array([1 + 2j, -0.5j]))]
    params = [T.nn.Parameter(x) for x in [*values, T.ones(1, 1).double()]]
    optimizer = getattr(T.optim, name)([{"params": params[:1], "lr": 0.02}, {"params": params[1:]}], 0.05, **settings)
    if saved is not None:
        optimizer.load_state_dict(converted(saved, T))
    for step in range(steps):
        optimizer.zero_grad(set_to_none=step % 2 == 0)
        sum(((x - 0.1 * step).abs() - 1).square().sum() for x in params[:-1]).backward()
        optimizer.step()
        optimizer.param_groups[1]["lr"] *= 0.9
    return params, optimizer.state_dict()


def flat(saved):
    return saved["param_groups"], [(key, sorted(state.items())) for key, state in saved["state"].items()]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in "ASGD Adadelta Adafactor Adagrad Adamax Muon NAdam RAdam RMSprop Rprop".split()),
        ("ASGD", {"lambd": 0.3, "t0": 3, "weight_decay": 0.1, "maximize": True}),
        ("Adadelta", {"rho": 0.5, "weight_decay": 0.1, "maximize": True}),
        ("Adafactor", {"d": 1.5, "eps": (0.5, 2.0), "weight_decay": 0.1, "maximize": True, "beta2_decay": -0.5}),
        ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1, "eps": 0.1}),
        ("Adamax", {"betas": (0.5, 0.7), "eps": 0.1, "weight_decay": 0.1}),
        ("Muon", {"nesterov": False, "adjust_lr_fn": "match_rms_adamw", "ns_steps": 2}),
        ("NAdam", {"weight_decay": 0.1, "momentum_decay": 0.5, "eps": 0.1}),
        ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
        ("RAdam", {"betas": (0.5, 0.9), "weight_decay": 0.1, "eps": 0.1}),
        ("RAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
        ("RMSprop", {"centered": True, "momentum": 0.5, "weight_decay": 0.1, "eps": 0.1, "alpha": 0.8}),
        ("Rprop", {"etas": (0.3, 2.0), "step_sizes": (0.01, 0.3)}),
    ],
)
def test_optimizers_follow_pytorch_and_read_its_state(name, settings, backend):
    tolerance = 3e-2 if name == "Muon" else 1e-10  # Muon works in bfloat16
    if name == "Muon" and backend.name == "array_api_strict":
        with pytest.raises(TypeError, match="has no bfloat16"):
            train(tl, name, settings)
        return
    (ours, our_state), (theirs, their_state) = (train(T, name, settings) for T in (tl, torch))
    assert_same((ours, flat(our_state)), (theirs, flat(their_state)), tolerance)
    resumed = train(tl, name, {}, their_state, 2)[0], train(torch, name, {}, our_state, 2)[0]
    assert_same(*resumed, tolerance)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
        ("Adam", {"weight_decay": 0.1, "betas": (0.8, 0.5), "amsgrad": True}),
        ("Adam", {"eps": 0.1, "maximize": True}),
        ("AdamW", {}),
    ],
)
def test_sgd_and_adam_follow_pytorch_and_resume_from_their_state(name, settings, backend):
    def run(T):
        rng = np.random.default_rng(0)
        params = [
            T.tensor(rng.normal(size=(37, 3))).t(),
            T.tensor(rng.normal(size=40)).float(),
            T.tensor([1 + 2j]),
            T.ones(1),
        ]
        params = [T.nn.Parameter(x) for x in params]

        def create():
            return getattr(T.optim, name)(
                [{"params": params[:1], "lr": 0.02}, {"params": params[1:]}], lr=0.05, **settings
            )

        def closure():
            optimizer.zero_grad(set_to_none=step % 2 == 0)
            loss = sum((x.abs() - 1).square().sum() for x in params[:3])
            loss.backward()
            return loss

        optimizer, losses = create(), []
        for step in range(6):
            if step == 3:
                optimizer.param_groups[1]["lr"] /= 2
                saved, optimizer = optimizer.state_dict(), create()
                optimizer.load_state_dict(saved)
            losses.append(optimizer.step(closure).float())
        saved = optimizer.state_dict()
        return (
            params,
            losses,
            saved["param_groups"],
            [(key, list(state.items())) for key, state in saved["state"].items()],
        )

    assert_same(run(tl), run(torch))


def test_a_step_makes_an_older_graph_raise(backend):
    w = tl.nn.Parameter(tl.ones(3))
    loss = (w * w).sum()
    loss.backward(retain_graph=True)
    tl.optim.SGD([w]).step()
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@pytest.mark.parametrize(
    ("name", "settings"), [("SGD", {"momentum": 0.9, "dampening": 0.5, "weight_decay": 0.1}), ("Adam", {})]
)
def test_a_parameter_that_is_listed_twice_steps_as_in_pytorch(name, settings, backend):
    def run(T):
        p = normal(T, 3)
        optimizer = getattr(T.optim, name)([p, p], 0.1, **settings)
        for seed in range(3):
            p.grad = normal(T, 3, seed=seed).detach()
            optimizer.step()
        return p, flat(optimizer.state_dict())[1][0][1]

    assert_same(run(tl), run(torch))


@pytest.mark.parametrize(("name", "settings"), [("SGD", {"momentum": 0.9, "dampening": 0.5}), ("Adam", {})])
def test_a_refused_step_does_not_count(name, settings, backend):
    def run(T):
        p = T.ones(1).expand(2).requires_grad_()
        p.grad, optimizer = T.tensor([1.0, -2.0]), getattr(T.optim, name)([p], 0.1, **settings)
        if T is tl:  # PyTorch is the reference for a run that had no such step
            with pytest.raises(RuntimeError, match="memory"):
                optimizer.step()
        p.data = T.ones(2)
        optimizer.step()
        return p, flat(optimizer.state_dict())

    assert_same(run(tl), run(torch))


OBJECTIVES = {
    "rosenbrock": lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(),
    "wavy": lambda x: (3 * x).sin().sum() + 0.1 * x.square().sum(),
    "shallow": lambda x: (1e-3 * (x - 40).square() + 1).sqrt().sum(),
    "kinked": lambda x: (x - 0.3).abs().sum() + x[0] ** 2,
}


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(
    "settings",
    [
        {"lr": 0.1, "max_iter": 3},
        {"line_search_fn": "strong_wolfe", "max_iter": 4, "max_eval": 12, "history_size": 3},
        {"line_search_fn": "strong_wolfe", "max_iter": 2, "lr": 30},
        {"line_search_fn": "strong_wolfe", "max_iter": 3, "lr": 1e-3, "tolerance_grad": 1e-2},
    ],
)
def test_lbfgs_probes_the_points_that_pytorch_does(objective, settings):
    def run(T):
        parts = [T.tensor(x, requires_grad=True) for x in np.split(np.random.default_rng(1).normal(size=5), [2])]
        optimizer, probed = T.optim.LBFGS(parts, **settings), []

        def closure():
            # One library computes the objective for both: on a nearly straight line, its last bit moves the next probe.
            probed.append(T.cat(parts).detach())
            x = torch.tensor(probed[-1].numpy(), requires_grad=True)
            (loss := OBJECTIVES[objective](x)).backward()
            parts[0].grad, parts[1].grad = T.tensor(x.grad.numpy()).split([2, 3])
            return loss.item()

        losses = []
        for _ in range(3):
            losses.append(optimizer.step(closure))
            saved, optimizer = optimizer.state_dict(), T.optim.LBFGS(parts)
            optimizer.load_state_dict(saved)
        return probed, T.tensor(np.array(losses)), parts, [saved["state"][0][key] for key in ("func_evals", "n_iter")]

    assert_same(run(tl), run(torch), 1e-7)


def test_lbfgs_solves_a_complex_problem_and_stops(backend):
    z, goal = tl.zeros(2, dtype=tl.complex128, requires_grad=True), tl.tensor([1 + 2j, -3j], dtype=tl.complex128)
    optimizer = tl.optim.LBFGS([z], max_iter=100, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (loss := (z - goal).abs().square().sum()).backward()
        return loss

    assert optimizer.step(closure).item() == pytest.approx(14)
    assert z.tolist() == pytest.approx(goal.tolist()) and optimizer.state[z]["func_evals"] < 10


def test_users_optimizers_get_hooks_and_state():
    def run(T):
        from importlib import import_module

        base, seen = import_module(f"{T.__name__}.optim.optimizer"), []

        class Sign(T.optim.Optimizer):
            def __init__(self, params, lr=base.required):
                super().__init__(params, {"lr": lr})

            def __setstate__(self, state):
                super().__setstate__(state)
                seen.append("restored")

            @T.no_grad()
            def step(self, closure=None, scale=1):
                for group in self.param_groups:
                    for p in group["params"]:
                        self.state[p].setdefault("past", []).append(p.grad.double())
                        p.sub_(p.grad.sign(), alpha=group["lr"] * scale)
                return "stepped"

        p = T.nn.Parameter(T.ones(2))
        p.grad = T.tensor([1.0, -2.0])
        with pytest.raises(ValueError, match="required"):
            Sign([p])
        optimizer = Sign([("weight", p)], 0.5)
        optimizer.register_step_pre_hook(lambda o, args, kwargs: (args, {"scale": 3}))
        optimizer.register_step_post_hook(lambda o, args, kwargs: seen.append((len(args), kwargs)))
        optimizer.register_state_dict_pre_hook(lambda o: seen.append("second"))
        optimizer.register_state_dict_pre_hook(lambda o: seen.append("first"), prepend=True)
        optimizer.register_state_dict_post_hook(lambda o, saved: saved | {"note": 1})
        optimizer.register_load_state_dict_pre_hook(lambda o, saved: seen.append(saved.pop("note")))
        optimizer.register_load_state_dict_post_hook(lambda o: seen.append("loaded"))
        with base.register_optimizer_step_pre_hook(lambda *_: seen.append("any")):
            seen.append(optimizer.step())
        optimizer.step()
        optimizer.load_state_dict(saved := optimizer.state_dict())
        return p, seen, saved["note"], saved["param_groups"], optimizer.state[p]["past"]

    assert_same(run(tl), run(torch))


def test_a_subclass_that_calls_super_runs_hooks_once():
    class Clipped(tl.optim.Adam):
        def step(self, closure=None):
            return super().step(closure)

    optimizer, seen = Clipped([tl.ones(1, requires_grad=True)]), []
    optimizer.register_step_post_hook(lambda *_: seen.append(1))
    assert optimizer.step(lambda: 7) == 7 and seen == [1]


def test_a_base_without_a_step_leaves_that_of_another_in_force():
    def run(T):
        class Logged(T.optim.Optimizer):
            pass

        class Clipped(T.optim.SGD):
            def step(self):
                p.grad.clamp_(max=0.1)
                super().step()

        class Both(Logged, Clipped):
            pass

        p, seen = T.ones(2, requires_grad=True), []
        p.grad, optimizer = T.ones(2), Both([p], 1.0)
        optimizer.register_step_post_hook(lambda *_: seen.append(p.detach().clone()))
        optimizer.step()
        return seen[-1]

    assert_same(run(tl), run(torch))


def test_copies_of_an_optimizer_are_independent():
    p = tl.ones(2, requires_grad=True)
    p.grad, optimizer = tl.ones(2), tl.optim.RMSprop([p])
    optimizer.register_step_post_hook(lambda *_: None)
    optimizer.step()
    loaded = tl.optim.RMSprop([p])
    loaded.load_state_dict(optimizer.state_dict())
    copies = [loaded, copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer))]
    optimizer.step()
    assert [each.state[each.param_groups[0]["params"][0]]["step"].item() for each in copies] == [1, 1, 1]


def test_an_old_state_with_plain_counts_and_fewer_settings_resumes():
    def run(T):
        p = T.nn.Parameter(T.ones(2))
        p.grad, optimizer = T.tensor([1.0, -2.0]), T.optim.AdamW([p])
        group = {"lr": 0.1, "betas": (0.9, 0.99), "eps": 1e-8, "weight_decay": 0.5, "params": [140234]}
        state = {"step": 7, "exp_avg": T.ones(2), "exp_avg_sq": T.ones(2)}
        optimizer.load_state_dict({"state": {140234: state}, "param_groups": [group]})
        optimizer.step()
        return p

    assert_same(run(tl), run(torch))


def test_a_plain_count_advances_with_sparse_gradients(backend):
    def run(T):
        table = T.nn.Embedding.from_pretrained(T.ones(4, 2), freeze=False, sparse=True)
        optimizer = T.optim.Adagrad(table.parameters(), 0.1, lr_decay=0.5)
        (saved := optimizer.state_dict())["state"][0]["step"] = 3
        optimizer.load_state_dict(saved)
        for _ in range(3):
            table(T.tensor([1, 2])).sum().backward()
            optimizer.step()
        return table.weight, float(optimizer.state[table.weight]["step"])

    assert_same(run(tl), run(torch))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda optim, p: optim.SGD([]),
        lambda optim, p: optim.SGD(p),
        lambda optim, p: optim.SGD([p], lr=-1),
        lambda optim, p: optim.SGD([p], nesterov=True),
        lambda optim, p: optim.Adam([p], betas=(1.0, 0.9)),
        lambda optim, p: optim.Adam([p * 2]),
        lambda optim, p: optim.RMSprop([p], alpha=-1),
        lambda optim, p: optim.Adadelta([p], rho=2),
        lambda optim, p: optim.Adagrad([p], lr=p.detach()),
        lambda optim, p: optim.Adamax([p], betas=(0.9, 1.0)),
        lambda optim, p: optim.Adam([p], lr="1e-3"),
        lambda optim, p: optim.Rprop([p], etas=(1.5, 2)),
        lambda optim, p: optim.Adafactor([p], d=0.5),
        lambda optim, p: optim.Muon([p]),
        lambda optim, p: optim.LBFGS([{"params": [p]}, {"params": [p.detach()]}]),
        lambda optim, p: optim.LBFGS([p]).step(),
        lambda optim, p: optim.SGD([{"params": [("name", p)]}, {"params": [p.detach()]}]),
        lambda optim, p: optim.SGD([p]).load_state_dict({"state": {}, "param_groups": []}),
        lambda optim, p: optim.swa_utils.get_ema_avg_fn(1.5),
    ],
)
def test_misuse_raises_as_in_pytorch(misuse):
    check_refused(lambda T: misuse(T.optim, T.ones(2, requires_grad=True)))


@pytest.mark.parametrize(
    "options",
    [
        lambda swa: {},
        lambda swa: {"use_buffers": True, "avg_fn": swa.get_swa_avg_fn()},
        lambda swa: {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.7), "use_buffers": True},
        lambda swa: {"avg_fn": lambda average, new, count: average * 0.5 + new * count},
    ],
)
def test_weight_averaging(options, backend):
    def run(T):
        rng, swa = np.random.default_rng(0), T.optim.swa_utils
        model = T.nn.Sequential(T.nn.Linear(3, 2), T.nn.BatchNorm1d(2))
        averaged, batches = swa.AveragedModel(model, **options(swa)), T.tensor(rng.normal(size=(4, 6, 3))).float()
        for batch in batches:
            for p in model.parameters():
                p.data.copy_(T.tensor(rng.normal(size=p.shape)))
            model(batch)
            averaged.update_parameters(model)
        before = copy.deepcopy(averaged.state_dict())
        swa.update_bn([(batch, None) for batch in batches], averaged.eval())
        return list(before.items()), averaged(batches[0]), averaged.module[1].momentum

    assert_same(run(tl), run(torch))


def test_a_slow_moving_average_does_not_drift():
    def run(T):
        average, update = normal(T, 50).detach().float(), T.optim.swa_utils.get_ema_multi_avg_fn(0.9999)
        weights = average * 1.003
        for count in range(1000):
            update([average], [weights], count)
        return average

    assert_same(run(tl), run(torch), 1e-6)


def test_each_optimizer_can_be_imported_from_its_module_in_pytorch():
    for name in tl.optim.__all__:
        path = getattr(getattr(torch.optim, name), "__module__", "").removeprefix("torch.optim")
        if path and not path.startswith("._"):
            assert pkgutil.resolve_name(f"tensorlite.optim{path}:{name}") is getattr(tl.optim, name)

"""Clipping, parametrizations and the other tools of nn.utils, against PyTorch."""

import copy
import math
import pickle
import sys

import pytest
import torch
from reference import assert_same
from sequence_reference import check, check_refused, normal, twins

import tensorlite as tl

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

LAYERS = {
    "linear": (lambda T: T.nn.Linear(4, 3), (2, 4)),
    "conv": (lambda T: T.nn.Conv1d(2, 3, 2), (2, 2, 4)),
    "transposed": (lambda T: T.nn.ConvTranspose1d(2, 3, 2), (2, 2, 4)),
}


def with_grads(T, *scales):
    params = [T.nn.Parameter(T.zeros(n + 2, 2, dtype=T.float64)) for n in range(len(scales) + 1)]
    for param, scale in zip(params, scales):  # the last has no gradient
        param.grad = normal(T, *param.shape).detach() * scale
    return params


@pytest.mark.parametrize("norm_type", [2, 1, 3.5, math.inf, "inf"])
def test_clipping(norm_type, backend):
    def run(T, *scales):
        params, others = with_grads(T, *scales), with_grads(T, *scales)
        total = T.nn.utils.clip_grad_norm_(iter(params), 0.7, norm_type)
        alone = T.nn.utils.clip_grad_norm_(others[0], T.tensor(2.0), norm_type)
        if scales:
            T.nn.utils.clip_grad_value_(others, 0.25)
        return total, alone, [param.grad for param in params + others]

    for scales in [(1, 3), (1e-3, 1e-2), (0,), (), (1, math.inf), (math.nan, 1)]:
        assert_same(run(tl, *scales), run(torch, *scales))


def test_clipping_a_spent_generator_warns():
    with pytest.warns(UserWarning, match="empty generator"):
        tl.nn.utils.clip_grad_norm_((x for x in ()), 1)


def interface(T, hooked):
    return T.nn.utils if hooked else T.nn.utils.parametrizations


def thrice(T, layer, x):
    """Twice in training before one backward pass, as a discriminator is, and then in evaluation."""
    return layer(x), layer(x * 2), layer.eval()(x)


@pytest.mark.parametrize("hooked", [True, False])
@pytest.mark.parametrize(
    ("norm", "kind", "options"),
    [
        *(("weight_norm", "conv", {"dim": dim}) for dim in (0, 1, 2, -1, -2, None)),
        ("weight_norm", "linear", {"name": "bias"}),
        *(("spectral_norm", kind, {}) for kind in LAYERS),
        ("spectral_norm", "conv", {"dim": 2, "n_power_iterations": 3}),
        ("spectral_norm", "linear", {"name": "bias"}),
    ],
    ids=str,
)
def test_weight_and_spectral_norm(norm, kind, options, hooked, backend, monkeypatch):
    # The second derivative of PyTorch's fused weight norm fails its own gradgradcheck, so it gets the formula.
    for owner in (torch, sys.modules["torch.nn.utils.weight_norm"]):
        monkeypatch.setattr(owner, "_weight_norm", lambda v, g, dim: v * (g / torch.norm_except_dim(v, 2, dim)))
    build, shape = LAYERS[kind]
    check(lambda T: getattr(interface(T, hooked), norm)(build(T), **options), thrice, shape)


@pytest.mark.parametrize("hooked", [True, False])
@pytest.mark.parametrize("norm", ["weight_norm", "spectral_norm"])
def test_a_norm_survives_pickling_and_can_be_removed(norm, hooked):
    def run(T, layer):
        x = normal(T, 2, 4)
        before = layer.eval()(x)
        if hooked:
            getattr(T.nn.utils, f"remove_{norm}")(layer)
        else:
            T.nn.utils.parametrize.remove_parametrizations(layer, "weight")
        return before, layer(x), list(layer.state_dict()), list(layer.parameters()), type(layer).__name__

    ours, theirs = twins(lambda T: getattr(interface(T, hooked), norm)(T.nn.Linear(4, 3)))
    assert_same(run(tl, pickle.loads(pickle.dumps(ours))), run(torch, theirs))


@pytest.mark.parametrize("hooked", [True, False])
def test_what_the_norms_do_to_a_fresh_layer(hooked):
    layer, x = tl.nn.GRU(4, 3), tl.randn(2, 4)
    before = layer(x)[0]
    assert tl.allclose(interface(tl, hooked).weight_norm(layer, "weight_hh_l0")(x)[0], before, atol=1e-6)
    layer = interface(tl, hooked).spectral_norm(tl.nn.Linear(4, 6), n_power_iterations=200)
    layer(x)
    assert torch.linalg.matrix_norm(torch.tensor(layer.weight.tolist()), 2).item() == pytest.approx(1, abs=1e-4)


def test_the_hook_form_of_weight_norm_loads_into_the_newer_one():
    old, new = (tl.nn.Sequential(interface(tl, hooked).weight_norm(tl.nn.Linear(4, 3))) for hooked in (True, False))
    new.load_state_dict(old.state_dict())
    assert new(tl.eye(4)).equal(old(tl.eye(4)))


@pytest.mark.parametrize("shape", [(3, 3), (4, 2), (2, 4)])
@pytest.mark.parametrize("kind", ["matrix_exp", "cayley", "householder", None])
@pytest.mark.parametrize("trivial", [True, False])
def test_orthogonal(shape, kind, trivial):
    def build(T):
        layer = T.nn.Linear(*shape, dtype=T.float64)
        return T.nn.utils.parametrizations.orthogonal(layer, orthogonal_map=kind, use_trivialization=trivial)

    def run(T, layer):
        with T.no_grad():  # its diagonal holds signs
            (original := layer.parametrizations.weight.original).diagonal().fill_(-1)
        return layer.weight, T.autograd.grad(layer(normal(T, 2, shape[0])).sin().sum(), original)

    ours, theirs = twins(build)
    assert_same(run(tl, ours), run(torch, theirs))
    fresh = build(tl)
    assert_same(tl.linalg.svdvals(fresh.weight), torch.ones(min(shape), dtype=torch.float64))
    if trivial or kind == "householder":
        fresh.weight = ours.weight.detach()
        assert_same(fresh.weight, theirs.weight)


def steps(T):
    class Scaled(T.nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * 2

        def right_inverse(self, x):
            return x / 2

    class Outer(T.nn.Module):
        def forward(self, a, b):
            return a[:, None] * b

        def right_inverse(self, x):
            return x[:, 0].clone(), x[0].clone()

    return Scaled(), Outer()


def test_parametrize(backend):
    def run(T, layer):
        P, (scaled, outer), weight, seen = T.nn.utils.parametrize, steps(T), layer.weight, []

        def note(module=layer):
            state = module.state_dict()
            seen.append([repr(module), list(state), [x.clone() for x in state.values()], module.weight.clone()])

        layer.register_buffer("extra", normal(T, 2).detach())
        for name, step in [("weight", scaled), ("extra", steps(T)[0]), ("bias", T.nn.Tanh())]:
            P.register_parametrization(layer, name, step)
        assert layer.parametrizations.weight.original is weight and P.type_before_parametrizations(layer) is T.nn.Linear
        note()
        layer.weight = normal(T, 3, 4).detach()
        twin, scaled.calls = copy.deepcopy(layer), 0
        with P.cached():
            (layer(normal(T, 4)) * layer(normal(T, 4))).sum().backward()
        seen.append([scaled.calls, weight.grad])
        P.register_parametrization(layer, "weight", T.nn.Softplus())
        note()
        for name, leave in [("weight", True), ("bias", False), ("extra", True)]:
            P.remove_parametrizations(layer, name, leave)
            note()
        assert layer.weight is weight and type(layer) is T.nn.Linear and not P.is_parametrized(layer)
        if T is tl:  # PyTorch's copies share a class, and so lose their properties too
            assert twin.weight.equal(normal(T, 3, 4))
        note(P.register_parametrization(layer, "weight", outer))
        note(P.transfer_parametrizations_and_params(layer, copy.deepcopy(blank)))
        note(P.remove_parametrizations(layer, "weight"))
        return seen

    results = []
    for T, layer in zip((tl, torch), twins(LAYERS["linear"][0])):
        blank = copy.deepcopy(layer)
        results.append(run(T, layer))
    assert_same(*results)


def test_parameters_as_a_vector(backend):
    def run(T, layer):
        vector = T.nn.utils.parameters_to_vector(layer.parameters())
        T.nn.utils.vector_to_parameters(vector.flip(0), layer.parameters())
        return vector, list(layer.parameters()), [param.requires_grad for param in layer.parameters()]

    ours, theirs = twins(LAYERS["conv"][0])
    assert_same(run(tl, ours), run(torch, theirs))


@pytest.mark.parametrize("kind", LAYERS)
def test_folding_a_batch_norm(kind):
    (build, shape), utils = LAYERS[kind], tl.nn.utils
    layer, norm, x = build(tl).eval(), tl.nn.BatchNorm1d(3).eval(), tl.randn(shape)
    for values in (norm.running_mean, norm.running_var, *norm.parameters()):
        tl.nn.init.uniform_(values, 0.5, 2)
    if kind == "linear":
        fused = utils.fuse_linear_bn_eval(layer, norm)
    else:
        fused = utils.fuse_conv_bn_eval(layer, norm, kind == "transposed")
    assert tl.allclose(fused(x), norm(layer(x)), atol=1e-5)


def test_skip_init_uses_no_random_numbers():
    state = tl.get_rng_state()
    assert tl.nn.utils.skip_init(tl.nn.Linear, 4, 3).weight.shape == (3, 4) and tl.get_rng_state().equal(state)


def parametrized(T, step, name="weight"):
    return T.nn.utils.parametrize.register_parametrization(T.nn.Linear(4, 3), name, step)


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (lambda T: T.nn.utils.clip_grad_norm_(with_grads(T, math.inf), 1, error_if_nonfinite=True), "non-finite"),
        (lambda T: T.nn.utils.weight_norm(T.nn.utils.weight_norm(T.nn.Linear(4, 3))), "twice"),
        (lambda T: T.nn.utils.remove_spectral_norm(T.nn.Linear(4, 3)), "not found"),
        (lambda T: T.nn.utils.spectral_norm(T.nn.Linear(4, 3), n_power_iterations=0), "positive"),
        (lambda T: T.nn.utils.parametrizations.spectral_norm(T.nn.ReLU()), "no parameter"),
        (lambda T: T.nn.utils.parametrizations.orthogonal(T.nn.Linear(4, 3), "bias"), "matrix"),
        (lambda T: parametrized(T, T.nn.Flatten(0)), "unsafe"),
        (lambda T: parametrized(T, T.nn.Tanh(), "gain"), "gain"),
        (lambda T: setattr(parametrized(T, T.nn.Tanh()), "weight", T.ones(3, 4)), "right_inverse"),
        (lambda T: T.nn.utils.parametrize.remove_parametrizations(parametrized(T, T.nn.Tanh()), "bias"), "bias"),
        (lambda T: T.nn.utils.vector_to_parameters([1.0], []), "Tensor"),
    ],
)
def test_errors(program, words):
    check_refused(program, words)

"""``autograd.functional`` and ``func``, against PyTorch."""

import numpy as np
import pytest
import torch
from reference import assert_same
from sequence_reference import flattened

import tensorlite as tl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def draw(T, *shape, seed=0, grad=False):
    return T.tensor(np.random.default_rng(seed).normal(size=shape), requires_grad=grad)


def described(value):
    """Tensors beside their flags, and dicts as sorted lists."""
    if isinstance(value, dict):
        return ["dict", *((key, described(value[key])) for key in sorted(value))]
    if isinstance(value, tuple | list):
        return [type(value).__name__, *map(described, value)]
    return (value, value.requires_grad) if hasattr(value, "shape") else value


def pair(x, y):
    return (x @ y).tanh(), (x.exp() * y).sum()


def scalar(x, y):
    return (x @ y).sin().square().sum()


FUNCTIONAL = {
    "jacobian": lambda A, x, y, **k: A.jacobian(pair, (x, y), **k),
    "jacobian of one": lambda A, x, y, **k: A.jacobian(lambda x: x.softmax(1), x, vectorize=True, **k),
    "jacobian, unused": lambda A, x, y, **k: A.jacobian(lambda x, y: (x * x, y.exp()), (x, y), **k),
    "hessian": lambda A, x, y, **k: A.hessian(scalar, (x, y), **k),
    "same input twice": lambda A, x, y, **k: A.hessian(lambda a, b: (a * b.exp()).sum(), (y, y), **k),
    "vjp": lambda A, x, y, **k: A.vjp(pair, (x, y), (x[:, 0], y[0]), **k),
    "vjp, no vector": lambda A, x, y, **k: A.vjp(scalar, (x, y), **k),
    "jvp": lambda A, x, y, **k: A.jvp(pair, (x, y), (x.cos(), y * 2), **k),
    "hvp": lambda A, x, y, **k: A.hvp(scalar, (x, y), (x.cos(), y * 2), **k),
    "vhp": lambda A, x, y, **k: A.vhp(scalar, (x, y), (x.cos(), y * 2), **k),
}


@pytest.mark.parametrize("name", FUNCTIONAL)
def test_functional_values_and_their_gradients(name, backend):
    def run(T):
        x, y = draw(T, 2, 3, grad=True), draw(T, 3, seed=1, grad=True)
        with T.no_grad():
            plain = FUNCTIONAL[name](T.autograd.functional, x, y)
        recorded = FUNCTIONAL[name](T.autograd.functional, x, y, create_graph=True)
        total = sum(each.square().sum() for each in flattened(recorded))
        return described(plain), recorded, T.autograd.grad(total, (x, y), materialize_grads=True), x.grad

    assert_same(run(tl), run(torch))


def test_batched_gradients(backend):
    def run(T):
        x, y = draw(T, 2, 3, grad=True), draw(T, 3, seed=1, grad=True)
        return T.autograd.grad(pair(x, y), (x, y), (draw(T, 4, 2), draw(T, 4)), is_grads_batched=True)

    assert_same(run(tl), run(torch))


def linear(T, seed=0):
    model = T.nn.Sequential(T.nn.Linear(3, 3), T.nn.Tanh(), T.nn.Linear(3, 3)).double()
    model[2].weight = model[0].weight
    for number, p in enumerate(model.parameters()):
        p.data = draw(T, *p.shape, seed=seed + number)
    return model


def per_sample_gradients(T, f, x, y):
    model = linear(T)
    params = {name: p.detach() for name, p in model.named_parameters()}
    gradient = f.grad(lambda params, row: f.functional_call(model, params, row).square().sum())
    return f.vmap(gradient, in_dims=(None, 0))(params, x), dict(model.named_parameters())


def ensemble(T, f, x, y):
    models = [linear(T, seed) for seed in range(3)]
    return f.vmap(lambda *state: f.functional_call(models[0], state, (x,)))(*f.stack_module_state(models))


def meta_learning(T, f, x, y):
    model = linear(T)
    params = dict(model.named_parameters())
    grads = f.grad(lambda params: f.functional_call(model, params, x).sin().sum())(params)
    f.functional_call(model, {name: p - 0.1 * grads[name] for name, p in params.items()}, y).sum().backward()
    return [p.grad for p in model.parameters()]


def assigned_buffer(T, f, x, y):
    class Total(T.nn.Module):
        def forward(self, x):
            self.total = self.total + x
            return self.total

    model, state = Total(), {"total": y}
    model.register_buffer("total", T.zeros(3))
    return [f.functional_call(model, state, row) for row in x], state, model.total


FUNC = {
    "grad": lambda T, f, x, y: (f.grad(scalar, (1, 0))(x, y), f.grad(scalar, -1)(x, y), f.grad(scalar)(x, y=y)),
    "aux": lambda T, f, x, y: f.grad_and_value(lambda x: (scalar(x, y), {"x": x * 2}), has_aux=True)(x),
    "third derivative": lambda T, f, x, y: f.grad(f.grad(f.grad(T.tanh)))(y[0]),
    "mixed derivative": lambda T, f, x, y: f.grad(lambda y: f.grad(scalar)(x, y).square().sum())(y),
    "closure": lambda T, f, x, y: f.grad(lambda a: a * f.grad(lambda b: a * b * b)(a))(y[0]),
    "unused": lambda T, f, x, y: f.grad(lambda x, y: y.exp().sum())(x, y * 1),
    "unused in a Jacobian": lambda T, f, x, y: f.jacrev(lambda x, y: (y * y, x.exp()), (0, 1))(x.detach(), y.detach()),
    "under no_grad": lambda T, f, x, y: T.no_grad()(f.grad(f.grad(T.sin)))(y[0]),
    "vjp": lambda T, f, x, y: f.vjp(lambda d: {"a": d["x"] @ y, "b": y * d["x"]}, {"x": x})[1]({"a": x[:, 0], "b": x}),
    "grad of a pullback": lambda T, f, x, y: f.grad(lambda v, pull=f.vjp(T.sin, y)[1]: pull(v * v)[0].sum())(y),
    "jvp": lambda T, f, x, y: f.jvp(pair, (x, y), (x.cos(), y * 2)),
    "jacobians": lambda T, f, x, y: (f.jacrev(pair, (0, 1))(x, y), f.jacfwd(pair, 1)(x, y), f.hessian(scalar)(x, y)),
    "vmap": lambda T, f, x, y: T.vmap(lambda d, y: (d["x"] * y, d["y"]), ({"x": 1, "y": None}, 0), (1, 0))(
        {"x": x, "y": y.exp()}, y
    ),
    "per-sample gradients": per_sample_gradients,
    "ensemble": ensemble,
    "meta-learning": meta_learning,
    "assigned buffer": assigned_buffer,
}


@pytest.mark.parametrize("name", FUNC)
@pytest.mark.parametrize("tracked", [False, True])
def test_transforms_compose_as_in_pytorch(name, tracked, backend):
    def run(T):
        return described(FUNC[name](T, T.func, draw(T, 2, 3, grad=tracked), draw(T, 3, seed=1, grad=tracked)))

    assert_same(run(tl), run(torch))


def test_vmap_shares_random_draws_only_if_asked(backend):
    def noise(randomness):
        return set(tl.vmap(lambda x: x + tl.rand(()), randomness=randomness)(tl.zeros(4)).tolist())

    assert (len(noise("same") | noise("same")), len(noise("different"))) == (2, 4)
    with pytest.raises(RuntimeError, match="draws random numbers"):
        noise("error")


@pytest.mark.parametrize(
    "misuse",
    [
        lambda T, A, x: A.jacobian(T.exp, [x]),
        lambda T, A, x: A.jacobian(lambda x: 1.0, x),
        lambda T, A, x: A.jacobian(lambda x, y: x * 2, (x, x), strict=True),
        lambda T, A, x: A.jacobian(T.exp, x, strategy="sideways"),
        lambda T, A, x: A.hessian(T.exp, x),
        lambda T, A, x: A.hessian(T.sum, x, strict=True),
        lambda T, A, x: A.vjp(T.exp, x),
        lambda T, A, x: A.jvp(T.exp, x, x[0]),
        lambda T, A, x: T.func.grad(T.exp)(x),
        lambda T, A, x: T.func.grad(T.sum)(x.long()),
        lambda T, A, x: T.func.grad(T.sum, 1)(x),
        lambda T, A, x: T.func.grad(T.sum, (0, -1))(x),
        lambda T, A, x: T.func.grad(T.sum, has_aux=True)(x),
        lambda T, A, x: T.vmap(T.add)(x, x.t()),
        lambda T, A, x: T.vmap(T.exp, 2)(x),
        lambda T, A, x: T.vmap(T.exp, out_dims=None)(x),
        lambda T, A, x: T.vmap(T.rand_like)(x),
        lambda T, A, x: T.func.functional_call(linear(T), {}, x, strict=True),
        lambda T, A, x: T.func.functional_call(linear(T), {"0.weight": x, "2.weight": x + 1}, x),
    ],
)
def test_misuse_raises_as_in_pytorch(misuse):
    with pytest.raises(Exception) as expected:
        misuse(torch, torch.autograd.functional, draw(torch, 2, 3))
    with pytest.raises(expected.type):
        misuse(tl, tl.autograd.functional, draw(tl, 2, 3))


def test_gradcheck_notices_a_backward_pass_that_varies():
    class Noisy(tl.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, grad: grad + 1e-8 * tl.rand_like(grad))

    assert not tl.autograd.gradcheck(Noisy.apply, draw(tl, 2, grad=True), raise_exception=False)
    assert tl.autograd.gradcheck(Noisy.apply, draw(tl, 2, grad=True), nondet_tol=1e-7, check_undefined_grad=False)

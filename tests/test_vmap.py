"""``vmap`` as a transform, against PyTorch's or against a loop. ``test_op_transforms`` has the single ops."""

import numpy as np
import pytest
import torch
from reference import assert_same

import tensorlite as tl

# A vmap that falls back to a loop gives the right values too, so only its warning tells.
pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop", "error:vmap")


def draw(T, *shape, seed=0, grad=False):
    return T.tensor(np.random.default_rng(seed).normal(size=shape), requires_grad=grad)


def agree(run):
    assert_same(run(tl), run(torch))


def test_the_function_is_called_once_and_sees_one_sample(backend):
    seen = []
    tl.vmap(tl.vmap(lambda x: seen.append((x.shape, x.ndim, len(x))) or x))(tl.ones(4, 3, 2))
    assert seen == [((2,), 1, 2)]


@pytest.mark.parametrize(("chunk_size", "calls"), [(1, 5), (2, 3), (5, 1), (9, 1)])
def test_chunks(chunk_size, calls):
    seen = []

    def run(T):
        x, w = draw(T, 3, 5, grad=True), draw(T, 3, seed=1, grad=True)
        y, z = T.vmap(lambda x, w: seen.append(T) or (x * w, x @ w), (1, None), (1, 0), chunk_size=chunk_size)(x, w)
        return y, z, T.autograd.grad(y.sin().sum() + z.cos().sum(), (x, w))

    agree(run)
    assert seen.count(tl) == calls


def assigning(T, x, y):
    z = x.clone()
    z[0], z[1:, 1] = y, 5
    z.t()[2].mul_(y[:2])
    return z.add_(y).relu_()


def filling_a_new_tensor(T, x, y):
    z = x.new_zeros(3, 3)
    row = z[2]
    row += y
    z[:2] = x
    return z, row


PROGRAMS = {
    "outer product": lambda T, x, y: T.vmap(T.vmap(T.mul, (None, 0)), (0, None))(x[0, 0], y[0]),
    "three deep": lambda T, x, y: T.vmap(T.vmap(T.vmap(T.sin, 0), 1, 1), 2, -1)(x),
    "closure over the outer sample": lambda T, x, y: T.vmap(lambda a: T.vmap(lambda b: a @ b)(y))(x),
    "inner result that is not mapped": lambda T, x, y: T.vmap(lambda a: T.vmap(lambda b: a * 2)(y))(x),
    "negative dimensions": lambda T, x, y: T.vmap(lambda a, b: a.sum(0) * b[:2], (-1, -1), -1)(x, y),
    "a constant": lambda T, x, y: T.vmap(lambda a: (y * 2, y + 1), out_dims=(0, None))(x),
    "a keyword": lambda T, x, y: T.vmap(lambda a, scale: a * scale)(x, scale=y[:2]),
    "a number": lambda T, x, y: T.vmap(T.pow, (0, None))(x, 2),
    "nested values": lambda T, x, y: T.vmap(
        lambda d, pair: [d["a"] @ pair[1], (d["b"][0] + pair[0].sum(),)], ({"a": 0, "b": [None]}, (0, 0)), [1, (0,)]
    )({"a": x, "b": [y]}, (x, y)),
    "identity": lambda T, x, y: T.vmap(lambda a: a, 1, 2)(x),
    "writes": lambda T, x, y: T.vmap(lambda a, b: assigning(T, a, b))(x, y),
    "writes of a shared value": lambda T, x, y: T.vmap(lambda a: assigning(T, a, y[0]))(x),
    "writes into a new tensor": lambda T, x, y: T.vmap(lambda a, b: filling_a_new_tensor(T, a, b))(x, y),
    "writes into the argument": lambda T, x, y: (T.vmap(T.Tensor.mul_, (1, 0))(z := x * 1, y[:2]), z),
    "grad of vmap": lambda T, x, y: T.func.grad(lambda y: T.vmap(T.mv)(x, y).sin().sum())(y),
    "vmap of grad of writes": lambda T, x, y: T.vmap(T.func.grad(lambda a, b: assigning(T, a, b).sum(), (0, 1)))(x, y),
    "vmap of jacrev": lambda T, x, y: T.vmap(T.func.jacrev(lambda a, b: (a @ b).tanh(), 1))(x, y),
    "vmap of hessian": lambda T, x, y: T.vmap(T.func.hessian(lambda b: b.logsumexp(0)))(y),
    "jacrev of vmap": lambda T, x, y: T.func.jacrev(T.vmap(lambda b: b.softmax(0)), chunk_size=5)(y),
    "vmap of vmap of grad": lambda T, x, y: T.vmap(T.vmap(T.func.grad(lambda a, b: (a @ b) ** 3), (0, None)))(x, y),
}  # fmt: skip


def leaves(value):
    return [x for each in value for x in leaves(each)] if isinstance(value, tuple | list) else [value]


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_their_gradients(name, backend):
    def run(T):
        x, y = draw(T, 4, 2, 3, grad=True), draw(T, 4, 3, seed=1, grad=True)
        results = PROGRAMS[name](T, x, y)
        total = sum(each.sin().sum() for each in leaves(results))
        return results, T.autograd.grad(total, (x, y), materialize_grads=True)

    agree(run)


def put(x, index, value):
    x = x.clone()
    x[index] = value
    return x


# The op tables have these beside forms whose shapes depend on values, or only with indices that the samples share.
INDEXED = {
    "where": lambda T, x, i, j: (T.where(x > 0, x, -x * i), T.where(j > 0, 1.0, x[..., :2])),
    "one_hot": lambda T, x, i, j: (T.nn.functional.one_hot(i, 3), T.nn.functional.one_hot(j, 3)),
    "a number": lambda T, x, i, j: (x[i], x[:, i], x[i, 1:, i], x[..., None, i], x[i, i, i], x[0][i] * 2),
    "a number of a shared tensor": lambda T, x, i, j: draw(T, 3, 2)[i],
    "a number beside tensors": lambda T, x, i, j: (x[i, :, j], x[:, j, i], x[j, i, j], x[None, :, i, j], x[None, j, i]),
    "assignment": lambda T, x, i, j: (put(x, i, 1), put(x, (i, ..., j), x[0, :, :2] * 2), put(x, (..., j), x[0, 0, 0])),
    "assignment of a number under a mask": lambda T, x, i, j: (put(x, x > 0, 2), put(x, x[0] < 0, x[0, 0, 0])),
    "gather and scatter": lambda T, x, i, j: (x[0, 0].gather(0, j), x.index_select(1, j), x.index_add(0, j, x[1:])),
    "repeat_interleave": lambda T, x, i, j: (x.repeat_interleave(2, 1), x.repeat_interleave(T.tensor([2, 0, 1]), 0)),
}


@pytest.mark.parametrize("name", INDEXED)
@pytest.mark.parametrize("maps_values", [False, True])
def test_indices_that_differ_between_the_samples(name, maps_values, backend):
    def problem(T):
        def results(x, i, j):
            values = leaves(INDEXED[name](T, x, i, j))
            return x.sum() + sum(each.sin().sum() for each in values), values

        return results, draw(T, 4, 3, 3, 3), T.tensor([2, 0, 1, 2]), T.tensor([[0, 1], [2, 0], [1, 2], [2, 1]])

    results, x, i, j = problem(tl)
    in_dims = 0 if maps_values else None, 0, 0
    grads, values = tl.vmap(tl.func.grad(results, has_aux=True), in_dims)(x if maps_values else x[0], i, j)
    results, x, i, j = problem(torch)
    rows = [torch.func.grad(results, has_aux=True)(x[at * maps_values], i[at], j[at]) for at in range(4)]
    assert_same([grads, *values], [torch.stack(each) for each in zip(*map(leaves, rows))])


def test_a_write_through_a_mapped_index_is_not_lost():
    x = tl.zeros(2, 2, 2)
    with pytest.warns(UserWarning, match="picks with a mapped index"):
        tl.vmap(lambda x, i: x[i][0].add_(1))(x, tl.tensor([1, 0]))
    assert x.tolist() == [[[0, 0], [1, 0]], [[1, 0], [0, 0]]]


def recurrent(T, kind):
    class Last(getattr(T.nn, kind)):
        def forward(self, x):
            return super().forward(x)[0][:, -1]

    return Last(2, 2, batch_first=True, bidirectional=True)


def attention(T):
    return T.nn.TransformerEncoderLayer(4, 2, 6, dropout=0.0, batch_first=True)


MODELS = {
    "mlp": ((5,), lambda T, nn: [nn.Linear(5, 4), nn.LayerNorm(4), nn.GELU(), nn.Linear(4, 4), nn.ReLU()]),
    "conv": ((2, 6, 6), lambda T, nn: [
        nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 4, 2, groups=2),
        nn.BatchNorm2d(4, track_running_stats=False), nn.SiLU(), nn.AdaptiveAvgPool2d(1),
    ]),
    "embedding": ((2,), lambda T, nn: [nn.Embedding(6, 2, padding_idx=0)]),
    "lstm": ((3, 2), lambda T, nn: [recurrent(T, "LSTM")]),
    "gru": ((3, 2), lambda T, nn: [recurrent(T, "GRU")]),
    "attention": ((3, 4), lambda T, nn: [attention(T), nn.Flatten(), nn.Linear(12, 4)]),
}  # fmt: skip


def model_and_data(T, name, seed=0):
    shape, layers = MODELS[name]
    model = T.nn.Sequential(*layers(T, T.nn), T.nn.Flatten()).double()
    for number, p in enumerate(model.parameters()):
        p.data = draw(T, *p.shape, seed=seed + number) / 2
    x = T.tensor([[1, 1], [0, 5], [2, 1]]) if name == "embedding" else draw(T, 3, *shape)
    return model, x, T.tensor([3, 0, 1])


@pytest.mark.parametrize("name", MODELS)
def test_per_sample_gradients_are_those_of_each_sample_alone(name, backend):
    model, xs, labels = model_and_data(tl, name)

    def loss(params, x, label):
        return tl.nn.functional.cross_entropy(tl.func.functional_call(model, params, x[None]), label[None])

    params = {key: p.detach() for key, p in model.named_parameters()}
    got = tl.vmap(tl.func.grad(loss), (None, 0, 0))(params, xs, labels)
    model, xs, labels = model_and_data(torch, name)
    losses = [torch.nn.functional.cross_entropy(model(x[None]), label[None]) for x, label in zip(xs, labels)]
    rows = [torch.autograd.grad(each, list(model.parameters())) for each in losses]
    assert_same(list(got.values()), [torch.stack(each) for each in zip(*rows)])


@pytest.mark.parametrize("name", MODELS)
def test_an_ensemble_trains_as_its_members_do(name):
    models, x = [model_and_data(tl, name, seed)[0] for seed in range(2)], model_and_data(tl, name)[1]
    params, buffers = tl.func.stack_module_state(models)
    tl.vmap(lambda *state: tl.func.functional_call(models[0], state, x))(params, buffers).sin().sum().backward()
    members = [model_and_data(torch, name, seed) for seed in range(2)]
    rows = [torch.autograd.grad(model(x).sin().sum(), list(model.parameters())) for model, x, _ in members]
    assert_same([p.grad for p in params.values()], [torch.stack(each) for each in zip(*rows)])


DRAWS = {
    "rand": lambda x: x + tl.rand(64),
    "randn_like": tl.randn_like,
    "randint": lambda x: tl.randint(1000, (64,)),
    "randperm": lambda x: tl.randperm(64),
    "dropout": lambda x: tl.nn.functional.dropout(x),
    "dropout of a shared tensor": lambda x: tl.nn.functional.dropout(tl.ones(64)),
    "bernoulli": lambda x: tl.bernoulli(x / 2),
    "normal": lambda x: tl.normal(x, 1.0),
    "uniform_": lambda x: x.clone().uniform_(),
    "normal_ of a new tensor": lambda x: tl.empty(64).normal_(),
    "multinomial": lambda x: tl.multinomial(x, 32, replacement=True),
}


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("chunk_size", [None, 3])
def test_randomness(name, chunk_size):
    def rows(randomness):
        drawn = tl.vmap(DRAWS[name], randomness=randomness, chunk_size=chunk_size)(tl.ones(4, 64))
        return set(map(tuple, drawn.tolist()))

    assert (len(rows("same")), len(rows("same") | rows("same")), len(rows("different"))) == (1, 2, 4)
    with pytest.raises(RuntimeError, match="draws random numbers"):
        rows("error")


def test_each_nested_vmap_has_its_own_randomness():
    def counts(outer, inner):
        noise = tl.vmap(tl.vmap(tl.rand_like, randomness=inner), randomness=outer)(tl.ones(3, 4))
        return len(noise[:, 0].unique()), len(noise[0].unique())

    assert [counts("same", "different"), counts("different", "same")] == [(1, 4), (3, 1)]


def test_the_gradient_of_dropout_has_each_samples_own_mask():
    def total(x):
        return (dropped := tl.nn.functional.dropout(x)).sum(), dropped

    grads, dropped = tl.vmap(tl.func.grad(total, has_aux=True), randomness="different")(tl.ones(4, 64))
    assert grads.equal(dropped) and not grads[0].equal(grads[1])


def cube(T, calls, **members):
    def forward(x, scale):
        calls.append(tuple(x.shape))
        return x**3 * scale

    def backward(ctx, grad):  # not the true gradient, which shows that it is this that runs
        x, scale = ctx.saved_tensors
        return grad * 5 * x**2 * scale, grad * x

    methods = {"forward": forward, "backward": backward, "setup_context": lambda ctx, xs, y: ctx.save_for_backward(*xs)}
    members |= {name: staticmethod(method) for name, method in methods.items()}
    return type("Cube", (T.autograd.Function,), members)


@pytest.mark.parametrize("has_own_rule", [False, True])
def test_a_function(has_own_rule, backend):
    def run(T):
        def own_rule(info, in_dims, x, scale):
            calls.append((info.batch_size, info.randomness, in_dims))
            return function.apply(x.t(), scale[:, None].expand(3, 4)), 1

        calls, x, scale = [], draw(T, 4, 3, grad=True), draw(T, 3, seed=1, grad=True)
        function = cube(T, calls, **{"vmap": staticmethod(own_rule)} if has_own_rule else {"generate_vmap_rule": True})
        y = T.vmap(function.apply, (0, None))(x, scale)
        inside = T.vmap(T.func.grad(lambda *xs: function.apply(*xs).sin().sum(), (0, 1)), (0, None))(x, scale)
        return y, T.autograd.grad(y.sin().sum(), (x, scale)), inside, calls

    agree(run)


def test_a_function_of_the_older_form_is_mapped_too():
    class Exp(tl.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(y := x.exp())
            return y

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0]

    second = tl.vmap(tl.vmap(tl.func.grad(tl.func.grad(Exp.apply))))(draw(tl, 2, 3))
    assert_same(second, draw(torch, 2, 3).exp())


def test_an_op_with_no_rule_loops_alone_and_warns(monkeypatch):
    monkeypatch.setattr(tl._core.registry.PRIMITIVES["sin"], "batching_rule", None)

    def run(T):
        calls, x = [], draw(T, 4, 3, grad=True)
        y = T.vmap(lambda x: calls.append(1) or (x * 2).sin().exp())(x)
        return y, T.autograd.grad(y.sum(), x), calls

    with pytest.warns(UserWarning, match="vmap: sin has no batching rule") as caught:
        agree(run)
    assert [each.filename for each in caught] == [__file__]


def by_backward(x):
    x = x.detach().requires_grad_()
    x.sin().sum().backward()
    return x.grad


def swallowing(x):
    try:
        return x * x[0].item()
    except RuntimeError:
        return x


UNBATCHABLE = {
    "item": lambda x: x * x[0].item(),
    "branch": lambda x: x if x.sum() > 0 else -x,
    "tolist": lambda x: x * max(x.tolist()),
    "numpy": lambda x: x * float(x.numpy().sum()),
    "mask": lambda x: x[x > 0].sum(),
    "backward": by_backward,
    "swallowed error": swallowing,
}


@pytest.mark.filterwarnings("ignore:vmap. nonzero")
@pytest.mark.parametrize("name", UNBATCHABLE)
@pytest.mark.parametrize("nested", [False, True])
def test_what_cannot_be_batched_runs_as_a_loop_whose_writes_count_once(name, nested):
    def run(T, vmap):
        signs = T.tensor([[[1, -1, 1], [1, 1, 1]], [[-1, -1, 1], [1, -1, 1]]])  # so that each mask has its own size
        count, x = T.zeros(2), draw(T, 2, 2, 3).abs() * signs

        def function(x):
            count[1:].add_(1)
            return UNBATCHABLE[name](x.mul_(2))

        return (vmap(vmap(function))(x) if nested else vmap(function)(x.view(4, 3))), count, x

    def loop(function):
        return lambda xs: torch.stack([function(x) for x in xs])

    with pytest.warns(UserWarning, match="called again for each sample"):
        assert_same(run(tl, tl.vmap), run(torch, loop))


def test_adding_samples_into_a_shared_tensor_runs_as_a_loop():
    total = tl.zeros(3, dtype=tl.float64)
    with pytest.warns(UserWarning, match="a tensor that they share"):
        running = tl.vmap(lambda x: total.add_(x).clone())(draw(tl, 4, 3))
    assert_same((running, total), (draw(torch, 4, 3).cumsum(0), draw(torch, 4, 3).sum(0)))


def test_a_tensor_that_escapes_is_an_error_and_an_error_leaves_no_mode_behind():
    escaped = []
    with pytest.raises(ZeroDivisionError):
        tl.vmap(lambda x: escaped.append(x) or 1 / 0)(tl.ones(2))
    with pytest.raises(RuntimeError, match="outside it"):
        escaped[0] + 1
    assert tl.rand(2).shape == (2,)

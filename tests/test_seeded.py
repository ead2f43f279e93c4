"""What is built on the samplers draws in PyTorch's order: weights, dropout, batches and distributions."""

import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import test_distributions
import test_layers
from test_streams import chances, on_the_cpu, same_stream

import tensorlite as tl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def built(T, text):
    return eval(text, {"nn": T.nn, "init": T.nn.init, "T": T, **vars(T.nn), **vars(T.nn.utils.parametrizations)})


def filled(T, *shape):
    return chances(T, T.ones(shape)) - 0.4


@pytest.mark.parametrize("text", test_layers.LAYERS)
def test_every_layer_starts_with_pytorchs_weights(text):
    def program(T):
        layer = test_layers.build(T, text)
        if "Lazy" in text:
            layer(*test_layers.draw(T, test_layers.LAYERS[text], 0))
        return [x.detach().float() for x in layer.parameters()]

    same_stream(program)


SEQUENCE, IMAGES = (5, 3, 8), (3, 4, 5, 6)
TRAINING = {
    "LSTM(8, 6, 3, dropout=0.4, bidirectional=True)": [SEQUENCE],
    "LSTM(8, 6, 2, dropout=0.4, batch_first=True)": [SEQUENCE],
    "LSTM(8, 6, 2, dropout=0.4, proj_size=3)": [SEQUENCE],
    "LSTM(8, 6, 2, dropout=0.4)": [(5, 8)],
    "GRU(8, 6, 2, dropout=0.4, batch_first=True, bidirectional=True)": [SEQUENCE],
    "RNN(8, 6, 2, dropout=0.4)": [SEQUENCE],
    "GRUCell(8, 6)": [(3, 8)],
    "MultiheadAttention(8, 2, 0.3)": [SEQUENCE] * 3,
    "MultiheadAttention(8, 2, 0.3, add_bias_kv=True, kdim=4, batch_first=True)": [SEQUENCE, (5, 3, 4), SEQUENCE],
    **{
        f"Transformer{text}, {options})": [SEQUENCE] * count
        for text, count in [("EncoderLayer(8, 2, 16", 1), ("DecoderLayer(8, 2, 16", 2), ("(8, 2, 2, 2, 16", 2)]
        for options in ("0.2", "batch_first=True", "batch_first=True, norm_first=True, activation='gelu'")
    },
    "TransformerEncoderLayer(8, 2, 16)": [(5, 8)],
    **{f"{name}(0.3)": [IMAGES] for name in ("Dropout2d", "Dropout3d", "AlphaDropout", "FeatureAlphaDropout")},
    "Dropout1d(0.3)": [SEQUENCE],
    "Sequential(Conv2d(4, 8, 3), ReLU(), Dropout(), BatchNorm2d(8), MaxPool2d(2), Dropout(inplace=True))": [IMAGES],
    "Sequential(Conv2d(4, 8, 3), Dropout()).to(memory_format=T.channels_last)": [IMAGES],
    "RReLU()": [IMAGES],
    "FractionalMaxPool2d(2, output_size=3)": [IMAGES],
    "FractionalMaxPool3d(2, output_size=2)": [IMAGES],
    "spectral_norm(Linear(8, 5))": [SEQUENCE],
    "nn.utils.spectral_norm(Linear(8, 5))": [SEQUENCE],
    "orthogonal(Linear(8, 5))": [SEQUENCE],
}


@on_the_cpu
@pytest.mark.parametrize("text", TRAINING)
def test_a_training_step(text, backend):
    def program(T):
        layer, xs = built(T, text), [filled(T, *shape).requires_grad_() for shape in TRAINING[text]]
        y = layer(*xs)
        y = y[0] if isinstance(y, tuple) else y
        (y * filled(T, *y.shape)).sum().backward()
        return y, [x.grad for x in xs]

    same_stream(program, tolerance=2e-4)


def test_dropout_between_the_layers_of_a_packed_batch():
    def program(T):
        packed = T.nn.utils.rnn.pack_padded_sequence(filled(T, *SEQUENCE), [2, 5, 3], enforce_sorted=False)
        return T.nn.GRU(8, 4, 2, dropout=0.5, bidirectional=True)(packed)[0].data

    same_stream(program)


@on_the_cpu
@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"enable_gqa": True}])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_dropout_inside_attention(dtype, options, backend):
    def program(T):
        heads = 2 if "enable_gqa" in options else 4
        shapes = [(2, 4, 37, 8), (2, heads, 45, 8), (2, heads, 45, 8)]
        xs = [filled(T, *shape).to(getattr(T, dtype)).requires_grad_() for shape in shapes]
        y = T.nn.functional.scaled_dot_product_attention(*xs, dropout_p=0.25, **options)
        plain = T.autograd.grad(y.square().sum(), xs, retain_graph=True)
        first = T.autograd.grad(y.square().sum(), xs, create_graph=True)
        return y, plain, T.autograd.grad(first[0].square().sum(), xs)

    same_stream(program)


@pytest.mark.parametrize("shape", [(3, 4), (30, 7), (7, 30)])
@pytest.mark.parametrize(
    "call",
    [
        "xavier_uniform_(x)", "xavier_normal_(x, 2)", "kaiming_uniform_(x, 0.3)", "kaiming_normal_(x, mode='fan_out')",
        "orthogonal_(x, 2)", "sparse_(x, 0.4)", "trunc_normal_(x, std=0.02)", "trunc_normal_(x.T, 1, 2, 0, 3)",
        "trunc_normal_(x, 0, 1, 1, 3)", "trunc_normal_(x.bfloat16())", "trunc_normal_(x.double(), 0, 5, -1, 1)",
    ],
)  # fmt: skip
def test_initializers(call, shape):
    same_stream(lambda T: eval(call, {**vars(T.nn.init), "x": T.empty(shape)}))


@pytest.mark.parametrize(
    "program",
    [
        lambda T: T.nn.utils.prune.random_unstructured(T.nn.Linear(6, 5), "weight", 0.4).weight_mask,
        lambda T: T.nn.utils.prune.random_structured(T.nn.Linear(6, 5), "weight", 0.4, 1).weight_mask,
        lambda T: T.svd_lowrank(filled(T, 12, 9) + T.eye(12, 9), 3, 0)[1],
        lambda T: T.pca_lowrank(filled(T, 9, 12) + T.eye(9, 12), 3, niter=0)[1],
        lambda T: T.testing.make_tensor(4, 5, dtype=T.float32, device="cpu"),
        lambda T: T.vmap(lambda x: T.nn.functional.dropout(x) + T.randn(20), randomness="different")(T.ones(3, 20)),
        lambda T: T.vmap(lambda x: T.nn.functional.dropout(x) + T.rand(20), randomness="same")(T.ones(3, 20)),
        lambda T: T.rand(3, 4, out=T.empty(4, 3).T),
        lambda T: T.randn(5, 4, out=T.empty(4, 5).T),
        lambda T: T.randint(9, (5, 4), out=T.empty(4, 5).T),
        lambda T: T.normal(T.ones(5, 4), 2.0, out=T.empty(4, 5).T),
        lambda T: T.bernoulli(chances(T, T.ones(5, 4)), out=T.empty(4, 5).T),
        lambda T: [T.dropout(T.ones(9), 0.5, True), T.feature_dropout(T.ones(2, 4, 3), 0.5, True)],
        lambda T: [T.nn.functional.dropout(T.ones(9), p) for p in (0, 1)],
    ],
)
def test_other_users_of_the_stream(program):
    import torch.nn.utils.prune  # noqa: F401

    import tensorlite.nn.utils.prune  # noqa: F401

    same_stream(program)


MORE_FAMILIES = {
    "VonMises": lambda D, t: D.VonMises(t([0.3, -3.0]), t([0.5, 9.0])),
    "FisherSnedecor": lambda D, t: D.FisherSnedecor(t([3.0, 1.5]), t([5.0, 9.0])),
    "small Dirichlet": lambda D, t: D.Dirichlet(t([0.1, 0.5, 2.0])),
    "large Binomial": lambda D, t: D.Binomial(500, t([0.1, 0.8])),
    "RelaxedBernoulli": lambda D, t: D.RelaxedBernoulli(t(0.5), t([0.1, 0.8])),
    "RelaxedOneHotCategorical": lambda D, t: D.RelaxedOneHotCategorical(t(0.5), t([0.1, 0.2, 0.7])),
    "LogisticNormal": lambda D, t: D.LogisticNormal(t([0.1, 0.8]), t([1.0, 2.0])),
    "Categorical of logits": lambda D, t: D.Categorical(logits=t([[0.1, 0.8, -1.0], [2.0, 0.0, 1.0]])),
    "Bernoulli transposed": lambda D, t: D.Bernoulli(t([[0.1, 0.8, 0.5], [0.4, 0.6, 0.5]]).T),
}


@pytest.mark.parametrize("shape", [(), (30,)])
@pytest.mark.parametrize("name", [*test_distributions.NAMES, *MORE_FAMILIES])
def test_each_distribution(name, shape):
    def program(T):
        if name in MORE_FAMILIES:
            family = MORE_FAMILIES[name](T.distributions, T.tensor)
        else:
            family = test_distributions.build(T, name)[0]
        return family.sample(shape), family.rsample(shape).detach() if family.has_rsample else None

    same_stream(program)


SAMPLERS = {
    "shuffle": lambda D, g: {"shuffle": True},
    "replacement": lambda D, g: {"sampler": D.RandomSampler(range(10), True, 70, g)},
    "longer": lambda D, g: {"sampler": D.RandomSampler(range(10), num_samples=23, generator=g)},
    "subset": lambda D, g: {"sampler": D.SubsetRandomSampler([1, 4, 5, 8], g)},
    "weighted": lambda D, g: {"sampler": D.WeightedRandomSampler(range(10), 12, generator=g)},
    "weighted once": lambda D, g: {"sampler": D.WeightedRandomSampler(range(10), 6, False, g)},
    "distributed": lambda D, g: {"sampler": D.DistributedSampler(range(10), 2, 1, seed=4)},
    "in order": lambda D, g: {},
}


class Draws:
    """Each sample draws from all three generators that a worker seeds."""

    def __init__(self, T):
        self.T = T

    def __len__(self):
        return 10

    def __getitem__(self, index):
        in_worker = self.T.utils.data.get_worker_info() is not None
        return index, self.T.rand(()).item(), in_worker and random.random(), in_worker and np.random.rand()


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
@pytest.mark.parametrize("has_generator", [False, True])
@pytest.mark.parametrize("name", SAMPLERS)
def test_the_batches_of_a_loader(name, has_generator, options):
    def program(T):
        generator, data = T.Generator().manual_seed(5) if has_generator else None, T.utils.data
        loader = data.DataLoader(Draws(T), 4, generator=generator, **SAMPLERS[name](data, generator), **options)
        return [[(batch, T.rand(1)) for batch in loader] for _ in range(2)], T.rand(1, generator=generator)

    same_stream(program, is_exact=True)


def test_a_split_is_pytorchs():
    def program(T):
        splits = (T.utils.data.random_split(range(50), [0.3, 0.7], *g) for g in ((), (T.Generator().manual_seed(42),)))
        return [list(part) for parts in splits for part in parts]

    same_stream(program)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_draws_its_mask_again_and_leaves_the_stream_alone(reentrant):
    def program(T):
        from torch.utils.checkpoint import checkpoint as theirs

        x, checkpoint = filled(T, 40).requires_grad_(), tl.utils.checkpoint.checkpoint if T is tl else theirs
        y = checkpoint(lambda x: (T.nn.functional.dropout(x) * T.randn(1)).sin(), x, use_reentrant=reentrant)
        (y * T.rand(40)).sum().backward()
        return x.grad

    same_stream(program)


@pytest.mark.parametrize("runner", [[], ["-m", "tensorlite", "run"]])
def test_the_script_in_the_readme_prints_the_losses_that_it_names(runner, tmp_path):
    readme = (Path(__file__).parent.parent / "README.md").read_text(encoding="utf-8")
    (script := tmp_path / "train.py").write_text(re.search(r"```py\n(.*?)```", readme, re.DOTALL)[1])
    printed = subprocess.run([sys.executable, *runner, script], capture_output=True, text=True, check=True).stdout
    assert printed.split() == re.search(r"both print `(.*?)`", readme)[1].split()

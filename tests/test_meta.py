"""The meta device. Every row of the op tables runs on it, which holds each result rule to the real result."""

import copy
import inspect
import io
import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from test_ops import flat, inputs, rows, strided

import tensorlite as tl
from tensorlite import nn
from tensorlite._device import NoValuesError
from tensorlite.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# The rows that cannot run, and why the shape of some result in them depends on values.
NEED_VALUES = {
    "argwhere": "one row for each element that is not zero",
    "nonzero": "the same",
    "where": "the same, when it has only a condition",
    "index masks": "one element for each that is true",
    "one_hot": "the largest label gives the number of classes",
    "repeat_interleave": "the sum of the counts",
    "unique_consecutive": "the number of distinct values",
    "lstsq": "two of its drivers return residuals only at full rank",
}


def described(x):
    """All that a tensor has but its values. The stride of a dimension of one element means nothing."""
    if not hasattr(x, "stride"):
        return x
    strides = [stride for stride, size in zip(x.stride(), x.shape) if size > 1 and x.numel()]
    return tuple(x.shape), str(x.dtype).rpartition(".")[2], strides, x.requires_grad


def both_passes(case, sample, dtype, layout, device):
    xs = [layout(x.to(device)) for x in inputs(tl, case, sample, dtype)]
    leaves = [x.requires_grad_() for x in xs if x.is_floating_point() or x.is_complex()]
    with tl.backend("numpy"), tl.device(device):
        results = flat(case.call(tl, *xs))
        tracked = [y for y in results if getattr(y, "requires_grad", False)]
        if tracked and leaves:
            results += tl.autograd.grad(tracked, leaves, [tl.ones_like(y) for y in tracked], allow_unused=True)
    return [described(x) for x in results]


def check_row(case):
    for dtype, layout in ((case.dtypes[0], lambda x: x), (case.dtypes[0], strided), (case.dtypes[-1], lambda x: x)):
        for sample in case.samples:
            on_meta = both_passes(case, sample, dtype, layout, "meta")
            assert on_meta == both_passes(case, sample, dtype, layout, "cpu")


@rows(lambda case: case.samples and case.name not in NEED_VALUES)
def test_results_and_gradients_are_described_as_the_real_ones(case):
    check_row(case)


@rows(lambda case: case.name in NEED_VALUES)
def test_a_shape_that_depends_on_values_raises(case):
    with pytest.raises(NoValuesError):
        check_row(case)


def meta(*shape, T=tl, **options):
    return T.empty(shape, device="meta", **options)


def assigned(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def packed(T, x):
    rnn, layer = T.nn.utils.rnn, T.nn.GRU(3, 2, device=x.device)
    padded = rnn.pad_sequence([x, x[:2]])
    return rnn.pad_packed_sequence(layer(rnn.pack_padded_sequence(padded, [4, 2]))[0])[0].contiguous()


def labels(x, *values):
    return x.new_tensor(values).long()


# Calls that the tables lack, or have only beside one that needs values. Each gets a matrix of 4 by 3.
CALLS = {
    "where": lambda T, x: T.where(x > 0, x, 0),
    "a number on the CPU": lambda T, x: x * T.tensor(2.0) + x.masked_fill(x > 0, T.tensor(1.0)),
    "indices on the CPU": lambda T, x: x[T.tensor([0, 1])] + x.index_select(0, T.tensor([2, 2])),
    "gather on the CPU": lambda T, x: x.gather(1, T.tensor([[0], [1]])),
    "embedding on the CPU": lambda T, x: T.nn.functional.embedding(T.tensor([1, 1]), x),
    "scatter on the CPU": lambda T, x: x.index_add(0, T.tensor([1]), x[:1]),
    "a mask on the CPU": lambda T, x: x[T.tensor([True, False, True, True])],
    "lists": lambda T, x: x[[0, 2], [1, 1]] + x[[True, False, True, False], 0],
    "assignment under a mask": lambda T, x: assigned(x, x > 0, 0) + assigned(x, x[:, 0] > 0, x[0]),
    "tensor of tensors": lambda T, x: T.tensor([x[0, 0].long(), x.argmax()], device=x.device),
    "one_hot": lambda T, x: T.nn.functional.one_hot(x.argmax(1), 3) * x,
    "repeat_interleave": lambda T, x: x.repeat_interleave(labels(x, 1, 2, 0, 2), 0, output_size=5),
    "repeat_interleave by a number": lambda T, x: x.repeat_interleave(2, 1),
    "histc": lambda T, x: (x.detach().histc(5), x.detach().histogram(4)),
    "nonzero_static": lambda T, x: x.nonzero_static(size=2).contiguous(),
    "index_fill": lambda T, x: x.index_fill(1, labels(x, 0, 0), x.sum()),
    "lstsq": lambda T, x: T.linalg.lstsq(x, x[:, :2]).solution.contiguous(),
    "triangles": lambda T, x: T.triu_indices(5, 3, -1, device=x.device),
    "bags": lambda T, x: T.nn.functional.embedding_bag(labels(x, 0, 1, 3), x, labels(x, 0, 2), padding_idx=1),
    "largest of bags": lambda T, x: T.nn.functional.embedding_bag(labels(x, 0, 1)[None], x, mode="max"),
    "adaptive softmax": lambda T, x: T.nn.AdaptiveLogSoftmaxWithLoss(3, 6, [2], 1, device=x.device)(x, x.argmax(1)),
    "cumulative batch norm": lambda T, x: T.nn.BatchNorm1d(3, momentum=None, device=x.device)(x),
    "packed sequences": packed,
    "dropout": lambda T, x: T.nn.functional.dropout(x) + T.nn.functional.gumbel_softmax(x, hard=True),
    "multinomial": lambda T, x: x.softmax(1).multinomial(2),
    "normal": lambda T, x: (d := T.distributions.Normal(x, x.exp())).log_prob(d.rsample()),
    "categorical": lambda T, x: (d := T.distributions.Categorical(logits=x)).log_prob(d.sample()),
    "beta": lambda T, x: (d := T.distributions.Beta(x.exp(), x.exp())).log_prob(d.rsample()),
    "gaussian": lambda T, x: T.distributions.MultivariateNormal(x[0], x[1].exp().diag()).log_prob(x),
}  # fmt: skip


@pytest.mark.parametrize("name", CALLS)
def test_more_calls_against_pytorch_on_the_cpu(name):
    def run(T, device):
        x = T.randn(4, 3, device=device, requires_grad=True)
        results = flat(CALLS[name](T, x))
        assert all(y.device.type == device for y in results)
        if results[0].requires_grad:
            results[0].sum().backward()
        return [described(y) for y in (*results, x.grad)]

    assert run(tl, "meta") == run(torch, "cpu")


@pytest.mark.parametrize(
    "read",
    [
        tl.Tensor.item, tl.Tensor.tolist, tl.Tensor.cpu, tl.Tensor.nonzero, bool, float, lambda x: x.equal(x),
        lambda x: tl.ones(1).copy_(x), lambda x: tl.ones(1)[x.long()], lambda x: x + tl.ones(1),
        lambda x: assigned(tl.ones(1), x > 0, 0), lambda x: tl.ones(1) * x[0], lambda x: tl.ones(1).fill_(x[0]),
        lambda x: nn.Linear(1, 1, device="meta").cpu(), lambda x: tl.save(x.untyped_storage(), io.BytesIO()),
    ],
)  # fmt: skip
def test_values_cannot_be_read(read):
    with pytest.raises(RuntimeError, match="meta"):
        read(meta(1))


def test_triangles_and_combinations_count_their_results_beforehand():
    for height, width, offset in itertools.product((0, 2, 5), (0, 3), range(-6, 7)):
        for name in ("tril_indices", "triu_indices"):
            wanted = getattr(torch, name)(height, width, offset)
            assert getattr(tl, name)(height, width, offset).tolist() == wanted.tolist()
            assert getattr(tl, name)(height, width, offset, device="meta").shape == wanted.shape
    for size, r, repeats in itertools.product((0, 1, 4), (1, 2, 3, 5), (False, True)):
        wanted = torch.combinations(torch.arange(size), r, repeats)
        assert tl.combinations(tl.arange(size), r, repeats).tolist() == wanted.tolist()


@pytest.mark.filterwarnings("error:vmap")
def test_methods_that_read_no_values_give_the_same_ones():
    """Under vmap, as on the meta device, these ops cannot skip what a mask leaves out."""
    x, table = tl.randn(2, 4, 3), tl.randn(5, 3)
    adaptive = nn.AdaptiveLogSoftmaxWithLoss(3, 6, [1], 1)

    def bags(weight):
        factors = tl.tensor([1.0, 2.0, 3.0])
        found = F.embedding_bag(tl.tensor([0, 1, 1]), weight, tl.tensor([0, 2]), mode="sum", per_sample_weights=factors)
        return found.square().sum()

    for call in (
        lambda x: assigned(x, x > 0, 2) + assigned(x, x[:, 0] > 0, x.sum()),
        lambda x: x.masked_scatter(x > 0, table),
        lambda x: F.multilabel_margin_loss(x, (x * 2).long().clamp(-1, 2), reduction="none"),
        lambda x: adaptive(x, x.argmax(1)).output + adaptive.predict(x),
        lambda x: tl.distributions.Normal(x, x.exp()).log_prob(x * 2) + F.gaussian_nll_loss(x, -x, x.exp()),
    ):
        tl.testing.assert_close(tl.vmap(call)(x), tl.stack([call(each) for each in x]))
    wanted = [tl.autograd.grad(bags(each), each)[0] for each in x.requires_grad_()]
    tl.testing.assert_close(tl.vmap(tl.func.grad(bags))(x), tl.stack(wanted))
    with pytest.raises(ValueError, match="negative"):
        tl.vmap(lambda x: F.gaussian_nll_loss(x, x, x))(x)


def test_exports_are_refused():
    for export in (tl.Tensor.numpy, np.asarray):
        with pytest.raises(TypeError, match="meta"):
            export(meta(1))


def test_choosing_the_device():
    with tl.device("meta"):
        assert tl.ones(2).is_meta and tl.tensor([1]).is_meta and tl.get_default_device() == tl.device("meta")
        assert tl.Tensor([1]).is_cpu and (tl.ones(2, device="cpu") + 1).tolist() == [2, 2]
    tl.set_default_device("meta")
    try:
        assert nn.Linear(2, 2).weight.is_meta
    finally:
        tl.set_default_device(None)
    assert tl.ones(1).is_cpu and tl.ones(1).to("meta:0").device == tl.device("meta")
    assert meta(2).copy_(tl.ones(2)).is_meta and tl.ones(1).type(meta(1).half().type()).dtype is tl.float16


def test_text_and_storage_are_pytorchs():
    def facts(T):
        x = meta(4, 3, T=T)
        part, storage = x[1:, ::2], x[1:].untyped_storage()
        shown = [x, x.long(), x[0, 0], x[:0], T.nn.Parameter(x), x.bool().type(), storage.device]
        moved = meta(0, T=T).set_(storage, 1, (2,), (3,))
        return (
            [f"{each}".replace("tensorlite", "torch") for each in shown],
            (part.data_ptr(), part.storage_offset(), storage.data_ptr(), storage.nbytes(), x.storage().size()),
            (described(moved), moved.storage_offset(), described(copy.deepcopy(part)), described(part.resize_(20))),
        )

    assert facts(tl) == facts(torch)


def passed(writer, reader, value, **options):
    writer.save(value, file := io.BytesIO())
    return reader.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize(("writer", "reader"), [(tl, tl), (tl, torch), (torch, tl)])
def test_checkpoints(writer, reader):
    x = writer.nn.Parameter(meta(2, 3, T=writer, dtype=writer.float16).t())
    loaded = passed(writer, reader, x)
    assert loaded.is_meta and type(loaded) is reader.nn.Parameter and described(loaded) == described(x)
    real = writer.ones(4, 3)[1:].t()
    for where in ("meta", {"cpu": "meta"}):
        loaded = passed(writer, reader, real, map_location=where)
        assert loaded.is_meta and described(loaded) == described(real) and loaded.storage_offset() == 3


def test_pickles_and_copies_of_a_model():
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.LSTM(3, 2)).to("meta")
    for again in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), passed(tl, tl, model, weights_only=False)):
        assert [(type(x), described(x)) for x in again.parameters()] == [
            (nn.Parameter, described(x)) for x in model.parameters()
        ]
        assert again(meta(4, 2))[0].shape == (4, 2)


def test_giving_a_model_values():
    def build():
        return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.GRU(3, 2))

    real, x = build(), tl.randn(4, 2)
    state = dict(real.state_dict())
    with tl.device("meta"):
        copied, taken = build(), build()
    with pytest.warns(UserWarning, match="for 0.weight: copying from a non-meta parameter.*assign=True"):
        copied.load_state_dict(state)
    with pytest.raises(RuntimeError, match=r"0\.weight is on the meta device"):
        real.load_state_dict(copied.state_dict())
    copied.to_empty(device="cpu").load_state_dict(state)
    del state["1.num_batches_tracked"]
    taken.load_state_dict(state, assign=True)
    assert taken[0].weight.data_ptr() == real[0].weight.data_ptr() and taken[1].num_batches_tracked == 0
    assert copied(x)[0].equal(real(x)[0]) and taken(x)[0].equal(real(x)[0])


@pytest.mark.parametrize("T", [tl, torch])
def test_whoever_holds_a_parameter_keeps_its_values(T):
    layer = T.nn.Linear(2, 2)
    layer(T.ones(2)).sum().backward()
    weight = layer.weight
    assert layer.to("meta").weight.grad.is_meta and weight.grad.tolist() == [[1, 1], [1, 1]] and weight.is_cpu


def test_nothing_is_drawn():
    class Reading(nn.Linear):
        def __init__(self, device=None):
            super().__init__(2, 2, device=device)
            self.largest = self.weight.max().item()

    generator = tl.Generator()
    states = generator.get_state(), tl.get_rng_state()
    for name in nn.init.__all__:
        if name.endswith("_"):
            x = meta(4, 4, 3) if name == "dirac_" else meta(4, 4)
            assert getattr(nn.init, name)(x, *[0.5] * (name in ("constant_", "sparse_"))) is x
    meta(2).normal_(generator=generator)
    assert nn.utils.skip_init(nn.Conv2d, 2, 3, 1).weight.is_cpu and nn.utils.skip_init(Reading).weight.is_cpu
    assert generator.get_state().equal(states[0]) and tl.get_rng_state().equal(states[1])


def layer_arguments(T, name):
    known = {"cutoffs": [2], "n_classes": 4, "activation": "relu", "nhead": 2, "num_heads": 2, "num_groups": 2}
    parameters = inspect.signature(getattr(T.nn, name)).parameters.values()
    return {p.name: known.get(p.name, 4) for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL}


def takes_a_device(name):
    cls = getattr(tl.nn, name, None)
    return inspect.isclass(cls) and issubclass(cls, nn.Module) and "device" in inspect.signature(cls).parameters


@pytest.mark.parametrize(
    "name", [name for name in torch.nn.modules.__all__ if takes_a_device(name) and "Base" not in name]
)
def test_every_layer_is_built(name):
    arguments = layer_arguments(tl, name) | ({"d_model": 8} if name == "Transformer" else {})
    real = getattr(nn, name)(**arguments)
    with tl.device("meta"):
        in_block = getattr(nn, name)(**arguments)
    for layer in (in_block, getattr(nn, name)(**arguments, device="meta")):
        assert repr(layer) == repr(real) and list(layer.state_dict()) == list(real.state_dict())
        for x, wanted in zip(layer.state_dict().values(), real.state_dict().values()):
            assert x.is_meta and (nn.parameter.is_lazy(x) or described(x) == described(wanted))


OPTIMIZERS = "Adadelta Adafactor Adagrad Adam AdamW Adamax ASGD Muon NAdam RAdam RMSprop Rprop SGD".split()


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_step(name):
    def state_after_steps(device):
        layer = nn.Linear(3, 2, bias=False, device=device)
        optimizer = getattr(tl.optim, name)(layer.parameters(), **{"momentum": 0.9} if name == "SGD" else {})
        for _ in range(2):
            layer(tl.ones(3, device=device)).sum().backward()
            nn.utils.clip_grad_norm_(layer.parameters(), 1.0)
            optimizer.step()
        return {key: described(value) for key, value in optimizer.state[layer.weight].items()}

    assert state_after_steps("meta") == state_after_steps("cpu")


@pytest.mark.parametrize("T", [tl, torch])
def test_autocast_for_another_device_leaves_it_alone(T):
    with T.autocast("cpu"):
        assert (meta(2, 2, T=T) @ meta(2, 2, T=T)).dtype is T.float32


def test_a_model_of_100_gigabytes_trains_in_no_memory(tmp_path):
    def train(width):
        with tl.device("meta"):
            layer = nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
            model = nn.Sequential(nn.Embedding(50_000, width), nn.TransformerEncoder(layer, 2), nn.Linear(width, 10))
            tokens, mask = tl.randint(10, (64, 4096)), nn.Transformer.generate_square_subsequent_mask(4096)
        optimizer = tl.optim.AdamW(model.parameters())
        F.cross_entropy(model[2](model[1](model[0](tokens), mask)).mT, tokens).backward()
        optimizer.step()
        return sum(x.nbytes for x in model.parameters())

    train(8)  # so that imports are not counted
    tl.save(tl.zeros(2_000_000), tmp_path / "large.pt")
    tracemalloc.start()
    try:
        assert train(32_768) > 100e9
        assert tl.load(tmp_path / "large.pt", map_location="meta").shape == (2_000_000,)
        assert tracemalloc.get_traced_memory()[1] < 2e6
    finally:
        tracemalloc.stop()

"""Embedding and EmbeddingBag against PyTorch."""

import numpy as np
import pytest
import torch
from reference import assert_same

import tensorlite as tl

TABLE = np.random.default_rng(0).normal(size=(6, 3))
TABLE[4] = TABLE[1]  # ties for the maximum
FLAT = [4, 1, 1, 5, 0, 2, 2, 2]


def run(T, name, options, *inputs):
    layer = getattr(T.nn, name).from_pretrained(T.tensor(TABLE), False, **options)
    inputs = [T.tensor(np.asarray(x)) for x in inputs]
    leaves = [layer.weight] + [x.requires_grad_() for x in inputs if x.is_floating_point()]
    output = layer(*inputs)
    seed = T.tensor(np.random.default_rng(1).normal(size=output.shape))
    return output, T.autograd.grad(output, leaves, seed), layer.weight, repr(layer)


@pytest.mark.parametrize(
    "options", [{}, {"padding_idx": -4}, {"scale_grad_by_freq": True}, {"max_norm": 1.0, "norm_type": 1.0}], ids=str
)
def test_embedding(options, backend):
    for index in (FLAT, np.int32([[1, 2], [2, 0]]), 3, np.zeros((0, 2), int)):
        assert_same(*(run(T, "Embedding", options, index) for T in (tl, torch)))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("options", [{}, {"padding_idx": 2}, {"max_norm": 1.0}, {"include_last_offset": True}], ids=str)
def test_embedding_bag(mode, options, backend):
    samples = [(np.reshape(FLAT, (2, 4)),), (FLAT, [0, 3, 3, 5, 8]), (np.zeros(0, int), [0, 0])]
    if mode == "sum":
        samples.append((FLAT, [0, 2, 8], np.linspace(-1, 2, 8)))
    for inputs in samples:
        assert_same(*(run(T, "EmbeddingBag", options | {"mode": mode}, *inputs) for T in (tl, torch)))


def test_a_bag_scales_each_rows_gradient_by_its_own_frequency():
    layer = tl.nn.EmbeddingBag(6, 1, scale_grad_by_freq=True, mode="sum")
    layer(tl.tensor([FLAT])).sum().backward()
    assert layer.weight.grad.view(-1).tolist() == pytest.approx([1, 1, 1, 0, 1, 1])


def test_the_table_starts_normal_with_a_zero_padding_row():
    weight = tl.nn.Embedding(200, 50, padding_idx=-1).weight.detach()
    assert not weight[-1].any() and abs(weight[:-1].std() - 1) < 0.05 and abs(weight.mean()) < 0.05


@pytest.mark.parametrize(
    "name, options, inputs",
    [
        ("Embedding", {}, ([6],)),
        ("Embedding", {}, ([-1],)),
        ("Embedding", {}, ([1.0],)),
        ("Embedding", {"padding_idx": 6}, ([1],)),
        ("EmbeddingBag", {}, ([[6]],)),
        ("EmbeddingBag", {}, (FLAT,)),
        ("EmbeddingBag", {}, (FLAT, [1, 2])),
        ("EmbeddingBag", {}, (FLAT, [0, 9])),
        ("EmbeddingBag", {}, ([FLAT], [0])),
        ("EmbeddingBag", {}, (FLAT, [0], np.ones(8))),
        ("EmbeddingBag", {"mode": "min"}, ([FLAT],)),
    ],
)
def test_errors(name, options, inputs):
    with pytest.raises(Exception) as expected:
        run(torch, name, options, *inputs)
    with pytest.raises(expected.type, match=r"(?i)embedding"):
        run(tl, name, options, *inputs)

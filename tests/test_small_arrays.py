"""The kernels for small arrays cut corners while values are ordinary. Here values cross each such limit."""

from math import inf, nan

import numpy as np
import pytest
import torch
from reference import assert_same, both

import tensorlite as tl


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [2, 32, 33])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_rows_at_any_level(name, width, dtype):
    noise = np.random.default_rng(0).normal(size=(3, width))
    for level in (-1e4, -104, -88, -41, -39, -8, 0, 39, 41, 68, 70, 88, 710, -inf, inf, nan):
        for place in (np.s_[:], np.s_[1], np.s_[1, 0]):
            values = noise.copy()
            values[place] += level
            ours, theirs = (getattr(x, name)(-1) for x in both(values.astype(dtype)))
            assert_same(ours, theirs, elementwise=True, cancels=name == "log_softmax")


@pytest.mark.parametrize("offset, scale", [(1e4, 1), (0, 1e-20), (0, 1e15), (3, 0), (nan, 1), (inf, 1)])
def test_layer_norm_of_rows_far_from_zero(offset, scale):
    values = (np.random.default_rng(0).normal(size=(2, 3, 8)) * scale + offset).astype("float32")
    wanted = torch.nn.functional.layer_norm(torch.tensor(values).double(), (8,)).float()
    assert_same(tl.nn.functional.layer_norm(tl.tensor(values), (8,)), wanted)


@pytest.mark.parametrize("odd", [nan, inf, -inf])
def test_an_odd_value_reaches_only_its_own_sums(odd):
    def run(T, x):
        sums = [f(dim, keep) for f in (x.sum, x.mean) for dim in (0, 1, (0, 1)) for keep in (False, True)]
        return sums, x @ T.zeros(4, 2), T.nn.functional.linear(x, T.eye(4)), x[1:2, 2:3] @ T.zeros(1, 1)

    values = np.arange(12, dtype="float32").reshape(3, 4)
    values[1, 2] = odd
    assert_same(*map(run, (tl, torch), both(values)))


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("labels, ignored", [([0, 2, 1], -100), ([0, -100, 1], -100), ([0, 2, 1], 1), ([1] * 3, 1)])
def test_labels_that_are_ignored(labels, ignored, reduction):
    options = {"ignore_index": ignored, "reduction": reduction}
    ours, theirs = both(np.random.default_rng(0).normal(size=(3, 3)).astype("float32"))
    got, wanted = (T.nn.functional.nll_loss(x, T.tensor(labels), **options) for T, x in ((tl, ours), (torch, theirs)))
    assert_same(got, wanted)


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_raises(label):
    with pytest.raises(IndexError):
        tl.nn.functional.nll_loss(tl.ones(2, 3), tl.tensor([0, label]))

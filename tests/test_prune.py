"""``nn.utils.prune`` against PyTorch's."""

import numpy as np
import pytest
import torch
import torch.nn.utils.prune
from reference import assert_same

import tensorlite as tl
from tensorlite.nn.utils import prune


def values(T, *shape, seed=0):
    return T.tensor(np.random.default_rng(seed).standard_normal(shape).astype(np.float32))


def layer_of(T, seed=0):
    layer = T.nn.Conv2d(4, 6, 2)
    layer.load_state_dict({"weight": values(T, 6, 4, 2, 2, seed=seed), "bias": values(T, 6, seed=seed + 1)})
    return layer


STEPS = {
    "identity": lambda T, P, m: P.identity(m, "weight"),
    "fraction": lambda T, P, m: P.l1_unstructured(m, "weight", 0.3),
    "count": lambda T, P, m: P.l1_unstructured(m, "weight", amount=np.int64(5)),
    "none": lambda T, P, m: P.l1_unstructured(m, "weight", 0),
    "scores": lambda T, P, m: P.L1Unstructured.apply(m, "weight", 0.5, values(T, 6, 4, 2, 2, seed=5)),
    "rows": lambda T, P, m: P.ln_structured(m, "weight", 2, n=2, dim=0),
    "columns": lambda T, P, m: P.ln_structured(m, "weight", 0.4, n=float("inf"), dim=-3),
    "mask": lambda T, P, m: P.custom_from_mask(m, "weight", values(T, 6, 4, 2, 2, seed=6) > -1),
    "global": lambda T, P, m: P.global_unstructured([(m, "weight"), (m, "bias")], P.L1Unstructured, amount=0.4),
}


@pytest.mark.parametrize("first", STEPS)
@pytest.mark.parametrize("second", ["fraction", "rows", "columns", "mask", "global"])
def test_pruning_twice_training_and_removal(first, second):
    def run(T):
        P, layer = T.nn.utils.prune, layer_of(T)
        weight, seen = layer.weight, [P.is_pruned(layer)]
        for step in (first, second):
            STEPS[step](T, P, layer)
            layer(values(T, 2, 4, 3, 3)).square().sum().backward()
            hooks = [type(hook).__name__ for hook in layer._forward_pre_hooks.values()]
            seen += [layer.weight, layer.weight_mask.clone(), weight.grad.clone(), list(layer.state_dict()), hooks]
        P.remove(layer, "weight")
        return seen, layer.weight is weight, weight, list(layer.state_dict()), P.is_pruned(T.nn.Sequential(layer))

    assert_same(run(tl), run(torch))


def test_random_pruning_takes_its_amount_from_what_is_left(backend):
    layer = prune.random_structured(layer_of(tl), "weight", 2, dim=0)
    assert sorted(layer.weight_mask.sum((1, 2, 3)).tolist()) == [0, 0, 16, 16, 16, 16]
    assert prune.random_unstructured(layer, "weight", 0.25).weight.count_nonzero() == 48
    assert len({tuple(prune.RandomUnstructured(3).prune(tl.ones(9)).tolist()) for _ in range(9)}) > 1


def test_a_method_of_the_programs_own():
    def run(T):
        class EveryOther(T.nn.utils.prune.BasePruningMethod):
            PRUNING_TYPE = "unstructured"

            def compute_mask(self, t, default_mask):
                default_mask.view(-1)[::2] = 0
                return default_mask

        layer = layer_of(T)
        EveryOther.apply(layer, "bias")
        return len(EveryOther.apply(layer, "bias")), layer.bias, EveryOther().prune(T.ones(3))

    assert_same(run(tl), run(torch))


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda T, P, m: P.l1_unstructured(m, "weight", 1.5), ValueError),
        (lambda T, P, m: P.l1_unstructured(m, "weight", -1), ValueError),
        (lambda T, P, m: P.l1_unstructured(m, "weight", "1"), TypeError),
        (lambda T, P, m: P.random_unstructured(m, "bias", 7), ValueError),
        (lambda T, P, m: P.l1_unstructured(m, "bias", 1, T.ones(2)), AssertionError),
        (lambda T, P, m: P.custom_from_mask(m, "bias", T.ones(2)), AssertionError),
        (lambda T, P, m: P.ln_structured(m, "bias", 1, 2, 0), ValueError),
        (lambda T, P, m: P.random_structured(m, "weight", 1, 4), IndexError),
        (lambda T, P, m: P.global_unstructured([(m, "weight")], P.RandomStructured, amount=1), TypeError),
        (lambda T, P, m: P.remove(m, "weight"), ValueError),
    ],
)
def test_misuse_raises_and_changes_nothing(misuse, error):
    for T in (torch, tl):
        with pytest.raises(error):
            misuse(T, T.nn.utils.prune, layer := layer_of(T))
    assert list(layer.state_dict()) == ["weight", "bias"] and not prune.is_pruned(layer)

"""Modules and layers, against PyTorch."""

import math
from collections import OrderedDict

import numpy as np
import pytest
import torch
from reference import assert_same, both, to_numpy
from sequence_reference import check_refused

import tensorlite as tl
from tensorlite import nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def twins(build):
    """The same model in both libraries, with the same weights."""
    ours, theirs = build(tl.nn), build(torch.nn)
    ours.load_state_dict({name: tl.tensor(x.numpy()) for name, x in theirs.state_dict().items()})
    return ours, theirs


def cnn(nn):
    stem = nn.Sequential(
        OrderedDict(conv=nn.Conv2d(2, 4, 3, bias=False), norm=nn.BatchNorm2d(4), act=nn.ReLU(inplace=True))
    )
    return nn.Sequential(stem, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 3))


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (cnn, (5, 2, 6, 6)),
        (lambda nn: nn.Conv1d(4, 6, 3, 2, 1, groups=2, padding_mode="circular"), (2, 4, 9)),
        (lambda nn: nn.Conv2d(2, 3, (2, 3), padding="same", dilation=(1, 2), padding_mode="reflect"), (2, 5, 6)),
        (lambda nn: nn.Conv3d(1, 2, 2, padding=(1, 0, 2), padding_mode="replicate"), (2, 1, 3, 3, 3)),
        (
            lambda nn: nn.Sequential(nn.BatchNorm1d(3, momentum=None), nn.BatchNorm1d(3, affine=False), nn.Tanh()),
            (5, 3),
        ),
        (
            lambda nn: nn.Sequential(nn.BatchNorm3d(2, track_running_stats=False), nn.AvgPool3d(2), nn.Sigmoid()),
            (2, 2, 2, 4, 2),
        ),
        (
            lambda nn: nn.Sequential(nn.AdaptiveMaxPool2d(3), nn.AvgPool2d(2, 1), nn.AdaptiveAvgPool2d((1, 2))),
            (2, 2, 5, 5),
        ),
        (lambda nn: nn.Sequential(nn.MaxPool1d(2, ceil_mode=True), nn.LeakyReLU(0.3), nn.LogSoftmax(1)), (2, 3, 5)),
        (lambda nn: nn.Sequential(nn.Unflatten(1, (2, 3)), nn.Identity(), nn.Dropout(0.0), nn.Softmax(-1)), (2, 6)),
    ],
)
def test_layers(build, shape, backend):
    def run(T, model):
        results = [repr(model), list(model.state_dict())]
        for step, mode in enumerate((True, True, False)):
            x = T.tensor(np.random.default_rng(step).normal(size=shape), requires_grad=True)
            y = model.double().train(mode)(x)
            y.cos().sum().backward()
            results += [y, x.grad, [p.grad.clone() for p in model.parameters()], [b.clone() for b in model.buffers()]]
        return results

    ours, theirs = twins(build)
    assert_same(run(tl, ours), run(torch, theirs))


def test_loss_layers(backend):
    def run(T):
        x, labels, nn = T.arange(6.0).view(2, 3).sin(), T.tensor([2, 0]), T.nn
        by_label = (
            nn.CrossEntropyLoss(T.tensor([1.0, 2, 3]), label_smoothing=0.1),
            nn.NLLLoss(ignore_index=0, reduce=False),
        )
        return [loss(x, labels) for loss in by_label], nn.MSELoss(size_average=False)(x, x * 2), nn.L1Loss()(x, x * 3)

    assert_same(run(tl), run(torch))


def test_default_weights_have_pytorchs_range():
    for layer, fan_in in [(nn.Linear(100, 300), 100), (nn.Conv2d(8, 300, 5, groups=2), 100)]:
        for param in layer.parameters():
            assert 0.97 < param.abs().max().item() * math.sqrt(fan_in) <= 1


def test_members_are_found_as_in_pytorch():
    def run(T):
        model, shared = T.nn.Module(), T.nn.Linear(1, 1)
        model.scale = None
        model.scale = T.nn.Parameter(T.ones(1))
        model.register_buffer("kept", T.ones(1))
        model.register_buffer("passing", T.ones(1), persistent=False)
        model.kept, model.plain, model.gone = T.zeros(2), T.ones(1), T.nn.Linear(1, 1)
        model.layers = T.nn.ModuleList([shared, T.nn.ReLU(), shared])
        model.named = T.nn.ModuleDict({"a": T.nn.Sequential(T.nn.Linear(1, 2), T.nn.Tanh(), T.nn.Linear(2, 1))[1:]})
        model.layers.insert(1, T.nn.Linear(3, 3, bias=False))
        del model.gone, model.layers[2]
        walks = model.named_parameters(), model.named_parameters("x", remove_duplicate=False), model.named_buffers()
        names = [[name for name, _ in walk] for walk in (*walks, model.named_modules(), model.named_children())]
        return (
            names,
            [(name, tuple(x.shape)) for name, x in model.state_dict().items()],
            model.get_parameter("layers.1.weight").shape,
        )

    assert run(tl) == run(torch)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda T: setattr(T.nn.Linear(1, 1), "weight", T.ones(1, 1)),
        lambda T: setattr(T.nn.BatchNorm1d(1), "running_mean", 1),
        lambda T: T.nn.Linear(1, 1).register_buffer("weight", T.ones(1)),
        lambda T: T.nn.Linear(1, 1).add_module("a.b", None),
        lambda T: T.nn.Linear(1, 1).missing,
        lambda T: T.nn.Linear(1, 1).to(T.int64),
        lambda T: T.nn.Linear(1, 1).train("yes"),
        lambda T: T.nn.Linear(1, 1)(np.ones(1)),
        lambda T: T.nn.Linear(1, 1)(T.ones(1).double()),
        lambda T: T.nn.Module()(),
        lambda T: T.nn.Sequential(T.nn.ReLU),
        lambda T: T.nn.Sequential()[0],
        lambda T: T.nn.Conv2d(3, 4, 1, groups=2),
        lambda T: T.nn.Conv2d(1, 1, 3, 2, "same"),
        lambda T: T.nn.Conv2d(1, 1, 1, 0)(T.ones(1, 1, 1)),
        lambda T: T.nn.BatchNorm2d(2)(T.ones(2, 2)),
        lambda T: T.nn.Dropout(2),
        lambda T: T.nn.CrossEntropyLoss(reduction="max")(T.ones(1, 2), T.tensor([0])),
    ],
)
def test_misuse_raises_as_in_pytorch(misuse):
    check_refused(misuse)


def test_module_hooks(backend):
    def run(T, model):
        seen, x = [], T.ones(2, 3, requires_grad=True)
        first, _, last = model
        first.register_forward_pre_hook(lambda module, args: args[0] * 2)
        first.register_forward_hook(lambda module, args, output: output + 1)
        first.register_forward_hook(lambda module, args, kwargs, output: output * 3, prepend=True, with_kwargs=True)
        first.register_forward_hook(lambda *args: seen.append("removed")).remove()
        last.register_full_backward_pre_hook(lambda module, grads: (grads[0] * 5,))
        last.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] - 1,))
        first.register_full_backward_hook(lambda module, inputs, outputs: seen.append((inputs, outputs)))
        for given in (x, x.detach()):
            model(given).sum().backward()
        return seen, x.grad, first.weight.grad

    ours, theirs = twins(lambda nn: nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)))
    assert_same(run(tl, ours), run(torch, theirs))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_models_train(dtype):
    def run(T, model, x):
        optimizer = T.optim.SGD(model.to(getattr(T, dtype)).parameters(), 0.05, momentum=0.5)
        for _ in range(3):
            optimizer.zero_grad()
            T.nn.functional.cross_entropy(model(x.to(getattr(T, dtype))), T.arange(8) % 3).backward()
            optimizer.step()
        return list(model.parameters())

    models, inputs = twins(cnn), both(np.random.default_rng(0).normal(size=(8, 2, 6, 6)))
    assert_same(*map(run, (tl, torch), models, inputs))


def test_the_meter_weighs_batches_by_their_size(backend):
    logits, labels = tl.randn(10, 4), tl.randint(4, (10,))
    meter = tl.utils.ClassificationMeter(k=2)
    assert math.isnan(meter.loss) and math.isnan(meter.accuracy)
    for rows in (slice(0, 3), slice(3, 3), slice(3, 10)):
        meter.update(logits[rows], labels[rows])
    scores, target = (torch.tensor(to_numpy(x)) for x in (logits, labels))
    accuracy = (scores.topk(2).indices == target[:, None]).any(1).double().mean()
    loss = torch.nn.functional.cross_entropy(scores, target)
    assert [meter.count, meter.loss, meter.accuracy] == pytest.approx([10, loss.item(), accuracy.item()])


def test_a_new_parameter_has_no_attributes_of_its_own():
    assert vars(tl.nn.Parameter(tl.ones(1))) == vars(torch.nn.Parameter(torch.ones(1))) == {}

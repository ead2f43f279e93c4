"""What backward sees of the tensors that forward saved: through hooks, and after they were changed."""

import copy
import gc
import weakref

import pytest
import torch
from reference import assert_same
from test_ops import derivatives, judge, rows

import tensorlite as tl
from tensorlite import nn
from tensorlite.autograd.graph import disable_saved_tensors_hooks, save_on_cpu, saved_tensors_hooks

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@rows(lambda case: case.samples and "float64" in case.dtypes)
def test_every_op_works_from_copies_that_hooks_keep(case):
    with saved_tensors_hooks(lambda x: [x.clone()], lambda kept: kept[0]):
        got = derivatives(tl, case, case.samples[0], "float64")
    for order, *pair in zip((0, 1, 1, 2), got, derivatives(torch, case, case.samples[0], "float64"), strict=True):
        judge(case, *pair, order)


def test_hooks_decide_the_values_as_in_pytorch():
    def run(T):
        class Square(T.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x

            @staticmethod
            def backward(ctx, grad):
                return 2 * ctx.saved_tensors[0] * grad

        x, hooks = T.tensor([0.5, 2.0], requires_grad=True), T.autograd.graph.saved_tensors_hooks
        with hooks(lambda x: x * 2, lambda x: x):
            y = Square.apply(x.sin())
            with hooks(lambda x: x.tolist(), lambda values: T.tensor(values) + 1):
                y = y.log()
            y = y.exp()
        y.cos().sum().backward()
        return x.grad

    assert_same(run(tl), run(torch))


def test_the_tape_holds_only_what_the_hook_returned():
    x = tl.ones(3, requires_grad=True)
    with saved_tensors_hooks(tl.Tensor.tolist, tl.tensor):
        middle = x * 2
        y, gone = middle.sin(), weakref.ref(middle)
    del middle
    gc.collect()
    assert gone() is None
    y.sum().backward()
    assert_same(x.grad, 2 * torch.full((3,), 2.0).cos())


def test_saving_on_the_cpu(backend):
    x = tl.ones(3, requires_grad=True)
    with save_on_cpu():
        y = x.exp().sum()
    y.backward()
    assert_same(x.grad, torch.ones(3).exp())


@pytest.mark.parametrize(
    "pack, unpack, error",
    [
        (lambda x: x.mul_(2), lambda x: x, RuntimeError),
        (lambda x: x, lambda x: None, TypeError),
        (lambda x: x, lambda x: x[:1], RuntimeError),
    ],
)
def test_faulty_hooks_raise(pack, unpack, error):
    x = tl.ones(3, requires_grad=True) * 1
    with pytest.raises(error, match="hook"), saved_tensors_hooks(pack, unpack):
        x.sin().sum().backward()


def test_hooks_can_be_forbidden():
    with disable_saved_tensors_hooks("not here"), pytest.raises(RuntimeError, match="not here"), save_on_cpu():
        pass


LAYERS = {
    "linear": (lambda: nn.Linear(8, 8), (4, 8)),
    "convolution": (lambda: nn.Conv2d(4, 4, 3), (2, 4, 6, 6)),
    "batch norm": (lambda: nn.BatchNorm2d(4), (2, 4, 3, 3)),
    "layer norm": (lambda: nn.LayerNorm(8), (4, 8)),
    "gru": (lambda: nn.GRU(8, 8), (3, 2, 8)),
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 8, 0.0), (3, 2, 8)),
}


def loss_of(layer, x):
    y = layer(x)
    return (y[0] if isinstance(y, tuple) else y).sin().sum()


@pytest.mark.parametrize("name", LAYERS)
def test_converting_a_layer_after_forward_keeps_the_gradient_of_its_input(name, backend):
    build, shape = LAYERS[name]
    layer, x = build(), tl.randn(shape, requires_grad=True)
    (wanted,) = tl.autograd.grad(loss_of(copy.deepcopy(layer), x), x)
    loss = loss_of(layer, x)
    layer.double()
    loss.backward()
    tl.testing.assert_close(x.grad, wanted)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("change", ["resize_", "data"])
def test_a_saved_input_of_another_shape_raises_or_changes_nothing(name, change, backend):
    build, shape = LAYERS[name]
    layer, x = build(), tl.randn(shape)
    wanted = tl.autograd.grad(loss_of(layer, x), list(layer.parameters()))
    loss, larger = loss_of(layer, x), (64 * shape[0], *shape[1:])
    if change == "resize_":
        x.resize_(larger)
    else:
        x.data = tl.zeros(larger)
    try:
        got = tl.autograd.grad(loss, list(layer.parameters()))
    except RuntimeError as error:
        assert "resized" in str(error) or "modified" in str(error)
    else:  # what was saved is a view or a copy, which kept the old values
        tl.testing.assert_close(got, wanted)

"""``FlopCounterMode`` against PyTorch's on the meta device, where that counts attention and recurrent layers too."""

import importlib
import threading

import pytest
import torch

import tensorlite as tl
from tensorlite.utils.checkpoint import checkpoint
from tensorlite.utils.flop_counter import FlopCounterMode


def counter(T, **options):
    return importlib.import_module(f"{T.__name__}.utils.flop_counter").FlopCounterMode(display=False, **options)


def by_name(mode):
    return {module: {str(op): n for op, n in ops.items()} for module, ops in mode.get_flop_counts().items()}


def network(nn):
    head = nn.Sequential(nn.Linear(676, 5), nn.Linear(5, 5, bias=False))
    return nn.Sequential(nn.Conv2d(4, 8, 3, groups=2), nn.ConvTranspose2d(8, 4, 3, 2), nn.Flatten(), head)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_counts_by_module_and_op(device):
    def run(T):
        model, x = network(T.nn).to(device), T.ones(2, 4, 8, 8, device=device)
        with counter(T) as mode:
            y = model(x)
            forward = by_name(mode)
            y.sum().backward()
        model(x)
        return forward, by_name(mode), mode.get_total_flops()

    assert run(tl) == run(torch)


CALLS = {
    "batched": lambda T, x: x @ x.mT @ x[0] + T.baddbmm(x, x[:, :, :5], x),
    "einsum": lambda T, x: T.einsum("bij,bkj->bik", x, x),
    "conv1d": lambda T, x: T.nn.Conv1d(5, 3, 2, dilation=2, padding=1)(x),
    "attention": lambda T, x: T.nn.functional.scaled_dot_product_attention(x, x[:, :3], x[:, :3, :4], is_causal=True),
    "transformer": lambda T, x: T.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)(x),
    "gru": lambda T, x: T.nn.GRU(8, 8, 2)(x, x * 2)[0],
    "second order": lambda T, x: T.autograd.grad((x[0] @ x[1].T).square().sum(), x, create_graph=True)[0],
    "vmap": lambda T, x: T.vmap(lambda each: each @ each.T)(x),
}


@pytest.mark.parametrize("name", CALLS)
def test_totals_of_both_passes(name):
    def run(T, device):
        with T.device(device), counter(T) as mode:
            y = CALLS[name](T, T.ones(2, 5, 8, requires_grad=True))
            forward = mode.get_total_flops()
            y.sum().backward()
        return forward, mode.get_total_flops()

    assert run(tl, "cpu") == run(tl, "meta") == run(torch, "meta")


def test_custom_formulas():
    def run(T):
        addmm, tanh = ("aten.addmm", "aten.tanh") if T is tl else (T.ops.aten.addmm, T.ops.aten.tanh)
        formulas = {addmm: lambda bias, a, b, out_shape: a[0] * 100 + b[0], tanh: lambda x, out_shape: x[1]}
        with counter(T, custom_mapping=formulas) as mode:
            T.nn.Linear(3, 7)(T.ones(2, 4, 3)).tanh()
        return by_name(mode)

    assert run(tl) == run(torch)
    with pytest.raises(NotImplementedError, match=r"aten\.convolution"):
        FlopCounterMode(custom_mapping={"aten.convolution": len})


def test_recomputation_errors_and_other_threads():
    model, x = tl.nn.Sequential(tl.nn.Linear(4, 4), tl.nn.Tanh()), tl.ones(2, 4, requires_grad=True)
    with counter(tl) as mode:
        with pytest.raises(RuntimeError):
            model(tl.ones(3))
        (thread := threading.Thread(target=model, args=(x,))).start()
        thread.join()
        checkpoint(model, x, use_reentrant=False).sum().backward()
        x @ x.T
    assert by_name(mode)["Sequential.0"] == by_name(mode)["Sequential"] == {"aten.addmm": 128, "aten.mm": 128}
    assert mode.get_total_flops() == 256 + 32


def test_the_table(capsys):
    with FlopCounterMode(depth=1) as mode:
        tl.nn.Sequential(tl.nn.Linear(100, 30))(tl.ones(10, 100))
        tl.ones(10, 100) @ tl.ones(100, 10)
    assert [line.split() for line in capsys.readouterr().out.splitlines()[2:]] == [
        ["Global", "80.000K", "100.00%"],
        ["-", "aten.addmm", "60.000K", "75.00%"],
        ["-", "aten.mm", "20.000K", "25.00%"],
        ["Sequential", "60.000K", "75.00%"],
        ["-", "aten.addmm", "60.000K", "75.00%"],
    ]
    assert "Sequential.0" in mode.get_table(2)

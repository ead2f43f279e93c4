"""Autocast and gradient scaling, against PyTorch."""

import pickle
import threading

import numpy as np
import pytest
import torch
from reference import assert_same, dtype_name, without_a_gpu
from sequence_reference import check_refused

import tensorlite as tl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def draw(T, *shape, seed=0):
    return T.tensor(np.random.default_rng(seed).uniform(0.1, 1, shape)).float()


def filled(T, model):
    with T.no_grad():
        for seed, (_, p) in enumerate(sorted(model.named_parameters())):
            p.copy_(draw(T, *p.shape, seed=seed) - 0.5)
    return model


CALLS = {  # of the library, its functional module, and two 4 by 4 matrices
    "operator": lambda T, F, a, b: (a @ b, a[0] @ b, a + b, a * 2),
    "products": lambda T, F, a, b: (a.mm(b), T.bmm(a[None], b[None]), T.addmm(a, a, b), F.linear(a, b, a[0])),
    "keywords": lambda T, F, a, b: T.matmul(input=a, other=b),
    "float64 stays": lambda T, F, a, b: a.double() @ b.double(),
    "integers stay": lambda T, F, a, b: (a * 9).long() @ (b * 0 + 2).long(),
    "einsum": lambda T, F, a, b: (T.einsum("ij,jk", a, b), T.einsum("ij->ji", a), T.tensordot(a, a, 1)),
    "convolution": lambda T, F, a, b: (F.conv2d(a[None], b[None, None]), F.conv_transpose1d(a, b[:, None])),
    "attention": lambda T, F, a, b: F.scaled_dot_product_attention(a[None], b[None], b[None]),
    "losses": lambda T, F, a, b: (F.mse_loss(a, b), F.cross_entropy(a, T.arange(4)), F.binary_cross_entropy(a, b)),
    "losses as layers": lambda T, F, a, b: (T.nn.L1Loss()(a, b), T.nn.BCEWithLogitsLoss()(a, b)),
    "unlisted": lambda T, F, a, b: (a.softmax(1), a.sum(), F.gelu(a), T.cat([a, b]), T.stack([a, b]), a.exp()),
    "widened": lambda T, F, a, b: (a.prod(), a.trace(), T.cdist(a, b), T.linalg.svdvals(a), T.fft.fft(a).real),
    "padding": lambda T, F, a, b: (F.pad(a, (1, 1)), F.pad(a, (1, 1), mode="reflect")),
    "norms": lambda T, F, a, b: (F.layer_norm(a, (4,), b[0].float()), F.group_norm(a, 1, b[0].float(), b[1].float())),
    "in place": lambda T, F, a, b: a.float().clone().addmm_(a.float(), b.float()),
    "out": lambda T, F, a, b: T.mm(a.float(), b.float(), out=T.empty(4, 4)),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("lower", ["bfloat16", "float16"])
def test_each_op_runs_in_pytorchs_dtype(name, lower):
    def run(T, first, second):
        a, b = draw(T, 4, 4).to(getattr(T, first)), draw(T, 4, 4, seed=1).to(getattr(T, second))
        with T.autocast("cpu", getattr(T, lower)):
            return CALLS[name](T, T.nn.functional, a, b)

    for dtypes in (("float32", "float32"), (lower, "float32"), (lower, lower)):
        assert_same(run(tl, *dtypes), run(torch, *dtypes), 2e-2)


MODELS = {
    "convnet": lambda nn: nn.Sequential(
        nn.Conv1d(5, 4, 3), nn.BatchNorm1d(4), nn.Tanh(), nn.AvgPool1d(2), nn.Flatten(), nn.Linear(12, 3)
    ),
    "transformer": lambda nn: nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True),
    "norms": lambda nn: nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GroupNorm(1, 5), nn.RMSNorm(8), nn.PReLU()),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("backward_inside", [False, True])
def test_a_model_trains_in_mixed_precision(name, backward_inside):
    def run(T):
        model = filled(T, MODELS[name](T.nn))
        with T.autocast("cpu"):
            output = model(draw(T, 6, 5, 8) * 4 - 2)
            loss = T.nn.functional.mse_loss(output, draw(T, *output.shape))
        with T.autocast("cpu", enabled=backward_inside):
            loss.backward()
        return output, loss, [p.grad for p in model.parameters()]

    assert_same(run(tl), run(torch), 4e-2)


def test_a_weight_that_changes_inside_the_block_is_cast_afresh():
    weight = tl.ones(1, 1, requires_grad=True)
    with tl.autocast("cpu"), tl.no_grad():
        assert [(weight @ weight).item(), (weight.mul_(3) @ weight).item()] == [1, 9]


def test_blocks_nest_decorate_and_stay_in_their_thread():
    def run(T):
        seen, x = [], T.ones(2, 2)

        def note():
            seen.append((dtype_name(x @ x), dtype_name(x.mm(x)), T.is_autocast_enabled("cpu")))

        with pytest.raises(KeyError), T.autocast("cpu"):
            note()
            T.autocast("cpu", enabled=False)(note)()
            with T.cpu.amp.autocast(dtype=T.float16):
                note()
            thread = threading.Thread(target=note)
            thread.start(), thread.join(), note()
            raise KeyError
        note()
        with T.autocast("cpu", T.float32), T.autocast("cuda"), T.cuda.amp.autocast():
            note()
        return seen

    assert run(tl) == run(torch)


@pytest.mark.parametrize("cast", [None, "float32"])
def test_custom_functions_keep_or_leave_autocast(cast):
    def run(T):
        seen = []

        class Square(T.autograd.Function):
            @staticmethod
            @T.amp.custom_fwd(device_type="cpu", cast_inputs=cast and getattr(T, cast))
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x @ x

            @staticmethod
            @T.amp.custom_bwd(device_type="cpu")
            def backward(ctx, grad):
                seen.append(T.is_autocast_enabled("cpu"))
                return grad @ ctx.saved_tensors[0].t() + ctx.saved_tensors[0].t() @ grad

        x = draw(T, 2, 2).half().requires_grad_()
        with T.autocast("cpu"):
            y = Square.apply(x)
        y.sum().backward()
        return y, x.grad, seen

    assert_same(run(tl), run(torch), 2e-2)


def test_the_scaler_skips_grows_and_resumes_as_in_pytorch(backend):
    def run(T):
        params = [T.nn.Parameter(draw(T, 3, seed=seed)) for seed in range(2)]
        optimizers, seen = [T.optim.SGD([p], 0.1, momentum=0.5) for p in params], []
        scaler = T.amp.GradScaler("cpu", init_scale=2.0**120, growth_factor=3.0, growth_interval=2)
        for step in range(16):
            for optimizer in optimizers:
                optimizer.zero_grad()
            scaler.scale(params[0].square().sum() + (params[1] * (1e4 if step in (3, 4) else 1)).sum()).backward()
            if step % 2:
                scaler.unscale_(optimizers[0])
                T.nn.utils.clip_grad_norm_(params[0], 0.5)
            for optimizer in optimizers:
                scaler.step(optimizer)
            scaler.update(64.0 if step == 13 else None)
            if step == 7:
                saved, scaler = scaler.state_dict(), T.amp.GradScaler("cpu")
                scaler.load_state_dict(saved)
            seen.append((scaler.state_dict(), [p.detach().clone() for p in params]))
        return seen

    assert_same(run(tl), run(torch))


@without_a_gpu
def test_a_scaler_for_a_missing_gpu_steps_plainly():
    p, scaler = tl.ones(1, requires_grad=True), pickle.loads(pickle.dumps(tl.cuda.amp.GradScaler()))
    scaler.scale(p.sum()).backward()
    scaler.step(tl.optim.SGD([p], 0.25))
    scaler.update()
    assert (p.item(), scaler.is_enabled(), scaler.get_scale(), scaler.state_dict()) == (0.75, False, 1.0, {})


@pytest.mark.parametrize(
    "misuse",
    [
        lambda T, scaler, o: (scaler.unscale_(o), scaler.unscale_(o)),
        lambda T, scaler, o: (scaler.step(o), scaler.unscale_(o)),
        lambda T, scaler, o: (scaler.step(o), scaler.step(o)),
        lambda T, scaler, o: scaler.step(o, closure=print),
        lambda T, scaler, o: scaler.update(),
        lambda T, scaler, o: scaler.scale(1.0),
        lambda T, scaler, o: scaler.load_state_dict({}),
        lambda T, scaler, o: T.GradScaler("cpu").step(o),
        lambda T, scaler, o: T.GradScaler("cpu", growth_factor=0.5),
        lambda T, scaler, o: T.autocast("abacus"),
        lambda T, scaler, o: T.autocast(T.device("cpu")),
    ],
)
def test_misuse_raises_as_in_pytorch(misuse):
    def run(T):
        p, scaler = T.ones(1, requires_grad=True), T.GradScaler("cpu")
        scaler.scale(p.sum()).backward()
        misuse(T, scaler, T.optim.SGD([p]))

    check_refused(run)

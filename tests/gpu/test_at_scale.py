"""Sizes that keep every multiprocessor busy, where races and 32-bit offsets show, against PyTorch on the same GPU."""

import pytest
import torch

import tensorlite as tl

# The error's norm over the result's. Each is a few roundings of its dtype, and float32 allows for long sums.
TOLERANCE = {"float32": 2e-5, "float16": 2e-3, "bfloat16": 1.5e-2}
IMAGES, TOKENS = (32, 48, 57, 56), (16, 511, 768)


def labels(T, count, classes):
    return T.arange(count, device="cuda") * 7919 % classes


def last(T, x):
    return x.contiguous(memory_format=T.channels_last)


def batch_norm(T, x, weight, bias):
    return T.nn.functional.batch_norm(x, None, None, weight, bias, training=True)


def attention(**options):
    return lambda T, *x: T.nn.functional.scaled_dot_product_attention(*x, **options)


def masked_attention(T, q, k, v):
    mask = labels(T, q.shape[2] * k.shape[2], 5).view(q.shape[2], -1) > 0
    return T.nn.functional.scaled_dot_product_attention(q, k, v, mask)


def functional(name, *args, **options):
    return lambda T, *x: getattr(T.nn.functional, name)(*x, *args, **options)


# By name: the call, and the shapes of its inputs.
CASES = {
    "broadcast": (lambda T, x, y: x * y + y, TOKENS, (511, 1)),
    "transposed": (lambda T, x, y: x.mT + y, (9, 1000, 1001), (9, 1001, 1000)),
    "gelu": (functional("gelu"), TOKENS),
    "cat": (lambda T, x, y: T.cat([x, y], 1), IMAGES, IMAGES),
    "sum of all": (lambda T, x: x.abs().mean(), TOKENS),
    "sum of rows": (lambda T, x: x.sum(2), TOKENS),
    "sum of columns": (lambda T, x: x.sum((0, 1)), TOKENS),
    "sum of planes": (lambda T, x: x.sum((0, 2, 3)), IMAGES),
    "variance": (lambda T, x: x.var(2), TOKENS),
    "largest": (lambda T, x: x.amax(1), TOKENS),
    "linear": (functional("linear"), TOKENS, (1000, 768), (1000,)),
    "batched product": (lambda T, x, y: x @ y.mT, (8, 12, 257, 64), (8, 12, 300, 64)),
    "softmax": (lambda T, x: x.softmax(2), TOKENS),
    "softmax of columns": (lambda T, x: x.softmax(1), IMAGES),
    "log_softmax": (lambda T, x: x.log_softmax(1), (300, 50257)),
    "cross_entropy": (lambda T, x: T.nn.functional.cross_entropy(x, labels(T, 64, 50304)), (64, 50304)),
    "layer_norm": (lambda T, x, w, b: T.nn.functional.layer_norm(x, (768,), w, b), TOKENS, (768,), (768,)),
    "group_norm": (lambda T, x, w, b: T.nn.functional.group_norm(x, 8, w, b), IMAGES, (48,), (48,)),
    "batch_norm": (batch_norm, IMAGES, (48,), (48,)),
    "batch_norm, channels last": (lambda T, x, w, b: batch_norm(T, last(T, x), w, b), IMAGES, (48,), (48,)),
    "max_pool": (functional("max_pool2d", 3, 2, 1), IMAGES),
    "max_pool, channels last": (lambda T, x: T.nn.functional.max_pool2d(last(T, x), 3, 2, 1), IMAGES),
    "avg_pool": (functional("avg_pool2d", 3, 2, 1), IMAGES),
    "global pool": (functional("adaptive_avg_pool2d", 1), IMAGES),
    "conv1d": (functional("conv1d", padding=2), (16, 48, 2000), (64, 48, 5), (64,)),
    "conv2d": (functional("conv2d", stride=2, padding=1), IMAGES, (64, 48, 3, 3), (64,)),
    "depthwise": (functional("conv2d", padding=2, groups=48), IMAGES, (48, 1, 5, 5)),
    "conv3d": (functional("conv3d"), (4, 16, 20, 21, 22), (24, 16, 3, 3, 3)),
    "conv_transpose2d": (functional("conv_transpose2d", stride=2), IMAGES, (48, 16, 4, 4)),
    "embedding": (lambda T, x: T.nn.functional.embedding(labels(T, 50000, 997), x), (1000, 256)),
    "index_add": (lambda T, x, y: x.index_add(0, labels(T, 50000, 997), y), (1000, 64), (50000, 64)),
    "attention": (attention(), (4, 12, 777, 64), (4, 12, 1000, 64), (4, 12, 1000, 64)),
    "causal attention": (attention(is_causal=True), *[(4, 12, 1024, 64)] * 3),
    "attention with wide heads": (attention(is_causal=True), *[(4, 8, 999, 128)] * 3),
    "masked attention": (masked_attention, (4, 12, 500, 40), (4, 12, 601, 40), (4, 12, 601, 40)),
}


def differentiated(T, call, inputs, grad):
    inputs = [x.requires_grad_() for x in inputs]
    result = call(T, *inputs)
    return [result.detach(), *T.autograd.grad(result, inputs, grad)]


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients(name, dtype):
    call, *shapes = CASES[name]
    inputs = [torch.randn(shape, device="cuda").to(getattr(torch, dtype)) for shape in shapes]
    grad = torch.randn_like(call(torch, *inputs)) + 0.25
    grad *= 1024 if grad.ndim == 0 else 1  # as a loss scaler would, since float16 holds no smaller gradients
    wanted = differentiated(torch, call, [x.double() for x in inputs], grad.double())
    for _ in range(3):  # a race need not show every time
        ours = differentiated(tl, call, [tl.from_dlpack(x) for x in inputs], tl.from_dlpack(grad))
        for number, (got, exact) in enumerate(zip(map(torch.from_dlpack, ours), wanted)):
            assert (got.shape, got.dtype) == (exact.shape, grad.dtype)
            assert (got - exact).norm() <= TOLERANCE[dtype] * exact.norm(), f"result {number}"


@pytest.mark.parametrize("layer", ["LSTM", "GRU"])
def test_recurrent_layers(layer):
    theirs, ours = (getattr(T.nn, layer)(100, 300, 2).cuda() for T in (torch, tl))
    ours.load_state_dict({key: tl.from_dlpack(x) for key, x in theirs.state_dict().items()})
    x = torch.randn(20, 500, 100, device="cuda")
    ours(tl.from_dlpack(x))[0].square().sum().backward()
    theirs.double()(x.double())[0].square().sum().backward()
    for got, exact in zip(ours.parameters(), theirs.parameters()):
        assert (torch.from_dlpack(got.grad) - exact.grad).norm() <= TOLERANCE["float32"] * exact.grad.norm()


def test_more_elements_than_32_bits_count():
    x = tl.ones(2**16 + 3, 2**15 + 8, dtype=tl.bfloat16, device="cuda")
    x[-1, -1] = 256
    y = (x + x).relu_()
    assert y[-1, -2:].tolist() == [2, 512] and y.T[-1, tl.tensor([0, -1], device="cuda")].tolist() == [2, 512]
    assert y.sum(1)[-2:].tolist() == [2**16, 2**16 + 512] and y.argmax().item() == y.numel() - 1
    assert y.softmax(1)[-1, -2:].tolist() == [0, 1]


def test_a_stream_waits_for_another():
    side, x = tl.cuda.Stream(), tl.eye(8192, device="cuda")
    side.wait_stream(tl.cuda.current_stream())
    with tl.cuda.stream(side):
        y = x
        for _ in range(8):
            y = y @ x + x
        done = side.record_event()
    assert not done.query()  # the host has run ahead, so the wait below has something to do
    tl.cuda.current_stream().wait_event(done)
    assert y.sum().item() == 9 * 8192

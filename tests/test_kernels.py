"""The dense kernels at size, and the mistakes that other implementations of them have made."""

import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from math import inf, nan

import numpy as np
import pytest
import torch
from reference import assert_same, both, to_numpy

import tensorlite as tl
import tensorlite.nn.functional as F
from tensorlite._core.generator import Counter
from tensorlite.backends._numba import buffers, winograd

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_matches_float64(function, *arrays, tolerance=2e-5):
    """Our float32 outputs and gradients, against PyTorch's in float64."""

    def run(T, dtype):
        xs = [T.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]
        y = function(T, *xs)
        return [each.double() for each in (y, *T.autograd.grad(y, xs, T.tensor(normal(*y.shape, seed=1), dtype=dtype)))]

    assert_same(run(tl, tl.float32), run(torch, torch.float64), tolerance)


# Softmax


@pytest.mark.parametrize("largest", [1, 100, 1e4])
@pytest.mark.parametrize("density", [0.1, 0.2, 0.6, 0.9])
@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 1), (300, 300)])
def test_softmax_agrees_with_float64(shape, density, largest, backend):
    rng = np.random.default_rng(0)
    values = (rng.uniform(-largest, largest, shape) * (rng.random(shape) < density)).astype(np.float32)
    seed = rng.standard_normal(shape).astype(np.float32)
    for dim in (0, 1):
        shifted = values.astype(np.float64) - values.max(dim, keepdims=True)
        log_p = shifted - np.log(np.exp(shifted).sum(dim, keepdims=True))
        p, x = np.exp(log_p), tl.tensor(values, requires_grad=True)
        expected = {
            tl.softmax: (p, p * (seed - (seed * p).sum(dim, keepdims=True))),
            tl.log_softmax: (log_p, seed - p * seed.sum(dim, keepdims=True, dtype=np.float64)),
        }
        for op, (output, gradient) in expected.items():
            y = op(x, dim)
            np.testing.assert_allclose(to_numpy(y), output, rtol=1e-5, atol=1e-6)
            np.testing.assert_allclose(to_numpy(tl.autograd.grad(y, x, tl.tensor(seed))[0]), gradient, 1e-4, 2e-5)


def test_topk_accuracy_ranks_like_a_stable_sort_and_counts_nan_as_wrong(backend):
    logits, target = np.random.default_rng(0).integers(4, size=(200, 6)).astype(np.float32), np.arange(200) % 6
    logits[::7, 2] = nan
    ranking = np.argsort(-logits, axis=1, kind="stable")
    for k in (1, 3, 6):
        right = (ranking[:, :k] == target[:, None]).any(1) & ~np.isnan(logits).any(1)
        accuracy = F.topk_accuracy(tl.tensor(logits), tl.tensor(target), k)
        assert accuracy.shape == () and accuracy.item() == pytest.approx(right.mean())
    for error, labels, k in [
        (RuntimeError, [0], 0),
        (RuntimeError, [0], 3),
        (IndexError, [2], 1),
        (ValueError, [0, 1], 1),
    ]:
        with pytest.raises(error, match="topk_accuracy"):
            F.topk_accuracy(tl.ones(1, 2), tl.tensor(labels), k).item()


# Batch norm


def test_batch_norm_variance_survives_a_large_mean(backend):
    x = 1e4 + normal(64, 3, 16, 16)
    _, mean, invstd = tl.native_batch_norm(tl.tensor(x), None, None, None, None, True, 0.1, 1e-5)
    np.testing.assert_allclose(to_numpy(mean), x.mean((0, 2, 3), np.float64), rtol=1e-7)
    np.testing.assert_allclose(to_numpy(invstd), (x.var((0, 2, 3), np.float64) + 1e-5) ** -0.5, rtol=1e-5)


def test_batch_norm_tracks_the_unbiased_variance(backend):
    layer = tl.nn.BatchNorm1d(1)
    layer(tl.tensor([[10.0], [14.0]]))
    assert [layer.running_mean.item(), layer.running_var.item()] == pytest.approx([1.2, 0.9 + 0.1 * 8])


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_gradients_use_the_formula_of_their_mode(training, backend):
    arrays = [normal(6, 37, 5, 7), normal(37), normal(37, seed=1), normal(37, seed=2), normal(37) ** 2 + 0.5]
    (x, w, b, mean, var), theirs = zip(*map(both, arrays))
    seed, their_seed = both(normal(6, 37, 5, 7, seed=3))
    leaves = [each.requires_grad_() for each in theirs[:3]]
    expected = torch.native_batch_norm(*theirs, training, 0.1, 1e-5)
    output, *saved = tl.native_batch_norm(x, w, b, mean, var, training, 0.1, 1e-5)
    assert_same((output, *saved), expected)
    assert_same(
        tl.nn.grad.batch_norm(seed, x, w, mean, var, *saved, training),
        torch.autograd.grad(expected[0], leaves, their_seed),
    )


def test_float32_sums_do_not_drift(backend):
    x = tl.tensor(np.float32(0.1) + np.arange(2_000_000, dtype=np.float32)[:, None] % 2 * np.float32([1, 2]))
    _, mean, invstd = tl.native_batch_norm(x, None, None, None, None, True, 0.1, 0.0)
    bias_grad = tl.nn.grad.batch_norm(x, x, save_mean=mean, save_invstd=invstd)[2]
    for means in (mean, bias_grad / len(x), x.mean(0), x.t().contiguous().mean(1), x.cumsum(0)[-1] / len(x)):
        assert means.tolist() == pytest.approx([0.6, 1.1], rel=1e-6)
    assert invstd.tolist() == pytest.approx([2, 1], rel=1e-6)
    assert F.avg_pool1d(x.t()[:, :200_000], 200_000).flatten().tolist() == pytest.approx([0.6, 1.1], rel=1e-5)


# Convolution


def random_convolution(rng):
    rank, groups = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 2, 17])
    channels, filters = (rng.choice([1, 1, 3] if groups == 17 else [1, 3, 16, 35, 70]) for _ in range(2))
    size, stride, dilation, padding = ([rng.randint(low, 3) for _ in range(rank)] for low in (1, 1, 1, 0))
    image = [
        max((k - 1) * d + 1 - 2 * p, 1) + rng.randrange(24 // rank**2 + 2) for k, d, p in zip(size, dilation, padding)
    ]
    arrays = (
        normal(rng.randint(1, 3), channels * groups, *image),
        normal(filters * groups, channels, *size),
        normal(filters * groups),
    )
    return lambda T, *xs: getattr(T, f"conv{rank}d")(*xs, stride, padding, dilation, groups), arrays


@pytest.mark.parametrize("workspace", [None, 100_000, 1])
def test_random_convolutions_at_any_workspace(workspace, backend):
    rng = random.Random(workspace or 0)
    for engine in backend._conv_engines - {"auto"}:
        with tl.backend(backend, conv_engine=engine, conv_workspace=workspace):
            for _ in range(60 if engine == "direct" else 12):
                convolve, arrays = random_convolution(rng)
                assert_matches_float64(convolve, *arrays)


@pytest.mark.parametrize(("channels", "filters", "groups"), [(3, 40, 1), (130, 150, 1), (96, 96, 96)])
def test_large_convolutions(channels, filters, groups):
    arrays = normal(5, channels, 29, 23), normal(filters, channels // groups, 3, 3), normal(filters)
    assert_matches_float64(lambda T, *xs: T.conv2d(*xs, padding=1, groups=groups), *arrays)


@pytest.fixture
def winograd_results(monkeypatch):
    """Whether each call that reached the Winograd engine was answered by it."""
    answered, contract = [], winograd._contract

    def watched(*args):
        result = contract(*args)
        answered.append(result is not NotImplemented)
        return result

    monkeypatch.setattr(winograd, "_contract", watched)
    return answered


@pytest.mark.parametrize(
    ("shape", "filters", "padding"),
    [
        ((9, 37, 30, 23), 45, 1), ((4, 200, 8, 7), 300, 1), ((3, 64, 41, 38), 32, 0), ((2, 70, 21, 34), 290, (3, 2)),
        ((40, 130, 4, 4), 150, 1), ((24, 17, 33, 31), 29, 1),
    ],
)  # fmt: skip
def test_winograd_in_all_three_directions(shape, filters, padding, winograd_results):
    arrays = normal(*shape), normal(filters, shape[1], 3, 3) / 20, normal(filters)
    assert_matches_float64(lambda T, x, w, b: T.conv2d(x, w, b, 1, padding), *arrays)
    assert winograd_results == [padding != (3, 2), True, True]  # rows that see only padding must be exactly the bias
    with tl.backend("numba", conv_engine="direct"):
        assert_matches_float64(lambda T, x, w, b: T.conv2d(x, w, b, 1, padding), *arrays)
    assert len(winograd_results) == 3


@pytest.mark.parametrize(("shape", "stride", "bias"), [((1, 20, 7, 6), 1, True), ((2, 9, 11), 2, False)])
def test_many_filters_at_few_positions(shape, stride, bias, backend):
    arrays = normal(*shape), normal(101, shape[1], *[3] * (len(shape) - 2)), *[normal(101)] * bias
    name = f"conv{len(shape) - 2}d"
    assert_matches_float64(lambda T, *xs: getattr(T, name)(*xs, stride=stride, padding=1), *arrays)


@pytest.mark.parametrize("channels", [2, 3, 21, 24])
def test_norms_of_channels_that_do_not_fill_vectors(channels):
    arrays = normal(6, channels, 36, 40) + 3, normal(channels), normal(channels, seed=2)
    assert_matches_float64(lambda T, x, w, b: T.nn.functional.batch_norm(x, None, None, w, b, True), *arrays)
    assert_matches_float64(lambda T, x, w, b: T.nn.functional.group_norm(x, 1, w, b), *arrays)


@pytest.mark.parametrize("value", [inf, nan, 3e38])
def test_winograd_does_not_spread_what_is_not_finite(value, winograd_results):
    x, weight = normal(4, 32, 24, 24), normal(32, 32, 3, 3) / 20
    x[1, 2, 9, 10] = value
    got = to_numpy(tl.conv2d(tl.tensor(x), tl.tensor(weight), padding=1))
    assert winograd_results == [False]
    np.testing.assert_allclose(got, torch.conv2d(torch.tensor(x), torch.tensor(weight), padding=1), 1e-4, 1e-4)


def test_each_convolution_gradient_is_right_with_or_without_the_other(backend):
    def run(T):
        x, w = (T.tensor(array, requires_grad=True) for array in (normal(2, 3, 6, 6), normal(4, 3, 3, 3)))
        loss = T.conv2d(x, w).square().sum()
        return [T.autograd.grad(loss, wrt, retain_graph=True) for wrt in ([x], [w], [x, w], [w])]

    assert_same(run(tl), run(torch))


def test_an_empty_batch_gives_zero_gradients(backend):
    layer = tl.nn.Conv2d(2, 3, 3)
    layer(tl.ones(0, 2, 5, 5)).sum().backward()
    assert all(param.grad.shape == param.shape and not param.grad.any() for param in layer.parameters())


@pytest.mark.parametrize(
    ("name", "engine"), [("numba", "auto"), ("numba", "direct"), ("numba", "unrolled"), ("numpy", "auto")]
)
@pytest.mark.parametrize(("shape", "pad"), [((64, 16, 24, 24), 2), ((1, 16, 256, 144), 2), ((16, 32, 32, 32), 1)])
def test_the_workspace_caps_bytes_even_for_one_large_image(name, engine, shape, pad, monkeypatch):
    monkeypatch.setattr(buffers, "_LARGEST", 0)  # so that every buffer is allocated where tracemalloc sees it
    x, w, cap = tl.tensor(normal(*shape)), tl.tensor(normal(shape[1], shape[1], 2 * pad + 1, 2 * pad + 1)), 1 << 20
    directions = [
        lambda: F.conv2d(x, w, padding=pad),
        lambda: tl.nn.grad.conv2d_input(shape, w, x, padding=pad),
        lambda: tl.nn.grad.conv2d_weight(x, w.shape, x, padding=pad),
    ]

    def scratch(direction, workspace):
        with tl.backend(name, conv_engine=engine, conv_workspace=workspace):
            direction()  # compiles
            tracemalloc.start()
            try:
                return -direction().nbytes + tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    for direction in directions:
        assert scratch(direction, cap) <= cap < scratch(direction, 1 << 30)


def test_threads_share_no_scratch(backend):
    def gradients(seed):
        with tl.backend(backend):
            x, w = (
                tl.tensor(normal(*shape, seed=seed), requires_grad=True) for shape in [(4, 8, 20, 20), (16, 8, 3, 3)]
            )
            return [each.tolist() for each in tl.autograd.grad(F.conv2d(x, w, padding=1).square().sum(), (x, w))]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(gradients, range(12))) == list(map(gradients, range(12)))


def test_offsets_past_32_bits(backend, tmp_path):
    far = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(3, 2**31 + 64))  # only the written pages exist
    far[:, :64] = values = normal(3, 64)
    x = tl.from_numpy(far)[:, :64]
    x = x if backend.device == x.device else x.to(backend)
    image, weight = torch.tensor(values).view(3, 1, 8, 8), normal(4, 1, 3, 3)
    assert_same(F.conv2d(x.view(3, 1, 8, 8), tl.tensor(weight)), torch.conv2d(image, torch.tensor(weight)))
    assert_same(x @ x.t(), image.view(3, 64) @ image.view(3, 64).t())


# Pooling


def test_pooling_honours_padding(backend):
    x = -tl.ones(1, 1, 2, 2)
    assert F.max_pool2d(x, 2, 2, 1).tolist() == [[[[-1, -1], [-1, -1]]]]
    assert F.avg_pool2d(x, 2, 2, 1).tolist() == [[[[-0.25, -0.25], [-0.25, -0.25]]]]
    assert F.max_pool1d(x[0], 2, 1, 1, 3).tolist() == [[[-inf], [-inf]]]  # the window steps over the whole input


def test_only_the_first_of_tied_maxima_gets_the_gradient(backend):
    x = tl.ones(1, 20, 2, 4, requires_grad=True)
    F.max_pool2d(x, 2).sum().backward()
    assert x.grad.tolist() == [[[[1, 0, 1, 0], [0, 0, 0, 0]]] * 20]


def test_a_block_of_layers_at_size():
    def block(T, x, w, scale):
        F = T.nn.functional
        y = F.batch_norm(F.conv2d(x, w, padding=1), None, None, scale, training=True).tanh()
        return F.adaptive_avg_pool2d(F.avg_pool2d(F.max_pool2d(y * y - y / 2, 3, 2, 1) + 1, 2, 1), (5, 3))

    assert_matches_float64(block, normal(8, 5, 31, 27), normal(75, 5, 3, 3), normal(75), tolerance=1e-4)


# Activations and dropout


@pytest.mark.parametrize(
    "activation", [tl.nn.ReLU(), tl.nn.Sigmoid(), tl.nn.Tanh(), tl.nn.ScaledTanh(), tl.nn.Dropout(0.4)]
)
def test_backward_is_the_derivative(activation, backend):
    def seeded(x):
        tl.manual_seed(0)
        return activation(x)

    x = tl.tensor(normal(7), dtype=tl.float64, requires_grad=True)
    assert tl.autograd.gradcheck(seeded, x) and tl.autograd.gradgradcheck(seeded, x)


def test_scaled_tanh(backend):
    x = np.linspace(-3, 3, 7)
    assert tl.nn.ScaledTanh()(tl.tensor(x)).tolist() == pytest.approx(1.7159 * np.tanh(2 * x / 3))
    assert tl.nn.ScaledTanh(2, 0.5)(tl.tensor(x)).tolist() == pytest.approx(2 * np.tanh(x / 2))


def test_dropout_at_its_limits(backend):
    x = tl.ones(5, requires_grad=True)
    dropped = F.dropout(x, 1.0)
    assert dropped.tolist() == tl.autograd.grad(dropped.sum(), x)[0].tolist() == [0] * 5
    assert F.dropout(x, 0.0) is x is F.dropout(x, 0.5, training=False)
    with pytest.raises(ValueError, match="between 0 and 1"):
        F.dropout(x, 1.5)


@pytest.mark.parametrize("stream", ["twister", "counter"])
def test_dropout_masks_are_fair_independent_and_the_same_on_every_backend(backend, stream):
    def kept(x):
        generator = tl.Generator().manual_seed(5)
        if stream == "counter":
            generator._stream = Counter(5)
        return to_numpy(F.dropout(x, 0.3, generator=generator))

    x = tl.ones(10, 37, 30, 20)
    mask, other = kept(x), to_numpy(F.dropout(x, 0.3))
    assert np.unique(mask).tolist() == pytest.approx([0, 1 / 0.7]) and (mask == 0).mean() == pytest.approx(
        0.3, abs=0.004
    )
    for neighbour in (other, *(np.roll(mask, shift) for shift in (1, 2, 16, 600, 1024, 65536))):
        assert abs(np.corrcoef(mask.ravel(), neighbour.ravel())[0, 1]) < 0.01
    relaid = kept(x.contiguous(memory_format=tl.channels_last))
    if stream == "twister":  # as in PyTorch, it fills the mask in the order of memory
        relaid = relaid.transpose(0, 2, 3, 1).reshape(mask.shape)
    assert (relaid == mask).all()
    with tl.backend("numpy"):
        assert (kept(x.cpu()) == mask).all()


# Elementwise and BLAS


def test_an_output_may_alias_an_input(backend):
    def run(T):
        a, b = T.tensor(normal(150, 150)), T.tensor(normal(150, 150, seed=1))
        expected = [a * a + b, a @ b]
        if T is torch:
            return expected, expected[1] + 2 * expected[1] @ expected[1]
        squared, product = a.clone(), a.clone()
        T.add(squared.mul_(squared), b, out=squared)
        T.matmul(product, b, out=product)
        return [squared, product.clone()], product.addmm_(product, product, alpha=2)

    assert_same(run(tl), run(torch))


def test_alpha_and_beta_count(backend):
    c, a, b = tl.tensor([[1.0]]), tl.tensor([[2.0]]), tl.tensor([[5.0]])
    scales = {"beta": 3, "alpha": -2}
    results = tl.addmm(c, a, b, **scales), tl.addmv(c[0], a, b[0], **scales), tl.addr(c, a[0], b[0], **scales)
    assert [each.item() for each in results] == [-17] * 3 and tl.addmm(c * nan, a, b, beta=0).item() == 10


def test_each_dtype_keeps_its_own_precision(backend):
    for value, dtype in [(1 + 2**-40, tl.float64), (2**55 + 1, tl.int64), (1 + 2**-40 + 1j, tl.complex128)]:
        x = tl.full((80, 80), value, dtype=dtype)
        assert (x @ tl.eye(80, dtype=dtype) + 0).eq(x).all() and x.sum(0)[0].item() == 80 * value


@pytest.mark.parametrize(
    "shapes",
    [
        [(301, 257), (257, 131)],
        [(1, 700), (700, 500)],
        [(500, 700), (700, 1)],
        [(5, 20_000), (20_000, 9)],
        [(3, 1, 50, 70), (4, 70, 90)],
    ],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_large_products(shapes, transposed):
    def product(T, a, b):
        return a.mT.contiguous().mT @ b.mT.contiguous().mT if transposed else a @ b

    assert_matches_float64(product, *(normal(*shape) for shape in shapes))


def test_large_copies_between_any_layouts():
    rng = random.Random(0)
    for _ in range(150):
        shape = [rng.choice([1, 2, 3, 17, 40, 70]) for _ in range(3)] + [rng.choice([5, 64])]
        array = normal(*shape).astype(rng.choice(["f4", "f8"]))
        source = array[:, :: rng.choice([1, 1, -1, 2]), rng.randrange(shape[2]) :].transpose(rng.sample(range(4), 4))
        assert (tl.from_numpy(source).contiguous().numpy() == source).all()

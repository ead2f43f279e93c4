"""The compiled kernels at sizes that cross their tiles, blocks and items, and on other CPUs' vectors."""

import gc
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from reference import assert_same, output_of, python

import tensorlite as tl
from tensorlite.backends import _kernels
from tensorlite.backends._numba import buffers


def results(T, function, shapes):
    """Values and gradients: ours in float32, and PyTorch's in float64."""
    rng, dtype = np.random.default_rng(0), T.float32 if T is tl else T.float64

    def normal(shape):
        return T.tensor(rng.standard_normal(shape, np.float32)).to(dtype)

    inputs = [normal(shape).requires_grad_() for shape in shapes]
    output = function(T, T.nn.functional, *inputs)
    return [x.float() for x in (output, *T.autograd.grad(output, inputs, normal(output.shape)))]


def recurrent(name, **options):
    def run(T, F, x, *weights):
        layer = getattr(T.nn, name)(9, 37, **options)
        names = [name for name, _ in layer.named_parameters()]
        packed = T.nn.utils.rnn.pack_padded_sequence(x, [11] * 8 + [6] * 4 + [1] * 3)
        return T.func.functional_call(layer.to(x.dtype), {n: w / 6 for n, w in zip(names, weights)}, (packed,))[0].data

    return run, [(11, 15, 9), *(tuple(x.shape) for x in getattr(torch.nn, name)(9, 37, **options).parameters())]


def heads(x):
    return x.transpose(1, 2)


def graph(T, x):
    return ((T.arange(300 * 200).view(300, 200) ** 2 % 31 == 1) * x).to_sparse_csr()


ACTIVATIONS = "gelu silu elu selu hardswish hardtanh leaky_relu sigmoid tanh softplus logsigmoid".split()
CASES = {
    **{name: (lambda T, F, x, name=name: getattr(F, name)(4 * x), [(131, 257)]) for name in ACTIVATIONS},
    "softmax": (lambda T, F, x: x.softmax(1) + x.log_softmax(1), [(70, 1001)]),
    "layer norm": (lambda T, F, x, w, b: F.layer_norm(x + 50, (333,), w, b), [(7, 31, 333), (333,), (333,)]),
    "group norm": (lambda T, F, x, w, b: F.group_norm(x, 7, w, b), [(3, 21, 19, 23), (21,), (21,)]),
    "planes": (lambda T, F, x, w, b: F.batch_norm(x + 50, None, None, w, b, True), [(3, 21, 19, 23), (21,), (21,)]),
    "stored statistics": (
        lambda T, F, x, w: F.batch_norm(x, w.detach(), w.detach().exp(), w),
        [(3, 21, 19, 23), (21,)],
    ),
    "row sums": (lambda T, F, x: x.sum(-1) + x.mT.sum((1, 2))[:, None], [(7, 31, 333)]),
    "where": (
        lambda T, F, a, b: T.where(a > b, a, b * b) + a.masked_fill(b < 0, 2) + T.where(a[:1].mT > 0, 1.5, a.mT).mT,
        [(5, 67, 131), (67, 131)],
    ),
    "powers": (lambda T, F, x: sum((x.abs() + 1) ** power for power in (2, 3, -1, -2, 0.5, -0.5, 1.7)), [(131, 257)]),
    "a small first operand": (lambda T, F, x, row: (1 - x) * T.maximum(row, x) / (3 + row.abs()), [(131, 257), (257,)]),
    "resized": (
        lambda T, F, x: F.interpolate(x, (40, 17), mode="bicubic", antialias=True) + F.interpolate(x, (40, 17)),
        [(3, 21, 19, 23)],
    ),
    "linear": (lambda T, F, x, w, b: F.linear(x, w, b), [(1103, 301), (277, 301), (277,)]),
    "batches": (lambda T, F, a, b: a.mT @ b, [(3, 1, 70, 45), (2, 70, 83)]),
    "depthwise": (lambda T, F, x, w: F.conv2d(x, w, padding=2, groups=77), [(3, 77, 13, 21), (77, 1, 5, 5)]),
    "strided": (lambda T, F, x, w: F.conv2d(x, w, stride=2), [(3, 7, 33, 21), (75, 7, 5, 3)]),
    "a filter as wide as the image": (lambda T, F, x, w: F.conv2d(x, w), [(3, 2, 50, 40), (200, 2, 3, 40)]),
    "a wide dilation": (
        lambda T, F, x, w: F.conv2d(x, w, None, (1, 2), (60, 31), (20, 30)),
        [(2, 9, 25, 20), (8, 9, 7, 3)],
    ),
    "softmax of channels": (lambda T, F, x: x.softmax(1) + x.log_softmax(1), [(3, 21, 19, 23)]),
    "a long signal": (
        lambda T, F, x: F.avg_pool1d(x, 5, 2, 1, True, False)[..., 1:] + F.max_pool1d(x, 3, 2, 1, 2),
        [(2, 3, 5002)],
    ),
    "adaptive": (lambda T, F, x: F.adaptive_avg_pool1d(x, 1500) + F.adaptive_max_pool1d(x, 1500), [(2, 3, 5002)]),
    "few channels": (lambda T, F, x: F.interpolate(x, (70, 41), mode="bilinear", antialias=True), [(2, 3, 60, 99)]),
    "a grid": (
        lambda T, F, x, grid: (
            F.grid_sample(x, grid, align_corners=False) + F.grid_sample(x, grid, "bilinear", "border", True)
        ),
        [(3, 21, 9, 13), (3, 19, 23, 2)],
    ),
    "columns": (lambda T, F, x: x[:, T.arange(300) ** 2 % 67] + x[:, None, T.arange(300) % 3][:, 0], [(5, 67, 131)]),
    "a matrix and a vector": (
        lambda T, F, a, b, c: a @ b + a @ c[:, 0] + (a @ c).sum(1),
        [(700, 400), (400,), (400, 3)],
    ),
    "two vectors": (lambda T, F, a, b: a @ b, [(300_001,), (300_001,)]),
    "squares": (
        lambda T, F, a, b: a.norm(dim=1) + a.var(1) + F.mse_loss(a, b) + F.smooth_l1_loss(a, b),
        [(131, 257)] * 2,
    ),
    "largest of bags": (
        lambda T, F, w: F.embedding_bag(T.arange(900).view(30, 30) ** 2 % 500, w, mode="max"),
        [(500, 70)],
    ),
    "causal": (
        lambda T, F, *qkv: F.scaled_dot_product_attention(*map(heads, qkv), is_causal=True),
        [(2, 83, 3, 21), (2, 150, 3, 21), (2, 150, 3, 70)],
    ),
    "a short prompt": (
        lambda T, F, *qkv: F.scaled_dot_product_attention(*map(heads, qkv), is_causal=True),
        [(2, 13, 3, 21), (2, 17, 3, 21), (2, 17, 3, 70)],
    ),
    "a few rows": (lambda T, F, x, w, b: F.layer_norm(F.linear(x, w) + 50, (333,), b), [(13, 301), (333, 301), (333,)]),
    "masked": (
        lambda T, F, q, k, v: F.scaled_dot_product_attention(q, k, v, T.arange(300) % 7 < T.arange(41)[:, None] % 5),
        [(2, 41, 67), (1, 300, 67), (2, 300, 5)],
    ),
    "joined": (lambda T, F, a, b: T.cat([a.mT.contiguous().mT, b, a[:, :0]], 1), [(5, 67, 131), (5, 30, 131)]),
    "joined images": (
        lambda T, F, x, w: F.avg_pool2d(T.cat([F.conv2d(x, w), x, F.conv2d(x, w)[:, 3:]], 1), 2),
        [(3, 21, 19, 23), (17, 21, 1, 1)],
    ),
    "padded": (lambda T, F, x, w: F.conv3d(x, w, None, (1, 2, 1), (2, 0, 3)), [(3, 7, 9, 13, 11), (19, 7, 2, 3, 4)]),
    "a long sum": (lambda T, F, a, b: a.mT @ b / 100, [(9001, 13), (9001, 21)]),
    "lstm": recurrent("LSTM", bidirectional=True),
    "gru": recurrent("GRU", bidirectional=True),
    "rnn": recurrent("RNN", nonlinearity="relu", bias=False),
    "sparse": (lambda T, F, x, w: graph(T, x) @ w, [(300, 200), (200, 77)]),
    "bags": (lambda T, F, w: F.embedding_bag(T.arange(900).view(30, 30) ** 2 % 500, w), [(500, 70)]),
}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("name", CASES)
def test_kernels_at_size(name):
    assert_same(*(results(T, *CASES[name]) for T in (tl, torch)))


@pytest.mark.parametrize("bound", [1, 2, 2048, 10**6, 2**33 - 1, 2**40])
def test_many_indices_are_sorted_stably(bound):
    keys = np.random.default_rng(0).integers(bound, size=40_001)[::-2]
    order = _kernels.sort_keys(tl.get_backend(), keys, bound=bound)
    np.testing.assert_array_equal(order, keys.argsort(kind="stable"))


def test_attention_drops_the_same_weights_on_every_backend():
    def run(name):
        tl.manual_seed(0)
        with tl.backend(name):
            return results(
                tl, lambda T, F, *qkv: F.scaled_dot_product_attention(*qkv, None, 0.3, True), [(3, 90, 24)] * 3
            )

    tl.testing.assert_close(run("numba"), run("numpy"), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_every_tile_shape_gives_the_same_results(vector_bytes):
    """LLVM splits vectors that are wider than the CPU's, so any machine can test each shape."""
    program = f"""
    import sys
    from tensorlite.backends._numba import target
    if (target.VECTOR_BYTES, target.REGISTERS) != (shape := ({vector_bytes}, 16 if {vector_bytes} == 32 else 32)):
        target.VECTOR_BYTES, target.REGISTERS = shape
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        import test_tuned
        for name in "linear depthwise strided causal masked lstm gru sparse".split():
            test_tuned.test_kernels_at_size(name)
    """
    output_of(python(program))


def test_the_kernels_compile_for_aarch64():
    program = """
    from llvmlite import binding as llvm
    from numba import types
    from tensorlite.backends._numba import compiler, target
    target.IS_X86, target.VECTOR_BYTES, target.REGISTERS = False, 16, 32
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine("generic", "+neon")
    compiler._machine = lambda: machine
    from tensorlite.backends._numba import warmup
    kernels, generated = warmup.all_kernels(False), warmup.usual_generated(False)
    machines = {each._compile(getattr(types, f"float{8 * size}"), "kernel")[18] for each, size in kernels}
    machines |= {each.assembled("kernel")[18] for each in generated}
    print(len(kernels) + len(generated) > 100, machines)
    """
    assert output_of(python(program))[0].strip() == "True {183}"  # ELF's number for AArch64


def test_warmup_leaves_nothing_to_compile(tmp_path):
    command = "import sys; from tensorlite.__main__ import main; sys.argv[1:] = ['warmup']; main()"
    assert "kernels are ready" in output_of(python(command))[0]
    assert "compiling" not in output_of(python(command))[1]
    (blocked := tmp_path / "file").touch()
    process = python(command, TENSORLITE_CACHE_DIR=str(blocked / "cache"))
    assert "cannot write" in process.communicate()[1] and process.returncode == 1


def test_memory_is_flat_over_a_thousand_steps_and_the_cache_can_be_emptied():
    model = tl.nn.Sequential(tl.nn.Linear(64, 256), tl.nn.GELU(), tl.nn.Linear(256, 4))
    optimizer, marks = tl.optim.Adam(model.parameters()), []
    for step in range(1000):
        if step == 100:
            tracemalloc.start()
        optimizer.zero_grad()
        model(tl.randn(64 + step % 50, 64)).square().mean().backward()
        optimizer.step()
        if step in (299, 999):
            gc.collect()
            marks.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert marks[1] < marks[0] + 100_000 and buffers._cache.idle_bytes + len(buffers._cache.ended)
    tl.cpu.empty_cache()
    assert not buffers._cache.idle and not buffers._cache.ended


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", "exp expm1 log log1p sqrt rsqrt reciprocal square abs neg sign".split())
def test_maps_are_accurate_over_the_whole_range(name, dtype):
    """Every size of float, denormals too, to within three units in the last place."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    bits = rng.integers(0, 2**limits.bits, 50_000, f"uint{limits.bits}").view(dtype)
    edges = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal]
    near = [
        rng.uniform(-2, 2, 20_000),
        1 + rng.normal(size=999) * 1e-4,
        np.linspace(-1.1, 1.1, 9999) * np.log(limits.max),
    ]
    x = np.concatenate([bits[~np.isnan(bits)], edges, *near], dtype=dtype)
    exact = {"rsqrt": lambda x: 1 / np.sqrt(x), "neg": np.negative, "sign": lambda x: np.nan_to_num(np.sign(x))}
    with np.errstate(all="ignore"):
        wanted = (exact.get(name) or getattr(np, name))(x.astype(np.longdouble)).astype(dtype)
    got = getattr(tl, name)(tl.from_numpy(x)).numpy()
    np.testing.assert_allclose(got, wanted, 3 * limits.eps, 2 * limits.smallest_subnormal)

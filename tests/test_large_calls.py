"""Calls that take another course on large tensors than on the small ones of the op tables."""

import tracemalloc

import numpy as np
import pytest
import torch
from reference import assert_same

import tensorlite as tl
from tensorlite._dispatch.shortcuts import LEARNT_AT
from tensorlite.backends._keeping import MOST_BYTES, kept
from tensorlite.backends._numba import buffers


def with_ties(dtype, shape=(70, 700)):
    """Few distinct values, with both zeros, the infinities and NaN of either sign among them."""
    rng = np.random.default_rng(0)
    x = rng.integers(0 if dtype == "uint8" else -40, 40, shape).astype(dtype)
    if x.dtype.kind == "f":
        for value in (-0.0, np.inf, -np.inf, np.nan, -np.nan):
            x.flat[rng.integers(x.size // 2, size=30)] = value
        x[3, :600] = np.nan
    return x


def assert_equal(got, wanted):
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "int32", "uint8"])
@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("name", ["numba", "numpy"])
def test_ranks_of_equal_values(name, dim, dtype):
    def results(T):
        x = T.tensor(with_ties(dtype))
        orders = [x.argsort(dim=dim, descending=down, stable=True) for down in (False, True)]
        tops = [x.topk(k, dim, largest).values for k in (1, 5, 10) for largest in (False, True)]
        return *orders, *tops, *x.median(dim), x.kthvalue(60, dim).values, *x.max(dim), *x.min(dim), *x.cummax(dim)

    with tl.backend(name):
        assert_equal(results(tl), results(torch))
        x = tl.tensor(with_ties(dtype))
        assert_equal([x.kthvalue(60, dim).indices], [x.argsort(dim).select(dim, 59)])
        for indices in x.topk(5, dim).indices.movedim(dim, -1).tolist():
            assert len(set(indices)) == 5


@pytest.mark.parametrize("scale", [1.0, 1 << 55])
def test_sorting_values_that_fill_64_bits(scale):
    values = np.random.default_rng(0).permutation(np.arange(-128, 128).repeat(20)).reshape(20, 256)
    for x in (values * scale, values.argsort(1) * scale - 128 * scale):  # with ties and without
        assert_equal(
            *([T.tensor(x).argsort(stable=True, descending=down) for down in (False, True)] for T in (tl, torch))
        )


@pytest.mark.parametrize("shape", [(300, 200), (9000, 3), (2, 40_000), (7, 1, 31, 90)])
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 1])
def test_the_places_of_a_mask(shape, share):
    mask = np.random.default_rng(0).random(shape) < share
    assert_equal(*([T.tensor(mask).nonzero(), T.tensor(mask).mT.nonzero()] for T in (tl, torch)))


@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
@pytest.mark.parametrize("include_self", [False, True])
def test_scattering_with_a_reduction(reduce, include_self):
    rng = np.random.default_rng(0)
    table, values = rng.uniform(0.5, 1.5, (2, 300, 200)).astype("float32")
    rows, index = rng.integers(150, size=(300, 1)), rng.integers(150, size=(300, 200))

    def results(T):
        x, source = T.tensor(table), T.tensor(values)
        calls = (0, T.tensor(rows).expand(-1, 200)), (0, T.tensor(index)), (1, T.tensor(index))
        return [x.scatter_reduce(*each, source, reduce, include_self=include_self) for each in calls]

    assert_same(results(tl), results(torch))


def test_scattering_a_tensor_into_itself_reads_its_old_values():
    x, index = tl.arange(1.0, 20_000), tl.tensor([1, 2, 0])
    assert x.scatter_reduce_(0, index, x[:3], "amin", include_self=False)[:6].tolist() == [3, 1, 2, 4, 5, 6]
    array = np.arange(1.0, 20_000)
    tl.from_numpy(array).scatter_reduce_(0, index, tl.from_numpy(array[:3]), "sum", include_self=False)
    assert array[:6].tolist() == [3, 1, 2, 4, 5, 6]


@pytest.mark.parametrize("shares", [(0.3, 0.2), (0.4, 0.0001), (0.0001, 0.4), (0.3, 0)])
def test_the_sum_of_sparse_matrices(shares):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(1, 9, (600, 500)) * (rng.random((600, 500)) < share) for share in shares)
    total, wanted = tl.tensor(a).to_sparse_csr() + tl.tensor(b).to_sparse_csr(), torch.tensor(a + b).to_sparse()
    assert_equal([total.col_indices(), total.values()], [wanted.indices()[1], wanted.values()])
    assert total.to_dense().tolist() == (a + b).tolist()


def test_a_scatter_that_fails_writes_nothing():
    x = tl.ones(20_000)
    with pytest.raises(RuntimeError, match="device"):
        x.scatter_reduce_(0, tl.tensor([1]), tl.ones(1, device="meta"), "amax", include_self=False)
    assert x.sum() == len(x)


@pytest.mark.parametrize("count", [70_000, 70_013])
def test_counting_many_values(count):
    values = np.random.default_rng(0).integers(200, size=2 * count, dtype=np.uint8)
    assert_equal(*([T.tensor(values)[::2].bincount(minlength=230)] for T in (tl, torch)))


def test_other_calls():
    rng = np.random.default_rng(0)
    values, whole = rng.standard_normal((3, 90, 301), np.float32), rng.integers(-99, 99, (80, 80))

    def results(T):
        x, n, F = T.tensor(values), T.tensor(whole), T.nn.functional
        pooled = F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, (2, 3), (1, 2), 1), F.max_pool1d(x.view(1, -1), 2)
        products = n @ n, n.char() @ n.char(), (n << 40) @ (n << 8), (x / 99 + 1).prod(2), n.prod(0)
        joined = T.cat([x.bfloat16(), x[:, :1].bfloat16()], 1), T.stack([n.repeat(2, 2)] * 3, -1)
        half = (x.bfloat16() + 3).mean(2), x.half().mean(), x.bfloat16() ** 2, x.half() ** -1, x.half().abs() ** 1.5
        return (
            *pooled,
            *products,
            *joined,
            *half,
            F.one_hot(n % 7),
            x.lerp(x.flip(2), 0.7),
            T.fft.rfft2(x),
            x[0].tril(3),
        )

    assert_same(results(tl), results(torch))


@pytest.mark.parametrize("antialias", [False, True])
def test_resizing_bytes(antialias):
    pixels = np.random.default_rng(0).integers(256, size=(1, 3, 90, 130), dtype=np.uint8)
    resized = (
        T.nn.functional.interpolate(T.tensor(pixels), (41, 57), mode="bilinear", antialias=antialias)
        for T in (tl, torch)
    )
    assert_equal(*([x] for x in resized))


def peak_bytes(call):
    for _ in range(LEARNT_AT + 1):
        call()
    with buffers.bypassed():
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


def test_a_table_that_is_not_aligned_is_not_copied():
    table = np.zeros(4_000_001, np.uint8)[1:].view(np.float32).reshape(-1, 100)
    weight, rows = tl.from_numpy(table), tl.tensor([[3, 9999]])
    table[9999] = 5
    assert tl.nn.functional.embedding(rows, weight).sum(2).tolist() == [[0, 500]]
    assert peak_bytes(lambda: tl.nn.functional.embedding(rows, weight)) < table.nbytes / 100


WRITES = {
    "add": lambda T, x, y: x.add_(y, alpha=0.5),
    "operator": lambda T, x, y: x.__imul__(y[0]),
    "a number": lambda T, x, y: x.div_(3),
    "a view": lambda T, x, y: x[1:, 5:].sub_(y[1:, :-5]),
    "unary": lambda T, x, y: x.exp_(),
    "addcmul": lambda T, x, y: x.addcmul_(y, y, value=0.25),
    "activation": lambda T, x, y: T.nn.functional.silu(x, inplace=True),
    "out": lambda T, x, y: T.mul(y, 2, out=x),
    "out is an operand": lambda T, x, y: T.sub(y, x, out=x),
    "a reduction": lambda T, x, y: x.scatter_reduce_(0, T.tensor([[1], [1]]), y, "amax"),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", WRITES)
def test_a_write_needs_no_temporary(name, dtype):
    arrays = np.random.default_rng(0).normal(size=(2, 300, 401)).astype(dtype)
    (x, y), (theirs, other) = (map(T.tensor, arrays) for T in (tl, torch))
    WRITES[name](tl, x, y), WRITES[name](torch, theirs, other)
    assert_same([x, y], [theirs, other])
    assert x._version == theirs._version
    assert peak_bytes(lambda: WRITES[name](tl, x, y)) < x.nbytes / 8


def test_a_write_that_cannot_go_straight_in_is_still_right():
    values = np.random.default_rng(0).integers(1, 99, (300, 401))
    x, n = tl.tensor(values, dtype=tl.float32), tl.tensor(values)
    assert x.add_(x[:, :1]).tolist() == (values + values[:, :1]).tolist()
    assert n.add_(n, alpha=2).add_(n.detach(), alpha=2).tolist() == (9 * values).tolist()
    for fails in (lambda: n.div_(2), lambda: n.div_(n * 0, rounding_mode="floor"), lambda: n.add_(n[None])):
        with pytest.raises(RuntimeError):
            fails()
    assert n.tolist() == (9 * values).tolist()
    result = tl.ones(300, 401, requires_grad=True) * x
    x.mul_(2)
    with pytest.raises(RuntimeError, match=r"in.?place"):
        result.sum().backward()


SIGNAL_OPS = {
    "pooling": lambda F, x: F.max_pool1d(x, 2) + F.avg_pool1d(x, 2),
    "adaptive pooling": lambda F, x: F.adaptive_avg_pool1d(x, x.shape[-1] // 3),
    "resizing": lambda F, x: F.interpolate(x, scale_factor=1.5, mode="linear"),
    "convolution": lambda F, x: F.conv1d(x, tl.ones(4, 1, 5), padding=2),
}


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("name", SIGNAL_OPS)
def test_signals_of_changing_length_leave_no_tables(name, requires_grad):
    x = tl.ones(1, 1, 40_000 + 600 * requires_grad, requires_grad=requires_grad)  # or the lengths would recur

    def run(cut):
        result = SIGNAL_OPS[name](tl.nn.functional, x[..., cut:])
        return requires_grad and tl.autograd.grad(result.sum(), x)

    run(0)
    with buffers.bypassed():
        tracemalloc.start()
        for cut in range(1, 6):
            run(6 * cut)
        left = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert left < 2 * x.nbytes


def test_kept_tables_have_a_bound_in_bytes():
    made = []
    table = kept(lambda number: made.append(number) or np.zeros(MOST_BYTES // 3, np.uint8))
    for number in (0, 0, 0, 1, 1, 2, 2, 0, 3, 3, 0):
        table(number)
    assert made == [0, 0, 1, 1, 2, 2, 3, 3, 0]

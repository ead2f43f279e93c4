"""Sparse tensors agree with dense ones, and have the class that the manual gives."""

import copy
import io
import operator
import pickle
import random
import tracemalloc
import warnings
from math import inf, nan
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
from op_table import all_cases
from reference import assert_same, finish, to_numpy

import tensorlite as tl
from tensorlite import nn, sparse
from tensorlite._core.nested import leaves
from tensorlite.nn import functional as F
from tensorlite.sparse import COOTensor, CSCTensor, CSRTensor, RowSparseTensor

pytestmark = [
    pytest.mark.filterwarnings("ignore:Sparse:UserWarning"),
    pytest.mark.filterwarnings("error::tensorlite.sparse.DenseFallbackWarning"),
]
CLASSES = [CSRTensor, CSCTensor, COOTensor, RowSparseTensor]
each_class = pytest.mark.parametrize("cls", CLASSES)


def make(cls, shape=(5, 4), dtype=tl.float64, count=7, seed=0):
    """Unsorted and repeated entries, and an empty first row."""
    rng = np.random.default_rng(seed)
    rank = 1 if cls is RowSparseTensor else len(shape)
    index = np.stack([rng.integers(not dim, size, count) for dim, size in enumerate(shape[:rank])])
    values = tl.tensor(rng.integers(-3, 5, (count, *shape[rank:])) + rng.integers(0, 2, (count, *shape[rank:])) / 2)
    values = values.to(dtype) if dtype.is_signed else values.abs().to(dtype)
    if cls is CSCTensor:
        return tl.sparse_coo_tensor(index, values, shape).to_sparse_csc()
    if cls is not CSRTensor:
        return tl.sparse_coo_tensor(index, values, shape)
    order = np.argsort(index[0], kind="stable")
    starts = np.searchsorted(index[0][order], np.arange(shape[0] + 1))
    return tl.sparse_csr_tensor(starts, index[1][order], values[order], shape)


def same(got, wanted):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    got, wanted = to_numpy(got.to_dense()), to_numpy(wanted.to_dense())
    if got.dtype.kind in "fc":
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-6 if got.itemsize < 8 else 1e-12)
    else:
        np.testing.assert_array_equal(got, wanted)


def outcome(function, x):
    try:
        result = function(x)
        finish()
        return result
    except (RuntimeError, TypeError, ValueError) as error:
        return type(error)


def check_rule(function, x):
    got, wanted = outcome(function, x), outcome(function, x.to_dense())
    if isinstance(wanted, type):
        assert got is wanted
        return
    same(got, wanted)
    assert type(got) is (type(x) if function(x.new_zeros(1)).item() == 0 else tl.Tensor)


BINARY = [getattr(operator, name) for name in "add sub mul truediv floordiv mod pow eq ne lt le gt ge".split()]
BINARY += [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift]
WITH_TENSORS = (
    """logical_and logical_or logical_xor gcd lcm maximum minimum fmax hypot atan2 fmod xlogy copysign""".split()
)
SCALARS = [0, 1, -2, 3, 300, 0.0, 0.5, -1.5, inf, -inf, nan, True, 2**53 + 1]
DTYPES = [tl.float32, tl.float64, tl.int64, tl.int16, tl.uint8, tl.bool]


@each_class
@pytest.mark.parametrize("op", BINARY + WITH_TENSORS + ["clamp_min", "clamp_max"], ids=str)
def test_scalar_ops_follow_the_rule_at_zero(op, cls, backend):
    rng = random.Random(f"{op if isinstance(op, str) else op.__name__}{cls.__name__}")
    for scalar in SCALARS:
        for dtype in rng.sample(DTYPES, 2):
            x = make(cls, dtype=dtype, count=rng.choice([0, 7]), seed=rng.randrange(99))
            function = getattr(tl, op) if isinstance(op, str) else op
            other = tl.tensor(scalar) if op in WITH_TENSORS else scalar
            check_rule(lambda x: function(x, other), x)  # noqa: B023
            if "clamp" not in str(op):
                check_rule(lambda x: function(other, x), x)  # noqa: B023


UNARY = """abs neg sign sgn sqrt rsqrt square exp expm1 log log1p sin cos tan asin acos tanh sigmoid relu erf erfc
    erfinv floor ceil round trunc frac reciprocal nan_to_num isnan isinf isfinite isposinf signbit
    logical_not bitwise_not sinc lgamma digamma logit angle deg2rad float long bool clone""".split()
COMPOSED = [F.gelu, F.silu, F.elu, F.leaky_relu, F.softplus, F.softsign, F.hardtanh, F.mish, F.softshrink, F.selu]
COMPOSED += [lambda x: x.clamp(-1, 2), lambda x: x.clamp(1, 2), lambda x: x.round(decimals=1)]


@each_class
def test_unary_ops_follow_the_rule_at_zero(cls, backend):
    for function in [operator.methodcaller(name) for name in UNARY] + COMPOSED:
        for dtype in (tl.float64, tl.int32):
            check_rule(function, make(cls, dtype=dtype))


def test_an_integer_may_be_divided_by_a_full_matrix():
    assert (6 // tl.tensor([[1, 2], [3, 6]]).to_sparse_csr()).tolist() == [[6, 3], [2, 1]]


def other(cls, shape=(5, 4)):
    return make(cls, shape, seed=1)


def ramp(*shape):
    return (tl.arange(int(np.prod(shape)), dtype=tl.float64).view(shape) % 7 + 1) / 4


def twin(x, cls, shape=(5, 4)):
    """A second operand, which is sparse only if the first is."""
    return other(cls, shape).to_dense() if x.layout is tl.strided else other(cls, shape)


SAME, ANY, DENSE = "the same class", "some sparse class", "dense"
OPS = {
    "scale": (lambda x: (x * 3).tanh(), SAME),
    "shift": (lambda x: (x + 1).square(), DENSE),
    "self": (lambda x: x * x - x, SAME),
    **{f"plus {c.__name__}": (lambda x, c=c: x + twin(x, c), ANY) for c in CLASSES},
    **{f"times {c.__name__}": (lambda x, c=c: x * twin(x, c), ANY) for c in CLASSES},
    **{f"product with {c.__name__}": (lambda x, c=c: x @ twin(x, c, (4, 3)), ANY) for c in CLASSES},
    "minus dense": (lambda x: ramp(5, 4) - x, DENSE),
    "plus zeros": (lambda x: x + ramp(5, 4) * 0, DENSE),
    "times dense": (lambda x: ramp(5, 4) * x, SAME),
    "by row": (lambda x: x / ramp(5, 1), SAME),
    "by column": (lambda x: x * ramp(4), SAME),
    "broadcast": (lambda x: x * ramp(2, 1, 1), DENSE),
    "right": (lambda x: x @ ramp(4, 70), DENSE),
    "left": (lambda x: ramp(19, 5) @ x, DENSE),
    "vector": (lambda x: tl.mv(x, ramp(4)), DENSE),
    "left vector": (lambda x: ramp(5) @ x, DENSE),
    "batch": (lambda x: x @ ramp(2, 4, 3), DENSE),
    "left batch": (lambda x: ramp(2, 3, 5) @ x, DENSE),
    "bmm": (lambda x: tl.bmm(x.reshape(5, 2, 2), ramp(5, 2, 3)), DENSE),
    "addmm": (lambda x: tl.addmm(ramp(3), x, ramp(4, 3), beta=2, alpha=3), DENSE),
    "linear": (lambda x: F.linear(x, ramp(3, 4), ramp(3)), DENSE),
    "sparse weight": (lambda x: F.linear(ramp(2, 3, 4), x, ramp(5)), DENSE),
    "sum": (lambda x: x.sum(), DENSE),
    "row sums": (lambda x: x.sum(1, keepdim=True), SAME),
    "column means": (lambda x: x.mean(0).to_dense(), DENSE),
    "norm": (lambda x: x.norm(), DENSE),
    "norms": (lambda x: x.norm(1, 1).to_dense() + tl.linalg.norm(x, 3, 1).to_dense(), DENSE),
    "largest": (lambda x: (x * ramp(5, 4).exp()).norm(inf, 1).to_dense(), DENSE),
    "softmax": (lambda x: x.softmax(1) + F.log_softmax(x, 0), DENSE),
    "transpose": (lambda x: x.t(), ANY),
    "reshape": (lambda x: x.reshape(2, 5, 2).permute(2, 0, 1).flatten(1), ANY),
    "unsqueeze": (lambda x: x[:, None], ANY),
    "rows": (lambda x: x[[4, 0, 4, -3]], SAME),
    "select": (lambda x: x.index_select(1, tl.tensor([3, 1])), ANY),
    "mask": (lambda x: x[tl.tensor([True, False, True, True, False])], SAME),
    "slice": (lambda x: x[1:4], SAME),
    "steps": (lambda x: x[::-2, 1::2], SAME),
    "nothing": (lambda x: x[2:2], SAME),
    "row": (lambda x: x[-1].to_dense() + x[:, 2].sum(), DENSE),
    "elements": (lambda x: x[[1, 2, 4], [0, 3, 1]] + x[3, 1], DENSE),
    "split": (lambda x: x.split(2)[1], SAME),
    "cat": (lambda x: tl.cat([x, x * 2]), SAME),
    "cat columns": (lambda x: tl.cat([x, twin(x, COOTensor)], 1), ANY),
    "stack": (lambda x: tl.stack([x, -x]), ANY),
    "in place": (lambda x: x.clone().mul_(x).add_(twin(x, CSRTensor), alpha=2).tanh_(), SAME),
    "into dense": (lambda x: ramp(5, 4).sub_(x, alpha=3).mul_(x), DENSE),
}


@each_class
@pytest.mark.parametrize("name", OPS)
def test_ops_and_two_derivatives_agree_with_dense(name, cls, backend):
    function, kind = OPS[name]
    for count in (7, 0):
        x = make(cls, count=count).requires_grad_()
        dense = x.detach().to_dense().requires_grad_()
        got, wanted = function(x), function(dense)
        same(got, wanted)
        assert type(got) in {SAME: [cls], ANY: CLASSES, DENSE: [tl.Tensor]}[kind]
        (slope,), (dense_slope,) = (
            tl.autograd.grad((y.to_dense().sin() * ramp(*y.shape)).sum(), leaf, create_graph=True)
            for y, leaf in ((got, x), (wanted, dense))
        )
        assert type(slope) is cls and slope._nnz() == x.coalesce()._nnz()
        same(slope, dense_slope.sparse_mask(x))
        for each in (slope, dense_slope.sparse_mask(x)):
            each.square().sum().backward()
        assert type(x.grad) is cls
        same(x.grad, dense.grad.sparse_mask(x))


@each_class
@pytest.mark.parametrize(
    "function",
    [
        lambda x, d: x @ d.t(),
        lambda x, d: d.t() @ x,
        lambda x, d: x * d[0],
        lambda x, d: x + d[0, 0] * 0,
        lambda x, d: x * d[0, 0],
        lambda x, d: d.clone().add_(x * d),
    ],
)
def test_gradients_reach_the_values_and_the_dense_operand(function, cls, backend):
    x = make(cls).coalesce()
    build, *names = {
        CSRTensor: (tl.sparse_csr_tensor, "crow_indices", "col_indices"),
        CSCTensor: (tl.sparse_csc_tensor, "ccol_indices", "row_indices"),
    }.get(cls, (tl.sparse_coo_tensor, "indices"))
    indices = [getattr(x, name)() for name in names]
    inputs = x.values().clone().requires_grad_(), ramp(5, 4).requires_grad_()
    assert tl.autograd.gradcheck(lambda values, d: function(build(*indices, values, x.shape), d).to_dense(), inputs)


def test_functions_of_the_stored_entries_match_pytorch(backend):
    def run(T, csr, a, b):
        a.requires_grad_()
        coo = csr.to_sparse()
        results = [T.sparse.softmax(coo, 1), T.sparse.log_softmax(coo, 0), T.sparse.sum(coo, 1), T.sparse.sum(coo)]
        results += [T.sparse.mm(csr, a.t()[:4], how) for how in ("sum", "mean", "amax", "amin")]
        results += [T.smm(coo, b), T.hspmm(coo, b), coo.new(coo._indices(), 2 * coo._values(), coo.size())]
        results += [T.spmm(coo, b), T.sparse.sampled_addmm(csr, a, b, beta=0.5, alpha=2)]
        layouts = [str(x.layout).rpartition(".")[2] for x in results]
        return layouts, [x.to_dense() for x in results], T.autograd.grad(results[-1].to_dense().square().sum(), a)

    x, a, b = make(CSRTensor), ramp(5, 4), ramp(4, 4)
    theirs = [torch.tensor(to_numpy(each.to_dense())) for each in (x, a, b)]
    assert_same(run(tl, x.to_dense().to_sparse_csr(), a, b), run(torch, theirs[0].to_sparse_csr(), *theirs[1:]))


@pytest.mark.parametrize("how", ["amax", "amin"])
def test_the_first_extreme_of_a_product_gets_the_whole_gradient(how, backend):
    def run(T):
        links = T.tensor([[1.0, 1, 0], [0, 0, 0], [0, 2, 1]]).to_sparse_csr()
        features = T.tensor([[0.0, 2, 0], [-1, 2, 1], [5, 4, 0]], requires_grad=True)
        result = T.sparse.mm(links, features, how)
        return result, T.autograd.grad(result.sum(), features)

    assert_same(run(tl), run(torch))


@pytest.mark.parametrize("how", ["amax", "amin"])
def test_stored_zeros_share_an_extreme_as_dense_ones_do(how, backend):
    rows = tl.tensor([[0.0, -1, 2, 0], [-3, -2, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]])
    for count in (2, 4):  # with and without unstored rows
        x = rows[:count].to_row_sparse().requires_grad_()
        dense = torch.tensor(rows[:count].tolist(), requires_grad=True)
        got, wanted = getattr(x, how)(0).to_dense(), getattr(dense, how)(0)
        got.sum().backward(), wanted.sum().backward()
        assert_same((got, x.grad.values()), (wanted, dense.grad[:2]))


def test_non_finite_factors_give_the_dense_result(backend):
    x, factors = make(CSRTensor), tl.tensor([1, inf, nan, 0], dtype=tl.float64)
    same(x * factors, x.to_dense() * factors)
    same(x / factors, x.to_dense() / factors)
    y = factors.expand(5, 4).to_sparse_csr()
    same(x * y, x.to_dense() * factors)
    assert (x * other(CSRTensor))._nnz() < x._nnz()


def test_long_float32_rows_stay_accurate(backend):
    x = tl.full((1, 200_000), 0.1).to_sparse_csr()
    for width in (1, 3):
        assert (x @ tl.ones(200_000, width))[0, 0].item() == pytest.approx(20_000, rel=1e-5)


@each_class
def test_writes_stay_sparse_or_raise(cls, backend):
    x = make(cls)
    alias, before = x.detach(), x.to_dense()
    x *= 2
    x += other(cls)
    x.values().mul_(3)
    same(alias, (before * 2 + other(cls)) * 3)
    before = x.to_dense()
    for write in (lambda: x.add_(1), x.cos_, lambda: x.add_(ramp(5, 4)), lambda: x.fill_(1), x.normal_, x.tril_):
        with pytest.raises(RuntimeError, match="not sparse"):
            write()
    with pytest.raises(NotImplementedError):
        x[0] = 1
    same(x, before)
    same(tl.mul(other(cls), 2, out=x), other(cls) * 2)
    same(tl.add(x, 1, out=tl.empty(0, dtype=x.dtype)), x + 1)
    assert type(tl.zeros_like(x)) is type(x.zero_()) is cls and not alias._nnz()
    with pytest.raises(RuntimeError, match="leaf"):
        x.requires_grad_().mul_(2)


def test_a_write_to_saved_values_is_noticed():
    x, weight = make(CSRTensor), ramp(4, 2).requires_grad_()
    y = x @ weight
    x.mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_a_pattern_made_in_inference_mode_serves_training():
    with tl.inference_mode():
        x = make(COOTensor)
        x.t() @ ramp(5, 2)
    weight = ramp(5, 2).requires_grad_()
    (x.clone().t() @ weight).sum().backward()
    same(weight.grad, x.to_dense().sum(1, keepdim=True).expand(5, 2))


def test_an_op_with_no_rule_warns_by_name():
    x = make(CSRTensor)
    with pytest.warns(sparse.DenseFallbackWarning, match="cumsum") as caught:
        same(x.cumsum(1), x.to_dense().cumsum(1))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (([0, 2], [0, 3], [1, 1], (1, 3)), "entry 1 has the column 3"),
        (([0, 2], [-1, 0], [1, 1], (1, 3)), "entry 0 has the column -1"),
        (([1, 2], [0, 1], [1, 1], (1, 3)), "from 1 to 2"),
        (([0, 9, 2], [0, 1], [1, 1], (2, 3)), "row 1 runs from 9 to 2"),
        (([0, 2], [0, 1], [1, 1], (2, 3)), "2 rows need 3"),
        (([0, 2], [0, 1], [1], (1, 3)), "2 columns but 1 values"),
        (([0, 1], [0.5], [1], (1, 3)), "must be integers"),
        (([[0, 1], [2, 5]], [1, 1], (2, 3)), "entry 1 has the index in dimension 1 of 5"),
        (([[0, 1]], [[1], [1]], (2, 3)), "values'"),
    ],
)
def test_constructors_name_the_fault(parts, message):
    with pytest.raises(RuntimeError, match=message):
        (tl.sparse_csr_tensor if len(parts) == 4 else tl.sparse_coo_tensor)(*parts)


def test_indices_cannot_be_changed_afterwards():
    columns = tl.tensor([1], dtype=tl.int32)
    x = tl.sparse_csr_tensor(tl.tensor([0, 1], dtype=tl.int32), columns, [5.0], (1, 2))
    columns[0] = x.col_indices()[0] = 99
    assert x.to_dense().tolist() == [[0, 5]] and (x * 2).crow_indices().dtype is tl.int32


@each_class
def test_conversions_copies_and_files(cls, backend):
    x = make(cls)
    converted = [x.to_sparse_csr(), x.to_sparse_csc(), x.to_sparse(2), x.to_row_sparse(), x.to_dense().to_row_sparse()]
    assert [type(each) for each in converted] == [*CLASSES, RowSparseTensor]
    np.testing.assert_array_equal(x.to_scipy().toarray(), to_numpy(x.to_dense()))
    tl.save(x, file := io.BytesIO())
    theirs = torch.load(io.BytesIO(file.getvalue()), "cpu")
    assert_same(x.to_dense(), theirs.to_dense())
    torch.save(theirs, file := io.BytesIO())
    copies = [tl.load(io.BytesIO(file.getvalue())), copy.deepcopy(x), pickle.loads(pickle.dumps(x)), x.cpu()]
    assert {type(each) for each in copies} == {cls}
    for each in [*converted, *copies, sparse.from_scipy(x.to_scipy()), sparse.from_scipy(x.to_scipy().tocsc())]:
        same(each, x)


def test_files_of_version_1_open():
    folder = Path(__file__).with_name("data")
    for saved in (tl.load(folder / "sparse_v1.pt"), pickle.loads((folder / "sparse_v1.pkl").read_bytes())):
        assert [type(x) for x in saved] == [CSRTensor, COOTensor, RowSparseTensor]
        assert [x.to_dense().tolist() for x in saved] == [[[0, 1.5], [0, 0], [2, 0]]] * 3


def test_printing_is_pytorchs():
    for convert in ("to_sparse", "to_sparse_csr"):
        ours, theirs = (str(getattr(T.tensor([[0, 1.5], [2, 0]]), convert)()) for T in (tl, torch))
        assert ours.replace("tensorlite", "torch").split() == theirs.split()


def test_retain_and_rand(backend):
    x = sparse.row_sparse_tensor([3, 1, 3], [[1.0], [2.0], [4.0]], (5, 1))
    assert x.retain([3, 0]).to_dense().view(-1).tolist() == [0, 0, 0, 5, 0]
    for density in (0, 0.2, 0.9):
        drawn = sparse.rand((30, 20), density)
        assert type(drawn) is CSRTensor and (drawn.to_dense() != 0).sum() == round(600 * density)


@pytest.mark.parametrize("count", [5, 200])
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Linear(30, 3), (4, 2, 30)),
        (lambda: nn.Conv1d(6, 4, 3, stride=2, padding=2, dilation=2, groups=2), (3, 6, 17)),
        (lambda: nn.Conv2d(2, 3, (2, 3), padding=1), (3, 2, 7, 6)),
        (lambda: nn.BatchNorm2d(2), (3, 2, 7, 6)),
    ],
)
def test_layers_take_sparse_inputs_and_gradients(layer, shape, count, backend):
    layer, flat = layer().double(), make(CSRTensor, (shape[0], int(np.prod(shape[1:]))), count=count)
    x, before = flat.reshape(shape), flat.to_dense()
    upstream = (layer(x).detach() > 0).double().to_sparse()
    results = []
    for given, grad in ((x, upstream), (x.to_dense(), upstream.to_dense())):
        results.append((y := layer(given), *tl.autograd.grad(y, list(layer.parameters()), grad)))
    for pair in zip(*results):
        same(*pair)
    same(x.flatten(1), before)
    if isinstance(layer, nn.Conv2d):
        same(F.conv2d(x, layer.weight.detach().relu().to_sparse()), F.conv2d(x.to_dense(), layer.weight.relu()))
        same(nn.grad.conv2d_weight(x, layer.weight.shape, upstream, padding=1), results[1][1])


def trained(T, name, settings, bag, steps=((1, 4, 1), (2, 4, 0), (5, 5, 2))):
    layer = (T.nn.EmbeddingBag if bag else T.nn.Embedding)(7, 3, sparse=True, padding_idx=0).double()
    layer.weight.data = T.arange(21.0).view(7, 3).double().sin()
    optimizer = getattr(T.optim, name)(layer.parameters(), lr=0.1, **settings)
    for rows in steps:
        optimizer.zero_grad()
        for _ in range(2):
            layer(T.tensor([rows])).square().sum().backward()
        assert layer.weight.grad.is_sparse
        optimizer.step()
    return layer.weight


@pytest.mark.parametrize("bag", [False, True])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.2}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
        ("Adagrad", {"lr_decay": 0.1}),
        ("SparseAdam", {"eps": 0.01}),
    ],
)
def test_sparse_steps_match_pytorch(name, settings, bag, backend):
    assert_same(*(trained(T, name, settings, bag) for T in (tl, torch)))


@pytest.mark.parametrize(
    ("name", "settings"), [("SGD", {"momentum": 0.5}), ("Adagrad", {}), ("Adam", {"amsgrad": True}), ("AdamW", {})]
)
def test_other_steps_are_dense_ones_on_the_rows_present(name, settings, backend):
    settings = settings | {"weight_decay": 0.1}
    weight = trained(tl, name, settings, False, [(1, 4)] * 3)
    wanted = torch.arange(21.0).view(7, 3).double().sin()
    rows = wanted[[1, 4]].requires_grad_()
    optimizer = getattr(torch.optim, name)([rows], lr=0.1, **settings)
    for _ in range(3):
        rows.grad = 4 * rows.detach()
        optimizer.step()
    wanted[[1, 4]] = rows.detach()
    assert_same(weight, wanted, 1e-7)  # the tables start from float32


def test_sparse_gradients_are_clipped_and_mix_with_dense_ones(backend):
    layer = nn.Embedding(4, 2, sparse=True)
    layer(tl.tensor([1, 1])).sum().backward()
    assert nn.utils.clip_grad_norm_(layer.parameters(), 1).item() == pytest.approx(8**0.5)
    nn.utils.clip_grad_value_(layer.parameters(), 0.5)
    assert type(layer.weight.grad) is RowSparseTensor
    layer.weight.sum().backward()
    assert layer.weight.grad[:, 0].tolist() == [1, 1.5, 1, 1]


@each_class
def test_a_sparse_parameter_trains_on_its_pattern(cls, backend):
    model = nn.Linear(4, 5, bias=False)
    model.weight = nn.Parameter(make(cls, dtype=tl.float32))
    model = pickle.loads(pickle.dumps(copy.deepcopy(model).double()))
    model.load_state_dict(model.state_dict())
    before = model.weight.detach().clone()
    model(tl.ones(1, 4, dtype=tl.float64)).sum().backward()
    tl.optim.SGD(model.parameters(), lr=1).step()
    assert isinstance(model.weight, cls) and isinstance(model.weight, nn.Parameter)
    same(model.weight, before - tl.ones(5, 4).double().sparse_mask(before))


def test_memory_follows_the_stored_entries():
    size, count = 10**6, 10**7
    x = tl.sparse_csr_tensor(
        tl.arange(size + 1) * 10,
        tl.arange(count) * 99_991 % 99_999 + tl.arange(count) % 10 * 10**5,
        tl.ones(count),
        (size, size),
    )
    tracemalloc.start()
    weight = tl.ones(size, 2, requires_grad=True)
    (((x.requires_grad_() * 2) ** 2).clamp(max=3) @ weight).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + count * 20 < 1e9 and weight.grad.double().sum() == 6 * count and x.grad._nnz() == count
    with pytest.raises(tl.OutOfMemoryError, match=r"\(1000000, 1000000\) needs 4,000.0 GB"):
        x + 1


def test_unsorted_entries_are_not_held_twice():
    size, count = 10**6, 10**7
    index = np.random.default_rng(0).integers(0, size, (2, count))
    tl.cpu.empty_cache()
    tracemalloc.start()
    x, weight = tl.sparse_coo_tensor(index, tl.ones(count), (size, size)), tl.ones(size, 2, requires_grad=True)
    ((x.requires_grad_() * 2).abs() @ weight).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + 150e6 < 1e9, "with room for the interpreter and the compiler"
    assert weight.grad.double().sum() == 4 * count
    assert np.array_equal(x._indices().numpy(), index) and not x.is_coalesced()


def test_scipy_products_with_unsorted_columns_are_accepted():
    a = scipy.sparse.random_array((40, 40), density=0.1, format="csr", rng=0)
    x = sparse.from_scipy(a)
    same(x @ x, sparse.from_scipy(a @ a))


# The rows that refuse a sparse first operand, by the start of their names, and what they say. Every other must work.
REFUSALS = {
    "index assignment": "elements cannot be set",
    "as_strided": "has no strides",
    **dict.fromkeys(["in place", "diagonal_scatter"], "a write would be lost"),
    **dict.fromkeys(
        "index_put index_add index_reduce index_fill scatter masked_scatter select_scatter slice_scatter".split(),
        "the result is not sparse",
    ),
}


def takes_a_random_float_tensor_first(case):
    if "first_order" in case.call.__qualname__:  # it returns a gradient, which has only the pattern
        return False
    return (
        "float64" in case.dtypes
        and case.samples
        and isinstance(first := next(iter(case.samples[0]), None), tuple)
        and first
    )


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=f"{table}:{case.name}")
        for table, case in all_cases()
        if takes_a_random_float_tensor_first(case)
    ],
)
def test_every_op_in_the_tables_gives_the_dense_result_or_a_listed_refusal(case):
    warnings.simplefilter("ignore", sparse.DenseFallbackWarning)
    rng, sample = np.random.default_rng(0), case.samples[0]
    arrays = [rng.uniform(*case.domain, each) if isinstance(each, tuple) else each for each in sample]
    arrays[0][rng.random(sample[0]) < 0.4] = 0

    def results_and_slope(convert):
        first, *others = map(tl.tensor, arrays)
        results = [x for _, x in leaves(case.call(tl, convert(first.requires_grad_()), *others))]
        results = [x.to_dense() for x in results if isinstance(x, tl.Tensor)]
        tracked = [x.abs().sum() for x in results if x.requires_grad]
        slope = tl.autograd.grad(sum(tracked), first, allow_unused=True)[0] if tracked else None
        return results, None if slope is None else slope.nan_to_num(0, 0, 0)[first != 0]

    wanted = results_and_slope(tl.Tensor.clone)
    refusal = next((words for start, words in REFUSALS.items() if case.name.startswith(start)), None)
    for rank in {1, len(sample[0])}:
        to_sparse = operator.methodcaller("to_sparse", rank)
        if refusal:
            with pytest.raises(RuntimeError, match=refusal):
                results_and_slope(to_sparse)
        else:
            tl.testing.assert_close(results_and_slope(to_sparse), wanted, equal_nan=True)

"""Functions that few programs call themselves, and that the common libraries do."""

import functools
import importlib
import io
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from reference import assert_same
from tensorboard.backend.event_processing import event_file_loader

import tensorlite as tl
from tensorlite._operations._subclasses import swap_tensors


def normal(T, *shape):
    return T.tensor(np.random.default_rng(shape).standard_normal(shape, np.float32), requires_grad=True)


def with_gradients(T, result, *inputs):
    return result, T.autograd.grad(result, inputs, normal(T, *result.shape).detach())


@pytest.mark.parametrize(
    ("a", "b", "ends"),
    [
        ((16, 8), (3, 8, 4), [4, 4, 16]),
        ((3, 4, 8), (8, 16), [4, 8, 16]),
        ((4, 16), (16, 8), [4, 16]),
        ((2, 4, 8), (2, 8, 4), None),
    ],
)
def test_grouped_mm(a, b, ends, backend):
    def run(T):
        x, w, offs = normal(T, *a), normal(T, *b), ends and T.tensor(ends, dtype=T.int32)
        return with_gradients(T, T.nn.functional.grouped_mm(x, w, offs=offs), x, w)

    assert_same(run(tl), run(torch))


def test_grouped_mm_leaves_zeros_after_the_last_group_and_checks_its_offsets():
    x, w = tl.ones(3, 2), tl.ones(2, 2, 1)
    assert tl._grouped_mm(x, w, tl.tensor([1, 2])).flatten().tolist() == [2, 2, 0]
    for ends in ([2, 1], [1, 4], [3]):
        with pytest.raises(RuntimeError, match="offs"):
            tl._grouped_mm(x, w, tl.tensor(ends))


@pytest.mark.parametrize("initial", [None, 0.5])
@pytest.mark.parametrize("how", ["sum", "mean", "prod", "max", "amin"])
@pytest.mark.parametrize("cut", [{"lengths": [2, 0, 4]}, {"offsets": [0, 2, 2, 6]}])
def test_segment_reduce(how, cut, initial):
    def run(T):
        x, given = normal(T, 6, 2), {name: T.tensor(value) for name, value in cut.items()}
        return with_gradients(T, T.segment_reduce(x, how, initial=initial, **given), x)

    assert_same(run(tl), run(torch))


@pytest.mark.parametrize(
    "call",
    [
        "T._softmax_backward_data(x, x.softmax(1), 1, T.float32)",
        "T._convert_indices_from_coo_to_csr(T.tensor([0, 0, 2]), 4, out_int32=True)",
        "T._convert_indices_from_csr_to_coo(T.tensor([0, 2, 2, 3]), T.tensor([1, 2, 0]), transpose=True).contiguous()",
        "T._shape_as_tensor(x)",
        "(T.manual_seed(1), T._sample_dirichlet(x.exp()))[1]",
        "T.sym_max(1.0, 2), T.sym_min(1, 2), T.sym_sum([1, 2]), T.sym_ite(False, 1, 2), x.is_quantized",
    ],
)
def test_results(call):
    assert_same(*(eval(call, {"T": T, "x": normal(T, 2, 3).detach()}) for T in (tl, torch)))


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("T._assert({}, 'why')", AssertionError),
        ("T._check({}, lambda: 'why')", RuntimeError),
        ("T._check_with(KeyError, {}, lambda: 'why')", KeyError),
        ("T._check_tensor_all_with(ValueError, T.tensor([True, {}]), lambda: 'why')", ValueError),
        ("T._assert_async(T.tensor({}), 'why')", RuntimeError),
    ],
)
@pytest.mark.parametrize("T", [tl, torch])
def test_checks(call, error, T):
    eval(call.format(True))
    with pytest.raises(error, match="why"):
        eval(call.format(False))


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_holds_pytorchs_values_and_goes_through_its_files(name):
    def run(T):
        dtype, limits = getattr(T, name), T.finfo(getattr(T, name))
        x = T.tensor([0.3, -1e-3, 450, -470, 1e6, np.inf]).to(dtype)
        with pytest.raises(RuntimeError):
            x + T.ones(6)
        return x, [x[1:].float().tolist(), x[0].item(), limits.max, limits.eps, limits.tiny, x.element_size()]

    (ours, facts), (theirs, wanted) = run(tl), run(torch)
    assert facts == wanted
    for writer, reader, x in ((tl, torch, ours), (torch, tl, theirs)):
        writer.save(x, file := io.BytesIO())
        assert reader.load(io.BytesIO(file.getvalue())).float().tolist() == theirs.float().tolist()


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_csc_tensor_has_pytorchs_parts_gradient_and_files():
    def parts(x):
        return x.ccol_indices(), x.row_indices(), x.values().detach()

    def run(T):
        values = normal(T, 3)
        x = T.sparse_csc_tensor([0, 2, 2, 3], [0, 1, 0], values, (2, 3))
        converted = x.detach().to_dense().to_sparse_csc()
        product = with_gradients(T, x.to_dense() @ normal(T, 3, 2), values)
        return parts(x), parts(converted), parts(converted * 2), converted.t().crow_indices(), product

    assert_same(run(tl), run(torch))
    for writer, reader in ((tl, torch), (torch, tl)):
        writer.save(x := normal(writer, 2, 3).detach().to_sparse_csc(), file := io.BytesIO())
        assert reader.load(io.BytesIO(file.getvalue())).values().tolist() == x.values().tolist()


def test_a_handle_removes_what_its_maker_added():
    hooks, extra = {}, {}
    handle = tl.utils.hooks.RemovableHandle(hooks, extra_dict=extra)
    assert not hooks
    hooks[handle.id] = extra[handle.id] = print
    handle.remove()
    assert hooks == extra == {}


def test_swap_tensors():
    def run(T, swap):
        a, b = T.nn.Parameter(T.ones(2)), T.zeros(3, dtype=T.int64)
        a.grad, a.label = T.ones(2), "first"
        swap(a, b)
        (b * 2).sum().backward()
        return a, b, b.grad, [type(a).__name__, type(b).__name__, b.label, hasattr(a, "label")]

    assert_same(run(tl, swap_tensors), run(torch, torch.utils.swap_tensors))


def test_the_private_printing_functions():
    def run(T):
        printing, x = importlib.import_module(T.__name__ + "._tensor_str"), normal(T, 2, 3)
        with printing.printoptions(precision=1):
            text = printing._add_suffixes("Index(" + printing._tensor_str(x, 6), ["a=1", "b=2"], 6, False)
        return text, printing.PRINT_OPTS.precision

    assert run(tl) == run(torch)


def test_dtypes_and_layouts_print_with_the_name_torch_where_that_is_ours(tmp_path):
    (program := tmp_path / "names.py").write_text(
        "import torch; print(torch.float32, torch.sparse_csc, torch.channels_last, torch.ones(1).half());"
        "print(torch.ones(2, 3).shape, torch.__name__ == 'torch', torch.__name__ != 'torch', torch.__name__ == 'other')"
    )
    printed = subprocess.check_output([sys.executable, "-m", "tensorlite", "run", os.fspath(program)], text=True)
    assert printed.splitlines() == [
        f"{torch.float32} {torch.sparse_csc} {torch.channels_last} {torch.ones(1).half()}",
        f"{torch.ones(2, 3).shape} False True False",
    ]
    assert str(tl.float32) == "tensorlite.float32"


def test_an_op_in_a_modules_class_is_no_method():
    def run(T):
        class Net(T.nn.Module):
            conv, gelu, norm = T.conv1d, T.nn.functional.gelu, T.linalg.vector_norm

            @functools.wraps(T.tanh)
            def forward(self, x):
                return self.norm(self.gelu(self.conv(x, weight=x)))

        return Net()(normal(T, 2, 3, 4))

    assert_same(run(tl), run(torch))


@pytest.mark.filterwarnings("ignore")  # PyTorch deprecates this functional_call
def test_a_module_runs_on_other_tensors_for_a_while():
    def run(T):
        T.manual_seed(0)
        layer, x, stateless = T.nn.Linear(3, 2), normal(T, 4, 3), T.nn.utils.stateless
        with stateless._reparametrize_module(layer, {"weight": normal(T, 2, 3)}):
            inside = layer(x)
        return inside, layer(x), stateless.functional_call(layer, {"bias": normal(T, 2)}, x)

    assert_same(run(tl), run(torch))


def test_what_derived_loaders_read():
    def run(T):
        class Stream(T.utils.data.IterableDataset):
            def __iter__(self):
                return iter(())

        module = T.utils.data.dataloader
        rows, stream = module.DataLoader(range(5), batch_size=2), module.DataLoader(Stream())
        kinds = rows._dataset_kind == module._DatasetKind.Map, stream._dataset_kind == module._DatasetKind.Iterable
        return kinds, list(rows._index_sampler), isinstance(stream.sampler, module._InfiniteConstantSampler)

    assert run(tl) == run(torch)


def test_small_private_names():
    def run(T):
        x, y = T.ones(1000), T.ones(10)
        sparse = T.eye(3).to_sparse()
        emptied = sparse.new().resize_as_(sparse)
        with pytest.raises(T._C._LinAlgError):
            T.linalg.inv(T.zeros(2, 2))
        with pytest.raises(RuntimeError, match="is zero"):
            T.ops.aten._assert_scalar.default(0, "it is zero")
        return [
            sys.getsizeof(x.untyped_storage()) - sys.getsizeof(y.untyped_storage()),
            (x._cdata == x._cdata, x._cdata == x.detach()._cdata),
            (emptied.is_sparse, emptied._nnz(), emptied.to_dense().tolist()),
            [T.distributed._rank_not_in_group(group) for group in (None, T.distributed.GroupMember.NON_GROUP_MEMBER)],
            T.ops.aten._assert_scalar.default(1, "it is zero"),
        ]

    assert run(tl) == run(torch)


def test_a_divergence_from_a_class_that_is_no_distribution():
    def run(T):
        class Own(T.distributions.Distribution):
            arg_constraints = {}  # noqa: RUF012

        class Point:
            value = T.tensor(2.0)

        T.distributions.register_kl(Own, Point)(lambda p, q: q.value)
        return T.distributions.kl_divergence(Own(), Point())

    assert_same(run(tl), run(torch))


@pytest.mark.parametrize("family", ["Categorical", "Bernoulli", "Poisson"])
def test_expanding_a_distribution_that_declares_other_parameters_than_its_base(family):
    def run(T):
        base = getattr(T.distributions, family)

        class Scored(base):
            arg_constraints = {"score": T.distributions.constraints.real}  # noqa: RUF012

            def __init__(self, score):
                super().__init__(score.sigmoid(), validate_args=False)

        expanded = Scored(normal(T, 2, 3)).expand(
            (4, 2) if family == "Categorical" else (4, 2, 3), base.__new__(Scored)
        )
        return expanded.log_prob(T.ones(())), expanded.variance.shape

    assert_same(run(tl), run(torch))


def test_gradcheck_passes_over_a_detached_output_only_beside_a_tracked_one():
    def run(T):
        x = normal(T, 3).detach().double().requires_grad_()
        functions = [lambda x: (x.sin(), x.detach().sum()), lambda x: x.detach().sum()]
        return [T.autograd.gradcheck(function, x, raise_exception=False) for function in functions]

    assert run(tl) == run(torch) == [True, False]


def test_a_size_holds_ints():
    def run(T):
        sizes = T.Size(T.tensor([2, 3])), T.Size([1]) + (T.tensor(4),), (5,) + T.ones(2).shape
        return [(type(size).__name__, [(type(each), each) for each in size]) for size in sizes]

    assert run(tl) == run(torch)


@pytest.mark.parametrize("shape", [(0, 3), (0, 2, 3)])
def test_gradients_for_each_sample_of_an_empty_batch(shape):
    def run(T):
        def loss(weight, x):
            return T.nn.functional.linear(x, weight).tanh().sum(-1).flatten().cumsum(0)[-1]

        return T.vmap(T.func.grad(loss), (None, 0))(normal(T, 4, 3).detach(), T.ones(shape))

    assert_same(run(tl), run(torch))


@pytest.mark.filterwarnings("error::ResourceWarning", "error::pytest.PytestUnraisableExceptionWarning")
def test_a_writer_takes_finished_summaries_and_needs_no_closing(tmp_path):
    def run(T):
        package, folder = importlib.import_module(f"{T.__name__}.utils.tensorboard.summary"), tmp_path / T.__name__
        writer = T.utils.tensorboard.SummaryWriter(folder)
        for summary in package.hparams({"rate": 0.5}, {"loss": 1.0}):
            writer.file_writer.add_summary(summary, 3)
        writer.flush()
        if T is torch:
            writer.close()  # or its thread would stay
        del writer
        events = event_file_loader.LegacyEventFileLoader(os.fspath(*folder.iterdir())).Load()
        return [(event.step, value.tag) for event in events for value in event.summary.value]

    assert run(tl) == run(torch) != []


def test_an_empty_tensor_may_be_divided_by_zero():
    def results(T):
        nothing = T.zeros(0, 2, dtype=T.int64)
        return [x.shape for x in (nothing % 0, nothing // 0, nothing.fmod(0))], type(T.backends.mkl.is_available())

    assert results(tl) == results(torch)

"""The set of primitives is closed, and the two places to intercept miss nothing."""

import contextlib
import operator
import sys
from pathlib import Path

import pytest
from op_table import all_cases
from test_ops import derivatives, inputs, rows

import tensorlite as tl
import tensorlite.nn.functional as F
from tensorlite import backends, nn
from tensorlite._core.interception import CALL_HOOKS, CallHook, Mode, pushed
from tensorlite._core.registry import PRIMITIVES, Effect
from tensorlite._dispatch.primitives import Primitive
from tensorlite.backends import _kernels

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

KERNELS = tuple(str(Path(backends.__file__).parent / part) for part in ("_kernels", "_numba", "_small"))


class Witness(Mode):
    """Lists the primitives that run, and the kernels that run while none does."""

    def __init__(self):
        self.names, self.strays, self.depth = [], set(), 0

    def primitive(self, op, operands, options):
        assert PRIMITIVES[op.name] is op
        self.names.append(op.name)
        self.depth += 1
        try:
            return op(*operands, **options)
        finally:
            self.depth -= 1

    def on_python_call(self, frame, event, _):
        code = frame.f_code
        is_kernel = code.co_filename.startswith(KERNELS) and code.co_varnames[:1] == ("backend",)
        if event == "call" and is_kernel and not self.depth:
            self.strays.add(f"{code.co_name}, called by {frame.f_back.f_code.co_name}")


@contextlib.contextmanager
def witnessed():
    with pushed(witness := Witness()):
        sys.setprofile(witness.on_python_call)
        try:
            yield witness
        finally:
            sys.setprofile(None)


def primitives_of(call):
    with witnessed() as witness:
        call()
    assert not witness.strays
    return witness.names


def test_a_stray_kernel_is_noticed():
    x = tl.ones(3)
    with witnessed() as witness:
        _kernels.cast(x.backend, x.numpy(), tl.float64)
    assert witness.strays


@rows(lambda case: case.samples)
def test_no_kernel_runs_outside_a_primitive(case):
    with witnessed() as witness:
        for sample in case.samples:
            case.call(tl, *inputs(tl, case, sample, case.dtypes[0]))
            if "float64" in case.dtypes:
                derivatives(tl, case, sample, "float64")
    assert not witness.strays


def take_a_step(model, make_optimizer, x):
    optimizer = make_optimizer(model.parameters())

    def loss():
        optimizer.zero_grad()
        y = model(x)
        total = (y[0] if isinstance(y, tuple) else y).flatten(1).square().mean()
        total.backward()
        return total

    loss()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step(loss)


MODELS = {
    "convnet": lambda: (
        nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Dropout()),
        tl.randn(2, 3, 8, 8),
    ),
    "transformer": lambda: (nn.TransformerEncoderLayer(8, 2, 16), tl.randn(3, 2, 8)),
    "lstm": lambda: (nn.LSTM(4, 5, 2, dropout=0.5), tl.randn(3, 2, 4)),
    "embedding": lambda: (nn.Embedding(5, 4, max_norm=1.0), tl.tensor([[1, 2], [2, 4]])),
}


@pytest.mark.parametrize("optimizer", ["SGD", "Adam", "AdamW", "RMSprop", "LBFGS"])
@pytest.mark.parametrize("name", MODELS)
def test_a_whole_training_step_is_made_of_primitives(name, optimizer, backend):
    def train():
        model, x = MODELS[name]()
        take_a_step(model, lambda parameters: getattr(tl.optim, optimizer)(parameters, lr=0.01), x)

    assert primitives_of(train)


@pytest.mark.parametrize("layout", ["to_sparse", "to_sparse_csr"])
def test_sparse_ops_are_made_of_primitives(layout):
    def run():
        a, x = getattr(tl.eye(4), layout)().requires_grad_(), tl.ones(4, 2, requires_grad=True)
        ((a * 2 + a) @ x).sum().backward()
        a.detach().to_dense()

    assert primitives_of(run)


MAKING_AND_READING = {
    "zeros": lambda x: tl.zeros(2),
    "arange": lambda x: tl.arange(3),
    "tensor": lambda x: tl.tensor([1.0]),
    "randn": lambda x: tl.randn(2),
    "randperm": lambda x: tl.randperm(4),
    "item": lambda x: x.item(),
    "tolist": lambda x: x.tolist(),
}


@pytest.mark.parametrize("name", MAKING_AND_READING)
def test_a_mode_sees_making_and_reading(name):
    x = tl.ones(1)
    assert primitives_of(lambda: MAKING_AND_READING[name](x))


class Refuser(Mode):
    """Lets no primitive run that writes."""

    def primitive(self, op, operands, options):
        return None if isinstance(op, Effect) and op.name.endswith("_") else op(*operands, **options)


WRITES = {
    "uniform_": lambda x: x.uniform_(2, 3),
    "copy_": lambda x: x.copy_(tl.zeros(2)),
    "fill_": lambda x: x.fill_(2),
    "+=": lambda x: operator.iadd(x, 1),
    "out=": lambda x: tl.neg(tl.ones(2, 2), out=x),
    "item assignment": lambda x: operator.setitem(x, 0, 2.0),
    "assignment through a mask": lambda x: operator.setitem(x, tl.eye(2, dtype=tl.bool), 2.0),
    "assignment through an index": lambda x: operator.setitem(x, tl.tensor([1]), 2.0),
    "scatter_": lambda x: x.scatter_(1, tl.tensor([[1], [0]]), 2.0),
    "index_add_": lambda x: x.index_add_(0, tl.tensor([1, 1]), tl.ones(2, 2)),
    "masked_fill_": lambda x: x.masked_fill_(tl.eye(2, dtype=tl.bool), 2.0),
    "Adam": lambda x: stepped(tl.optim.Adam, x),
    "SGD": lambda x: stepped(tl.optim.SGD, x),
}


def stepped(optimizer, x):
    x.grad = tl.ones(2, 2)
    optimizer([x], lr=0.1).step()


@pytest.mark.parametrize("name", WRITES)
def test_no_write_gets_past_a_mode(name, backend):
    x = tl.ones(2, 2)
    with pushed(Refuser()):
        WRITES[name](x)
    assert x.eq(1).all()
    WRITES[name](x)
    assert not x.eq(1).all()


def test_the_set_is_closed():
    with pytest.raises(RuntimeError, match="while tensorlite is being imported"):
        Primitive(lambda backend, x: x, "late", results=lambda x: x.shape)
    assert "late" not in PRIMITIVES


def test_each_op_goes_by_its_own_name():
    x = tl.ones(2, 2)
    for call, name in [(x.amin, "amin"), (x.amax, "amax"), (x.double, "to_copy"), (x.clone, "clone")]:
        assert primitives_of(call) == [name]


# A row needs the same values from PyTorch, on one device, in dense tensors.
TESTED_ELSEWHERE = {
    "dropout", "dropout_grad", "gamma_slope", "multinomial", "rand", "randint", "randn", "randperm", "standard_gamma",
    "dropout_mask", "masked_dropout", "picks", "sample", "variates", "variates_of",  # test_streams, test_meta
    "coalesce", "sampled_product", "sort_keys", "spmm", "union",  # test_sparse
    "nearest_byte",  # only for resizing uint8 images, in test_large_calls
    "narrow_copy",  # only for a gradient in the private layout, in test_views
    "to_device", "view_dtype",  # test_backends and test_exchange
}  # fmt: skip


def test_the_op_tables_reach_every_result_rule():
    """A launch compares its result with the rule, and ``test_meta`` the rule alone with PyTorch's result."""
    with pushed(witness := Witness()):
        for _, case in all_cases():
            for sample in case.samples:
                case.call(tl, *inputs(tl, case, sample, case.dtypes[0]))
                for dtype in {"float64", "complex128"} & set(case.dtypes):
                    derivatives(tl, case, sample, dtype)
    ruled = {name for name, op in PRIMITIVES.items() if isinstance(op, Primitive)}
    assert ruled - set(witness.names) <= TESTED_ELSEWHERE


def test_a_result_that_breaks_its_rule_is_refused():
    faulty = backends.Backend("faulty", tl.get_backend().xp, {"exp": lambda backend, x: x[:1]})
    with tl.backend(faulty), pytest.raises(RuntimeError, match="must be"):
        tl.ones(3).exp()


class Caller(CallHook):
    """Lists the outermost public calls."""

    def __init__(self):
        self.calls, self.is_inside = [], False

    def applies(self, name, args, kwargs):
        return not self.is_inside

    def call(self, name, public, args, kwargs):
        self.calls.append((name, args, kwargs))
        self.is_inside = True
        try:
            return public(*args, **kwargs)
        finally:
            self.is_inside = False


CALLS = {
    "add": lambda x: tl.add(x, 1),
    "mul": lambda x: x * 2,
    "sub": lambda x: 1 - x,
    "mul_": lambda x: operator.imul(x, 2),
    "__neg__": lambda x: -x,
    "matmul": lambda x: x @ x,
    "__getitem__": lambda x: x[0],
    "__setitem__": lambda x: operator.setitem(x, 0, 1),
    "T": lambda x: x.T,
    "view": lambda x: x.view(4),
    "relu_": lambda x: x.relu_(),
    "linear": lambda x: F.linear(x, x),
    "mse_loss": lambda x: F.mse_loss(x, x),
    "dropout": lambda x: F.dropout(x),
    "inv": lambda x: tl.linalg.inv(x),
    "cat": lambda x: tl.cat([x, x]),
    "zeros_like": lambda x: tl.zeros_like(x),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_call_hook_sees_what_the_user_called(name):
    x = tl.eye(2)
    for _ in range(4):  # so that it has a replay, if it can have one
        CALLS[name](x)
    CALL_HOOKS.append(caller := Caller())
    try:
        CALLS[name](x)
    finally:
        CALL_HOOKS.remove(caller)
    ((seen, args, _),) = caller.calls
    assert seen.rpartition(".")[2] == name
    assert any(arg is x or (isinstance(arg, list) and arg[0] is x) for arg in args)


def test_the_profiler_changes_no_step_of_backward():
    model, x = MODELS["transformer"]()

    def steps(context):
        loss = model.eval()(x).sum()
        model.zero_grad()
        with context:
            return primitives_of(loss.backward)

    profile = tl.profiler.profile()
    assert steps(profile) == steps(contextlib.nullcontext())
    assert profile.events()

"""Compiled calls beside eager ones, past their warm-up: the op tables, and random programs."""

import random

import numpy as np
import pytest
from op_table import all_cases
from reference import to_numpy
from test_ops import flat, inputs, strided
from test_views import random_statement

import tensorlite as tl
from tensorlite._compiling import backward, sites

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CALLS = 4  # eager, op by op, newly compiled, and again
TOLERANCE = {tl.float64: 1e-11, tl.float32: 2e-5, tl.float16: 2e-3, tl.bfloat16: 2e-2}


@pytest.fixture(autouse=True)
def _always_compiling(monkeypatch):
    monkeypatch.setattr(sites, "TRIAL", 10**6)
    monkeypatch.setattr(backward, "_FEWEST", 1)


def assert_alike(got, wanted, note=""):
    assert len(got) == len(wanted), note
    for a, b in zip(got, wanted):
        if not isinstance(b, tl.Tensor):
            assert a == pytest.approx(b, rel=1e-4, abs=1e-5, nan_ok=True) if isinstance(b, float) else a == b, note
            continue
        a, b = (x.to_dense() if x.layout is not tl.strided else x for x in (a, b))
        assert (a.shape, a.dtype, a.stride(), a.requires_grad) == (b.shape, b.dtype, b.stride(), b.requires_grad), note
        a, tolerance, b = to_numpy(a), TOLERANCE.get(b.dtype.to_real(), 0), to_numpy(b)
        scale = np.abs(b[np.isfinite(b)].astype(complex)).max(initial=1)
        np.testing.assert_allclose(a, b, tolerance, tolerance * scale, err_msg=str(note))


def with_gradients(case, xs):
    tl.manual_seed(0)
    results = flat(case.call(tl, *xs))
    tracked = [y for y in results if isinstance(y, tl.Tensor) and y.requires_grad and y.layout is tl.strided]
    if tracked:
        tl.autograd.backward(tracked, [tl.arange(y.numel()).view(y.shape).cos().to(y.dtype) for y in tracked])
    return results + [x.grad for x in xs] + xs


@pytest.mark.parametrize("case", [pytest.param(case, id=f"{table}:{case.name}") for table, case in all_cases()])
def test_op_tables(case):
    """One dtype is differentiated, and one more, which differs from row to row, is strided."""
    other = random.Random(case.name).choice(case.dtypes)
    for sample in case.samples:
        for dtype, layout in (case.dtypes[0], None), (other, strided):

            def call(sample=sample, dtype=dtype, layout=layout):
                xs = inputs(tl, case, sample, dtype, layout or (lambda x: x))
                return with_gradients(case, [x.requires_grad_(not layout and x.is_floating_point()) for x in xs])

            try:
                wanted = call()
            except (RuntimeError, NotImplementedError):  # some rows have no gradient
                assert layout is None
                continue
            fast = tl.compile(call)
            for _ in range(CALLS):
                assert_alike(fast(), wanted, (sample, dtype))


ARITHMETIC = [
    "new = x.tanh() * v + 0.5", "new = (x - x.mean(-1, True)) / (x.square().mean(-1, True) + 1).sqrt()",
    "new = x.softmax(-1)", "new = x.sum(0)", "new = x.amax(-1, True) - x", "new = T.where(v > 0, x, -v)",
    "new = T.cat([x, v], -1)", "new = x @ v.mT", "new = T.nn.functional.linear(x, v.reshape(-1, x.shape[-1]))",
    "new = x.float().sigmoid().to(x.dtype)", "new = x.sin() + x.sin()", "new = x ** 2 * number",
    "new = T.nn.functional.layer_norm(x, x.shape[-1:]) if x.shape[-1] > 2 else -x", "new = x.chunk(2, -1)[0] * 2",
    "new = x.clamp(-1, 1).exp() if x.sum() > 0.123 else x * number", "x.cos(); y.cos()", "kept.append(x + 1)",
    "kept.append((x * y.mean()).sum().item())", "x.data = x.data * 2", "x.data.add_(number)",
    "new = x * outside; array[...] += 0.25", "y.detach().numpy()[...] *= 0.5", "new = T.nn.functional.dropout(x)",
    "new = x.contiguous().flatten()[T.tensor([0, -1])]", "if x.requires_grad: x.register_hook(lambda grad: grad * 2)",
]  # fmt: skip


class Program:
    """Statements that are drawn as it first runs, to suit the tensors that it has made by then."""

    def __init__(self, rng, shape):
        self.rng, self.shape, self.lines = rng, shape, []
        self.length, self.is_tracked, self.backward_inside = (
            rng.randrange(4, 20),
            rng.random() < 0.6,
            rng.random() < 0.5,
        )
        self.survivors = rng.random()

    def __call__(self, seed):
        tl.manual_seed(seed)
        array, kept, leaves = np.ones(1), [], [tl.randn(self.shape, dtype=tl.float64, requires_grad=True)]
        pool = [leaves[0] * 1 if self.is_tracked else leaves[0].detach() * 1]
        for number in range(self.length):
            if number == len(self.lines):
                self.lines.append(self.draw(pool))
            x, y, statement, forgets = self.lines[number]
            x, y = x % len(pool), y % len(pool)
            leaves.append(tl.randn(pool[x].shape, dtype=tl.float64, requires_grad=self.is_tracked))
            names = {"T": tl, "x": pool[x], "y": pool[y], "v": leaves[-1], "kept": kept, "number": 0.5 + seed / 8}
            names |= {"array": array, "outside": tl.from_numpy(array)}
            try:
                exec(statement, names)
            except (RuntimeError, IndexError, ValueError) as error:
                kept.append(str(error))
            if "new" in names and names["new"].numel() < 200_000:
                pool.append(names["new"])
                if forgets:
                    del pool[x]
            names.clear()
        loss = sum(each.sin().mean() for each in pool[-2:])
        return [*pool, *kept, loss], leaves, self.differentiate(loss) if self.backward_inside else None

    def draw(self, pool):
        rng = self.rng
        x, y = rng.choice([len(pool) - 1, rng.randrange(len(pool))]), rng.randrange(len(pool))
        statement = rng.choice(ARITHMETIC) if rng.random() < 0.6 else random_statement(rng, {"x": pool[x]})
        return x, y, statement, rng.random() > self.survivors

    def differentiate(self, loss):
        try:
            loss.backward()
        except RuntimeError as error:
            return str(error)

    def results(self, call, seed):
        values, leaves, complaint = call(seed)
        complaint = complaint if self.backward_inside else self.differentiate(values[-1])
        return [*values, complaint, *([] if complaint else [leaf.grad for leaf in leaves])]


@pytest.mark.parametrize("shape", [(2, 4, 3), (5, 20), (6, 40, 72)])
@pytest.mark.parametrize("seed", range(6))
def test_random_programs(seed, shape, monkeypatch):
    monkeypatch.setitem(TOLERANCE, tl.float64, 1e-5)  # some steps go through float32
    rng = random.Random(f"{seed} {shape}")
    for _ in range(5):
        program = Program(rng, shape)
        fast = tl.compile(program)
        for call in range(CALLS + 2):
            wanted = program.results(program, call)
            assert_alike(program.results(fast, call), wanted, (call, program.lines))

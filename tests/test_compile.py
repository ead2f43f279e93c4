"""``compile``: what it fuses, and that nothing a program does can tell."""

import copy
import ctypes
import gc
import inspect
import io
import pickle
import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import torch
from reference import assert_same

import tensorlite as tl
import tensorlite.nn.functional as F
from tensorlite import nn
from tensorlite._compiling import backward, packing, sites, traces
from tensorlite.backends._fusion.programs import Program
from tensorlite.backends._numba import compiler

CALLS = 6


@pytest.fixture(autouse=True)
def runs(monkeypatch):
    """The programs that have run."""
    tl.compiler.reset()
    programs, call = [], Program.__call__
    monkeypatch.setattr(Program, "__call__", lambda self, inputs: (programs.append(self), call(self, inputs))[1])
    return programs


def fused_in(runs):
    return {" + ".join(kernel) for program in runs for kernel in program.kernels}


def compare(build, runs, calls=CALLS, tolerance=None):
    """``build(T, compile)`` gives a function of the call's number. PyTorch's is not compiled."""
    functions = []
    for T, wrap in (tl, tl.compile), (torch, lambda function: function):
        T.manual_seed(0)
        functions.append(build(T, wrap))
    for call in range(calls):
        assert_same(*[function(call) for function in functions], tolerance)
    assert runs


# What is fused


def rms_norm(x, w):
    return (x.float() * (x.float().pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype) * w


def layer_norm(x, w):
    centred = x - x.mean(-1, keepdim=True)
    return centred / ((centred**2).mean(-1, keepdim=True) + 1e-5).sqrt() * w + 1


@pytest.mark.parametrize(
    "function, dtype, kernel",
    [
        (lambda x, w: (x * 2 + w).tanh().relu_(), "float32", "mul + add + tanh + relu"),
        (lambda x, w: (x * w).sum(-1).abs(), "float64", "mul + sum + abs"),
        (lambda x, w: x[..., 1:] - x[..., :-1] * 2, "float32", "mul + sub"),
        (lambda x, w: (x > 0).where(x > w, x < -1).long() * 3, "float16", "gt + gt + lt + where + to_copy + mul"),
        (layer_norm, "float32", "mean + sub + pow + mean + add + sqrt + div + mul + add"),
        (rms_norm, "bfloat16", "to_copy + pow + mean + add + rsqrt + mul + to_copy + mul"),
    ],
)
@pytest.mark.parametrize("shape", [(3, 5), (7, 50, 67)])
def test_chains_become_one_kernel(function, dtype, kernel, shape, runs):
    def build(T, wrap):
        x, w, fast = *(T.rand(each).sub(0.5).to(getattr(T, dtype)) for each in (shape, shape[-1:])), wrap(function)
        return lambda call: fast(x + call, w)

    compare(build, runs)
    assert [sorted(each) for each in runs[-1].kernels] == [sorted(kernel.split(" + "))]


@pytest.mark.parametrize("rows", [1, 5, 12, 40, 300, 1100])
@pytest.mark.parametrize("width", [3, 130, 512])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_products_with_what_follows_them(rows, width, dtype, runs):
    def build(T, wrap):
        x, layer = T.randn(1, rows, 300).to(getattr(T, dtype)), T.nn.Linear(300, width).to(getattr(T, dtype))
        residual = T.randn(1, rows, width).to(x.dtype)

        def block(x):
            kept = layer(x * 2)
            return kept, kept.relu(), T.nn.functional.gelu(layer(x)) + residual, (x[0] @ layer.weight.T).amax(-1)

        return T.no_grad()(lambda call, fast=wrap(block): fast(x + call))

    compare(build, runs)
    if rows >= 300 and width == 512 and dtype == "float32":
        assert "linear + gelu + add" in fused_in(runs)


def test_batch_norm_joins_its_activation_and_keeps_the_private_layout_hidden(runs):
    def build(T, wrap):
        conv, norm, x = T.nn.Conv2d(32, 32, 3, padding=1), T.nn.BatchNorm2d(32).eval(), T.randn(4, 32, 20, 20)
        norm.running_var.uniform_(0.5, 2), norm.running_mean.normal_()

        @wrap
        @T.no_grad()
        def block(x):
            residual = conv(x)
            y = norm(conv(residual)).add_(residual).relu_()
            return y, y.stride(), (conv(y) * 2).view(4, -1)[:, 5:].sin(), (conv(x) + x)[1].permute(2, 0, 1)

        return lambda call: block(x * call)

    compare(build, runs)
    assert "batch_norm_eval + add + relu" in fused_in(runs)


def test_dead_and_repeated_work_is_dropped_but_results_own_their_memory(runs):
    def function(x):
        x.tan()
        return x.sin() * x.sin(), x.cos(), x.cos()

    fast, x = tl.compile(function), tl.randn(100)
    for _ in range(CALLS):
        _, first, second = fast(x)
    first.zero_()
    assert tl.allclose(second, x.cos())
    assert runs[-1].kernels == [["sin", "mul", "cos", "clone"]]


def test_numbers_and_sizes_make_no_new_machine_code(runs):
    fast = tl.compile(lambda x, number: F.leaky_relu(x * number, number / 10).sum(-1))
    for call in range(CALLS):
        fast(tl.ones(40, 64), call + 1.0)
    kernels, programs = len(compiler._addresses), set(runs)
    for number in (0.5, -3.0):
        assert_same(fast(tl.ones(40, 64), number), torch.full((40,), 64 * (0.5 if number > 0 else 0.9)))
    assert set(runs) == programs
    for call in range(CALLS):
        fast(tl.ones(37, 100), call + 1.0)
    assert len(set(runs)) == len(programs) + 1 and len(compiler._addresses) == kernels


def test_the_steps_around_a_growing_cache_are_compiled_once(runs):
    def build(T, wrap):
        layer, cache = T.nn.Linear(32, 32), [T.zeros(1, 32)]

        @wrap
        @T.no_grad()
        def step(x):
            for _ in range(3):
                cache[0] = T.cat([cache[0], layer(x).tanh()])
                x = (x @ cache[0].T).softmax(-1) @ cache[0] * 2 + x
            return x

        return lambda call: step(T.full((1, 32), call / 40))

    compare(build, runs, 14)
    assert len(set(runs)) <= 4


def test_code_that_never_repeats_is_left_alone_and_the_tree_is_bounded(monkeypatch):
    monkeypatch.setattr(traces, "MOST_TRACES", 100)

    @tl.compile
    def wander(x, seed):
        for bit in f"{seed * 2654435761 % 2**32:032b}":
            x = x + 1 if bit == "1" else x * 1
        return x, x._is_pending()

    results = [wander(tl.zeros(2), seed) for seed in range(100)]
    assert [x[0].item() for x, _ in results] == [(seed * 2654435761 % 2**32).bit_count() for seed in range(100)]
    assert 0 < sum(was_deferred for _, was_deferred in results) < 2 * sites.TRIAL + 1
    assert traces.TREE.size <= 100


def test_a_long_loop_keeps_few_of_its_inputs_alive(monkeypatch):
    monkeypatch.setattr(traces, "_MOST_HELD", 1 << 12)

    @tl.compile
    def total():
        result, made = tl.zeros(1024), []
        for _ in range(100):
            made.append(weakref.ref((x := tl.ones(1024))._array))
            result = result + x
        return result, sum(each() is not None for each in made)

    for result, alive in [total() for _ in range(CALLS)]:
        assert result[0] == 100 and alive < 12


# Backward


def recurrent(T, wrap, inside, tamper=lambda call, states: None):
    cell, xs = T.nn.Linear(10, 12), T.randn(9, 3, 6)
    optimizer = T.optim.SGD(cell.parameters(), 0.1, momentum=0.9)

    def forward(scale):
        states = [T.zeros(3, 4)]
        for x in xs:
            a, b, c = cell(T.cat([x, states[-1]], 1)).chunk(3, 1)
            states.append(a.sigmoid() * b.tanh() * scale + c[:, :1] * states[-1])
        return states

    def step(call, forward=forward if inside else wrap(forward)):
        optimizer.zero_grad()
        states = forward(0.5 if call < 7 else 0.25)
        tamper(call, states)
        (loss := states[-1].square().sum()).backward()
        optimizer.step()
        return loss.detach(), cell.weight.detach().clone(), cell.bias.grad

    return wrap(step) if inside else step


@pytest.mark.parametrize("inside", [False, True])
def test_backward_becomes_one_program_and_follows_numbers_and_hooks(inside, runs):
    def tamper(call, states):
        if call == 5:
            states[4].register_hook(lambda grad: grad * 3)

    compare(lambda T, wrap: recurrent(T, wrap, inside, tamper), runs, 11)
    stretches = [entry[1] for alike in backward.STRETCHES.values() for entry in alike if entry[1]]
    assert len(stretches) == 2 and all(len(each.released) > 40 for each in stretches)


def test_a_compiled_backward_still_checks_and_frees_what_was_saved():
    def chain(x):
        hidden = x.tanh()
        for _ in range(5):
            x = x.sin() * hidden
        return x.sum(), hidden

    fast, x = tl.compile(chain), tl.randn(5, requires_grad=True)
    for _ in range(CALLS):
        (loss := fast(x)[0]).backward()
    assert any(entry[1] for alike in backward.STRETCHES.values() for entry in alike)
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()
    loss, hidden = fast(x)
    loss.backward(retain_graph=True)
    hidden.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_higher_derivatives_and_transforms(runs):
    def build(T, wrap):
        w = T.randn(4, 4, dtype=T.float64, requires_grad=True)
        plain = lambda x: (x @ w).tanh().pow(3).sum(-1)  # noqa: E731

        @wrap
        def derivatives(x):
            (slope,) = T.autograd.grad(plain(x).sum(), x, create_graph=True)
            return slope, T.func.vmap(T.func.hessian(plain))(x), T.func.jvp(plain, (x,), (x.cos(),))

        def step(call):
            results = derivatives(T.full((3, 4), call / 5, dtype=T.float64, requires_grad=True))
            return results, T.autograd.grad(results[0].square().sum(), w)

        return step

    compare(build, runs)


# Writes


def _by_pointer(x):
    address = x.data_ptr()
    return lambda: ctypes.memset(address, 0, x.nbytes)


def _by_storage(x):
    part = x.untyped_storage()[0:]
    return lambda: part.__setitem__(slice(None), 0)


def _by_thread(x):
    def write():
        (thread := threading.Thread(target=x.detach().view(-1).zero_)).start()
        thread.join()

    return write


WRITERS = {
    "in place": lambda x: lambda: x.detach().mul_(0),
    "data": lambda x: lambda: x.data.mul_(0),
    "assigned data": lambda x: lambda: setattr(x, "data", x.data * 0),
    "out": lambda x: lambda: tl.mul(x.detach(), 0, out=x.detach()),
    "old array": lambda x: lambda array=x.detach().numpy(): array.fill(0),
    "new array": lambda x: lambda: x.detach().numpy().fill(0),
    "dlpack": lambda x: lambda array=np.from_dlpack(x.detach()): array.fill(0),
    "pointer": _by_pointer,
    "storage": _by_storage,
    "thread": _by_thread,
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("size", [4, 300])
def test_an_op_never_sees_a_later_write(writer, size, runs):
    @tl.compile
    def function(x, write):
        before = x * 2
        write()
        return (before + x).sin() + 1

    for _ in range(CALLS):
        x = tl.ones(size, size) * tl.ones(1)
        assert_same(function(x, WRITERS[writer](x)), torch.full((size, size), 2.0).sin() + 1)
    assert runs


@pytest.mark.parametrize("writer", [*WRITERS, "optimizer"])
@pytest.mark.parametrize("is_early", [False, True])
def test_a_packed_weight_is_never_stale(writer, is_early):
    def by_optimizer(weight):
        weight.grad = weight.detach().clone()
        return tl.optim.SGD([weight], 1).step

    layer, x = tl.compile(nn.Linear(256, 256, bias=False)), tl.randn(32, 256)
    prepare = WRITERS.get(writer, by_optimizer)
    write = prepare(layer.weight) if is_early else None
    with tl.no_grad():
        for _ in range(CALLS):
            assert tl.allclose(layer(x), x @ layer.weight.T, atol=1e-5)
        assert is_early or packing.SIZES
        (write or prepare(layer.weight))()
        assert not layer(x).any()


def test_packed_weights_are_bounded_and_go_with_their_model(monkeypatch):
    monkeypatch.setattr(packing, "MOST_BYTES", 3 * 256 * 256 * 4)
    model = tl.compile(nn.Sequential(*[nn.Linear(256, 256) for _ in range(5)]).requires_grad_(False))
    for _ in range(CALLS):
        model(tl.ones(32, 256))
    assert len(packing.SIZES) == 3
    del model
    assert not packing.SIZES


def test_memory_is_ours_again_once_numpy_has_dropped_it(runs):
    array = np.ones((200, 200), np.float32)
    x, part, fast = tl.from_numpy(array), array[5:], tl.compile(lambda x: (x * 2)._is_pending())
    del array
    assert not any(fast(x) for _ in range(CALLS))
    del part
    assert fast(x)


def test_weights_from_a_mapped_file_are_ours_until_a_part_is_exported(tmp_path):
    np.ones(1 << 17, np.float32).tofile(tmp_path / "weights")
    whole = tl.UntypedStorage.from_file(str(tmp_path / "weights"), False, 1 << 19)
    spans = slice(0, 1 << 18), slice(1 << 17, 1 << 18), slice(1 << 18, None)
    parts = [tl.asarray(whole[span], dtype=tl.uint8).view(tl.float32) for span in spans]
    fast = tl.compile(lambda: [(x * 2)._is_pending() for x in parts])
    assert [fast() for _ in range(3)][-1] == [True, True, True]
    parts[1].numpy()
    assert fast() == [False, False, True]


# Errors, interrupts and threads


def test_errors_come_from_their_own_op_and_leave_earlier_results_whole():
    kept = []

    @tl.compile
    def function(x, index, divisor):
        kept.append(x * 2)
        (x + 1)[index + 1]
        return x.long() // (divisor * 1)

    x, one = tl.arange(4.0), tl.tensor([1])
    for _ in range(CALLS):
        function(x, one, one)
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        function(x, one * 3, one)
    with pytest.raises(RuntimeError, match="ZeroDivision"):
        function(x, one, one * 0)
    assert [each.tolist() for each in kept] == [[0, 2, 4, 6]] * (CALLS + 2)


def test_interrupts_at_any_moment_leave_it_usable(monkeypatch):
    monkeypatch.setattr(sites, "TRIAL", 10**9)
    x, kept, interrupts = tl.arange(6.0), [], 0

    @tl.compile
    def function():
        y = x
        for count in range(1, 30):
            kept.append((y := y + 1, count))
        return y

    def interrupt(*_):
        raise KeyboardInterrupt

    for _ in range(CALLS):
        function()
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        for attempt in range(300):
            try:
                # It rings again, since Python drops an exception that strikes in a finalizer.
                signal.setitimer(signal.ITIMER_REAL, 1e-6 * (attempt + 1), 1)
                while True:
                    function()
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
                interrupts += 1
            assert all(y[0] == count for y, count in kept[-40:]) and function()[0] == 29
            assert not (x + 1)._is_pending()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert interrupts == 300


def test_threads_share_a_function_and_read_each_others_pending_tensors(runs, monkeypatch):
    monkeypatch.setattr(sites, "TRIAL", 10**9)
    board, faults, weight = [], [], tl.eye(8)

    @tl.compile
    def function(number):
        y = tl.full((8, 8), number)
        for count in range(1, 6):
            y = y @ weight + 1
            board.append((y[2], number + count))
        theirs, value = board[-7 % len(board)]
        return y.sum().item() == 64 * (number + 5) and bool((theirs * 2 == 2 * value).all())

    def work(first):
        faults.extend(number for number in range(first, first + 150) if not function(float(number)))
        faults.append("done")

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        threads = [threading.Thread(target=work, args=(1000 * at,)) for at in range(4)]
        for action in ("start", "join"):
            for thread in threads:
                getattr(thread, action)()
    finally:
        sys.setswitchinterval(interval)
    assert faults == ["done"] * 4 and runs


# Softmax by hand

IDIOMS = {
    "two powers": (lambda x: x.exp() / x.exp().sum(1, keepdim=True), "softmax", 1),
    "one power": (lambda x: (e := x.exp()) / e.sum(0), "softmax", 0),
    "log": (lambda x: (x.exp() / x.exp().sum(-1, keepdim=True)).log(), "log_softmax", 1),
    "difference": (lambda x: x - x.exp().sum(1, keepdim=True).log(), "log_softmax", 1),
}


@pytest.mark.parametrize("idiom", IDIOMS)
@pytest.mark.parametrize("shared", [False, True])
def test_a_written_softmax_is_finite_from_the_first_call(idiom, shared, backend):
    written, name, dim = IDIOMS[idiom]
    fast, rng = tl.compile(lambda x: written(x)), np.random.default_rng(0)
    for _ in range(CALLS):
        values, weights = rng.normal(200, 3, (2, 6, 20)).astype(np.float32)
        x = tl.from_numpy(values).to(backend) if shared else tl.tensor(values)
        x, theirs = x.requires_grad_(), torch.tensor(values, requires_grad=True)
        got, wanted = fast(x), getattr(theirs, name)(dim)
        got.backward(tl.tensor(weights - 200)), wanted.backward(torch.tensor(weights - 200))
        assert_same((got, x.grad), (wanted, theirs.grad))


@pytest.mark.parametrize(
    "between",
    [
        "e.register_hook(lambda grad: grad * 2)", "total.retain_grad()", "x.data.mul_(2)", "e.data.add_(1)",
        "e.detach().numpy()[0] = 5", "x.detach().numpy()[0] = 5", "total = total.detach()", "total += 1",
        "e = (x * 2).exp()", "x.data = x.data + x.data.sin(); e = x.exp()", "total = e.sum(1)",
        "e.untyped_storage()[0:][7] = 0", "x.untyped_storage()[0:][7] = 0",
    ],
)  # fmt: skip
def test_a_written_softmax_that_is_meddled_with_stays_as_written(between, runs):
    def build(T, wrap):
        @wrap
        def function(x):
            names = {"x": x, "e": (e := x.exp()), "total": e.sum(1, keepdim=True)}
            exec(between, names)
            return names["e"] / names["total"], names["e"], names["total"]

        def step(call):
            x = (T.arange(25.0).view(5, 5) + call).sin().requires_grad_()
            y, e, total = function(x)
            loss = (y * T.arange(5.0)).sum()
            through = T.autograd.grad(loss, [e, x], retain_graph=True)
            loss.backward()
            return y, through, x.grad, total.grad if total.retains_grad else None

        return step

    compare(build, runs)


# The interface


@tl.compile
def decorated(x, /, scale=2):
    """Scales."""
    return x * scale


class Scaling(nn.Module):
    scale = 2

    @tl.compile
    def method(self, x):
        return x * self.scale

    def forward(self, x):
        return (y := x * self.scale), y._is_pending()


def test_functions_keep_their_names_and_can_be_copied_and_pickled():
    assert (decorated.__name__, decorated.__doc__, str(inspect.signature(decorated))) == (
        "decorated", "Scales.", "(x, /, scale=2)",
    )  # fmt: skip
    assert pickle.loads(pickle.dumps(decorated)) is decorated and Scaling().method(3) == 6
    assert pickle.loads(pickle.dumps(tl.compile(rms_norm))).__wrapped__ is rms_norm
    model = Scaling()
    model.forward = tl.compile(model.forward)
    twin = copy.deepcopy(model)
    twin.scale = 5
    assert [each(tl.ones(()))[0] for each in (model, twin)] == [2, 5]


@pytest.mark.parametrize("compile", [tl.compile, nn.Module.compile, tl.compile(mode="max-autotune")])
def test_a_module_is_compiled_in_place_and_saved_as_ever(compile):
    model, plain = Scaling(), io.BytesIO()
    tl.save(model, plain)
    assert not hasattr(model, "_orig_mod")
    compile(model)
    assert [model(tl.ones(2))[1] for _ in range(3)] == [False, True, True] and model._orig_mod is model
    tl.save(model, saved := io.BytesIO())
    assert saved.getvalue() == plain.getvalue()
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_every_way_of_unwrapping_ends_at_the_module():
    def recursively(model):
        return recursively(model._orig_mod) if hasattr(model, "_orig_mod") else model

    def in_a_loop(model):
        for _ in range(5):
            if (inner := getattr(model, "_orig_mod", None)) is None:
                return model
            model = inner

    model = tl.compile(Scaling())
    for unwrap in (recursively, in_a_loop, lambda x: getattr(x, "_orig_mod", x), lambda x: x._orig_mod):
        assert all(unwrap(model) is model for _ in range(3))
    assert hasattr(model, "_orig_mod")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: tl.compile(model, disable=True),
        lambda model: tl.compile(backend="eager")(model),
        lambda model: tl.compile(nn.Sequential(tl.compiler.disable(model))),
        lambda model: tl.compile(tl.compiler.disable(tl.compile(model).__call__)),
        lambda model: tl.compile(tl.backend("numpy")(model.forward)),
    ],
)
def test_what_runs_eagerly(wrap):
    call = wrap(Scaling())
    assert not any(call(tl.ones(2))[1] for _ in range(CALLS))


def test_reset_forgets_and_compiling_again_does_not():
    model = Scaling()
    assert [tl.compile(model)(tl.ones(2))[1] for _ in range(2)] == [False, True]
    tl.compiler.reset()
    assert [model(tl.ones(2))[1] for _ in range(2)] == [False, True]


def test_a_kernel_that_a_program_has_overridden_is_called():
    program = """if True:
        import tensorlite as tl
        fast = tl.compile(lambda x: (x + 1).tanh())
        for _ in range(4): fast(tl.ones(2))
        tl.get_backend().kernel("tanh")(lambda backend, x: x * 10)
        print([fast(tl.ones(2))[0].item() for _ in range(4)])"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[20.0, 20.0, 20.0, 20.0]\n"


def test_the_profiler_names_the_users_ops():
    fast = tl.compile(lambda x: (x * 2).tanh())
    for _ in range(CALLS):
        fast(tl.ones(3))
    with tl.profiler.profile() as profile:
        fast(tl.ones(3))
    assert {"mul", "tanh"} <= {event.key.removeprefix("aten::") for event in profile.key_averages()}


def test_explain(capsys):
    def function(x):
        x.cos()
        return F.dropout((x * 2).relu().cumsum(0)) + 1

    report = tl.compiler.explain(function)(tl.ones(3))
    printed = capsys.readouterr().out
    assert report.programs == [[["mul", "relu"]], [["add"]]] and report.dropped == 1
    assert "  mul + relu\n" in printed and "programs do not have the op:\n  cumsum" in printed


def test_run_compiles_every_outermost_module(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, x): return (x * 2)._is_pending()\n"
        "model = torch.nn.Sequential(Net())\n"
        "print([model(torch.ones(2)) for _ in range(2)])\n"
    )
    command = [sys.executable, "-m", "tensorlite", "run"]
    outputs = [subprocess.check_output([*command, *flags, script], text=True) for flags in ([], ["--compile"])]
    assert outputs == ["[False, False]\n", "[False, True]\n"]

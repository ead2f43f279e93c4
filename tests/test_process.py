"""The compiled kernels' cache, threads and memory, mostly in fresh interpreters."""

import platform
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from reference import output_of, python

import tensorlite as tl
from tensorlite.backends._numba import buffers

ADD = """
    import logging, tensorlite as tl
    logging.basicConfig(level=logging.INFO)
    for dtype in ({dtypes}):
        x = tl.arange(100_000).to(dtype)
        print((x + x).relu()[-1].item())
"""


def start_adding(folder, dtypes="tl.float32,", **environment):
    return python(ADD.format(dtypes=dtypes), TENSORLITE_CACHE_DIR=str(folder), **environment)


def compilations(process):
    out, err = output_of(process)
    assert set(out.split()) == {"199998.0"}
    return err.count("compiling")


def test_the_cache_is_reused_and_survives_contention_and_damage(tmp_path):
    racing = [start_adding(tmp_path, dtypes) for dtypes in ("tl.float32, tl.float64", "tl.float64, tl.float32")]
    assert sum(map(compilations, racing)) >= 5
    assert compilations(start_adding(tmp_path, "tl.float32, tl.float64")) == 0
    files = sorted(tmp_path.iterdir())
    single, double = (next(path for path in files if path.match(f"add.float{bits}.*")) for bits in (32, 64))
    shutil.copy(double, single)  # a whole file, but another kernel's
    others = [path for path in files if path != single]
    for path, damage in zip(
        others, [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + b"!" + data[100:]] * 9
    ):
        path.write_bytes(damage(path.read_bytes()))
    assert compilations(start_adding(tmp_path, "tl.float32, tl.float64")) == len(files)
    assert compilations(start_adding(tmp_path)) == 0


def test_a_cache_that_cannot_be_written_costs_only_a_compile(tmp_path):
    (tmp_path / "file").touch()  # file modes do not bind root, but nobody can make a folder inside a file
    assert compilations(start_adding(tmp_path / "file" / "cache")) > 0


TRAIN = """
    import tensorlite as tl, tensorlite.nn.functional as F

    def step(seed=0):
        generator = tl.Generator().manual_seed(seed)
        x, w = (tl.randn(shape, generator=generator, requires_grad=True) for shape in [(8, 19, 33, 33), (45, 19, 3, 3)])
        y = F.max_pool2d(F.batch_norm(F.conv2d(x, w, padding=1), None, None, training=True).tanh(), 2)
        F.dropout(y, generator=generator).square().sum().backward()
        return [y.tolist(), x.grad.tolist(), w.grad.tolist()]
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx,+avx2,+fma"), ("x86-64", "")])
def test_narrower_vectors_give_the_same_results(cpu, features):
    program = """
    import numpy as np
    from tensorlite.backends._numba import target
    print(target.VECTOR_BYTES)
    with tl.backend("numpy"):
        expected = step()
    for ours, theirs in zip(step(), expected):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())
    """
    out, _ = output_of(python(TRAIN + program, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features))
    assert int(out) == (32 if features else 16)


def test_results_do_not_depend_on_threads_callers_or_forks():
    program = """
    import multiprocessing, threading
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(4) as callers:
        expected = list(callers.map(step, range(4)))
        for count in (1, 7, 2):
            tl.set_num_threads(count)
            assert step() == expected[0]
            assert sum(thread.name == "tensorlite" for thread in threading.enumerate()) == count - 1
        busy = callers.map(step, list(range(4)) * 3)
        with multiprocessing.get_context("fork").Pool(2) as children:
            assert children.map_async(step, range(4)).get(120) == expected
        assert list(busy) == expected * 3
    """
    output_of(python(TRAIN + program))


def test_a_fork_during_a_compile_leaves_the_child_able_to_compile(tmp_path):
    program = """
        import logging, multiprocessing, threading, tensorlite as tl

        def total(dtype):
            return (tl.ones(100_000, dtype=dtype) * 2).sum().item()

        compiling = threading.Event()
        log = logging.getLogger("tensorlite")
        log.setLevel(logging.INFO)
        log.addFilter(lambda record: compiling.set())
        threading.Thread(target=total, args=[tl.float32]).start()
        assert compiling.wait(120)
        with multiprocessing.get_context("fork").Pool(1) as children:
            print(children.apply_async(total, [tl.float64]).get(120))
    """
    assert output_of(python(program, TENSORLITE_CACHE_DIR=str(tmp_path)))[0] == "200000.0\n"


def test_ctrl_c_leaves_the_library_usable():
    program = """
    import os, signal, threading

    signal.signal(signal.SIGINT, signal.default_int_handler)
    expected = step()
    for delay in (0.01, 0.03, 0.07):
        try:
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
            while True:
                step()
        except KeyboardInterrupt:
            assert tl.is_grad_enabled() and step() == expected
    """
    output_of(python(TRAIN + program))


def test_a_buffer_is_reused_only_when_nothing_refers_to_it(monkeypatch):
    monkeypatch.setattr(buffers, "_cache", buffers._Cache())
    x = tl.ones(100_000)
    first = x + 1
    address, kept = first.data_ptr(), first.numpy()[5:][::2]
    del first
    assert (x + 2).data_ptr() != address and (kept == 2).all()
    holder = x + 3
    del kept
    assert (x + 4).data_ptr() == address and holder.eq(4).all()


def test_idle_buffers_are_bounded(monkeypatch):
    monkeypatch.setattr(buffers, "_cache", cache := buffers._Cache())
    for most, slack in ((4e6, 32 * 2**20), (2e8, 0.25 * 1.125 * 2e8)):
        for size in np.linspace(most / 10, most, 90, dtype=int).tolist():
            buffers.empty((size,), np.dtype(np.uint8))
        assert 0 < cache.idle_bytes + cache.busy_bytes <= 1.125 * most + slack


def test_a_step_of_many_sizes_settles_on_its_buffers(monkeypatch):
    monkeypatch.setattr(buffers, "_cache", buffers._Cache())
    fresh, allocate = [], buffers.aligned
    monkeypatch.setattr(buffers, "aligned", lambda size: fresh.append(size) or allocate(size))
    for _ in range(4):
        fresh.clear()
        for megabytes in (40, 32, 26, 20, 16, 12):  # together they exceed the cache's bound
            pair = [buffers.empty((megabytes << 20,), np.dtype(np.uint8)) for _ in range(2)]
            assert not np.may_share_memory(*pair)
            del pair
    assert not fresh


@pytest.mark.parametrize("options", [[], ["--backend", "numpy"]])
def test_the_demo_learns_digits(options):
    done = subprocess.run(
        [sys.executable, "-m", "tensorlite", "demo", "--epochs", "4", *options], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert float(re.fullmatch(r"test accuracy (\d+\.\d)%", done.stdout.splitlines()[-1])[1]) >= 97


def test_slow_libraries_load_only_when_needed():
    program = """
    import sys
    import tensorlite as tl
    tl.nn.Linear(2, 2)(tl.ones(2)).sum().backward()
    assert not {"ml_dtypes", "numba", "scipy", "mpi4py", "torch"} & set(sys.modules)
    import ml_dtypes, numpy
    assert tl.from_numpy(numpy.ones(2, ml_dtypes.bfloat16)).dtype is tl.bfloat16
    """
    output_of(python(program))

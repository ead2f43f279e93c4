"""The numba backend under interrupts, limits and unusual environments."""

import os
import sys

import numpy as np
import pytest
from reference import output_of, python

import tensorlite as tl
from tensorlite.backends._numba import buffers, quota

START = """
    import os, signal, sys
    import numpy as np, tensorlite as tl
    x = tl.from_numpy(np.ones((200, 200), np.float32))
"""
BYTE = np.dtype(np.uint8)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize(
    ("module", "name"),
    [("numba.core.types.npytypes", "SIGINT"), ("numba.np.arraymath", "SIGINT"), ("llvmlite.binding.ffi", "SIGALRM")],
)
def test_an_interrupt_while_numba_loads_is_delivered_and_breaks_nothing(module, name, tmp_path):
    program = f"""
    class Interrupt:
        def find_spec(self, name, *args):
            if name == "{module}":
                sys.meta_path.remove(self)
                signal.raise_signal(signal.{name})
    sys.meta_path.insert(0, Interrupt())
    signal.signal(signal.{name}, signal.default_int_handler)
    try:
        x.relu()
    except KeyboardInterrupt:
        print("interrupted")
    print(x.relu().sum().item(), signal.getsignal(signal.{name}) is signal.default_int_handler)
    """
    out, _ = output_of(python(START + program, TENSORLITE_CACHE_DIR=str(tmp_path)))
    assert out.split() == ["interrupted", "40000.0", "True"]


def churn():
    """Takes new blocks, idle ones, and gives some back."""
    held = [buffers.empty((size,), BYTE) for size in (20_000, 20_000, 90_000)]
    del held[0]
    held.append(buffers.empty((20_000,), BYTE))
    buffers.release_idle()
    return held


def run_with(action, at_call):
    """Run ``churn``, and ``action`` where Python could run a signal handler. Returns whether it got so far."""
    calls = []

    def profile(frame, event, argument):
        if event in ("call", "c_return") and frame.f_code.co_filename == buffers.__file__:
            calls.append(event)
            if len(calls) == at_call:
                action()

    sys.setprofile(profile)
    try:
        churn()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return len(calls) >= at_call


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("action", [interrupt, churn])
def test_the_buffer_cache_survives_a_signal_handler_at_any_point(action, monkeypatch):
    monkeypatch.setattr(buffers, "_cache", cache := buffers._Cache())
    point = 1
    while run_with(action, point):
        held = churn()
        assert not any(np.may_share_memory(a, b) for a in held for b in held if a is not b)
        assert cache.busy_bytes == sum(buffers._rounded(each.size) for each in held)
        del held
        assert buffers.release_idle() and cache.busy_bytes == cache.idle_bytes == 0
        point += 1
    assert point > 50


def test_a_user_with_no_home_folder_compiles_without_a_cache(tmp_path):
    program = f"""
    import pwd
    pwd.getpwuid = {{}}.__getitem__
    for name in ("HOME", "XDG_CACHE_HOME", "TENSORLITE_CACHE_DIR"):
        os.environ.pop(name, None)
    os.chdir({str(tmp_path)!r})
    print(x.relu().sum().item())
    """
    assert output_of(python(START + program))[0] == "40000.0\n" and not os.listdir(tmp_path)


def test_turning_off_numbas_jit_affects_only_the_programs_own_functions(tmp_path):
    program = """
    print((x @ x).softmax(1).sum().round().item())
    import numba
    print(type(numba.njit(lambda: 0)).__name__)
    """
    out, _ = output_of(python(START + program, NUMBA_DISABLE_JIT="1", TENSORLITE_CACHE_DIR=str(tmp_path)))
    assert out.split() == ["200.0", "function"]


def test_kernels_run_at_exit_when_python_refuses_new_threads():
    program = """
    import atexit, threading

    def refuse(thread):  # as Python 3.12 does
        raise RuntimeError("can't create new thread at interpreter shutdown")

    def last_words():
        threading.Thread.start = refuse
        from concurrent.futures import ThreadPoolExecutor  # as some versions of SciPy do
        print(x.relu().sum().item())

    tl.set_num_threads(3)
    atexit.register(last_words)
    """
    assert output_of(python(START + program)) == ("40000.0\n", "")


@on_linux
@pytest.mark.parametrize(("create", "megabytes"), [("empty", 200), ("empty", 400), ("zeros", 200)])
def test_idle_buffers_make_room_for_a_new_tensor(create, megabytes):
    program = f"""
    import resource
    idle = [tl.empty(5 << 20, dtype=tl.float64) for _ in range(10)]
    busy = tl.empty(25 << 20, dtype=tl.float64)
    del idle
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (20 << 20),) * 2)
    print(len(tl.{create}({megabytes} << 20, dtype=tl.uint8)) >> 20)
    """
    assert int(output_of(python(START + program))[0]) == megabytes


V1 = "4:cpu,cpuacct:/jobs/a\n3:cpuset:/\n0::/", "cgroup cgroup rw,cpu,cpuacct"
V2 = "0::/jobs/a", "cgroup2 cgroup2 rw"


@pytest.mark.parametrize(
    ("version", "top", "files", "cores"),
    [
        (V2, "/", {"jobs/a/cpu.max": "150000 100000\n"}, 2),
        (V2, "/", {"jobs/a/cpu.max": "max 100000\n"}, None),
        (V2, "/", {"jobs/a/cpu.max": "800000 100000\n", "jobs/cpu.max": "300000 100000\n"}, 3),
        (V2, "/", {"jobs/b/cpu.max": "100000 100000\n"}, None),
        (("0::/", V2[1]), "/", {"cpu.max": "50000 100000\n"}, 1),
        (V1, "/", {"jobs/a/cpu.cfs_quota_us": "400000\n", "jobs/a/cpu.cfs_period_us": "100000\n"}, 4),
        (V1, "/jobs/a", {"cpu.cfs_quota_us": "400000\n", "cpu.cfs_period_us": "100000\n"}, 4),
        (V1, "/jobs/a", {"cpu.cfs_quota_us": "-1\n", "cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_the_tightest_quota_of_the_process_and_its_parents_holds(version, top, files, cores, tmp_path):
    groups, filesystem = version
    (tmp_path / "cgroup").write_text(groups)
    (tmp_path / "mountinfo").write_text(
        f"20 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 20 0:26 {top} {tmp_path / 'mount'} rw shared:4 - {filesystem}\n"
    )
    for name, text in files.items():
        (tmp_path / "mount" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mount" / name).write_text(text)
    assert quota.cores_allowed(tmp_path) == cores


def test_a_system_without_control_groups_has_no_quota(tmp_path):
    assert quota.cores_allowed(tmp_path) is None


@pytest.mark.parametrize("call", [lambda x: x + 1, lambda x: -x, tl.Tensor.contiguous, lambda x: x.new_ones(x.shape)])
def test_running_out_of_memory_raises_pytorchs_error(call):
    with pytest.raises(tl.OutOfMemoryError):
        call(tl.ones(1).expand(1 << 25, 1 << 25))

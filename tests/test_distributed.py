"""Real MPI ranks on this machine. What they check is in ``ranks.py``."""

import contextlib
import os
import signal
import subprocess
import sys
import sysconfig
import time
import uuid
from pathlib import Path

import pytest
from reference import python

import tensorlite as tl

SCRIPT = str(Path(__file__).with_name("ranks.py"))


@contextlib.contextmanager
def job(count, *arguments, direct=False, **settings):
    """Also checks that no process of the job is left afterwards."""
    launcher = [sys.executable, "-m", "tensorlite", "run", "--nproc-per-node", str(count)]
    if direct:
        launcher = [str(Path(sysconfig.get_path("scripts"), "mpiexec")), "-n", str(count), sys.executable]
    mark = uuid.uuid4().hex
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = subprocess.Popen([*launcher, SCRIPT, *arguments], env=os.environ | settings | {"JOB": mark}, **streams)
    try:
        yield process
    finally:
        process.terminate()
    assert_none_left(mark)


def assert_none_left(mark):
    deadline = time.monotonic() + 20
    while (left := marked(mark)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not left


def marked(mark):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            found += [path] * (mark.encode() in path.read_bytes())
    return found


def finished(*arguments, **options):
    with job(*arguments, **options) as process:
        return process.communicate(timeout=120)[0], process.returncode


@pytest.mark.parametrize(
    ("count", "name", "direct"),
    [
        (2, "collectives", True),
        (3, "collectives", False),
        (2, "training", False),
        (3, "training", True),
        (2, "large", False),
        (2, "differentiable", False),
    ],
)
def test_ranks_get_the_right_results(count, name, direct):
    output, status = finished(count, name, direct=direct)
    assert (status, output.count("done")) == (0, count), output


def test_ranks_share_the_cores_and_one_kernel_cache(tmp_path):
    for _ in range(2):
        output, status = finished(2, "compiling", TENSORLITE_CACHE_DIR=str(tmp_path))
        threads = os.environ.get("OMP_NUM_THREADS") or max(tl.get_num_threads() // 2, 1)
        assert status == 0 and f"done 1 {threads}" in output, output
    assert not list(tmp_path.glob("*.tmp"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["failing", "raises"], "ZeroDivisionError"),
        (["failing", "exits"], ""),
        (["failing", "is killed"], "Killed"),
        (["failing", "never joins"], "all_reduce: timed out on rank 0 after 3 s"),
        (["differing"], "Rank 0 has weight: tensorlite.float32 (3, 2), trained, and rank 1 weight"),
        (["early"], "before joining"),
    ],
)
def test_one_fault_ends_the_job(arguments, message):
    output, status = finished(2, *arguments)
    assert status != 0 and message in output and "done" not in output, output


def test_an_error_ends_a_job_that_mpiexec_started():
    output, status = finished(2, "failing", "raises", direct=True)
    assert status != 0 and "ZeroDivisionError" in output


def test_ctrl_c_ends_the_job():
    with job(2, "failing", "waits") as process:
        assert "ready" in process.stdout.readline()
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
        assert process.returncode != 0


@pytest.mark.parametrize(
    ("before", "settings", "message"),
    [
        ("", {"WORLD_SIZE": "4", "RANK": "0"}, "run --nproc-per-node 4"),
        (
            "import mpi4py.MPI;",
            {"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "localhost", "MASTER_PORT": "29500"},
            "run --nproc-per-node 2",
        ),
        ("import sys; sys.modules['mpi4py'] = None;", {}, 'pip install ".[mpi]"'),
    ],
)
def test_a_launch_that_cannot_work_gives_the_command(before, settings, message):
    process = python(before + "import tensorlite as tl; tl.distributed.init_process_group()", **settings)
    assert message in process.communicate(timeout=60)[1]


def spawned(library, start_method, init_method, fault="none"):
    script, mark = Path(__file__).with_name("spawned_ranks.py"), uuid.uuid4().hex
    # tensorlite opens no port, and takes this as the job's name.
    settings = os.environ | {"JOB": mark, "MASTER_ADDR": "localhost", "MASTER_PORT": str(os.getpid())}
    command = [sys.executable, script, library, start_method, init_method, fault]
    done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=120)
    assert_none_left(mark)
    return done


def test_ranks_that_a_program_starts_itself_get_pytorchs_results(tmp_path):
    expected = [float(each) for each in spawned("torch", "fork", (tmp_path / "a").as_uri()).stdout.split()[1:]]
    assert len(expected) == 3
    for methods in (("spawn", "env://"), ("fork", "tcp://127.0.0.1:29500"), ("fork", (tmp_path / "b").as_uri())):
        done = spawned("tensorlite", *methods)
        assert (done.returncode, done.stderr) == (0, "")
        assert [float(each) for each in done.stdout.split()[1:]] == pytest.approx(expected, rel=1e-5)


def test_a_rank_that_is_slow_to_exit_is_not_taken_for_the_victim_of_a_fault():
    done = spawned("tensorlite", "fork", "env://", "lingers")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raises", "ZeroDivisionError"),
        ("is killed", "another rank has failed"),
        ("never comes", "not all of the 2 ranks joined within 3 s"),
    ],
)
def test_one_fault_ends_ranks_that_a_program_starts_itself(fault, message):
    done = spawned("tensorlite", "fork", "env://", fault)
    assert done.returncode and message in done.stderr and "done" not in done.stdout, done.stderr


def test_without_a_group():
    assert tl.distributed.is_available() and not tl.distributed.is_initialized()
    with pytest.raises(ValueError, match="init_process_group"):
        tl.distributed.get_rank()
    x = tl.randn(5, 3)
    tl.testing.assert_close(tl.nn.SyncBatchNorm(3)(x), tl.nn.BatchNorm1d(3)(x))

"""``python -m tensorlite install-as-torch``, and the ``torchrun`` that it brings."""

import importlib.metadata
import json
import os
import signal
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import tensorlite as tl

PACKAGE = Path(tl.__file__).parent
SETTINGS = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"PIP_NO_DEPS": "1"}
REPORT = """
import json, os, sys
rank = os.environ["RANK"]  # programs read this before they import torch
import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(total := torch.tensor(dist.get_rank() + 1))
restarts = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
if "fail first" in sys.argv and restarts == 0:
    raise ZeroDivisionError
with open(f"{rank}.json", "w") as file:
    json.dump([total.item(), sys.argv[1:], dist.is_torchelastic_launched(), restarts], file)
if "wait" in sys.argv:
    import time
    time.sleep(600)
"""


def command(*words, cwd, status=0):
    done = subprocess.run(words, cwd=cwd, env=SETTINGS, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def environment(folder):
    """A new environment that has this one's packages, apart from PyTorch. Returns the folder of its commands."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not path.name.startswith(("torch", "tensorlite", "__editable__", "__pycache__")):
            (site / path.name).symlink_to(path)
    (site / "tensorlite").symlink_to(PACKAGE)
    for pattern in ("bin/mpiexec*", "bin/hydra*", "lib/*mpi*"):
        for path in Path(sys.prefix).glob(pattern):
            (folder / path.relative_to(sys.prefix)).symlink_to(path)
    return folder / "bin"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    commands = environment(tmp_path_factory.mktemp("environment"))
    command(commands / "python", "-m", "tensorlite", "install-as-torch", cwd=commands)
    return commands


def test_plain_python_gets_tensorlite_until_torch_is_uninstalled(tmp_path):
    python = environment(tmp_path / "é nv") / "python"
    before = sorted(tmp_path.glob("*/*/*")), sorted(tmp_path.glob("*/lib/*/*/*"))
    for _ in range(2):
        command(python, "-m", "tensorlite", "install-as-torch", cwd=tmp_path)
    code = "import importlib.metadata as m, torch.nn as nn, torch; print(nn.__name__, m.version('torch'))"
    assert command(python, "-c", code, cwd=tmp_path).split() == ["tensorlite.nn", tl.__version__]
    code = "import torch; print([torch.__name__ == name for name in ('tensorlite', 'torch', 'other')])"
    assert command(python, "-c", code, cwd=tmp_path).strip() == "[True, True, False]"
    assert "torch is tensorlite" in command(python, "-c", "import torch.package", cwd=tmp_path, status=1)
    assert "already satisfied" in command(python, "-m", "pip", "install", "--no-index", "torch==2.13.0", cwd=tmp_path)
    command(python, "-m", "pip", "uninstall", "--yes", "torch", cwd=tmp_path)
    assert "No module named 'torch'" in command(python, "-c", "import torch", cwd=tmp_path, status=1)
    assert (sorted(tmp_path.glob("*/*/*")), sorted(tmp_path.glob("*/lib/*/*/*"))) == before


@pytest.mark.parametrize("launcher", [[], ["-m", "tensorlite", "run"]])
def test_it_refuses_beside_pytorch(launcher):
    output = command(sys.executable, *launcher, "-m", "tensorlite", "install-as-torch", cwd=PACKAGE.parent, status=1)
    assert "changed nothing: PyTorch is installed" in output and "tensorlite run" in output
    assert "tensorlite" not in importlib.metadata.version("torch")


def test_the_wheel_is_always_the_same_and_needs_only_what_pytorch_does(tmp_path):
    for folder in "ab":
        arguments = ["-m", "tensorlite", "install-as-torch", "--wheel", tmp_path / folder / "new"]
        command(sys.executable, *arguments, cwd=PACKAGE.parent)
    first, second = tmp_path.glob("*/new/*")
    assert first.name == f"torch-{tl.__version__}-py3-none-any.whl" and first.read_bytes() == second.read_bytes()
    (ours,) = importlib.metadata.distributions(path=[str(first)])
    assert ours.version == str(tl.__version__)
    assert set(ours.requires) < {Requirement(each).name for each in importlib.metadata.requires("torch")}


@pytest.mark.parametrize(
    ("launcher", "arguments", "restarts"),
    [
        (["torchrun", "--standalone", "--nproc_per_node=2", "report.py"], ["-m", ":", "--", "a b"], 0),
        (["python", "-m", "torch.distributed.run", "--nproc-per-node", "2", "-m", "report"], [], 0),
        (["torchrun", "--nproc-per-node", "2", "--no-python", "{bin}/python", "report.py"], [":"], 0),
        (["torchrun", "--nproc-per-node", "2", "--max-restarts", "2", "report.py"], ["fail first"], 1),
    ],
)
def test_torchrun_starts_the_ranks(installed, tmp_path, launcher, arguments, restarts):
    (tmp_path / "report.py").write_text(REPORT)
    command(installed / launcher[0], *(word.format(bin=installed) for word in launcher[1:]), *arguments, cwd=tmp_path)
    for rank in range(2):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == [3, arguments, True, restarts]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--nproc-per-node", "2", "report.py", "fail first"], "ZeroDivisionError"),
        (["--nproc-per-node", "0", "report.py"], "needs a positive number"),
        (["--nnodes", "2", "report.py"], "mpiexec or srun"),
    ],
)
def test_torchrun_fails_with_the_cause(installed, tmp_path, arguments, message):
    (tmp_path / "report.py").write_text(REPORT)
    assert message in command(installed / "torchrun", *arguments, cwd=tmp_path, status=1)
    assert not list(tmp_path.glob("*.json"))


def test_ending_torchrun_ends_the_ranks(installed, tmp_path):
    (tmp_path / "report.py").write_text(REPORT)
    words = [installed / "torchrun", "--nproc-per-node", "2", "--max-restarts", "1", "report.py", "wait"]
    with subprocess.Popen(words, cwd=tmp_path, env=SETTINGS, stdout=subprocess.PIPE) as job:
        while job.poll() is None and len(list(tmp_path.glob("*.json"))) < 2:
            time.sleep(0.1)
        job.terminate()
        job.communicate(timeout=60)  # the pipe stays open for as long as a rank lives
    assert job.returncode == 128 + signal.SIGTERM

"""Starting a program as several MPI ranks, and telling each which it is, in the variables that torchrun sets."""

from __future__ import annotations

import importlib.util
import json
import os
import shutil
import sys
import sysconfig
from typing import NoReturn

from ..backends._numba.threads import get_num_threads, set_num_threads
from ._world import mpi

LAUNCHED = "_TENSORLITE_RANKS"
_NAMES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_LAUNCHERS = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""),  # Slurm gives each task its own cores
]


def inherit_rank() -> None:
    found = next((names for names in _LAUNCHERS if all(name in os.environ for name in names[:3])), None)
    if found is None or (os.environ[found[1]] == "1" and LAUNCHED not in os.environ):
        return
    for ours, theirs in zip(_NAMES, found):
        if theirs in os.environ:
            os.environ.setdefault(ours, os.environ[theirs])
    if "OMP_NUM_THREADS" not in os.environ:
        share = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        set_num_threads(max(min(get_num_threads(), share), 1))


def find_mpiexec() -> str | None:
    return shutil.which("mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]))


def job(count: int, arguments: list[str], is_python: bool = True) -> tuple[list[str], dict[str, str]]:
    """The command and environment that start the ranks. ``arguments`` are tensorlite's, or else another command."""
    mpiexec = find_mpiexec()
    if mpiexec is None or importlib.util.find_spec("mpi4py") is None:
        sys.exit('--nproc-per-node needs MPI. In the project folder, run: pip install ".[mpi]"')
    defaults = {
        "OMP_NUM_THREADS": str(max(get_num_threads() // count, 1)),
        "MASTER_ADDR": "localhost",
        "MASTER_PORT": "29500",
    }
    inherited = {name: value for name, value in os.environ.items() if name not in _NAMES}
    # mpiexec would take a lone ":" among the arguments as its own, so they travel in the environment.
    settings = defaults | inherited | {LAUNCHED: json.dumps(arguments), "PYTHONUNBUFFERED": "1"}
    start = ["-m", "tensorlite", "run"] if is_python else ["-c", f"import {__name__} as m; m.become_command()"]
    return [mpiexec, "-n", str(count), sys.executable, *start], settings


def launch(count: int, arguments: list[str]) -> NoReturn:
    """Become ``mpiexec``, which then gets signals at first hand, and ends every rank if one fails."""
    command, settings = job(count, arguments)
    os.execve(command[0], command, settings)


def become_command() -> NoReturn:
    """In a rank, run a command that is not Python. Importing tensorlite has set the variables that it reads."""
    command = json.loads(os.environ.pop(LAUNCHED))
    os.execvp(command[0], command)


def launched_arguments() -> list[str] | None:
    """In a rank that ``job`` has started, the arguments of ``run``. It joins MPI, so its end is noticed."""
    if LAUNCHED not in os.environ:
        return None
    mpi()
    return json.loads(os.environ.pop(LAUNCHED))

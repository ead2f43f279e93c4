"""Start a program as several ranks on this machine, through MPI. This is the ``torchrun`` command."""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Sequence

from ..backends import _cupy
from . import _launching
from .elastic.multiprocessing.api import SignalException
from .elastic.multiprocessing.errors import ChildFailedError

__all__ = ["get_args_parser", "main", "parse_args", "run"]

# MPI brings the ranks together and watches over them, so these options have nothing to decide.
_UNNEEDED = (
    "rdzv-backend", "rdzv-endpoint", "rdzv-conf", "monitor-interval", "start-method", "role", "node-rank", "local-addr",
    "shutdown-timeout",
)  # fmt: skip
_ABOUT_LOGS = (("log-dir",), ("redirects", "-r"), ("tee", "-t"), ("local-ranks-filter",))


def _spellings(name: str) -> list[str]:
    return list(dict.fromkeys([f"--{name}", f"--{name.replace('-', '_')}"]))


def get_args_parser() -> argparse.ArgumentParser:
    """Return the parser of ``torchrun``'s options."""
    parser = argparse.ArgumentParser(prog="torchrun", description=__doc__)
    add = parser.add_argument
    add(*_spellings("nproc-per-node"), default="1", metavar="N", help="the number of ranks, or cpu, gpu or auto")
    add("--nnodes", default="1", help="must allow 1. For several machines, use the cluster's mpiexec or srun")
    add(*_spellings("max-restarts"), type=int, default=0, metavar="N", help="how often to start again after a failure")
    add("-m", "--module", action="store_true", help="run a module, as python -m does")
    add(*_spellings("no-python"), action="store_true", help="run a command that is not a Python script")
    add(*_spellings("master-addr"), default="127.0.0.1", help="only sets MASTER_ADDR")
    add(*_spellings("master-port"), type=int, help="only sets MASTER_PORT")
    add(*_spellings("rdzv-id"), default="none", help="only sets TORCHELASTIC_RUN_ID")
    for name in ("standalone", "run-path"):
        add(*_spellings(name), action="store_true", help=argparse.SUPPRESS)
    for name in _UNNEEDED:
        add(*_spellings(name), help=argparse.SUPPRESS)
    for name, *short in _ABOUT_LOGS:
        add(*short, *_spellings(name), help=argparse.SUPPRESS)
    add("training_script", help="the script, module or command")
    add("training_script_args", nargs=argparse.REMAINDER, help="its arguments")
    return parser


def parse_args(args: Sequence[str] | None) -> argparse.Namespace:
    """Return the options in ``args``, or else on the command line."""
    return get_args_parser().parse_args(args)


def _rank_count(asked: str) -> int:
    cpus, gpus = os.cpu_count() or 1, len(_cupy.devices()) if asked in ("gpu", "auto") else 0
    count = int(asked) if asked.isdecimal() else {"cpu": cpus, "gpu": gpus, "auto": gpus or cpus}.get(asked)
    if not count:
        raise ValueError(f"--nproc-per-node needs a positive number, cpu, auto or, with a GPU, gpu. Got {asked!r}")
    return count


def _check(args: argparse.Namespace) -> None:
    if str(args.nnodes).partition(":")[0] != "1":
        raise ValueError(
            f"torchrun starts ranks on one machine, but got --nnodes {args.nnodes}. For several, use the cluster's "
            "mpiexec or srun to start: python -m tensorlite run SCRIPT"
        )
    if args.module and args.no_python:
        raise ValueError("--module and --no-python cannot be used together")
    if args.max_restarts < 0:
        raise ValueError(f"--max-restarts must not be negative, got {args.max_restarts}")
    for name, *_ in _ABOUT_LOGS:
        if getattr(args, name.replace("-", "_")) not in (None, "", "0"):
            warnings.warn(f"torchrun ignores --{name}: all ranks write to its own output", stacklevel=3)


def run(args: argparse.Namespace) -> None:
    """Run the job that the options describe. Raise ``ChildFailedError`` if a rank fails."""
    _check(args)
    count = _rank_count(str(args.nproc_per_node))
    program = [args.training_script, *args.training_script_args]
    if args.no_python:
        command, settings = _launching.job(count, program, is_python=False)
    else:
        command, settings = _launching.job(count, ["run", *(["-m"] if args.module else []), "--", *program])
    settings |= {
        "MASTER_ADDR": args.master_addr or "127.0.0.1",
        "MASTER_PORT": str(args.master_port or 29500),
        "GROUP_RANK": "0",
        "GROUP_WORLD_SIZE": "1",
        "TORCHELASTIC_RUN_ID": args.rdzv_id or "none",
        "TORCHELASTIC_MAX_RESTARTS": str(args.max_restarts),
    }
    for restarts in range(args.max_restarts + 1):
        if not (status := _wait_for(command, settings | {"TORCHELASTIC_RESTART_COUNT": str(restarts)})):
            return
    raise ChildFailedError(f"{args.training_script} failed with status {status}. The rank's own error is above.")


def _wait_for(command: list[str], settings: dict[str, str]) -> int:
    """Return the status of ``mpiexec``. A signal to this process ends the ranks first, and then raises."""
    received: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        received.append(number)
        job.send_signal(number)

    watched = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    with subprocess.Popen(command, env=settings) as job:
        handlers = {number: signal.signal(number, pass_on) for number in watched}
        try:
            status = job.wait()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    if received:
        raise SignalException(f"got signal {received[0]}", signal.Signals(received[0]))
    return status


def main(args: Sequence[str] | None = None) -> None:
    """Run the job that ``args``, or else the command line, describes."""
    run(parse_args(args))


def _command() -> None:
    """``main``, with a message in place of a traceback that would only bury the rank's own."""
    try:
        main()
    except SignalException as error:
        sys.exit(128 + error.sigval)
    except (ChildFailedError, ValueError) as error:
        sys.exit(f"torchrun: {error}")


if __name__ == "__main__":
    _command()

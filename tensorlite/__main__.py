"""The command line: ``python -m tensorlite COMMAND``."""

from __future__ import annotations

import argparse
import logging
import sys
from pathlib import Path

from ._commands import demo as _demo
from ._commands import info as _info
from ._commands import install_as_torch as _install
from ._commands import run as _run
from ._commands import stats as _stats
from .backends._selection import get_backend, set_default_backend
from .distributed import _launching


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"needs a positive whole number, got {text!r}")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="tensorlite", description="Run, test and inspect tensorlite.", allow_abbrev=False
    )
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="train a CNN on handwritten digits", description=_demo.__doc__)
    demo.add_argument("--backend", default="numba", help="the backend to train on (default: %(default)s)")
    demo.add_argument("--epochs", type=_positive, default=12, help="passes over the data (default: %(default)s)")
    demo.add_argument("--seed", type=int, default=0, help="seeds the weights, batches and dropout (default: 0)")
    run = commands.add_parser(
        "run",
        help="run a PyTorch program unchanged",
        description=_run.__doc__,
        usage="%(prog)s [-h] [--backend NAME] [--stats] [--nproc-per-node N] (script | -m module) [args ...]",
        allow_abbrev=False,
    )
    run.add_argument("--backend", metavar="NAME", help="the default backend, in child processes too")
    run.add_argument("--compile", action="store_true", help="compile every outermost module call")
    run.add_argument("--stats", action="store_true", help="at exit, print the heaviest ops and the peak memory")
    run.add_argument(
        "--nproc-per-node", "--nproc_per_node", type=_positive, metavar="N", help="start N ranks through MPI"
    )
    run.add_argument("--standalone", action="store_true", help=argparse.SUPPRESS)  # torchrun's word for one machine
    run.add_argument("-m", dest="module", action="store_true", help="run a module, as python -m does")
    run.add_argument("program", nargs=argparse.REMAINDER, help="the script or the module, and its arguments")
    install = commands.add_parser(
        "install-as-torch", help="make `import torch` give tensorlite in this environment", description=_install.__doc__
    )
    install.add_argument("--wheel", type=Path, metavar="FOLDER", help="only write the wheel, for uv or a container")
    check = commands.add_parser(
        "check", help="test a backend", description="Test a backend's kernels and ops against the portable definitions."
    )
    check.add_argument("--backend", default="numba", help="the backend to test (default: %(default)s)")
    commands.add_parser("info", help="print what a bug report needs", description=_info.__doc__)
    ahead = commands.add_parser(
        "warmup",
        help="compile the numba backend's kernels ahead of time",
        description="Fill the kernel cache, for example in a container image. It serves CPUs of this model alone.",
    )
    ahead.add_argument("--float64", action="store_true", help="compile for float64 too")
    as_rank = _launching.launched_arguments()
    args = parser.parse_args(as_rank)
    if args.command == "warmup":
        from .backends._numba import warmup  # it imports numba

        logging.basicConfig(level=logging.INFO, format="%(message)s")
        return warmup.run(args.float64)
    if args.command == "info":
        return print(_info.report())
    if args.command == "install-as-torch":
        try:
            return _install.install() if args.wheel is None else print(_install.write_wheel(args.wheel))
        except OSError as error:
            install.error(f"cannot write the wheel: {error}")
    try:
        if args.backend is not None:
            set_default_backend(args.backend)
    except Exception as error:  # a plug-in can fail in any way
        commands.choices[args.command].error(f"cannot use the backend {args.backend!r}: {error}")
    if args.command == "demo":
        _demo.run(args.epochs, args.seed)
    elif args.command == "check":
        from ._commands import check as _check  # it imports most of the library

        raise SystemExit(_check.run(get_backend()))
    elif argv := args.program[args.program[:1] == ["--"] :]:
        if args.nproc_per_node and as_rank is None:
            _launching.launch(args.nproc_per_node, sys.argv[1:])
        if args.stats:
            _stats.print_at_exit()
        _run.run(argv, args.module, args.backend, args.compile)
    else:
        run.error("needs a script, or -m and a module")


if __name__ == "__main__":
    main()

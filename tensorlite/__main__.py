"""The command line: ``python -m tensorlite COMMAND``."""

from __future__ import annotations

import argparse

from . import _demo
from .backends._selection import backend


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"needs a positive whole number, got {text!r}")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tensorlite")
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="train a CNN on handwritten digits", description=_demo.__doc__)
    demo.add_argument("--backend", default="numba", help="the backend to train on (default: %(default)s)")
    demo.add_argument("--epochs", type=_positive, default=12, help="passes over the data (default: %(default)s)")
    demo.add_argument("--seed", type=int, default=0, help="seeds the weights, batches and dropout (default: 0)")
    args = parser.parse_args()
    try:
        chosen = backend(args.backend)
    except ValueError as error:
        demo.error(str(error))
    with chosen:
        _demo.run(args.epochs, args.seed)


if __name__ == "__main__":
    main()

"""Time the same PyTorch code on tensorlite and on PyTorch. Each runs in its own process, and they take turns."""

import argparse
import contextlib
import importlib
import json
import math
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean, median

SUITES = ["headline", "varied", "by_hand", "kernels", "calls", "published", "sampling", "gpu"]
Figures = dict[str, list[float]]  # for each contender, milliseconds a step and peak megabytes


def work(name: str) -> None:
    """Answer each line of input with a median step time and the peak memory."""
    step = importlib.import_module("harness").WORKLOADS[name]()
    print(json.dumps([step() for _ in range(4)][:2]), flush=True)
    for _ in sys.stdin:
        marks = [time.perf_counter()]
        while marks[-1] - marks[0] < 0.4:
            step()
            marks.append(time.perf_counter())
        seconds = median(after - before for before, after in pairwise(marks))
        print(json.dumps([1e3 * seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]), flush=True)


@contextlib.contextmanager
def contender(
    who: str, name: str, device: str, compiles: bool
) -> Iterator[tuple[list[float], Callable[[], list[float]]]]:
    """Start a process, and give its first results and a function that times one round."""
    ours = who in ("tensorlite", "uncompiled")
    command = [sys.executable, "-W", "ignore", *["-m", "tensorlite", "run"] * ours, __file__, "--work", name]
    settings = os.environ | {"BENCHMARK_MODE": "eager" if ours else who, "BENCHMARK_DEVICE": device}
    settings["BENCHMARK_COMPILE"] = "1" * (compiles and who == "tensorlite")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=settings) as process:

        def answer() -> list[float]:
            return json.loads(process.stdout.readline() or sys.exit(f"{name} failed on {who}"))

        def timed() -> list[float]:
            time.sleep(0.15)  # the threads of the previous contender are still spinning
            print(file=process.stdin, flush=True)
            return answer()

        yield answer(), timed


def measure(name: str, rivals: list[str], rounds: int, device: str, compiles: bool) -> Figures:
    with contextlib.ExitStack() as stack:
        started = {who: stack.enter_context(contender(who, name, device, compiles)) for who in ["tensorlite", *rivals]}
        ours = started["tensorlite"][0]
        for who, (results, _) in started.items():
            if not all(math.isclose(a, b, rel_tol=2e-3) for a, b in zip(ours, results)):
                sys.exit(f"{name} gives {ours} on tensorlite, but {results} on {who} PyTorch")
        turns = [{who: timed() for who, (_, timed) in started.items()} for _ in range(rounds)]
    return {who: [median(turn[who][0] for turn in turns), turns[-1][who][1]] for who in started}


def speedup(figures: Figures, rival: str) -> float:
    return figures[rival][0] / figures["tensorlite"][0]


def draw(results: dict[str, Figures], rivals: list[str], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7.5, 1.2 + len(results) * (0.12 + 0.16 * len(rivals))), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(rivals)
    for number, rival in enumerate(rivals):
        places = [row - 0.4 + (number + 0.5) * height for row in range(len(results))]
        bars = axes.barh(places, [speedup(each, rival) for each in results.values()], height, label=f"{rival} PyTorch")
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(yticks=range(len(results)), yticklabels=list(results), xlabel="PyTorch's step time over tensorlite's")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=120)


def main() -> None:
    if "--work" not in sys.argv:  # children inherit the peak memory, so list the workloads without PyTorch
        sys.modules["torch"] = importlib.import_module("tensorlite")
    harness, suites = importlib.import_module("harness"), {}
    for suite in SUITES:
        known = set(harness.WORKLOADS)
        importlib.import_module("layers" if suite == "kernels" else suite)  # transformers has a use for that name
        suites[suite] = [name for name in harness.WORKLOADS if name not in known]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help=f"workloads, or suites among {SUITES}; headline, and gpu if there is one"
    )
    parser.add_argument(
        "--against", nargs="+", default=["eager"], choices=["eager", "tuned", "compiled", "uncompiled"],
        help="tuned adds channels_last and fused optimizers to PyTorch, and compiled adds torch.compile to that. "
        "uncompiled is tensorlite without --compile",
    )  # fmt: skip
    parser.add_argument("--compile", action="store_true", help="tensorlite's models go through its compile")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", default="cpu", help="for all but the gpu suite")
    parser.add_argument("--chart", type=Path, help="draw the ratios into this image; needs matplotlib")
    parser.add_argument("--work", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.work:
        return work(args.work)
    names = [
        name
        for each in args.names or ["headline", *["gpu"] * sys.modules["torch"].cuda.is_available()]
        for name in suites.get(each, [each])
    ]
    if unknown := set(names) - set(harness.WORKLOADS):
        parser.error(f"no workload is named {min(unknown)}; the names are {', '.join(harness.WORKLOADS)}")
    print("| Workload | ms | MB | " + " | ".join(f"Against {rival} (its ms, MB)" for rival in args.against) + " |")
    print("|---" * (3 + len(args.against)) + "|")
    results = {}
    for name in names:
        device = "cuda" if name in suites["gpu"] else args.device
        figures = results[name] = measure(name, args.against, args.rounds, device, args.compile)
        cells = ["{:.2f}x ({:.4g}, {:.0f})".format(speedup(figures, rival), *figures[rival]) for rival in args.against]
        print("| {} | {:.4g} | {:.0f} | {} |".format(name, *figures["tensorlite"], " | ".join(cells)), flush=True)
    means = [geometric_mean(speedup(each, rival) for each in results.values()) for rival in args.against]
    print("| Geometric mean | | | " + " | ".join(f"{mean:.2f}x" for mean in means) + " |")
    if args.chart:
        draw(results, args.against, args.chart)


if __name__ == "__main__":
    main()

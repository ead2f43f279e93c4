"""Time a two-rank ResNet-18 step, on tensorlite with MPI and on PyTorch with gloo."""

import contextlib
import os
import statistics
import subprocess
import sys
import time


def rank() -> None:
    import torch
    from harness import floats, integers
    from headline import resnet18

    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(resnet18(10, False))
    optimizer, x, y = torch.optim.SGD(model.parameters(), 1e-3, 0.9), floats(32, 3, 32, 32), integers(10, 32)

    def seconds(together: bool) -> float:
        torch.distributed.barrier()
        start = time.perf_counter()
        optimizer.zero_grad()
        with contextlib.nullcontext() if together else model.no_sync():
            torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        return time.perf_counter() - start

    rounds = [(seconds(True), seconds(False)) for _ in range(12)][2:]
    if torch.distributed.get_rank() == 0:
        sent = sum(each.nbytes for each in (*model.parameters(), *model.buffers()))
        print(*map(statistics.median, zip(*rounds)), sent)
    torch.distributed.destroy_process_group()


def main() -> None:
    launchers = {"tensorlite": ["tensorlite", "run"], "PyTorch": ["torch.distributed.run", "--master-addr=127.0.0.1"]}
    settings = os.environ | {"OMP_NUM_THREADS": str(max(len(os.sched_getaffinity(0)) // 2, 1))}
    print("| Library | Step, ms | Without exchange, ms | Share communicating | MB a step |\n|---|---|---|---|---|")
    for name, launcher in launchers.items():
        command = [sys.executable, "-m", *launcher, "--nproc-per-node=2", __file__]
        output = subprocess.run(command, env=settings, stdout=subprocess.PIPE, text=True, check=True).stdout
        step, alone, sent = map(float, output.split())
        print(
            f"| {name} | {1e3 * step:.0f} | {1e3 * alone:.0f} | {1 - alone / step:.0%} | {sent / 1e6:.1f} |", flush=True
        )


if __name__ == "__main__":
    rank() if "RANK" in os.environ else main()

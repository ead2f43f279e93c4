"""Starts its own ranks, as PyTorch's tutorials do: ``spawned_ranks.py LIBRARY START_METHOD INIT_METHOD FAULT``."""

import datetime
import importlib
import multiprocessing.util
import os
import signal
import sys
import time

library, start_method, init_method, fault = sys.argv[1:]
T = importlib.import_module(library)
SIZE = 2


def train(rank):
    timeout = datetime.timedelta(seconds=3 if fault == "never comes" else 100)
    if rank == 1 and fault == "never comes":
        return
    T.distributed.init_process_group("gloo", init_method, timeout, SIZE, rank)
    if rank == 1 and fault == "raises":
        raise ZeroDivisionError
    if rank == 1 and fault == "is killed":
        os.kill(os.getpid(), signal.SIGKILL)
    T.manual_seed(rank)
    model = T.nn.parallel.DistributedDataParallel(T.nn.Linear(3, 1))
    model(T.randn(4, 3)).square().sum().backward()
    T.distributed.destroy_process_group()
    if rank == 1 and fault == "lingers":  # the other rank has then ended, and this one has finished MPI too
        multiprocessing.util.Finalize(None, time.sleep, (1,), exitpriority=-200)
    if rank == 0:
        time.sleep(0.5)  # the other rank's end must not end this one
        print("done", *model.module.weight.grad.flatten().tolist(), flush=True)


if __name__ == "__main__":
    # Unlike ``spawn``, this parent does not end the others when one fails.
    ranks = [multiprocessing.get_context(start_method).Process(target=train, args=(rank,)) for rank in range(SIZE)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode for process in ranks))

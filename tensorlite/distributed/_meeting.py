"""Making one MPI job of processes that something else has started, such as ``multiprocessing.spawn``.

MPI joins only what ``mpiexec`` has started. So rank 0 has it start a deputy for each rank, which hands its connection
to ``mpiexec`` over to the real process. The two then end together, so a fault still ends the whole job.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import multiprocessing.util
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

from ._launching import find_mpiexec
from ._world import DistBackendError, mpi

_DEPUTY = os.path.join(os.path.dirname(__file__), "_deputy.py")
_FINISHING, _SECONDS_TO_FINISH = threading.Event(), 10


def meet(init_method: str | None, rank: int, size: int, seconds: float) -> None:
    """Start MPI as ``rank`` of ``size``. Where that cannot be done, do nothing, and the caller finds the wrong size."""
    place, mpiexec = _place_on_this_machine(init_method), find_mpiexec()
    has_started = "mpi4py.MPI" in sys.modules or "PMI_RANK" in os.environ
    # Other MPIs talk to their launchers in other ways.
    if has_started or not (place and mpiexec and sys.platform == "linux" and _is_mpich(mpiexec)):
        return
    name = "tensorlite-" + hashlib.sha256(f"{os.getuid()} {place} {size}".encode()).hexdigest()[:32]
    if rank == 0:
        command = [mpiexec, "-n", str(size), sys.executable, "-I", "-S", _DEPUTY, name, str(seconds)]
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    line = _line_to_deputy(f"\0{name}-{rank}", seconds)
    if not (received := socket.recv_fds(line, 1, 1)[1]):
        line.close()
        raise DistBackendError(f"init_process_group: not all of the {size} ranks joined within {seconds:g} s")
    (connection,) = received
    os.set_inheritable(connection, False)
    threading.Thread(target=_end_with_deputy, args=(line,), daemon=True).start()
    if multiprocessing.parent_process() is not None:
        importlib.import_module("mpi4py").rc.finalize = False
        multiprocessing.util.Finalize(None, _finish_child, exitpriority=-100)
    with _environment(PMI_FD=connection, PMI_RANK=rank, PMI_SIZE=size, MPI_LOCALRANKID=rank, MPI_LOCALNRANKS=size):
        mpi()


def _place_on_this_machine(init_method: str | None) -> str | None:
    """What tells this job from others: its file or its port. None if the ranks may be on several machines."""
    url = urlsplit(init_method or "env://")
    if url.scheme == "file":
        return url.path
    if url.scheme == "env":
        host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT")
    else:
        host, port = url.hostname, str(url.port)
    return port if host in ("localhost", "127.0.0.1", "::1") else None


def _is_mpich(mpiexec: str) -> bool:
    return importlib.util.find_spec("mpi4py") is not None and os.path.exists(f"{mpiexec}.hydra")


def _line_to_deputy(address: str, seconds: float) -> socket.socket:
    line, deadline = socket.socket(socket.AF_UNIX), time.monotonic() + seconds
    while line.connect_ex(address):
        if time.monotonic() > deadline:
            line.close()
            raise DistBackendError(f"init_process_group: rank 0 did not start on this machine within {seconds:g} s")
        time.sleep(0.01)
    return line


def _end_with_deputy(line: socket.socket) -> None:
    line.recv(1)
    if _FINISHING.is_set():
        # A forked rank ends without taking leave of mpiexec, which then ends all deputies although nothing has failed.
        time.sleep(_SECONDS_TO_FINISH)
    print("tensorlite.distributed: another rank has failed, so this one ends.", file=sys.stderr)
    os.kill(os.getpid(), signal.SIGKILL)  # it may be inside MPI, where no handler would run


@contextlib.contextmanager
def _environment(**settings: int) -> Iterator[None]:
    """A child of this process must not take these for its own."""
    os.environ.update({name: str(value) for name, value in settings.items()})
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]


def _finish_child() -> None:
    """A forked child runs no exit handlers. To end without finishing MPI tells the other ranks of a fault."""
    error = sys.exc_info()[1]
    if error is None or (isinstance(error, SystemExit) and not error.code):
        _FINISHING.set()
        mpi().Finalize()

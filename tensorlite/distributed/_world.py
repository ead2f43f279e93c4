"""Process groups on MPI, and waiting for their operations."""

from __future__ import annotations

import atexit
import datetime
import importlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..backends import _cupy

DEFAULT_TIMEOUT = datetime.timedelta(minutes=30)
_BUSY_SECONDS = 2.0  # MPI moves data only while it is polled, so a wait sleeps only once it is clearly a long one


class DistError(RuntimeError):
    """A failure in communication between processes."""


class DistBackendError(DistError):
    """An operation did not finish in time."""


def mpi() -> Any:
    """mpi4py's ``MPI``. From the first call on, an uncaught error in this process ends the whole job."""
    if "mpi4py.MPI" not in sys.modules:
        try:
            import mpi4py.MPI  # noqa: F401
        except (ImportError, RuntimeError) as error:  # the second is for a missing MPI library
            raise ImportError(
                f'tensorlite.distributed needs MPI. In the project folder, run: pip install ".[mpi]"\n{error}'
            ) from None
    if not STATE.guarded:
        STATE.guarded, report = True, sys.excepthook

        def report_and_fail(*error: Any) -> None:
            fail_job_at_exit()
            report(*error)

        sys.excepthook = report_and_fail
    return sys.modules["mpi4py.MPI"]


def fail_job_at_exit(status: Any = 1) -> None:
    """Finishing MPI normally would wait for the other ranks, which may be waiting for this one."""
    ends_well = isinstance(status, SystemExit) and status.code in (None, 0)
    if "mpi4py.MPI" in sys.modules and not ends_well:
        from mpi4py.run import set_abort_status

        set_abort_status(status)
        while STATE.communicators:
            STATE.communicators.pop().nccl.abort()


def finish_at_exit(communicator: Any) -> None:
    """The last handler to be registered runs first, so this one runs before those of CuPy."""
    if not STATE.communicators:
        atexit.register(_finish_on_gpus)
    STATE.communicators.add(communicator)


def _finish_on_gpus() -> None:
    """The host runs ahead of NCCL, so a rank that ends well may have collectives queued that the others wait for."""
    if STATE.communicators and not mpi().Is_finalized():
        for work in [each for each in STATE.running if hasattr(each._request, "before_wait")]:
            work.wait()  # unlike the device, this gives up on a rank that never joins
    for communicator in STATE.communicators:
        communicator.finish()


class ProcessGroup:
    """Some of the job's processes. All must call its collective operations, in the same order."""

    def __init__(self, comm: Any, ranks: Sequence[int], backend: str, timeout: datetime.timedelta) -> None:
        self._comm, self._ranks, self._backend, self._timeout = comm, list(ranks), backend, timeout
        self._gpu_routes: dict[Any, Any] = {}

    def rank(self) -> int:
        return self._comm.Get_rank()

    def size(self) -> int:
        return len(self._ranks)

    def _running(self) -> list[Work]:
        return [work for work in STATE.running if work._group is self]

    def _twin(self, op: str) -> ProcessGroup:
        """The same processes, with an order of operations of their own."""
        comm, request = self._comm.Idup()
        Work(op, self, request).wait()
        return ProcessGroup(comm, self._ranks, self._backend, self._timeout)


class Work:
    """An operation that has started. Its tensors hold their results once ``wait`` has returned."""

    def __init__(self, op: str, group: ProcessGroup, request: Any, finish: Callable[[Any], Any] | None = None) -> None:
        self._op, self._group, self._request, self._finish = op, group, request, finish
        self._status, self._done = mpi().Status(), False
        STATE.running.add(self)  # MPI goes on using the buffers, even if the program drops this

    def is_completed(self) -> bool:
        if not self._done and (self._request is None or self._request.Test(self._status)):
            self._done, finish, self._finish = True, self._finish, None
            STATE.running.discard(self)
            if finish is not None:
                finish(self._status)
        return self._done

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        start, limit = time.monotonic(), (timeout or self._group._timeout).total_seconds()
        for work in self._group._running() if self._group._gpu_routes else ():
            if hasattr(work._request, "before_wait"):
                work._request.before_wait()
        while not self.is_completed():
            if (waited := time.monotonic() - start) > limit:
                fail_job_at_exit()
                raise DistBackendError(
                    f"{self._op}: timed out on rank {get_rank()} after {limit:g} s. "
                    f"One of the ranks {self._group._ranks} has not joined it."
                )
            time.sleep(2e-4) if waited > _BUSY_SECONDS else os.sched_yield()
        for earlier in self._group._running():
            earlier.is_completed()  # a program may take a later barrier as proof that these are done
        return True


class _State:
    def __init__(self) -> None:
        self.guarded = False
        self.running: set[Work] = set()
        self.communicators: set[Any] = set()  # NCCL's, to be finished at exit, or aborted if the job fails


STATE = _State()


class GroupMember:
    """``WORLD`` is the group of all processes. Ranks outside a new group get ``NON_GROUP_MEMBER`` for it."""

    WORLD: ProcessGroup | None = None
    NON_GROUP_MEMBER = -100


def resolve(op: str, group: Any) -> Any:
    if GroupMember.WORLD is None:
        raise ValueError(f"{op}: the default process group has not been initialized. Call init_process_group first.")
    return GroupMember.WORLD if group is None else group


def init_process_group(
    backend: str | None = None, init_method: str | None = None, timeout: datetime.timedelta | None = None,
    world_size: int = -1, rank: int = -1, store: Any = None, group_name: str = "", pg_options: Any = None,
    device_id: Any = None,
) -> None:  # fmt: skip
    """Join the job. ``"mpi"`` and ``"gloo"`` both mean MPI, which ``"nccl"`` uses for all but GPU tensors.

    Ranks that MPI has not started meet at ``init_method``, on one machine. ``store``, ``group_name``, ``pg_options``
    and ``device_id`` are only hints.
    """
    if is_initialized():
        raise ValueError("init_process_group: trying to initialize the default process group twice")
    default = "cpu:gloo,cuda:nccl" if backend is None and is_nccl_available() else "mpi"
    backend, timeout = _checked("init_process_group", backend or default, timeout or DEFAULT_TIMEOUT)
    claimed = [
        int(os.environ.get(name, -1)) if given < 0 else given
        for name, given in (("WORLD_SIZE", world_size), ("RANK", rank))
    ]
    if claimed[0] > 1 and 0 <= claimed[1] < claimed[0]:
        from ._meeting import meet

        meet(init_method, claimed[1], claimed[0], timeout.total_seconds())
    world = mpi().COMM_WORLD
    if any(wanted not in (-1, found) for wanted, found in zip(claimed, (world.Get_size(), world.Get_rank()))):
        raise RuntimeError(
            f"init_process_group: asked for rank {claimed[1]} of {claimed[0]}, but MPI sees rank {world.Get_rank()} of "
            f"{world.Get_size()}. Ranks that MPI has not started can meet only on localhost, and only if nothing has "
            "imported mpi4py.MPI, as Lightning's ddp strategy does. "
            f"Use: python -m tensorlite run --nproc-per-node {max(claimed[0], 1)} script.py, the torchrun of "
            "install-as-torch, or the mpiexec of the MPI that mpi4py has loaded."
        )
    GroupMember.WORLD = ProcessGroup(world, range(world.Get_size()), backend, timeout)
    try:
        GroupMember.WORLD = GroupMember.WORLD._twin("init_process_group")
    except BaseException:
        GroupMember.WORLD = None
        raise


def _checked(op: str, backend: str, timeout: Any) -> tuple[str, datetime.timedelta]:
    names = {part.rpartition(":")[2] for part in str(backend).lower().split(",")}
    if not names <= {"mpi", "gloo", "nccl"}:
        raise ValueError(f"{op}: the backend must be 'mpi', 'gloo' or 'nccl', got {backend!r}")
    if names == {"nccl"} and not is_nccl_available():
        missing = 'NCCL is not installed. In the project folder, run: pip install ".[nccl13]"'
        why = missing if _cupy.devices() else _cupy.survey()[1]
        raise RuntimeError(f"{op}: 'nccl' cannot be used: {why}. For the CPU, use 'gloo'.")
    if not isinstance(timeout, datetime.timedelta):
        raise TypeError(f"{op}: timeout must be a datetime.timedelta, got {timeout!r}")
    return str(backend).lower(), timeout


def new_group(
    ranks: Sequence[int] | None = None, timeout: datetime.timedelta | None = None, backend: str | None = None,
    pg_options: Any = None, use_local_synchronization: bool = False, group_desc: str | None = None,
) -> Any:  # fmt: skip
    """Return a group of ``ranks``, or of all. ``pg_options`` and ``group_desc`` are only hints."""
    world = resolve("new_group", None)
    ranks = sorted(world._ranks if ranks is None else ranks)
    if len(set(ranks) & set(world._ranks)) != len(ranks):
        raise ValueError(f"new_group: needs distinct ranks below {world.size()}, got {ranks}")
    settings = _checked("new_group", backend or world._backend, timeout or world._timeout)
    if not use_local_synchronization:  # creating a communicator blocks, so first see that everyone has come
        Work("new_group", world, world._comm.Ibarrier()).wait(settings[1])
    if world.rank() not in ranks:
        return GroupMember.NON_GROUP_MEMBER
    return ProcessGroup(world._comm.Create_group(world._comm.Get_group().Incl(ranks)), ranks, *settings)


def destroy_process_group(group: Any = None) -> None:
    """Wait for what is still running, and give up a group. With none, give up the default one."""
    group = resolve("destroy_process_group", group)
    for work in [each for each in STATE.running if group in (each._group, GroupMember.WORLD)]:
        work.wait()
    if isinstance(group, ProcessGroup):
        STATE.communicators -= {route.communicator for route in group._gpu_routes.values()}
        group._gpu_routes.clear()
        group._comm.Free()
    if group is GroupMember.WORLD:
        GroupMember.WORLD = None


def is_initialized() -> bool:
    """Return whether ``init_process_group`` has been called."""
    return GroupMember.WORLD is not None


def is_nccl_available() -> bool:
    """Return whether GPU tensors can be exchanged through NCCL."""
    return bool(_cupy.devices()) and importlib.import_module("cupy.cuda.nccl").available


def get_rank(group: Any = None) -> int:
    """Return this process's number in ``group``, or -1 if it is no member."""
    return group.rank() if isinstance(group := resolve("get_rank", group), ProcessGroup) else -1


def get_world_size(group: Any = None) -> int:
    """Return the number of processes in ``group``, or -1 if this is none of them."""
    return group.size() if isinstance(group := resolve("get_world_size", group), ProcessGroup) else -1


def _rank_not_in_group(group: Any) -> bool:
    return group == GroupMember.NON_GROUP_MEMBER


def get_backend(group: Any = None) -> str:
    """Return the name that ``group`` was made with."""
    return resolve("get_backend", group)._backend


def get_process_group_ranks(group: ProcessGroup | None) -> list[int]:
    """Return the global ranks of the members."""
    return list(resolve("get_process_group_ranks", group)._ranks)


def get_global_rank(group: ProcessGroup, group_rank: int) -> int:
    """Return the global rank of a member."""
    if not 0 <= group_rank < group.size():
        raise ValueError(f"get_global_rank: a group of {group.size()} has no rank {group_rank}")
    return group._ranks[group_rank]


def get_group_rank(group: ProcessGroup, global_rank: int) -> int:
    """Return the number that a global rank has within ``group``."""
    if global_rank not in group._ranks:
        raise ValueError(f"get_group_rank: rank {global_rank} is not among the group's, {group._ranks}")
    return group._ranks.index(global_rank)

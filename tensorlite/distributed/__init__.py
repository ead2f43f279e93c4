"""Communication between the processes of one job, through MPI."""

import os as _os

from .. import _lazy
from ._collectives import (
    ReduceOp,
    all_gather,
    all_gather_into_tensor,
    all_reduce,
    barrier,
    broadcast,
    gather,
    irecv,
    isend,
    monitored_barrier,
    recv,
    reduce,
    reduce_scatter,
    reduce_scatter_tensor,
    scatter,
    send,
)
from ._objects import (
    all_gather_object,
    broadcast_object_list,
    gather_object,
    recv_object_list,
    scatter_object_list,
    send_object_list,
)
from ._world import (
    DistBackendError,
    DistError,
    GroupMember,
    ProcessGroup,
    Work,
    _rank_not_in_group,
    destroy_process_group,
    get_backend,
    get_global_rank,
    get_group_rank,
    get_process_group_ranks,
    get_rank,
    get_world_size,
    init_process_group,
    is_initialized,
    is_nccl_available,
    new_group,
)

group = GroupMember
__getattr__ = _lazy.submodules_of(__name__)


class Backend(str):
    """The names that ``init_process_group`` takes."""

    GLOO, MPI, NCCL = "gloo", "mpi", "nccl"
    default_device_backend_map = {"cpu": GLOO, "cuda": NCCL}  # noqa: RUF012


def is_available() -> bool:
    """Return True: this module is always there. Without MPI, ``init_process_group`` says how to get it."""
    return True


is_mpi_available = is_gloo_available = is_available


def get_default_backend_for_device(device: object) -> str:
    """Return ``"nccl"`` for a GPU, and otherwise ``"gloo"``."""
    return "nccl" if str(device).startswith("cuda") else "gloo"


def is_torchelastic_launched() -> bool:
    """Return whether ``torchrun`` started this process."""
    return "TORCHELASTIC_RUN_ID" in _os.environ

"""The two ways that a collective's data can go: through host memory with MPI, or from GPU to GPU with NCCL.

Both take contiguous tensors that are on their ``device``, and return a request to poll.
"""

from __future__ import annotations

from typing import Any

from .. import _api, _dtypes
from .._core.tensor import Tensor
from .._device import CPU
from ..backends._selection import for_data
from ._world import ProcessGroup, Work, finish_at_exit, is_nccl_available, mpi


def as_bytes(x: Tensor) -> Tensor:
    return x.view(-1).view(_dtypes.uint8)


def widened(dtype: _dtypes.dtype) -> _dtypes.dtype:
    """The dtype in which values are combined."""
    return _dtypes.int32 if dtype is _dtypes.bool_ else _dtypes.float32 if dtype in _dtypes.HALF_PRECISION else dtype


class HostRoute:
    device = CPU

    def __init__(self, group: ProcessGroup) -> None:
        self.comm = group._comm

    def all_reduce(self, x: Tensor, how: str) -> Any:
        return self.comm.Iallreduce(mpi().IN_PLACE, x.numpy(), getattr(mpi(), how))

    def reduce(self, x: Tensor, how: str, root: int) -> Any:
        buffers = (mpi().IN_PLACE, x.numpy()) if root == self.comm.Get_rank() else (x.numpy(), None)
        return self.comm.Ireduce(*buffers, getattr(mpi(), how), root)

    def reduce_scatter(self, whole: Tensor, part: Tensor, how: str) -> Any:
        return self.comm.Ireduce_scatter_block(whole.numpy(), part.numpy(), getattr(mpi(), how))

    def broadcast(self, x: Tensor, root: int) -> Any:
        return self.comm.Ibcast(as_bytes(x).numpy(), root)

    def all_gather(self, part: Tensor, whole: Tensor) -> Any:
        return self.comm.Iallgather(as_bytes(part).numpy(), as_bytes(whole).numpy())


class _GpuRequest:
    """NCCL never times out, so a barrier on the host shows whether every rank has joined."""

    def __init__(self, joined: Any, event: Any, backend: Any) -> None:
        self.joined, self.event, self.backend = joined, event, backend

    def before_wait(self) -> None:
        """The device waits, and the host goes on."""
        if self.event is not None:
            import cupy

            for_data(self.backend)
            cupy.cuda.get_current_stream().wait_event(self.event)
            self.event = None

    def Test(self, status: Any) -> bool:
        return self.joined.Test() and (self.event is None or self.event.done)


class GpuRoute:
    def __init__(self, group: ProcessGroup, like: Tensor) -> None:
        from ..backends._cupy import nccl

        identity = _api.frombuffer(bytearray(nccl.nccl.get_unique_id()), dtype=_dtypes.uint8)
        Work("nccl", group, HostRoute(group).broadcast(identity, 0), lambda _: identity).wait()
        Work("nccl", group, group._comm.Ibarrier()).wait()  # connecting would wait for ever for a missing rank
        self.comm, self.device, self.backend = group._comm, like.device, for_data(like._backend)
        self.communicator = nccl.Communicator(group.size(), identity.numpy().tobytes(), group.rank())
        finish_at_exit(self.communicator)

    def _start(self, name: str, source: Tensor, target: Tensor, how: str | None, *root: int) -> Any:
        for_data(self.backend)
        event = self.communicator.start(name, source._export(), target._export(), how, *root)
        return _GpuRequest(self.comm.Ibarrier(), event, self.backend)

    def all_reduce(self, x: Tensor, how: str) -> Any:
        return self._start("allReduce", x, x, how)

    def reduce(self, x: Tensor, how: str, root: int) -> Any:
        return self._start("reduce", x, x, how, root)

    def reduce_scatter(self, whole: Tensor, part: Tensor, how: str) -> Any:
        return self._start("reduceScatter", whole, part, how)

    def broadcast(self, x: Tensor, root: int) -> Any:
        return self._start("broadcast", as_bytes(x), as_bytes(x), None, root)

    def all_gather(self, part: Tensor, whole: Tensor) -> Any:
        return self._start("allGather", as_bytes(part), as_bytes(whole), None)


def route_for(group: ProcessGroup, x: Any, how: str | None = None) -> Any:
    """NCCL, if the group has it, the tensor is on a GPU, and it can combine such values in the way ``how``."""
    if not (getattr(x, "is_cuda", False) and "nccl" in group._backend and is_nccl_available()):
        return HostRoute(group)
    from ..backends._cupy import nccl

    if how is not None and not (how in nccl.REDUCTIONS and widened(x._dtype)._name in nccl.DTYPES):
        return HostRoute(group)
    if x.device not in group._gpu_routes:
        group._gpu_routes[x.device] = GpuRoute(group, x)
    return group._gpu_routes[x.device]

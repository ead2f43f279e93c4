"""NCCL's collectives on dense device arrays. They run on a stream of their own, so they overlap other work."""

from __future__ import annotations

from typing import Any

import cupy
from cupy.cuda import nccl

from .._backend import Array

REDUCTIONS = ("SUM", "PROD", "MIN", "MAX")
DTYPES = ("int8", "uint8", "int32", "uint32", "int64", "uint64", "float32", "float64")


class Communicator:
    """One rank's end, on the current GPU. ``identity`` is one rank's ``nccl.get_unique_id()``."""

    def __init__(self, size: int, identity: bytes, rank: int) -> None:
        self.size = size
        self.nccl, self.stream = nccl.NcclCommunicator(size, identity, rank), cupy.cuda.Stream(non_blocking=True)

    def start(self, name: str, source: Array, target: Array, reduction: str | None, *root: int) -> Any:
        """Queue a collective after the current stream's work, and return the event at its end."""
        whole = {"allGather": source.size * self.size, "reduceScatter": source.size / self.size}.get(name, source.size)
        is_dense = source.flags.c_contiguous and target.flags.c_contiguous
        if not is_dense or (target.size, target.dtype) != (whole, source.dtype):
            given = " and ".join(f"{x.dtype} of shape {x.shape}" for x in (source, target))
            raise RuntimeError(f"{name}: {self.size} ranks cannot use {given}, or they are not contiguous")
        count, dtype = min(source.size, target.size), getattr(nccl, f"NCCL_{source.dtype.name.upper()}")
        how = () if reduction is None else (getattr(nccl, f"NCCL_{reduction}"),)
        self.stream.wait_event(cupy.cuda.get_current_stream().record())
        if count:
            getattr(self.nccl, name)(source.data.ptr, target.data.ptr, count, dtype, *how, *root, self.stream.ptr)
        return self.stream.record()

    def finish(self) -> None:
        """Wait for what is queued, which the other ranks may still need."""
        with cupy.cuda.Device(self.stream.device_id):
            self.stream.synchronize()

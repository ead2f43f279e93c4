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
        self.nccl, self.stream = nccl.NcclCommunicator(size, identity, rank), cupy.cuda.Stream(non_blocking=True)

    def start(self, name: str, source: Array, target: Array, reduction: str | None, *root: int) -> Any:
        """Queue a collective after the current stream's work, and return the event at its end."""
        count, dtype = min(source.size, target.size), getattr(nccl, f"NCCL_{source.dtype.name.upper()}")
        how = () if reduction is None else (getattr(nccl, f"NCCL_{reduction}"),)
        self.stream.wait_event(cupy.cuda.get_current_stream().record())
        if count:
            getattr(self.nccl, name)(source.data.ptr, target.data.ptr, count, dtype, *how, *root, self.stream.ptr)
        return self.stream.record()

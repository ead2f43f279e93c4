"""What tensors offer to programs that overlap GPU work: pinned host memory, and use on several streams."""

from __future__ import annotations

import weakref
from typing import Any

from .._core.tensor import Tensor
from .._dispatch.publishing import method
from ..backends import _cupy
from ._storage import own_flat


@method()
def pin_memory(input: Tensor) -> Tensor:
    """Return this tensor in memory that a GPU can read while the program goes on. With no GPU, return a copy."""
    if input.is_cuda:
        raise RuntimeError(f"pin_memory: only a CPU tensor can be pinned, got one on {input.device}")
    if not _cupy.devices() or input._is_sparse or not input.numel():
        return input.clone()
    if is_pinned(input):
        return input
    _cupy.backend()._for_new_tensors()
    from ..backends._cupy.arrays import pinned

    order = input.dim_order()
    result = own_flat(pinned(input.nbytes), input._dtype).view([input._shape[dim] for dim in order])
    return result.movedim(range(input.ndim), order).data.copy_(input)


@method()
def is_pinned(input: Tensor) -> bool:
    """Return whether this tensor is in pinned memory."""
    if not (input.is_cpu and not input._is_sparse and _cupy.is_loaded()):
        return False
    from ..backends._cupy.arrays import is_pinned

    return is_pinned(input._read())


@method()
def record_stream(input: Tensor, s: Any) -> None:
    """Once this tensor is freed, keep its memory from new ones until the stream ``s`` has done its work so far."""
    if not input.is_cuda:
        raise NotImplementedError(f"record_stream: needs a tensor on a GPU, got one on {input.device}")
    from ..backends._cupy.pool import hold

    values = input._stored_values()
    values._export()
    array = values._ensure_storage().array
    weakref.finalize(array, hold, array.data, s._queue, s.device.index).atexit = False

"""Device memory comes from CuPy's pool. This adds its peaks, PyTorch's error, and memory that streams still use."""

from __future__ import annotations

import collections
from typing import Any

import cupy

from ... import _tables
from ..._device import OutOfMemoryError

POOL = cupy.get_default_memory_pool()
PEAKS: collections.defaultdict[int, list[int]] = collections.defaultdict(lambda: [0, 0])  # used and reserved
_held: dict[Any, Any] = {}  # memory, until an event


def allocate(size: int) -> Any:
    if _held:
        release_finished()
    try:
        memory = POOL.malloc(size)
    except (cupy.cuda.memory.OutOfMemoryError, OverflowError):
        wanted, used, free = map(_tables.size, (size, POOL.used_bytes(), cupy.cuda.runtime.memGetInfo()[0]))
        raise OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {wanted} on GPU {cupy.cuda.runtime.getDevice()}, "
            f"where tensors use {used} and {free} is free."
        ) from None
    peaks = PEAKS[memory.device_id]
    peaks[:] = max(peaks[0], POOL.used_bytes()), max(peaks[1], POOL.total_bytes())
    return memory


def hold(memory: Any, stream: Any, index: int) -> None:
    """Keep memory out of the pool until a stream, of the GPU ``index``, has done what is queued on it now."""
    with cupy.cuda.Device(index):
        _held[stream.record()] = memory


def release_finished() -> None:
    for event in [event for event in list(_held) if event.done]:
        _held.pop(event, None)

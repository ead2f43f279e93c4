"""Questions about GPUs. There is no GPU backend, so these answer as PyTorch does on a machine without one."""

from __future__ import annotations

import contextlib as _contextlib
from typing import Any, NoReturn

from .._device import OutOfMemoryError
from .._device import device as _device
from ..ops import _typed
from ..utils import _lazy

__getattr__ = _lazy.submodules_of(__name__)

(
    BoolTensor, ByteTensor, CharTensor, ShortTensor, IntTensor, LongTensor,
    HalfTensor, BFloat16Tensor, FloatTensor, DoubleTensor,
) = _typed.classes(__name__)  # fmt: skip


def is_available() -> bool:
    """Return whether tensors can be made on a GPU."""
    return False


def device_count() -> int:
    """Return the number of GPUs that can be used."""
    return 0


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Return whether the current GPU computes in bfloat16."""
    return False


is_initialized = is_tf32_supported = is_available


def memory_allocated(device: Any = None) -> int:
    """Return the bytes in use on a GPU."""
    return 0


memory_reserved = max_memory_allocated = max_memory_reserved = memory_cached = max_memory_cached = memory_allocated


def memory_stats(device: Any = None) -> dict[str, int]:
    """Return the GPU allocator's counters."""
    return {}


def get_rng_state_all() -> list[Any]:
    """Return the state of every GPU's default generator."""
    return []


def set_rng_state_all(new_states: Any) -> None:
    """Restore the default generator of every GPU that there is."""


def manual_seed(seed: int) -> None:
    """Seed the GPU's default generator, if there is one."""


def seed() -> None:
    """Seed the GPU's default generator unpredictably, if there is one."""


manual_seed_all, seed_all = manual_seed, seed


def empty_cache() -> None:
    """Release the GPU memory that is cached, if there is any."""


def _refuse(name: str) -> NoReturn:
    raise RuntimeError(f"cuda.{name}: needs a GPU, and tensorlite has no GPU backend. Check cuda.is_available() first.")


def set_device(device: Any) -> None:
    """Choose the current GPU. A negative index changes nothing."""
    if not (isinstance(device, int) and device < 0):
        _device(device)
        _refuse("set_device")


def device(device: Any) -> _contextlib.AbstractContextManager[None]:
    """Choose the current GPU within a ``with`` block. None or a negative index changes nothing."""
    set_device(-1 if device is None else device)
    return _contextlib.nullcontext()


def stream(stream: Stream | None) -> _contextlib.AbstractContextManager[None]:
    """Choose the current stream within a ``with`` block. None changes nothing."""
    return _contextlib.nullcontext() if stream is None else _refuse("stream")


class _NeedsGPU:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _refuse(type(self).__name__)


class Stream(_NeedsGPU):
    """A queue of GPU work. Making one raises RuntimeError."""


class Event(_NeedsGPU):
    """A mark in a stream. Making one raises RuntimeError."""


def _needs_gpu(name: str) -> Any:
    return lambda *args, **kwargs: _refuse(name)


for _name in (
    "init", "current_device", "synchronize", "current_stream", "default_stream", "get_device_name",
    "get_device_capability", "get_device_properties", "mem_get_info", "memory_summary", "reset_peak_memory_stats",
    "reset_max_memory_allocated", "get_rng_state", "set_rng_state", "initial_seed",
):  # fmt: skip
    globals()[_name] = _needs_gpu(_name)

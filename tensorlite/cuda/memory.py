"""How much of a GPU's memory is in use. Before the backend has been loaded, that is none."""

from __future__ import annotations

from typing import Any

from .. import _tables
from ._devices import cupy_on, is_initialized, place_of

__all__ = [
    "empty_cache", "max_memory_allocated", "max_memory_cached", "max_memory_reserved", "mem_get_info",
    "memory_allocated", "memory_cached", "memory_reserved", "memory_stats", "memory_summary",
    "reset_max_memory_allocated", "reset_peak_memory_stats", "set_per_process_memory_fraction",
]  # fmt: skip


def _pool(device: Any) -> Any:
    cupy_on(device)
    from ..backends._cupy import pool

    pool.release_finished()
    return pool


def memory_stats(device: Any = None) -> dict[str, int]:
    """Return the current and peak bytes that tensors use ("allocated") and that are kept for them ("reserved")."""
    if not is_initialized():
        return {}
    pool, stats = _pool(device), dict[str, int]()
    now = pool.POOL.used_bytes(), pool.POOL.total_bytes()
    for kind, current, peak in zip(("allocated", "reserved"), now, pool.PEAKS[place_of(device).index]):
        stats |= {f"{kind}_bytes.all.current": current, f"{kind}_bytes.all.peak": max(peak, current)}
    return stats


def memory_allocated(device: Any = None) -> int:
    """Return the bytes that tensors use."""
    return memory_stats(device).get("allocated_bytes.all.current", 0)


def max_memory_allocated(device: Any = None) -> int:
    """Return the most that ``memory_allocated`` has been."""
    return memory_stats(device).get("allocated_bytes.all.peak", 0)


def memory_reserved(device: Any = None) -> int:
    """Return the bytes that tensors use, plus those that are cached for later ones."""
    return memory_stats(device).get("reserved_bytes.all.current", 0)


def max_memory_reserved(device: Any = None) -> int:
    """Return the most that ``memory_reserved`` has been."""
    return memory_stats(device).get("reserved_bytes.all.peak", 0)


def reset_peak_memory_stats(device: Any = None) -> None:
    """Start the peaks again from the current figures."""
    _pool(device).PEAKS[place_of(device).index] = [memory_allocated(device), memory_reserved(device)]


memory_cached, max_memory_cached, reset_max_memory_allocated = (
    memory_reserved,
    max_memory_reserved,
    reset_peak_memory_stats,
)


def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    """Return ``memory_stats`` as a table. It is short already, so ``abbreviated`` changes nothing."""
    _pool(device)
    rows = [(name, _tables.size(count)) for name, count in memory_stats(device).items()]
    return _tables.table([title := f"Memory on {place_of(device)}", "Size"], rows, [title])


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """Return the free and the total bytes of a GPU, counting other processes too."""
    return cupy_on(device).cuda.runtime.memGetInfo()


def set_per_process_memory_fraction(fraction: float, device: Any = None) -> None:
    """Raise ``OutOfMemoryError`` rather than reserve more than this share of a GPU's memory."""
    if not 0 <= fraction <= 1:
        raise ValueError(f"set_per_process_memory_fraction: needs a fraction from 0 to 1, got {fraction}")
    _pool(device).POOL.set_limit(max(int(fraction * mem_get_info(device)[1]), 1))


def empty_cache() -> None:
    """Give the cached memory back to the driver, so that other programs can use it."""
    for index in list(_pool(None).PEAKS) if is_initialized() else ():
        _pool(index).POOL.free_all_blocks()

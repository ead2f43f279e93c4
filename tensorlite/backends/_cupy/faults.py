"""Errors that only the device can find. It notes the first, and the host raises that when it next reads a value.

Until then, kernels that write a tensor in place at an index, or step an optimizer, do nothing.
"""

from __future__ import annotations

import itertools
from typing import Any

import cupy
import numpy as np

from .._backend import Array, Backend
from .._kernels import Complaint
from .gpu import CUPY
from .layout import like
from .sweeps import Map

_NOTE = """
__device__ void note(Bits* fault, Long complaint, Long value) {
    if (!atomicCAS(fault, 0, Bits(complaint))) fault[1] = value;
}"""
_REQUIRE = Map("require", "*fault", "holds", "Long complaint", "if (!holds) note(fault_at, complaint, 0);", _NOTE)
_CHECK = Map("check_index", "safe counted *fault", "index", "Long complaint, Long low, Long stop, Long ignored", """
    bool counts = !has_counted || index != ignored, inside = low <= index && index < stop;
    if (counts && !inside) note(fault_at, complaint, index);
    safe = counts && inside ? index : 0;
    counted = counts;
""", _NOTE)  # fmt: skip

_records: dict[Any, Array] = {}  # for each device: the number of a complaint or zero, and the value at fault
_numbers: dict[Complaint, int] = {}
_next_number = itertools.count(1).__next__
_unread: set[Any] = set()  # devices that have run checks since their record was read


def record(backend: Backend) -> Array:
    """A 0-d array that is not zero after a fault."""
    if backend.device not in _records:
        blank = cupy.zeros(2, np.uint64)
        cupy.cuda.get_current_stream().synchronize()  # every stream reads it
        _records.setdefault(backend.device, blank)
    return _records[backend.device][0]


def _number(backend: Backend, complaint: Complaint) -> int:
    _unread.add(backend.device)
    return _numbers.get(complaint) or _numbers.setdefault(complaint, _next_number())


def raise_any(backend: Backend) -> None:
    if backend.device not in _unread:
        return
    if backend._one_queue:  # a check on another stream may be still to come
        _unread.discard(backend.device)
    number, value = _records[backend.device].get().view(np.int64).tolist()
    if number:
        _records[backend.device].fill(0)
        ((error, message),) = (complaint for complaint, its in list(_numbers.items()) if its == number)
        raise error(f"An earlier op on {backend.device} failed. {message.format(value)}")


@CUPY.kernel("require")
def _require(backend: Backend, holds: Array, complaint: Complaint) -> None:
    _REQUIRE(record(backend), holds, _number(backend, complaint))


@CUPY.kernel("checked_index")
def _checked_index(
    backend: Backend, index: Array, low: int, stop: int, ignored: int | None, complaint: Complaint
) -> Any:
    if stop <= 0:  # no index is safe
        return NotImplemented
    safe, counted = like(index), None if ignored is None else like(index, np.dtype(bool))
    _CHECK(safe, counted, record(backend), index, _number(backend, complaint), low, stop, ignored or 0)
    return safe, counted

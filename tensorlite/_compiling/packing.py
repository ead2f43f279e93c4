"""Keeping the weights of linear layers packed, as the product's kernel reads them, while they are unchanged."""

from __future__ import annotations

import weakref
from typing import Any

from .._core.modes import ThreadState
from .._core.tensor import Tensor, wrap
from .._dispatch.plans import Launch
from .._dtypes import float32, float64
from ..backends._backend import Array
from ..backends._fusion.lowering import packed_weight

MOST_BYTES = 96 << 20  # of all packed weights together. Those that come later are packed on each call, as ever
_ROWS = range(9, 257)  # Fewer rows read the weight where it lies, and beside more, packing takes no time to speak of.
_SMALLEST = 1 << 15  # elements

SIZES: dict[weakref.ref[Entry], int] = {}  # of those that are packed


class Entry:
    """It lives in the ``derived`` of a weight's storage, which any write or export empties."""

    def __init__(self, array: Array) -> None:
        self.array = array  # so that its id, the entry's key, stays its own
        self.packed: Tensor | None = None


def may_gain(plan: Launch, operands: Any) -> bool:
    if plan.op.name != "linear":
        return False
    x, weight = (each._description for each in operands[:2])
    return weight.dtype in (float32, float64) and weight.numel >= _SMALLEST and x.numel // x.shape[-1] in _ROWS


def packed(state: ThreadState, weight: Tensor) -> Tensor | None:
    """A weight is packed when it is used a second time with no write in between."""
    array = weight._array
    if array is None or weight._view is not None or (state.recording and weight._node is not None):
        return None
    storage = weight._storage or weight._ensure_storage()
    if storage.exported and storage.is_exposed():
        return None
    if storage.derived is None:
        storage.derived = {}
    if (entry := storage.derived.get(id(array))) is None:
        storage.derived[id(array)] = Entry(array)
        return None
    if entry.packed is None and sum(SIZES.values()) + array.nbytes <= MOST_BYTES:
        entry.packed = wrap(packed_weight(array), weight._backend)
        SIZES[weakref.ref(entry, lambda reference: SIZES.pop(reference, None))] = entry.packed.nbytes
    return entry.packed


def forget() -> None:
    for reference in list(SIZES):
        if (entry := reference()) is not None:
            entry.packed = None
    SIZES.clear()

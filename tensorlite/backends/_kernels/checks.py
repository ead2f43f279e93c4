"""Checks of values. A backend that runs ahead of its device may put their errors off until a value is next read."""

from __future__ import annotations

from .._backend import Array, Backend, kernel
from .indexing import index_bounds

Complaint = tuple[type[Exception], str]  # the message may have {} for the value at fault


@kernel
def require(backend: Backend, holds: Array, complaint: Complaint) -> None:
    """Complain unless all of a bool array is true."""
    if not backend.xp.all(holds):
        raise complaint[0](complaint[1])


@kernel
def checked_index(
    backend: Backend, index: Array, low: int, stop: int, ignored: int | None, complaint: Complaint
) -> tuple[Array, Array | None]:
    """Complain of an entry of a non-empty int64 array that is neither in ``range(low, stop)`` nor ``ignored``.

    Returns an index that is safe to use, with ignored entries as zero, and a mask of the others unless that is all.
    """
    (least, most), counted = index_bounds(backend, index), None
    if ignored is not None and least <= ignored <= most:
        index = backend.xp.where(counted := index != ignored, index, 0)
        least, most = index_bounds(backend, index)
    if least < low or most >= stop:
        raise complaint[0](complaint[1].format(most if most >= stop else least))
    return index, counted

"""Tensors whose memory several processes share."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from .. import _dtypes
from .._core.storage import Storage
from .._core.tensor import Tensor
from .._dispatch.publishing import method
from .._dtypes import DType
from .._shapes import Shape
from ..backends import _host
from ..backends._kernels import raw
from ._conversion import user_attributes
from ._storage import own_flat, placed


class _SharedStorage(Storage):
    __slots__ = ("arena",)

    def __init__(self, array: Any, arena: Any) -> None:
        super().__init__(array)
        self.arena, self.aliased, self.exported = arena, True, True


_Moves = dict[Storage, _SharedStorage]  # from each old storage to its shared copy


@method()
def is_shared(input: Tensor) -> bool:
    """Return whether other processes that are given this tensor see the same memory."""
    return isinstance(getattr(input, "_storage", None), _SharedStorage)


@method()
def share_memory_(input: Tensor) -> Tensor:
    """Move this tensor and its views to memory that child processes share, and return it."""
    share_all([input])
    return input


def share_all(tensors: Iterable[Tensor]) -> None:
    """Move tensors to shared memory, together with every other tensor on their storages."""
    moves: _Moves = {}
    try:
        for x in tensors:
            if is_shared(x) or x.is_cuda or not x.numel():
                continue
            x.data_ptr()  # settles the layout, and raises for memory that cannot be addressed
            if x._ensure_storage() not in moves:
                moves[x._ensure_storage()] = _shared_copy(x._ensure_storage())
            _follow(moves, (x, x._base))
            _send_by_reference(type(x))
    finally:  # even if shared memory runs out, no tensor is parted from its views
        _follow_with_other_views(moves)


def _shared_copy(old: Storage) -> _SharedStorage:
    from multiprocessing.heap import Arena  # a mapped file that can be sent to another process

    data = raw.span(old.array)
    arena = Arena(len(data))
    arena.buffer[:] = data.data
    new = _SharedStorage(raw.strided(arena.buffer, *_place_in(data, old.array)), arena)
    new.writes = old.writes
    return new


def _follow(moves: _Moves, candidates: Iterable[Any]) -> None:
    """Point the candidates that are tensors on an old storage at the same place in the new one."""
    for x in candidates:
        old: Any = getattr(x, "_storage", None) if issubclass(type(x), Tensor) else None  # isinstance wakes proxies
        if old in moves:
            x._point_at(raw.strided(moves[old].arena.buffer, *_place_in(raw.span(old.array), x._read())))
            x._storage = moves[old]


def _references(moves: Mapping[Any, Any]) -> int:
    return max((sys.getrefcount(old) for old in moves), default=0)


def _follow_with_other_views(moves: _Moves) -> None:
    """Find the tensors that are still on an old storage.

    A storage does not list its tensors, so that a view costs nothing extra. Its reference count tells whether any is
    left, which is seldom so. Only then is the collector asked for them, starting with its youngest objects.
    """
    unused = _references({object(): None})
    for generation in (0, 1):
        if _references(moves) > unused:
            _follow(moves, gc.get_objects(generation))
    if _references(moves) > unused:
        _follow(moves, gc.get_referrers(*moves))
    if _references(moves) > unused and gc.get_freeze_count():
        gc.collect()  # or the garbage of this moment would be frozen too
        gc.unfreeze()
        try:
            _follow(moves, gc.get_referrers(*moves))
        finally:
            gc.freeze()


def _place_in(data: Any, array: Any) -> tuple[DType, Shape, Shape, int]:
    offset = (_host.address(array) - _host.address(data)) // array.itemsize
    return _host.dtype_of("share_memory_", array), array.shape, _host.strides(array), offset


def _send_by_reference(cls: type[Tensor]) -> None:
    from multiprocessing.reduction import ForkingPickler

    classes: list[type] = [Tensor, cls, *Tensor.__subclasses__()]
    for each in classes:
        ForkingPickler.register(each, _reduce_for_process)


def _reduce_for_process(input: Tensor) -> Any:
    if not is_shared(input):
        return input.__reduce_ex__(2)
    storage: Any = input._storage
    place = _place_in(raw.span(storage.array), input._read())
    return _attach, (type(input), storage.arena, place, input.requires_grad), user_attributes(input) or None


def _attach(cls: type[Tensor], arena: Any, place: tuple[DType, Shape, Shape, int], requires_grad: bool) -> Tensor:
    flat = own_flat(arena.buffer, place[0] if arena.size % place[0].itemsize == 0 else _dtypes.uint8)
    flat._storage = _SharedStorage(flat._read(), arena)
    _send_by_reference(cls)
    return placed(flat, *place)._alias(cls).requires_grad_(requires_grad)

"""Tensors whose memory several processes share."""

from __future__ import annotations

import gc
from typing import Any

from .. import _dtypes
from .._core.storage import Storage
from .._core.tensor import Tensor
from .._dtypes import DType
from .._shapes import Shape
from ..backends import _host
from ..backends._kernels import raw
from ._conversion import user_attributes
from ._export import method
from ._storage import own_flat, placed


class _SharedStorage(Storage):
    __slots__ = ("arena",)

    def __init__(self, array: Any, arena: Any) -> None:
        super().__init__(array)
        self.arena, self.aliased, self.exported = arena, True, True


@method()
def is_shared(input: Tensor) -> bool:
    """Return whether other processes that are given this tensor see the same memory."""
    return isinstance(getattr(input, "_storage", None), _SharedStorage)


@method()
def share_memory_(input: Tensor) -> Tensor:
    """Move this tensor and its views to memory that child processes share, and return it."""
    if is_shared(input) or input.is_cuda or not input.numel():
        return input
    from multiprocessing.heap import Arena  # a mapped file that can be sent to another process

    input.data_ptr()  # settles the layout, and raises for memory that cannot be addressed
    old = input._ensure_storage()
    data = raw.span(old.array)
    arena = Arena(len(data))
    arena.buffer[:] = data.data

    def moved(array: Any) -> Any:
        return raw.strided(arena.buffer, *_place_in(data, array))

    new = _SharedStorage(moved(old.array), arena)
    new.writes = old.writes
    for each in gc.get_referrers(old):  # a storage does not know its tensors, so that making a view stays cheap
        if isinstance(each, Tensor):
            each._point_at(moved(each._read()))
            each._storage = new
    _send_by_reference(type(input))
    return input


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

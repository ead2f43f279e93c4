"""Operations on any objects. They use pickle, so the ranks must trust each other."""

from __future__ import annotations

import pickle
from typing import Any

from .. import _api, _dtypes
from ._collectives import broadcast, gather_objects, pickled, recv, send
from ._world import ProcessGroup, get_global_rank, get_rank, resolve


def _global(op: str, group: Any, rank: int | None, group_rank: int | None) -> int:
    return (rank or 0) if group_rank is None else get_global_rank(resolve(op, group), group_rank)


def _fill(op: str, target: list[Any], values: list[Any]) -> None:
    if len(target) != len(values):
        raise ValueError(f"{op}: the list must have room for {len(values)} objects, but has {len(target)}")
    target[:] = values


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    """Put each rank's ``obj`` into ``object_list``, on all ranks."""
    if isinstance(group := resolve("all_gather_object", group), ProcessGroup):
        _fill("all_gather_object", object_list, gather_objects(obj, group))


def broadcast_object_list(
    object_list: list[Any], src: int | None = None, group: Any = None, device: Any = None, group_src: int | None = None
) -> None:
    """Give every rank the objects of rank ``src``. They go through the host, whatever ``device`` is."""
    if get_rank(group) < 0:
        return
    sends = (src := _global("broadcast_object_list", group, src, group_src)) == get_rank()
    data = pickled(object_list if sends else None)
    broadcast(size := _api.tensor(len(data), device="cpu"), src, group)
    broadcast(data := data if sends else data.new_empty(int(size)), src, group)
    if not sends:
        _fill("broadcast_object_list", object_list, pickle.loads(data.numpy()))


def _send(value: Any, dst: int, group: Any, tag: int) -> None:
    data = pickled(value)
    send(_api.tensor(len(data), device="cpu"), dst, group, tag)
    send(data, dst, group, tag)


def _receive(src: int | None, group: Any, tag: int) -> tuple[Any, int]:
    src = recv(size := _api.tensor(0, device="cpu"), src, group, tag)
    recv(data := size.new_empty(int(size), dtype=_dtypes.uint8), src, group, tag)
    return pickle.loads(data.numpy()), src


_OWN_TAG = 32767  # the largest that every MPI has, and so the least likely to be a program's


def send_object_list(
    object_list: list[Any], dst: int | None = None, group: Any = None, device: Any = None, group_dst: int | None = None
) -> None:
    """Send objects to rank ``dst``. They go through the host, whatever ``device`` is."""
    if get_rank(group) >= 0:
        _send(object_list, _global("send_object_list", group, dst, group_dst), group, 0)


def recv_object_list(
    object_list: list[Any], src: int | None = None, group: Any = None, device: Any = None, group_src: int | None = None
) -> int:
    """Fill ``object_list`` from rank ``src``, or from any, and return the sender's rank.

    They go through the host, whatever ``device`` is.
    """
    if get_rank(group) < 0:
        return -1
    values, sender = _receive(
        src if group_src is None else _global("recv_object_list", group, src, group_src), group, 0
    )
    _fill("recv_object_list", object_list, values)
    return sender


def gather_object(
    obj: Any, object_gather_list: list[Any] | None = None, dst: int | None = None, group: Any = None,
    group_dst: int | None = None,
) -> None:  # fmt: skip
    """Like ``all_gather_object``, on rank ``dst`` alone."""
    if get_rank(group) < 0:
        return
    if (dst := _global("gather_object", group, dst, group_dst)) != get_rank():
        return _send(obj, dst, group, _OWN_TAG)
    values = [
        obj if rank == dst else _receive(rank, group, _OWN_TAG)[0] for rank in resolve("gather_object", group)._ranks
    ]
    _fill("gather_object", [] if object_gather_list is None else object_gather_list, values)


def scatter_object_list(
    scatter_object_output_list: list[Any], scatter_object_input_list: list[Any] | None = None, src: int | None = None,
    group: Any = None, group_src: int | None = None,
) -> None:  # fmt: skip
    """Put the ``i``-th input of rank ``src`` first in the output list of rank ``i``."""
    if get_rank(group) < 0:
        return
    op, values = "scatter_object_list", scatter_object_input_list or []
    if (src := _global(op, group, src, group_src)) != get_rank():
        scatter_object_output_list[0] = _receive(src, group, _OWN_TAG)[0]
        return
    if len(values) != len(ranks := resolve(op, group)._ranks):
        raise ValueError(f"{op}: needs an object for each of {len(ranks)} ranks, got {len(values)}")
    for rank, value in zip(ranks, values):
        if rank == src:
            scatter_object_output_list[0] = value
        else:
            _send(value, rank, group, _OWN_TAG)

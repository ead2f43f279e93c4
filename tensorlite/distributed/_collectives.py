"""Operations on tensors. They work on a tensor's own memory if it is contiguous and in reach, and else on a copy."""

from __future__ import annotations

import enum
import functools
import inspect
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from .. import _api, _dtypes
from .._core import writes
from .._core.modes import inference_mode
from .._core.tensor import Tensor
from ._routes import as_bytes, route_for, widened
from ._world import DistError, ProcessGroup, Work, get_global_rank, get_group_rank, mpi, resolve

Started = tuple[Any, Callable[[Any], Any] | None]  # a request, and what to do at its end, which keeps the buffers alive


class ReduceOp(enum.Enum):
    """How the ranks' values are combined. The values are MPI's and NCCL's names."""

    SUM, PRODUCT, MIN, MAX, BAND, BOR, BXOR, AVG = "SUM", "PROD", "MIN", "MAX", "BAND", "BOR", "BXOR", "AVG"


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]  # PyTorch's members are of this type


def _collective(start: Callable[..., Started]) -> Callable[..., Any]:
    """Give ``start`` its group, turn ``src`` and ``dst`` into ranks within that, and wait unless ``async_op``."""
    signature, op = inspect.signature(start), start.__name__

    @functools.wraps(start)
    def call(*args: Any, **kwargs: Any) -> Work | None:
        within = {name: kwargs.pop(f"group_{name}", None) for name in ("src", "dst") if name in signature.parameters}
        given = signature.bind(*args, **kwargs).arguments
        if not isinstance(group := resolve(op, given.get("group")), ProcessGroup):
            return None
        for name, rank in within.items():
            if rank is not None:
                given[name] = get_global_rank(group, rank)
            if (rank := given.get(name, signature.parameters[name].default)) is not None:
                given[name] = get_group_rank(group, rank)
            elif op != "irecv":
                raise ValueError(f"{op}: needs {name} or group_{name}")
        work = Work(op, group, *start(**given | {"group": group}))
        if given.get("async_op", op in ("isend", "irecv")):
            return work
        work.wait()
        return None

    return call


def _staged(op: str, x: Tensor, written: bool, device: Any = "cpu") -> Tensor:
    if not isinstance(x, Tensor) or x._is_sparse:
        raise TypeError(f"{op}: needs a dense Tensor, got {type(x).__name__}")
    if written:
        with inference_mode(x.is_inference()):
            writes.check_writable(op, x, False)
    return x.data.to(device).contiguous()


def _bytes(x: Tensor) -> Any:
    return as_bytes(x).numpy()


def _deliver(target: Tensor, value: Tensor) -> Tensor:
    with inference_mode(target.is_inference()):
        if value._storage is target._storage and value._storage is not None:
            writes.count_write(target.data)
        else:
            target.data.copy_(value.view(target._shape))
    return target


def _alike(op: str, tensors: Any, like: Tensor, count: int) -> Sequence[Tensor]:
    if not isinstance(tensors, list | tuple) or len(tensors) != count:
        raise ValueError(f"{op}: needs a list of {count} tensors, one for each rank")
    for x in tensors:
        if (x.numel(), x._dtype) != (like.numel(), like._dtype):
            raise ValueError(f"{op}: each tensor must be like {like._describe()}, but one is {x._describe()}")
    return tensors


def _reducible(name: str, x: Tensor, op: ReduceOp, written: bool, group: ProcessGroup) -> tuple[Tensor, str, Any]:
    """The values to combine, how, and by which route."""
    how = op.value.replace("AVG", "SUM")
    route = route_for(group, x, how)
    kinds = {"AVG": "fc", "MIN": "buif", "MAX": "buif"}.get(op.value, "bui" if op.value.startswith("B") else "buifc")
    staged = _staged(name, x, written, route.device)
    if x._dtype._kind not in kinds:
        raise ValueError(f"{name}: {op} cannot be used on {x._dtype}")
    if (dtype := widened(x._dtype)) is not x._dtype:
        staged = staged.to(dtype)
    return staged.view(-1), how, route


def _reduced_into(target: Tensor, total: Tensor, op: ReduceOp, group: Any) -> Callable[[Any], Tensor]:
    return lambda _: _deliver(target, total / group.size() if op is ReduceOp.AVG else total)


@_collective
def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False) -> Started:
    """Replace ``tensor`` with its combination over all ranks. Sparse tensors are summed, and travel as entries."""
    if getattr(tensor, "is_sparse", False) and op is ReduceOp.SUM:
        local = tensor.detach().cpu().coalesce()
        indices, values = zip(*gather_objects((local.indices(), local._values()), group))
        total = _api.sparse_coo_tensor(_api.cat(indices, 1), _api.cat(values), tensor._shape).coalesce()
        return None, lambda _: tensor.data.copy_(total.to(tensor.device))
    total, how, route = _reducible("all_reduce", tensor, op, True, group)
    return route.all_reduce(total, how), _reduced_into(tensor, total, op, group)


@_collective
def reduce(
    tensor: Tensor, dst: int | None = None, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Started:
    """Like ``all_reduce``, with the result on rank ``dst`` alone."""
    total, how, route = _reducible("reduce", tensor, op, receives := dst == group.rank(), group)
    return route.reduce(total, how, dst), _reduced_into(tensor, total, op, group) if receives else lambda _: total


@_collective
def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Started:
    """Combine ``input`` over all ranks, and give each its part of the result."""
    _check_multiple("reduce_scatter", input, output, group)
    whole, how, route = _reducible("reduce_scatter", input, op, False, group)
    whole, part = whole.clone(), _reducible("reduce_scatter", output, op, True, group)[0].to(route.device)
    request, finish = route.reduce_scatter(whole, part, how), _reduced_into(output, part, op, group)
    return request, lambda status: (whole, finish(status))


def reduce_scatter(
    output: Tensor, input_list: list[Tensor], op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """Give rank ``i`` the combination of every rank's ``input_list[i]``."""
    parts = [x.detach().reshape(-1) for x in _alike("reduce_scatter", input_list, output, len(input_list))]
    return reduce_scatter_tensor(output, _api.cat(parts), op, group, async_op)


def _check_multiple(op: str, whole: Tensor, part: Tensor, group: ProcessGroup) -> None:
    if (whole.numel(), whole._dtype) != (group.size() * part.numel(), part._dtype):
        raise ValueError(f"{op}: {whole._describe()} must be {group.size()} times {part._describe()}")


@_collective
def broadcast(tensor: Tensor, src: int | None = None, group: Any = None, async_op: bool = False) -> Started:
    """Give every rank the ``tensor`` of rank ``src``."""
    route = route_for(group, tensor)
    staged = _staged("broadcast", tensor, receives := src != group.rank(), route.device)
    return route.broadcast(staged, src), lambda _: receives and _deliver(tensor, staged)


def _gathered(op: str, outputs: Any, tensor: Tensor, group: Any, device: Any, start: Callable[..., Any]) -> Started:
    part = _staged(op, tensor, False, device)
    outputs = () if outputs is None else _alike(op, outputs, tensor, group.size())
    rows = part.new_empty((len(outputs), part.numel()))
    return start(part, rows), lambda _: (part, list(map(_deliver, outputs, rows)))


@_collective
def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False) -> Started:
    """Put each rank's ``tensor`` into ``tensor_list``, on all ranks."""
    route = route_for(group, tensor)
    return _gathered("all_gather", tensor_list or [], tensor, group, route.device, route.all_gather)


@_collective
def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Started:
    """Like ``all_gather``, into one tensor."""
    _check_multiple("all_gather_into_tensor", output_tensor, input_tensor, group)
    route = route_for(group, input_tensor)
    whole = _staged("all_gather_into_tensor", output_tensor, True, route.device)
    part = _staged("all_gather_into_tensor", input_tensor, False, route.device).clone()
    return route.all_gather(part, whole), lambda _: (part, _deliver(output_tensor, whole))


@_collective
def gather(
    tensor: Tensor, gather_list: list[Tensor] | None = None, dst: int = 0, group: Any = None, async_op: bool = False
) -> Started:
    """Like ``all_gather``, on rank ``dst`` alone."""
    if gather_list and dst != group.rank():
        raise ValueError("gather: only the destination rank may give a gather_list")
    outputs = gather_list or [] if dst == group.rank() else None

    def start(part: Tensor, rows: Tensor) -> Any:
        return group._comm.Igather(_bytes(part), _bytes(rows) if outputs else None, dst)

    return _gathered("gather", outputs, tensor, group, "cpu", start)


@_collective
def scatter(
    tensor: Tensor, scatter_list: list[Tensor] | None = None, src: int = 0, group: Any = None, async_op: bool = False
) -> Started:
    """Give rank ``i`` the ``scatter_list[i]`` of rank ``src``."""
    host, whole = _staged("scatter", tensor, True), None
    if src == group.rank():
        parts = _alike("scatter", scatter_list, tensor, group.size())
        whole = _bytes(_api.cat([_staged("scatter", x, False).view(-1) for x in parts]))
    return group._comm.Iscatter(whole, _bytes(host), src), lambda _: (whole, _deliver(tensor, host))


@_collective
def barrier(group: Any = None, async_op: bool = False, device_ids: Any = None) -> Started:
    """Wait until every rank has come. ``device_ids`` is only a hint."""
    return group._comm.Ibarrier(), None


def monitored_barrier(group: Any = None, timeout: Any = None, wait_all_ranks: bool = False) -> None:
    """A ``barrier`` with a timeout of its own. Its error lists all ranks, whatever ``wait_all_ranks`` says."""
    if work := barrier(group, async_op=True):
        work.wait(timeout)


@_collective
def isend(tensor: Tensor, dst: int | None = None, group: Any = None, tag: int = 0) -> Started:
    """Start sending ``tensor`` to rank ``dst``."""
    host = _staged("send", tensor, False)
    return group._comm.Isend(_bytes(host), dst, tag), lambda _: host


@_collective
def irecv(tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0) -> Started:
    """Start filling ``tensor`` from rank ``src``, or from any."""
    host = _staged("recv", tensor, True)

    def finish(status: Any) -> None:
        if (size := status.Get_count(mpi().BYTE)) != host.nbytes:
            raise DistError(f"recv: got {size} bytes for {tensor._describe()}")
        _deliver(tensor, host)

    return group._comm.Irecv(_bytes(host), mpi().ANY_SOURCE if src is None else src, tag), finish


def send(tensor: Tensor, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None) -> None:
    """Send ``tensor`` to rank ``dst``."""
    if work := isend(tensor, dst, group, tag, group_dst=group_dst):
        work.wait()


def recv(tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None) -> int:
    """Fill ``tensor`` from rank ``src``, or from any, and return the sender's rank."""
    work = irecv(tensor, src, group, tag, group_src=group_src)
    return work._group._ranks[work._status.Get_source()] if work and work.wait() else -1


def pickled(value: Any) -> Tensor:
    return _api.frombuffer(bytearray(pickle.dumps(value, 5)), dtype=_dtypes.uint8)


def gather_objects(value: Any, group: ProcessGroup) -> list[Any]:
    """Every rank's ``value``."""
    data, sizes = pickled(value), _api.zeros(group.size(), dtype=_dtypes.int64, device="cpu")
    all_gather_into_tensor(sizes, sizes.new_tensor([len(data)]), group)
    whole = data.new_empty(int(sizes.sum()))
    request = group._comm.Iallgatherv(data.numpy(), [whole.numpy(), sizes.tolist()])
    Work("all_gather_object", group, request, lambda _: (data, whole)).wait()
    return [pickle.loads(part.numpy()) for part in whole.split(sizes.tolist())]

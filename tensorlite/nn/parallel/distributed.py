"""Training one model in several processes, each on its own data."""

from __future__ import annotations

import contextlib
import functools
import itertools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from ... import _api
from ... import distributed as dist
from ..._core import engine
from ..._core.modes import is_grad_enabled, no_grad
from ..._core.tensor import Tensor
from ...distributed._collectives import gather_objects
from ...distributed._world import resolve
from ..modules.module import Module
from ..modules.sparse import Embedding, EmbeddingBag
from .data_parallel import moved

__all__ = ["DistributedDataParallel"]


def _buckets(tensors: Sequence[Tensor], most_bytes: float) -> list[list[Tensor]]:
    """Runs of tensors of one kind, which travel as one message."""
    buckets: list[list[Tensor]] = []
    filling: dict[Any, tuple[list[Tensor], int]] = {}
    for x in tensors:
        bucket, size = filling.get((x.dtype, x.device), ([], 0))
        if not bucket or size + x.nbytes > most_bytes:
            buckets.append(bucket := [])
            size = 0
        bucket.append(x)
        filling[x.dtype, x.device] = bucket, size + x.nbytes
    return buckets


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return _api.cat([x.detach().reshape(-1) for x in tensors])


def _pieces(flat: Tensor, tensors: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    return ((x, piece.view(x.shape)) for x, piece in zip(tensors, flat.split([x.numel() for x in tensors])))


class _Reducer:
    """Averages gradients. Buckets start in a fixed order, each as soon as it and those before it are full."""

    def __init__(self, module: Module, members: Sequence[Tensor], group: dist.ProcessGroup, most_bytes: float) -> None:
        tables = {id(m.weight) for m in module.modules() if isinstance(m, Embedding | EmbeddingBag) and m.sparse}
        params = [param for param in members if param.requires_grad]
        self.tables = [param for param in params if id(param) in tables]
        self.buckets = _buckets([param for param in reversed(params) if id(param) not in tables], most_bytes)
        self.bucket_of = {id(param): number for number, bucket in enumerate(self.buckets) for param in bucket}
        self.group, self.armed = group, False
        self.missing: list[set[int]] = []
        self.started: list[tuple[Tensor, Any]] = []
        self.stale: set[int] = set()
        dist.all_reduce(params[0].new_zeros(1), group=group)  # connecting blocks, so do it while the ranks are in step
        for param in params:  # the hooks must not keep a wrapper that was dropped at work
            param.register_post_accumulate_grad_hook(functools.partial(_on_gradient, weakref.ref(self)))

    def prepare_for_backward(self, outputs: Any = None) -> None:
        """Have the next ``backward`` average its gradients. Lightning calls this for one that is inside ``forward``."""
        self.armed = True

    def _rebuild_buckets(self) -> bool:
        """Return False, which tells Lightning that the buckets have not changed."""
        return False

    def arrived(self, param: Tensor) -> None:
        if engine.at_end(self.finish):
            self.missing, self.started, self.stale = [set(map(id, bucket)) for bucket in self.buckets], [], set()
        if (number := self.bucket_of.get(id(param))) is None:
            return
        if param.grad._is_sparse:
            raise RuntimeError("DistributedDataParallel: only an Embedding or EmbeddingBag may have a sparse gradient")
        if number < len(self.started):  # a reentrant checkpoint has added to a gradient that has left already
            self.stale.add(number)
        self.missing[number].discard(id(param))
        while len(self.started) < len(self.buckets) and not self.missing[len(self.started)]:
            self.started.append(self.start(len(self.started)))
        all(work.is_completed() for _, work in self.started)  # polling is what moves the data

    def start(self, number: int) -> tuple[Tensor, Any]:
        flat = _flat([_api.zeros_like(param) if param.grad is None else param.grad for param in self.buckets[number]])
        return flat.div_(self.group.size()), dist.all_reduce(flat, group=self.group, async_op=True)

    @no_grad()
    def finish(self) -> None:
        self.started += [self.start(number) for number in range(len(self.started), len(self.buckets))]
        params = [*itertools.chain(*self.buckets), *self.tables]
        # For each parameter, whether any rank has a gradient, and a dense one; for each bucket, whether it is stale.
        kinds = [0 if param.grad is None else 1 if param.grad.is_sparse else 2 for param in params]
        facts = _api.tensor(kinds + [number in self.stale for number in range(len(self.buckets))], device="cpu")
        dist.all_reduce(facts, dist.ReduceOp.MAX, self.group)
        kind_of = dict(zip(map(id, params), facts.tolist()))
        for number, stale in enumerate(facts[len(params) :].tolist()):
            self.started[number][1].wait()
            flat, work = self.start(number) if stale else self.started[number]
            work.wait()
            for param, mean in _pieces(flat, self.buckets[number]):
                if kind_of[id(param)]:
                    param.grad = mean.clone() if param.grad is None else param.grad.copy_(mean)
        for table in (each for each in self.tables if kind_of[id(each)]):
            nothing = _api.sparse_coo_tensor([[]], table.detach()[:0], table.shape)
            grad = (nothing if table.grad is None else table.grad) / self.group.size()
            table.grad = grad.to_dense() if kind_of[id(table)] == 2 else grad
            dist.all_reduce(table.grad, group=self.group)
        self.started, self.armed = [], False


def _on_gradient(reference: weakref.ref[_Reducer], param: Tensor) -> None:
    if (reducer := reference()) is not None and reducer.armed:
        reducer.arrived(param)


class DistributedDataParallel(Module):
    """Copy rank 0's parameters and buffers to all ranks, and average the gradients in each ``backward``.

    Unused parameters are always found, whatever ``find_unused_parameters`` says. ``gradient_as_bucket_view``,
    ``static_graph`` and ``check_reduction`` are only hints. ``output_device`` and ``dim`` would matter only with
    several devices in one process.
    """

    def __init__(
        self, module: Module, device_ids: Sequence[Any] | None = None, output_device: Any = None, dim: int = 0,
        broadcast_buffers: bool = True, init_sync: bool = True, process_group: Any = None,
        bucket_cap_mb: float | None = None, find_unused_parameters: bool = False, check_reduction: bool = False,
        gradient_as_bucket_view: bool = False, static_graph: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        if device_ids is not None and len(device_ids) > 1:
            raise ValueError(f"DistributedDataParallel: each process has one device, but got {device_ids}")
        self.parameters_to_ignore = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        params = self._shared(module.named_parameters())
        if not any(param.requires_grad for param in params.values()):
            raise RuntimeError("DistributedDataParallel: the module has no parameter that requires grad")
        self.module, self.device_ids, self.broadcast_buffers = module, device_ids, broadcast_buffers
        self.process_group = resolve("DistributedDataParallel", process_group)
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        self._bucket_bytes = (25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20
        members = params | (self._shared(module.named_buffers()) if broadcast_buffers else {})
        self._check_ranks_agree(members)
        # On a group of its own, since buckets start at moments that differ between ranks.
        group = self.process_group._twin("DistributedDataParallel")
        self.reducer = _Reducer(module, list(params.values()), group, self._bucket_bytes)
        if init_sync:
            self._copy_from_first(list(members.values()))

    @staticmethod
    def _set_params_and_buffers_to_ignore_for_model(module: Module, params_and_buffers_to_ignore: Any) -> None:
        """Before wrapping, name the members that each rank keeps to itself."""
        module._ddp_params_and_buffers_to_ignore = params_and_buffers_to_ignore

    def _get_ddp_logging_data(self) -> dict[str, Any]:
        """Lightning looks here for advice about ``static_graph``, which would gain nothing."""
        return {}

    def _shared(self, members: Iterator[tuple[str, Tensor]]) -> dict[str, Tensor]:
        return {name: x for name, x in members if name not in self.parameters_to_ignore}

    def _check_ranks_agree(self, members: dict[str, Tensor]) -> None:
        mine = [f"{name}: {x.dtype} {tuple(x.shape)}{', trained' * x.requires_grad}" for name, x in members.items()]
        first, *others = gather_objects(mine, self.process_group)
        for rank, theirs in enumerate(others, 1):
            for a, b in itertools.zip_longest(first, theirs, fillvalue="nothing"):
                if a.rpartition(": ")[2] != b.rpartition(": ")[2]:
                    raise RuntimeError(
                        f"DistributedDataParallel: the models differ. Rank 0 has {a}, and rank {rank} {b}"
                    )

    def _copy_from_first(self, tensors: list[Tensor]) -> None:
        for bucket in _buckets([x._stored_values() for x in tensors], self._bucket_bytes):
            dist.broadcast(flat := _flat(bucket), group=self.process_group, group_src=0)
            for x, value in _pieces(flat, bucket) if self.process_group.rank() else ():
                x.data.copy_(value)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.broadcast_buffers and self.require_forward_param_sync:
            self._copy_from_first(list(self._shared(self.module.named_buffers()).values()))
        if self.device_ids:
            inputs, kwargs = moved((inputs, kwargs), next(self.module.parameters()).device)
        output = self.module(*inputs, **kwargs)
        self.require_forward_param_sync = is_grad_enabled() and self.require_backward_grad_sync
        if self.require_forward_param_sync:
            self.reducer.prepare_for_backward()
        return output

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Let gradients add up on each rank. The first ``backward`` after the block averages them all."""
        outer, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = outer

"""Writing into tensors. Every in-place op and item assignment ends here.

A write through a view is recorded on the base, and the nodes of all its views are rebuilt when next used::

    base' = Write(base, value)       grad(value) = steps(grad)
    view' = steps(base')             grad(base)  = grad, with steps(grad) zeroed
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import _dtypes, _shapes
from ..backends import _host, _kernels
from ..backends._backend import Array, Backend
from ..backends._selection import for_data
from .graph import CLOCK, LAST_WRITE, Edges, Leaf, Node, check_savable
from .modes import INFERENCE_COUNTER, LOCAL
from .storage import replay
from .tensor import Tensor, wrap
from .watching import SPARSE_ROUTER

Index = tuple[Tensor, ...]  # validated int64 tensors for the leading dimensions
SPARSE_COPY = "of a sparse tensor"  # marks what would be a view, if its source were dense


class WriteNode(Node):
    __slots__ = ("op", "steps", "order", "indexed", "accumulate")
    returns_new_tensors = True

    def __init__(self, op: str, target: Tensor, value: Tensor, index: Index | None, accumulate: bool) -> None:
        base = target if target._view is None else target._view.base
        super().__init__((base._node, value._current_node()), base._shape, base._dtype, for_data(base._backend))
        self.op, self.indexed, self.accumulate = op, index is not None, accumulate
        self.steps = None if target._view is None else target._view.steps
        self.order = base._dense_order()  # the steps are views only of memory that is laid out like the base's
        self.saved = index or ()
        check_savable(*self.saved)

    def backward(self, grad: Tensor, edges: Edges) -> Sequence[Any]:
        if self.saved is None:
            raise self.freed()
        self.check_unchanged(*self.saved)
        index = self.saved or ...
        value_grad = None if edges[1] is None else replay(self.steps, grad)[index]
        if edges[0] is not None and not self.accumulate:
            grad = grad._copy_in_order(self.order)
            replay(self.steps, grad)[index] = 0
        return grad, value_grad

    def release(self) -> None:
        if self.indexed:
            self.saved = None

    def name(self) -> str:
        return "CopyBackwards" if self.steps is None and not self.indexed else "CopySlices"


def check_writable(op: str, target: Tensor, recording: bool) -> None:
    if target._counter is INFERENCE_COUNTER and not LOCAL.state.inference:
        raise RuntimeError(f"{op}: an inference tensor cannot be changed in place outside inference_mode; clone it")
    if target._view is not None and target._view.untracked is SPARSE_COPY:
        raise RuntimeError(f"{op}: a slice or view of a sparse tensor is a copy, so a write would be lost; clone() it")
    if type(target._array) is _host.ARRAY_TYPE and not target._array.flags.writeable and not _repeats_elements(target):
        raise RuntimeError(f"{op}: the tensor shares a read-only NumPy array; clone() it first")
    if target._plain is None and _repeats_elements(target):
        raise RuntimeError(
            f"{op}: more than one element of the written-to tensor refers to a single memory location; clone() it first"
        )
    if recording:
        view = target._view
        if type((target if view is None else view.base)._node) is Leaf:
            what = "a leaf tensor" if view is None else "a view of a leaf tensor"
            raise RuntimeError(
                f"{op}: {what} that requires grad is being used in an in-place operation. Use no_grad()."
            )
        if view is not None and view.untracked:
            raise RuntimeError(f"{op}: a view {view.untracked} cannot be changed in place while recording; clone() it")
        target._check_base_unchanged(op)


def _repeats_elements(x: Tensor) -> bool:
    return 0 not in x._shape and any(size > 1 and not stride for size, stride in zip(x._shape, x._strides()))


def _check_no_overlap(op: str, target: Tensor, source: Tensor) -> None:
    """Refuse dense blocks that overlap in part, as PyTorch does. Other overlaps read the values from before."""
    if source._storage is None or source._storage is not target._storage or source is target:
        return
    blocks = [(x._shape, *x._geometry()) for x in (target, source)]
    if all(min(strides, default=0) >= 0 and _shapes.is_dense(shape, strides, _shapes.memory_order(strides))
           for shape, strides, _ in blocks):  # fmt: skip
        (start, stop), (other_start, other_stop) = ((at, at + math.prod(shape)) for shape, _, at in blocks)
        same = (start, stop, blocks[0][1]) == (other_start, other_stop, blocks[1][1])
        if max(start, other_start) < min(stop, other_stop) and not same and source._dtype is target._dtype:
            raise RuntimeError(
                f"{op}: some elements of the input and the written-to tensor refer to a single memory location; "
                "clone() the input first"
            )


def _is_recorded(target: Tensor, sources: Sequence[Any]) -> bool:
    base = target if target._view is None else target._view.base
    return LOCAL.state.recording and (
        base._node is not None or any(isinstance(source, Tensor) and source.requires_grad for source in sources)
    )


def write(op: str, target: Tensor, value: Tensor, index: Index | None = None, accumulate: bool = False) -> Tensor:
    """Put or add ``value``, which must broadcast, into ``target`` or ``target[index]``. Returns ``target``."""
    for source in (value, *(index or ())):
        if source._backend.device is not target._backend.device:
            raise RuntimeError(f"{op}: expected all tensors on one device, but got {target.device} and {source.device}")
    if target._handle_op is not None:
        return SPARSE_ROUTER[0].write(op, target, value, index)
    value = value if value._handle_op is None else value.to_dense()
    recording = target._dtype._differentiable and _is_recorded(target, (value,))
    check_writable(op, target, recording)
    if index is None:
        _check_no_overlap(op, target, value)
    node = WriteNode(op, target, value, index, accumulate) if recording else None
    arrays = None if index is None else tuple(part._read() for part in index)
    _host.QUIET.copy().run(_store, for_data(target._backend), target, value._read(), arrays, accumulate)
    count_write(target)
    if node is not None:
        (target if target._view is None else target._view.base)._set_node(node)
    return target


def count_write(target: Tensor) -> None:
    counter = target._ensure_counter()
    counter[0] += 1
    LAST_WRITE[:] = itertools.islice(CLOCK, 1)  # in one step, so that no thread can store an earlier time afterwards
    counter[1] = LAST_WRITE[0]
    if target._storage is not None:
        target._storage.writes += 1


def _store(backend: Backend, target: Tensor, values: Array, index: tuple[Array, ...] | None, accumulate: bool) -> None:
    values = _kernels.cast(backend, values, target._dtype)
    if index is not None:
        values = _kernels.scatter(backend, target._read(), index, values, accumulate)
    if backend._strided:
        if values is not target._read():
            _kernels.assign(backend, target._read(), (...,), values)
        return
    storage, values = target._ensure_storage(), backend.xp.broadcast_to(values, target._shape)
    if target._path is None:
        storage.array = _kernels.copy(backend, values)
    else:
        storage.array = _kernels.replace_strided(backend, storage.array, *target._geometry(), values)


def update(op: str, compute: Callable[..., Tensor], target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The in-place form of an op: ``target[...] = compute(target, *args, **kwargs)``."""
    if SPARSE_ROUTER and SPARSE_ROUTER[0].update(op, compute, target, args, kwargs):
        return target
    sources = (*args, *kwargs.values())
    recording = _is_recorded(target, sources)
    check_writable(op, target, recording)
    alone = target._owns_memory() and target._backend._one_queue
    if not alone:
        for source in sources:
            if isinstance(source, Tensor):
                _check_no_overlap(op, target, source)
    before = target
    if recording:  # the gradient may need the values that are about to be overwritten
        before = _stand_in(target) if alone else target.clone()
        args = tuple(before if arg is target else arg for arg in args)
    result = compute(before, *args, **kwargs)
    if result is before:
        return target
    result = result if result._handle_op is None else result.to_dense()
    if result._shape != target._shape:
        raise RuntimeError(f"{op}: the result has shape {result._shape}, which must match the output's {target._shape}")
    check_castable(op, result, target)
    if result._view is not None or result._dtype is not target._dtype:
        result = result.to(target._dtype, copy=True)
    node = result._node
    if alone:  # nothing else can see the old memory, so taking the new one saves a copy
        order = target._dense_order()
        target._take_memory(result if result._plain and not order else wrap(result._read(), result._backend, order))
        count_write(target)
        if recording:
            target._set_node(node)
    else:
        write(op, target, result)
    if node is not None:
        node.follow_result(target)
    return target


def _stand_in(target: Tensor) -> Tensor:
    """A tensor that keeps the memory and the history of ``target`` when that moves on."""
    before = wrap(target._read(), target._backend, target._dense_order())
    before._node = target._node
    return before


def check_castable(op: str, result: Tensor, target: Tensor) -> None:
    if not _dtypes.can_cast(result._dtype, target._dtype):
        raise RuntimeError(f"{op}: the result type {result._dtype} can't be cast to the output type {target._dtype}")
    if result.device is not target.device:
        raise RuntimeError(f"{op}: the result is on {result.device}, but the output is on {target.device}")


def record_overwrite(op: str, target: Tensor, node: Node) -> None:
    """Record that ``target``, already written, now holds the output of ``node``."""
    check_writable(op, target, True)
    if target._view is None:
        target._set_node(node)
    else:
        value = target._alias()
        value._node = node
        target._view.base._set_node(WriteNode(op, target, value, None, False))

"""Writing into tensors. Every in-place op and item assignment ends here.

A write through a view is recorded on the base, and the nodes of all its views are rebuilt when next used::

    base' = Write(base, value)       grad(value) = steps(grad)
    view' = steps(base')             grad(base)  = grad, with steps(grad) zeroed
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import _dtypes, _shapes
from ..backends import _host, _kernels
from ..backends._backend import Array, Backend
from ..backends._selection import for_data
from .description import Description, describe
from .graph import Edges, Leaf, Node
from .interception import is_transformed
from .modes import INFERENCE_COUNTER, LOCAL, no_grad
from .registry import Effect, quietly
from .saved import SavedTuple
from .storage import DEFERRED, MOVING, finish_readers, replay
from .tensor import Tensor, holding, new_tensor

Index = tuple[Tensor, ...]  # validated int64 tensors for the leading dimensions, or none for the whole tensor
Folding = bool | str  # whether to add. A write that no tape or mode sees may instead name a function, as "maximum"
SPARSE_COPY = "of a sparse tensor"  # marks what would be a view, if its source were dense


class WriteNode(Node):
    __slots__ = ("steps", "is_indexed", "accumulate")
    returns_new_tensors = True

    def __init__(self, target: Tensor, value: Tensor, index: Index, accumulate: bool) -> None:
        base = base_of(target)
        written = describe(base._shape, base._dtype, for_data(base._backend), base._strides())
        self._begin((base._node, value._current_node()), written)
        self.is_indexed, self.accumulate = bool(index), accumulate
        self.steps = None if target._view is None else target._view.steps
        self.saved = [SavedTuple(index, "CopySlices")] if index else ()

    def backward(self, grad: Tensor, edges: Edges) -> Sequence[Any]:
        if self.saved is None:
            raise self.freed()
        index = self.saved[0].unpack(self) if self.is_indexed else ...
        value_grad = None if edges[1] is None else replay(self.steps, self._laid_out(grad))[index]
        if edges[0] is not None and not self.accumulate:
            grad = grad._copy_in_order(self.description.dense_order)
            replay(self.steps, grad)[index] = 0
        return grad, value_grad

    def _laid_out(self, grad: Tensor) -> Tensor:
        """The steps are views only of memory that is laid out like the base's."""
        is_alike = self.steps is None or grad._strides() == self.description.strides
        return grad if is_alike else grad._copy_in_order(self.description.dense_order)

    def name(self) -> str:
        return "CopyBackwards" if self.steps is None and not self.is_indexed else "CopySlices"


def base_of(x: Tensor) -> Tensor:
    return x if x._view is None else x._view.base


def check_writable(op: str, target: Tensor, recording: bool) -> None:
    if target._counter is INFERENCE_COUNTER and not LOCAL.state.inference:
        raise RuntimeError(f"{op}: an inference tensor cannot be changed in place outside inference_mode; clone it")
    if target._view is not None and target._view.untracked is SPARSE_COPY:
        raise RuntimeError(f"{op}: a slice or view of a sparse tensor is a copy, so a write would be lost; clone() it")
    repeats_elements = target._description.repeats_elements
    if type(target._array) is _host.ARRAY_TYPE and not target._array.flags.writeable and not repeats_elements:
        raise RuntimeError(f"{op}: the tensor shares a read-only NumPy array; clone() it first")
    if repeats_elements:
        raise RuntimeError(
            f"{op}: more than one element of the written-to tensor refers to a single memory location; clone() it first"
        )
    if recording:
        view = target._view
        if type(base_of(target)._node) is Leaf:
            what = "a leaf tensor" if view is None else "a view of a leaf tensor"
            raise RuntimeError(
                f"{op}: {what} that requires grad is being used in an in-place operation. Use no_grad()."
            )
        if view is not None and view.untracked:
            raise RuntimeError(f"{op}: a view {view.untracked} cannot be changed in place while recording; clone() it")
        target._check_base_unchanged(op)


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
    if not LOCAL.state.recording:
        return False
    for source in sources:
        if isinstance(source, Tensor) and (source._node or source._view) and source.requires_grad:
            return True
    return base_of(target)._node is not None


def is_unobserved(target: Tensor, *sources: Any) -> bool:
    """Whether nothing but the memory would know of a write: no tape, mode or format."""
    if LOCAL.state.modes or is_transformed() or _is_recorded(target, sources):
        return False
    return all(x._description.format is None for x in (target, *sources) if isinstance(x, Tensor))


def write(op: str, target: Tensor, value: Tensor, index: Index | None = None, accumulate: Folding = False) -> Tensor:
    """Put or add ``value``, which must broadcast, into ``target`` or ``target[index]``. Returns ``target``."""
    for source in (value, *(index or ())):
        # An index may stay on the CPU for a meta tensor, since nothing will read it.
        if source._backend.device is not target._backend.device and (source is value or target._backend._has_values):
            raise RuntimeError(f"{op}: expected all tensors on one device, but got {target.device} and {source.device}")
    (PUT if index else COPY)(target, value, op=op, index=index or (), accumulate=accumulate)
    return target


def write_with(
    store: Callable[[], Any], target: Tensor, value: Tensor, op: str, index: Index, accumulate: Folding
) -> None:
    """Check a write, have ``store()`` change the memory, and then count and record it."""
    recording = target._dtype._differentiable and _is_recorded(target, (value,))
    check_writable(op, target, recording)
    node = WriteNode(target, value, index, bool(accumulate)) if recording else None
    store()
    count_write(target)
    if node is not None:
        base_of(target)._set_node(node)


def _write(target: Tensor, value: Tensor, *, op: str, index: Index, accumulate: Folding) -> None:
    def store() -> None:
        if not index:
            _check_no_overlap(op, target, value)
        if not target._backend._has_values:
            return
        before_write(target)
        arguments = for_data(target._backend), target, value._read(), tuple([x._read() for x in index]), accumulate
        if target._array is not None:
            return quietly(_store, *arguments)
        with MOVING:  # or the values could be copied out of their private layout before the write is in them
            quietly(_store, *arguments)

    write_with(store, target, value, op, index, accumulate)


COPY, PUT = Effect(_write, "copy_"), Effect(_write, "index_put_", tensors=("index",))


def before_write(target: Tensor) -> None:
    """Run the ops that have been put off, if they make or read the memory that is about to change."""
    if DEFERRED:
        finish_readers(target._read())
    if target._storage is not None and target._storage.derived:  # here too, since Ctrl-C may prevent the count
        target._storage.derived.clear()


def count_write(target: Tensor) -> None:
    (target._counter or target._ensure_counter()).count += 1
    if (storage := target._storage) is not None:
        storage.writes += 1
        if storage.derived:
            storage.derived.clear()


def _store(backend: Backend, target: Tensor, values: Array, index: tuple[Array, ...], accumulate: Folding) -> None:
    values = _kernels.cast(backend, values, target._dtype)
    if isinstance(accumulate, str):
        values = _kernels.fold_into(backend, target._read(), index, values, accumulate)
    elif index:
        values = _kernels.scatter(backend, target._read(), index, values, accumulate)
    if backend._strided:
        if values is not target._read():
            _kernels.assign(backend, target._read(), (...,), values)
        return
    storage, values = target._ensure_storage(), backend.xp.broadcast_to(values, target._shape)
    if target._notes.path is None:
        storage.array = _kernels.copy(backend, values)
    else:
        storage.array = _kernels.replace_strided(backend, storage.array, *target._geometry(), values)


@Effect.define("set_")
def _MOVE_IN(target: Tensor, value: Tensor) -> bool:
    """Give ``target`` the memory of a spare ``value``, which saves a copy, unless others can see its own."""
    if value._notes.path is not None:
        value._settle()
    if value._description is not target._description:
        value = _same_memory(value, target._description)
    with MOVING:
        if not target._owns_memory():  # another thread has just taken a view
            return False
        target._array, target._storage = value._array, value._storage
    count_write(target)
    return True


def update(op: str, compute: Callable[..., Tensor], target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The in-place form of an op: ``target[...] = compute(target, *args, **kwargs)``."""
    sources = (*args, *kwargs.values()) if kwargs else args
    for x in (target, *sources):
        if isinstance(x, Tensor) and x._is_sparse and x._description.format.update(op, compute, target, args, kwargs):
            return target
    recording = _is_recorded(target, sources)
    check_writable(op, target, recording)
    backend = target._backend
    can_move = backend._strided or not backend._has_values
    may_move = target._owns_memory() and can_move and backend._one_queue and not is_transformed()
    if not may_move:
        for source in sources:
            if isinstance(source, Tensor):
                _check_no_overlap(op, target, source)
    before = target
    if recording:  # the gradient may need the values that are about to be overwritten
        before = _stand_in(target) if may_move else target.clone()
        args = tuple([before if arg is target else arg for arg in args])
    result = compute(before, *args, **kwargs)
    if result is before:
        return target
    if result._description is not target._description or result._view is not None:
        result = _fitted(op, result, target)
    node = result._node
    if may_move and _MOVE_IN(target, result):
        if recording:
            target._set_node(node)
    elif may_move and recording:  # the stand-in shares the memory that would now be overwritten, so start again
        return update(op, compute, target, *[target if arg is before else arg for arg in args], **kwargs)
    else:
        write(op, target, result)
    if node is not None:
        node.follow_result(target)
    return target


def _fitted(op: str, result: Tensor, target: Tensor) -> Tensor:
    """The result of an in-place op as a dense tensor of the target's dtype, in memory of its own."""
    result = result.to_dense() if result._is_sparse else result
    if result._shape != target._shape:
        raise RuntimeError(f"{op}: the result has shape {result._shape}, which must match the output's {target._shape}")
    check_castable(op, result, target)
    needs_copy = result._view is not None or result._dtype is not target._dtype
    return result.to(target._dtype, copy=True) if needs_copy else result


def _same_memory(x: Tensor, description: Description) -> Tensor:
    return holding(x._read(), description) if x._backend._has_values else new_tensor(description, None, x._storage)


def _stand_in(target: Tensor) -> Tensor:
    """A tensor that keeps the memory and the history of ``target`` when that moves on."""
    array = target._array
    if target._is_pending():  # it has no memory yet, and the copy will be fused away
        with no_grad():
            before = target.clone()
        before._describe_as(target._description)
    else:
        before = _same_memory(target, target._description) if array is None else new_tensor(target._description, array)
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
        target._view.base._set_node(WriteNode(target, value, (), False))

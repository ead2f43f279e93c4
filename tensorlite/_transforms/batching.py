"""The mode behind ``vmap``, which runs each primitive once for all the samples."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .. import _api, _shapes
from .._core import writes
from .._core.frames import user_stacklevel
from .._core.graph import Edges, Node
from .._core.interception import Mode, Operands, Options, pushed
from .._core.modes import LOCAL, no_grad
from .._core.registry import Effect
from .._core.storage import replay
from .._core.tensor import Tensor
from .._dispatch import Creation, ViewPrimitive
from .._dispatch.families import convert_tensors, stacked_index
from ..backends._twister import Twister
from .batched import BatchedTensor, NotBatchable, layers, new_batched
from .batched_function import call_on_samples


class _Sample(Node):
    """Where a backward pass inside ``vmap`` ends, for an argument that requires grad outside it."""

    __slots__ = ()

    def backward(self, grad: Any, edges: Edges) -> Sequence[Any]:
        return ()


class Batch(Mode):
    """One call of ``vmap``, on ``size`` samples."""

    transforms = True

    def __init__(self, size: int, randomness: str) -> None:
        self.size, self.randomness = size, randomness
        self.obstacle: str | None = None  # why the function cannot be batched, once that is known
        self._made: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()  # unbatched results
        self._arguments: list[Tensor] = []
        # x[i] for a 0-d index is a view for one sample, but a copy for all, so a write to it would be lost.
        self._copied_views: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._overwritten: list[tuple[Tensor, Tensor, Node | None]] | None = []  # None after a write that has no undo

    # What batching rules use

    def has(self, x: Any) -> bool:
        return type(x) is BatchedTensor and x._notes.batch is self

    def stacked(self, x: Any) -> Any:
        if self.has(x):
            return x._notes.stacked
        return x if x is None else x.expand(self.size, *x._shape)

    def aligned(self, x: Any, ndim: int) -> Any:
        if not self.has(x):
            return x
        stacked, missing = x._notes.stacked, ndim - len(x._shape)
        return stacked.view(self.size, *[1] * missing, *x._shape) if missing > 0 else stacked

    def batched(self, stacked: Tensor) -> Tensor:
        return new_batched(self, stacked)

    def composed(self, function: Callable[[], Any]) -> Any:
        with pushed(self):
            return _Finished(function())

    def argument(self, stacked: Tensor) -> Tensor:
        """A batched tensor for one that comes from outside."""
        x = new_batched(self, stacked)
        self._arguments.append(layers(stacked)[-1])
        if stacked.requires_grad:
            x._node = _Sample((), x._shape, x._dtype, x._backend)
        return x

    # The mode

    def primitive(self, op: Any, operands: Operands, options: Options) -> Any:
        is_batched = False
        for x in op.inputs(operands, options):
            if isinstance(x, Tensor) and x._is_sparse:  # its op comes down to ops on its values, which we then see
                with pushed(self):
                    return x._description.format.primitive(op, operands, options)
            is_batched = is_batched or self.has(x)
        if op is writes.COPY or op is writes.PUT:
            return self._write(op, operands[0], operands[1], is_batched, options)
        if op.draws and self.randomness == "error":
            raise RuntimeError("vmap: the function draws random numbers. Pass randomness='same' or 'different'.")
        if op.draws and self.randomness == "different":
            if isinstance(op, Creation):
                return self.batched(op(*operands, **options | {"shape": (self.size, *options["shape"])}))
            is_batched = True
        return self._on_samples(op, operands, options) if is_batched else self._on_one(op, operands, options)

    def function(self, function: Any, args: Operands, kwargs: Options) -> Any:
        return call_on_samples(self, function, args, kwargs)

    def before_accumulating(self) -> None:
        self.give_up("calls backward()")

    def _on_one(self, op: Any, operands: Operands, options: Options) -> Any:
        result = op(*operands, **options)
        if isinstance(result, Tensor):
            self._made[id(result)] = result
        elif isinstance(op, Effect) and op.name.endswith("_"):
            self._overwritten = None
        return result

    def _on_samples(self, op: Any, operands: Operands, options: Options) -> Any:
        returned = NotImplemented if op.batching_rule is None else op.batching_rule(op, self, *operands, **options)
        if type(returned) is _Finished:
            return returned.result
        if isinstance(op, ViewPrimitive):
            return op.follow(LOCAL.state, self.batched(returned), operands[0], options)
        if isinstance(op, Effect):
            if returned is NotImplemented:
                self.give_up("needs the values of a mapped tensor, as item() and `if` do")
            is_index = type(returned) is tuple
            return tuple(x if x is None else self.batched(x) for x in returned) if is_index else returned
        if returned is NotImplemented:
            returned = self._one_by_one(op, operands, options)
        results: list[Any] = [
            x if x is None else self.batched(_owned(x)) for x in (returned if op.extras else (returned,))
        ]
        if op.name == "index" and not any(part._shape for part in options["index"]):
            self._copied_views[id(results[0])] = results[0]
        return op.finish(LOCAL.state, results, operands, options)

    def _one_by_one(self, op: Any, operands: Operands, options: Options) -> Any:
        if not self.size:
            self.give_up(f"calls {op.name}, which has no batching rule, and there is no sample to run it on")
        start = options["key"].position() if op.draws and isinstance(options["key"], Twister) else None

        def sample(at: int) -> Any:
            def pick(x: Any) -> Any:
                return self.stacked(x)[at] if self.has(x) else x

            if start is not None:  # a key repeats its draws by itself, but a twister must be put back
                options["key"].move_to(start)
            returned = op(*map(pick, operands), **convert_tensors(op, options, pick))
            return returned if op.extras else (returned,)

        columns = list(zip(*map(sample, range(self.size))))
        if len({x._shape for x in columns[0]}) > 1:
            self.give_up(f"calls {op.name}, whose result has another shape for each sample")
        if not op.draws:  # samples that share their draws are the same call made again
            message = f"vmap: {op.name} has no batching rule for these operands, so it runs once for each sample"
            warnings.warn(message, stacklevel=user_stacklevel())
        results = tuple(None if column[0] is None else _api.stack(column) for column in columns)
        return results if op.extras else results[0]

    # Writes

    def _write(self, op: Effect, target: Tensor, value: Tensor, is_batched: bool, options: Options) -> None:
        if id(writes.base_of(target)) in self._copied_views:
            self.give_up("writes into a view that it picks with a mapped index")
        if is_batched and not self.has(target):
            self._make_batched(target)
        self._keep_for_undo(target)
        if not is_batched:
            return op(target, value, **options)
        index = options["index"]
        ndim = len(_shapes.broadcast("index", *[part._shape for part in index])) + len(target._shape) - len(index)

        def store() -> None:
            places = stacked_index(self, index, own_sample=True) if index else ()
            op(self.stacked(target), self.aligned(value, ndim), **options | {"index": places})

        writes.write_with(store, target, value, **options)

    def _make_batched(self, target: Tensor) -> None:
        """Give each sample its own copy of a tensor that the function has made, and of that tensor's views."""
        base = writes.base_of(target)
        views = [x for x in self._made.values() if x._view is not None and x._view.base is base]
        is_known = type(base) is BatchedTensor or base._owns_memory() or bool(views)
        if self._made.get(id(base)) is not base or not is_known:
            self.give_up("writes values that differ between the samples into a tensor that they share")
        order = base._dense_order()
        stacked = self.stacked(base)._copy_in_order(order and (0, *[dim + 1 for dim in order]))
        with pushed(self):
            replayed = [replay(x._view.steps, self.batched(stacked)) for x in views if x._view]
        for x, its_stack in zip((base, *views), (stacked, *map(self.stacked, replayed))):
            del self._made[id(x)]
            x.__class__ = BatchedTensor
            x._hold(self, its_stack)  # type: ignore[attr-defined]

    def _keep_for_undo(self, target: Tensor) -> None:
        if self.has(target):
            whole = layers(target)[-1]
            is_outside = any(x is whole or x._storage is whole._storage is not None for x in self._arguments)
            target = self.stacked(target)
        else:
            is_outside = self._made.get(id(writes.base_of(target))) is None
        if is_outside and self._overwritten is not None:
            self._overwritten.append((target, target.detach().clone(), writes.base_of(target)._node))

    def give_up(self, obstacle: str) -> NoReturn:
        self.obstacle = self.obstacle or obstacle  # noted too, in case the function swallows the exception
        raise NotBatchable(f"vmap: the function {obstacle}")

    def undo_writes(self) -> bool:
        """Put back what the function has written into tensors from outside, and return whether that could be done."""
        with no_grad():
            for target, values, node in reversed(self._overwritten or ()):
                target.detach().copy_(values)
                writes.base_of(target)._set_node(node)
        return self._overwritten is not None


class _Finished:
    """What a rule has computed from batched tensors, which is batched and recorded already."""

    def __init__(self, result: Any) -> None:
        self.result = result


def _owned(stacked: Tensor) -> Tensor:
    """A new result as a tensor that is no view, in which each sample is one block of memory, as it would be alone."""
    order = stacked._dense_order()
    if stacked._description.repeats_elements or not (stacked._is_row_major() or (order and order[0] == 0)):
        return stacked._copy_in_order(None)
    stacked._view = None
    return stacked

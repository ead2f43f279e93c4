"""The primitives whose result shares the memory of their one operand."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .._core.description import Description, describe
from .._core.interception import Operands, Options
from .._core.modes import ThreadState
from .._core.storage import NO_NOTES, View
from .._core.tensor import Tensor
from .._dtypes import DType
from .._shapes import Shape
from ..backends._selection import for_data
from .plans import Plan
from .primitives import Primitive

_new = object.__new__


class Geometry(NamedTuple):
    """What the result rule of a view says."""

    shape: Shape
    strides: Shape
    dtype: DType | None = None


class ViewPrimitive(Primitive):
    """An op that gives another view of the same memory.

    Args:
        skips: ``skips(description, **options)`` is how many bytes into its operand the view starts, if not none.
        on_strided: A rule that may give a quicker function from an array with strides to its view.
    """

    def __init__(
        self,
        forward: Callable[..., Any],
        name: str,
        skips: Callable[..., int] | None = None,
        on_strided: Callable[..., Any] | None = None,
        **traits: Any,
    ) -> None:
        super().__init__(forward, name, widens="", **traits)
        self.skips, self.on_strided = skips, on_strided

    def _launch(self, operands: Operands, options: Options, tensors: list[Description]) -> Plan:
        (source,), (shape, strides, dtype) = tensors, self.apply_rule(self.result_rule, operands, options)
        backend = for_data(source.backend) if source.backend._strided else source.backend
        take = self.on_strided and self.apply_rule(self.on_strided, operands, options)
        return ViewPlan(self, describe(shape, dtype or source.dtype, backend, strides), take)

    def follow(self, state: ThreadState, result: Tensor, x: Tensor, options: Options) -> Tensor:
        """Tell autograd that ``result`` is this view of ``x``."""
        result._view = view = _new(View)  # which is quicker than its constructor, and views are made by the million
        parent = x._view
        if parent is None:
            view.base, view.steps, view.epoch, view.untracked = x, (None, self, options), x._notes.epoch, None
        else:
            view.base, view.epoch, view.untracked = parent.base, parent.epoch, parent.untracked
            view.steps = parent.steps and (parent.steps, self, options)
        result._counter = counter = x._counter or x._ensure_counter()
        view.version = counter.count
        if not state.recording:
            view.untracked = view.untracked or "that was made under no_grad"
        elif self.recorder is not None and (x._node is not None or view.base._node is not None):
            self.recorder.record(result, (x,), options)
        return result


class ViewPlan(Plan):
    __slots__ = ("result", "take")
    op: ViewPrimitive

    def __init__(self, op: ViewPrimitive, result: Description, take: Callable[[Any], Any] | None) -> None:
        self.op, self.result, self.take = op, result, take

    def run(self, state: ThreadState, operands: Operands, options: Options) -> Tensor:
        (x,), op, description = operands, self.op, self.result
        result = _new(Tensor)
        storage = x._storage
        result._storage = storage if storage is not None and storage.aliased else x._shared_storage()
        result._description = description
        result._shape = description.shape
        result._dtype = description.dtype
        result._backend = description.backend
        result._notes = NO_NOTES
        result._node = result._grad = None
        if x._array is None and result._storage.pending is None:
            x._settle()
        if x._array is None:  # it is pending, or the library's slices may be copies. The steps are replayed on reading
            result._array, notes = None, result._own_notes()
            if x._notes.path is None:
                result._storage.order = x._description.dense_order
            notes.path = x._notes.path, op, options
            notes.offset = x._notes.offset + (op.skips(x._description, **options) if op.skips else 0)
        elif self.take is not None:
            result._array = self.take(x._array)
        else:
            result._array = op.forward(x._backend, x._array, **options)
        return op.follow(state, result, x, options)

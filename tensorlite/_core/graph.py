"""The nodes of the tape. Edges run from results to inputs only, so a graph has no reference cycles."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .._dtypes import DType, bool_
from .._shapes import Shape
from ..backends._backend import Backend
from .description import Description, describe

if TYPE_CHECKING:
    from .tensor import Tensor

Edges = Sequence["Node | None"]  # for each input, the node that its gradient goes to, or None if it needs none
next_number = itertools.count(1).__next__


_ADDED_BY_CALLER = object()


class RemovableHandle:
    """Returned when a hook is registered. ``remove()``, or leaving a ``with`` block on it, takes the hook off."""

    _extras: Sequence[dict[int, Any]] = ()  # which older pickles lack

    def __init__(
        self, hooks_dict: dict[int, Any], hook: Any = _ADDED_BY_CALLER, prepend: bool = False, *, extra_dict: Any = None
    ) -> None:
        """With no ``hook``, the caller adds its own under ``id``. ``extra_dict`` holds more tables with that key."""
        self._hooks, self.id = hooks_dict, next_number()
        self._extras = [extra_dict] if isinstance(extra_dict, dict) else list(extra_dict or ())
        if hook is not _ADDED_BY_CALLER:
            later = [(key, hooks_dict.pop(key)) for key in list(hooks_dict)] if prepend else []
            hooks_dict.update([(self.id, hook), *later])

    def remove(self) -> None:
        for table in (self._hooks, *self._extras):
            table.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


class Hooks:
    def __init__(self) -> None:
        self.tensor: dict[int, Callable[..., Any]] = {}
        self.retained: dict[int, weakref.ref[Tensor]] = {}
        self.before: dict[int, Callable[..., Any]] = {}
        self.after: dict[int, Callable[..., Any]] = {}
        self.accumulated: dict[int, Callable[..., Any]] = {}


class Node:
    """One recorded step, with one output. ``tensor.grad_fn`` is a node."""

    __slots__ = ("edges", "description", "number", "hooks", "saved", "__weakref__")
    returns_new_tensors = False  # whether a gradient that is not a view, nor the incoming one, belongs to nobody
    takes_sparse = False  # whether its gradient may arrive as a sparse tensor
    keeps_subclasses = False  # whether its saved tensors come back in their own classes
    # What, beside its edges and what it has saved, decides all that ``backward`` does. ``compile`` compares these.
    recipe: Any = None

    def __init__(self, edges: Edges, shape: Shape | None, dtype: DType | None, backend: Backend) -> None:
        self._begin(edges, describe(tuple(shape or ()), dtype or bool_, backend))

    def _begin(self, edges: Edges, description: Description) -> None:
        self.edges = edges
        self.description = description  # of the output. Backward runs on its backend, with that one's options
        self.number = next_number()  # inputs are older than results, so this orders the backward pass
        self.hooks: Hooks | None = None
        self.saved: Any = ()  # what backward needs, with each tensor as a ``Saved``; None once those are released

    @property
    def shape(self) -> Shape:
        return self.description.shape

    @property
    def dtype(self) -> DType:
        return self.description.dtype

    @property
    def backend(self) -> Backend:
        return self.description.backend

    def backward(self, grad: Any, edges: Edges) -> Sequence[Any]:
        """Return one gradient for each edge. An edge that is ``None`` needs none."""
        raise NotImplementedError

    def release(self) -> None:
        """Drop the saved tensors. A node that has none can go on being used."""
        if self.saved:
            self.saved = None

    def as_output(self, saved: Tensor, index: int) -> Tensor:
        """Give a saved output its node back, for differentiating the backward pass."""
        output = saved._reader()
        output._node = self.output(index)
        return output

    def follow_result(self, home: Tensor) -> None:
        """An in-place op has moved this node's output into ``home``: if it was saved, watch it there."""

    def output(self, index: int) -> Node:
        return self

    def name(self) -> str:
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        return tuple((edge, 0) for edge in self.edges)

    def ensure_hooks(self) -> Hooks:
        self.hooks = self.hooks or Hooks()
        return self.hooks

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call ``hook(grad_outputs)`` before this node runs. It may return a new tuple."""
        return RemovableHandle(self.ensure_hooks().before, hook)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call ``hook(grad_inputs, grad_outputs)`` after this node has run. It may return new ``grad_inputs``."""
        return RemovableHandle(self.ensure_hooks().after, hook)

    def freed(self) -> RuntimeError:
        return RuntimeError(
            f"backward: trying to go through {self.name()} a second time, but its saved tensors were freed. "
            "Pass retain_graph=True the first time."
        )

    # The library has no use for the next three, which released programs may call.

    @property
    def saved_at(self) -> int:
        return self.number

    def check_unchanged(self, *saved: Tensor) -> None:
        """Raise if one of these tensors has been modified since this node saved it."""
        for each in self.saved or ():
            if any(getattr(each, "tensor", None) is x for x in saved):
                each.unpack(self)

    def backward_on_arrays(self, grad: Any, waiting: dict[Node, Any], odd: list[Any]) -> bool:
        """Decline to do ``backward`` on a bare array: every gradient is a tensor."""
        return False

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


class Leaf(Node):
    """Where the gradient of a leaf tensor ends."""

    __slots__ = ("_tensor", "lock")
    takes_sparse = True

    def __init__(self, tensor: Tensor) -> None:
        self._begin((), tensor._description)
        self._tensor = weakref.ref(tensor)
        self.lock = threading.Lock()  # several threads may run backward into one parameter

    @property
    def variable(self) -> Tensor | None:
        return self._tensor()

    def name(self) -> str:
        return "AccumulateGrad"


class Bundle(dict[int, "Tensor"]):
    """The gradients that have reached a ``Joint``, by output. It adds up like one tensor."""

    _description, _is_sparse = None, False

    def _plus(self, other: Bundle) -> Bundle:
        for index, grad in other.items():
            self[index] = self[index]._plus(grad) if index in self else grad
        return self


class Joint(Node):
    """A step with several outputs. Each has its own ``Port`` node, and ``backward`` gets a ``Bundle``."""

    __slots__ = ("outputs", "_ports")

    def __init__(self, edges: Edges, outputs: Sequence[Any], backend: Backend) -> None:
        super().__init__(edges, None, None, backend)
        self.outputs: list[Description | None] = [getattr(x, "_description", None) for x in outputs]
        self._ports: weakref.WeakValueDictionary[int, Port] = weakref.WeakValueDictionary()

    def output(self, index: int) -> Node:
        return self._ports.get(index) or self._ports.setdefault(index, Port(self, index))


class Port(Node):
    __slots__ = ("joint", "index")

    def __init__(self, joint: Joint, index: int) -> None:
        described = joint.outputs[index]
        assert described is not None
        self._begin((joint,), described)
        self.joint, self.index = joint, index

    @property
    def recipe(self) -> Any:
        return self.joint.recipe and (Port, self.index)

    def backward(self, grad: Tensor, edges: Edges) -> Sequence[Any]:
        return (Bundle({self.index: grad}),)

    def name(self) -> str:
        return self.joint.name()

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        return self.joint.next_functions

"""The Tensor: its memory, its description and its place on the tape. ``_operations`` attaches the arithmetic."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from .. import _device, _dtypes, _shapes
from .._api import TensorMethods
from .._shapes import Order, Shape, Size
from ..backends import _host, _kernels
from ..backends._backend import Array, Backend
from ..backends._selection import for_data
from . import engine
from .description import CallableSize, Description, describe
from .graph import Leaf, Node, RemovableHandle
from .interception import is_transformed
from .modes import INFERENCE_COUNTER, LOCAL, VersionCounter, inference_mode
from .overriding import DisableTorchFunction, _disabled_torch_dispatch_impl, declare_plain, overridable, overrides
from .registry import Effect
from .storage import FOR_GOOD, MOVING, NO_NOTES, Notes, Storage, View, finish_readers, replay, replay_on_array

_new = object.__new__


class _SizeProperty(property):
    """``Tensor.size``, which in PyTorch is a method that programs may call with a tensor."""

    __name__ = "size"

    def __call__(self, x: Tensor, dim: Any = None) -> Any:
        return x._description.size(dim)


if TYPE_CHECKING:
    _Size = property
else:
    _Size = _SizeProperty


class Tensor(TensorMethods):
    """An array of one dtype on one device, whose ops can be recorded and differentiated."""

    __slots__ = (
        "_description", "_shape", "_dtype", "_backend", "_array", "_storage", "_counter", "_node", "_view", "_grad",
        "_notes", "__dict__", "__weakref__",
    )  # fmt: skip

    _description: Description
    _shape: Shape  # this and the next two repeat the description, since every op reads them
    _dtype: _dtypes.dtype
    _backend: Backend
    _array: Array  # None if it must be read through the storage: a private layout, pending, or without strides
    _storage: Storage | None  # made when first needed, as the counter is
    _counter: VersionCounter | None
    _node: Node | None  # None exactly when no gradient is required. For a view, use _current_node
    _view: View | None
    _grad: Tensor | None
    _notes: Notes  # only read this. To change it, use _own_notes

    _is_sparse = False  # for any sparse layout. PyTorch's ``is_sparse`` is true for COO alone

    __array_priority__ = 1000  # NumPy's operators defer to ours

    # ``_operations/_subclasses.py`` attaches these.
    __torch_function__: ClassVar[Any]
    _make_subclass: ClassVar[Any]
    _make_wrapper_subclass: ClassVar[Any]
    _offer_properties: ClassVar[Any]
    __torch_dispatch__: ClassVar[Any] = _disabled_torch_dispatch_impl

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if overrides(cls):
            cls._offer_properties(cls)
        else:
            declare_plain(cls)

    def __hash__(self) -> int:
        return id(self)

    # Description

    @property
    def shape(self) -> Size:
        return self._description.size.shape

    @_Size
    def size(self) -> CallableSize:
        return self._description.size

    @property
    def dtype(self) -> _dtypes.dtype:
        return self._dtype

    @property
    def device(self) -> _device.device:
        return self._backend.device

    @property
    def backend(self) -> Backend:
        """The backend that made this tensor."""
        return self._backend

    @property
    def ndim(self) -> int:
        return len(self._shape)

    def numel(self) -> int:
        return self._description.numel

    def _describe(self) -> str:
        return repr(self._description)

    def _describe_as(self, description: Description) -> None:
        self._description = description
        self._shape, self._dtype, self._backend = description.shape, description.dtype, description.backend

    def _strides(self) -> Shape:
        return self._description.strides

    def _is_row_major(self) -> bool:
        return self._description.is_row_major

    def _dense_order(self) -> Order | None:
        return self._description.dense_order

    def _own_notes(self) -> Notes:
        fresh = Notes()
        if self._notes is NO_NOTES:
            self._notes = fresh
        return self._notes

    # Memory

    def _read(self) -> Array:
        """The values, in any layout. Only a primitive may ask."""
        array, storage = self._array, self._storage
        if array is not None:
            return array
        assert storage is not None
        if not self._backend._has_values:
            raise _device.NoValuesError(
                f"a tensor on {self.device} has no values to read. Use to_empty() to get memory."
            )
        if (pending := storage.pending) is not None:
            pending.run()
        if not self._backend._strided:
            return replay_on_array(self._notes.path, self._backend, storage.array)
        if storage.is_private and self._notes.path is None:
            return storage.array
        self._settle()
        return self._array

    def _is_pending(self) -> bool:
        """Whether a compiled call has yet to compute the values."""
        return self._storage is not None and self._storage.pending is not None

    def _to_host(self) -> Any:
        """The values as a NumPy array, which must only be read."""
        return TO_HOST(self)

    def _export(self) -> Array:
        """The array, for code that may write it unseen."""
        return EXPORT(self)

    def _point_at(self, array: Array) -> None:
        """Become another strided array on the same storage."""
        self._array = array
        if self._notes.path is not None:
            self._notes.path, self._notes.offset = None, 0
        self._describe_as(
            describe(array.shape, self._backend._dtype_of[array.dtype], self._backend, _host.strides(array))
        )

    def _settle(self) -> None:
        """Leave any private layout, before users can observe it."""
        if self._array is None and self._backend._strided:
            if self._storage is not None and (pending := self._storage.pending) is not None:
                pending.run()
            with MOVING:
                storage, path = self._ensure_storage(), self._notes.path
                if storage.is_private:
                    order = self._description.dense_order if path is None else storage.order
                    storage.array = _kernels.copy(for_data(self._backend), storage.array, order)
                    storage.is_private = False
                if self._array is None:  # another thread may have been quicker
                    self._array = storage.array if path is None else replay_on_array(path, self._backend, storage.array)

    def _ensure_storage(self) -> Storage:
        with MOVING:
            if self._storage is None:
                self._storage = Storage(self._array)
            return self._storage

    def _shared_storage(self) -> Storage:
        """The storage, for another tensor to use too. From now on no in-place op moves this tensor away from it."""
        storage = self._storage
        if storage is None or not storage.aliased:
            with MOVING:
                storage = self._storage = self._storage or Storage(self._array)
                storage.aliased = True
        return storage

    def _ensure_counter(self) -> VersionCounter:
        fresh = VersionCounter()  # made first, so that no other thread runs between the test and the assignment
        if self._counter is None:
            self._counter = fresh
        return self._counter

    def _owns_memory(self) -> bool:
        return self._storage is None or not self._storage.aliased

    def _stored_values(self) -> Tensor:
        """The values that this tensor holds, in its own memory, with each entry once."""
        return self

    def _take_memory(self, other: Tensor) -> None:
        self._array, self._storage, self._description = other._array, other._storage, other._description
        self._shape, self._dtype, self._backend = other._shape, other._dtype, other._backend
        if self._notes.path is not other._notes.path:
            notes = self._own_notes()
            notes.path, notes.offset = other._notes.path, other._notes.offset

    def _start_from(self, source: Tensor) -> None:
        """Fill in a tensor that has just been allocated: the memory and the counter of ``source``, and no history."""
        self._node = self._view = self._grad = None
        self._counter, self._notes = source._counter or source._ensure_counter(), NO_NOTES
        self._take_memory(source)

    def _alias(self, cls: type[Tensor] | None = None) -> Tensor:
        """A tensor with the same memory and version counter, and no history."""
        self._shared_storage()
        alias = _new(cls or Tensor)
        alias._start_from(self)
        return alias

    def _leaf(self, cls: type[Tensor], requires_grad: bool) -> Tensor:
        """An alias of the class ``cls``. It has no attributes yet, so its ``__torch_function__`` is not called."""
        with DisableTorchFunction():
            return Tensor.requires_grad_(self._alias(cls), requires_grad)

    def _reader(self) -> Tensor:
        """An alias that will only be read, and so lets a lone tensor keep its memory to itself."""
        storage = self._storage
        if (storage is not None and storage.pending is None) or self._notes is not NO_NOTES:
            reader = self._alias()
            if self._notes.tangents is not None:
                reader._own_notes().tangents = self._notes.tangents
            return reader
        reader = _new(Tensor)  # as in ``new_tensor``, which is too slow for every result that is saved
        reader._description, reader._array = self._description, self._array
        reader._shape, reader._dtype, reader._backend = self._shape, self._dtype, self._backend
        reader._storage, reader._node, reader._view, reader._grad = storage, None, None, None
        reader._counter, reader._notes = self._counter or self._ensure_counter(), NO_NOTES
        return reader

    def _off_the_tape(self) -> Tensor:
        """Like ``detach``, but only for backward: a ``vmap`` or forward mode that is running still follows it."""
        return self.view_as(self)._reader() if is_transformed() else self._alias()

    def _geometry(self) -> tuple[Shape, int]:
        """The strides and the offset into the storage that users see, in elements."""
        array, storage, backend = self._array, self._storage, self._backend
        if array is None or storage is None or array is storage.array:
            return self._strides(), self._notes.offset // self._dtype.itemsize
        return self._strides(), (backend._address(array) - backend._address(storage.array)) // array.itemsize

    def _replace_with(self, other: Tensor) -> None:
        """Take over another tensor's memory. Older views keep the old one."""
        if (other._shape, other._dtype, other.device) != (self._shape, self._dtype, self.device):
            self._own_notes().epoch += 1
        if self._notes.leaf is not None:
            self._notes.leaf.description = other._description
        alias = other._alias()
        with MOVING:
            self._take_memory(alias)

    @property
    def data(self) -> Tensor:
        """The same memory with no history. Autograd does not see writes to it."""
        alias = self._alias()
        alias._counter = INFERENCE_COUNTER if self._counter is INFERENCE_COUNTER else None
        return alias

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise TypeError(f"data: must be a Tensor, got {type(value).__name__}")
        if self._current_node() is not None and not value._dtype._differentiable:
            raise RuntimeError(f"data: a tensor that requires grad needs a floating-point dtype, got {value._dtype}")
        if value.layout is not self.layout:
            raise RuntimeError(f"data: a tensor of layout {self.layout} cannot take one of layout {value.layout}")
        self._replace_with(value)
        self._view = None

    # The tape

    def _current_node(self) -> Node | None:
        """The node, rebuilt if this is a view whose memory has been written since."""
        view = self._view
        if view is None or view.version == (0 if self._counter is None else self._counter.count):
            return self._node
        if view.steps is not None:
            if view.untracked is None and view.base._node is not None:
                self._check_base_unchanged("a view")
                with inference_mode(False):
                    self._set_node(replay(view.steps, view.base)._node)
            view.version = self._version
        elif self._node is not None:
            raise RuntimeError(f"a view {view.untracked} has since been modified inplace; clone() it instead")
        return self._node

    def _check_base_unchanged(self, op: str) -> None:
        if self._view is not None and self._view.epoch != self._view.base._notes.epoch:
            raise RuntimeError(f"{op}: this view's base has since changed its shape in place; take the view again")

    def _set_node(self, node: Node | None) -> None:
        if self._notes.retains_grad and self._node is not None:
            self._node.ensure_hooks().retained.pop(id(self), None)
            if node is not None:
                node.ensure_hooks().retained[id(self)] = weakref.ref(self)
        self._node = node

    def _node_for(self, op: str) -> Node:
        node = self._current_node()
        if node is None:
            raise RuntimeError(f"{op}: needs a tensor that requires grad")
        return node

    @property
    def _version(self) -> int:
        return 0 if self._counter is None else self._counter.count

    @property
    def _cdata(self) -> int:
        """Libraries compare these to learn whether two tensors are one."""
        return id(self)

    @property
    def _base(self) -> Tensor | None:
        return None if self._view is None else self._view.base

    @property
    def grad_fn(self) -> Node | None:
        node = self._current_node()
        return None if type(node) is Leaf else node

    @property
    def is_leaf(self) -> bool:
        return self.grad_fn is None

    @property
    def retains_grad(self) -> bool:
        return self._notes.retains_grad

    @property
    def requires_grad(self) -> bool:
        return (self._node if self._view is None else self._current_node()) is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if not isinstance(wanted, bool):
            raise RuntimeError(f"requires_grad: must be a bool, got {wanted!r}")
        if not self.is_leaf:
            raise RuntimeError("requires_grad: only a leaf's flag can be changed. For a constant, use detach().")
        if not wanted:
            self._node = None
            return
        if not self._dtype._differentiable:
            raise RuntimeError(f"requires_grad: needs a floating-point or complex dtype, got {self._dtype}")
        if self._counter is INFERENCE_COUNTER and not LOCAL.state.inference:
            raise RuntimeError("requires_grad: cannot be set on an inference tensor outside inference_mode")
        notes = self._own_notes()
        self._node = notes.leaf = notes.leaf or Leaf(self)
        self._view = None  # from here on, gradients end at this tensor and not at its base

    @overridable
    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Say whether ops on this leaf are recorded, and return it."""
        if requires_grad is not self.requires_grad:
            self.requires_grad = requires_grad
        return self

    @property
    def grad(self) -> Any:
        """The gradient that ``backward`` has accumulated, or None."""
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            if not isinstance(grad, Tensor):
                raise TypeError(f"grad: must be a Tensor or None, got {type(grad).__name__}")
            if grad is self or (grad._shape, grad._dtype, grad.device) != (self._shape, self._dtype, self.device):
                raise RuntimeError(f"grad: must be another tensor, {self._describe()}, but got {grad._describe()}")
        self._grad = grad

    @grad.deleter
    def grad(self) -> None:
        self._grad = None

    def _clear_grad(self, set_to_none: bool) -> None:
        if set_to_none:
            self._grad = None
        elif self._grad is not None:
            self._grad = (self._grad.detach() if self._grad.requires_grad else self._grad).zero_()

    @overridable
    def detach_(self) -> Tensor:
        """Cut this tensor off from its history, and return it."""
        if self._view is not None:
            raise RuntimeError("detach_: cannot detach a view in place. Use detach().")
        self._set_node(None)
        self._own_notes().retains_grad = False
        return self

    @overridable
    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """Add the gradient of this tensor to the ``.grad`` of the leaves that it depends on, or of ``inputs``."""
        targets = None if inputs is None else as_tuple(inputs)
        engine.run("backward", [self], [gradient], targets, retain_graph, create_graph, accumulate=True)

    @overridable
    def retain_grad(self) -> None:
        """Fill ``.grad`` in ``backward`` although this tensor is not a leaf."""
        node = self._node_for("retain_grad")
        if type(node) is not Leaf:
            self._own_notes().retains_grad = True
            self._set_node(node)

    @overridable
    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Call ``hook(grad)`` when this tensor's gradient is known. It may return another to use instead."""
        return RemovableHandle(self._node_for("register_hook").ensure_hooks().tensor, hook)

    @overridable
    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], None]) -> RemovableHandle:
        """Call ``hook(self)`` each time that this leaf's ``.grad`` has been updated."""
        if not self.is_leaf:
            raise RuntimeError("register_post_accumulate_grad_hook: needs a leaf tensor")
        return RemovableHandle(self._node_for("register_post_accumulate_grad_hook").ensure_hooks().accumulated, hook)


Tensor.__module__ = "tensorlite"
declare_plain(Tensor)


def as_tuple(value: Any) -> tuple[Any, ...]:
    """One tensor, or any iterable of them, as a tuple."""
    return (value,) if isinstance(value, Tensor) else tuple(value)


@Effect.define("to_host")
def TO_HOST(x: Tensor) -> Any:
    if x._backend.device is _device.CPU:
        return x._read()
    return _kernels.to_host(x._backend, x._read())


@Effect.define("export")
def EXPORT(x: Tensor) -> Array:
    storage = x._shared_storage()
    x._settle()
    storage.export()
    finish_readers(array := x._read())
    return array


def new_tensor(description: Description, array: Array, storage: Storage | None = None) -> Tensor:
    tensor = _new(Tensor)
    tensor._description, tensor._array, tensor._storage = description, array, storage
    tensor._shape, tensor._dtype, tensor._backend = description.shape, description.dtype, description.backend
    tensor._node = tensor._view = tensor._grad = None
    tensor._counter, tensor._notes = LOCAL.state.first_counter, NO_NOTES
    return tensor


def holding(array: Array, description: Description) -> Tensor:
    """Make a tensor of a new array. If that is not laid out as the description says, its layout is a private one."""
    if not description.backend._strided:
        return new_tensor(description, None, Storage(array))
    order = description.dense_order
    if (array if order is None else array.transpose(order)).flags.c_contiguous:
        return new_tensor(description, array)
    return new_tensor(description, None, Storage(array, is_private=True))


def wrap(array: Array, backend: Backend, order: Order | None = None) -> Tensor:
    """Make a tensor of a new array. Users will see it laid out in ``order``, whatever its layout is now."""
    if type(array) is not backend._array_type:  # NumPy turns 0-d results into scalars
        array = backend.xp.asarray(array)
    shape = tuple(array.shape)
    strides = _shapes.dense_strides(shape, order if backend._strided else None)
    return holding(array, describe(shape, backend._dtype_of[array.dtype], backend, strides))


def wrap_foreign(array: Array, backend: Backend, how: int = FOR_GOOD) -> Tensor:
    """Make a tensor of a strided array that its owner may go on using."""
    tensor = new_tensor(describe(array.shape, backend._dtype_of[array.dtype], backend, _host.strides(array)), array)
    tensor._shared_storage().exported = how
    return tensor

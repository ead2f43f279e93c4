"""The Tensor: its memory, its description and its place on the tape. ``ops`` attaches the arithmetic."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, overload

from .. import _device, _dtypes, _shapes
from .._api import TensorMethods
from .._shapes import Order, Shape, Size
from ..backends import _host, _kernels
from ..backends._backend import Array, Backend
from ..backends._numpy import NUMPY
from ..backends._selection import for_data
from . import engine
from .graph import Leaf, Node, RemovableHandle
from .modes import INFERENCE_COUNTER, LOCAL, inference_mode
from .storage import Step, Storage, View, replay, replay_on_array

_new = object.__new__


class _CallableSize(int):
    """``x.size`` is the number of elements, as in the array API. ``x.size()`` is the shape, as in PyTorch."""

    shape: Shape

    @overload
    def __call__(self) -> Size: ...
    @overload
    def __call__(self, dim: int) -> int: ...
    def __call__(self, dim: int | None = None) -> Size | int:
        if dim is None:
            return Size(self.shape)
        if not self.shape:
            raise IndexError(f"size: dimension specified as {dim} but the tensor has no dimensions")
        return self.shape[_shapes.wrap_dim("size", dim, len(self.shape))]


class Tensor(TensorMethods):
    """An array of one dtype on one device, whose ops can be recorded and differentiated."""

    __slots__ = (
        "_array", "_plain", "_shape", "_dtype", "_backend", "_storage", "_counter", "_node", "_view",
        "__dict__", "__weakref__",
    )  # fmt: skip

    _array: Array  # None if it must be read through the storage: a private layout, or a backend without strides
    _plain: _dtypes.dtype | None  # the dtype, if _array is set and row-major: dispatch then has nothing to prepare
    _shape: Shape
    _dtype: _dtypes.dtype
    _backend: Backend
    _storage: Storage | None
    _counter: list[int] | None  # autograd's version and the time of the last write; made when first needed
    _node: Node | None  # None exactly when no gradient is required. For a view, use _current_node
    _view: View | None

    _path: Step | None = None  # without strides: the view ops that lead from the storage's array to this tensor
    _grad: Tensor | None = None
    _leaf: Leaf | None = None  # outlives requires_grad_(False), and so do its hooks
    _epoch = 0  # moves when this tensor's geometry is changed in place
    _retains_grad = False
    _handle_op: Callable[..., Any] | None = None  # a subclass with its own format takes ops over here

    __array_priority__ = 1000  # NumPy's operators defer to ours

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in ("__torch_function__", "__torch_dispatch__"):
            if name in vars(cls):  # it would never be called, and results would silently differ
                raise NotImplementedError(f"{cls.__name__}: {name} is not supported")

    def __hash__(self) -> int:
        return id(self)

    # Description

    @property
    def shape(self) -> Size:
        return Size(self._shape)

    @property
    def size(self) -> _CallableSize:
        size = _CallableSize(math.prod(self._shape))
        size.shape = self._shape
        return size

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
        return math.prod(self._shape)

    def _describe(self) -> str:
        return f"{self._dtype._name} of shape {self._shape} on {self.device}"

    # Memory

    def _read(self) -> Array:
        """The values, in any layout."""
        if self._array is not None:
            return self._array
        assert self._storage is not None
        return replay_on_array(self._path, self._backend, self._storage.array)

    def _to_host(self) -> Any:
        return _kernels.to_host(self._backend, self._read())

    def _point_at(self, array: Array) -> None:
        self._array, self._shape, self._dtype = array, array.shape, self._backend._dtype_of[array.dtype]
        self._plain = self._dtype if array.flags.c_contiguous else None

    def _settle(self) -> None:
        """Leave any private layout, before users can observe it."""
        if self._array is None and self._backend._strided:
            assert self._storage is not None
            self._point_at(self._storage.settled(for_data(self._backend)))

    def _ensure_storage(self) -> Storage:
        if self._storage is None:
            self._storage = Storage(self._array)
        return self._storage

    def _ensure_counter(self) -> list[int]:
        if self._counter is None:
            self._counter = [0, 0]
        return self._counter

    def _owns_memory(self) -> bool:
        return self._storage is None or not self._storage.aliased

    def _export(self) -> Array:
        """The array, for code that may write it unseen."""
        self._settle()
        storage = self._ensure_storage()
        storage.aliased = storage.exported = True
        return self._read()

    def _stored_values(self) -> Tensor:
        """The values that this tensor holds, in its own memory, with each entry once."""
        return self

    def _take_memory(self, other: Tensor) -> None:
        self._array, self._plain, self._storage = other._array, other._plain, other._storage
        self._shape, self._dtype, self._backend = other._shape, other._dtype, other._backend
        if self._path is not other._path:
            self._path = other._path

    def _alias(self, cls: type[Tensor] | None = None) -> Tensor:
        """A tensor with the same memory and version counter, and no history."""
        self._ensure_storage().aliased = True
        alias = _new(cls or Tensor)
        alias._take_memory(self)
        alias._counter = self._counter or self._ensure_counter()
        alias._node = alias._view = None
        return alias

    def _reader(self) -> Tensor:
        """An alias that will only be read, and so lets a lone tensor keep its memory to itself."""
        if self._storage is not None:
            return self._alias()
        reader = _new(Tensor)
        reader._array, reader._plain, reader._shape, reader._dtype = self._array, self._plain, self._shape, self._dtype
        reader._backend, reader._counter = self._backend, self._counter or self._ensure_counter()
        reader._storage = reader._node = reader._view = None
        return reader

    def _geometry(self) -> tuple[Shape, int]:
        """The strides and the offset into the storage that users see, in elements."""
        storage = self._ensure_storage()
        if storage.order is not None:
            return _shapes.dense_strides(self._shape, storage.order), 0
        root = storage.array
        if self._backend._strided:
            array, address = self._read(), self._backend._address
        else:
            root = _host.stand_in(root.shape, self._backend._dtype_of[root.dtype])
            array, address = replay_on_array(self._path, NUMPY, root), _host.address
        offset = 0 if array is root else (address(array) - address(root)) // array.itemsize
        return _host.strides(array), offset

    def _strides(self) -> Shape:
        if self._plain is not None:
            return _shapes.dense_strides(self._shape)
        return self._geometry()[0] if self._array is None else _host.strides(self._array)

    def _is_row_major(self) -> bool:
        if self._plain is not None:
            return True
        if self._array is None and self._path is None:
            order = self._ensure_storage().order
            if not self._backend._strided or order == tuple(range(len(self._shape))):
                return True
        return _shapes.is_dense(self._shape, self._strides())

    def _dense_order(self) -> Order | None:
        """The order of the dimensions in memory, or None if it is that of a row-major tensor."""
        if self._is_row_major():
            return None
        order = _shapes.pointwise_order(len(self._shape), ((self._shape, self._strides()),))
        return None if _shapes.is_dense(self._shape, _shapes.dense_strides(self._shape, order)) else order

    def _replace_with(self, other: Tensor) -> None:
        """Take over another tensor's memory. Older views keep the old one."""
        if (other._shape, other._dtype, other.device) != (self._shape, self._dtype, self.device):
            self._epoch += 1
            if self._leaf is not None:
                self._leaf.shape, self._leaf.dtype, self._leaf.backend = other._shape, other._dtype, other._backend
        self._take_memory(other._alias())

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
        if view is not None and view.version != self._version and view.steps is not None:
            if view.untracked is None and view.base._node is not None:
                self._check_base_unchanged("a view")
                with inference_mode(False):
                    self._set_node(replay(view.steps, view.base)._node)
            view.version = self._version
        elif view is not None and view.version != self._version and self._node is not None:
            raise RuntimeError(f"a view {view.untracked} has since been modified inplace; clone() it instead")
        return self._node

    def _check_base_unchanged(self, op: str) -> None:
        if self._view is not None and self._view.epoch != self._view.base._epoch:
            raise RuntimeError(f"{op}: this view's base has since changed its shape in place; take the view again")

    def _set_node(self, node: Node | None) -> None:
        if self._retains_grad and self._node is not None:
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
        return 0 if self._counter is None else self._counter[0]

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
        return self._retains_grad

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
        self._node = self._leaf = self._leaf or Leaf(self)
        self._view = None  # from here on, gradients end at this tensor and not at its base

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

    def detach_(self) -> Tensor:
        """Cut this tensor off from its history, and return it."""
        if self._view is not None:
            raise RuntimeError("detach_: cannot detach a view in place. Use detach().")
        self._set_node(None)
        self._retains_grad = False
        return self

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

    def retain_grad(self) -> None:
        """Fill ``.grad`` in ``backward`` although this tensor is not a leaf."""
        node = self._node_for("retain_grad")
        if type(node) is not Leaf:
            self._retains_grad = True
            self._set_node(node)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Call ``hook(grad)`` when this tensor's gradient is known. It may return another to use instead."""
        return RemovableHandle(self._node_for("register_hook").ensure_hooks().tensor, hook)

    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], None]) -> RemovableHandle:
        """Call ``hook(self)`` each time that this leaf's ``.grad`` has been updated."""
        if not self.is_leaf:
            raise RuntimeError("register_post_accumulate_grad_hook: needs a leaf tensor")
        return RemovableHandle(self._node_for("register_post_accumulate_grad_hook").ensure_hooks().accumulated, hook)


Tensor.__module__ = "tensorlite"


def as_tuple(value: Any) -> tuple[Any, ...]:
    """One tensor, or any iterable of them, as a tuple."""
    return (value,) if isinstance(value, Tensor) else tuple(value)


def wrap(array: Array, backend: Backend, order: Order | None = None) -> Tensor:
    """Make a tensor of a kernel's result. Users will see it laid out in ``order``, whatever its layout is now."""
    if type(array) is not backend._array_type:  # NumPy turns 0-d results into scalars
        array = backend.xp.asarray(array)
    tensor = _new(Tensor)
    tensor._backend = backend
    tensor._dtype = dtype = backend._dtype_of[array.dtype]
    tensor._node = tensor._view = None
    tensor._counter = LOCAL.state.first_counter
    if not backend._strided:
        tensor._array, tensor._plain, tensor._shape, tensor._storage = None, None, tuple(array.shape), Storage(array)
    elif order is None and array.flags.c_contiguous:
        tensor._array, tensor._plain, tensor._shape, tensor._storage = array, dtype, array.shape, None
    elif order is not None and array.transpose(order).flags.c_contiguous:
        tensor._point_at(array)
        tensor._storage = None
    else:
        tensor._array, tensor._plain, tensor._shape = None, None, array.shape
        tensor._storage = Storage(array, order or tuple(range(array.ndim)))
    return tensor


def wrap_foreign(array: Array, backend: Backend) -> Tensor:
    """Make a tensor of a strided array that its owner may go on using."""
    tensor = wrap(array, backend)
    tensor._point_at(array)
    tensor._storage = None
    tensor._export()
    return tensor

"""The tensors that a module registers when they are assigned as attributes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from .._api import empty
from .._core.overriding import _disabled_torch_function_impl, overrides
from .._core.tensor import Tensor
from .._dtypes import DType
from .._operations._conversion import deep_copy
from .._shapes import Ints

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]


def _share(x: Tensor, data: Tensor | None) -> None:
    if not isinstance(data, Tensor | None):
        raise TypeError(f"{type(x).__name__}: data must be a Tensor, got {type(data).__name__}")
    source = (empty(0) if data is None else data).detach()
    x._start_from(source)


@functools.cache
def _with_format(cls: type, sparse_class: type) -> Any:
    return type(cls.__name__, (cls, sparse_class), {"__slots__": (), "__module__": cls.__module__})


class _ParameterMeta(type):
    def __instancecheck__(cls, x: Any) -> bool:
        return cls in type(x).__mro__ or (cls is Parameter and isinstance(x, Tensor) and hasattr(x, "_is_param"))


def _marked(data: Tensor, kind: str, requires_grad: bool) -> Any:
    """A tensor whose class overrides calls must keep that class, so a flag says what a module is to make of it."""
    result = data.detach().requires_grad_(requires_grad)
    if type(result) is not type(data):
        raise RuntimeError(
            f"{kind}: detach() of a {type(data).__name__} must return that class, but gave a {type(result).__name__}"
        )
    setattr(result, "_is_param" if kind == "Parameter" else "_is_buffer", True)
    return result


class Parameter(Tensor, metaclass=_ParameterMeta):
    """A tensor that a module trains. It shares the memory of ``data``."""

    __slots__ = ()
    __torch_function__ = _disabled_torch_function_impl
    _is_param = True

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        if isinstance(data, Tensor) and overrides(type(data)):
            return _marked(data, "Parameter", requires_grad)
        bases: Any = cls, getattr(data, "_format", None)
        self = object.__new__(_with_format(*bases) if bases[1] else cls)
        _share(self, data)
        Tensor.requires_grad.__set__(self, bool(requires_grad))  # type: ignore[attr-defined]
        return self

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Subclasses take their ``args`` and ``kwargs`` in ``__new__``, as they must in PyTorch."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return deep_copy(self, memo)  # as in PyTorch, a parameter gets memory of its own, and no gradient

    def __repr__(self) -> str:
        return "Parameter containing:\n" + super().__repr__()


class _BufferMeta(type):
    def __instancecheck__(cls, x: Any) -> bool:
        return cls in type(x).__mro__ or (cls is Buffer and isinstance(x, Tensor) and hasattr(x, "_is_buffer"))


class Buffer(Tensor, metaclass=_BufferMeta):
    """State that a module does not train. Unless ``persistent`` is False, it is part of the ``state_dict``."""

    __slots__ = ()
    __torch_function__ = _disabled_torch_function_impl

    def __new__(cls, data: Any = None, *args: Any, persistent: bool = True, **kwargs: Any) -> Self:
        if isinstance(data, Tensor) and overrides(type(data)):
            marked = _marked(data, "Buffer", data.requires_grad)
            marked.persistent = persistent
            return marked
        return object.__new__(cls)

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        _share(self, data)
        self.persistent, self.requires_grad = persistent, data is not None and data.requires_grad


class _UninitializedError(ValueError, RuntimeError):
    """PyTorch raises either, depending on the use."""


class UninitializedTensorMixin:
    """An empty tensor that hides its shape, which every op needs, until ``materialize`` gives it one."""

    __slots__ = ()
    cls_to_become: ClassVar[type]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        return object.__new__(cls)

    def _start(self: Any, requires_grad: bool, device: Any, dtype: DType | None) -> None:
        with _unguarded(self):
            _share(self, empty(0, device=device, dtype=dtype))
            self.requires_grad = requires_grad

    def _refuse(self, *args: Any) -> Any:
        raise _UninitializedError(
            "a lazy module's parameters and buffers are uninitialized until its first call. "
            "Call the model on a sample input, or load a state_dict, before using them."
        )

    _shape: Any = property(_refuse)
    _description: Any = property(_refuse)

    @property
    def data(self: Any) -> Tensor:
        with _unguarded(self):
            return self.data

    @data.setter
    def data(self: Any, value: Tensor) -> None:
        with _unguarded(self):
            self.data = value

    @property
    def requires_grad(self: Any) -> bool:
        return self._node is not None

    @requires_grad.setter
    def requires_grad(self: Any, wanted: bool) -> None:
        with _unguarded(self):
            self.requires_grad = wanted

    def materialize(self: Any, shape: Ints, device: Any = None, dtype: DType | None = None) -> None:
        """Become an ordinary parameter or buffer of ``shape``, with unset values."""
        self.data = empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __reduce__(self: Any) -> Any:
        return type(self), (self.requires_grad, self.device, self.dtype)

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
        return type(self)(self.requires_grad, self.device, self.dtype)


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A parameter whose shape is not yet known."""

    __slots__ = ()
    cls_to_become = Parameter

    def __init__(self, requires_grad: bool = True, device: Any = None, dtype: DType | None = None) -> None:
        self._start(requires_grad, device, dtype)


class UninitializedBuffer(UninitializedTensorMixin, Buffer):
    """A buffer whose shape is not yet known."""

    __slots__ = ()
    cls_to_become = Tensor

    def __init__(
        self, requires_grad: bool = False, device: Any = None, dtype: DType | None = None, persistent: bool = True
    ) -> None:
        self._start(requires_grad, device, dtype)
        self.persistent = persistent


def is_lazy(param: Any) -> bool:
    """Return whether this is a parameter or buffer whose shape is not yet known."""
    return isinstance(param, UninitializedTensorMixin)


@contextlib.contextmanager
def _unguarded(x: Any) -> Iterator[None]:
    """Let an uninitialized tensor be the empty one that it holds."""
    cls, x.__class__ = type(x), x.cls_to_become
    try:
        yield
    finally:
        x.__class__ = cls

"""Subclasses of ``Tensor``: making their instances, and what they inherit as ``__torch_function__``."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from .. import _device, _dtypes, _shapes
from .._core import overriding
from .._core.description import CallableSize, describe
from .._core.interception import Mode, Operands, Options
from .._core.storage import Storage
from .._core.tensor import Tensor, new_tensor
from .._dispatch.publishing import method
from .._dtypes import DType
from ..backends._selection import for_device

# Making instances


class _NeedsDispatch(Mode):
    """The format of a tensor whose class computes in ``__torch_dispatch__``. It has a description and no values."""

    def __init__(self, cls: type) -> None:
        self.cls = cls

    def primitive(self, op: Any, operands: Operands, options: Options) -> NoReturn:
        raise NotImplementedError(
            f"{op.name}: {self.cls.__name__} computes in __torch_dispatch__, which tensorlite does not call. "
            "Use a plain tensor in its place."
        )


_format_of = functools.cache(_NeedsDispatch)


def _needs_dispatch(cls: Any) -> bool:
    return cls.__torch_dispatch__ is not overriding._disabled_torch_dispatch_impl


def _check_subclass(op: str, cls: Any) -> None:
    if not (isinstance(cls, type) and issubclass(cls, Tensor)):
        raise TypeError(f"{op}: cls must be a subclass of Tensor, got {cls!r}")


def _without_values(cls: Any, shape: _shapes.Shape, dtype: DType, backend: Any, strides: Any) -> Tensor:
    description = describe(shape, dtype, backend, strides, _format_of(cls))
    return new_tensor(description, None, Storage(description))._alias(cls)


def instance_of(cls: type[Tensor], source: Tensor) -> Tensor:
    """An instance that takes the place of ``source``, a new tensor, with its memory and its history."""
    if _needs_dispatch(cls):
        return _without_values(cls, source._shape, source._dtype, source._backend, source._strides())
    result = source._alias(cls)
    result._node, result._view, result._notes = source._node, source._view, source._notes
    return result


@method()
def as_subclass(input: Tensor, cls: Any) -> Tensor:
    """Return a view whose class is ``cls``, a subclass of ``Tensor``."""
    _check_subclass("as_subclass", cls)
    if input._is_sparse:
        raise NotImplementedError(f"as_subclass: a tensor of layout {input.layout} cannot become a {cls.__name__}")
    return instance_of(cls, input.view(input._shape))


def _make_subclass(cls: type[Tensor], data: Tensor, require_grad: bool = False) -> Tensor:
    """Return a leaf of the class ``cls`` that shares the memory of ``data``."""
    _check_subclass("_make_subclass", cls)
    if not isinstance(data, Tensor):
        raise TypeError(f"_make_subclass: data must be a Tensor, got {type(data).__name__}")
    if data._is_sparse:
        raise NotImplementedError(f"_make_subclass: a tensor of layout {data.layout} cannot become a {cls.__name__}")
    with overriding.DisableTorchFunction():
        return Tensor.requires_grad_(instance_of(cls, Tensor.detach(data)), bool(require_grad))


def _make_wrapper_subclass(
    cls: type[Tensor],
    size: _shapes.Ints,
    strides: _shapes.Ints | None = None,
    storage_offset: int | None = None,
    memory_format: _device.memory_format | None = None,
    dtype: DType | None = None,
    layout: _device.layout | None = None,
    device: Any = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
) -> Tensor:
    """Return an instance that has a shape, a dtype and a device, and no values of its own."""
    op = "_make_wrapper_subclass"
    _check_subclass(op, cls)
    if not _needs_dispatch(cls):
        raise TypeError(f"{op}: {cls.__name__} must define __torch_dispatch__")
    if layout not in (None, _device.layout.strided):
        raise NotImplementedError(f"{op}: makes only strided tensors, got layout={layout}")
    shape, steps = _shapes.as_shape(op, (size,)), None if strides is None else _shapes.as_shape(op, (strides,))
    made = _without_values(cls, shape, dtype or _dtypes.get_default_dtype(), for_device(device), steps)
    with overriding.DisableTorchFunction():
        return Tensor.requires_grad_(made, requires_grad)


def swap_tensors(t1: Tensor, t2: Tensor) -> None:
    """Exchange the values, gradients, classes and attributes of two leaves, wherever they are referred to."""
    for x in (t1, t2):
        if x._is_sparse or not (x._node is None or x._node is x._notes.leaf):
            raise RuntimeError("swap_tensors: needs dense tensors that are leaves. Use detach().")
    with overriding.DisableTorchFunction():
        facts = [(x._alias(), x._node is not None, x._grad, type(x), vars(x)) for x in (t2, t1)]
        for x, (memory, requires_grad, grad, cls, attributes) in zip((t1, t2), facts):
            epoch = x._notes.epoch
            x.__class__, x.__dict__ = cls, attributes
            x._start_from(memory)
            x._own_notes().epoch, x._grad = epoch + 1, grad
            Tensor.requires_grad_(x, requires_grad)


# What a subclass inherits


def _torch_function(cls: type[Tensor], func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """Run ``func`` as on plain tensors, and make the tensors among its results instances of ``cls``."""
    if not all(issubclass(cls, each) for each in types):
        return NotImplemented
    with overriding.DisableTorchFunctionSubclass():
        result = func(*args, **kwargs or {})
        return result if func in KEEP_THEIR_CLASS else converted(result, cls)


def converted(result: Any, cls: type[Tensor]) -> Any:
    if isinstance(result, Tensor):  # a sparse or a batched one needs the class that it has
        return result if isinstance(result, cls) or result._description.format else as_subclass(result, cls)
    if isinstance(result, tuple | list) and any(isinstance(each, Tensor) for each in result):
        items = [converted(each, cls) for each in result]
        return tuple.__new__(type(result), items) if isinstance(result, tuple) else items
    return result


KEEP_THEIR_CLASS = {vars(Tensor)[name].__get__ for name in ("grad", "_base")}


class _OfferedProperty:
    """Offers the use of one of Tensor's own properties to a subclass. Tensor's are read too often to test for one."""

    def __init__(self, plain: Any) -> None:
        self.plain = plain

    def __get__(self, x: Any, cls: type | None = None) -> Any:
        return self.plain if x is None else _offered(self.plain.__get__, x)

    def __set__(self, x: Any, value: Any) -> None:
        _offered(self.plain.__set__, x, value)

    def __delete__(self, x: Any) -> None:
        _offered(self.plain.__delete__, x)


class _OfferedMethod(_OfferedProperty):
    def __get__(self, x: Any, cls: type | None = None) -> Any:
        return self.plain if x is None else functools.partial(_offered, self.plain, x)


class _OfferedCallableSize(CallableSize):
    call: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.call(*args, **kwargs)


class _OfferedSize(_OfferedProperty):
    def __get__(self, x: Any, cls: type | None = None) -> Any:
        if x is None or not overriding.STATE.asks_arguments:
            return self.plain.__get__(x, cls)
        size = _OfferedCallableSize(x._description.numel)
        size.call = functools.partial(_offered, self.plain, x)
        return size


def _offered(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not overriding.STATE.asks_arguments:
        return func(*args, **kwargs)
    return overriding.offer_to(args, func, args, kwargs)


_OFFERED: dict[str, _OfferedProperty] = {
    **{
        name: _OfferedProperty(vars(Tensor)[name])
        for name in "shape dtype device ndim data grad grad_fn is_leaf requires_grad retains_grad _base".split()  # noqa: SIM905
    },
    "numel": _OfferedMethod(Tensor.numel),
    "size": _OfferedSize(vars(Tensor)["size"]),
}


def _offer_properties(cls: type) -> None:
    for name, offered in _OFFERED.items():
        inherited = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
        meant = next(each for each in inherited if each is not offered)  # ours must not hide another base's own
        wanted = offered if meant is offered.plain else meant
        if inherited[0] is not wanted:
            setattr(cls, name, wanted)


Tensor._make_subclass = staticmethod(_make_subclass)
Tensor._make_wrapper_subclass = staticmethod(_make_wrapper_subclass)
Tensor.__torch_function__ = classmethod(_torch_function)
Tensor._offer_properties = staticmethod(_offer_properties)

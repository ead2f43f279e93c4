"""Copies, and conversions between dtypes, devices, layouts and other libraries."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from .. import _device, _dtypes, _shapes
from .._core import writes
from .._core.description import Description
from .._core.modes import LOCAL, no_grad
from .._core.storage import AS_ARRAY
from .._core.tensor import Tensor
from .._dispatch import Pointwise, Primitive, Result, as_number, families
from .._dispatch.publishing import export, internal, method, named, special
from .._dispatch.shortcuts import planned
from .._dtypes import DType
from ..backends import _host, _kernels
from ..backends._backend import Array, Backend
from ..backends._selection import for_device, names_backend
from ._creation import empty, from_numpy

_FORMATS = _device.memory_format


def _converted(backend: Backend, x: Array, *, dtype: DType) -> Array:
    return _kernels.cast(backend, x, dtype)


_convert = Pointwise(
    _converted, "to_copy", results=lambda x, dtype: Result(x.shape, dtype), tangent=families.linear, widens=""
)
_convert.gradients(lambda grad: grad)

_clone = Pointwise(_kernels.clone, tangent=families.linear, widens="")
_clone.gradients(lambda grad: grad)

_row_major = Primitive(
    lambda backend, x: _kernels.copy(backend, x),
    "contiguous",
    results=lambda x: x.shape,
    batching=families.leading,
    tangent=families.linear,
    widens="",
)
_row_major.gradients(lambda grad: grad)


@internal
def _copy_in_order(input: Tensor, order: _shapes.Order | None) -> Tensor:
    if order is None:
        return _row_major(input)
    result = _row_major(input.permute(order)).permute(_shapes.inverse(order))
    result._view = None
    return result


def format_order(op: str, memory_format: _device.memory_format, ndim: int) -> _shapes.Order | None:
    if memory_format is _FORMATS.contiguous_format:
        return None
    if not isinstance(memory_format, _FORMATS):
        raise TypeError(f"{op}: memory_format must be one such as tensorlite.channels_last, got {memory_format!r}")
    if ndim != {_FORMATS.channels_last: 4, _FORMATS.channels_last_3d: 5}.get(memory_format):
        raise RuntimeError(f"{op}: {memory_format} cannot be used for a tensor of {ndim} dimensions")
    return _shapes.channels_last_order(ndim)


@export(out=False)
@planned
def clone(input: Tensor, *, memory_format: _device.memory_format = _FORMATS.preserve_format) -> Tensor:
    """Return a copy, through which gradients flow."""
    if memory_format is not _FORMATS.preserve_format:
        return _copy_in_order(input, format_order("clone", memory_format, input.ndim))
    if input._backend._has_values and not input._backend._strided:  # such a backend's results are all row-major
        return _copy_in_order(input, input._dense_order())
    return _clone(input)


@method()
@planned
def contiguous(input: Tensor, memory_format: _device.memory_format = _FORMATS.contiguous_format) -> Tensor:
    """Return this tensor if it is laid out in ``memory_format``, and otherwise such a copy."""
    return input if input.is_contiguous(memory_format) else clone(input, memory_format=memory_format)


class _Transfer(Primitive):
    """A copy on the backend ``to``, from the backend ``source``."""

    def _backend_for(self, tensors: list[Description], options: dict[str, Any]) -> Backend:
        if not tensors[0].backend._has_values and options["to"]._has_values:
            raise _device.NoValuesError("to: a meta tensor has no values to copy. Use to_empty() to get memory.")
        return options["to"]


def _transferred(backend: Backend, x: Array, *, source: Backend, to: Backend, non_blocking: bool) -> Array:
    return _kernels.transfer(to, x, source=source, non_blocking=non_blocking)


_transfer = _Transfer(
    _transferred,
    "to_device",
    results=lambda x, to: Result(x.shape, order=x.dense_order),
    batching=families.leading,
    tangent=families.linear,
    widens="",
)
_transfer.gradients(lambda grad, source: _moved(grad, source))


def _moved(input: Tensor, backend: Backend, non_blocking: bool = False) -> Tensor:
    backend._native_dtype(input._dtype)
    return _transfer(input, source=input._backend, to=backend, non_blocking=non_blocking)


def parse_destination(op: str, args: Sequence[Any], device: Any, dtype: Any) -> tuple[Any, DType | None, list[Any]]:
    """Read the arguments of ``to``: return the device, the dtype, and the positional flags after them."""
    flags = []
    for arg in args:
        if isinstance(arg, Tensor):
            device, dtype = arg.device, arg._dtype
        elif isinstance(arg, DType | type):
            dtype = _dtypes.BY_PYTHON_TYPE.get(arg, arg) if isinstance(arg, type) else arg
        elif isinstance(arg, bool):
            flags.append(arg)
        elif arg is not None:
            device = arg
    if not isinstance(dtype, DType | None):
        raise TypeError(f"{op}: dtype must be a tensorlite dtype, got {dtype!r}")
    return device, dtype, flags


@method()
@planned
def to(
    input: Tensor,
    *args: Any,
    device: Any = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: _device.memory_format | None = None,
) -> Tensor:
    """Convert to a dtype, a device or a backend, or to those of another tensor. Returns itself if nothing changes."""
    if len(args) == 1 and type(args[0]) is DType and device is dtype is memory_format is None and not copy:
        return input if args[0] is input._dtype else _convert(input, dtype=args[0])
    device, dtype, flags = parse_destination("to", args, device, dtype)
    result, backend = input, input._backend if device is None else for_device(device)
    moves = backend.device is not input.device or (names_backend(device) and backend is not input._backend)
    if moves and input._dtype in backend._native:
        result, moves = _moved(result, backend, non_blocking or any(flags[:1])), False
    if dtype is not None and dtype is not input._dtype:
        result = _convert(result, dtype=dtype)
    if moves:
        result = _moved(result, backend)
    if memory_format not in (None, _FORMATS.preserve_format):
        result = contiguous(result, memory_format or _FORMATS.contiguous_format)
    return clone(input) if result is input and (copy or any(flags[1:])) else result


@method()
@planned
def cpu(input: Tensor) -> Tensor:
    """Return ``to("cpu")``."""
    return to(input, "cpu")


@method()
def cuda(input: Tensor, device: Any = None, non_blocking: bool = False) -> Tensor:
    """Return ``to("cuda")``."""
    place = _device.device("cuda" if device is None else device)
    if place.type != "cuda":
        raise RuntimeError(f"cuda: needs a cuda device, got {device!r}")
    return to(input, place, non_blocking=non_blocking)


@method()
@planned
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """Convert to the dtype and the device of ``other``."""
    return to(input, device=other.device, dtype=other._dtype)


def _shorthand(name: str, dtype: DType) -> None:
    @planned
    def convert(input: Tensor, *, memory_format: _device.memory_format | None = None) -> Tensor:
        return to(input, dtype=dtype, memory_format=memory_format)

    method()(named(name, f"Return ``to({dtype})``.", convert))


for _name, _dtype in {
    "bool": "bool", "byte": "uint8", "char": "int8", "short": "int16", "int": "int32", "long": "int64",
    "half": "float16", "bfloat16": "bfloat16", "float": "float32", "double": "float64",
    "cfloat": "complex64", "cdouble": "complex128",
}.items():  # fmt: skip
    _shorthand(_name, _dtypes.BY_NAME[_dtype])


@method()
@planned
def copy_(input: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    """Overwrite with ``src``, which broadcasts and may have any dtype and device."""
    if not isinstance(src, Tensor):
        if as_number(src) is None:
            raise TypeError(f"copy_: needs a Tensor or a number, got {type(src).__name__}")
        return input.fill_(src)
    _shapes.check_broadcasts_to("copy_", "the source", src._shape, input._shape)
    return writes.write("copy_", input, src if src.device is input.device else to(src, input, non_blocking))


@method()
def numpy(input: Tensor, *, force: bool = False) -> Any:
    """Return a NumPy array that shares this CPU tensor's memory. ``force`` detaches and moves it if need be."""
    if force:
        input = cpu(input.detach())
    if input.device is not _device.CPU:
        raise TypeError(f"numpy: cannot convert a tensor on {input.device}. Use .cpu() first.")
    if LOCAL.state.recording and input.requires_grad:
        raise RuntimeError("numpy: cannot be called on a tensor that requires grad. Use .detach().numpy().")
    before = input._storage and input._storage.exported
    array, storage = _host.plain_view(input._export()), input._shared_storage()
    if array.base is storage.array.base:  # which then counts the references to it
        storage.exported = before or AS_ARRAY
    return array


@special
def __array__(input: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    return numpy(input).__array__(dtype, copy=copy)


@special
def __array_wrap__(input: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
    """NumPy calls this to make the results of its functions tensors. As in PyTorch, even a 0-d one stays a tensor."""
    return from_numpy(array) if array.dtype in _host.DTYPE_OF else array


@method()
def tolist(input: Tensor) -> Any:
    """Return the values as nested lists of Python numbers."""
    return _host.to_list(input._to_host())


@method()
def item(input: Tensor) -> Any:
    """Return the one element as a Python number."""
    if input._description.numel != 1:
        raise RuntimeError(f"item: a tensor with {input.numel()} elements cannot be converted to a number")
    value = input._to_host().item()
    return float(value) if input._dtype.is_floating_point else value


def _as_python(kind: Callable[[Any], Any], name: str) -> None:
    def convert(input: Tensor) -> Any:
        if input.numel() != 1:
            raise ValueError(f"{name}: only a tensor with one element can be converted, got shape {input._shape}")
        return kind(item(input))

    special(named(f"__{name}__", "", convert))


for _kind in (int, float, complex):
    _as_python(_kind, _kind.__name__)


@special
def __bool__(input: Tensor) -> bool:
    if input.numel() != 1:
        raise RuntimeError(f"bool: the truth of a tensor of shape {input._shape} is ambiguous. Use any() or all().")
    return bool(item(input))


@special
def __index__(input: Tensor) -> int:
    if input.numel() != 1 or input._dtype._differentiable:
        raise TypeError(f"only an integer tensor with one element can be an index, got {input._describe()}")
    return int(item(input))


def user_attributes(input: Tensor) -> dict[str, Any]:
    return {name: value for name, value in vars(input).items() if not hasattr(Tensor, name)}


def deep_copy(input: Tensor, memo: dict[int, Any], values: Callable[[Tensor], Tensor] = clone) -> Tensor:
    """A tensor of the same class and attributes, with no gradient, on the memory that ``values`` makes."""
    if not input.is_leaf:
        raise RuntimeError("deepcopy: only leaf tensors can be copied. Use detach() or clone().")
    with no_grad():
        result = memo[id(input)] = values(input)._leaf(type(input), input.requires_grad)
    vars(result).update(copy.deepcopy(user_attributes(input), memo))
    return result


@special
def __copy__(input: Tensor) -> Tensor:
    result = input._leaf(type(input), input.requires_grad)
    vars(result).update(user_attributes(input))
    return result


@special
def __reduce__(input: Tensor) -> tuple[Any, ...]:
    if not input._backend._has_values:
        described = (type(input), input._dtype, input._shape, input._strides(), input.requires_grad)
        return _unpickle_meta_tensor, described, user_attributes(input) or None
    array = input._to_host()
    array = array if array.flags.c_contiguous and array.flags.writeable else array.copy()
    arguments = (type(input), array, str(input.device), input.requires_grad)
    return _unpickle_tensor, arguments, user_attributes(input) or None


def _unpickle_tensor(cls: type[Tensor], array: Any, device: str, requires_grad: bool) -> Tensor:
    """Pickles name this function, so its path and its arguments must never change."""
    return to(from_numpy(array), device)._leaf(cls, requires_grad)


def _unpickle_meta_tensor(
    cls: type[Tensor], dtype: DType, shape: _shapes.Shape, strides: _shapes.Shape, requires_grad: bool
) -> Tensor:
    """Pickles name this function too."""
    made = empty(0, dtype=dtype, device="meta").new_empty_strided(shape, strides)
    return made._leaf(cls, requires_grad)


_unpickle_tensor.__module__ = _unpickle_meta_tensor.__module__ = "tensorlite"

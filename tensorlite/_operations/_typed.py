"""The classes that name a dtype and a device at once, such as ``FloatTensor``, and the methods that use them."""

from __future__ import annotations

from typing import Any

from .. import _device, _dtypes, _shapes
from .._core.overriding import DisableTorchFunction
from .._core.tensor import Tensor
from .._dispatch.publishing import attribute, function, internal, method, named
from .._dtypes import DType
from ..backends import _host
from ..backends._selection import for_data, for_device, get_backend, serving, set_default_backend
from ._conversion import to
from ._creation import as_tensor, empty
from ._storage import UntypedStorage
from ._subclasses import instance_of

PREFIXES = {
    _dtypes.BY_NAME[name]: prefix
    for name, prefix in {
        "bool": "Bool", "uint8": "Byte", "int8": "Char", "int16": "Short", "int32": "Int", "int64": "Long",
        "float16": "Half", "bfloat16": "BFloat16", "float32": "Float", "float64": "Double",
        "complex64": "ComplexFloat", "complex128": "ComplexDouble",
        "uint16": "UInt16", "uint32": "UInt32", "uint64": "UInt64",
    }.items()
}  # fmt: skip


def _construct(op: str, args: tuple[Any, ...], dtype: DType, device: Any) -> Tensor:
    """One tensor or storage gives a view, one sequence gives its values, and sizes give uninitialised memory."""
    first = args[0] if len(args) == 1 else None
    if isinstance(first, Tensor):
        if first._dtype is not dtype or first.device is not for_device(device).device:
            raise TypeError(f"{op}: needs a tensor that is already {dtype}, got {first._describe()}. Use to().")
        return first.view(first._shape)
    if isinstance(first, UntypedStorage):
        return empty(0, dtype=dtype, device=first.device).set_(first)
    if isinstance(first, list | tuple | range | _host.ARRAY_TYPE) and not isinstance(first, _shapes.Size):
        return as_tensor(first, dtype, device)
    return empty(*args or (0,), dtype=dtype, device=device)


def _from_arguments(*args: Any, device: Any = None) -> Tensor:
    with DisableTorchFunction():
        if len(args) == 1 and isinstance(args[0], Tensor):  # of any dtype
            return args[0].view(args[0]._shape)
        if device is None and not get_backend()._has_values:  # as in PyTorch, this older form stays on the CPU
            device = "cpu"
        return _construct("Tensor", args, _dtypes.get_default_dtype(), device)


def _is_built_in_init(cls: type[Tensor]) -> bool:
    """A subclass with no ``__new__`` may take any arguments in ``__init__``, and give the data to Tensor's."""
    return cls.__new__ is Tensor.__new__ and cls.__init__ is not Tensor.__init__


def _new(cls: type[Tensor], /, *args: Any, **kwargs: Any) -> Tensor:
    try:
        return instance_of(cls, _from_arguments(*args, **kwargs))
    except (TypeError, ValueError, RuntimeError):
        if _is_built_in_init(cls):
            return object.__new__(cls)
        raise


Tensor.__new__ = staticmethod(_new)  # type: ignore[method-assign,assignment]


@internal
def __init__(input: Tensor, *args: Any, **kwargs: Any) -> None:
    """``Tensor(2, 3)`` is uninitialised, and ``Tensor([2, 3])`` holds those values. Both have the default dtype."""
    if args and _is_built_in_init(type(input)):
        source = instance_of(type(input), _from_arguments(*args, **kwargs))
        input._start_from(source)
        input._node, input._view, input._notes = source._node, source._view, source._notes


class TensorType(type):
    """Calling one of these classes makes a plain tensor, and ``isinstance`` looks at the dtype and the device."""

    dtype: DType
    is_cuda: bool
    layout, is_sparse = _device.layout.strided, False

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        kind = "cuda" if cls.is_cuda else "cpu"
        if device is not None and _device.device(device).type != kind:
            raise RuntimeError(f"{cls.__name__}: makes tensors on {kind}, but got device={device!r}")
        return _construct(cls.__name__, args, cls.dtype, kind if device is None else device)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor) and TYPES.get(typename(value)) is cls


TYPES = {
    f"torch{where}.{prefix}Tensor": TensorType(
        f"{prefix}Tensor", (), {"dtype": dtype, "is_cuda": bool(where), "__module__": "tensorlite" + where}
    )
    for where in ("", ".cuda")
    for dtype, prefix in PREFIXES.items()
}


def classes(module: str) -> list[Any]:
    """The ten classes that PyTorch has in ``module``, from ``BoolTensor`` to ``DoubleTensor``."""
    return [each for each in TYPES.values() if each.__module__ == module][:10]


def _tensor_type(op: str, given: Any) -> TensorType:
    if given is Tensor or given == "torch.Tensor":
        given = typename(empty(0))
    found = TYPES.get(given) if isinstance(given, str) else given
    if not isinstance(found, TensorType):
        error = ValueError if isinstance(given, str) else TypeError
        raise error(f"{op}: needs a type such as FloatTensor or 'torch.FloatTensor', got {given!r}")
    return found


@function(out=False)
def typename(obj: Any) -> str:
    """Return the name of a tensor's type, such as ``"torch.FloatTensor"``, or the dotted name of any other type."""
    if isinstance(obj, Tensor):
        sparse = "" if obj.layout is _device.layout.strided else ".sparse"
        prefix = PREFIXES.get(obj._dtype) or obj._dtype._name.capitalize()
        return f"torch{'.cuda' * obj.is_cuda}{'.meta' * obj.is_meta}{sparse}.{prefix}Tensor"
    owner = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{owner.__module__}.{owner.__qualname__}".removeprefix("builtins.")


def _type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is None:
        return typename(input)
    if isinstance(dtype, DType):
        return to(input, dtype=dtype)
    if isinstance(dtype, str) and dtype.startswith("torch.meta."):
        return to(input, dtype=_tensor_type("type", dtype.replace(".meta", "")).dtype, device="meta")
    wanted = _tensor_type("type", dtype)
    device = None if wanted.is_cuda == input.is_cuda and not input.is_meta else "cuda" if wanted.is_cuda else "cpu"
    return to(input, dtype=wanted.dtype, device=device, non_blocking=non_blocking)


method()(named("type", "Convert to a dtype or a type such as ``FloatTensor``. With neither, name the type.", _type))


@method()
def new(input: Tensor, *args: Any, device: Any = None) -> Tensor:
    """Like ``Tensor(...)``, with this tensor's dtype and device."""
    return _construct("new", args, input._dtype, for_data(input._backend) if device is None else device)


@method()
def get_device(input: Tensor) -> int:
    """Return the index of the GPU, or -1."""
    return (input.device.index or 0) if input.is_cuda else -1


def _device_test(kind: str) -> None:
    def is_on(input: Tensor) -> bool:
        return input.device.type == kind

    attribute(named(f"is_{kind}", f"Whether the device's type is {kind}.", is_on))


for _kind in ("mps", "xpu", "meta"):
    _device_test(_kind)


@function(out=False)
def set_default_device(device: Any) -> None:
    """Make new tensors on ``device`` from now on, by choosing the backend that serves it. None is the CPU."""
    if (wanted := serving("cpu" if device is None else device)).device is not get_backend().device:
        set_default_backend(wanted)


@function(out=False)
def get_default_device() -> _device.device:
    """Return the device on which new tensors are made."""
    return for_device(None).device


@function(out=False)
def set_default_tensor_type(t: Any) -> None:
    """Set the default dtype and the default device to those of a type such as ``DoubleTensor``."""
    wanted = _tensor_type("set_default_tensor_type", t)
    device = serving("cuda" if wanted.is_cuda else "cpu").device
    _dtypes.set_default_dtype(wanted.dtype)
    set_default_device(device)

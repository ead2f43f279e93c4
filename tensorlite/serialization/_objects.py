"""The names that a checkpoint's pickle uses for PyTorch's objects, and what builds each of them here."""

from __future__ import annotations

import collections
from typing import Any, NamedTuple

from .. import _device, _dtypes, _shapes
from .._core.tensor import Tensor
from .._operations import _storage, _typed
from .._operations._conversion import _unpickle_meta_tensor
from ..nn.parameter import Buffer, Parameter
from ..sparse._creation import from_parts
from ..torch_version import TorchVersion
from ._errors import BadFile, damaged, overclaims


class StorageType(NamedTuple):
    """Stands for a class such as ``torch.FloatStorage``."""

    dtype: _dtypes.dtype


STORAGE_TYPES = {dtype: StorageType(dtype) for dtype, prefix in _typed.PREFIXES.items() if "UInt" not in prefix}


class LoadedStorage(_storage.TypedStorage):
    """A record of a file: its elements on the CPU or the meta device, and the device that its tensors go to."""

    def __init__(self, flat: Tensor) -> None:
        self._flat = flat
        self.target: Any = "cpu"
        self.moved: dict[_dtypes.dtype, Tensor] = {}

    def tensor(self, dtype: _dtypes.dtype, shape: _shapes.Shape, strides: _shapes.Shape, offset: int) -> Tensor:
        try:
            on_cpu = _storage.placed(self._flat, dtype, shape, strides, offset)
        except ValueError as error:
            raise overclaims(f"a tensor of {error}") from None
        if dtype not in self.moved:
            self.moved[dtype] = _storage.as_flat(self._flat, dtype).to(self.target)
        moved = self.moved[dtype]
        if moved._storage is on_cpu._storage or not on_cpu.numel():
            return on_cpu.to(self.target)
        return moved.as_strided(shape, strides, offset).data


def tensor_v3(
    storage: Any, offset: Any, size: Any, stride: Any, requires_grad: Any, hooks: Any, dtype: Any, lazy: Any = None
) -> Tensor:
    numbers = (offset, *size, *stride)
    if not isinstance(storage, LoadedStorage) or len(size) != len(stride) or len(size) > _shapes.MAX_DIMS:
        raise damaged(f"a tensor has shape {size} and strides {stride} on {type(storage).__name__}")
    if not all(type(each) is int and 0 <= each < 1 << 59 for each in numbers):
        raise damaged(f"a tensor has shape {size}, strides {stride} and offset {offset}")
    result = storage.tensor(dtype, _shapes.as_shape("load", size), tuple(stride), offset)
    lazy = lazy or {}  # PyTorch puts off these two ops, and saves the values from before them
    result = result.conj() if lazy.get("conj") else result
    return (-result if lazy.get("neg") else result).requires_grad_(bool(requires_grad))


def tensor_v2(
    storage: Any, offset: Any, size: Any, stride: Any, requires_grad: Any, hooks: Any, lazy: Any = None
) -> Tensor:
    return tensor_v3(storage, offset, size, stride, requires_grad, hooks, storage.dtype, lazy)


def tensor_v1(storage: Any, offset: Any, size: Any, stride: Any) -> Tensor:
    return tensor_v2(storage, offset, size, stride, False, None)


def meta_tensor(dtype: Any, size: Any, stride: Any, requires_grad: Any) -> Tensor:
    try:
        return _unpickle_meta_tensor(Tensor, dtype, size, stride, bool(requires_grad))
    except RuntimeError as error:
        raise damaged(str(error)) from None


def sparse_tensor(layout: _device.layout, parts: tuple[Any, ...]) -> Tensor:
    try:
        return from_parts(layout, *parts)
    except RuntimeError as error:
        raise damaged(str(error)) from None


def _with_attributes(tensor: Tensor, state: Any) -> Tensor:
    if hasattr(tensor, "__setstate__"):
        tensor.__setstate__(state)
        return tensor
    for part in state if isinstance(state, tuple) else (state,):  # a tuple holds the __dict__ and the slots
        for name, value in (part or {}).items():
            if hasattr(Tensor, name):
                raise damaged(f"it sets the tensor attribute {name!r}")
            setattr(tensor, name, value)
    return tensor


def parameter(data: Tensor, requires_grad: bool, hooks: Any) -> Tensor:
    return Parameter(data, requires_grad)


def parameter_with_state(data: Tensor, requires_grad: bool, hooks: Any, state: Any) -> Tensor:
    return _with_attributes(Parameter(data, requires_grad), state)


def tensor_of_class(build: Any, cls: type[Tensor], args: tuple[Any, ...], state: Any) -> Tensor:
    plain = build(*args)
    if not (isinstance(plain, Tensor) and issubclass(cls, Tensor)):
        raise damaged(f"it makes a tensor of the class {cls} from a {type(plain).__name__}")
    return _with_attributes(plain if cls is Tensor else plain._leaf(cls, plain.requires_grad), state)


def get_layout(name: str) -> _device.layout:
    if (short := name.removeprefix("torch.")) not in _device.layout.__members__:
        raise BadFile(f"uses the layout {name}, which tensorlite does not have")
    return _device.layout[short]


# The two functions below are how pickle's protocol 2 spells bytes. The real ones would take any codec, or a size.
def _encode(text: str, codec: str) -> bytes:
    if codec not in ("latin1", "latin-1"):
        raise damaged(f"it asks for the codec {codec!r}")
    return text.encode(codec)


def _bytearray(data: Any = b"", *codec: str) -> bytearray:
    return bytearray(_encode(data, *codec) if codec else memoryview(data))


PYTORCH_NAMES: dict[str, Any] = {
    "torch._utils._rebuild_tensor": tensor_v1,
    "torch._utils._rebuild_tensor_v2": tensor_v2,
    "torch._utils._rebuild_tensor_v3": tensor_v3,
    "torch._utils._rebuild_meta_tensor_no_storage": meta_tensor,
    "torch._utils._rebuild_sparse_tensor": sparse_tensor,
    "torch._utils._rebuild_parameter": parameter,
    "torch._utils._rebuild_parameter_with_state": parameter_with_state,
    "torch._tensor._rebuild_from_type_v2": tensor_of_class,
    "torch.serialization._get_layout": get_layout,
    "torch.nn.parameter.Parameter": Parameter,
    "torch.nn.parameter.Buffer": Buffer,
    "torch.Tensor": Tensor,
    "torch.Size": _shapes.Size,
    "torch.device": _device.device,
    "torch.storage.UntypedStorage": StorageType(_dtypes.uint8),
    "torch.torch_version.TorchVersion": TorchVersion,
    **_typed.TYPES,
    **{f"torch.{name}": dtype for name, dtype in _dtypes.BY_NAME.items()},
    **{f"torch.{_typed.PREFIXES[dtype]}Storage": kind for dtype, kind in STORAGE_TYPES.items()},
}
PYTHON_NAMES: dict[str, Any] = {
    "collections.OrderedDict": collections.OrderedDict,
    "collections.Counter": collections.Counter,
    "builtins.set": set,
    "builtins.complex": complex,
    "builtins.bytes": lambda: b"",
    "builtins.bytearray": _bytearray,
    "_codecs.encode": _encode,
}

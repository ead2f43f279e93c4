"""Turning an object into a pickle that PyTorch reads, and the records of bytes that the pickle refers to."""

from __future__ import annotations

import io
import itertools
import pickle
import sys
import types
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from .. import _device, _dtypes, _shapes
from .._core.storage import Storage
from .._core.tensor import Tensor
from .._operations._conversion import user_attributes
from .._operations._storage import UntypedStorage
from ..backends import _kernels
from ..backends._kernels import raw, views
from ..nn import Module, Parameter
from ..sparse._tensor import SparseTensor
from ..torch_version import TorchVersion
from . import _objects

_NAMES = {id(value): name for name, value in _objects.PYTORCH_NAMES.items()}

_no_hooks: Any = OrderedDict


def _pytorch_name(obj: Any) -> str | None:
    """The dotted name that PyTorch has for one of our dtypes, public classes or public functions."""
    if id(obj) in _NAMES or not isinstance(obj, type | types.FunctionType):
        return _NAMES.get(id(obj))
    (package, *parts), name = str(obj.__module__).split("."), obj.__name__
    public = list(itertools.takewhile(lambda part: not part.startswith("_"), parts))
    for place in (public, []) if package == "tensorlite" and not name.startswith("_") else ():
        if getattr(sys.modules.get(".".join([package, *place])), name, None) is obj:
            return ".".join(["torch", *place, name])
    return None


@dataclass
class Record:
    """The bytes of one storage."""

    key: str
    data: Any
    dtype: _dtypes.dtype
    location: str

    @property
    def count(self) -> int:
        return len(self.data) // self.dtype.itemsize


class _AsPyTorch(pickle._Pickler):
    """Only the pickler that is written in Python can name a global without importing it."""

    memo: Any
    write: Any
    memoize: Any
    records: dict[Storage, Record]
    id_suffix: tuple[None, ...]

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if id(obj) not in self.memo and (path := _pytorch_name(obj)):
            module, _, name = path.rpartition(".")
            self.write(pickle.GLOBAL + f"{module}\n{name}\n".encode())
            self.memoize(obj)
        else:  # PyTorch's safe loader refuses its own class of versions, so ours is saved as text
            super().save(str(obj) if type(obj) is TorchVersion else obj, save_persistent_id)  # type: ignore[misc]

    def persistent_id(self, obj: Any) -> Any:
        obj = self.record_of(obj._flat) if isinstance(obj, UntypedStorage) else obj
        if not isinstance(obj, Record):
            return None
        return "storage", _objects.STORAGE_TYPES[obj.dtype], obj.key, obj.location, obj.count, *self.id_suffix

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Tensor):
            return self.reduce_tensor(obj)
        if isinstance(obj, Module):
            return self.reduce_module(obj)
        if isinstance(obj, _shapes.Size):
            return _shapes.Size, (tuple(obj),)
        if isinstance(obj, _device.layout):
            return _objects.get_layout, (f"torch.{obj.name}",)
        return NotImplemented

    def reduce_module(self, module: Module) -> Any:
        """Add the hook tables that PyTorch needs. With hooks, leave them out, so that it fails and never skips one."""
        reduced = list(module.__reduce_ex__(2))
        if len(reduced) > 2 and isinstance(reduced[2], dict) and not any(module._call_hooks_by_name.values()):
            reduced[2] = reduced[2] | {"_forward_hooks": _no_hooks(), "_backward_hooks": _no_hooks()}
        return tuple(reduced)

    def reduce_tensor(self, x: Tensor) -> Any:
        cls, state = type(x), user_attributes(x)
        base = SparseTensor if isinstance(x, SparseTensor) else Tensor
        if cls.__reduce_ex__ is not base.__reduce_ex__ or cls.__reduce__ is not base.__reduce__:
            return NotImplemented
        if isinstance(x, Parameter):
            args = x.detach(), x.requires_grad, _no_hooks()
            return (_objects.parameter_with_state, (*args, state)) if state else (_objects.parameter, args)
        if isinstance(x, SparseTensor):
            return _objects.sparse_tensor, (x.layout, x._parts())
        build, args = self.reduce_dense(x)
        return (_objects.tensor_of_class, (build, cls, args, state)) if state or cls is not Tensor else (build, args)

    def reduce_dense(self, x: Tensor) -> tuple[Any, Any]:
        if x.is_meta:
            return _objects.meta_tensor, (x.dtype, x._shape, x._strides(), x.requires_grad)
        flipped = min(x._strides(), default=0) < 0  # which the format cannot express
        kept = x.detach()._copy_in_order(None) if flipped else x
        kept._settle()
        record, (strides, offset) = self.record_of(kept), kept._geometry()
        if kept._backend._strided:
            start, address = views.span(x._backend, kept._ensure_storage().array), x._backend._address
            offset = (address(kept._read()) - address(start)) // x.dtype.itemsize
        args = record, offset if x.numel() else 0, x._shape, strides, x.requires_grad, _no_hooks()
        return (_objects.tensor_v2, args) if record.dtype is x.dtype else (_objects.tensor_v3, (*args, x.dtype))

    def record_of(self, x: Tensor) -> Record:
        if x.is_meta:
            raise _device.NoValuesError("save: a storage on the meta device has no bytes to save")
        storage = x._ensure_storage()
        if storage not in self.records:
            root = _kernels.to_host(
                x._backend, views.span(x._backend, storage.array) if x._backend._strided else storage.array
            )
            data = raw.span(root if root.flags.c_contiguous else root.copy())
            typed = x.dtype in _objects.STORAGE_TYPES and len(data) % x.dtype.itemsize == 0
            location = str(x.device) if x.is_cuda else "cpu"
            self.records[storage] = Record(str(len(self.records)), data, x.dtype if typed else _dtypes.uint8, location)
        return self.records[storage]


def dump(obj: object, pickle_module: Any, protocol: int, legacy: bool) -> tuple[bytes, list[Record]]:
    cls: Any = _AsPyTorch
    if pickle_module is not pickle:
        if not issubclass(pickle_module.Pickler, pickle._Pickler):
            raise TypeError("save: pickle_module must be pickle, or extend its Python pickler as dill does")
        cls = type("Pickler", (_AsPyTorch, pickle_module.Pickler), {})
    pickler = cls(file := io.BytesIO(), protocol)
    pickler.records, pickler.id_suffix = {}, (None,) * legacy
    pickler.dump(obj)
    return file.getvalue(), list(pickler.records.values())

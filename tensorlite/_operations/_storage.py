"""A tensor's memory as bytes, and tensors on memory that is given as bytes."""

from __future__ import annotations

import array
import mmap
import os
import weakref
from copy import deepcopy
from typing import IO, Any

from .. import _device, _dtypes, _shapes
from .._core import writes
from .._core.modes import LOCAL
from .._core.tensor import Tensor, wrap, wrap_foreign
from .._dispatch.publishing import function, method, special
from .._dtypes import DType
from .._shapes import Shape
from ..backends import _host
from ..backends._kernels import raw, views
from ..backends._selection import for_device
from ._conversion import deep_copy
from ._creation import empty, from_numpy, tensor
from ._exchange import from_dlpack
from ._strided import whole_storage

_MAPPED: weakref.WeakKeyDictionary[mmap.mmap, os.stat_result] = weakref.WeakKeyDictionary()


def map_file(file: IO[bytes], size: int = 0, shared: bool = False) -> mmap.mmap:
    """Map the first ``size`` bytes of a file, or all, and remember it, so that ``save`` does not write under them."""
    mapping = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_WRITE if shared else mmap.ACCESS_COPY)
    _MAPPED[mapping] = os.fstat(file.fileno())
    return mapping


def is_mapped(file: os.stat_result) -> bool:
    return any(os.path.samestat(file, each) for each in _MAPPED.copy().values())


class UntypedStorage:
    """The bytes that a tensor and its views share."""

    def __init__(self, size: int = 0, *, device: Any = None) -> None:
        self._flat = empty(size, dtype=_dtypes.uint8, device=device)

    @classmethod
    def from_file(cls, filename: str, shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """Map the first ``nbytes`` of a file. Writes reach the file only if ``shared``."""
        with open(filename, "r+b" if shared else "rb") as file:
            if nbytes > (size := os.fstat(file.fileno()).st_size):
                raise RuntimeError(f"from_file: {filename} has {size} bytes, fewer than {nbytes}")
            mapped = map_file(file, nbytes, shared) if nbytes else b""
        flat = own_flat(mapped, _dtypes.uint8)
        flat._shared_storage().exported = shared  # other processes may then write it
        return holding(flat)

    def _new_shared(self, size: int, *, device: Any = None) -> UntypedStorage:
        """Memory that a collate function fills in a loader's worker. The loader moves a batch between processes."""
        return holding(self._flat.new_empty(size, device=device))

    @property
    def device(self) -> _device.device:
        return self._flat.device

    def __len__(self) -> int:
        return self._flat.numel()

    size = __len__

    def nbytes(self) -> int:
        return self._flat.nbytes

    def __sizeof__(self) -> int:
        return super().__sizeof__() + self.nbytes()

    def data_ptr(self) -> int:
        return self._flat.data_ptr() if len(self) else 0

    def tolist(self) -> list[int]:
        return self._flat.tolist()

    def __getitem__(self, index: int | slice) -> Any:
        """One element, or for a slice a storage on the same memory, whose offsets count from its own start."""
        if not isinstance(index, slice):
            return self._flat[index].item()
        if index.step not in (None, 1):
            raise RuntimeError(f"a slice of a storage needs a step of 1, got {index.step}")
        if self._flat.is_meta:
            return holding(self._flat.new_empty(self._flat[index].shape))
        part = wrap_foreign(self._flat[index]._read(), self._flat._backend)
        self._flat._shared_storage().add_part(part._shared_storage())
        return holding(part)

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self._flat[index] = value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._flat.__array__(dtype, copy)

    def to(self, *, device: Any, non_blocking: bool = False) -> UntypedStorage:
        return holding(self._flat.to(device, non_blocking=non_blocking))

    def cpu(self) -> UntypedStorage:
        return self.to(device="cpu")

    def cuda(self, device: Any = None, non_blocking: bool = False) -> UntypedStorage:
        return holding(self._flat.cuda(device, non_blocking))

    def untyped(self) -> UntypedStorage:
        return self if type(self) is UntypedStorage else untyped_storage(self._flat)

    def is_shared(self) -> bool:
        return self._flat.is_shared()


class TypedStorage(UntypedStorage):
    """A storage that counts in elements of a dtype."""

    @property
    def dtype(self) -> DType:
        return self._flat.dtype


UntypedStorage.__module__ = TypedStorage.__module__ = "tensorlite"


def holding(data: Tensor) -> UntypedStorage:
    storage = object.__new__(UntypedStorage if data.dtype is _dtypes.uint8 else TypedStorage)
    storage._flat = data
    return storage


def pointing_at(input: Tensor, array: Any) -> Tensor:
    """A tensor with no history, for another array on the memory of a strided tensor."""
    alias = input.data
    alias._point_at(array)
    return alias


def own_flat(buffer: Any, dtype: DType) -> Tensor:
    """Take over a buffer as a 1-d CPU tensor."""
    return wrap(raw.strided(buffer, dtype, (len(buffer) // dtype.itemsize,), (1,)), for_device("cpu"))


def placed(flat: Tensor, dtype: DType, shape: Shape, strides: Shape, offset: int) -> Tensor:
    """A tensor with no history on the memory of a strided vector."""
    if flat.is_meta:
        data = whole_storage(flat).view(_dtypes.uint8)
        try:
            return data[: len(data) - len(data) % dtype.itemsize].view(dtype).as_strided(shape, strides, offset).data
        except RuntimeError:
            raise ValueError(f"shape {shape} and strides {strides} at {offset} exceed {len(data)} bytes") from None
    data = views.span(flat._backend, flat._read())
    return pointing_at(flat, views.view_bytes(flat._backend, data, dtype, shape, strides, offset))


def as_flat(flat: Tensor, dtype: DType) -> Tensor:
    """The memory of a strided vector, read as another dtype."""
    return placed(flat, dtype, (flat.nbytes // dtype.itemsize,), (1,), 0)


@method()
def untyped_storage(input: Tensor) -> Any:
    """Return the memory that this tensor shares with its views."""
    if input.is_meta:
        return holding(whole_storage(input).view(_dtypes.uint8).data)
    if not input._backend._strided or input._description.format is not None:
        input.data_ptr()  # which raises
    input._settle()
    return holding(pointing_at(input, views.span(input._backend, input._ensure_storage().array)))


@method()
def storage(input: Tensor) -> Any:
    """Like ``untyped_storage``, counted in elements."""
    return holding(as_flat(untyped_storage(input)._flat, input.dtype))


@special
def __deepcopy__(input: Tensor, memo: dict[int, Any]) -> Tensor:
    def values(x: Tensor) -> Tensor:
        """Tensors that share memory go on sharing the copy of it."""
        if x._is_sparse or x._owns_memory() or not x._backend._strided or not x.numel():
            return x.clone()
        whole, cell = untyped_storage(x)._flat, x._ensure_storage()
        if min((*x.stride(), *cell.array.strides, 0)) < 0:
            return x.clone()
        if id(cell) not in memo:
            memo[id(cell)] = whole.clone()
        return placed(memo[id(cell)], x.dtype, x._shape, x.stride(), x.storage_offset())

    result = deep_copy(input, memo, values)
    result._grad = deepcopy(input._grad, memo)
    return result


@method()
def set_(input: Tensor, source: Any = None, storage_offset: int = 0, size: Any = None, stride: Any = None) -> Tensor:
    """Make this tensor share the memory of a tensor, or of a storage with the given geometry, and return it."""
    if LOCAL.state.recording and (input.requires_grad or getattr(source, "requires_grad", False)):
        raise RuntimeError("set_: cannot be differentiated. Use no_grad().")
    source = input.new_empty(0) if source is None else source
    if isinstance(source, Tensor | TypedStorage) and (source.dtype, source.device) != (input.dtype, input.device):
        raise RuntimeError(f"set_: needs a source of {input.dtype} on {input.device}, got {source.dtype}")
    if size is not None:
        if isinstance(source, Tensor):
            source, storage_offset = untyped_storage(source), storage_offset + source.storage_offset()
        shape = _shapes.as_shape("set_", size)
        strides = _shapes.as_shape("set_", stride) if stride else _shapes.dense_strides(shape)
        try:
            source = placed(source._flat, input.dtype, shape, strides, storage_offset)
        except ValueError as error:
            raise RuntimeError(f"set_: {error}") from None
    input.data = source if isinstance(source, Tensor) else as_flat(source._flat, input.dtype)
    input._own_notes().epoch += 1
    writes.count_write(input)
    return input


@function(out=False)
def frombuffer(buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False) -> Tensor:
    """Return a 1-d tensor on the memory of a buffer: ``count`` elements, or all, after ``offset`` bytes."""
    data = memoryview(buffer).cast("B")
    if not count or not 0 <= offset < len(data):
        raise ValueError(
            f"frombuffer: needs a count other than 0 and an offset below {len(data)}, got {count}, {offset}"
        )
    size = len(data) - offset if count < 0 else count * dtype.itemsize
    if size % dtype.itemsize or offset + size > len(data):
        raise ValueError(f"frombuffer: {len(data) - offset} bytes do not hold {size / dtype.itemsize:g} of {dtype}")
    array = raw.strided(data[offset:], dtype, (size // dtype.itemsize,), (1,))
    return from_numpy(array).requires_grad_(requires_grad)


@function(out=False)
def from_file(filename: str, shared: bool | None = None, size: int = 0, *, dtype: DType | None = None) -> Tensor:
    """Map ``size`` elements of a file as a 1-d tensor. Writes reach the file only if ``shared``."""
    dtype = dtype or _dtypes.get_default_dtype()
    return as_flat(UntypedStorage.from_file(filename, bool(shared), size * dtype.itemsize)._flat, dtype)


@function(out=False)
def asarray(
    obj: Any,
    *,
    dtype: DType | None = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """Make a tensor of a tensor, array, buffer or numbers. It shares memory if it can, unless ``copy`` says."""
    if isinstance(obj, Tensor):
        source = obj
    elif isinstance(obj, _host.ARRAY_TYPE):
        source, device = from_numpy(obj), device or for_device(None).device
    elif hasattr(obj, "__dlpack__"):
        source = from_dlpack(obj)
    elif isinstance(obj, UntypedStorage):
        source = as_flat(obj._flat, dtype or _dtypes.get_default_dtype())
    elif isinstance(obj, bytes | bytearray | memoryview | array.array | mmap.mmap):
        source = frombuffer(obj, dtype=dtype or _dtypes.get_default_dtype())
    elif copy is False:
        raise ValueError(f"asarray: copy=False, but the memory of a {type(obj).__name__} cannot be shared")
    else:
        return tensor(obj, dtype=dtype, device=device, requires_grad=bool(requires_grad))
    result = source.to(device=device, dtype=dtype, copy=bool(copy))
    if copy is False and result is not source:
        raise ValueError(f"asarray: copy=False, but {source._describe()} must be copied to give {result._describe()}")
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.requires_grad_() if requires_grad else result.detach()


@function(out=False)
def is_storage(obj: object) -> bool:
    """Return whether ``obj`` is a storage."""
    return isinstance(obj, UntypedStorage)

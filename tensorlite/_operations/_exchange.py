"""The protocols through which other libraries take tensors and give theirs: the array API and DLPack."""

from __future__ import annotations

import importlib
from typing import Any

from .._core.tensor import Tensor, wrap_foreign
from .._device import CPU, layout
from .._dispatch.publishing import function, method, special
from ..backends import _dlpack
from ..backends._selection import for_data, for_device
from ._conversion import to
from ._creation import from_numpy

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


@special
def __array_namespace__(input: Tensor, *, api_version: str | None = None) -> Any:
    if api_version not in (None, *_API_VERSIONS):
        raise ValueError(f"api_version must be one of {', '.join(_API_VERSIONS)}, got {api_version!r}")
    return importlib.import_module("tensorlite.array_api")


@method()
def to_device(input: Tensor, device: Any, *, stream: Any = None) -> Tensor:
    """The array API's name for ``to(device)``."""
    if stream is not None:
        raise ValueError(f"to_device: stream must be None, got {stream!r}")
    return to(input, device=device)


@special
def __dlpack_device__(input: Tensor) -> tuple[int, int]:
    return _dlpack.CPU if input.device is CPU else input._read().__dlpack_device__()


@special
def __dlpack__(
    input: Tensor, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
) -> Any:
    if input.requires_grad:
        raise BufferError("a tensor that requires grad cannot be exported. Use detach().")
    if input.layout is not layout.strided:
        raise BufferError("a sparse tensor cannot be exported. Use to_dense().")
    if input.is_cuda and dl_device != _dlpack.CPU:
        shared = input._copy_in_order(None) if copy or min(input._strides(), default=0) < 0 else input
        for_data(input._backend)
        return shared._export().__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)
    if input.device is not CPU:
        if copy is False:
            raise BufferError(f"the backend {input._backend.name!r} does not share its arrays; leave out copy=False")
        input = to(input, CPU)
    elif copy or (copy is None and min(input._strides(), default=0) < 0):  # PyTorch aborts on a negative stride
        input = input._copy_in_order(None)
    stream = None if stream == -1 else stream  # PyTorch's way to ask for no synchronisation
    return _dlpack.to_capsule(input._export(), stream=stream, max_version=max_version, dl_device=dl_device)


@function(out=False)
def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """Return a tensor that shares the memory of another library's array, or of a DLPack capsule."""
    if isinstance(ext_tensor, Tensor) and not ext_tensor.requires_grad:
        shared = ext_tensor.detach()
    elif (index := _dlpack.gpu_of(ext_tensor)) is not None:
        backend = for_device(f"cuda:{index}")
        shared = wrap_foreign(backend.xp.from_dlpack(ext_tensor), backend)
    elif hasattr(ext_tensor, "__dlpack__") or _dlpack.is_capsule(ext_tensor):
        options = {} if device is None else {"dl_device": _dlpack.CPU, "copy": False if copy is False else None}
        shared = from_numpy(_dlpack.to_array(ext_tensor, **options))
    else:
        raise AttributeError(f"from_dlpack: needs an object with __dlpack__, got {type(ext_tensor).__name__}")
    result = to(shared, device=device, copy=bool(copy))
    if copy is False and result is not shared:
        raise ValueError(f"from_dlpack: moving from {shared.device} to {result.device} needs a copy")
    return result

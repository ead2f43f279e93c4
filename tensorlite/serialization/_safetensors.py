"""The safetensors format. Its own package reads it, but can write only to a path of its choosing or to memory."""

from __future__ import annotations

import importlib
import json
from collections.abc import Mapping
from typing import IO, Any

from .. import _device, _dtypes, _shapes
from .._core.tensor import Tensor
from .._operations._storage import own_flat
from ..backends._kernels import raw
from ._errors import BadFile, cut_short, damaged

_DTYPES = {
    "BOOL": _dtypes.bool_,
    "BF16": _dtypes.bfloat16,
    "C64": _dtypes.complex64,
    "F8_E4M3": _dtypes.float8_e4m3fn,
    "F8_E5M2": _dtypes.float8_e5m2,
} | {
    f"{name[0].upper()}{8 * dtype.itemsize}": dtype
    for name, dtype in _dtypes.BY_NAME.items()
    if name[0] in "fiu" and dtype not in _dtypes.FLOAT8
}


def _package(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise ModuleNotFoundError("safetensors files need a package: pip install safetensors", name=module) from None


def recognises(head: bytes) -> bool:
    return head[8:9] == b"{" and head[4:8] == bytes(4)  # the length of a JSON header, then the header


def write(file: IO[bytes], tensors: Any) -> None:
    if not isinstance(tensors, Mapping):
        raise ValueError(f"save: a .safetensors file holds a dict of tensors, got {type(tensors).__name__}")
    for name, x in tensors.items():
        if not isinstance(name, str) or name == "__metadata__" or not isinstance(x, Tensor):
            raise ValueError(f"save: a .safetensors file holds tensors by name, but {name!r} is {type(x).__name__}")
        if x.layout is not _device.layout.strided or x.dtype not in _DTYPES.values():
            raise ValueError(f"save: a .safetensors file cannot hold {name!r}, which is {x.layout} and {x.dtype}")
    ordered = sorted(tensors.items(), key=lambda entry: (-entry[1].dtype.itemsize, entry[0]))  # so that all are aligned
    codes = {dtype: code for code, dtype in _DTYPES.items()}
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}  # readers of PyTorch models look for this
    end = 0
    for name, x in ordered:
        start, end = end, end + x.nbytes
        header[name] = {"dtype": codes[x.dtype], "shape": x._shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for _, x in ordered:
        array = x._to_host()
        file.write(raw.span(array if array.flags.c_contiguous else array.copy()).data)


def read(file: IO[bytes]) -> dict[str, Tensor]:
    package, data = _package("safetensors"), file.read()
    try:
        entries = package.deserialize(data)
    except package.SafetensorError as error:
        raise _diagnosis(data, error) from None
    del data
    tensors = {}
    for name, entry in sorted(entries):
        if entry["dtype"] not in _DTYPES:
            raise BadFile(f"holds {name!r} as {entry['dtype']}, a dtype that tensorlite does not have")
        flat = own_flat(entry["data"], _DTYPES[entry["dtype"]])
        tensors[name] = flat.view(_shapes.as_shape("load", entry["shape"])).data
    return tensors


def _diagnosis(data: bytes, error: Exception) -> BadFile:
    start = 8 + int.from_bytes(data[:8], "little")
    if start > len(data):
        return cut_short(f"its header needs {start} bytes, and it has {len(data)}")
    try:
        header = json.loads(data[8:start])
        needed = start + max(entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__")
    except (ValueError, LookupError, TypeError, RecursionError):
        needed = 0
    if needed > len(data):
        return BadFile(f"is cut short, or claims more data than it holds: it needs {needed} bytes and has {len(data)}")
    return damaged(error)

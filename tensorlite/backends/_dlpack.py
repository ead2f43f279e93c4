"""DLPack capsules for host memory. NumPy makes and reads them, but it has no narrow floats and takes no bare one."""

from __future__ import annotations

import ctypes
import struct
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import _dtypes
from ._host import DTYPE_OF, NATIVE_DTYPES, address

CPU = (1, 0)  # DLPack's device type and number
_CUDA = 2
_UNSIGNED = 1  # its type code, and below those of the dtypes that NumPy must take for unsigned integers
_CODES = {_dtypes.bfloat16: 4, _dtypes.float8_e4m3fn: 10, _dtypes.float8_e5m2: 12}
# How far into each kind of capsule the type code lies: after the data pointer, the device and the rank.
_CODE_AT = {b"dltensor": struct.calcsize("Piii"), b"dltensor_versioned": struct.calcsize("IIPPQPiii")}

_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _type_code(capsule: Any) -> ctypes.c_uint8:
    name = _name(capsule)
    if name not in _CODE_AT:
        raise RuntimeError(f"from_dlpack: needs a DLPack capsule that has not been used yet, got {capsule!r}")
    return ctypes.c_uint8.from_address(_pointer(capsule, name) + _CODE_AT[name])


def is_capsule(value: Any) -> bool:
    return type(value).__name__ == "PyCapsule"


def gpu_of(source: Any) -> int | None:
    """The number of the GPU that holds the memory of a capsule or of an object with ``__dlpack__``, if one does."""
    if is_capsule(source):
        kind, index = (ctypes.c_int32 * 2).from_address(ctypes.addressof(_type_code(source)) - struct.calcsize("iii"))
    else:
        kind, index = source.__dlpack_device__() if hasattr(source, "__dlpack_device__") else CPU
    return index if kind == _CUDA else None


def to_capsule(array: np.ndarray, **options: Any) -> Any:
    if (dtype := DTYPE_OF[array.dtype]) not in _CODES:
        return array.__dlpack__(**options)
    capsule = array.view(f"u{dtype.itemsize}").__dlpack__(**options)
    _type_code(capsule).value = _CODES[dtype]
    return capsule


def to_array(source: Any, **options: Any) -> np.ndarray:
    """The memory of a capsule, or of an object with ``__dlpack__``."""
    try:
        capsule = source if is_capsule(source) else source.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = source.__dlpack__()
    code, is_old = _type_code(capsule), _name(capsule) == b"dltensor"
    if dtype := next((dtype for dtype, number in _CODES.items() if number == code.value), None):
        code.value = _UNSIGNED
    array = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    if is_capsule(source) and is_old:  # such a capsule has no read-only flag, which NumPy takes for a set one
        described = array.__array_interface__ | {"data": (address(array), False)}
        array = np.asarray(SimpleNamespace(__array_interface__=described, owner=array))
    return array.view(NATIVE_DTYPES[dtype]) if dtype else array

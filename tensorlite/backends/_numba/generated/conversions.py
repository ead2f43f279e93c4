"""How each dtype lies in memory, and becomes the lanes that are computed on. Half precision is computed as float32."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from llvmlite import ir

from .. import target
from .values import I32, Lanes, where

_I16, _FLOAT, _DOUBLE = ir.IntType(16), ir.FloatType(), ir.DoubleType()
_FLOATS = "float16", "bfloat16", "float32", "float64"
_FLOAT16_TO_32 = 2.0**112  # moves an exponent from the one's bias to the other's


@functools.cache
def kind_of(dtype: np.dtype) -> str:
    """As in formulas, or nothing for a dtype that has no lanes, such as a complex one or float8."""
    return dtype.kind if dtype.kind in "bui" else "f" if dtype.name in _FLOATS else ""


def is_half(dtype: np.dtype) -> bool:
    return dtype.itemsize == 2 and kind_of(dtype) == "f"


@functools.cache
def working(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32) if is_half(dtype) else dtype


def stored_type(dtype: np.dtype) -> Any:
    return {"float32": _FLOAT, "float64": _DOUBLE}.get(dtype.name) or ir.IntType(8 * dtype.itemsize)


def unpacked(builder: Any, stored: Any, dtype: np.dtype) -> Lanes:
    raw = Lanes(builder, stored, "u")
    if dtype.name == "bfloat16":
        return (raw.changed("zext", I32, "u") << 16).as_float()
    if dtype.name == "float16":
        return _from_float16(raw)
    return raw != 0 if dtype.kind == "b" else raw.made(stored, dtype.kind)


def packed(x: Lanes, dtype: np.dtype) -> Any:
    """What to store for lanes that are of the working type of ``dtype``."""
    if dtype.name == "bfloat16":
        bits = x.bits()
        nearest_even = bits + 0x7FFF + (bits >> 16 & 1)
        return (where(x != x, bits | 0x400000, nearest_even) >> 16).changed("trunc", _I16, "u").value
    if dtype.name == "float16":
        return _to_float16(x).value
    return x.changed("zext", ir.IntType(8), "u").value if dtype.kind == "b" else x.value


def _from_float16(raw: Lanes) -> Lanes:
    if target.CONVERTS_FLOAT16:
        return raw.changed("bitcast", ir.HalfType(), "f").changed("fpext", _FLOAT, "f")
    bits = raw.changed("zext", I32, "u")
    moved = (bits & 0x7FFF) << 13
    size = where((bits & 0x7C00) == 0x7C00, moved | 0x7F800000, (moved.as_float() * _FLOAT16_TO_32).bits())
    return (size | (bits & 0x8000) << 16).as_float()


def _to_float16(x: Lanes) -> Lanes:
    if target.CONVERTS_FLOAT16:
        return x.changed("fptrunc", ir.HalfType(), "f").changed("bitcast", _I16, "u")
    size = abs(x)
    bits = (size * (1 / _FLOAT16_TO_32)).bits()
    normal = bits + 0xFFF + (bits >> 13 & 1) >> 13
    denormal = (size + 0.5).bits() & 0x7FF  # beside a half, float32 has the spacing of the smallest float16
    result = where(size < 2.0**-14, denormal, where(size < 2.0**16, normal, 0x7C00))
    return (where(x != x, 0x7E00, result) | x.bits() >> 16 & 0x8000).changed("trunc", _I16, "u")


def _truncated(x: Lanes, bits: int) -> Lanes:
    """As on x86, NaN and what is out of range become the least integer."""
    least = -(2 ** (bits - 1))
    return where(abs(x) < -least, x, least).changed("fptosi", ir.IntType(bits), "i")


def converted(x: Lanes, dtype: np.dtype) -> Lanes:
    """As the working type of ``dtype``."""
    kind, element = kind_of(dtype), stored_type(working(dtype))
    if kind == "b":
        return x != 0
    if x.kind == "f" and kind != "f":
        return converted(_truncated(x, max(element.width, 32)), dtype)
    if x.kind == "f":
        return x if x.element == element else x.changed("fpext" if x.is_single else "fptrunc", element, kind)
    if kind == "f":
        return x.changed("sitofp" if x.kind == "i" else "uitofp", element, kind)
    if x.width == element.width:
        return x.made(x.value, kind)
    return x.changed("trunc" if x.width > element.width else "sext" if x.kind == "i" else "zext", element, kind)

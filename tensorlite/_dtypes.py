"""Element types and PyTorch's rules for combining them."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from ._remembered import forget_plans

Number = bool | int | float | complex

_CATEGORY = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
BY_NAME: dict[str, dtype] = {}


class dtype:
    """The type of a tensor's elements, such as ``tensorlite.float32``."""

    __slots__ = (
        "_name", "_kind", "_category", "_is_integer", "_differentiable", "itemsize", "is_floating_point", "is_complex",
    )  # fmt: skip

    def __init__(self, name: str, kind: str, itemsize: int) -> None:
        self._name, self._kind, self.itemsize = name, kind, itemsize
        self._category = _CATEGORY[kind]  # its rank in promotion
        self._is_integer = kind in "ui"
        self._differentiable = kind in "fc"
        self.is_floating_point = kind == "f"
        self.is_complex = kind == "c"
        BY_NAME[name] = self

    @property
    def is_signed(self) -> bool:
        return self._kind not in "bu"

    def to_real(self) -> dtype:
        return {complex64: float32, complex128: float64}.get(self, self)

    def to_complex(self) -> dtype:
        return complex128 if self in (float64, complex128) else complex64

    def __repr__(self) -> str:
        is_torch = sys.modules.get("torch") is sys.modules["tensorlite"]  # then libraries parse this text
        return f"{'torch' if is_torch else 'tensorlite'}.{self._name}"

    def __reduce__(self) -> str:
        return self._name


DType = dtype  # for annotations where an argument named dtype hides the class
dtype.__module__ = "tensorlite"  # pickles name a dtype by its public path

bool_ = dtype("bool", "b", 1)
uint8 = dtype("uint8", "u", 1)
uint16 = dtype("uint16", "u", 2)
uint32 = dtype("uint32", "u", 4)
uint64 = dtype("uint64", "u", 8)
int8 = dtype("int8", "i", 1)
int16 = dtype("int16", "i", 2)
int32 = dtype("int32", "i", 4)
int64 = dtype("int64", "i", 8)
float8_e4m3fn = dtype("float8_e4m3fn", "f", 1)
float8_e5m2 = dtype("float8_e5m2", "f", 1)
float16 = dtype("float16", "f", 2)
bfloat16 = dtype("bfloat16", "f", 2)
float32 = dtype("float32", "f", 4)
float64 = dtype("float64", "f", 8)
complex64 = dtype("complex64", "c", 8)
complex128 = dtype("complex128", "c", 16)

HALF_PRECISION = (float16, bfloat16)
FLOAT8 = (float8_e4m3fn, float8_e5m2)  # for storing values, and not for computing with them
BY_PYTHON_TYPE = {bool: bool_, int: int64, float: float64, complex: complex128}  # as in dtype=float
_default = float32


def get_default_dtype() -> dtype:
    """Return the dtype that Python floats and the creation functions use."""
    return _default


def set_default_dtype(d: dtype) -> None:
    """Set the dtype that Python floats and the creation functions use."""
    global _default
    if not (isinstance(d, dtype) and d.is_floating_point) or d in FLOAT8:
        raise TypeError(f"set_default_dtype: needs a floating-point dtype, got {d!r}")
    _default = d
    forget_plans()


def promote_types(type1: dtype, type2: dtype) -> dtype:
    """Return the smallest dtype of the higher kind that is as wide as both."""
    if type1 is type2:
        return type1
    if type1 in FLOAT8 or type2 in FLOAT8:
        raise RuntimeError(f"promote_types: float8 is not promoted, got {type1} and {type2}; convert one of them")
    low, high = sorted((type1, type2), key=lambda d: (d._category, d.itemsize, not d.is_signed))
    if high.is_complex and low is float64:
        return complex128
    if (low._kind, high._kind) == ("i", "u"):
        if high is uint64:
            raise RuntimeError(f"promote_types: no integer dtype holds both {high} and {low}; convert one of them")
        return BY_NAME[f"int{16 * high.itemsize}"]
    return float32 if low in HALF_PRECISION and high in HALF_PRECISION else high


def can_cast(from_: dtype, to: dtype) -> bool:
    """Return whether a result of type ``from_`` may be written into a tensor of type ``to``."""
    return from_._category <= to._category


def dtype_of_number(value: Number) -> dtype:
    if isinstance(value, bool):
        return bool_
    if isinstance(value, int):
        return int64
    return _default if isinstance(value, float) else _default.to_complex()


def promote_ranked(ranked: Iterable[tuple[int, dtype]]) -> dtype:
    """Promote operands ranked 0 (number), 1 (0-d tensor) or 2: a lower rank counts only if its kind is higher."""
    by_rank: dict[int, dtype] = {}
    for rank, found in ranked:
        by_rank[rank] = promote_types(by_rank.get(rank, found), found)
    result, *stronger = (by_rank[rank] for rank in sorted(by_rank))
    for strong in stronger:
        if strong._category >= result._category:
            result = strong
        elif strong.is_floating_point:
            result = strong.to_complex()
    return result


def integer_range(of: dtype) -> range:
    if of is bool_:
        return range(2)
    count = 1 << 8 * of.itemsize
    return range(-count // 2, count // 2) if of.is_signed else range(count)


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        if not isinstance(type, dtype) or type._kind not in "iu":
            raise TypeError(f"iinfo: needs an integer dtype, got {type!r}. For floating point, use finfo.")
        values = integer_range(type)
        self.bits, self.min, self.max, self.dtype = 8 * type.itemsize, values.start, values.stop - 1, type._name


# The bits of the fraction, and the decimal digits that they always hold.
_PRECISION = {
    float8_e4m3fn: (3, 0), float8_e5m2: (2, 0), float16: (10, 3), bfloat16: (7, 2), float32: (23, 6), float64: (52, 15),
}  # fmt: skip


class finfo:
    """The limits of a floating-point dtype, or of the parts of a complex one."""

    def __init__(self, type: dtype | None = None) -> None:
        type = _default if type is None else type
        if not isinstance(type, dtype) or not type._differentiable:
            raise TypeError(f"finfo: needs a floating-point dtype, got {type!r}. For integers, use iinfo.")
        real = type.to_real()
        fraction_bits, digits = _PRECISION[real]
        self.bits, self.dtype = 8 * real.itemsize, real._name
        top_exponent = 2 ** (self.bits - fraction_bits - 2) - 1
        self.eps = 2.0**-fraction_bits
        self.max = (2 - self.eps) * 2.0**top_exponent
        if real is float8_e4m3fn:  # it has no infinity, so its last exponent holds numbers too, and one NaN
            self.max = (2 - 2 * self.eps) * 2.0 ** (top_exponent + 1)
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - top_exponent)
        self.resolution = 10.0**-digits

"""Dtypes, the standard's promotion, and the inspection API."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from .. import _device, _dtypes, _shapes
from .._core.tensor import Tensor
from .._dispatch import Operand, as_number
from .._dtypes import DType, Number
from ..backends import _selection
from ._publish import public

Kind = DType | str | tuple[DType | str, ...]

_KINDS = {
    "bool": "b", "signed integer": "i", "unsigned integer": "u", "integral": "iu",
    "real floating": "f", "complex floating": "c", "numeric": "iufc",
}  # fmt: skip


def _dtype_of(op: str, value: Any) -> DType:
    if not isinstance(value, Tensor | DType):
        raise TypeError(f"{op}: needs a Tensor or a tensorlite dtype, got {type(value).__name__}. Use asarray.")
    return value._dtype if isinstance(value, Tensor) else value


@public
def result_type(*arrays_and_dtypes: Tensor | DType | Number) -> DType:
    """Return the promoted dtype. Unlike in PyTorch, a 0-d tensor counts as much as any other."""
    ranked = [
        (1, _dtype_of("result_type", each)) if number is None else (0, _dtypes.dtype_of_number(number))
        for each, number in zip(arrays_and_dtypes, map(as_number, arrays_and_dtypes))
    ]
    if not any(rank for rank, _ in ranked):
        raise ValueError("result_type: needs at least one tensor or dtype")
    try:
        return _dtypes.promote_ranked(ranked)
    except RuntimeError as error:
        raise TypeError(*error.args) from None


def promoted(op: str, *operands: Operand) -> list[Tensor]:
    """Tensors and numbers as tensors of their common dtype."""
    like = next((x for x in operands if isinstance(x, Tensor)), None)
    if like is None or not all(isinstance(x, Tensor) or as_number(x) is not None for x in operands):
        kinds = " and ".join(type(x).__name__ for x in operands)
        raise TypeError(f"{op}: needs a Tensor, and otherwise Tensors or numbers, got {kinds}. Use asarray.")
    dtype = result_type(*operands)
    return [converted(x, dtype) if isinstance(x, Tensor) else like.new_tensor(x, dtype=dtype) for x in operands]


def converted(x: Tensor, dtype: DType) -> Tensor:
    return x if x._dtype is dtype else x.to(dtype)


def floating(x: Tensor) -> Tensor:
    """The standard leaves integers open where a result is fractional. They become the default float."""
    return converted(x, result_type(x, 1.0))


@public
def astype(x: Tensor, dtype: DType, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """Convert to ``dtype``. With ``copy=False``, return ``x`` itself if nothing changes."""
    return x.to(dtype=dtype, device=device, copy=copy)


@public
def can_cast(from_: DType | Tensor, to: DType, /) -> bool:
    """Return whether the standard's promotion leads from ``from_`` to ``to``."""
    source, target = _dtype_of("can_cast", from_), _dtype_of("can_cast", to)
    if source._kind + target._kind not in ("bb", "uu", "ui", "ii", "ff", "fc", "cc") or source is _dtypes.uint64:
        return source is target
    return _dtypes.promote_types(source, target) is target


def _limits(make: Any, type: DType | Tensor, /) -> SimpleNamespace:
    limits = make(_dtype_of(make.__name__, type))
    return SimpleNamespace(**vars(limits) | {"dtype": _dtypes.BY_NAME[limits.dtype]})


@public
def finfo(type: DType | Tensor, /) -> SimpleNamespace:
    """Return the limits of a floating-point dtype."""
    return _limits(_dtypes.finfo, type)


@public
def iinfo(type: DType | Tensor, /) -> SimpleNamespace:
    """Return the limits of an integer dtype."""
    return _limits(_dtypes.iinfo, type)


@public
def isdtype(dtype: DType, kind: Kind) -> bool:
    """Return whether ``dtype`` is ``kind``: a dtype, a name such as ``"integral"``, or any of a tuple of them."""
    if not isinstance(dtype, DType):
        raise TypeError(f"isdtype: needs a tensorlite dtype, got {dtype!r}")
    kinds = kind if isinstance(kind, tuple) else (kind,)
    if not all(isinstance(each, DType) or each in _KINDS for each in kinds):
        raise ValueError(f"isdtype: kind must be a tensorlite dtype or one of {', '.join(_KINDS)}, got {kind!r}")
    return any(dtype._kind in _KINDS[each] if isinstance(each, str) else each is dtype for each in kinds)


class __array_namespace_info__:
    """What this namespace can do, and on which devices."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": _shapes.MAX_DIMS}

    def default_device(self) -> _device.device:
        return _selection.get_backend().device

    def devices(self) -> tuple[_device.device, ...]:
        return _selection.devices()

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        _selection.for_device(device)
        real, whole = _dtypes.get_default_dtype(), _dtypes.int64
        return {"real floating": real, "complex floating": real.to_complex(), "integral": whole, "indexing": whole}

    def dtypes(self, *, device: Any = None, kind: Kind | None = None) -> dict[str, DType]:
        others = _dtypes.HALF_PRECISION + _dtypes.FLOAT8
        standard = (dtype for dtype in _selection.for_device(device)._native if dtype not in others)
        return {dtype._name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}

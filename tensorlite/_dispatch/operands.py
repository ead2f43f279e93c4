"""What may be an operand, and which dtype several of them share."""

from __future__ import annotations

from typing import Any

from .. import _dtypes
from .._core.tensor import Tensor
from .._dtypes import Number
from ..backends import _host

Operand = Tensor | Number

_KIND_NAMES = {"b": "bool", "i": "integer", "f": "floating-point", "c": "complex"}


def as_number(value: Any) -> Number | None:
    """A Python or NumPy number as a Python one, and None for anything else."""
    if isinstance(value, _host.SCALAR_TYPE):
        value = value.item()
    return value if isinstance(value, Number) else None


def result_type(*operands: Operand) -> _dtypes.dtype:
    first, last = operands[0], operands[-1]
    if len(operands) < 3 and isinstance(first, Tensor):  # the usual cases, quickly
        if not isinstance(last, Tensor):
            if _dtypes.can_cast(_dtypes.dtype_of_number(last), first._dtype):
                return first._dtype
        elif last._dtype is first._dtype:
            return first._dtype
    return promoted(operands)


def promoted(operands: tuple[Operand, ...]) -> _dtypes.dtype:
    return _dtypes.promote_ranked(
        (1 + bool(x._shape), x._dtype) if isinstance(x, Tensor) else (0, _dtypes.dtype_of_number(x)) for x in operands
    )


def check_kind(op: str, dtype: _dtypes.dtype, kinds: str) -> None:
    if dtype._kind not in kinds:
        # A RuntimeError too, and what PyTorch raises for a dtype that it has no kernel for.
        wanted = " or ".join(name for kind, name in _KIND_NAMES.items() if kind in kinds)
        raise NotImplementedError(f"{op}: not implemented for {dtype}; it needs a {wanted} dtype")

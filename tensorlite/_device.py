"""Where a tensor lives, and the names of the ways it can be laid out."""

from __future__ import annotations

import enum
import sys
from typing import ClassVar

# PyTorch's device types can always be named; each backend with an array type of its own adds one.
TYPES = {"cpu", "cuda", "mps", "xpu", "xla", "meta"}


class device:
    """A place for tensors, which also fixes their array type. Equal devices are one object."""

    __slots__ = ("type", "index")
    _known: ClassVar[dict[tuple[str, int | None], device]] = {}
    type: str
    index: int | None

    def __new__(cls, type: str | int | device, index: int | None = None) -> device:
        if isinstance(type, device):
            return type
        type = f"cuda:{type}" if isinstance(type, int) else type
        if not isinstance(type, str):
            raise TypeError(f"device: needs a string such as 'cpu', got {type!r}")
        name, colon, number = type.partition(":")
        if name not in TYPES:
            raise RuntimeError(f"device: needs one of {', '.join(sorted(TYPES))}, got {type!r}")
        if (colon and (index is not None or not number.isdecimal())) or (index is not None and index < 0):
            raise RuntimeError(f"device: needs one non-negative index at most, got {type!r} and index={index}")
        made = super().__new__(cls)
        made.type, made.index = name, int(number) if colon else index
        return cls._known.setdefault((made.type, made.index), made)

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}" + (")" if self.index is None else f", index={self.index})")

    def __reduce__(self) -> tuple[object, ...]:
        return device, (str(self),)


device.__module__ = "tensorlite"
CPU = device("cpu")


class OutOfMemoryError(RuntimeError, MemoryError):
    """A device has no room for a tensor."""


class NoValuesError(NotImplementedError):
    """The values of a tensor on the meta device were asked for. Like PyTorch's errors, it is a RuntimeError too."""


class _Named(enum.Enum):
    def __repr__(self) -> str:
        is_torch = sys.modules.get("torch") is sys.modules["tensorlite"]  # then libraries parse this text
        return f"{'torch' if is_torch else 'tensorlite'}.{self.name}"

    __str__ = __repr__


class memory_format(_Named):
    """The order of a tensor's dimensions in memory."""

    contiguous_format = enum.auto()
    preserve_format = enum.auto()
    channels_last = enum.auto()
    channels_last_3d = enum.auto()


class layout(_Named):
    """How a tensor's elements are stored."""

    strided = enum.auto()
    sparse_coo = enum.auto()
    sparse_csr = enum.auto()
    sparse_csc = enum.auto()


memory_format.__module__ = layout.__module__ = "tensorlite"

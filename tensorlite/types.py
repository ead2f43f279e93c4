"""Names for type annotations."""

import os
from collections.abc import Sequence
from typing import IO

from ._core.tensor import Tensor
from ._device import device as _device
from ._device import layout as _layout
from ._dtypes import dtype as _dtype
from ._shapes import Size
from .ops._storage import UntypedStorage as Storage

__all__ = ["Device", "FileLike", "Number", "Storage", "Tensor", "_device", "_dtype", "_layout", "_size"]

Number = int | float | bool
Device = _device | str | int | None
FileLike = str | os.PathLike[str] | IO[bytes]
_size = Size | list[int] | tuple[int, ...]
_int, _float, _bool = int, float, bool
_TensorOrTensors = Tensor | Sequence[Tensor]

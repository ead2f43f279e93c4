"""Names for type annotations."""

import os
from collections.abc import Sequence
from typing import IO

from tensorlite._core.tensor import Tensor
from tensorlite._device import device as _device
from tensorlite._device import layout as _layout
from tensorlite._dtypes import dtype as _dtype
from tensorlite._operations._storage import UntypedStorage as Storage
from tensorlite._shapes import Size

__all__ = ["Device", "FileLike", "Number", "Storage", "Tensor", "_device", "_dtype", "_layout", "_size"]

Number = int | float | bool
Device = _device | str | int | None
FileLike = str | os.PathLike[str] | IO[bytes]
_size = Size | list[int] | tuple[int, ...]
_int, _float, _bool = int, float, bool
_TensorOrTensors = Tensor | Sequence[Tensor]

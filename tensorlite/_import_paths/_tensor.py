"""Where PyTorch defines ``Tensor``. Subclasses and lazy loaders use its helpers."""

from tensorlite._core.tensor import Tensor
from tensorlite._operations._subclasses import converted as _convert
from tensorlite.serialization._objects import tensor_of_class as _rebuild_from_type_v2

__all__ = ["Tensor", "_convert", "_rebuild_from_type_v2"]

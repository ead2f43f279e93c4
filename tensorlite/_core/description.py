"""Everything about a tensor except its values."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, overload

from .. import _shapes
from .._dtypes import DType
from .._remembered import DESCRIPTIONS, remember
from .._shapes import Order, Shape, Size
from ..backends._backend import Backend

if TYPE_CHECKING:
    from .interception import Mode


class CallableSize(int):
    """``x.size`` is the number of elements, as in the array API. ``x.size()`` is the shape, as in PyTorch."""

    shape: Size
    _sizes: Shape  # the same as a plain tuple, which is quicker to index

    @overload
    def __call__(self) -> Size: ...
    @overload
    def __call__(self, dim: int) -> int: ...
    def __call__(self, dim: int | None = None) -> Size | int:
        if dim is None:
            return self.shape
        try:
            if type(dim) is int:
                return self._sizes[dim]
        except IndexError:
            pass
        if not self._sizes:
            raise IndexError(f"size: dimension specified as {dim} but the tensor has no dimensions")
        return self._sizes[_shapes.wrap_dim("size", dim, len(self._sizes))]


class Description:
    """A tensor's shape, dtype, backend and strides, as users see them.

    Tensors that agree in all of these share one description, which ``describe`` gives. It never changes, so whatever
    follows from it can be worked out once and then looked up by its identity.
    """

    __slots__ = (
        "shape", "dtype", "backend", "strides", "format", "ndim", "numel", "size", "is_row_major", "dense_order",
        "repeats_elements",
    )  # fmt: skip

    def __init__(self, shape: Shape, dtype: DType, backend: Backend, strides: Shape, format: Any) -> None:
        self.shape, self.dtype, self.backend, self.strides = shape, dtype, backend, strides
        self.format = format  # the mode that runs ops on a tensor which is not simply an array, such as a sparse one
        self.ndim, self.numel = len(shape), math.prod(shape)
        self.size = CallableSize(self.numel)
        self.size.shape, self.size._sizes = tuple.__new__(Size, shape), shape
        self.is_row_major = _shapes.is_dense(shape, strides)
        self.dense_order = None if self.is_row_major else self._order_in_memory()
        self.repeats_elements = not self.is_row_major and any(n > 1 and not step for n, step in zip(shape, strides))

    def _order_in_memory(self) -> Order | None:
        """The dimensions from the outermost to the innermost, or None if that is the order of a row-major tensor."""
        order = _shapes.pointwise_order(self.ndim, ((self.shape, self.strides),))
        return None if _shapes.is_dense(self.shape, _shapes.dense_strides(self.shape, order)) else order

    def __repr__(self) -> str:
        return f"{self.dtype._name} of shape {self.shape} on {self.backend.device}"


def describe(
    shape: Shape, dtype: DType, backend: Backend, strides: Shape | None = None, format: Mode | None = None
) -> Description:
    """The shared description. Without ``strides``, it is row-major."""
    key = shape, dtype, backend, _shapes.dense_strides(shape) if strides is None else strides, format
    return DESCRIPTIONS.get(key) or remember(DESCRIPTIONS, key, Description(*key))

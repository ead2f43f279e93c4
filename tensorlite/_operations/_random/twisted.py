"""Samples from a Mersenne Twister: PyTorch's, from the same words in the same order."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ... import _dtypes, _shapes
from ..._core.tensor import Tensor
from ..._dispatch import Creation, Operand, Primitive, Result, families
from ..._dtypes import DType
from ..._shapes import Order, Shape
from ...backends import _host, _kernels
from ...backends._backend import Array, Backend
from ...backends._kernels import twisted as kernels
from ...backends._twister import Twister
from .._views import view_as_complex


@Creation.define("sample", draws=True, heavy=True)
def _sample(backend: Backend, *, shape: Shape, dtype: DType, law: str, parameters: Any, key: Twister) -> Array:
    with key.lock:
        values = kernels.LAWS[law](backend, key, math.prod(shape), _host.NATIVE_DTYPES[dtype], *parameters)
    return _kernels.from_host(backend, values.reshape(shape))


_picks = Primitive(
    kernels.picks,
    results=lambda points: Result(points.shape, _dtypes.int64),
    batching=families.leading,
    kinds="f",
    tensors=("points",),
)


def order_in_memory(x: Tensor) -> Order | None:
    """The order in which PyTorch walks the dimensions of ``x``, and lays out a tensor like it. None is row-major."""
    if x._description.is_row_major or x._is_sparse:
        return None
    order = _shapes.pointwise_order(x.ndim, ((x._shape, x._strides()),))
    return None if order == tuple(range(x.ndim)) else order


def restored(x: Tensor, order: Order) -> Tensor:
    """Undo ``permute(order)``."""
    return x.permute(sorted(range(x.ndim), key=order.__getitem__))


class Twisted:
    """One call's samples, on ``backend``."""

    def __init__(self, key: Twister, backend: Backend) -> None:
        self.key, self.backend = key, backend

    def in_order(self, order: Order | None, shape: Shape, draw: Callable[[Shape], Tensor]) -> Tensor:
        """Samples for a tensor of ``shape`` whose memory has that ``order``. It is filled from its start to its end."""
        return draw(shape) if order is None else restored(draw(tuple(shape[dim] for dim in order)), order)

    def variates(self, shape: Shape, dtype: DType, law: str, *parameters: Any) -> Tensor:
        return _sample(self.backend, shape=shape, dtype=dtype, law=law, parameters=parameters, key=self.key)

    def uniform(self, shape: Shape, dtype: DType, low: float, high: float) -> Tensor:
        if dtype.is_complex:
            return view_as_complex(self.uniform((*shape, 2), dtype.to_real(), low, high)).clone()
        return self.variates(shape, dtype, "uniform", low, high)

    def normal(self, shape: Shape, dtype: DType, mean: float, std: float, is_contiguous: bool = True) -> Tensor:
        if dtype.is_complex:
            parts = self.normal((*shape, 2), dtype.to_real(), mean, std / math.sqrt(2), is_contiguous)
            return view_as_complex(parts).clone()
        return self.variates(shape, dtype, "normal", mean, std, is_contiguous)

    def coins(self, shape: Shape, p: Operand) -> Tensor:
        if isinstance(p, Tensor):
            return self.uniform(shape, _dtypes.promote_types(p._dtype, _dtypes.float32), 0, 1) < p
        return self.variates(shape, _dtypes.bool_, "coins", p)

    def integers(self, shape: Shape, dtype: DType, low: int, high: int, is_default: bool = False) -> Tensor:
        """If the range ``is_default``, the dtype decides how many words an integer takes."""
        return self.variates(shape, dtype, "integers", low, high - low, dtype.itemsize == 8 if is_default else None)

    def permutation(self, size: int) -> Tensor:
        return self.variates((size,), _dtypes.int64, "permutations", size)

    def multinomial(self, weights: Tensor, count: int, replacement: bool) -> Tensor:
        if replacement and count > 1:
            points = self.uniform((*weights._shape[:-1], count), _dtypes.float64, 0, 1)
            is_long = weights._shape[-1] > 1 << 24  # a sum in float32 would stop growing
            return _picks(weights.double() if is_long else weights, points=points)
        # A race: each category arrives after an exponential wait, at its weight's rate.
        order = order_in_memory(weights)
        waits = self.in_order(
            order, weights._shape, lambda shape: self.variates(shape, weights._dtype, "exponential", 1)
        )
        speeds = (weights / waits).nan_to_num(0, math.inf) if weights._dtype is _dtypes.float16 else weights / waits
        return speeds.argmax(-1, True) if count == 1 else speeds.topk(count).indices

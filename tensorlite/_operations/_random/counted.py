"""Samples from a counter. Saved generators go on with these numbers, so no recipe here may change."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ... import _dtypes
from ..._core.tensor import Tensor
from ..._dispatch import Creation, Operand, Primitive, Result, families
from ..._dtypes import DType
from ..._shapes import Order, Shape
from ...backends import _kernels
from ...backends._backend import Array, Backend
from ...backends._kernels import Key
from ...backends._kernels import random as kernels
from .._complex import complex
from .._creation import finest_float

_uniform = Creation(
    lambda backend, *, shape, dtype, key: _kernels.uniform(backend, shape, dtype, key), "rand", draws=True
)
_normal = Creation(
    lambda backend, *, shape, dtype, key: _kernels.normal(backend, shape, dtype, key), "randn", draws=True
)


@Creation.define("randint", draws=True)
def _integers(backend: Backend, *, shape: Shape, dtype: DType, low: int, high: int, key: Key) -> Array:
    return _kernels.integers(backend, shape, low, high, key)


@Creation.define("randperm", draws=True)
def _permutation(backend: Backend, *, shape: Shape, dtype: DType, key: Key) -> Array:
    if len(shape) == 1:
        return _kernels.permutation(backend, shape[0], key)
    ranks = backend.xp.reshape(_kernels.permutation(backend, math.prod(shape), key), shape)  # for each row of a vmap
    return _kernels.argsort(backend, ranks, dim=len(shape) - 1, descending=False)


@Creation.define("variates", draws=True)
def _variates(
    backend: Backend, *, shape: Shape, dtype: DType, law: str, parameters: tuple[float, ...], key: Key
) -> Array:
    return kernels.variates(backend, law, parameters, shape, dtype, key)


def each_its_own(op: Primitive, batch: families.Batch, *operands: Any, **options: Any) -> Any:
    """The batching rule of a sampler that makes one draw for each element or row of its operands."""
    return families.leading(op, batch, *operands, **options) if batch.randomness == "different" else NotImplemented


@Primitive.define(
    "multinomial",
    results=lambda weights, count: Result((*weights.shape[:-1], count), _dtypes.int64),
    batching=each_its_own,
    kinds="f",
    draws=True,
)
def _multinomial(backend: Backend, weights: Array, *, count: int, replacement: bool, key: Key) -> Array:
    rows = backend.xp.reshape(weights, (math.prod(weights.shape[:-1]), weights.shape[-1]))
    return backend.xp.reshape(kernels.multinomial(backend, rows, count, replacement, key), (*weights.shape[:-1], count))


class Counted:
    """One call's samples, on ``backend``. Its methods are those of ``Twisted``."""

    def __init__(self, key: Key, backend: Backend) -> None:
        self.key, self.backend = key, backend

    def in_order(self, order: Order | None, shape: Shape, draw: Callable[[Shape], Tensor]) -> Tensor:
        """An element's sample depends on its index alone, whatever the ``order`` in memory."""
        return draw(shape)

    def _units(self, shape: Shape, dtype: DType) -> Tensor:
        if dtype.is_complex:
            return complex(*self._units((2, *shape), dtype.to_real()))
        if dtype in _dtypes.HALF_PRECISION:  # rounding to nearest could give 1
            grid = 2 / _dtypes.finfo(dtype).eps
            return ((self._units(shape, _dtypes.float32) * grid).floor() / grid).to(dtype)
        return _uniform(self.backend, shape=shape, dtype=dtype, key=self.key)

    def uniform(self, shape: Shape, dtype: DType, low: float, high: float) -> Tensor:
        if (low, high) == (0, 1):
            return self._units(shape, dtype)
        values = self._units(shape, dtype) * (high - low)
        if dtype.is_complex:
            return values + low * (1 + 1j)
        values = values + low
        return values.where(values < high, low)  # rounding can reach the end

    def normal(self, shape: Shape, dtype: DType, mean: float, std: float, is_contiguous: bool = True) -> Tensor:
        """It is the same whether or not the tensor that it is for ``is_contiguous``."""
        if dtype.is_complex:
            values = complex(*self.normal((2, *shape), dtype.to_real(), 0, 1) * math.sqrt(0.5))
        else:
            wide = _dtypes.promote_types(dtype, _dtypes.float32)
            values = _normal(self.backend, shape=shape, dtype=wide, key=self.key).to(dtype)
        return values if (mean, std) == (0, 1) else values * std + mean

    def coins(self, shape: Shape, p: Operand) -> Tensor:
        return self._units(shape, finest_float(self.backend)) < p

    def integers(self, shape: Shape, dtype: DType, low: int, high: int, is_default: bool = False) -> Tensor:
        """It is the same whether or not the range ``is_default``."""
        return _integers(self.backend, shape=shape, dtype=_dtypes.int64, low=low, high=high, key=self.key).to(dtype)

    def permutation(self, size: int) -> Tensor:
        return _permutation(self.backend, shape=(size,), dtype=_dtypes.int64, key=self.key)

    def variates(self, shape: Shape, dtype: DType, law: str, *parameters: float) -> Tensor:
        def draw(numpy_law: str, *given: float) -> Tensor:
            wide = _dtypes.float32 if dtype in _dtypes.HALF_PRECISION else dtype
            return _variates(self.backend, shape=shape, dtype=wide, law=numpy_law, parameters=given, key=self.key)

        if law == "cauchy":
            return draw("standard_cauchy") * parameters[1] + parameters[0]
        return draw(law, 1 / parameters[0]) if law == "exponential" else draw(law.replace("_", ""), *parameters)

    def multinomial(self, weights: Tensor, count: int, replacement: bool) -> Tensor:
        return _multinomial(weights, count=count, replacement=replacement, key=self.key)

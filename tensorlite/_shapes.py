"""Arithmetic on shapes, dimensions and strides."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

Shape = tuple[int, ...]
Ints = int | Sequence[int]
Order = tuple[int, ...]  # dimensions as they lie in memory, outermost first

_SEQUENCES = (tuple, list, range)
MAX_DIMS = 64  # NumPy's limit


class Size(tuple[int, ...]):
    """The shape of a tensor."""

    __slots__ = ()

    def __new__(cls, sizes: Iterable[Any] = (), /) -> Size:
        """A size that is given as a tensor becomes an ``int``."""
        return tuple.__new__(cls, [operator.index(each) if hasattr(each, "dtype") else each for each in sizes])

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return tuple.__new__(Size, item) if type(index) is slice else item

    def __add__(self, other: Any) -> Size:
        return Size(tuple.__add__(self, other))

    def __radd__(self, other: Any) -> Size:
        return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        is_torch = sys.modules.get("torch") is sys.modules["tensorlite"]  # then programs print PyTorch's text
        return f"{'torch' if is_torch else 'tensorlite'}.Size({list(self)})"


Size.__module__ = "tensorlite"


def as_ints(op: str, name: str, values: Any) -> tuple[int, ...]:
    """Read an int, a sequence of ints, or ``*args`` holding either."""
    if not isinstance(values, _SEQUENCES):
        values = (values,)
    elif len(values) == 1 and isinstance(values[0], _SEQUENCES):
        values = values[0]
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{op}: {name} must be integers, got {values!r}") from None


def as_shape(op: str, sizes: Any) -> Shape:
    if type(sizes) is tuple and len(sizes) <= MAX_DIMS:  # the usual case, quickly
        plain, count = tuple(sizes[0]) if len(sizes) == 1 and type(sizes[0]) in (tuple, Size) else sizes, 1
        for size in plain:
            count *= size if type(size) is int and size > 0 else 0
        if 0 < count < 1 << 59 and len(plain) <= MAX_DIMS:
            return plain
    shape = as_ints(op, "sizes", sizes)
    if min(shape, default=0) < 0:
        raise RuntimeError(f"{op}: sizes must not be negative, got {shape}")
    if len(shape) > MAX_DIMS or math.prod(size or 1 for size in shape) >= 1 << 59:
        raise RuntimeError(f"{op}: shape {shape} is past the limit of {MAX_DIMS} dimensions or 2**59 elements")
    return shape


def wrap_dim(op: str, dim: int, ndim: int) -> int:
    """Count ``dim`` from the front. A 0-d tensor takes 0 and -1, as if it had one dimension."""
    if type(dim) is not int:
        if isinstance(dim, bool) or not hasattr(dim, "__index__"):
            raise TypeError(f"{op}: a dimension must be an integer, got {dim!r}")
        dim = operator.index(dim)
    count = ndim or 1
    if not -count <= dim < count:
        raise IndexError(f"{op}: dimension out of range (expected to be in [{-count}, {count - 1}], but got {dim})")
    return dim % count


def wrap_dims(op: str, dims: Any, ndim: int) -> tuple[int, ...]:
    wrapped = tuple(wrap_dim(op, dim, ndim) for dim in as_ints(op, "dimensions", dims))
    if len(set(wrapped)) < len(wrapped):
        raise RuntimeError(f"{op}: a dimension appears more than once in {dims}")
    return wrapped


@functools.lru_cache(256)
def broadcast(op: str, *shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = size
            elif size not in (1, result[dim]):
                listed = " and ".join(str(tuple(each)) for each in shapes)
                raise RuntimeError(
                    f"{op}: shapes {listed} do not broadcast: size {result[dim]} must match size {size} "
                    f"at dimension {dim}, or one of them must be 1"
                )
    return tuple(result)


def check_broadcasts_to(op: str, name: str, shape: Shape, target: Shape) -> None:
    if shape != target and broadcast(op, shape, target) != target:
        raise RuntimeError(f"{op}: {name} of shape {shape} must broadcast to shape {target}")


def with_size(shape: Shape, dim: int, *sizes: int) -> Shape:
    """Return ``shape`` with dimension ``dim`` replaced by ``sizes``."""
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


@functools.cache
def channels_last_order(ndim: int) -> Order:
    return (0, *range(2, ndim), 1)


@functools.lru_cache(256)
def dense_strides(shape: Shape, order: Order | None = None) -> Shape:
    strides, step = [0] * len(shape), 1
    for dim in reversed(order or range(len(shape))):
        strides[dim] = step
        step *= shape[dim] or 1
    return tuple(strides)


@functools.lru_cache(256)
def is_dense(shape: Shape, strides: Shape, order: Order | None = None) -> bool:
    """Return whether the elements lie in ``order`` (row-major by default) with no gaps or repeats."""
    return 0 in shape or all(size == 1 or a == b for size, a, b in zip(shape, strides, dense_strides(shape, order)))


@functools.lru_cache(256)
def memory_order(strides: Shape) -> Order:
    return tuple(sorted(range(len(strides)), key=lambda dim: -abs(strides[dim])))


@functools.lru_cache(256)
def pointwise_order(ndim: int, operands: tuple[tuple[Shape, Shape], ...]) -> Order:
    """The layout of an elementwise result: of two dimensions, the first operand that has both says which is inner."""
    spans = [
        [0] * (ndim - len(shape)) + [abs(stride) * (size > 1) for size, stride in zip(shape, strides)]
        for shape, strides in operands
    ]
    inner_first = list(reversed(range(ndim)))
    for moving in range(1, ndim):
        for other in reversed(range(moving)):
            a, b = inner_first[other], inner_first[moving]
            gap = next((each[a] - each[b] for each in spans if each[a] and each[b] and each[a] != each[b]), 0)
            if gap < 0:
                break
            if gap > 0:
                inner_first[other], inner_first[moving], moving = b, a, other
    return tuple(reversed(inner_first))


def can_view(shape: Shape, strides: Shape, new_shape: Shape) -> bool:
    """Return whether a reshape needs no copy: every jump in memory must fall between two new dimensions."""
    dims = [(size, stride) for size, stride in zip(shape, strides) if size != 1]
    counts = accumulate((size for size, _ in dims), operator.mul)
    jumps = {count for count, (_, outer), (size, inner) in zip(counts, dims, dims[1:]) if outer != size * inner}
    return 0 in shape or jumps <= set(accumulate(new_shape, operator.mul))


def viewed_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape:
    """The strides after a reshape that ``can_view`` allows."""
    if is_dense(shape, strides):
        return dense_strides(new_shape)
    old = [(size, stride) for size, stride in zip(shape, strides) if size != 1]
    result, left, step = [], 1, old[-1][1]  # from the innermost dimension outwards
    for size in reversed(new_shape):
        if left == 1 and size != 1:
            left, step = old.pop()
        while left % size:  # the new dimension goes on into the next old one, which follows without a jump
            left *= old.pop()[0]
        result.append(step)
        left, step = left // size, step * size
    return tuple(result[::-1])

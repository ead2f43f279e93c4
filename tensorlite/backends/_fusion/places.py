"""Arrays that do not exist yet: what a program knows of its operands while it is being planned."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..._shapes import Order, Shape, dense_strides


class Layout(NamedTuple):
    """Make one with ``laid_out`` or ``dense``, so that equal layouts compare equal."""

    shape: Shape
    strides: Shape  # in bytes, and zero along a dimension of one
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def laid_out(shape: Shape, strides: Shape, dtype: np.dtype) -> Layout:
    return Layout(shape, tuple([stride * (size > 1) for size, stride in zip(shape, strides)]), dtype)


def dense(shape: Shape, dtype: np.dtype, order: Order | None = None) -> Layout:
    return laid_out(shape, tuple([stride * dtype.itemsize for stride in dense_strides(shape, order)]), dtype)


class Block:
    """A piece of memory. One that only a single fused kernel uses never gets any."""

    def __init__(self, nbytes: int = 0, given: int | None = None, constant: np.ndarray | None = None) -> None:
        self.nbytes, self.constant = nbytes, constant
        self.given = given  # which of the program's inputs it is, if any
        self.stage = -1  # the last that writes it
        self.whole: Place | None = None  # if that stage is a fused kernel which makes all of it, how it does
        self.readers = 0  # its uses by other stages, and as a result

    @property
    def is_needed(self) -> bool:
        return self.readers > 0


class Place(NamedTuple):
    block: Block
    offset: int  # in bytes
    layout: Layout

    def seen_as(self, shape: Shape, strides: Shape, skipped: int = 0) -> Place:
        return Place(self.block, self.offset + skipped, laid_out(shape, strides, self.layout.dtype))


def new_place(layout: Layout) -> Place:
    return Place(Block(layout.nbytes), 0, layout)


def constant(number: float) -> Place:
    array = np.asarray(number, np.float64)
    return Place(Block(constant=array), 0, dense((), array.dtype))


class Launch(NamedTuple):
    code: int
    items: int
    is_shared: bool  # whether it is worth the threads
    words: list[int]  # the block of arguments
    places: list[tuple[int, Any, int]]  # for each array in that, its position, its block and its offset
    scratch: int = 0
    tables: tuple[np.ndarray, ...] = ()  # the arrays that ``words`` points to already

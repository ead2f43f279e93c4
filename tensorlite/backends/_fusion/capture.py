"""Listing the launches of a tuned kernel, by calling it on arrays that are never touched.

It suits a kernel whose launches follow from shapes and strides alone. The arrays are read-only, and any other array of
floats is refused, so a kernel that leaves a part of its work to NumPy is found out.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..._shapes import Shape
from .._host import address
from .._numba import buffers
from .._numba.gates.shared import Least
from .places import Launch, Layout, dense, laid_out

Found = tuple[int, int, Layout]  # the number of a block, an offset into it, and what lies there


class Refused(Exception):
    """The kernel does more than launch machine code."""


class Captured(NamedTuple):
    """Its blocks are numbered: first the operands, and then those that the kernel allocated."""

    launches: list[Launch]
    sizes: list[int]  # of those that it allocated
    results: list[Found]


def stand_in(layout: Layout) -> np.ndarray:
    """An array whose memory is only reserved."""
    reaches = [stride * (size - 1) for size, stride in zip(layout.shape, layout.strides)]
    before = -sum([reach for reach in reaches if reach < 0])
    memory = np.empty(sum(map(abs, reaches)) + layout.dtype.itemsize, np.uint8)
    memory.flags.writeable = False
    usual = dense(layout.shape, layout.dtype)
    return np.ndarray(layout.shape, layout.dtype, memory, before, None if layout == usual else layout.strides)


class _Capture:
    def __init__(self, operands: Sequence[np.ndarray | None], is_shared: bool) -> None:
        self.arrays, self.is_shared = list(operands), is_shared
        self.launches: list[Launch] = []

    def empty(self, shape: Shape, dtype: np.dtype) -> np.ndarray:
        self.arrays.append(array := stand_in(dense(tuple(map(int, shape)), dtype)))
        return array

    def find(self, x: np.ndarray) -> Found | None:
        for number, array in enumerate(self.arrays):
            if array is not None and (bounds := byte_bounds(array))[0] <= address(x) < bounds[1]:
                return number, address(x) - address(array), laid_out(x.shape, x.strides, x.dtype)
        if x.dtype != np.int64:  # which is a table of offsets
            raise Refused
        return None

    def launch(self, code: int, items: int, block: bytes, scratch: int, args: Sequence[Any] | None) -> None:
        if args is None:
            raise Refused
        found = {at: self.find(x) for at, x in enumerate(args) if isinstance(x, np.ndarray)}
        places = [(at, *each[:2]) for at, each in found.items() if each is not None]
        tables = tuple([args[at] for at, each in found.items() if each is None])
        words = np.frombuffer(block, np.int64).tolist()
        self.launches.append(Launch(code, int(items), self.is_shared and items > 1, words, places, scratch, tables))


@functools.lru_cache(1024)
def captured(
    kernel: Callable[..., Any], layouts: tuple[Layout | None, ...], options: tuple[tuple[str, Any], ...], work: int,
    threads: int,
) -> Captured | None:  # fmt: skip
    """The launches of ``kernel(*arrays, **options)`` on floats, if that is all it does. ``work`` is in elements."""
    operands = [layout and stand_in(layout) for layout in layouts]
    capture = _Capture(operands, work >= Least.elements)
    outer = buffers.CAPTURE.get()
    try:
        buffers.CAPTURE.set(capture)
        returned = kernel(*operands, **dict(options))
        if returned is NotImplemented:
            return None
        results: list[Any] = [capture.find(x) for x in (returned if type(returned) is tuple else (returned,))]
    except Refused:
        return None
    except ValueError as error:
        if "read-only" in str(error):
            return None
        raise
    finally:
        buffers.CAPTURE.set(outer)
    return Captured(capture.launches, [x.nbytes for x in capture.arrays[len(operands) :] if x is not None], results)

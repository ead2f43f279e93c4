"""Writing one kernel: its arguments, loops and variables, and its loads and stores."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from .. import compiler, pool, target
from .conversions import packed, stored_type, unpacked
from .values import I32, I64, Lanes, call, suffix

_BYTES = ir.IntType(8).as_pointer()


class Routine:
    """The function that the pool calls for each ``item``. It reads its arguments in the order in which it asks."""

    def __init__(self) -> None:
        signature = ir.FunctionType(ir.VoidType(), [I64, I64.as_pointer(), _BYTES])
        self.function = ir.Function(ir.Module(), signature, "kernel")
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self.item, self.arguments_read = Lanes(self.builder, self.function.args[0], "i"), 0

    def constant(self, number: int) -> Lanes:
        return self.item.like(number)

    def later_integer(self, position: Lanes | int) -> Lanes:
        """The argument that lies so far after those read. A table of any length can therefore come last."""
        place = (self.item.like(position) + self.arguments_read).value
        return self.item.made(self.builder.load(self.builder.gep(self.function.args[1], [place])))

    def integer(self) -> Lanes:
        value = self.later_integer(0)
        self.arguments_read += 1
        return value

    def integers(self, count: int) -> list[Lanes]:
        return [self.integer() for _ in range(count)]

    def array(self, dtype: np.dtype) -> Memory:
        start = self.builder.load(self.builder.inttoptr(self.integer().value, _BYTES.as_pointer()))
        return Memory(self, start, dtype)

    def room(self, native: Any) -> Any:
        """A pointer to a place on the stack."""
        with self.builder.goto_entry_block():
            self.builder.position_at_start(self.builder.block)
            return self.builder.alloca(native)

    @contextlib.contextmanager
    def loop(self, start: Lanes | int, stop: Lanes, step: int = 1) -> Iterator[Lanes]:
        """The ``with`` block is written once, and runs for each value of the counter."""
        builder, counter = self.builder, Variable(self, self.item.like(start))
        test, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch((counter.get() < stop).value, body, end)
        builder.position_at_end(body)
        yield (current := counter.get())
        counter.set(current + step)
        builder.branch(test)
        builder.position_at_end(end)

    def when(self, condition: Lanes) -> Any:
        """``with`` it gives two blocks: for when the condition holds, which is usual, and for otherwise."""
        return self.builder.if_else(condition.value, likely=True)


class Variable:
    def __init__(self, routine: Routine, first: Lanes) -> None:
        self.first, self.place = first, routine.room(first.value.type)
        self.set(first)

    def get(self) -> Lanes:
        return self.first.made(self.first.builder.load(self.place))

    def set(self, value: Lanes) -> None:
        self.first.builder.store(value.value, self.place)


class Memory:
    """A place in an array, at any alignment. Offsets and steps are in bytes. Only the elements named are touched."""

    def __init__(self, routine: Routine, start: Any, dtype: np.dtype) -> None:
        self.routine, self.builder, self.start, self.dtype = routine, routine.builder, start, dtype
        self.element = stored_type(dtype)

    def __add__(self, offset: Lanes | int) -> Memory:
        return Memory(self.routine, self.builder.gep(self.start, [self.routine.item.like(offset).value]), self.dtype)

    def _as(self, native: Any) -> Any:
        return self.builder.bitcast(self.start, native.as_pointer())

    def _raw(self, native: Any) -> Any:
        return self.builder.load(self._as(native), align=1)

    def element_value(self) -> Lanes:
        return unpacked(self.builder, self._raw(self.element), self.dtype)

    def repeated(self, lanes: int) -> Lanes:
        """One element in every lane."""
        return unpacked(
            self.builder, Lanes(self.builder, self._raw(self.element), "u").filling(lanes).value, self.dtype
        )

    def as_stream(self, lanes: int, step: Lanes) -> Memory:
        """This place, or if ``step`` is zero, one where its element has been copied for each lane."""
        copies = Lanes(self.builder, self._raw(self.element), "u").filling(lanes).value
        self.builder.store(copies, room := self.routine.room(copies.type))
        start = self.builder.select((step == 0).value, self.builder.bitcast(room, _BYTES), self.start)
        return Memory(self.routine, start, self.dtype)

    def load(self, lanes: int) -> Lanes:
        """Neighbouring elements."""
        return unpacked(self.builder, self._raw(ir.VectorType(self.element, lanes)), self.dtype)

    def store(self, x: Lanes) -> None:
        self._put(packed(x, self.dtype))

    def _put(self, stored: Any) -> None:
        self.builder.store(stored, self._as(stored.type), align=1)

    def prefetch(self, cache: int = 1) -> None:
        """Into the cache of that level. The second can wait for more lines at once, and so streams faster."""
        call(self.builder, "llvm.prefetch.p0", ir.VoidType(), self.start, I32(0), I32(4 - cache), I32(1))

    def gather(self, lanes: int, count: Lanes, step: Lanes) -> Lanes:
        """``count`` elements that are ``step`` apart, and zeros after them."""
        native = ir.VectorType(self.element, lanes)
        self.builder.store(native(None), staged := self.routine.room(native))

        def masked(mask: Any) -> None:
            name = f"llvm.masked.load.{suffix(native)}.p0"
            self.builder.store(call(self.builder, name, native, self._as(native), I32(1), mask, native(None)), staged)

        def single(place: Memory, lane: Any) -> None:
            self.builder.store(place._raw(self.element), lane)

        self._each(staged, count, step, masked, single)
        return unpacked(self.builder, self.builder.load(staged), self.dtype)

    def scatter(self, x: Lanes, count: Lanes, step: Lanes) -> None:
        """Store the first ``count`` lanes, ``step`` apart."""
        stored = packed(x, self.dtype)
        self.builder.store(stored, staged := self.routine.room(stored.type))

        def masked(mask: Any) -> None:
            name = f"llvm.masked.store.{suffix(stored.type)}.p0"
            call(self.builder, name, ir.VoidType(), stored, self._as(stored.type), I32(1), mask)

        self._each(staged, count, step, masked, lambda place, lane: place._put(self.builder.load(lane)))

    def _each(self, staged: Any, count: Lanes, step: Lanes, masked: Callable[..., None], single: Any) -> None:
        """Move neighbours under a mask, which most CPUs have only for wide elements, and others one by one."""
        lanes = staged.type.pointee.count

        def one_by_one() -> None:
            with self.routine.loop(0, count) as lane:
                slots = self.builder.bitcast(staged, self.element.as_pointer())
                single(self + lane * step, self.builder.gep(slots, [lane.value]))

        if self.dtype.itemsize < 4 and not target.MASKS_BYTES:
            return one_by_one()
        with self.routine.when(step == self.dtype.itemsize) as (adjacent, apart):
            with adjacent:
                masked(count.first_lanes(lanes).value)
            with apart:
                one_by_one()


class Generated(NamedTuple):
    """A kernel. ``identity`` must tell apart all that ``write`` takes from outside the backend's own source."""

    name: str
    identity: str
    write: Callable[[Routine], object]

    def symbol(self) -> str:
        return f"{self.name}.{hashlib.sha256(self.identity.encode() + compiler.fingerprint()).hexdigest()[:32]}"

    def assembled(self, symbol: str) -> bytes:
        self.write(routine := Routine())
        routine.builder.ret_void()
        return compiler.assemble(str(routine.function.module), "kernel", symbol, unrolls=False)

    def address(self) -> int:
        return compiler.load(self.symbol(), self.name, self.assembled)


@functools.cache
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}q").pack


def table(numbers: Sequence[int]) -> bytes:
    """Integer arguments, as a plan keeps them."""
    return _packer(len(numbers))(*numbers)


def launch(code: int, items: int, arrays: Sequence[np.ndarray], numbers: bytes) -> None:
    """Run a kernel whose arguments are the arrays, and then the numbers."""
    slots = [id(x) + compiler.DATA_AT for x in arrays]
    pool.run(code, items, _packer(len(slots))(*slots) + numbers, 0, arrays)

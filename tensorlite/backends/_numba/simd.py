"""Vectors for compiled code. They take Python's operators, and a scalar operand fills every lane."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

from .target import VECTOR_BYTES

_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"{element}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.element).get_value_type(), vector.lanes))


class Call:
    """One call of an instruction, while its code is being generated."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.types, self.result = signature.args, signature.return_type

    def arg(self, position: int, wanted: Any = types.int64) -> Any:
        """An argument, converted to the type ``wanted``. A scalar fills a vector."""
        value, given = self.values[position], self.types[position]
        if given == wanted:
            return value
        if not isinstance(wanted, Vector):
            return self.context.cast(self.builder, value, given, wanted)
        return self.filled(self.arg(position, wanted.element), wanted.lanes)

    def filled(self, scalar: Any, lanes: int) -> Any:
        first = self.builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, _I32(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(_I32, lanes)(None))

    def llvm(self, name: str, result: Any, *args: Any) -> Any:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}"), args)

    def access(self, vector: Vector, pointer: Any, offset: Any, count: Any, value: Any = None) -> Any:
        """Load the first ``count`` lanes, or store those of ``value``. No memory beyond them is touched."""
        builder, native = self.builder, self.context.get_value_type(vector)
        address, align = (
            builder.bitcast(builder.gep(pointer, [offset]), native.as_pointer()),
            vector.element.bitwidth // 8,
        )
        slot = cgutils.alloca_once(builder, native)
        with builder.if_else(builder.icmp_signed(">=", count, _I64(vector.lanes)), likely=True) as (whole, part):
            with whole:
                if value is None:
                    builder.store(builder.load(address, align=align), slot)
                else:
                    builder.store(value, address, align=align)
            with part:
                numbers = ir.VectorType(_I32, vector.lanes)(list(range(vector.lanes)))
                mask = builder.icmp_signed("<", numbers, self.filled(builder.trunc(count, _I32), vector.lanes))
                if value is None:
                    loaded = self.llvm(
                        f"masked.load.{_suffix(vector)}.p0", native, address, _I32(align), mask, native(None)
                    )
                    builder.store(loaded, slot)
                else:
                    self.llvm(f"masked.store.{_suffix(vector)}.p0", ir.VoidType(), value, address, _I32(align), mask)
        return builder.load(slot) if value is None else None


def _suffix(vector: Vector) -> str:
    return f"v{vector.lanes}{'f' if isinstance(vector.element, types.Float) else 'i'}{vector.element.bitwidth}"


def _register(
    function: Any, typer: Callable[..., Any], emit: Callable[[Call], Any], *patterns: tuple[Any, ...]
) -> None:
    class Typing(templates.AbstractTemplate):
        key, prefer_literal = function, True

        def generic(self, args: Any, keywords: Any) -> Any:
            result = typer(*args)
            return None if result is None else templates.signature(result, *args)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = emit(Call(context, builder, signature, values))
        return context.get_dummy_value() if result is None else result

    templates.infer_global(function, types.Function(Typing))
    for pattern in patterns:
        lower_builtin(function, *pattern)(lower)


def instruction(typer: Callable[..., Any]) -> Callable[[Callable[[Call], Any]], Any]:
    """Make ``emit(call)`` callable from compiled code. ``typer`` takes the arguments' types and gives the result's."""

    def define(emit: Callable[[Call], Any]) -> Any:
        _register(emit, typer, emit, (types.VarArg(types.Any),))
        return emit

    return define


def _vector_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _native(pointer: Any, registers: int = 1) -> Vector:
    return Vector(pointer.dtype, registers * VECTOR_BYTES * 8 // pointer.dtype.bitwidth)


@instruction(lambda pointer: types.int64)
def lanes(call: Call) -> Any:
    """``lanes(pointer)``: how many of its elements one register holds."""
    return _I64(_native(call.types[0]).lanes)


@instruction(lambda pointer: types.boolean)
def given(call: Call) -> Any:
    """``given(pointer)``: whether an array was passed, and not None."""
    return cgutils.is_not_null(call.builder, call.values[0])


@instruction(lambda pointer, registers=None: _native(pointer, registers.literal_value if registers else 1))
def zeros(call: Call) -> Any:
    """``zeros(pointer, registers=1)``: a vector of its element type that fills a constant number of registers."""
    return call.context.get_value_type(call.result)(None)


@instruction(lambda pointer: Vector(pointer.dtype, 8))
def eight_zeros(call: Call) -> Any:
    """``eight_zeros(pointer)``: a vector of eight lanes, whatever the CPU."""
    return call.context.get_value_type(call.result)(None)


@instruction(lambda pointer, offset, count, like=None: Vector(pointer.dtype, like.lanes) if like else _native(pointer))
def load(call: Call) -> Any:
    """``load(pointer, offset, count, like=one register)``. Lanes from ``count`` on are zero."""
    return call.access(call.result, call.values[0], call.arg(1), call.arg(2))


@instruction(lambda pointer, offset, count, vector: types.none if vector.element == pointer.dtype else None)
def store(call: Call) -> None:
    """``store(pointer, offset, count, vector)``"""
    call.access(call.types[3], call.values[0], call.arg(1), call.arg(2), call.values[3])


@instruction(lambda pointer, offset, step, count: _native(pointer))
def load_spaced(call: Call) -> Any:
    """``load_spaced(pointer, offset, step, count)``: elements ``step`` apart. Further lanes repeat the last."""
    builder, vector = call.builder, call.context.get_value_type(call.result)(ir.Undefined)
    first, last = builder.gep(call.values[0], [call.arg(1)]), builder.sub(call.arg(3), _I64(1))
    for lane in range(call.result.lanes):
        place = builder.select(builder.icmp_signed("<", _I64(lane), last), _I64(lane), last)
        element = builder.load(builder.gep(first, [builder.mul(place, call.arg(2))]))
        vector = builder.insert_element(vector, element, _I32(lane))
    return vector


@instruction(lambda scalar, like: Vector(types.unliteral(scalar), like.lanes))
def splat(call: Call) -> Any:
    """``splat(scalar, like)``: as many copies as ``like`` has lanes."""
    return call.arg(0, call.result)


@instruction(lambda like: Vector(types.uint32, like.lanes))
def lane_numbers(call: Call) -> Any:
    """``lane_numbers(like)``: 0, 1, 2, ... as uint32."""
    return call.context.get_value_type(call.result)(list(range(call.result.lanes)))


@instruction(lambda vector: Vector(types.float64, vector.lanes))
def to_double(call: Call) -> Any:
    """``to_double(vector)``"""
    return call.builder.fpext(call.values[0], call.context.get_value_type(call.result))


def _lanewise(name: str) -> Any:
    def emit(call: Call) -> Any:
        args = [call.arg(position, call.result) for position in range(len(call.values))]
        return call.llvm(f"{name}.{_suffix(call.result)}", args[0].type, *args)

    return instruction(_vector_among)(emit)


fma = _lanewise("fmuladd")  # fma(a, b, c) is a * b + c, in one instruction where the CPU has it
sqrt, absolute = _lanewise("sqrt"), _lanewise("fabs")


@instruction(lambda number: types.float64)
def square_root(call: Call) -> Any:
    """``square_root(number)``. numba's own calls the C library."""
    return call.llvm("sqrt.f64", ir.DoubleType(), call.arg(0, types.float64))


@instruction(lambda vector: types.boolean)
def is_single(call: Call) -> Any:
    """``is_single(vector)``: whether it is float32. A branch on this costs nothing."""
    return ir.IntType(1)(call.types[0].element == types.float32)


def _across_lanes(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def emit(call: Call) -> Any:
        vector, size = call.values[0], call.types[0].lanes
        while size := size // 2:
            halves = [ir.VectorType(_I32, size)(list(range(first, first + size))) for first in (0, size)]
            vector = combine(call.builder, *(call.builder.shuffle_vector(vector, vector, half) for half in halves))
        return call.builder.extract_element(vector, _I32(0))

    return instruction(lambda vector: vector.element)(emit)


lane_sum = _across_lanes(lambda builder, a, b: builder.fadd(a, b))
lane_max = _across_lanes(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))  # may miss NaN


@instruction(lambda mask: types.int64)
def count_true(call: Call) -> Any:
    """``count_true(mask)``: in how many lanes a comparison held."""
    bits = call.builder.bitcast(call.values[0], ir.IntType(call.types[0].lanes))
    return call.llvm("ctpop.i64", _I64, call.builder.zext(bits, _I64))


@instruction(lambda mask: types.int64)
def to_bits(call: Call) -> Any:
    """``to_bits(mask)``: a comparison as an integer, with the first lane in the lowest bit."""
    return call.builder.zext(call.builder.bitcast(call.values[0], ir.IntType(call.types[0].lanes)), _I64)


@instruction(lambda pointer, position, like: Vector(types.boolean, like.lanes))
def load_bits(call: Call) -> Any:
    """``load_bits(pointer, position, like)``: a mask of the bits from ``position`` on. It reads four bytes."""
    builder, position = call.builder, call.arg(1)
    byte = builder.gep(builder.bitcast(call.values[0], cgutils.voidptr_t), [builder.lshr(position, _I64(3))])
    word = builder.load(builder.bitcast(byte, _I32.as_pointer()), align=1)
    bits = builder.lshr(word, builder.trunc(builder.and_(position, _I64(7)), _I32))
    mask = call.context.get_value_type(call.result)
    return builder.bitcast(builder.trunc(bits, ir.IntType(call.result.lanes)), mask)


@instruction(lambda integers, pointer: Vector(pointer.dtype, integers.lanes))
def to_floats(call: Call) -> Any:
    """``to_floats(integers, pointer)``: unsigned integers as the pointer's kind of float."""
    return call.builder.uitofp(call.values[0], call.context.get_value_type(call.result))


@instruction(lambda words: Vector(types.uint64, words.lanes // 2))
def long_words(call: Call) -> Any:
    """``long_words(words)``: each pair of uint32 as one uint64, with the first one high."""
    count = call.types[0].lanes
    order = ir.VectorType(_I32, count)([lane ^ 1 for lane in range(count)])
    swapped = call.builder.shuffle_vector(call.values[0], call.values[0], order)
    return call.builder.bitcast(swapped, call.context.get_value_type(call.result))


@instruction(lambda mask, a, b: _vector_among(a, b))
def where(call: Call) -> Any:
    """``where(mask, a, b)``"""
    return call.builder.select(call.values[0], call.arg(1, call.result), call.arg(2, call.result))


@instruction(lambda target, target_at, target_rows, columns, source, source_at, source_rows, rows: types.none)
def transpose_tile(call: Call) -> None:
    """``target[target_at + target_rows[j] + i] = source[source_at + source_rows[i] + j]``, through registers.

    ``i < rows`` and ``j < columns``, and only the first register's worth of each is done. In place of a table of
    rows, an integer is the step between them.
    """
    builder, vector = call.builder, _native(call.types[0])
    target, _, target_rows, _, source, _, source_rows, _ = call.values
    columns, rows, size = call.arg(3), call.arg(7), vector.lanes

    def start(base: Any, table: Any, row: int, count: Any) -> Any:  # rows past the end repeat the first
        there = builder.icmp_signed("<", _I64(row), count)
        number = builder.select(there, _I64(row), _I64(0))
        offset = builder.mul(table, number) if table.type == _I64 else builder.load(builder.gep(table, [number]))
        return builder.add(base, offset)

    tile = [call.access(vector, source, start(call.arg(5), source_rows, i, rows), columns) for i in range(size)]
    halves = [[lane // 2 + half + lane % 2 * size for lane in range(size)] for half in (0, size // 2)]
    for _ in range(size.bit_length() - 1):  # interleaving row i with row i + size / 2, this many times, transposes
        pairs = zip(tile[: size // 2], tile[size // 2 :])
        tile = [builder.shuffle_vector(a, b, ir.VectorType(_I32, size)(half)) for a, b in pairs for half in halves]
    for j, column in enumerate(tile):
        with builder.if_then(builder.icmp_signed("<", _I64(j), columns), likely=True):
            call.access(vector, target, start(call.arg(1), target_rows, j, columns), rows, column)


@instruction(lambda pointer, offset, count: types.none)
def prefetch(call: Call) -> None:
    """``prefetch(pointer, offset, count)``: start reading up to four cache lines that will be needed soon."""
    builder, per_line = call.builder, 512 // call.types[0].dtype.bitwidth
    known = getattr(call.types[2], "literal_value", 4 * per_line)
    for line in range(min(-(-known // per_line), 4)):
        further = builder.select(
            builder.icmp_signed(">", call.arg(2), _I64(line * per_line)), _I64(line * per_line), _I64(0)
        )
        address = builder.gep(call.values[0], [builder.add(call.arg(1), further)])
        call.llvm("prefetch.p0", ir.VoidType(), builder.bitcast(address, cgutils.voidptr_t), _I32(0), _I32(3), _I32(1))


@instruction(lambda pointer, offset: pointer)
def advanced(call: Call) -> Any:
    """``advanced(pointer, offset)``: the pointer moved on by some elements."""
    return call.builder.gep(call.values[0], [call.arg(1)])


@instruction(lambda pointer, offset, amount: types.int64)
def fetch_add(call: Call) -> Any:
    """``fetch_add(pointer, offset, amount)``: add to an int64 that threads share, and return what it was."""
    return call.builder.atomic_rmw("add", call.builder.gep(call.values[0], [call.arg(1)]), call.arg(2), "acq_rel")


@instruction(lambda slot, like: like)
def data(call: Call) -> Any:
    """``data(slot, like)``: the pointer that is kept at the address ``slot``, or null if that is zero."""
    builder, kind = call.builder, call.values[1].type
    found = cgutils.alloca_once_value(builder, kind(None))
    builder.store(kind(None), found)
    with builder.if_then(builder.icmp_signed("!=", call.arg(0), _I64(0))):
        builder.store(builder.load(builder.inttoptr(call.arg(0), kind.as_pointer())), found)
    return builder.load(found)


def _operator(function: Any, on_floats: str | None, on_integers: str | None, symbol: str | None = None) -> None:
    def typer(a: Any, b: Any) -> Any:
        vector = _vector_among(a, b)
        return Vector(types.boolean, vector.lanes) if vector and symbol else vector

    def emit(call: Call) -> Any:
        vector = _vector_among(*call.types)
        build = getattr(call.builder, str(on_floats if isinstance(vector.element, types.Float) else on_integers))
        return build(*filter(None, [symbol]), call.arg(0, vector), call.arg(1, vector))

    _register(function, typer, emit, (Vector, Vector), (Vector, types.Number), (types.Number, Vector))


_operator(operator.add, "fadd", "add")
_operator(operator.sub, "fsub", "sub")
_operator(operator.mul, "fmul", "mul")
_operator(operator.truediv, "fdiv", None)
_operator(operator.and_, None, "and_")
_operator(operator.lshift, None, "shl")
_operator(operator.or_, None, "or_")
_operator(operator.xor, None, "xor")
_operator(operator.rshift, None, "lshr")
_operator(operator.gt, "fcmp_ordered", "icmp_unsigned", ">")
_operator(operator.ge, "fcmp_ordered", "icmp_unsigned", ">=")
_operator(operator.lt, "fcmp_ordered", "icmp_unsigned", "<")
_operator(operator.le, "fcmp_ordered", "icmp_unsigned", "<=")
_operator(operator.ne, "fcmp_unordered", "icmp_unsigned", "!=")

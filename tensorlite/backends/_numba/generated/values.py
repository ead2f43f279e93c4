"""Values in code that is being written. Python's operators on them add instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

I32, I64 = ir.IntType(32), ir.IntType(64)


class Lanes:
    """A vector or a scalar. ``kind`` is "b", "u", "i" or "f", as in formulas. A number beside it fills every lane."""

    def __init__(self, builder: Any, value: Any, kind: str) -> None:
        self.builder, self.value, self.kind = builder, value, kind
        self.count: int | None = getattr(value.type, "count", None)  # None for a scalar
        self.element = value.type.element if self.count else value.type

    @property
    def width(self) -> int:
        """The bits of one lane."""
        return self.element.width if self.kind != "f" else 32 if self.is_single else 64

    @property
    def is_single(self) -> bool:
        return isinstance(self.element, ir.FloatType)

    def made(self, value: Any, kind: str | None = None) -> Lanes:
        return Lanes(self.builder, value, kind or self.kind)

    def like(self, other: Lanes | float) -> Lanes:
        """``other``, with a number turned into a constant of this type."""
        if isinstance(other, Lanes):
            return other
        number = self.element(float(other) if self.kind == "f" else int(other))
        return self.made(self.value.type([number] * self.count) if self.count else number)

    def type_with(self, element: Any) -> Any:
        return ir.VectorType(element, self.count) if self.count else element

    def changed(self, instruction: str, element: Any, kind: str) -> Lanes:
        """The result of one of LLVM's conversions, such as "bitcast" or "zext"."""
        return self.made(getattr(self.builder, instruction)(self.value, self.type_with(element)), kind)

    def bits(self, kind: str = "u") -> Lanes:
        return self.changed("bitcast", ir.IntType(self.width), kind)

    def as_float(self) -> Lanes:
        """The floats that have these bits."""
        return self.changed("bitcast", ir.FloatType() if self.width == 32 else ir.DoubleType(), "f")

    def filling(self, count: int) -> Lanes:
        """A vector of copies of this scalar."""
        first = self.builder.insert_element(ir.VectorType(self.element, count)(ir.Undefined), self.value, I32(0))
        return self.made(self.builder.shuffle_vector(first, first, ir.VectorType(I32, count)(None)))

    def apply(self, intrinsic: str, *others: Lanes | float) -> Lanes:
        """One of LLVM's functions whose operands and result all have this type."""
        arguments = [self.value, *(self.like(each).value for each in others)]
        return self.made(call(self.builder, f"llvm.{intrinsic}.{suffix(self.value.type)}", self.value.type, *arguments))

    def any(self) -> Lanes:
        """Whether a comparison held in any lane."""
        assert self.count
        return self.made(self.builder.bitcast(self.value, ir.IntType(self.count)), "u") != 0

    def first_lanes(self, lanes: int) -> Lanes:
        """A mask that holds in as many lanes as this scalar says."""
        numbers = self.made(ir.VectorType(I32, lanes)(list(range(lanes))), "i")
        return numbers < self.changed("trunc", I32, "i").filling(lanes)

    def shuffled(self, order: Sequence[int], more: Lanes | None = None) -> Lanes:
        """The lanes with these numbers. Those of ``more`` are numbered after these."""
        numbers = ir.VectorType(I32, len(order))(list(order))
        return self.made(self.builder.shuffle_vector(self.value, (self if more is None else more).value, numbers))

    def folded(self, combine: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
        """The lanes as one scalar, combined in pairs."""
        assert self.count
        if self.count == 1:
            return self.made(self.builder.extract_element(self.value, I32(0)))
        half = self.count // 2
        low, high = (self.shuffled(range(start, start + half)) for start in (0, half))
        return combine(low, high).folded(combine)

    def __bool__(self) -> bool:
        raise TypeError("cannot branch in Python on a value of the compiled code")

    def __neg__(self) -> Lanes:
        return self.made((self.builder.fneg if self.kind == "f" else self.builder.neg)(self.value))

    def __invert__(self) -> Lanes:
        return self.made(self.builder.not_(self.value))

    def __abs__(self) -> Lanes:
        return self.apply("fabs") if self.kind == "f" else where(self < 0, -self, self)

    @staticmethod
    def _arithmetic(on_floats: str, on_signed: str, on_unsigned: str = "") -> Callable[[Lanes, Any], Lanes]:
        def compute(a: Lanes, b: Lanes | float) -> Lanes:
            name = on_floats if a.kind == "f" else on_signed if a.kind == "i" else on_unsigned or on_signed
            return a.made(getattr(a.builder, name)(a.value, a.like(b).value))

        return compute

    @staticmethod
    def _comparison(symbol: str) -> Callable[[Lanes, Any], Lanes]:
        def compare(a: Lanes, b: Lanes | float) -> Lanes:
            on_floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
            name = {"f": on_floats, "i": "icmp_signed"}.get(a.kind, "icmp_unsigned")
            return a.made(getattr(a.builder, name)(symbol, a.value, a.like(b).value), "b")

        return compare

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __truediv__ = _arithmetic("fsub", "sub"), _arithmetic("fdiv", "")
    __floordiv__, __mod__ = _arithmetic("", "udiv"), _arithmetic("", "urem")  # for counts, which are never negative
    __and__, __or__, __xor__ = _arithmetic("", "and_"), _arithmetic("", "or_"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Lanes:
        return self.like(other) / self


def suffix(native: Any) -> str:
    """How the name of an intrinsic spells a type."""
    return f"v{native.count}{native.element.intrinsic_name}" if hasattr(native, "count") else native.intrinsic_name


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, signature, name), arguments)


def where(condition: Lanes, a: Lanes | float, b: Lanes | float) -> Lanes:
    """At least one of the choices must be a value."""
    lead = a if isinstance(a, Lanes) else b
    assert isinstance(lead, Lanes)
    return lead.made(lead.builder.select(condition.value, lead.like(a).value, lead.like(b).value))


def fma(a: Lanes, b: Lanes | float, c: Lanes | float) -> Lanes:
    """``a * b + c``, in one instruction where the CPU has it."""
    return a.apply("fmuladd", b, c)


def minimum(a: Lanes, b: Lanes | float) -> Lanes:
    """A NaN on either side is the result."""
    return where((a < b) | (a != a), a, b)


def maximum(a: Lanes, b: Lanes | float) -> Lanes:
    return where((a > b) | (a != a), a, b)


def either(condition: Lanes, rare: Callable[[], Lanes], usual: Callable[[], Lanes]) -> Lanes:
    """A branch on a scalar, so that only one of the two is computed."""
    builder, arrivals = condition.builder, []
    with builder.if_else(condition.value, likely=False) as arms:
        for arm, compute in zip(arms, (rare, usual)):
            with arm:
                arrivals.append((result := compute(), builder.block))
    joined = builder.phi(result.value.type)
    for each, block in arrivals:
        joined.add_incoming(each.value, block)
    return result.made(joined)

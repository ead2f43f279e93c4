"""Putting one op off. As in ``_dispatch/templates.py``, the code is filled in for each pattern of operands."""

from __future__ import annotations

import functools
import textwrap
import weakref
from collections.abc import Callable
from typing import Any

from .._core.interception import Operands, Options
from .._core.modes import ThreadState
from .._core.storage import DEFERRED, Storage
from .._core.tensor import Tensor
from .._dispatch import templates
from .._dispatch.plans import Launch
from .._shapes import Shape
from ..backends import _host
from ..backends._fusion import lowering
from ..backends._fusion.lowering import Call
from ..backends._fusion.places import Layout, dense, laid_out
from ..backends._fusion.programs import Operand
from ..backends._numpy import POWERS
from . import packing
from .idioms import Taker
from .segments import Account, Segment
from .traces import Step, Trace, layout_of

_MOST_OPERANDS = 16
_MOST_SNAPSHOT = 1 << 14  # elements

# Each operand adds two things to the key: where it comes from, and its offset or else its strides if those are unusual.
_DEFER = """
def make(plan, account, as_array, recorder, descriptions, extend):
    {descriptions} = descriptions

    def defer(state, operands, options):
        {operands} = operands
        if {declines}:
            return None
        segment = state.segment
        if segment is None or (trace := segment.trace) is None:
            segment = state.segment = Segment(state, account)
            trace = segment.trace
            DEFERRED[segment] = None
        inputs = segment.inputs
{finding}
        key = plan, {key}
        longer = trace.longer.get(key) or extend(trace, key, operands, options)
        if longer is None:
            segment.run()
            return defer(state, operands, options)
        slot = trace.slots
{making}
        if segment.trace is not trace:
            return segment.run()
        results = segment.results
        {adding}
        segment.trace = longer
        {returning}
    return defer
"""
_FIND_TENSOR = """
array, storage, how{n} = {x}._array, {x}._storage, None
if array is None and storage.pending is segment:
    at{n}, how{n} = storage.slot, {x}._notes.offset
else:
    if array is None:
        array = {x}._read()
        if {x}._array is None:
            how{n} = array.strides
    elif storage is not None and storage.exported and storage.is_exposed():
        # NumPy may write it at any moment, so it is read now.
        if array.size > {most}:
            return None
        array = array.copy()
        how{n} = array.strides
    at{n} = inputs.setdefault(id(array), (~len(inputs), array))[0]
"""
_FIND_NUMBER = """
array, how{n} = {x}, None
at{n} = inputs.setdefault(id(array), (~len(inputs), array))[0]
"""
_MAKE = """
storage = new(Storage)
storage.array, storage.pending, storage.slot, storage.writes = None, segment, slot + {n}, 0
storage.derived = None
storage.is_private = storage.aliased = storage.exported = False
reference{n}, result{n} = ref(storage), new(Tensor)
result{n}._storage = storage
result{n}._description = description{n}
result{n}._shape = description{n}.shape
result{n}._dtype = description{n}.dtype
result{n}._backend = description{n}.backend
result{n}._counter = state.first_counter
result{n}._notes = NO_NOTES
result{n}._array = result{n}._node = result{n}._view = result{n}._grad = None
"""
_RETURN = """if state.recording and ({may_require_grad}) and recorder is not None:
            recorder.record(result0, operands, options)
        return result0"""
_NAMES = {"DEFERRED": DEFERRED, "Segment": Segment, "Storage": Storage, "ref": weakref.ref, "POWERS": POWERS}
_NAMES |= {"to_array": _host.as_array}


@functools.cache
def _maker(
    kinds: tuple[str, ...], tensors: tuple[str, ...], numbers: tuple[str, ...], fixed: tuple[str, ...],
    results: tuple[bool, ...],
) -> Callable[..., Taker]:  # fmt: skip
    """For one pattern of a call.

    Args:
        kinds: For each operand "tensor", "number", "absent", or "exponent" for a number that is a part of the key.
        tensors, numbers: The options that are inputs of a program, as operands are.
        fixed: The options that are parts of the key.
        results: Which of the op's results are present.
    """
    names = [f"x{at}" for at in range(len(kinds))]
    found = [
        (_FIND_TENSOR, x) if kind == "tensor" else (_FIND_NUMBER, f"as_array({x})")
        for x, kind in zip(names, kinds)
        if kind in ("tensor", "number")
    ]
    found += [(_FIND_TENSOR, f"options[{name!r}]") for name in tensors]
    found += [(_FIND_NUMBER, f"to_array(float(options[{name!r}]))") for name in numbers]
    finding = "".join(template.format(n=n, x=x, most=_MOST_SNAPSHOT) for n, (template, x) in enumerate(found))
    key = [f"at{n}, how{n}" for n in range(len(found))] + [f"options[{name!r}]" for name in fixed]
    exponents = [x for x, kind in zip(names, kinds) if kind == "exponent"]
    count, made = sum(results), iter(range(len(results)))
    tracked = [f"{x}._node is not None or {x}._view is not None" for x, kind in zip(names, kinds) if kind == "tensor"]
    returned = templates.listed(f"result{next(made)}" if is_present else "None" for is_present in results)
    return templates.compiled(
        _DEFER,
        _NAMES,
        descriptions=templates.listed(f"description{n}" for n in range(count)),
        operands=templates.listed(names),
        declines=" or ".join(f"{x} not in POWERS" for x in exponents) or "False",
        finding=textwrap.indent(finding, " " * 8),
        key=templates.listed(key + exponents),
        making=textwrap.indent("".join(_MAKE.format(n=n) for n in range(count)), " " * 8),
        adding="; ".join(f"results[slot + {n}] = reference{n}" for n in range(count)),
        returning=_RETURN.format(may_require_grad=" or ".join(tracked) or "False")
        if len(results) == 1
        else f"return plan.op.finish(state, [{returned}], operands, options)",
    )


def _operand(usual: Layout, source: int, how: Shape | int | None) -> Operand:
    """From its two parts of a key."""
    if isinstance(how, tuple):
        return Operand(source, 0, laid_out(usual.shape, how, usual.dtype))
    return Operand(source, how or 0, usual)


class Deferral:
    """How the calls of one plan are put off, learnt from one of them."""

    def __init__(self, plan: Launch, operands: Operands, is_packed: bool = False) -> None:
        """If ``is_packed``, a call also has its packed weight, as the option "packed"."""
        op, self.plan = plan.op, plan
        self.tensors = ("packed",) if is_packed else op.tensors
        self.formula = getattr(op.forward, "formula", None)
        self.kinds = ["tensor" if isinstance(x, Tensor) else "absent" if x is None else "number" for x in operands]
        if op.name == "pow" and self.kinds == ["tensor", "number"]:  # the usual exponents have formulas of their own
            self.kinds[1] = "exponent"
        self.numbers = self.formula.options if self.formula else ()
        self.fixed = tuple([name for name in op.option_names if name not in (*self.numbers, *op.tensors)])

    def step(self, key: tuple[Any, ...] | None, operands: Operands, options: Options) -> Step:
        """With no ``key``, as if all operands were inputs."""
        plan, formula = self.plan, self.formula
        computed_in, options_dtype = _host.NATIVE_DTYPES[plan.computed_in], _host.as_array(0.0).dtype
        layouts = [
            layout_of(x._description) if isinstance(x, Tensor) else x if x is None else dense((), computed_in)
            for x in (*operands, *[options[name] for name in self.tensors])
        ]
        layouts += [dense((), options_dtype)] * len(self.numbers)
        fixed = tuple([(name, options[name]) for name in self.fixed])
        if "exponent" in self.kinds:
            formula, layouts = POWERS.get(operands[1], POWERS[2]).formula, layouts[:1]
        parts = zip(key[1::2], key[2::2]) if key else iter([(-1, None)] * len(layouts))
        described: list[Operand | None] = []
        for layout in layouts:
            described.append(layout and _operand(layout, *next(parts)))
        results = tuple([layout_of(each) for each in plan.results or () if each])
        call = Call(plan.op.name, formula, tuple(described), fixed, computed_in, results)
        return Step(plan, call)

    def extend(self, trace: Trace, key: tuple[Any, ...], operands: Operands, options: Options) -> Trace | None:
        step = self.step(key, operands, options)
        return trace.extended(key, step) if trace.has_room_for(step) else None

    def taker(self, account: Account) -> Taker:
        plan = self.plan
        present = tuple([each is not None for each in plan.results or ()])
        make = _maker(tuple(self.kinds), self.tensors, self.numbers, self.fixed, present)
        descriptions = [each for each in plan.results or () if each]
        return make(plan, account, plan.as_array, plan.op.recorder, descriptions, self.extend)


def is_candidate(plan: Launch) -> bool:
    op = plan.op
    return plan.backend._unconfigured._fuses and (hasattr(op.forward, "formula") or lowering.is_known(op.name))


def taker_for(plan: Launch, operands: Operands, options: Options, account: Account) -> Taker | None:
    """What puts off the calls of a plan, unless no program could take them."""
    if not is_candidate(plan):
        return None
    deferral = Deferral(plan, operands)
    if len(operands) > _MOST_OPERANDS or not lowering.can_lower(deferral.step(None, operands, options).call):
        return None
    take = deferral.taker(account)
    if not packing.may_gain(plan, operands):
        return take
    take_packed = Deferral(plan, operands, is_packed=True).taker(account)

    def take_either(state: ThreadState, operands: Operands, options: Options) -> Any:
        packed = packing.packed(state, operands[1])
        return take(state, operands, options) if packed is None else take_packed(state, operands, {"packed": packed})

    return take_either

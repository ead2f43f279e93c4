"""The tree of the sequences of ops that have been put off, and the two ways to run one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._core.description import Description
from .._core.registry import quietly
from .._dispatch.plans import Launch
from ..backends import _host, _kernels
from ..backends._backend import Array
from ..backends._fusion.capture import Refused
from ..backends._fusion.lowering import Call
from ..backends._fusion.places import Layout, laid_out
from ..backends._fusion.programs import Operand, Program
from ..backends._numpy import POWERS

MOST_TRACES = 1 << 16  # ops in the tree and in its programs together, at about a kilobyte each. It then starts afresh
MOST_OPS = 1 << 12  # in one trace
_MOST_HELD = 1 << 25  # bytes of inputs and products that a trace keeps alive before it is run
_MOST_FUSED = 6  # further operands that an elementwise op may keep alive, since running now would cost it a pass


@functools.lru_cache(4096)
def layout_of(description: Description) -> Layout:
    strides = tuple([stride * description.dtype.itemsize for stride in description.strides])
    return laid_out(description.shape, strides, _host.NATIVE_DTYPES[description.dtype])


class Step(NamedTuple):
    plan: Launch
    call: Call


class Trace:
    """A sequence of ops: those of its parent, and one more. A key has all that matters of an op and its operands."""

    __slots__ = ("parent", "step", "longer", "slots", "inputs", "held", "saving", "programs")

    def __init__(self, parent: Trace | None = None, step: Any = None) -> None:
        self.parent, self.step = parent, step
        self.longer: dict[Any, Trace] = {}
        self.programs: dict[bytes, Program | None] = {}  # by which results are kept. None until that comes again
        self.slots = self.inputs = self.held = 0
        self.saving = 0  # the microseconds that its ops would take to launch one by one, beyond those to put them off
        if parent is not None:
            new = {x.source: x.layout for x in step.call.operands if x and ~x.source >= parent.inputs}
            self.slots, self.inputs = parent.slots + len(step.call.results), max([parent.inputs, *[-x for x in new]])
            made = () if _is_elementwise(step) else step.call.results
            self.held = parent.held + sum([layout.nbytes for layout in (*new.values(), *made)])
            self.saving = parent.saving + _saving(step)

    def has_room_for(self, step: Step) -> bool:
        spare = _MOST_FUSED * step.call.results[0].nbytes if _is_elementwise(step) else 0
        return self.slots < MOST_OPS and self.held <= _MOST_HELD + spare

    def extended(self, key: Any, step: Step) -> Trace:
        TREE.grow(1)
        return self.longer.setdefault(key, Trace(self, step))

    def steps(self) -> list[Step]:
        steps, trace = [], self
        while trace.parent is not None:
            steps.append(trace.step)
            trace = trace.parent
        return steps[::-1]

    def compiled(self, kept: Sequence[int]) -> Program | None:
        """None if a tuned kernel turns out not to take its operands, whose strides were not known before."""
        TREE.grow(self.slots // 4)
        try:
            return Program([step.call for step in self.steps()], kept)
        except Refused:
            return None


def _is_elementwise(step: Step) -> bool:
    return step.plan.op.flop_rule is None


def _saving(step: Step) -> int:
    """One of NumPy's ufuncs starts nearly as soon as an op is put off. Other kernels have more Python around them."""
    plan, call = step.plan, step.call
    if plan.runner is plan.backend:
        return 12
    is_ufunc = call.formula is not None and all(x.layout.dtype == call.computed_in for x in call.operands)
    return call.results[0].size // 1024 + (0 if is_ufunc else 3)


class _Tree:
    def __init__(self) -> None:
        self.root, self.size = Trace(), 0

    def grow(self, count: int) -> None:
        self.size += count
        if self.size > MOST_TRACES:
            self.clear()

    def clear(self) -> None:
        self.root, self.size = Trace(), 0


TREE = _Tree()


def interpret(steps: Sequence[Step], inputs: Sequence[Array], kept: Sequence[int]) -> tuple[list[Array], list[bool]]:
    """Run each op's own kernel. Returns the kept results, and whether each has a private layout."""
    starts = list(itertools.accumulate([len(step.call.results) for step in steps], initial=0))
    last_use = dict.fromkeys(kept, len(steps))
    for number in reversed(range(len(steps))):
        if any(slot in last_use for slot in range(starts[number], starts[number + 1])):
            for x in filter(None, steps[number].call.operands):
                last_use.setdefault(x.source, number)
    made: dict[int, Any] = {}

    def array_of(x: Operand) -> Array:
        if x.source < 0:
            return inputs[~x.source]
        tensor = made[x.source]
        if (x.offset, x.layout) == (0, layout_of(tensor._description)):
            return tensor._read()
        if tensor._array is None:
            tensor._array = _kernels.copy(tensor._backend, tensor._read(), tensor._dense_order())
        return _host.restrided(tensor._array, x.offset, *x.layout)

    for number, (plan, call) in enumerate(steps):
        if any(slot in last_use for slot in range(starts[number], starts[number + 1])):
            returned = _run_kernel(plan, call, [x and array_of(x) for x in call.operands])
            described = zip(returned if plan.op.extras else [returned], plan.results or ())
            made.update(enumerate([plan.checked(*each) for each in described if each[1]], starts[number]))
            for x in call.operands:
                if x and last_use[x.source] == number:
                    made.pop(x.source, None)
    return [made[slot]._read() for slot in kept], [made[slot]._array is None for slot in kept]


def _run_kernel(plan: Launch, call: Call, arrays: list[Array]) -> Any:
    options = dict(call.options)  # tensors and numbers are among the arrays
    if call.formula is not getattr(plan.op.forward, "formula", None):  # a usual power
        arrays = [*arrays, plan.as_array(next(n for n, power in POWERS.items() if power.formula is call.formula))]
    numbers = [name for name in plan.op.option_names if name not in options and name not in plan.op.tensors]
    count = len(plan.op.operand_names) or len(arrays)
    given = dict(zip(plan.op.tensors, arrays[count:]))
    given |= {name: array.item() for name, array in zip(numbers, arrays[len(arrays) - len(numbers) :])}
    return quietly(plan.kernel, plan.runner, *arrays[:count], **options, **given)

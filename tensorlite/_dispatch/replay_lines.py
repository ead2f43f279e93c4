"""Writing the steps of a call as the lines of its replay.

On small NumPy arrays, making a tensor of a result costs more than computing it. So a result that is not recorded, and
that only other kernels and views use, stays a *bare* array.
"""

from __future__ import annotations

from typing import Any

from .._core.tensor import Tensor, new_tensor
from .._device import CPU
from . import templates
from .listening import Listener, Step, Unrepeatable, tensors_in, with_items
from .plans import Launch, Plan
from .primitives import DEPENDS_ON_VALUES, Primitive
from .views import ViewPlan, ViewPrimitive

_MOST_KEPT = 1024  # bytes of a tensor that depends on no argument, such as a mask, and so is made only once
CHECKS, WRITES = ("assert", "check_index", "is_all_true"), ("copy_", "index_put_")  # the effects that can be replayed


def write_lines(call: Listener, result: Any) -> Writer:
    """The lines that do what ``call`` did to arrive at ``result``."""
    writer, exposed = Writer(call), _exposed(call.steps, result)
    plans = [_plan_of(step) for step in call.steps]
    needed = _needed_as_tensors(call.steps, plans, result)
    for step, plan in zip(call.steps, plans):
        is_needed = id(step.returned) in needed
        if step.op is None:
            writer.add_detach(step, is_needed or call.defers or not _can_run_bare(step, None))
        elif plan is None:
            writer.add_effect(step)
        elif call.defers:  # a bare kernel would need its operands' values
            writer.add_primitive(step, plan)
        elif writer.may_keep(step) and id(step.returned) not in exposed:
            writer.keep(step.returned)
        elif not _can_run_bare(step, plan) or (is_needed and not writer.has_bare_input(step)):
            writer.add_primitive(step, plan)
        elif isinstance(plan, Launch):
            writer.add_bare_launch(step, plan)
        elif is_needed or not isinstance(plan, ViewPlan):
            writer.add_primitive(step, plan)
        else:
            writer.add_bare_view(step, plan)
    writer.add_return(result)
    return writer


def _plan_of(step: Step) -> Plan | None:
    if not isinstance(step.op, Primitive):
        return None
    if step.op.result_rule is DEPENDS_ON_VALUES:
        raise Unrepeatable
    return step.op.plan_for(step.operands, step.options)[0]


def _shares_memory(step: Step) -> bool:
    return step.op is None or isinstance(step.op, ViewPrimitive)


def _exposed(steps: list[Step], result: Any) -> set[int]:
    """The tensors whose memory is returned or written, by identity. Each call needs its own."""
    exposed = set(map(id, tensors_in(result)))
    for step in reversed(steps):
        if id(step.returned) in exposed if _shares_memory(step) else step.op.name in WRITES:
            exposed.add(id(step.operands[0]))
    return exposed


def _can_run_bare(step: Step, plan: Plan | None) -> bool:
    if any(step.nodes):
        return False
    if _shares_memory(step):
        return step.returned.device is CPU and all(x._backend._strided for x in step.inputs())
    return isinstance(plan, Launch) and plan.can_run_bare()


def _needed_as_tensors(steps: list[Step], plans: list[Plan | None], result: Any) -> set[int]:
    """By identity. A view that is needed as a tensor needs its source as one, to share its storage."""
    needed = set(map(id, tensors_in(result)))
    for step, plan in zip(reversed(steps), reversed(plans)):
        if not _can_run_bare(step, plan) or (_shares_memory(step) and id(step.returned) in needed):
            needed.update(map(id, step.inputs()))
    return needed


def _settled(x: Tensor) -> Any:
    x._settle()
    return x._array


class Writer:
    """The lines of a replay. Its tensors are t0, t1, ..., its bare arrays a0, a1, ..., and its constants c0, c1, ..."""

    def __init__(self, call: Listener) -> None:
        # These tables go by the identity of the tensors in the call that was heard.
        self.tensors = {id(x): name for name, x in call.tensors.items()}
        self.arrays: dict[int, str] = {}
        self.launched: dict[int, Launch] = {}  # for the bare arrays that a kernel made, in any layout
        self.kept: dict[int, Tensor] = {}
        self.stream = call.stream
        self.constants: list[Any] = []
        self.lines: list[str] = []

    # Naming values

    def constant(self, value: Any) -> str:
        self.constants.append(value)
        return f"c{len(self.constants) - 1}"

    def _new_tensor(self, x: Tensor) -> str:
        return self.tensors.setdefault(id(x), f"t{len(self.tensors)}")

    def _add_array(self, x: Tensor, expression: str) -> None:
        self.arrays[id(x)] = name = f"a{len(self.arrays)}"
        self.lines.append(f"{name} = {expression}")

    def name_of(self, value: Any) -> str:
        """A bare array becomes a tensor when that is first asked for."""
        if isinstance(value, tuple):
            return f"({templates.listed(map(self.name_of, value))})"
        if not isinstance(value, Tensor):
            return "stream" if value is self.stream is not None else self.constant(value)
        if id(value) in self.kept:
            return self.constant(self.kept[id(value)])
        if id(value) not in self.tensors:
            if id(value) not in self.launched:  # no step made it
                raise Unrepeatable
            check, description = self.constant(self.launched[id(value)].checked), self.constant(value._description)
            self.lines.append(f"{self._new_tensor(value)} = {check}({self.arrays[id(value)]}, {description})")
        return self.tensors[id(value)]

    def _array_of(self, value: Any) -> str:
        if isinstance(value, tuple):
            return f"({templates.listed(map(self._array_of, value))})"
        if id(value) in self.kept:
            return self.constant(self.kept[id(value)]._array)
        if id(value) in self.arrays:
            return self.arrays[id(value)]
        return "({0}._array if {0}._array is not None else {0}._read())".format(self.name_of(value))

    def _laid_out_array_of(self, x: Tensor) -> str:
        """An array with the strides that the description of ``x`` has, which a view relies on."""
        if id(x) in self.arrays and id(x) not in self.launched:
            return self.arrays[id(x)]
        if id(x) in self.launched:
            return "({0} if {0}.flags.c_contiguous else {0}.copy())".format(self.arrays[id(x)])
        return "({0}._array if {0}._array is not None else {1}({0}))".format(self.name_of(x), self.constant(_settled))

    def _options(self, step: Step) -> str:
        changing = [name for name, value in step.options.items() if self._changes(step, name, value)]
        fixed = self.constant({name: value for name, value in step.options.items() if name not in changing})
        others = templates.listed(f"{name!r}: {self.name_of(step.options[name])}" for name in changing)
        return f"{{**{fixed}, {others}}}" if others else fixed

    def _changes(self, step: Step, name: str, value: Any) -> bool:
        return name in step.op.tensors or value is self.stream is not None

    # What depends on no argument

    def may_keep(self, step: Step) -> bool:
        x = step.returned
        is_small = isinstance(x, Tensor) and x._array is not None and x.numel() * x._dtype.itemsize <= _MOST_KEPT
        is_fixed = not step.op.draws and all(id(each) in self.kept for each in step.inputs())
        return is_small and is_fixed and x.device is CPU

    def keep(self, x: Tensor) -> None:
        self.kept[id(x)] = kept = new_tensor(x._description, x._array)
        kept._counter = None  # it serves inside and outside inference mode

    # Steps

    def has_bare_input(self, step: Step) -> bool:
        return any(id(x) in self.arrays and id(x) not in self.tensors for x in step.inputs())

    def add_primitive(self, step: Step, plan: Plan) -> None:
        op, operands, options, returned, _ = step
        operands = op.plan_for(operands, options)[1]
        run = f"{self.constant(plan.run)}(state, {self.name_of(operands)}, {self._options(step)})"
        names = [self._new_tensor(x) if isinstance(x, Tensor) else "_" for x in (returned if op.extras else [returned])]
        self.lines.append(f"{', '.join(names)} = {run}")

    def add_bare_launch(self, step: Step, plan: Launch) -> None:
        op, operands, options, returned, _ = step
        arguments = [self.constant(plan.kernel), self.constant(plan.runner)]
        for x in op.plan_for(operands, options)[1]:
            is_tensor = isinstance(x, Tensor)
            arguments.append(self._array_of(x) if is_tensor else self.constant(x if x is None else plan.as_array(x)))
        for name in op.option_names:
            given = options[name]
            spelled = self._array_of(given) if name in op.tensors else self.constant(given)
            arguments.append(f"{name}={spelled}")
        run = f"quiet.run({', '.join(arguments)})"
        self._add_array(returned, run if returned._shape else f"{self.constant(plan.runner.xp.asarray)}({run})")
        self.launched[id(returned)] = plan

    def add_bare_view(self, step: Step, plan: ViewPlan) -> None:
        source = self._laid_out_array_of(x := step.operands[0])
        if plan.take is not None:
            self._add_array(step.returned, f"{self.constant(plan.take)}({source})")
        else:
            forward, backend, options = map(self.constant, (step.op.forward, x._backend, step.options))
            self._add_array(step.returned, f"{forward}({backend}, {source}, **{options})")

    def add_detach(self, step: Step, is_needed: bool) -> None:
        (x,) = step.operands
        if is_needed:
            source = self.name_of(x)
            self.lines.append(f"{self._new_tensor(step.returned)} = {source}._alias()")
        else:
            self._add_array(step.returned, self._laid_out_array_of(x))

    def add_effect(self, step: Step) -> None:
        """What the call went on to do may depend on the outcome, so a replay goes on only after the same one."""
        op, operands, _, returned, _ = step
        if op.name not in (*CHECKS, *WRITES):
            raise Unrepeatable
        run = f"{self.constant(op.run)}({self.name_of(operands)[1:-1]}**{self._options(step)})"
        outcome = dict(with_items({"outcome": returned}))
        changes = [f"{name} is not {self.name_of(x)}" for name, x in outcome.items() if not isinstance(x, tuple)]
        self.lines += [f"outcome = {run}", f"if {' or '.join(changes)}: return None"]

    def add_return(self, result: Any) -> None:
        if isinstance(result, Tensor) or (type(result) is tuple and len(tensors_in(result)) == len(result)):
            returned = self.name_of(result)
        elif isinstance(result, tuple) and len(tensors_in(result)) == len(result):
            returned = f"new_tuple({self.constant(type(result))}, {self.name_of(tuple(result))})"
        else:
            raise Unrepeatable
        self.lines.append(f"return {returned}")

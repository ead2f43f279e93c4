"""The two steps that every primitive call takes: finding its plan, and running that.

On small tensors these steps cost more than the arithmetic, and in Python a loop over two operands costs as much as
adding them. So each step is written once, as a template, and filled in for each pattern of operands that occurs.
"""

from __future__ import annotations

import functools
import linecache
from collections.abc import Callable
from typing import Any

from .._core.interception import send_to_newest_mode
from .._core.modes import LOCAL
from .._core.storage import NO_NOTES
from .._core.tensor import Tensor
from .._remembered import PLANS
from ..backends._host import QUIET
from ..backends._selection import CHOSEN, DEFAULT

MOST_NAMED = 8  # operands. More are looped over

_CALL = """
def make(op):
    def call({operands} **options):
        state = LOCAL.state
        if state.modes:
            return send_to_newest_mode(state, op, ({operands}), options)
        key = op, CHOSEN.get(DEFAULT[0]), {descriptions} {deciding_options}
        plan = PLANS.get(key) or op.new_plan(key, ({operands}), options)
        return plan.run(state, ({operands}), options)
    return call
"""

_RUN = """
def make(plan, kernel, runner, as_array, recorder, description):
    def run(state, operands, options):
        if state.compiling is not None and (take := state.compiling[plan]) is not None:
            if (result := take(state, operands, options)) is not None:
                return result
        {operands} = operands
        try:
            array = QUIET.copy().run(kernel, runner, {arrays} {options})
        except MemoryError:
            array = plan.with_all_memory(lambda: QUIET.copy().run(kernel, runner, {arrays} {options}))
        if type(array) is not plan.usual_type {or_otherwise_unusual}:
            return plan.finish(state, array, operands, options)
        result = new(Tensor)
        result._array = {usual_array}
        result._description = description
        result._shape = description.shape
        result._dtype = description.dtype
        result._backend = description.backend
        result._counter = state.first_counter
        result._notes = NO_NOTES
        result._storage = result._node = result._view = result._grad = None
        if state.recording and ({may_require_grad}) and recorder is not None:
            recorder.record(result, operands, options)
        return result
    return run
"""

_GLOBALS = {
    "CHOSEN": CHOSEN, "DEFAULT": DEFAULT, "LOCAL": LOCAL, "NO_NOTES": NO_NOTES, "PLANS": PLANS, "QUIET": QUIET,
    "Tensor": Tensor, "new": object.__new__, "send_to_newest_mode": send_to_newest_mode,
}  # fmt: skip


def compiled(template: str, names: dict[str, Any], /, **parts: str) -> Callable[..., Any]:
    """The function ``make`` of a template, filled in with ``parts``. It may use ``names`` too."""
    source = template.format(**parts)
    name = f"<tensorlite dispatch {hash(source) % 10**8}>"
    linecache.cache[name] = len(source), None, source.splitlines(True), name  # so that tracebacks show the lines
    defined: dict[str, Any] = {}
    exec(compile(source, name, "exec"), _GLOBALS | names, defined)
    return defined["make"]


def listed(parts: Any) -> str:
    return "".join(f"{part}, " for part in parts)


@functools.cache
def call_maker(count: int, has_deciding_options: bool) -> Callable[..., Any]:
    """For a primitive of ``count`` operands, or of any number if that is 0."""
    names, description = [f"x{at}" for at in range(count)], "{0}._description if isinstance({0}, Tensor) else type({0})"
    return compiled(
        _CALL,
        {},
        operands=listed(names) or "*xs,",
        descriptions=listed(map(description.format, names)) or f"*[{description.format('x')} for x in xs],",
        deciding_options="op.key_of(options)" * has_deciding_options,
    )


@functools.cache
def run_maker(
    kinds: tuple[str, ...] | None, options: tuple[tuple[str, int | str], ...], is_scalar: bool, checks_shape: bool
) -> Callable[..., Any]:
    """For one pattern of a call.

    Args:
        kinds: For each operand "tensor", "number" or "absent". None stands for any number of tensors.
        options: Those of the kernel, each with "plain", "tensor", or the length of its tuple of tensors.
        is_scalar: The result has no dimensions, so NumPy may return it as a scalar.
        checks_shape: The result's shape is compared with the rule's on every call, and not just on the first.
    """
    names = [f"x{at}" for at in range(len(kinds or ()))]
    arrays = {
        "tensor": "{0}._array if {0}._array is not None else {0}._read()",
        "number": "as_array({0})",
        "absent": "None",
    }
    tensors = [name for name, kind in zip(names, kinds or ()) if kind == "tensor"]
    unusual = ["array.shape != description.shape"] * checks_shape + ["not array.flags.c_contiguous"]
    return compiled(
        _RUN,
        {},
        operands=listed(names) or "_",
        arrays="*[x._read() for x in operands],"
        if kinds is None
        else listed(arrays[kind].format(name) for name, kind in zip(names, kinds)),
        options=listed(f"{name}={_option(name, form)}" for name, form in options),
        or_otherwise_unusual="" if is_scalar else "".join(f" or {test}" for test in unusual),
        usual_array="runner.xp.asarray(array)" if is_scalar else "array",
        may_require_grad=" or ".join(f"{x}._node is not None or {x}._view is not None" for x in tensors)
        or str(kinds is None),
    )


def _option(name: str, form: int | str) -> str:
    given = f"options[{name!r}]"
    if isinstance(form, int):
        return f"({listed(f'{given}[{at}]._read()' for at in range(form))})"
    return f"{given}._read()" if form == "tensor" else given

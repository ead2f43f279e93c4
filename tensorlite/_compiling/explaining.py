"""``compiler.explain``: one call in which every op that can be is put off, and a report on it."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable
from typing import Any

from .._core.interception import Operands, Options
from .._core.modes import LOCAL, ThreadState
from .._dispatch.plans import Launch
from ..backends._fusion.programs import Program
from . import deferring, idioms, sites
from .traces import Trace


class Explanation:
    """``programs`` has, for each program, the ops of each of its kernels. ``eager`` counts the other ops by reason."""

    def __init__(self) -> None:
        self.programs: list[list[list[str]]] = []
        self.dropped = 0  # ops whose results were never used, or were known already
        self.eager: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)

    def ran(self, trace: Trace, pattern: bytes, program: Program | None, is_new: bool) -> None:
        program = program or trace.compiled([slot for slot, is_kept in enumerate(pattern) if is_kept])
        if program is None:
            self.eager["a kernel cannot take the strides"].update(step.call.name for step in trace.steps())
            return
        self.programs.append(program.kernels)
        self.dropped += program.dropped

    def __str__(self) -> str:
        fused = sum(len(kernel) for program in self.programs for kernel in program)
        kernels, eager = sum(map(len, self.programs)), sum(ops.total() for ops in self.eager.values())
        lines = [
            f"Compiled: {fused} ops, as {kernels} kernels in {len(self.programs)} programs. "
            f"Dropped: {self.dropped}. Eager: {eager}."
        ]
        for program, count in collections.Counter(tuple(map(" + ".join, each)) for each in self.programs).items():
            lines.append(f"Program, run {count} times:" if count > 1 else "Program:")
            lines += [f"  {line}" for line in _counted(collections.Counter(program).items())]
        for reason, ops in self.eager.items():
            lines += [f"Eager, because {reason}:", "  " + ", ".join(_counted(ops.items()))]
        return "\n".join(lines)

    __repr__ = __str__


def _counted(counts: Iterable[tuple[str, int]]) -> list[str]:
    return [name if count == 1 else f"{name} (x{count})" for name, count in counts]


class _Takers(dict[Launch, idioms.Taker]):
    def __init__(self, report: Explanation) -> None:
        self.report = report

    def __missing__(self, plan: Launch) -> idioms.Taker | None:
        return idioms.watching(plan, functools.partial(self.take, plan))

    def take(self, plan: Launch, state: ThreadState, operands: Operands, options: Options) -> Any:
        if not plan.backend._unconfigured._fuses:
            reason = "only the numba backend compiles, and only with its own kernels"
        elif plan.op.draws:
            reason = "random numbers are drawn in order"
        elif not deferring.is_candidate(plan):
            reason = "programs do not have the op"
        elif (take := deferring.taker_for(plan, operands, options, self.report)) is None:
            reason = "programs do not have the op for these dtypes and sizes, or it checks its values"
        elif (result := take(state, operands, options)) is None:
            reason = "a large operand is shared with NumPy, or the exponent is an unusual one"
        else:
            return result
        self.report.eager[reason][plan.op.name] += 1
        return None


def explained(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    if LOCAL.state.compiling is not None:
        raise RuntimeError("explain: cannot be used inside a compiled call")
    report = Explanation()
    sites.call_with(_Takers(report), True, function, args, kwargs)
    print(report)
    return report

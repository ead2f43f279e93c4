"""The memory of a training step that needs values, from real steps on tiny batches.

The peak is not linear in the batch size: it comes at the optimizer for small batches, and near the loss for large
ones. But the memory at any one moment of the step is linear. So each moment is extrapolated, and the highest wins.
"""

from __future__ import annotations

import gc
import itertools
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

from .._core.generator import get_rng_state, set_rng_state
from .._core.interception import Watcher, pushed
from .._core.modes import is_grad_enabled
from .._core.tensor import Tensor
from ..backends._numba import buffers
from ..backends._selection import get_backend

_TRIALS = (2, 3, 4)  # batch norm refuses a batch of one


class _Moment(NamedTuple):
    op: str
    is_forward: bool
    held: int  # bytes, when the op has ended
    scratch: int  # the most above that, since the op before it ended
    largest: int  # of the op's tensors


def extrapolated_peak(steps: Callable[[int], Callable[[], None]], batch_size: int) -> int:
    """``steps(size)`` makes a model, its optimizer and a batch, and returns the function that trains them once."""
    state, timelines = get_rng_state(), []
    with buffers.bypassed():
        for size in _TRIALS:
            steps(size)()  # compiling must not be counted
            set_rng_state(state)  # so that random branches go the same way
            timelines.append(_timeline(steps, size))
    return _highest_moment(timelines, batch_size)


def _timeline(steps: Callable[[int], Callable[[], None]], size: int) -> list[_Moment]:
    """The memory after each op of a second step, by when the optimizer has its state."""
    moments: list[_Moment] = []

    def note(name: str, largest: int = 0) -> None:
        held, peak = tracemalloc.get_traced_memory()
        moments.append(_Moment(name, is_grad_enabled(), held - before, peak - held, largest))
        tracemalloc.reset_peak()

    def noted(op: Any, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
        returned = op(*operands, **options)
        tensors = (x for x in (*operands, returned) if isinstance(x, Tensor))
        note(op.name, max((x.numel() * x.dtype.itemsize for x in tensors), default=0))
        return returned

    was_tracing = tracemalloc.is_tracing()
    gc.collect()
    tracemalloc.start()
    try:
        before = tracemalloc.get_traced_memory()[0]
        step = steps(size)
        step()
        tracemalloc.reset_peak()
        with pushed(Watcher(noted)):
            step()
        note("end")
    finally:
        if not was_tracing:
            tracemalloc.stop()
    return moments


def _extrapolated(values: list[int], batch_size: int) -> int:
    """A kernel that changes its method makes one jump, which the lesser of the two slopes leaves out."""
    slope = max(min(after - before for before, after in itertools.pairwise(values)), 0)
    return values[-1] + slope * (batch_size - _TRIALS[-1])


def _coarse(timeline: list[_Moment]) -> list[_Moment]:
    """Where the ops depend on the batch, only the peaks of the forward pass and of the rest can be matched."""
    halves = ([moment for moment in timeline if moment.is_forward is wanted] for wanted in (True, False))
    return [_Moment("", False, max((each.held + each.scratch for each in half), default=0), 0, 0) for half in halves]


def _highest_moment(timelines: list[list[_Moment]], batch_size: int) -> int:
    if len({tuple(moment.op for moment in timeline) for timeline in timelines}) > 1:
        timelines = [_coarse(timeline) for timeline in timelines]
    peaks = []
    for moments in zip(*timelines):
        op, _, *columns = zip(*moments)
        held, scratch, largest = (_extrapolated(list(column), batch_size) for column in columns)
        if op[0].startswith("conv"):  # beyond its workspace, it only copies operands
            scratch = min(scratch, get_backend().conv_workspace + largest)
        peaks.append(held + scratch)
    return max(peaks)

"""Predicting the memory of a training step.

The peak is not linear in the batch size: it comes at the optimizer for small batches, and near the loss for large
ones. But the memory at any one moment of the step is linear. So each moment is extrapolated, and the highest wins.
"""

from __future__ import annotations

import copy
import gc
import itertools
import operator
import tracemalloc
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from .. import optim
from .._api import arange
from .._core.generator import get_rng_state, set_rng_state
from .._core.modes import enable_grad, is_grad_enabled
from .._core.nested import leaves, mapped, tensors_in
from .._core.tensor import Tensor
from .._device import CPU
from .._dispatch import intercept
from ..backends._numba import buffers
from ..backends._selection import get_backend
from ..nn import Module

_TRIALS = (2, 3, 4)  # batch norm refuses a batch of one


class _Moment(NamedTuple):
    op: str
    is_forward: bool
    held: int  # bytes, when the op has ended
    scratch: int  # the most above that, since the op before it ended
    largest: int  # of the op's tensors


def _classification_loss(output: Any) -> Tensor:
    """Takes the memory that cross-entropy would."""
    outputs = [x for x in tensors_in(output) if x.requires_grad]
    if not outputs:
        raise ValueError("estimate_memory: the model returns no tensor that requires grad. Pass loss= to find one.")
    losses = [(x.abs() if x.is_complex() else x).log_softmax(-1).mean() for x in outputs]
    return sum(losses[1:], losses[0])


def estimate_memory(
    model: Module,
    example: Any,
    batch_size: int,
    *,
    loss: Callable[[Any], Tensor] = _classification_loss,
    optimizer: Callable[[Iterable[Tensor]], optim.Optimizer] = optim.Adam,
    batch_dim: int = 0,
) -> int:
    """Predict the most bytes that a training step on the CPU holds at once, from steps with batches of 2 to 4.

    That counts the model, the batch, activations, gradients, the optimizer's state and the kernels' scratch memory.
    The steps train a copy, so the model and the default generator stay as they are.

    Args:
        example: A batch of any size: a tensor, a tuple of arguments, or a dict of keyword arguments.
        loss: Turns the model's output into a scalar. The default costs what cross-entropy does.
        optimizer: Makes the optimizer from the parameters.
        batch_dim: The dimension of the example's tensors that counts the samples.
    """
    if not isinstance(model, Module):
        raise TypeError(f"estimate_memory: needs a Module, got {type(model).__name__}")
    if operator.index(batch_size) < 1:
        raise ValueError(f"estimate_memory: batch_size must be positive, got {batch_size}")
    tensors = [x for _, x in leaves(example) if isinstance(x, Tensor) and x.ndim]
    if not tensors or not tensors[0].size(batch_dim):
        raise ValueError("estimate_memory: the example must hold a tensor with at least one sample")
    if away := [x.device for x in (*tensors, *model.parameters()) if x.device is not CPU]:
        raise NotImplementedError(f"estimate_memory: can only measure memory on the CPU, not on {away[0]}")

    def batch(size: int) -> Any:
        def resized(x: Any) -> Any:
            if not (isinstance(x, Tensor) and -x.ndim <= batch_dim < x.ndim):
                return x
            count = tensors[0].size(batch_dim)
            if x.size(batch_dim) != count:  # shared by all samples, as a mask may be
                return x
            return x.detach().index_select(batch_dim, arange(size, device=CPU) % count)

        return mapped(resized, example)

    def steps(size: int) -> Callable[[], None]:
        trained, given = copy.deepcopy(model).train(), batch(size)
        stepper = optimizer(trained.parameters())
        args = () if isinstance(given, Mapping) else given if isinstance(given, tuple) else (given,)

        @enable_grad()
        def step() -> None:
            stepper.zero_grad()
            loss(trained(*args, **given if isinstance(given, Mapping) else {})).backward()
            stepper.step()

        return step

    state = get_rng_state()
    try:
        with buffers.bypassed():
            timelines = []
            for size in _TRIALS:
                steps(size)()  # compiling must not be counted
                set_rng_state(state)  # so that random branches go the same way
                timelines.append(_timeline(steps, size))
    finally:
        set_rng_state(state)
    return _extrapolated_peak(timelines, batch_size)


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
        with intercept(noted):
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


def _extrapolated_peak(timelines: list[list[_Moment]], batch_size: int) -> int:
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

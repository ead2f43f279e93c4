"""Optimizer steps: one kernel call that updates many parameters and their state in place."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._core import writes
from .._core.registry import Effect, quietly
from .._core.tensor import Tensor, wrap
from .._device import CPU
from ..backends import _kernels
from ..backends._selection import for_data

Job = Sequence[Any]  # a parameter, each part of its state or None, and its gradient


def _check(op: str, job: Job) -> None:
    param, grad = job[0], job[-1]
    kind = param._shape, param._dtype, param._backend.device
    for x in job:
        if x is not None and (x._shape, x._dtype, x._backend.device) != kind:
            raise RuntimeError(f"{op}: the gradient and state must be {param._describe()}, but one is {x._describe()}")
        if x is not None and x is not grad:
            writes.check_writable(op, x, False)


def _define(kernel: Callable[..., Any], name: str) -> Effect:
    @Effect.define(name, tensors=("rows",))
    def step(*tensors: Any, per_job: int, rows: tuple[Tensor, ...], **options: Any) -> None:
        """The tensors of each job follow one another. ``rows`` holds those of a row-sparse gradient, or nothing."""
        jobs = [tensors[start : start + per_job] for start in range(0, len(tensors), per_job)]
        backend = for_data(tensors[0]._backend)
        written = [x for job in jobs for x in job[:-1] if x is not None]
        if backend._has_values:
            for x in written:
                if x._array is None:
                    x._settle()
                writes.before_write(x)
            arrays = [[x if x is None else x._read() for x in job] for job in jobs]
            settings = options | {"rows": rows[0]._read()} if rows else options
            results = quietly(_kernels.step_all, backend, arrays, step=kernel, **settings)
            if not backend._strided:  # such arrays are never written, so the kernel has returned new ones
                for target, result in zip(tensors, results[0]):
                    if target is not None:
                        writes.write(name, target, wrap(result, backend))
                return
        for x in written:
            writes.count_write(x)

    return step


def _run(op: Effect, jobs: list[Job], rows: tuple[Tensor, ...] = (), **options: Any) -> None:
    op(*itertools.chain.from_iterable(jobs), per_job=len(jobs[0]), rows=rows, **options)


def _steps(op: Effect, jobs: Iterable[Job], **options: Any) -> None:
    """Call this under ``no_grad``."""
    jobs, alike = list(jobs), dict[Any, list[Job]]()
    for job in jobs:  # all of them first, so that a refused step changes nothing
        _check(op.name[:-1], job)
    for job in jobs:
        param, grad = job[0], job[-1]
        if grad._is_sparse:  # row-sparse, and coalesced
            _run(op, [(*job[:-1], grad._values())], (grad._indices()[0],), **options)
        elif param._dtype.is_complex:  # each part is a parameter of its own
            parts = [[x if x is None else getattr(x, part) for x in job] for part in ("real", "imag")]
            _steps(op, parts, **options)
        elif param._backend._strided:
            alike.setdefault((param._backend.device, param._dtype), []).append(job)
        else:
            _run(op, [job], **options)
    for batch in alike.values():
        _run(op, batch, **options)


sgd_steps = functools.partial(_steps, _define(_kernels.sgd_step, "sgd_step_"))
adam_steps = functools.partial(_steps, _define(_kernels.adam_step, "adam_step_"))


@Effect.define("increment_")
def _increment(count: Tensor) -> None:
    writes.check_writable("add_", count, False)
    writes.before_write(count)
    count._array[...] = count._array.item() + 1
    writes.count_write(count)


def advance(count: Any) -> Any:
    """``count += 1``, which as an op would take longer than the step of a small parameter."""
    if type(count) is not Tensor or count._array is None or count._backend.device is not CPU:
        count += 1
    else:
        _increment(count)
    return count

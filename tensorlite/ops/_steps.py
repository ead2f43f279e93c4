"""Optimizer steps: one kernel call that updates many parameters and their state in place."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._core import writes
from .._core.tensor import Tensor, wrap
from .._device import CPU
from ..backends import _host, _kernels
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


def _run(kernel: Callable[..., Any], jobs: list[Job], **options: Any) -> None:
    backend = for_data(jobs[0][0]._backend)
    arrays = [[x if x is None else x._read() for x in job] for job in jobs]
    for job, results in zip(jobs, _host.QUIET.copy().run(_kernels.step_all, backend, arrays, step=kernel, **options)):
        for target, result in zip(job, results):
            if target is not None and backend._strided:
                writes.count_write(target)
            elif target is not None:
                writes.write(kernel.__name__, target, wrap(result, backend))


def _steps(kernel: Callable[..., Any], jobs: Iterable[Job], **options: Any) -> None:
    """Call this under ``no_grad``."""
    jobs, alike = list(jobs), dict[Any, list[Job]]()
    for job in jobs:  # all of them first, so that a refused step changes nothing
        _check(kernel.__name__, job)
    for job in jobs:
        param, grad = job[0], job[-1]
        if grad._handle_op is not None:  # row-sparse, and coalesced
            _run(kernel, [(*job[:-1], grad._values())], rows=grad._indices()[0]._read(), **options)
        elif param._dtype.is_complex:  # each part is a parameter of its own
            parts = [[x if x is None else getattr(x, part) for x in job] for part in ("real", "imag")]
            _steps(kernel, parts, **options)
        elif param._backend._strided:
            alike.setdefault((param._backend.device, param._dtype), []).append(job)
        else:
            _run(kernel, [job], **options)
    for batch in alike.values():
        _run(kernel, batch, **options)


sgd_steps = functools.partial(_steps, _kernels.sgd_step)
adam_steps = functools.partial(_steps, _kernels.adam_step)


def advance(count: Any) -> Any:
    """``count += 1``, which as an op would take longer than the step of a small parameter."""
    if type(count) is not Tensor or count._plain is None or count._backend.device is not CPU:
        count += 1
    else:
        writes.check_writable("add_", count, False)
        count._array[...] = count._array.item() + 1
        writes.count_write(count)
    return count

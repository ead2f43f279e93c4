"""Optimizer steps over many tensors in one launch, and over the rows of a row-sparse gradient."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._shapes import Order
from .._backend import Array, Backend
from .._backend import Kernel as Step
from .._kernels.optim import settings_of
from . import faults
from .gpu import CUPY
from .launch import C_TYPES, THREADS, Kernel, blocks, packed
from .layout import dense, is_dense, order_of

_JOBS = 48  # in one launch, whose arguments must fit in 4 kB
_SHARE = 16 * THREADS  # elements of a block
_ARRAYS = 4  # the most that a step writes

# By name: the arrays before the gradient, and the update.
_STEPS = {
    "sgd_step": ("param velocity", """
        if (weight_decay) grad += A(weight_decay) * param;
        if (has_velocity) {
            velocity = A(momentum) * velocity + A(1 - dampening) * grad;
            grad = nesterov ? grad + A(momentum) * velocity : velocity;
        }
        param -= A(lr) * grad;"""),
    "adam_step": ("param mean square peak", """
        if (weight_decay) grad += A(weight_decay) * param;
        mean += A(1 - beta1) * (grad - mean);
        square = A(beta2) * square + A(1 - beta2) * grad * grad;
        peak = has_peak && !(square > peak) && square == square ? peak : square;
        param = A(shrink) * param - A(step_size) * mean / (sqrt(peak) / A(square_correction) + A(eps));"""),
}  # fmt: skip


@functools.cache
def _kernel(step: Step, dtype: np.dtype) -> Kernel:
    names, update = _STEPS[step.__name__]
    arrays = {name: f"job.arrays[{number}]" for number, name in enumerate(names.split())}
    loads = (f"bool has_{name} = {at}; A {name} = {at} ? wide({at}[at]) : 0;" for name, at in arrays.items())
    return Kernel(f"""
typedef {C_TYPES[dtype.name]} T;
typedef {"double" if dtype == np.float64 else "float"} A;
struct Job {{ Long first_block, count, width; const Long* rows; const T* grad; T* arrays[{_ARRAYS}]; }};
struct Jobs {{ Job all[{_JOBS}]; }};

KERNEL {step.__name__}(Jobs jobs, const Bits* fault, {", ".join(f"double {name}" for name in settings_of(step))}) {{
    int number = 0;
    while (number + 1 < {_JOBS} && jobs.all[number + 1].first_block <= blockIdx.x) ++number;
    const Job job = jobs.all[number];
    const Long first = (blockIdx.x - job.first_block) * {_SHARE}, stop = *fault ? 0 : min(first + {_SHARE}, job.count);
    for (Long from = first + threadIdx.x; from < stop; from += THREADS) {{
        const Long at = job.rows ? job.rows[from / job.width] * job.width + from % job.width : from;
        A grad = wide(job.grad[from]);
        {" ".join(loads)}
        {update}
        {" ".join(f"if ({at}) {at}[at] = {name};" for name, at in arrays.items())}
    }}
}}""")


def _batches(jobs: list[list[Array]]) -> Iterator[list[list[Array]]]:
    """A parameter that is listed twice steps twice, which must be in separate launches."""
    batch: dict[int, list[Array]] = {}
    for job in (job for job in jobs if job[-1].size):
        if len(batch) == _JOBS or job[0].data.ptr in batch:
            yield list(batch.values())
            batch = {}
        batch[job[0].data.ptr] = job
    if batch:
        yield list(batch.values())


@CUPY.kernel("step_all")
def _step_all(backend: Backend, jobs: list[list[Array]], *, step: Step, rows: Array = None, **options: Any) -> Any:
    def order(job: list[Array]) -> Order | None:
        return order_of(job[0]) if rows is None else None

    if not all(is_dense(x, order(job)) for job in jobs for x in job[:-1] if x is not None):
        return NotImplemented
    kernel, names = _kernel(step, jobs[0][0].dtype), settings_of(step)
    listed = None if rows is None else dense(rows)
    for batch in _batches(jobs):
        table, count = np.zeros((_JOBS, 5 + _ARRAYS), np.uint64), 0
        grads = [dense(job[-1], order(job)) for job in batch]
        for entry, job, grad in zip(table, batch, grads):
            pointers = [0 if x is None else x.data.ptr for x in (listed, grad, *job[:-1])]
            entry[: 3 + len(pointers)] = count, grad.size, 0 if listed is None else grad.size // len(listed), *pointers
            count += blocks(grad.size, _SHARE)
        table[len(batch) :, 0] = count
        kernel((count,), packed(table, np.uint64), faults.record(backend), *[options[name] for name in names])
    return [job[:-1] for job in jobs]

"""Optimizer steps: one kernel call that updates a parameter and its state in place."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .. import _dtypes
from .._core import writes
from .._core.tensor import Tensor, wrap
from ..backends import _host, _kernels
from ..backends._selection import for_data


def _step(kernel: Callable[..., Any], targets: Sequence[Tensor | None], grad: Tensor, **options: Any) -> None:
    """``targets`` are the parameter and its state. Call this under ``no_grad``."""
    op, param = kernel.__name__, targets[0]
    assert param is not None
    kind = param._shape, param._dtype, param._backend.device
    for x in (*targets, grad):
        if x is not None and (x._shape, x._dtype, x._backend.device) != kind:
            raise RuntimeError(f"{op}: the gradient and state must be {param._describe()}, but one is {x._describe()}")
        if x is not None and x is not grad:
            writes.check_writable(op, x, False)
    if grad._handle_op is not None:  # row-sparse, and coalesced
        options["rows"], grad = grad._indices()[0]._read(), grad._values()
    if param._dtype.is_complex:  # each part is a parameter of its own
        for part in ("real", "imag"):
            _step(kernel, [x if x is None else getattr(x, part) for x in targets], getattr(grad, part), **options)
        return
    backend, dtype = for_data(param._backend), _dtypes.promote_types(param._dtype, _dtypes.float32)
    arrays = [x if x is None else x._read() for x in (*targets, grad)]
    if dtype is not param._dtype:
        arrays = [x if x is None else _kernels.cast(backend, x, dtype) for x in arrays]
    for target, result in zip(targets, _host.QUIET.copy().run(kernel, backend, *arrays, **options)):
        if target is None:
            continue
        if not backend._strided or dtype is not param._dtype:
            writes.write(op, target, wrap(result, backend))
            continue
        if result is not (array := target._read()):  # the checks are done, and a small parameter's step is mostly those
            array[...] = result
        writes.count_write(target)


sgd_step = functools.partial(_step, _kernels.sgd_step)
adam_step = functools.partial(_step, _kernels.adam_step)

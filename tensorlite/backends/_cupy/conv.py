"""Convolution in all three directions on cuDNN. Where that is absent or declines, the windows are unrolled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cupy

from ..._shapes import Shape, channels_last_order
from .. import _kernels, cuda, cudnn
from .._backend import Array, Backend
from .._kernels import Window
from .gpu import CUPY, FLOATS, HALVES, tuned
from .layout import COPY, dense, new, per_channel
from .libraries import CUDNN, LibraryError, why_not_cudnn
from .plans import Failures, Plan, Problem, candidates
from .sweeps import Map

_MOST_PLANS = 4096  # that a thread keeps
_MOST_TIMED = 10
_ADD_BIAS = Map("add_bias", "out", "bias", "", "out = wide(out) + bias;")
_WRITTEN = {"input": 0, "weight": 1, "forward": 2}

CUPY._takes_half.update(("conv", "conv_input_grad", "conv_weight_grad"))


def _execute(plan: Plan, arrays: list[Array]) -> None:
    workspace = cupy.cuda.alloc(plan.workspace)
    plan.run(CUDNN.handle(), [x.data.ptr for x in arrays], workspace.ptr)


def _milliseconds(plan: Plan, arrays: list[Array]) -> float:
    start = cupy.cuda.get_current_stream().record(cupy.cuda.Event())
    _execute(plan, arrays)
    (end := cupy.cuda.get_current_stream().record(cupy.cuda.Event())).synchronize()
    return cupy.cuda.get_elapsed_time(start, end)


def _search(problem: Problem, arrays: list[Array], timed: bool, failures: Failures) -> Plan | None:
    """The first or the fastest plan that runs, which has then written the result."""
    times: list[tuple[float, Plan]] = []
    with failures.noted():
        for plan in candidates(CUDNN.handle(), problem, failures):
            with failures.noted():
                _execute(plan, arrays)
                if not timed:
                    return plan
                times.append((_milliseconds(plan, arrays), plan))
            if len(times) == _MOST_TIMED:
                break
    for _, plan in sorted(times, key=lambda pair: pair[0]):
        with failures.noted():
            _execute(plan, arrays)
            return plan
    return None


def _run(problem: Problem, arrays: list[Array]) -> str | None:
    """Write the result, or return why cuDNN cannot. A plan or a refusal is kept, but no failure that may pass."""
    key, failures = (problem, timed := bool(cudnn.benchmark)), Failures()
    try:
        plans = CUDNN.handle().kept
    except LibraryError as error:
        return str(error)
    if isinstance(known := plans.get(key), str):
        return known
    if known is not None:
        with failures.noted():
            _execute(known, arrays)
            return None
        del plans[key]
    plan = _search(problem, arrays, timed, failures)
    if plan is not None or not failures.may_pass:
        if len(plans) >= _MOST_PLANS:
            del plans[next(iter(plans))]
        plans[key] = plan or failures.reason
    return failures.reason if plan is None else None


def _on_cudnn(backend: Backend, direction: str, operands: list[Any], window: Window) -> Array | str:
    """The result, or why there is none. ``operands`` are the image, filter and output, with a shape for the result."""
    written, dtype = _WRITTEN[direction], next(x.dtype for x in operands if type(x) is not tuple)
    if (reason := why_not_cudnn(backend.device)) or dtype not in FLOATS:
        return reason or f"cuDNN has no {dtype}"
    if window.before != window.after:  # few engines pad unevenly
        x, none = operands[0], (0,) * len(window.size)
        shape = x if direction == "input" else x.shape
        padded, interior = shape[:2] + window.padded(shape[2:]), (..., *window.interior(shape[2:]))
        if direction != "input":
            COPY((padded := cupy.zeros(padded, dtype))[interior], x)
        result = _on_cudnn(backend, direction, [padded, *operands[1:]], window._replace(before=none, after=none))
        return result[interior] if direction == "input" and not isinstance(result, str) else result
    tensor_cores = dtype in HALVES or (dtype.itemsize == 4 and cudnn.allow_tf32)  # which want the channels last
    order = channels_last_order(len(window.size) + 2) if tensor_cores else None
    arrays = [new(x, dtype, order) if at == written else dense(x, order) for at, x in enumerate(operands)]
    flat = (1,) * (len(window.size) == 1)  # a signal is an image of one row
    problem = Problem(
        direction, tuple(x.shape[:2] + flat + x.shape[2:] for x in arrays), dtype.name, tensor_cores,
        flat + window.stride, flat + window.dilation, (0,) * len(flat) + window.before, bool(cudnn.allow_tf32),
        bool(cudnn.deterministic or cuda._deterministic), backend.conv_workspace,
    )  # fmt: skip
    return _run(problem, arrays) or arrays[written]


def _otherwise(backend: Backend, reason: str, whole: Callable[..., Array], *arrays: Array, **options: Any) -> Array:
    """Start again with the unrolled engine, which cuts its own pieces."""
    if backend.conv_engine == "cudnn":
        raise RuntimeError(f"conv: conv_engine='cudnn' cannot run this convolution: {reason}")
    return whole(backend._configured("unrolled", None), *arrays, **options)


@CUPY.kernel("conv_scratch")
def _conv_scratch(backend: Backend, *problem: Any) -> Any:
    """cuDNN takes the whole batch, and ``conv_workspace`` limits the choice of engine."""
    return NotImplemented if backend.conv_engine == "unrolled" else 0


def _piece(name: str) -> Callable[[Callable[..., Any]], None]:
    def add(on_cudnn: Callable[..., Any]) -> None:
        def compute(backend: Backend, *args: Any) -> Any:
            return NotImplemented if backend.conv_engine == "unrolled" else on_cudnn(backend, *args)

        tuned(name, "cuDNN")(compute)

    return add


@_piece("conv_piece")
def _forward(backend: Backend, x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Array:
    out = _on_cudnn(backend, "forward", [x, weight, (len(x), len(weight), *window.output(x.shape[2:]))], window)
    if isinstance(out, str):
        return _otherwise(backend, out, _kernels.conv, x, weight, bias, window=window, groups=groups)
    if bias is not None:
        _ADD_BIAS(out, per_channel(bias, out))
    return out


@_piece("conv_input_grad_piece")
def _input_grad(backend: Backend, grad: Array, weight: Array, image: Shape, window: Window, groups: int) -> Array:
    shape = (len(grad), weight.shape[1] * groups, *image)
    if isinstance(out := _on_cudnn(backend, "input", [shape, weight, grad], window), str):
        return _otherwise(
            backend, out, _kernels.conv_input_grad, grad, weight, shape=shape, window=window, groups=groups
        )
    return out


@_piece("conv_weight_grad_piece")
def _weight_grad(backend: Backend, x: Array, grad: Array, window: Window, groups: int) -> Array:
    shape = (grad.shape[1], x.shape[1] // groups, *window.size)
    if isinstance(out := _on_cudnn(backend, "weight", [x, shape, grad], window), str):
        return _otherwise(backend, out, _kernels.conv_weight_grad, x, grad, window=window, groups=groups)
    return out

"""What each compiled kernel assumes of its arguments. Machine code checks nothing, so no call gets past this.

A contract takes its kernel's arguments and says whether their shapes and dtypes fit together. A call that does not fit
is declined, and the portable kernel then broadcasts, promotes or raises. An index that is out of range raises here.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._shapes import Shape, with_size
from .._backend import Array, Kernel
from .._kernels import Spans, Window, adam_step, sgd_step
from .._kernels.attention import Scoring
from .._kernels.recurrent import GATES, Recurrence
from .._kernels.resampling import Resize
from .._kernels.spans import cached_if_short
from .._kernels.twisted import mask_length

_INT64 = np.dtype(np.int64)
_STEP_ARRAYS = {sgd_step: 3, adam_step: 5}


def _are(dtype: Any, shape: Shape, *arrays: Array) -> bool:
    for x in arrays:  # noqa: SIM110 (a generator would cost more than the checks)
        if x is None or x.shape != shape or x.dtype != dtype:
            return False
    return True


def _are_if_given(dtype: Any, shape: Shape, *arrays: Array | None) -> bool:
    for x in arrays:  # noqa: SIM110
        if x is not None and (x.shape != shape or x.dtype != dtype):
            return False
    return True


def _is_index(index: Array, low: int, stop: int) -> bool:
    """Whether it is int64. It raises unless the values are in ``range(low, stop)``."""
    if index.dtype != _INT64:
        return False
    # As unsigned, a negative number is huge, so one pass settles the usual case.
    if index.size and np.maximum.reduce(index.view(np.uint64), None) >= stop:
        for value in (index.min(), index.max()):
            if not low <= value < stop:
                raise IndexError(f"index {value} is out of range for a dimension of size {stop}")
    return True


def _one_array(x: Array, **options: Any) -> bool:
    return True


def _checks_itself(*args: Any, **options: Any) -> bool:
    """For a kernel that works out its sizes and steps from every operand."""
    return True


def _concat(arrays: tuple[Array, ...], dim: int) -> bool:
    first = arrays[0]
    return 0 <= dim < first.ndim and all(
        x.ndim == first.ndim and _are(first.dtype, with_size(first.shape, dim, x.shape[dim]), x) for x in arrays
    )


def _matmul(a: Array, b: Array, bias: Array | None) -> bool:
    return a.shape[-1] == b.shape[-2] and a.dtype == b.dtype and _are_if_given(a.dtype, b.shape[-1:], bias)


@functools.lru_cache(1024)
def _conv_shapes(x: Shape, weight: Shape, out: Shape | None, window: Window, groups: int) -> bool:
    if len(x) < 3 or {len(x) - 2} != set(map(len, window)) or len(weight) != len(x):
        return False
    if min(groups, *window.size, *window.stride, *window.dilation) < 1 or min(window.before + window.after) < 0:
        return False
    positions = window.output(x[2:])
    filters_fit = weight[1] * groups == x[1] and weight[0] % groups == 0 and weight[2:] == window.size
    return filters_fit and min(positions) > 0 and out in (None, (x[0], weight[0], *positions))


def _conv(x: Array, weight: Array, bias: Array | None, window: Window, groups: int, **options: Any) -> bool:
    same_type = weight.dtype == x.dtype and _are_if_given(x.dtype, weight.shape[:1], bias)
    return same_type and _conv_shapes(x.shape, weight.shape, None, window, groups)


def _conv_input_grad(grad: Array, weight: Array, image: Shape, window: Window, groups: int, **options: Any) -> bool:
    x = (len(grad), weight.shape[1] * groups, *image)
    return grad.dtype == weight.dtype and _conv_shapes(x, weight.shape, grad.shape, window, groups)


def _conv_weight_grad(x: Array, grad: Array, window: Window, groups: int, **options: Any) -> bool:
    weight = (grad.shape[1], x.shape[1] // groups, *window.size)
    return grad.dtype == x.dtype and _conv_shapes(x.shape, weight, grad.shape, window, groups)


def _batch_norm(x: Array, mean: Array, scale: Array, bias: Array | None) -> bool:
    return _are(x.dtype, x.shape[1:2], mean, scale) and _are_if_given(x.dtype, x.shape[1:2], bias)


def _batch_norm_grad(grad: Array, x: Array, weight: Array | None, mean: Array, invstd: Array, **options: Any) -> bool:
    return _are(x.dtype, x.shape, grad) and _batch_norm(x, mean, invstd, weight)


def _group_norm(x: Array, weight: Array | None, bias: Array | None, *, groups: int, eps: float = 0) -> bool:
    return groups > 0 and x.shape[1] % groups == 0 and _are_if_given(x.dtype, x.shape[1:2], weight, bias)


def _group_norm_grad(grad: Array, x: Array, weight: Array | None, mean: Array, invstd: Array) -> bool:
    return (
        _are(x.dtype, x.shape, grad)
        and _group_norm(x, weight, None, groups=(groups := mean.size // len(x)))
        and _are(x.dtype, (len(x) * groups,), mean, invstd)
    )


def _layer_norm(x: Array, weight: Array | None, bias: Array | None, **options: Any) -> bool:
    return x.ndim == 2 and _are_if_given(x.dtype, x.shape[1:], weight, bias)


def _layer_norm_grad(grad: Array, x: Array, weight: Array | None, mean: Array, invstd: Array) -> bool:
    return _are(x.dtype, x.shape, grad) and _layer_norm(x, weight, None) and _are(x.dtype, x.shape[:1], mean, invstd)


def _along(x: Array, *others: Array, dim: int) -> bool:
    return 0 <= dim < x.ndim and _are(x.dtype, x.shape, *others)


@cached_if_short
def _lie_within(spans: Spans, size: int) -> bool:
    starts, stops, step = spans
    return bool(step > 0 and 0 < len(starts) == len(stops) and np.min(starts) >= 0 and np.max(stops) <= size)


def _pool(x: Array, *, spans: tuple[Spans, ...], **options: Any) -> bool:
    return 0 < len(spans) == x.ndim - 2 <= 3 and all(map(_lie_within, spans, x.shape[2:]))


def _max_pool_grad(grad: Array, *, indices: Array, image: Shape) -> bool:
    return _are(_INT64, grad.shape, indices)  # the kernel tests each index as it goes


def _resample(x: Array, *, dim: int, resize: Resize) -> bool:
    return x.shape[dim] == (resize.outputs if resize.transposed else resize.size)


def _bilinear_sample(images: Array, y: Array, x: Array, *, slopes: Any) -> bool:
    is_batch = images.ndim == 4 and y.ndim == 2 and images.size > 0 and y.size > 0
    return is_batch and _are(images.dtype, (len(images), y.shape[1]), y, x)


def _bilinear_spread(values: Array, y: Array, x: Array, *, image: Shape, slopes: Any) -> bool:
    return values.ndim == 3 and len(image) == 2 and _are(values.dtype, values.shape[::2], y, x)


def _attention(q: Array, k: Array, v: Array, mask: Array | None, *, how: Scoring) -> bool:
    stack, keys = q.shape[:-2], k.shape[-2]
    return (
        _are(q.dtype, (*stack, keys, q.shape[-1]), k)
        and _are(q.dtype, (*stack, keys, v.shape[-1]), v)
        and (mask is None or mask.dtype == q.dtype)  # the kernel broadcasts it
        and (how.kept is None or _is_run(_INT64, mask_length(math.prod(q.shape[:-1]) * keys), how.kept))
    )


def _attention_grad(grad: Array, q: Array, k: Array, v: Array, mask: Array | None, *, how: Scoring) -> bool:
    return _attention(q, k, v, mask, how=how) and _are(q.dtype, (*q.shape[:-1], v.shape[-1]), grad)


def _recurrence(x: Array, h: Array, c: Array | None, w_hh: Array, how: Recurrence) -> bool:
    """What both directions need: a row of ``x`` for each step of each sequence, and states that fit the weight."""
    size, sizes = w_hh.shape[-1], list(how.sizes)
    steps_fit = sum(sizes) == len(x) and sizes == sorted(sizes, reverse=True) and sizes[-1] >= 0
    return (
        steps_fit
        and _are(x.dtype, (GATES[how.mode] * size, size), w_hh)
        and _are(x.dtype, (sizes[0], size), *((h, c) if how.mode == "LSTM" else (h,)))
    )


def _recurrent(
    x: Array, h: Array, c: Array, w_ih: Array, w_hh: Array, b_ih: Array, b_hh: Array, *, how: Recurrence
) -> bool:
    return (
        x.ndim == 2
        and _recurrence(x, h, c, w_hh, how)
        and _are(x.dtype, (len(w_hh), x.shape[1]), w_ih)
        and _are_if_given(x.dtype, (len(w_hh),), b_ih, b_hh)
    )


def _recurrent_grad(
    grad: Array, h_grad: Array, c_grad: Array, w_hh: Array, gates: Array, previous: Array, memory: Array, *,
    how: Recurrence,
) -> bool:  # fmt: skip
    narrow = (grad, previous, memory) if GATES[how.mode] > 1 else (grad, previous)
    return (
        _recurrence(grad, h_grad, c_grad, w_hh, how)
        and _are(grad.dtype, (len(grad), len(w_hh)), gates)
        and _are(grad.dtype, (len(grad), w_hh.shape[1]), *narrow)
    )


def _step_all(jobs: list[list[Array]], step: Kernel, rows: Array = None, **settings: Any) -> bool:
    first = jobs[0][0]
    if rows is not None and not (step is adam_step and rows.ndim == 1 and _is_index(rows, 0, len(first))):
        return False
    for job in jobs:
        # Only the last of the state may be missing: SGD's velocity, or AMSGrad's maximum.
        shape = job[0].shape if rows is None else first.shape
        if not (
            len(job) == _STEP_ARRAYS.get(step)
            and _are(first.dtype, shape, *job[:-2])
            and _are_if_given(first.dtype, shape, job[-2])
            and _are(first.dtype, shape if rows is None else (len(rows), *shape[1:]), job[-1])
        ):
            return False
    return True


def _spmm(x: Array, values: Array | None, starts: Array, columns: Array) -> bool:
    if (x.ndim, starts.ndim, columns.ndim) != (2, 1, 1) or not _are_if_given(x.dtype, columns.shape, values):
        return False
    if not len(starts) or starts[0] or starts[-1] != len(columns) or (starts[1:] < starts[:-1]).any():
        raise IndexError(f"the starts of a sparse matrix's rows must rise from 0 to its {len(columns)} entries")
    return starts.dtype == columns.dtype == _INT64  # the kernel checks the columns as it reads them


def _sampled_product(a: Array, b: Array, rows: Array, columns: Array) -> bool:
    shapes_fit = a.ndim == 2 and _are(a.dtype, (len(b), a.shape[1]), b) and rows.shape == columns.shape == (len(rows),)
    return shapes_fit and _is_index(rows, 0, len(a)) and _is_index(columns, 0, len(b))


def _gather(x: Array, rows: Array) -> bool:
    return x.flags.c_contiguous and len(x) > 0 and rows.dtype == _INT64  # the kernel checks the rows


def _scatter(x: Array, rows: Array, values: Array) -> bool:
    return _are(x.dtype, (rows.size, *x.shape[1:]), values) and _gather(x, rows) and _is_index(rows, -len(x), len(x))


def _sort_keys(keys: Array, bound: int) -> bool:
    return keys.ndim == 1 and bound > 0 and _is_index(keys, 0, bound)


def _union(rows: Array, columns: Array, *, others: tuple[Array, Array], width: int) -> bool:
    """Entries that are out of order give a wrong union, but touch no other memory."""
    return _are(_INT64, (len(rows),), rows, columns) and _are(_INT64, (len(others[0]),), *others)


def _top(x: Array, *, k: int, dim: int, largest: bool) -> bool:
    return 0 <= dim < x.ndim and 0 < k <= x.shape[dim]


def _is_run(dtype: Any, least: int, *arrays: Array) -> bool:
    """Whether each is a vector of at least so many elements, with no gaps."""
    return all(x.dtype == dtype and x.ndim == 1 and len(x) >= least and x.flags.c_contiguous for x in arrays)


def _shuffle_steps(order: Array, steps: range, words: Array, is_long: bool) -> bool:
    is_inside = 0 <= steps.start <= steps.stop and steps.step == 1 and (is_long or len(order) < 2**32)
    return is_inside and _is_run(_INT64, steps.stop, order) and _is_run(np.uint32, len(steps) * (1 + is_long), words)


def _picks(weights: Array, *, points: Array) -> bool:
    is_alike = weights.ndim == points.ndim > 0 and _are(np.float64, (*weights.shape[:-1], points.shape[-1]), points)
    return is_alike and weights.size > 0 and weights.dtype in (np.float32, np.float64)


def _rejection_steps(out: Array, law: str, first: Array, second: Array, u: Array, spare: float) -> bool:
    has_parameters = first.dtype in (np.float32, np.float64) and _is_run(first.dtype, len(out), first, second)
    return has_parameters and _is_run(np.float64, 0, out, u)


_BY_KERNEL: dict[str, Callable[..., bool]] = {
    "attention": _attention,
    "attention_grad": _attention_grad,
    "batch_moments": _one_array,
    "batch_norm": _batch_norm,
    "batch_norm_grad": _batch_norm_grad,
    "bilinear_sample": _bilinear_sample,
    "bilinear_spread": _bilinear_spread,
    "coin_bits": _checks_itself,
    "concat": _concat,
    "conv_input_grad_piece": _conv_input_grad,
    "conv_piece": _conv,
    "conv_weight_grad_piece": _conv_weight_grad,
    "dropout": _one_array,
    "gather": _gather,
    "group_norm": _group_norm,
    "group_norm_grad": _group_norm_grad,
    "layer_norm": _layer_norm,
    "layer_norm_grad": _layer_norm_grad,
    "log_softmax": _along,
    "log_softmax_grad": _along,
    "matmul": _matmul,
    "max_pool": _pool,
    "max_pool_grad": _max_pool_grad,
    "nonzero": lambda mask: mask.dtype == np.bool and mask.ndim > 0,
    "normal_blocks": lambda uniforms: _is_run(uniforms.dtype, 0, uniforms) and not len(uniforms) % 16,
    "picks": _picks,
    "prepared_matmul": _matmul,
    "recurrent": _recurrent,
    "recurrent_grad": _recurrent_grad,
    "rejection_steps": _rejection_steps,
    "resample": _resample,
    "sampled_product": _sampled_product,
    "scatter": _scatter,
    "shuffle_steps": _shuffle_steps,
    "softmax": _along,
    "softmax_grad": _along,
    "sort_keys": _sort_keys,
    "spmm": _spmm,
    "step_all": _step_all,
    "sum_pool": _pool,
    "times_bits": lambda x, *, bits, scale: _is_run(_INT64, mask_length(x.size), bits),
    "top": _top,
    "twister_uniforms": lambda count, twister, dtype, scale, shift: dtype in (np.float32, np.float64),
    "twister_words": _checks_itself,
    "union": _union,
}


def guarded(name: str, kernel: Kernel) -> Kernel:
    """The kernel behind its contract, which it must have."""
    fits = _BY_KERNEL[name]

    def checked(*args: Any, **options: Any) -> Any:
        return kernel(*args, **options) if fits(*args, **options) else NotImplemented

    return checked

"""What each kernel needs of its arrays, checked before any of them becomes a device pointer.

Ops validate their arguments, but a program can change a tensor afterwards, say between forward and backward. A kernel
that only broadcasts needs no entry here: ``sweeps`` checks its shapes, and compiles it for the dtypes that it meets.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np

from ..._shapes import Shape
from .._backend import Array, Backend
from .._kernels import Spans, Window
from .gpu import CUPY, working


class Need(NamedTuple):
    """An array that is None has been left out. A dtype that is None may be any."""

    name: str
    array: Array | None
    shape: Shape
    dtype: Any = None


Needs = Iterator[Need]
Contract = Callable[..., Needs]
_CONTRACTS: dict[str, Contract] = {}


def _check(kernel: str, contract: Contract, backend: Backend, *args: Any, **options: Any) -> Any:
    """Raises, or else declines, so that the kernel itself runs."""
    for name, array, shape, dtype in contract(*args, **options):
        if array is None:
            continue
        if type(array) is not cupy.ndarray or (array.size and array.data.device_id != backend.device.index):
            problem = f"is not on {backend.device}"
        elif array.shape != shape or (dtype is not None and array.dtype != dtype):
            wanted = array.dtype if dtype is None else dtype
            problem = f"must be {wanted} of shape {shape}, but is {array.dtype} of shape {array.shape}"
        else:
            continue
        raise RuntimeError(f"{kernel}: {name} {problem}. Was a tensor replaced, resized or converted while in use?")
    return NotImplemented


def enforce() -> None:
    """Call this after all kernels have been added, since the one that is added last is tried first."""
    for kernel, contract in _CONTRACTS.items():
        CUPY.kernel(kernel)(functools.partial(_check, kernel, contract))


def _contract(*kernels: str) -> Callable[[Contract], Contract]:
    def add(contract: Contract) -> Contract:
        _CONTRACTS.update(dict.fromkeys(kernels, contract))
        return contract

    return add


def _spread(name: str, array: Array | None, shape: Shape, dtype: Any = None) -> Need:
    """For an array that only has to broadcast to ``shape``."""
    own = () if array is None else array.shape
    fits = len(own) <= len(shape) and all(size in (1, whole) for size, whole in zip(own[::-1], shape[::-1]))
    return Need(name, array, own if fits else shape, dtype)


@_contract("matmul")
def _matmul(a: Array, b: Array, bias: Array | None = None) -> Needs:
    yield Need("the first matrix", a, a.shape)
    yield Need("the second matrix", b, (*b.shape[:-2], a.shape[-1], b.shape[-1]), a.dtype)
    yield _spread("the bias", bias, b.shape[-1:])


def _convolution(
    x: Array, weight: Array, grad: Array, whole: Shape, filters: int, window: Window, groups: int
) -> Needs:
    """``whole`` is the shape of the input."""
    dtype, channels = (grad if x is None else x).dtype, whole[1] // groups
    yield Need("the input", x, (whole[0], channels * groups, *whole[2 : 2 + len(window.size)]))
    yield Need("the weight", weight, (filters - filters % groups, channels, *window.size), dtype)
    yield Need("the gradient", grad, (whole[0], filters - filters % groups, *window.output(whole[2:])), dtype)


@_contract("conv_piece")
def _conv(x: Array, weight: Array, bias: Array | None, window: Window, groups: int) -> Needs:
    yield from _convolution(x, weight, None, x.shape, len(weight), window, groups)
    yield Need("the bias", bias, weight.shape[:1])


@_contract("conv_input_grad_piece")
def _conv_input_grad(grad: Array, weight: Array, image: Shape, window: Window, groups: int) -> Needs:
    return _convolution(None, weight, grad, (len(grad), weight.shape[1] * groups, *image), len(weight), window, groups)


@_contract("conv_weight_grad_piece")
def _conv_weight_grad(x: Array, grad: Array, window: Window, groups: int) -> Needs:
    return _convolution(x, None, grad, x.shape, grad.shape[1], window, groups)


@_contract("softmax_grad", "log_softmax_grad")
def _softmax_grad(grad: Array, y: Array, *, dim: int) -> Needs:
    yield Need("the gradient", grad, grad.shape)
    yield Need("the result", y, grad.shape, grad.dtype)


@_contract("attention")
def _attention(q: Array, k: Array, v: Array, mask: Array | None, **_: Any) -> Needs:
    batch, keys = q.shape[:-2], k.shape[-2]
    yield Need("the query", q, q.shape)
    yield Need("the key", k, (*batch, keys, q.shape[-1]), q.dtype)
    yield Need("the value", v, (*batch, keys, v.shape[-1]), q.dtype)
    yield _spread("the mask", mask, (*q.shape[:-1], keys), working(q))


@_contract("attention_grad")
def _attention_grad(grad: Array, q: Array, k: Array, v: Array, mask: Array | None, **_: Any) -> Needs:
    yield from _attention(q, k, v, mask)
    yield Need("the gradient", grad, (*q.shape[:-1], v.shape[-1]), q.dtype)


def _cell(**gates: int) -> Contract:
    """For a kernel whose arrays have these numbers of gates. The last has one, and gives the sizes."""

    def contract(*arrays: Array) -> Needs:
        for (name, count), array in zip(gates.items(), arrays, strict=True):
            yield Need(name, array, (arrays[-1].shape[0], count * arrays[-1].shape[-1]))

    return contract


_CONTRACTS["lstm_cell"] = _cell(from_input=4, from_state=4, c=1)
_CONTRACTS["lstm_cell_grad"] = _cell(grad=1, c_grad=1, gates=4, c=1)
_CONTRACTS["gru_cell"] = _cell(from_input=3, from_state=3, h=1)
_CONTRACTS["gru_cell_grad"] = _cell(grad=1, gates=3, h=1, memory=1)


def _per_channel(x: Array, **vectors: Array | None) -> Needs:
    """A vector of one element would broadcast, and give a wrong number."""
    return (Need(f"the {name}", vector, x.shape[1:2]) for name, vector in vectors.items())


@_contract("batch_norm")
def _batch_norm(x: Array, mean: Array, scale: Array, bias: Array | None) -> Needs:
    return _per_channel(x, mean=mean, scale=scale, bias=bias)


@_contract("layer_norm", "group_norm")
def _sample_norm(x: Array, weight: Array | None, bias: Array | None, **_: Any) -> Needs:
    return _per_channel(x, weight=weight, bias=bias)


@_contract("batch_norm_grad", "layer_norm_grad", "group_norm_grad")
def _norm_grad(grad: Array, x: Array, weight: Array | None, mean: Array, invstd: Array, **_: Any) -> Needs:
    yield Need("the input", x, grad.shape)
    yield Need("the inverse deviation", invstd, mean.shape)
    yield from _per_channel(x, weight=weight)


@_contract("sum_pool", "max_pool")
def _pool(x: Array, *, spans: tuple[Spans, ...], **_: Any) -> Needs:
    image = [max(size, *each.stops, 0) for each, size in zip(spans, x.shape[2:], strict=True)]
    yield Need("the input", x, (*x.shape[:2], *image))


@_contract("max_pool_grad")
def _max_pool_grad(grad: Array, *, indices: Array, image: Shape) -> Needs:
    yield Need("the indices", indices, grad.shape, np.dtype(np.int64))


@_contract("label_total")
def _label_total(scores: Array, *, labels: tuple[Array, ...], divisor: int) -> Needs:
    yield Need("the scores", scores, (len(scores), scores.shape[-1]))
    yield from _label_spread(None, labels=labels, shape=scores.shape)


@_contract("label_spread")
def _label_spread(total: Array, *, labels: tuple[Array, ...], shape: Shape, **_: Any) -> Needs:
    yield Need("the gradient", total, ())
    yield from (Need("the labels", each, shape[:1]) for each in labels)


@_contract("scatter")
def _scatter(x: Array, index: tuple[Array, ...], values: Array, accumulate: bool) -> Needs:
    picked = np.broadcast_shapes(*(part.shape for part in index)) + x.shape[len(index) :]
    yield from (Need("an index", part, part.shape) for part in index)
    yield _spread("the values", values, picked)


@_contract("spmm")
def _spmm(x: Array, values: Array | None, starts: Array, columns: Array) -> Needs:
    yield Need("the dense matrix", x, (len(x), x.shape[-1]))
    yield Need("the row starts", starts, (starts.size,))
    yield Need("the columns", columns, (columns.size,))
    yield Need("the values", values, columns.shape)


@_contract("sampled_product")
def _sampled_product(a: Array, b: Array, rows: Array, columns: Array) -> Needs:
    yield Need("the second matrix", b, (len(b), *a.shape[1:]))
    yield Need("the columns", columns, rows.shape)


@_contract("step_all")
def _step_all(jobs: list[list[Array]], *, rows: Array | None = None, **_: Any) -> Needs:
    dtype = jobs[0][0].dtype
    if rows is not None:
        yield Need("the rows", rows, (rows.size,), np.dtype(np.int64))
    for param, *state, grad in jobs:
        shape = param.shape
        yield Need("a parameter", param, shape, dtype)
        yield Need("a gradient", grad, shape if rows is None else (rows.size, *shape[1:]), dtype)
        yield from (Need("the optimizer's state", each, shape, dtype) for each in state)

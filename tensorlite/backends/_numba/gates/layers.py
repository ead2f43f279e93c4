"""Gates of norms, pooling, resizing, transforms, sampling and optimizers."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from ..._backend import Array, Backend
from ..._numpy import KERNELS
from ..threads import get_num_threads
from .shared import (
    FLOATS,
    NUMBA,
    Least,
    compiled,
)


def _gate_by_size(module: str, *names: str) -> None:
    def add(name: str) -> None:
        @NUMBA.kernel(name)
        def gate(backend: Backend, x: Array, *args: Any, **options: Any) -> Any:
            if x.size < Least.elements or x.dtype not in FLOATS:
                return NotImplemented
            return compiled(module, name)(x, *args, **options)

    for name in names:
        add(name)


def _with_gradients(*names: str) -> list[str]:
    return [name + suffix for name in names for suffix in ("", "_grad")]


_gate_by_size("dropout", "dropout", "times_bits")
_gate_by_size("twister", "normal_blocks")
_gate_by_size("norm", "batch_moments", *_with_gradients("batch_norm", "group_norm"))
_gate_by_size("rows", *_with_gradients("softmax", "log_softmax", "layer_norm"))
_gate_by_size("pooling", "max_pool", "max_pool_grad", "sum_pool")
_gate_by_size("sparse", "resample")
_gate_by_size("grids", "bilinear_spread")


@NUMBA.kernel("bilinear_sample")
def _bilinear_sample(backend: Backend, images: Array, y: Array, x: Array, *, slopes: tuple[bool, bool]) -> Any:
    is_worthwhile = images.dtype in FLOATS and y.size * images.shape[1] >= Least.elements
    return compiled("grids", "bilinear_sample")(images, y, x, slopes=slopes) if is_worthwhile else NotImplemented


@NUMBA.kernel("fft")
def _fft(backend: Backend, x: Array, **options: Any) -> Any:
    if x.size < 4 * Least.elements:
        return NotImplemented
    with importlib.import_module("scipy.fft").set_workers(get_num_threads()):
        return KERNELS["fft"](backend, x, **options)


@NUMBA.kernel("step_all")
def _step_all(backend: Backend, jobs: list[list[Array]], **options: Any) -> Any:
    if jobs[0][0].dtype not in FLOATS or sum(job[-1].size for job in jobs) < Least.elements:
        return NotImplemented
    return compiled("optim", "step_all")(jobs, **options)


def _gate_sampling(name: str, size: Callable[..., int], least_if_loaded: int) -> None:
    """These give exactly what NumPy does, so once numba is loaded anyway they may as well take smaller sizes."""

    @NUMBA.kernel(name)
    def gate(backend: Backend, *args: Any, **options: Any) -> Any:
        least = min(least_if_loaded, Least.elements) if compiled.cache_info().currsize else Least.elements
        return compiled("twister", name)(*args, **options) if size(*args, **options) >= least else NotImplemented


_gate_sampling("twister_words", lambda count, twister: count, 2048)
_gate_sampling("twister_uniforms", lambda count, *_: count, 1024)
_gate_sampling("coin_bits", lambda count, p, twister: count, 1)
_gate_sampling("shuffle_steps", lambda order, *_: len(order), 16)
_gate_sampling("rejection_steps", lambda out, law, first, second, u, spare: len(u), 128)
_gate_sampling("picks", lambda weights, points: weights.size + 8 * points.size, 2048)

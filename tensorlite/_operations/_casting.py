"""Autocast: which dtype each op runs in.

A public op casts its arguments by the table, and then runs with autocast off, so the way that it is composed never
shows in its precision.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .. import _dtypes
from .._core.interception import CALL_HOOKS, CallHook, add_hook
from .._core.nested import mapped
from .._core.tensor import Tensor
from .._dtypes import DType

_LOWER = """
    addbmm addmm baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d linear matmul mm
    prelu scaled_dot_product_attention vecdot"""
_FLOAT32 = """
    binary_cross_entropy binary_cross_entropy_with_logits cdist cosine_embedding_loss cross_entropy hinge_embedding_loss
    huber_loss kl_div l1_loss margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss nll_loss
    poisson_nll_loss prod smooth_l1_loss soft_margin_loss triplet_margin_loss"""
_NAMES = {
    ("cpu", "lower"): _LOWER,
    ("cpu", "float32"): _FLOAT32 + """
        adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d cholesky cholesky_ex cholesky_inverse cholesky_solve cond
        ctc_loss eig eigh eigvals eigvalsh fft fft2 fftn fractional_max_pool2d fractional_max_pool3d geqrf grid_sample
        hfft householder_product ifft ifft2 ifftn ihfft inv inv_ex inverse irfft irfft2 irfftn lstsq lu_solve
        matrix_rank max_pool3d max_unpool1d max_unpool2d max_unpool3d nanquantile orgqr ormqr pad pinverse polar qr
        quantile rfft rfft2 rfftn solve stft svd svdvals tensorinv tensorsolve trace triangular_solve
        view_as_complex""",
    ("cpu", "widest"): "index_copy",
    ("cuda", "lower"): _LOWER + " addmv addr chain_matmul einsum multi_dot mv",
    ("cuda", "float32"): _FLOAT32 + """
        acos asin cosh cosine_similarity cumprod cumsum dist erfinv exp expm1 group_norm interpolate layer_norm log
        log10 log1p log2 log_softmax logsumexp matrix_norm norm normalize pdist pow reciprocal renorm rms_norm rsqrt
        sinh softmax softmin softplus sum tan vector_norm""",
    ("cuda", "widest"): "addcdiv addcmul atan2 bilinear cross dot grid_sample index_put scatter_add tensordot vdot",
}  # fmt: skip
_POLICIES = {(device, name): policy for (device, policy), names in _NAMES.items() for name in names.split()}
# PyTorch composes these of other ops too, and each of their steps is cast in turn.
_STEPWISE = {
    "chain_matmul",
    "einsum",
    "inner",
    "matrix_power",
    "multi_dot",
    "multi_head_attention_forward",
    "tensordot",
}


class Settings(NamedTuple):
    enabled: frozenset[str]  # device types
    dtypes: dict[str, DType]
    cache_enabled: bool = True


class _Local(threading.local):
    settings = Settings(frozenset(), {"cpu": _dtypes.bfloat16, "cuda": _dtypes.float16})


_LOCAL = _Local()


def current() -> Settings:
    return _LOCAL.settings


def is_on() -> bool:
    return bool(_LOCAL.settings.enabled)


def choose(settings: Settings) -> None:
    was_on, _LOCAL.settings = is_on(), settings
    if settings.enabled and not was_on:  # the hook is listed once for each thread that needs it
        add_hook(_AUTOCAST)
    elif was_on and not settings.enabled:
        CALL_HOOKS.remove(_AUTOCAST)


@contextlib.contextmanager
def using(settings: Settings) -> Iterator[None]:
    outer = current()
    choose(settings)
    try:
        yield
    finally:
        choose(outer)


def cast(value: Any, device_type: str, dtype: DType) -> Any:
    """Convert the eligible tensors in ``value``, which may nest lists, tuples and dicts."""
    return mapped(lambda x: x.to(dtype) if _is_eligible(x, device_type) else x, value)


def lower_dtype(x: Tensor) -> DType | None:
    """The dtype in which autocast would multiply by ``x``, or None if it would leave that alone."""
    settings, device = _LOCAL.settings, x.device.type
    return settings.dtypes[device] if device in settings.enabled and _is_eligible(x, device) else None


def _is_eligible(x: Any, device_type: str) -> bool:
    floating = isinstance(x, Tensor) and x._dtype.is_floating_point
    return floating and x._dtype is not _dtypes.float64 and x.device.type == device_type


class _Autocast(CallHook):
    rank = 1

    def applies(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        enabled = _LOCAL.settings.enabled
        return any((device, name) in _POLICIES for device in enabled) if name in _STEPWISE else bool(enabled)

    def call(self, name: str, public: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        settings = _LOCAL.settings
        _LOCAL.settings = Settings(frozenset(), settings.dtypes, settings.cache_enabled)
        try:
            for device in settings.enabled:
                policy = _POLICIES.get((device, name))
                if policy and not _is_exempt(name, args, kwargs):
                    dtype = settings.dtypes[device] if policy == "lower" else _dtypes.float32
                    if policy == "widest":
                        dtypes = [x._dtype for x in (*args, *kwargs.values()) if _is_eligible(x, device)]
                        dtype = functools.reduce(_dtypes.promote_types, dtypes, settings.dtypes[device])
                    args, kwargs = cast((args, kwargs), device, dtype)
            return public(*args, **kwargs)
        finally:
            _LOCAL.settings = settings


_AUTOCAST = _Autocast()


def _is_exempt(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if name == "pad":
        return (args[2] if len(args) > 2 else kwargs.get("mode")) not in ("reflect", "replicate")
    return kwargs.get("out") is not None

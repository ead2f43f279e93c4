"""Turning autocast on and off. ``_dispatch.casting`` says what it does to each op."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .. import _dtypes
from .._dtypes import DType
from .._operations import _casting
from ..backends import _cupy

__all__ = [  # the names that the top level has too
    "autocast", "clear_autocast_cache", "get_autocast_cpu_dtype", "get_autocast_dtype", "get_autocast_gpu_dtype",
    "is_autocast_cache_enabled", "is_autocast_cpu_enabled", "is_autocast_enabled", "set_autocast_cache_enabled",
    "set_autocast_dtype", "set_autocast_enabled",
]  # fmt: skip

F = TypeVar("F", bound=Callable[..., Any])


def is_autocast_available(device_type: str) -> bool:
    """Return whether autocast knows this type of device."""
    return device_type.partition(":")[0] in ("cpu", "cuda", "mps", "xpu")


def _device_type(name: str) -> str:
    if not isinstance(name, str):
        raise ValueError(f"autocast: device_type must be a string such as 'cpu' or x.device.type, got {name!r}")
    if not is_autocast_available(name):
        raise RuntimeError(f"autocast: unsupported device_type {name!r}; use 'cpu' or 'cuda'")
    return name.partition(":")[0]


def _warn_if_absent(user: str, device_type: str) -> bool:
    absent = device_type != "cpu" and not (device_type == "cuda" and _cupy.devices())
    if absent:
        warnings.warn(f"{user}: {device_type.upper()} is not available. Disabling {user}.", stacklevel=3)
    return absent


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Return whether this thread autocasts ops on that type of device."""
    return _device_type(device_type) in _casting.current().enabled


def set_autocast_enabled(device_type: str | bool, enabled: bool | None = None) -> None:
    """Turn autocast on or off in this thread. A lone bool is for CUDA."""
    if isinstance(device_type, bool):
        return set_autocast_enabled("cuda", device_type)
    settings, types = _casting.current(), {_device_type(device_type)}
    _casting.choose(settings._replace(enabled=settings.enabled | types if enabled else settings.enabled - types))


def get_autocast_dtype(device_type: str) -> DType:
    """Return the dtype that products are lowered to on that type of device."""
    return _casting.current().dtypes.get(_device_type(device_type), _dtypes.float16)


def set_autocast_dtype(device_type: str, dtype: DType) -> None:
    """Choose the dtype that products are lowered to on that type of device."""
    if not isinstance(dtype, _dtypes.dtype):
        raise TypeError(f"autocast: dtype must be a tensorlite dtype, got {dtype!r}")
    settings = _casting.current()
    _casting.choose(settings._replace(dtypes=settings.dtypes | {_device_type(device_type): dtype}))


def is_autocast_cache_enabled() -> bool:
    """Return the ``cache_enabled`` hint."""
    return _casting.current().cache_enabled


def set_autocast_cache_enabled(enabled: bool) -> None:
    """Set the ``cache_enabled`` hint."""
    _casting.choose(_casting.current()._replace(cache_enabled=enabled))


def clear_autocast_cache() -> None:
    """Weights are cast afresh for each op, so there is never a stale copy to drop."""


is_autocast_cpu_enabled = functools.partial(is_autocast_enabled, "cpu")
get_autocast_cpu_dtype = functools.partial(get_autocast_dtype, "cpu")
get_autocast_gpu_dtype = functools.partial(get_autocast_dtype, "cuda")


class autocast:
    """Run products in half precision, and ops that need the range in float32, in a block or a decorated function.

    ``dtype`` defaults to bfloat16 on the CPU and float16 on CUDA. ``cache_enabled`` is only a hint.
    """

    def __init__(
        self, device_type: str, dtype: DType | None = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        self.device = _device_type(device_type)
        self.fast_dtype = get_autocast_dtype(device_type) if dtype is None else dtype
        self._enabled = enabled and not _warn_if_absent("autocast", self.device)
        if self._enabled and self.device == "cpu" and self.fast_dtype not in _dtypes.HALF_PRECISION:
            warnings.warn(f"autocast: needs bfloat16 or float16, got {dtype}. Disabling autocast.", stacklevel=2)
            self._enabled = False
        self._cache_enabled = is_autocast_cache_enabled() if cache_enabled is None else cache_enabled
        self._outer: list[_casting.Settings] = []

    def _apply(self) -> None:
        set_autocast_dtype(self.device, self.fast_dtype)
        set_autocast_cache_enabled(self._cache_enabled)
        set_autocast_enabled(self.device, self._enabled)

    def __enter__(self) -> autocast:
        self._outer.append(_casting.current())
        self._apply()
        return self

    def __exit__(self, *error: object) -> None:
        _casting.choose(self._outer.pop())

    def __call__(self, function: F) -> F:
        @functools.wraps(function)
        def autocasting(*args: Any, **kwargs: Any) -> Any:
            with _casting.using(_casting.current()):  # several threads may be in this function
                self._apply()
                return function(*args, **kwargs)

        return cast(F, autocasting)


def custom_fwd(fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: DType | None = None) -> Any:
    """Decorate a ``Function.forward``. Under autocast, ``cast_inputs`` converts its inputs and turns autocast off."""
    device_type = _device_type(device_type)
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        enabled = is_autocast_enabled(device_type)
        if enabled and cast_inputs is not None:
            enabled, (args, kwargs) = False, _casting.cast((args, kwargs), device_type, cast_inputs)
        ctx._autocast = get_autocast_dtype(device_type), enabled
        with autocast(device_type, *ctx._autocast):
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorate a ``Function.backward``, to run with the autocast settings of its ``custom_fwd``."""
    device_type = _device_type(device_type)
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with autocast(device_type, *ctx._autocast):
            return bwd(ctx, *grads)

    return backward

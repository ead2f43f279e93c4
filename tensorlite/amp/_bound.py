"""The older spellings, which name the device in their module's path."""

from __future__ import annotations

from typing import Any

from .._dtypes import DType, bfloat16, float16
from .autocast_mode import autocast
from .grad_scaler import GradScaler


def for_device(device: str) -> tuple[Any, Any]:
    usual = bfloat16 if device == "cpu" else float16

    class BoundAutocast(autocast):
        def __init__(self, enabled: bool = True, dtype: DType = usual, cache_enabled: bool = True) -> None:
            super().__init__(device, dtype, enabled, cache_enabled)

    class BoundScaler(GradScaler):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(device, *args, **kwargs)

    for bound, base in ((BoundAutocast, autocast), (BoundScaler, GradScaler)):  # so that pickle finds them
        bound.__name__ = bound.__qualname__ = base.__name__
        bound.__module__, bound.__doc__ = f"tensorlite.{device}.amp", base.__doc__
    return BoundAutocast, BoundScaler

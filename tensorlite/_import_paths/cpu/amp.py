"""``tensorlite.amp``, for the CPU."""

from tensorlite.amp._bound import for_device as _for_device

__all__ = ["GradScaler", "autocast"]

autocast, GradScaler = _for_device("cpu")

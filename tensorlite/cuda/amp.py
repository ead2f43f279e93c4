"""``tensorlite.amp``, for CUDA."""

import functools as _functools

from .. import amp as _amp
from ..amp._bound import for_device as _for_device

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]

autocast, GradScaler = _for_device("cuda")
custom_fwd = _functools.partial(_amp.custom_fwd, device_type="cuda")
custom_bwd = _functools.partial(_amp.custom_bwd, device_type="cuda")

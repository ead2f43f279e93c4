"""PyTorch's hints on how to compute attention. The backend's one kernel serves them all."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator, Sequence

from ... import _lazy
from . import bias

__all__ = ["SDPBackend", "sdpa_kernel"]
__getattr__ = _lazy.submodules_of(__name__)


class SDPBackend(enum.Enum):
    """The names of PyTorch's attention kernels."""

    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


@contextlib.contextmanager
def sdpa_kernel(backends: SDPBackend | Sequence[SDPBackend], set_priority: bool = False) -> Iterator[None]:
    """Attention is always fused, and differentiates to any order.

    ``backends`` and ``set_priority`` are only hints.
    """
    if not all(isinstance(each, SDPBackend) for each in (backends if isinstance(backends, list) else [backends])):
        raise AssertionError(f"sdpa_kernel: needs an SDPBackend or a list of them, got {backends!r}")
    yield

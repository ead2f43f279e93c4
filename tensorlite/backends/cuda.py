"""PyTorch's cuBLAS and attention flags. As in PyTorch, they are hints with no bearing on the CPU's results."""

from __future__ import annotations

import contextlib as _contextlib
from types import SimpleNamespace as _Flags

matmul = _Flags(allow_tf32=False)


def is_built() -> bool:
    """Return whether tensorlite has a backend for NVIDIA's GPUs."""
    return False


def enable_flash_sdp(enabled: bool) -> None:
    """A hint about which attention kernel to use. There is only one."""


enable_math_sdp = enable_mem_efficient_sdp = enable_cudnn_sdp = enable_flash_sdp


def sdp_kernel(
    enable_flash: bool = True, enable_math: bool = True, enable_mem_efficient: bool = True, enable_cudnn: bool = True
) -> _contextlib.AbstractContextManager[None]:
    """Such hints, for a ``with`` block."""
    return _contextlib.nullcontext()

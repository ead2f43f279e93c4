"""PyTorch's cuBLAS and attention flags. As in PyTorch, they have no bearing on the CPU."""

from __future__ import annotations

import contextlib as _contextlib
from importlib.util import find_spec as _find_spec
from types import SimpleNamespace as _Flags

matmul = _Flags(allow_tf32=False)
_deterministic = False  # see use_deterministic_algorithms


def is_built() -> bool:
    """Return whether CuPy is installed, whether or not there is a GPU."""
    return _find_spec("cupy") is not None


def enable_flash_sdp(enabled: bool) -> None:
    """A hint about which attention kernel to use. There is only one."""


enable_math_sdp = enable_mem_efficient_sdp = enable_cudnn_sdp = enable_flash_sdp


def sdp_kernel(
    enable_flash: bool = True, enable_math: bool = True, enable_mem_efficient: bool = True, enable_cudnn: bool = True
) -> _contextlib.AbstractContextManager[None]:
    """Such hints, for a ``with`` block."""
    return _contextlib.nullcontext()

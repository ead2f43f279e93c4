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
    """``enabled`` is a hint about which attention kernel to use. There is only one."""


enable_math_sdp = enable_mem_efficient_sdp = enable_cudnn_sdp = enable_flash_sdp


def sdp_kernel(
    enable_flash: bool = True, enable_math: bool = True, enable_mem_efficient: bool = True, enable_cudnn: bool = True
) -> _contextlib.AbstractContextManager[None]:
    """A ``with`` block of hints.

    ``enable_flash``, ``enable_math``, ``enable_mem_efficient`` and ``enable_cudnn`` change nothing.
    """
    return _contextlib.nullcontext()

"""The version, and those of the GPU toolkits in use."""

from .backends import _cupy
from .torch_version import __version__

__all__ = ["__version__", "debug", "hip", "xpu"]

hip = xpu = None
debug = False


def __getattr__(name: str) -> str | None:
    """``cuda`` is CUDA's version if there is a GPU to use, and otherwise None."""
    if name != "cuda":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not _cupy.devices():
        return None
    import cupy

    major, rest = divmod(cupy.cuda.runtime.runtimeGetVersion(), 1000)
    return f"{major}.{rest // 10}"

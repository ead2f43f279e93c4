"""The version, and those of the GPU toolkits in use."""

from tensorlite.backends import _cupy
from tensorlite.torch_version import __version__

__all__ = ["__version__", "debug", "hip", "xpu"]

hip = xpu = None
debug = False


def __getattr__(name: str) -> str | None:
    """``cuda`` is CUDA's version if there is a GPU to use, and otherwise None."""
    if name != "cuda":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _cupy.toolkit_version()

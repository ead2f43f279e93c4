"""The version, and those of the GPU toolkits in use."""

from .torch_version import __version__

__all__ = ["__version__", "cuda", "debug", "hip", "xpu"]

cuda = hip = xpu = None
debug = False

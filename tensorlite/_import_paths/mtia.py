"""Meta's accelerators, for which there is no backend."""

from .mps import device_count, is_available

__all__ = ["device_count", "is_available"]

"""Apple's GPUs, for which there is no backend."""

from .backends.mps import is_available

__all__ = ["device_count", "is_available"]


def device_count() -> int:
    """Return the number of such GPUs that can be used."""
    return 0

"""Apple's GPUs, for which there is no backend."""

from tensorlite.backends.mps import is_available

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed"]


def device_count() -> int:
    """Return the number of such GPUs that can be used."""
    return 0


def manual_seed(seed: int) -> None:
    """Give ``seed`` to the generator of every such GPU, of which there are none."""


def empty_cache() -> None:
    """Give back the unused memory of every such GPU, of which there are none."""

"""Intel's GPUs, for which there is no backend."""

from .mps import device_count, is_available, manual_seed

__all__ = ["device_count", "is_available", "manual_seed", "manual_seed_all"]

manual_seed_all = manual_seed

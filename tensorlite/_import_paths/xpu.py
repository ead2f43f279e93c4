"""Intel's GPUs, for which there is no backend."""

from tensorlite._lazy import submodules_of

from .mps import device_count, empty_cache, is_available, manual_seed

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed", "manual_seed_all"]

manual_seed_all = manual_seed
__getattr__ = submodules_of(__name__)

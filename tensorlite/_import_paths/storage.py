"""The memory that a tensor shares with its views."""

import io

from tensorlite._operations._storage import TypedStorage, UntypedStorage
from tensorlite.serialization import load

__all__ = ["TypedStorage", "UntypedStorage"]


def _load_from_bytes(data: bytes) -> TypedStorage:
    """PyTorch names this function when it pickles a storage outside a checkpoint."""
    return load(io.BytesIO(data))

"""PyTorch's mark for the stable parts of fx, which libraries put on their own methods."""

from collections.abc import Callable
from typing import Any


def compatibility(is_backward_compatible: bool) -> Callable[[Any], Any]:
    """Return a decorator that changes nothing."""
    return lambda marked: marked

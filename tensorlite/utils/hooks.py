"""The handle that takes a hook off again."""

from .._core.graph import RemovableHandle

__all__ = ["RemovableHandle"]

"""The type of ``tensor.grad_fn``."""

from .._core.graph import Node

__all__ = ["Node"]

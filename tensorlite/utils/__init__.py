"""Helpers for training loops."""

from .. import _lazy
from .._operations._subclasses import swap_tensors
from ._meter import ClassificationMeter

__all__ = ["ClassificationMeter", "swap_tensors"]
__getattr__ = _lazy.submodules_of(__name__)

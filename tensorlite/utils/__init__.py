"""Helpers for training loops."""

from . import _lazy
from ._meter import ClassificationMeter

__all__ = ["ClassificationMeter"]
__getattr__ = _lazy.submodules_of(__name__)

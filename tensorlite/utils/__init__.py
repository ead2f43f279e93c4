"""Helpers for training loops."""

from ._meter import ClassificationMeter

__all__ = ["ClassificationMeter"]

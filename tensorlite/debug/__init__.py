"""Seeing what a model's layers compute, and how much memory training it will take."""

from ._memory import estimate_memory
from ._report import Measurement, Report
from ._watch import watch

__all__ = ["Measurement", "Report", "estimate_memory", "watch"]

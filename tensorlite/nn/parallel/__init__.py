"""Wrappers that run a module on several devices."""

from .data_parallel import DataParallel

__all__ = ["DataParallel"]

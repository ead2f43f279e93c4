"""Backends: an array API namespace each, plus a table of named kernels."""

from .. import _lazy
from . import cuda, cudnn, mkldnn, mps
from ._backend import Backend
from ._selection import available, register

__all__ = ["Backend", "available", "cuda", "cudnn", "mkldnn", "mps", "register"]

__getattr__ = _lazy.submodules_of(__name__)

"""Layers, and what they are built from."""

from .. import _lazy
from . import _native, attention, common_types, functional, grad, init, parallel, utils
from .modules import *
from .parallel import DataParallel
from .parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter

__getattr__ = _lazy.submodules_of(__name__)

"""Layers, and what they are built from."""

from . import _native, functional, grad, init, utils
from .modules import *
from .parameter import Parameter

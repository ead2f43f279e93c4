"""Layers, and what they are built from."""

from . import functional, grad, init, utils
from .modules import *
from .parameter import Parameter

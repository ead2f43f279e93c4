"""Collective operations that can be differentiated."""

from .functional import *

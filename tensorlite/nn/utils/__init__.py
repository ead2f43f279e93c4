"""Tools for working with layers."""

from . import rnn
from .clip_grad import *

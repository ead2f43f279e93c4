"""The parts of PyTorch's experimental fx that libraries call when they run eagerly."""

from . import symbolic_shapes

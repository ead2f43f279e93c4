"""Ready-made analyses of graphs."""

from . import shape_prop

"""Layers as functions, with no state of their own."""

from ._activations import *
from ._attention import *
from ._ctc import *
from ._distances import *
from ._dropout import *
from ._embedding import *
from ._grids import *
from ._interpolation import *
from ._linear import *
from ._losses import *
from ._norm import *
from ._pooling import *
from ._rearranging import *

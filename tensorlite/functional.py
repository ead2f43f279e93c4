"""PyTorch's further import path for some of the top-level functions."""

from ._api import *  # noqa: F403
from ._core.tensor import Tensor  # noqa: F401
from .nn import functional as F  # noqa: F401

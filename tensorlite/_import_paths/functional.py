"""PyTorch's further import path for some of the top-level functions."""

from tensorlite._api import *  # noqa: F403
from tensorlite._core.tensor import Tensor  # noqa: F401
from tensorlite.nn import functional as F  # noqa: F401

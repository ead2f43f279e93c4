import numpy as np
from .._backend import Backend
from .._numpy import KERNELS
NUMBA = Backend("numba", np, KERNELS)

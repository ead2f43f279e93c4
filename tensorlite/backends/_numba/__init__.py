"""The numba backend: SIMD kernels on every core."""

from .._numpy import SMALL
from . import buffers
from .gates.shared import NUMBA, Least

NUMBA._release_idle_memory = buffers.release_idle  # type: ignore[method-assign]
NUMBA._for_small_arrays, NUMBA._tuned_from = SMALL, Least.elements
NUMBA._fuses = True

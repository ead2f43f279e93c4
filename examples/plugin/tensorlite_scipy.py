"""An example plug-in: NumPy arrays, two kernels from SciPy, and the portable definitions for all the rest."""

from typing import Any

import numpy as np
import scipy.special

from tensorlite.backends import Backend

backend = Backend("scipy", np)


@backend.kernel("sigmoid")
def sigmoid(backend: Backend, x: np.ndarray) -> Any:
    if x.dtype.kind != "f":
        return NotImplemented  # SciPy's takes no complex numbers, so the portable kernel runs
    return scipy.special.expit(x)


@backend.kernel("softmax")
def softmax(backend: Backend, x: np.ndarray, *, dim: int) -> Any:
    return scipy.special.softmax(x, axis=dim)

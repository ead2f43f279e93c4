"""Matrix products."""

from __future__ import annotations

import math

from .._backend import Array, Backend, kernel
from .memory import reshape


@kernel
def matmul(backend: Backend, a: Array, b: Array, bias: Array | None = None) -> Array:
    """``a @ b`` for stacks of matrices that broadcast, plus a vector added to every row."""
    return a @ b if bias is None else a @ b + bias


def linear(backend: Backend, x: Array, weight: Array, bias: Array | None) -> Array:
    """``x @ weight.T + bias`` as one product, whatever the leading dimensions of ``x``."""
    if x.ndim == 2:
        return matmul(backend, x, weight.mT, bias)
    xp, rows = backend.xp, x.shape[:-1]
    product = matmul(backend, reshape(backend, x, (math.prod(rows), x.shape[-1])), weight.mT, bias)
    return xp.reshape(product, (*rows, weight.shape[0]))

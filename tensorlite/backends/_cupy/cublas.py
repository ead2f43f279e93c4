"""Matrix products. CuPy's own copies and widens batched operands, and has no fast one for bfloat16."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
from typing import Any

import cupy
import numpy as np

from ..._shapes import Shape
from .. import cuda
from .._backend import Array, Backend
from .._kernels import scalar
from .gpu import tuned
from .layout import COPY, dense, new
from .libraries import CUBLAS
from .sweeps import Map

_KINDS = {"float32": "R_32F", "float64": "R_64F", "float16": "R_16F", "bfloat16": "R_16BF"}
_KINDS |= {"complex64": "C_32F", "complex128": "C_64F"}
_TYPES = {np.dtype(name): getattr(CUBLAS, f"CUDA_{kind}") for name, kind in _KINDS.items()}
_DOUBLES = np.dtype(np.float64), np.dtype(np.complex128)
# Zero and one, as complex numbers, whose first half serves as a real one.
FACTORS = {
    double: [(kind * 2)(0), (kind * 2)(1)] for double, kind in ((False, ctypes.c_float), (True, ctypes.c_double))
}


_INTEGER_PRODUCT = Map("integer_product", "out", "a b", "Long depth, Long a_stride, Long b_stride", """
    Bits sum = out;
    for (Long at = 0; at < depth; ++at) sum += Bits(a_at[at * a_stride]) * Bits(b_at[at * b_stride]);
    out = sum;
""")  # fmt: skip


@functools.lru_cache(1024)
def _described(shape: Shape, strides: Shape, itemsize: int, batch: Shape) -> tuple[int, int, int] | None:
    """Whether the matrices lie transposed, and their two strides, if cuBLAS can read them where they are."""
    *outer, down, across = (0 if size == 1 else stride // itemsize for size, stride in zip(shape, strides))
    lead = [(size, step) for size, step in zip(batch, [0] * (len(batch) - len(outer)) + outer) if size > 1]
    between = lead[-1][1] if lead else 0
    if between < 0 or any(step != size * inner for (_, step), (size, inner) in itertools.pairwise(lead)):
        return None
    for flipped, lines, length, gap, step in ((0, *shape[-2:], down, across), (1, *shape[:-3:-1], across, down)):
        if (step == 1 or length == 1) and (length <= gap < 1 << 31 or lines == 1):
            return flipped, max(gap, length), between
    return None


def _readable(x: Array, batch: Shape) -> tuple[Any, ...]:
    if (found := _described(x.shape, x.strides, x.itemsize, batch)) is None:
        x = dense(x if math.prod(x.shape[:-2]) == 1 else cupy.broadcast_to(x, batch + x.shape[-2:]))
        found = _described(x.shape, x.strides, x.itemsize, batch)
    assert found is not None
    return x, *found


def multiply(out: Array, a: Array, b: Array, adds: bool = False) -> Array:
    """Put or add ``a @ b`` into rows of a dense ``out``, which may be float32 beside half precision."""
    *batch, rows, columns = out.shape
    (a, a_flipped, *a_strides), (b, b_flipped, *b_strides) = _readable(a, tuple(batch)), _readable(b, tuple(batch))
    double, kind = out.dtype in _DOUBLES, _TYPES[a.dtype]
    rounds = cuda.matmul.allow_tf32 and a.itemsize > 2
    compute = CUBLAS.COMPUTE_64F if double else CUBLAS.COMPUTE_32F_FAST_TF32 if rounds else CUBLAS.COMPUTE_32F
    between = _readable(out, tuple(batch))[3] or rows * columns
    # cuBLAS goes column by column, so it is asked for the transposed product.
    CUBLAS.cublasGemmStridedBatchedEx(
        CUBLAS.handle(), (CUBLAS.OP_N, CUBLAS.OP_T)[b_flipped], (CUBLAS.OP_N, CUBLAS.OP_T)[a_flipped],
        columns, rows, a.shape[-1], FACTORS[double][1], b.data.ptr, kind, *b_strides, a.data.ptr, kind, *a_strides,
        FACTORS[double][adds], out.data.ptr, _TYPES[out.dtype], columns, between, math.prod(batch), compute,
        CUBLAS.GEMM_DEFAULT,
    )  # fmt: skip
    return out


@tuned("matmul", "cuBLAS")
def _matmul(backend: Backend, a: Array, b: Array, bias: Array | None = None) -> Any:
    batch = () if a.ndim == b.ndim == 2 else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if max(*a.shape[-2:], b.shape[-1], math.prod(batch)) >> 31:
        return NotImplemented
    out = new((*batch, a.shape[-2], b.shape[-1]), a.dtype)
    adds = bias is not None or not (a.size and b.size) or a.dtype not in _TYPES
    if adds:
        COPY(out, scalar(backend, 0, backend._dtype_of[a.dtype]) if bias is None else bias)
    if a.size and b.size and a.dtype in _TYPES:
        multiply(out, a, b, adds)
    elif a.size and b.size:
        strides = a.strides[-1] // a.itemsize, b.strides[-2] // b.itemsize
        _INTEGER_PRODUCT(out, a[..., :1], b[..., :1, :], a.shape[-1], *strides)
    return out

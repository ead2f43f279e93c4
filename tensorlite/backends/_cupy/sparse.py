"""Products with a CSR matrix. Embedding bags, coalescing and the sparse 1-D convolution come down to them too."""

from __future__ import annotations

from typing import Any

from .._backend import Array, Backend
from .gpu import CUPY, FLOATS
from .layout import dense, new
from .sweeps import Rows
from .walks import Counter

_SPMM = Rows("spmm", "out", "x values bounds columns share", "Long stride", """
    double sum = 0;
    EACH(for (Long entry = bounds_at[0] + share; entry < bounds_at[1]; entry += count)
        sum += (has_values ? values_at[entry] : 1) * x_at[columns_at[entry] * stride])
    sum = total(sum);
    ONCE(out = sum)
""")  # fmt: skip
_SAMPLED = Rows("sampled_product", "out", "a b rows_of columns_of", "Long a_stride, Long b_stride", """
    double sum = 0;
    EACH(sum += a_at[rows_of * a_stride] * b_at[columns_of * b_stride])
    sum = total(sum);
    ONCE(out = sum)
""")  # fmt: skip


@CUPY.kernel("spmm")
def _spmm(backend: Backend, x: Array, values: Array | None, starts: Array, columns: Array) -> Any:
    if x.dtype not in FLOATS or not (x.size and len(columns) and len(starts) > 1):
        return NotImplemented
    out = new((len(starts) - 1, x.shape[1]), x.dtype)
    # Threads go along a wide row of the result. With a narrow one, they share out long rows of entries.
    shares = 32 if x.shape[1] < 16 and len(columns) >= 16 * len(out) else 1
    values, columns = (None if each is None else dense(each)[0] for each in (values, columns))
    bounds = dense(starts)[:-1, None, None]
    share = Counter((shares,), (1,))
    _SPMM((2,), out[..., None], x[0][:, None], values, bounds, columns, share, x.strides[0] // x.itemsize)
    return out


@CUPY.kernel("sampled_product")
def _sampled_product(backend: Backend, a: Array, b: Array, rows: Array, columns: Array) -> Any:
    if a.dtype not in FLOATS or not (a.size and len(rows)):
        return NotImplemented
    out, strides = new(rows.shape, a.dtype), (each.strides[0] // each.itemsize for each in (a, b))
    _SAMPLED((1,), out[:, None], a[0], b[0], rows[:, None], columns[:, None], *strides)
    return out

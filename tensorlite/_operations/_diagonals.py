"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator
from typing import Any

from .. import _dtypes, _shapes
from .._core.tensor import Tensor
from .._dispatch import check_kind
from .._dispatch.publishing import export, function, method
from .._dispatch.shortcuts import planned
from .._dtypes import DType, Number
from ._creation import arange
from ._joining import cat, stack
from ._padding import pad


@export(out=False)
@planned
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Return matrices of zeros in ``dim1`` and ``dim2``, with the last dimension of ``input`` on a diagonal."""
    dims = _shapes.wrap_dims("diag_embed", (dim1, dim2), input.ndim + 1)
    side, others = input.size(-1) + abs(operator.index(offset)), iter(input._shape)
    result = input.new_zeros([side if dim in dims else next(others) for dim in range(input.ndim + 1)])
    result.diagonal(offset, *dims).copy_(input)
    return result


@export()
@planned
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """Return the matrix that has a vector on a diagonal, or a copy of that diagonal of a matrix."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag: needs a vector or a matrix, got shape {input._shape}")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@export(out=False)
@planned
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """Return the matrix that has all the elements of ``input`` on a diagonal."""
    return diag_embed(input.reshape(-1), offset)


@export(out=False)
@planned
def trace(input: Tensor) -> Tensor:
    """Return the sum of the diagonal of a matrix."""
    if input.ndim != 2:
        raise RuntimeError(f"trace: needs a matrix, got shape {input._shape}")
    check_kind("trace", input._dtype, "uifc")
    return input.diagonal().sum()


@method()
def fill_diagonal_(input: Tensor, fill_value: Number, wrap: bool = False) -> Tensor:
    """Fill the main diagonal. With ``wrap``, it starts again below each square of a tall matrix, a row further on."""
    if input.ndim < 2 or (input.ndim > 2 and len(set(input._shape)) > 1):
        raise RuntimeError(f"fill_diagonal_: needs a matrix, or dimensions of equal size, got shape {input._shape}")
    if wrap and input.ndim == 2:
        rows, period = arange(len(input), device=input.device), input._shape[1] + 1
        return input.masked_fill_(rows[:, None] % period == arange(period - 1, device=input.device), fill_value)
    line = input
    while line.ndim > 1:
        line = line.diagonal()
    line.fill_(fill_value)
    return input


@function(out=False)
def block_diag(*tensors: Tensor) -> Tensor:
    """Return a matrix with ``tensors`` along its diagonal and zeros elsewhere. A vector is one row."""
    if not tensors:
        return arange(0.0).view(1, 0)
    if any(x.ndim > 2 for x in tensors):
        raise RuntimeError(f"block_diag: needs at most 2 dimensions, got shapes {[x._shape for x in tensors]}")
    blocks = [x.view((1, 1, *x._shape)[-2:]) for x in tensors]
    width, left, rows = sum(x._shape[1] for x in blocks), 0, []
    for x in blocks:
        rows.append(pad(x, (left, width - left - x._shape[1])))
        left += x._shape[1]
    return cat(rows)


def _beyond(op: str, shape: _shapes.Shape, diagonal: int, upper: bool, device: Any) -> Tensor:
    """Where the elements lie that the upper or lower triangle leaves out."""
    if len(shape) < 2:
        raise RuntimeError(f"{op}: needs at least 2 dimensions, got shape {shape}")
    rows, columns = (arange(size, device=device) for size in shape[-2:])
    edge = rows[:, None] + max(-shape[-2], min(operator.index(diagonal), shape[-1]))
    return columns < edge if upper else columns > edge


@export(inplace=True)
@planned
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero the elements above a diagonal."""
    return input.masked_fill(_beyond("tril", input._shape, diagonal, False, input.device), 0)


@export(inplace=True)
@planned
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero the elements below a diagonal."""
    return input.masked_fill(_beyond("triu", input._shape, diagonal, True, input.device), 0)


def _left_of_diagonal(rows: int, columns: int, diagonal: int) -> int:
    """How many elements of a matrix lie to the left of a diagonal: a triangle, less the parts that stick out."""

    def triangle(side: int) -> int:
        return max(side, 0) * (side + 1) // 2

    last, above = rows + diagonal - 1, diagonal - 1
    return triangle(last) - triangle(last - columns) - triangle(above) + triangle(above - columns)


def _triangle(op: str, row: int, col: int, offset: int, dtype: DType | None, device: Any) -> Tensor:
    row, col = _shapes.as_shape(op, (row, col))
    rows = arange(row, device=device)
    upper = op == "triu_indices"
    edge = (rows + offset + (not upper)).clamp(0, col)
    counts, stop = (col - edge, col) if upper else (edge, edge)
    left = _left_of_diagonal(row, col, offset + (not upper))
    owners = rows.repeat_interleave(counts, output_size=row * col - left if upper else left)
    columns = arange(len(owners), device=device) + (stop - counts.cumsum(0))[owners]
    return stack([owners, columns]).to(dtype or _dtypes.int64)


@function(out=False)
def tril_indices(row: int, col: int, offset: int = 0, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    """Return the rows and the columns of the elements that ``tril`` keeps."""
    return _triangle("tril_indices", row, col, offset, dtype, device)


@function(out=False)
def triu_indices(row: int, col: int, offset: int = 0, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    """Return the rows and the columns of the elements that ``triu`` keeps."""
    return _triangle("triu_indices", row, col, offset, dtype, device)

"""The methods that convert between layouts and read a sparse tensor's parts."""

from __future__ import annotations

from typing import Any

from .. import _device
from .._api import stack
from .._core.storage import View
from .._core.tensor import Tensor
from .._dispatch.publishing import attach, method
from .._dtypes import DType
from ._creation import to_scipy
from ._pattern import Pattern, take
from ._tensor import COO, CSC, CSR, SparseTensor, build, entries, values_at

attach("to_scipy", to_scipy)


def _sparse(op: str, x: Tensor, layout: _device.layout | None = None) -> SparseTensor:
    if not isinstance(x, SparseTensor) or layout not in (None, x.layout):
        raise RuntimeError(f"{op}: needs a tensor of {'a sparse layout' if layout is None else layout}, got {x.layout}")
    return x


@method()
def to_dense(input: Tensor, dtype: DType | None = None, *, masked_grad: bool | None = True) -> Tensor:
    """Return a dense copy of a sparse tensor, or a dense tensor itself."""
    if masked_grad is False and input.requires_grad and isinstance(input, SparseTensor):
        raise NotImplementedError("to_dense: masked_grad=False is not supported: a gradient has its tensor's pattern")
    dense = input._dense() if isinstance(input, SparseTensor) else input
    return dense if dtype is None else dense.to(dtype)


def _converted(op: str, x: Tensor, rank: int, layout: _device.layout) -> Tensor:
    compressed = layout is not COO
    if not 0 < rank <= x.ndim or (compressed and x.ndim != 2):
        needs = "a matrix" if compressed else f"from 1 to {x.ndim} sparse dimensions, not {rank}"
        raise RuntimeError(f"{op}: needs {needs}, for a tensor of shape {x._shape}")
    if not isinstance(x, SparseTensor):
        present = x.detach() != 0
        index = (present if rank == x.ndim else present.flatten(rank).any(-1)).nonzero(as_tuple=True)
        return build(Pattern(x._shape[:rank], index, True), take(x, *index), layout)
    if (x.sparse_dim(), x.layout) == (rank, layout):
        return x
    pattern, values = entries(x, rank)
    return build(pattern, values.clone(), layout)


@method("to_sparse_coo")
def to_sparse(
    input: Tensor, sparse_dim: int | None = None, *, layout: _device.layout | None = None, dense_dim: int | None = None
) -> Tensor:
    """Return the non-zero entries as a COO tensor, or in ``layout``. Dimensions after ``sparse_dim`` stay dense."""
    if layout not in (None, COO, CSR, CSC):
        raise RuntimeError(f"to_sparse: the layout must be sparse_coo, sparse_csr or sparse_csc, got {layout}")
    if layout in (CSR, CSC):
        return _to_matrix(input, dense_dim, layout)
    if sparse_dim is None:
        sparse_dim = (
            input.ndim - (dense_dim or 0) if dense_dim is not None or not input.is_sparse else input.sparse_dim()
        )
    return _converted("to_sparse", input, sparse_dim, COO)


def _to_matrix(input: Tensor, dense_dim: int | None, layout: _device.layout) -> Tensor:
    if dense_dim or input.ndim > 2:
        raise NotImplementedError(f"to_{layout.name}: makes only matrices. Use to_sparse() for batches and blocks.")
    return _converted(f"to_{layout.name}", input, 2, layout)


@method()
def to_sparse_csr(input: Tensor, dense_dim: int | None = None) -> Tensor:
    """Return a matrix as a CSR tensor."""
    return _to_matrix(input, dense_dim, CSR)


@method()
def to_sparse_csc(input: Tensor, dense_dim: int | None = None) -> Tensor:
    """Return a matrix as a CSC tensor."""
    return _to_matrix(input, dense_dim, CSC)


@method()
def to_row_sparse(input: Tensor) -> Tensor:
    """Return the rows that are not all zero, as a row-sparse tensor."""
    return _converted("to_row_sparse", input, 1, COO)


@method()
def coalesce(input: Tensor) -> Tensor:
    """Return a sparse tensor with its entries sorted, and repeated ones summed."""
    x = _sparse("coalesce", input)
    return x if is_coalesced(x) else build(*x._entries())


@method()
def _coalesced_(input: Tensor, coalesced: bool) -> Tensor:
    """Mark the entries as sorted and distinct. They are made so, where PyTorch takes the caller's word."""
    if coalesced:
        _sparse("_coalesced_", input, COO)._stored_values()
    return input


@method()
def is_coalesced(input: Tensor) -> bool:
    """Return whether the entries are known to be sorted and distinct."""
    return _sparse("is_coalesced", input)._pattern.ordered or not input.is_sparse


@method()
def sparse_mask(input: Tensor, mask: Tensor) -> Tensor:
    """Return this tensor's elements at the entries of ``mask``, in its layout."""
    pattern = _sparse("sparse_mask", mask)._pattern
    if input._shape != mask._shape:
        raise RuntimeError(f"sparse_mask: the mask's shape {mask._shape} must be the tensor's, {input._shape}")
    pattern = pattern if pattern.ordered else pattern.merge.pattern
    return build(pattern, values_at(input, pattern).clone(), mask.layout)


def _coalesced(op: str, input: Tensor, layout: _device.layout | None) -> SparseTensor:
    if not is_coalesced(x := _sparse(op, input, layout)):
        raise RuntimeError(f"{op}: cannot get them from an uncoalesced tensor. Call coalesce() first.")
    return x


@method()
def values(input: Tensor) -> Tensor:
    """Return the stored values, in the tensor's own memory."""
    x = _coalesced("values", input, None)
    result = x._linked(*x._cell)
    result._view = View(input, None, result._version, input._notes.epoch, "of a sparse tensor's values")
    return result


@method()
def indices(input: Tensor) -> Tensor:
    """Return a copy of the coordinates of a COO tensor, with a row for each sparse dimension."""
    return stack(_coalesced("indices", input, COO)._pattern.indices)


@method()
def crow_indices(input: Tensor) -> Tensor:
    """Return a copy of where each row of a CSR tensor starts, and where the last ends."""
    pattern = _sparse("crow_indices", input, CSR)._pattern
    return pattern.starts.to(pattern.index_dtype, copy=True)


@method()
def col_indices(input: Tensor) -> Tensor:
    """Return a copy of the column of each entry of a CSR tensor."""
    pattern = _sparse("col_indices", input, CSR)._pattern
    return pattern.indices[1].to(pattern.index_dtype, copy=True)


@method()
def ccol_indices(input: Tensor) -> Tensor:
    """Return a copy of where each column of a CSC tensor starts, and where the last ends."""
    pattern: Any = _sparse("ccol_indices", input, CSC)._pattern
    return pattern.transpose.starts.to(pattern.index_dtype, copy=True)


@method()
def row_indices(input: Tensor) -> Tensor:
    """Return a copy of the row of each entry of a CSC tensor."""
    pattern = _sparse("row_indices", input, CSC)._pattern
    return pattern.indices[0].to(pattern.index_dtype, copy=True)


@method()
def _values(input: Tensor) -> Tensor:
    """Like ``values``, for an uncoalesced tensor too, and with no history."""
    return _sparse("_values", input)._cell[1].detach()


@method()
def _indices(input: Tensor) -> Tensor:
    """Like ``indices``, for an uncoalesced tensor too."""
    return stack(_sparse("_indices", input, COO)._pattern.indices)


@method()
def _nnz(input: Tensor) -> int:
    """Return the number of stored entries."""
    return _sparse("_nnz", input)._pattern.count


@method()
def sparse_dim(input: Any) -> int:
    """Return how many leading dimensions are sparse."""
    return len(input._pattern.sizes) if isinstance(input, SparseTensor) else 0


@method()
def dense_dim(input: Tensor) -> int:
    """Return how many trailing dimensions are dense."""
    return input.ndim - sparse_dim(input)

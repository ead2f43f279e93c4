"""Sparse tensors that agree with dense ones: CSR, CSC, COO and row-sparse."""

from . import _methods, _structure
from ._creation import TYPES as _TYPES
from ._creation import _unpickle, check_sparse_tensor_invariants, from_scipy, rand, row_sparse_tensor
from ._products import addmm, mm, sampled_addmm
from ._reductions import log_softmax, softmax, sum
from ._routing import DenseFallbackWarning
from ._tensor import COOTensor, CSCTensor, CSRTensor, RowSparseTensor

__all__ = [
    "COOTensor", "CSCTensor", "CSRTensor", "DenseFallbackWarning", "RowSparseTensor", "addmm",
    "check_sparse_tensor_invariants", "from_scipy", "log_softmax", "mm", "rand", "row_sparse_tensor", "sampled_addmm",
    "softmax", "sum",
]  # fmt: skip

globals().update(_TYPES)

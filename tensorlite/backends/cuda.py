"""PyTorch's cuBLAS flags. As in PyTorch, they have no bearing on the CPU."""

from types import SimpleNamespace as _Flags

matmul = _Flags(allow_tf32=False)

"""Questions about a tensor's shape, dtype and memory."""

from __future__ import annotations

from typing import Any

from .. import _device, _dtypes, _shapes
from .._core.modes import INFERENCE_COUNTER
from .._core.tensor import Tensor
from .._dispatch.publishing import attribute, export, function, method, named, special
from ._conversion import format_order
from ._creation import tensor


@function(out=False)
def is_tensor(obj: object) -> bool:
    """Return whether ``obj`` is a tensor."""
    return isinstance(obj, Tensor)


@function(out=False)
def numel(input: Tensor) -> int:
    """Return the number of elements."""
    return input.numel()


@method()
def nelement(input: Tensor) -> int:
    """Return the number of elements."""
    return input.numel()


@method("ndimension")
def dim(input: Tensor) -> int:
    """Return the number of dimensions."""
    return len(input._shape)


@special
def __len__(input: Tensor) -> int:
    if not input._shape:
        raise TypeError("len() of a 0-d tensor")
    return input._shape[0]


@export(out=False)
def is_floating_point(input: Tensor) -> bool:
    """Return whether the dtype is a real floating-point one."""
    return input._dtype.is_floating_point


@export(out=False)
def is_complex(input: Tensor) -> bool:
    """Return whether the dtype is complex."""
    return input._dtype.is_complex


@export(out=False)
def is_inference(input: Tensor) -> bool:
    """Return whether the tensor was made in ``inference_mode``."""
    return input._counter is INFERENCE_COUNTER


@export(out=False)
def is_signed(input: Tensor) -> bool:
    """Return whether the dtype can hold negative values."""
    return input._dtype.is_signed


@export(out=False)
def is_nonzero(input: Tensor) -> bool:
    """Return whether the one element is not zero."""
    return bool(input)


@export(out=False)
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Return whether the shapes are equal."""
    return input._shape == other._shape


@method()
def dim_order(input: Tensor) -> tuple[int, ...]:
    """Return the dimensions as they lie in memory, outermost first."""
    return input._dense_order() or tuple(range(input.ndim))


@attribute
def itemsize(input: Tensor) -> int:
    """The bytes in one element."""
    return input._dtype.itemsize


@method()
def element_size(input: Tensor) -> int:
    """Return the bytes in one element."""
    return input._dtype.itemsize


@attribute
def nbytes(input: Tensor) -> int:
    """The bytes in all elements."""
    return input.numel() * input._dtype.itemsize


@attribute
def layout(input: Tensor) -> _device.layout:
    """How the elements are stored."""
    return _device.layout.strided


@attribute
def is_sparse(input: Tensor) -> bool:
    """Whether the layout is COO. As in PyTorch, a CSR tensor has ``is_sparse_csr`` instead."""
    return input.layout is _device.layout.sparse_coo


@attribute
def is_sparse_csr(input: Tensor) -> bool:
    """Whether the layout is CSR."""
    return input.layout is _device.layout.sparse_csr


def _never(name: str, what: str) -> None:
    def is_such(input: Tensor) -> bool:
        return False

    attribute(named(name, f"False, since there are no {what} tensors.", is_such))


_never("is_quantized", "quantized")
_never("is_nested", "nested")
_never("is_mkldnn", "MKL-DNN")


@function(out=False)
def _shape_as_tensor(input: Tensor) -> Tensor:
    """Return the shape as an int64 tensor on the CPU."""
    return tensor(input._shape, dtype=_dtypes.int64, device="cpu")


@attribute
def is_cpu(input: Tensor) -> bool:
    """Whether the memory is a NumPy array's."""
    return input.device is _device.CPU


@attribute
def is_cuda(input: Tensor) -> bool:
    """Whether the memory is on a GPU."""
    return input.device.type == "cuda"


@method()
def stride(input: Tensor, dim: int | None = None) -> Any:
    """Return the steps in memory, counted in elements: of every dimension, or of ``dim``."""
    if dim is None:
        return input._strides()
    input.size(dim)  # raises if there is no such dimension
    return input._strides()[dim]


@method()
def storage_offset(input: Tensor) -> int:
    """Return how many elements into its storage this tensor starts."""
    return input._geometry()[1]


@method()
def is_contiguous(
    input: Tensor, memory_format: _device.memory_format = _device.memory_format.contiguous_format
) -> bool:
    """Return whether the elements lie in the order of ``memory_format``, with no gaps."""
    if memory_format is _device.memory_format.contiguous_format:
        return input._is_row_major()
    try:
        order = format_order("is_contiguous", memory_format, input.ndim)
    except RuntimeError:
        return False
    return _shapes.is_dense(input._shape, input._strides(), order)


@method()
def data_ptr(input: Tensor) -> int:
    """Return the address of the first element. On the meta device, every storage starts at 0."""
    if not input._backend._strided:
        if not input._backend._has_values:
            return input._notes.offset
        raise RuntimeError(f"data_ptr: the backend {input._backend.name!r} does not tell where its arrays are")
    return input._backend._address(input._export())

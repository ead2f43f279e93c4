"""Views whose strides no slice or permutation gives: windows, diagonals and ``as_strided``."""

from __future__ import annotations

import math
import operator
from typing import Any

from .. import _dtypes, _shapes
from .._core import writes
from .._core.description import Description
from .._core.interception import is_transformed
from .._core.modes import LOCAL
from .._core.storage import NO_NOTES
from .._core.tensor import Tensor, wrap
from .._dispatch import ViewPrimitive, families
from .._dispatch.publishing import export, function, method
from .._dispatch.shortcuts import planned
from .._dispatch.views import Geometry
from .._dtypes import DType
from .._shapes import Ints, Shape
from ..backends._kernels.views import Moves, restride, strides_after
from ._creation import arange, empty
from ._joining import cat
from ._views import SLICE, along, reshaping_in_place


def _restride_samples(op: ViewPrimitive, batch: families.Batch, x: Tensor, *, shape: Shape, moves: Moves) -> Tensor:
    along_batch = (1,) + (0,) * x.ndim
    return op(batch.stacked(x), shape=(batch.size, *shape), moves=(along_batch, *[(0, *move) for move in moves]))


_restride = ViewPrimitive(
    restride,
    "as_strided",
    results=lambda x, shape, moves: Geometry(shape, strides_after(moves, x.strides)),
    batching=_restride_samples,
)


def _added_back(grad: Tensor, x_shape: Shape, moves: Moves) -> Tensor:
    """Add each element of ``grad`` to the place that the view took it from."""
    strides = strides_after(moves, _shapes.dense_strides(x_shape))
    whole, span, overlapping = grad.new_zeros(x_shape), 1, []
    for stride, size, dim in sorted(zip(strides, grad._shape, range(grad.ndim))):
        if stride < span and size > 1:
            overlapping.append(dim)
        else:
            span += stride * (size - 1)
    if not overlapping or 0 in grad._shape:
        writes.write("as_strided", _restride(whole, shape=grad._shape, moves=moves), grad)
        return whole
    places = grad.new_zeros((), dtype=_dtypes.int64)
    for size, stride in zip(grad._shape, strides):
        places = places.unsqueeze(-1) + arange(size, device=grad.device) * stride
    return writes.write("as_strided", whole.view(-1), grad.reshape(-1), (places.view(-1),), True).view(x_shape)


_restride.gradients(_added_back)


def _move(ndim: int, *dims: int, count: int = 1) -> Shape:
    return tuple(count * (dim in dims) for dim in range(ndim))


@method()
@planned
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Return every window of ``size`` along ``dimension``, ``step`` apart, as a view with one more dimension."""
    ndim, dim = input.ndim, _shapes.wrap_dim("unfold", dimension, input.ndim)
    size, step = _shapes.as_ints("unfold", "size and step", (size, step))
    length = input._shape[dim] if ndim else 1
    if not 0 <= size <= length or step < 1:
        raise RuntimeError(f"unfold: needs 0 <= size <= {length} and step > 0, got size {size} and step {step}")
    if not ndim:
        return input.view(1)[:size]
    shape = (*_shapes.with_size(input._shape, dim, (length - size) // step + 1), size)
    moves = [_move(ndim, at, count=min(step, length) if at == dim else 1) for at in range(ndim)]
    return _restride(input, shape=shape, moves=(*moves, _move(ndim, dim)))


@export(out=False)
@planned
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Return a diagonal of ``dim1`` and ``dim2`` as a view, in a new last dimension. ``offset`` counts upwards."""
    ndim, offset = input.ndim, operator.index(offset)
    rows, columns = _shapes.wrap_dims("diagonal", (dim1, dim2), ndim)
    if offset:
        dim = columns if offset > 0 else rows
        input = along(input, dim, slice(abs(offset), None) if abs(offset) < input._shape[dim] else slice(0, 0))
    others = [dim for dim in range(ndim) if dim not in (rows, columns)]
    shape = (*(input._shape[dim] for dim in others), min(input._shape[rows], input._shape[columns]))
    return _restride(input, shape=shape, moves=(*(_move(ndim, dim) for dim in others), _move(ndim, rows, columns)))


def whole_storage(input: Tensor) -> Tensor:
    """All the memory that ``input`` is part of, as a vector with no history."""
    input._settle()
    whole = input._alias()
    root = whole._ensure_storage().array
    if input._backend._strided:
        whole._point_at(root)
    else:
        is_described = isinstance(root, Description)  # on the meta device
        whole._describe_as(root if is_described else wrap(root, input._backend)._description)
        whole._notes = NO_NOTES
    flat = _in_memory_order(whole)
    if flat is None:
        raise RuntimeError("as_strided: the tensor shares a NumPy array that has gaps or is flipped; clone() it first")
    return flat[: flat.nbytes // input.element_size() * input.element_size() // flat.element_size()].view(input._dtype)


def _in_memory_order(x: Tensor) -> Tensor | None:
    ordered = x.permute(_shapes.memory_order(x._strides()))
    return ordered.view(x.numel()) if ordered.is_contiguous() else None


def _memory(input: Tensor, start: int, stop: int) -> Tensor:
    """Elements ``start`` to ``stop`` of the storage, as a view of ``input`` or of its base wherever that can be."""
    view = input._view
    for source in (input, view.base) if view and view.steps and not view.untracked else (input,):
        flat, first = _in_memory_order(source), source._geometry()[1]
        if flat is not None and source._dtype is input._dtype and first <= start and stop <= first + len(flat):
            return flat[start - first : stop - first]
    whole = whole_storage(input)
    if stop > len(whole):
        raise RuntimeError(f"as_strided: needs {stop} elements, which is out of bounds for storage of {len(whole)}")
    if (LOCAL.state.recording and input.requires_grad) or is_transformed():
        # The history and the tangents come from a copy, and the memory from the storage.
        tracked = whole.clone()
        as_strided(tracked, input._shape, *input._geometry()).copy_(input)
        whole = whole.detach()
        whole._node, whole._own_notes().tangents = tracked._node, tracked._notes.tangents
    return SLICE(whole, index=(slice(start, stop),))


def check_strides(op: str, size: Ints, stride: Ints) -> tuple[Shape, Shape, int]:
    """Return the shape, the strides, and how many elements of memory they span."""
    shape, strides = _shapes.as_shape(op, size), _shapes.as_ints(op, "strides", stride)
    if len(shape) != len(strides) or min(strides, default=0) < 0:
        raise RuntimeError(f"{op}: needs a stride of 0 or more for each size, got size {shape} and stride {strides}")
    return shape, strides, 1 + sum((n - 1) * step for n, step in zip(shape, strides)) if math.prod(shape) else 0


@export(out=False)
def as_strided(input: Tensor, size: Ints, stride: Ints, storage_offset: int | None = None) -> Tensor:
    """Return a view of the storage with the given geometry, counted in elements."""
    shape, strides, span = check_strides("as_strided", size, stride)
    start = input._geometry()[1] if storage_offset is None else operator.index(storage_offset)
    if start < 0:
        raise RuntimeError(f"as_strided: the storage offset must not be negative, got {start}")
    memory = _memory(input, start, start + span) if span else input[None][:0].view(0)
    return _restride(memory, shape=shape, moves=tuple((each,) for each in strides))


reshaping_in_place(as_strided)


@function(out=False)
def empty_strided(
    size: Ints, stride: Ints, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """Return uninitialised values with the given strides."""
    memory = empty(check_strides("empty_strided", size, stride)[2], dtype=dtype, device=device)
    return as_strided(memory, size, stride).detach().requires_grad_(requires_grad)


@method()
def new_empty_strided(
    input: Tensor,
    size: Ints,
    stride: Ints,
    *,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Like ``empty_strided``, with this tensor's dtype and device by default."""
    device = input.device if device is None else device
    return empty_strided(size, stride, dtype=dtype or input._dtype, device=device, requires_grad=requires_grad)


@method()
def resize_(input: Tensor, *sizes: Ints, size: Ints | None = None) -> Tensor:
    """Read the storage anew, row by row, as this shape. If it is too small, move to a larger copy of it."""
    shape = _shapes.as_shape("resize_", sizes if size is None else size)
    if shape == input._shape:
        return input
    if input.requires_grad:
        raise RuntimeError("resize_: cannot resize a tensor that requires grad")
    memory, count = whole_storage(input)[input._geometry()[1] :], math.prod(shape)
    if len(memory) < count:
        memory = cat([memory, memory.new_zeros(count - len(memory))])
    input.data = memory[:count].view(shape)
    return input


@method()
def resize_as_(input: Tensor, the_template: Tensor) -> Tensor:
    """Do ``resize_(the_template.shape)``."""
    return resize_(input, the_template._shape)

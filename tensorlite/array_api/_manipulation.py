"""The standard's functions that reshape, join and index."""

from __future__ import annotations

from collections.abc import Sequence

from .. import _api as tl
from .. import _dtypes, _shapes
from .._core.tensor import Tensor
from .._dispatch import check_kind
from .._operations._checks import fails
from .._shapes import Shape
from ._publish import Axes, public


@public
def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """Return views of one common shape."""
    return tl.broadcast_tensors(*arrays)


@public
def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the shape that ``shapes`` broadcast to."""
    try:
        return tuple(tl.broadcast_shapes(*shapes))
    except RuntimeError as error:
        raise ValueError(*error.args) from None


@public
def broadcast_to(x: Tensor, /, shape: Shape) -> Tensor:
    """Return a view of ``shape``."""
    return x.broadcast_to(_shapes.as_shape("broadcast_to", shape))


@public
def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    """Join along an existing axis, or flattened if it is None."""
    return tl.cat([tl.flatten(x) for x in arrays]) if axis is None else tl.cat(arrays, axis)


@public
def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    """Join along a new axis."""
    return tl.stack(arrays, axis)


@public
def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Return every slice along ``axis``."""
    return x.unbind(axis)


@public
def expand_dims(x: Tensor, /, axis: Axes = 0) -> Tensor:
    """Insert axes of size 1. ``axis`` says where they are in the result."""
    added = _shapes.as_ints("expand_dims", "axis", axis)
    for place in sorted(_shapes.wrap_dims("expand_dims", added, x.ndim + len(added))):
        x = x.unsqueeze(place)
    return x


@public
def squeeze(x: Tensor, /, axis: Axes) -> Tensor:
    """Drop axes, which must have size 1."""
    axes = _shapes.wrap_dims("squeeze", axis, x.ndim)
    if any(x.size(each) != 1 for each in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {x._shape} must have size 1")
    return x.squeeze(axes)


@public
def flip(x: Tensor, /, *, axis: Axes | None = None) -> Tensor:
    """Reverse along ``axis``, or along every axis."""
    return x.flip(range(x.ndim) if axis is None else axis)


@public
def moveaxis(x: Tensor, source: Axes, destination: Axes, /) -> Tensor:
    """Move axes to new places, and keep the others in order."""
    return x.moveaxis(source, destination)


@public
def permute_dims(x: Tensor, /, axes: tuple[int, ...]) -> Tensor:
    """Put the axes in the order ``axes``."""
    return x.permute(axes)


@public
def reshape(x: Tensor, /, shape: Shape, *, copy: bool | None = None) -> Tensor:
    """Return a view with a new shape if the strides allow one and ``copy`` does, and otherwise a copy."""
    result = (x._copy_in_order(None) if copy else x).reshape(shape)
    if copy is False and not _shapes.can_view(x._shape, x._strides(), result._shape):
        raise ValueError(f"reshape: copy=False, but strides {x._strides()} allow no view of shape {result._shape}")
    return result


@public
def repeat(x: Tensor, repeats: int | Tensor, /, *, axis: int | None = None) -> Tensor:
    """Repeat each slice along ``axis``, or each element of the flattened tensor."""
    return tl.repeat_interleave(x, as_index("repeat", repeats) if isinstance(repeats, Tensor) else repeats, axis)


@public
def roll(x: Tensor, /, shift: Axes, *, axis: Axes | None = None) -> Tensor:
    """Shift along ``axis``, or along the flattened tensor, wrapping round at the end."""
    if axis == ():
        return x.clone()
    return x.roll((shift,) * len(axis) if isinstance(axis, tuple) and not isinstance(shift, tuple) else shift, axis)


@public
def tile(x: Tensor, repetitions: tuple[int, ...], /) -> Tensor:
    """Repeat the whole tensor along each axis."""
    return tl.tile(x, repetitions)


def as_index(op: str, indices: Tensor) -> Tensor:
    """Integers as int64, since PyTorch's indexing reads uint8 as a mask."""
    check_kind(op, indices._dtype, "ui")
    result = indices.to(_dtypes.int64)
    if indices._dtype is _dtypes.uint64 and fails(result >= 0):
        raise IndexError(f"{op}: {indices.max().item()} is past the limit of int64")
    return result


@public
def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """Return the slices along ``axis`` that ``indices`` lists."""
    if axis is None and x.ndim != 1:
        raise ValueError(f"take: needs an axis for shape {x._shape}")
    return x[(slice(None),) * _shapes.wrap_dim("take", axis or 0, x.ndim) + (as_index("take", indices),)]


@public
def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """Pick along ``axis``: for ``axis=1``, ``result[i, j] = x[i, indices[i, j]]``. The other axes broadcast."""
    if indices.ndim != x.ndim:
        raise ValueError(f"take_along_axis: indices {indices._shape} need as many axes as the input {x._shape}")
    index = [tl.arange(size, device=x.device).view(size, *[1] * (x.ndim - at)) for at, size in enumerate(x._shape, 1)]
    index[_shapes.wrap_dim("take_along_axis", axis, x.ndim)] = as_index("take_along_axis", indices)
    return x[tuple(index)]

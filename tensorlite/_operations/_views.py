"""Ops whose result shares its input's memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from .. import _api, _shapes
from .._core import writes
from .._core.description import Description
from .._core.modes import LOCAL
from .._core.tensor import Tensor
from .._device import CPU
from .._dispatch import ViewPrimitive, check_kind, families
from .._dispatch.listening import listeners
from .._dispatch.publishing import attribute, export, function, method, named
from .._dispatch.shortcuts import planned
from .._dispatch.views import Geometry
from .._dtypes import DType
from .._shapes import Ints, Shape, Size
from ..backends import _host
from ..backends._backend import Array, Backend
from ..backends._kernels.views import reinterpret, sliced

_MOST_JOINED = 1 << 16  # elements


def _reshaped_geometry(x: Description, shape: Shape) -> Geometry:
    if not _shapes.can_view(x.shape, x.strides, shape):
        raise RuntimeError(
            f"view: shape {shape} is not compatible with the input's size {x.shape} and stride {x.strides}. "
            "Use reshape() instead."
        )
    return Geometry(shape, _shapes.viewed_strides(x.shape, x.strides, shape))


_reshape = ViewPrimitive(
    lambda backend, x, *, shape: backend.xp.reshape(x, shape),
    "view",
    results=_reshaped_geometry,
    batching=families.with_shape,
    on_strided=lambda shape: operator.methodcaller("reshape", shape),
)
_reshape.gradients(lambda grad, x_shape: grad.reshape(x_shape))


_permute = ViewPrimitive(
    lambda backend, x, *, dims: backend.xp.permute_dims(x, dims),
    "permute",
    on_strided=lambda dims: operator.methodcaller("transpose", dims),
    results=lambda x, dims: Geometry(tuple([x.shape[dim] for dim in dims]), tuple([x.strides[dim] for dim in dims])),
    batching=lambda op, batch, x, dims: op(batch.stacked(x), dims=(0, *[dim + 1 for dim in dims])),
)
_permute.gradients(lambda grad, dims: _permute(grad, dims=_shapes.inverse(dims)))


def _expanded(backend: Backend, x: Array, *, shape: Shape) -> Array:
    expanded = backend.xp.broadcast_to(x, shape)
    if backend.device is CPU and x.flags.writeable:  # NumPy forbids all writes; we refuse only those that collide
        expanded.flags.writeable = True
    return expanded


def _quick_expansion(x: Description, shape: Shape) -> Callable[[Array], Array] | None:
    if x.backend.device is not CPU or not x.is_row_major or 0 in shape:
        return None
    return _host.restrider(shape, _expanded_geometry(x, shape).strides, x.dtype)


def _expanded_geometry(x: Description, shape: Shape) -> Geometry:
    strides = [
        stride if old == new else 0 for old, new, stride in zip(x.shape, shape[len(shape) - x.ndim :], x.strides)
    ]
    for dim in reversed(range(len(shape) - x.ndim)):  # a new dimension of size 1 continues the one after it
        strides.insert(0, 0 if shape[dim] != 1 else shape[dim + 1] * strides[0] if strides else 1)
    return Geometry(shape, tuple(strides))


_expand = ViewPrimitive(
    _expanded,
    "expand",
    results=_expanded_geometry,
    on_strided=_quick_expansion,
    batching=lambda op, batch, x, shape: op(batch.aligned(x, len(shape)), shape=(batch.size, *shape)),
)
_expand.gradients(lambda grad: grad)


def _part_geometry(x: Description) -> Geometry:
    return Geometry(x.shape, tuple([2 * stride for stride in x.strides]), x.dtype.to_real())


_real = ViewPrimitive(lambda backend, x: backend.xp.real(x), "real", results=_part_geometry, batching=families.leading)
_real.gradients(lambda grad: grad)

_imag = ViewPrimitive(
    lambda backend, x: backend.xp.imag(x),
    "imag",
    results=_part_geometry,
    batching=families.leading,
    skips=lambda x: x.dtype.itemsize // 2,
)
_imag.gradients(lambda grad: grad * 1j)


def _sliced_geometry(x: Description, index: tuple[Any, ...]) -> Geometry:
    shape, strides, dim = [], [], 0
    for item in index:
        if item is None:
            shape.append(1)
            strides.append(x.shape[dim] * x.strides[dim] if dim < x.ndim else 1)
            continue
        if type(item) is slice:
            picked = range(x.shape[dim])[item]
            shape.append(len(picked))
            strides.append(x.strides[dim] * picked.step)
        dim += 1
    return Geometry((*shape, *x.shape[dim:]), (*strides, *x.strides[dim:]))


def _picked(shape: Shape, index: tuple[Any, ...]) -> list[Any]:
    """The position, or the range of them, that an index takes along each dimension that it names."""
    return [range(size)[item] for size, item in zip(shape, [item for item in index if item is not None])]


def _bytes_skipped(x: Description, *, index: tuple[Any, ...]) -> int:
    starts = [each if type(each) is int else each.start for each in _picked(x.shape, index)]
    return sum(map(operator.mul, starts, x.strides)) * x.dtype.itemsize


def _slice_key(options: dict[str, Any]) -> tuple[Any, ...]:
    """Where a view starts does not change its description, so a loop over rows or windows needs only one plan."""
    key: list[Any] = []
    for item in options["index"]:
        if type(item) is not slice:
            key.append(item is None)
        elif item.start is None or item.stop is None:
            key.append((item.start, item.stop, item.step))
        else:
            key.append((item.stop - item.start, item.step))
    return tuple(key)


# Its index holds None, and ints and slices that are in range. The bounds of a slice are not negative.
SLICE = ViewPrimitive(
    sliced,
    "slice",
    results=_sliced_geometry,
    batching=lambda op, batch, x, index: op(batch.stacked(x), index=(slice(None), *index)),
    skips=_bytes_skipped,
    key=_slice_key,
)


def _joined_with_zeros(grad: Tensor, x_shape: Shape, index: tuple[Any, ...]) -> Tensor | None:
    """A write ends a compiled program. So a small block is padded with none, if it has no gaps."""
    spans = [range(each, each + 1) if type(each) is int else each for each in _picked(x_shape, index)]
    if math.prod(x_shape) > _MOST_JOINED or any(span.step != 1 or not span for span in spans):
        return None
    grad = grad.reshape((*map(len, spans), *x_shape[len(spans) :]))
    for dim, span in enumerate(spans):
        if len(span) < x_shape[dim]:
            before, after = (_shapes.with_size(grad._shape, dim, n) for n in (span.start, x_shape[dim] - span.stop))
            parts = [grad.new_zeros(before), grad, grad.new_zeros(after)]
            grad = _api.cat([part for part in parts if part._shape[dim]], dim)
    return grad


def _padded_with_zeros(grad: Tensor, x_shape: Shape, index: tuple[Any, ...]) -> Tensor:
    if LOCAL.state.defers and (joined := _joined_with_zeros(grad, x_shape, index)) is not None:
        return joined
    whole = grad.new_zeros(x_shape)
    writes.write("slice", SLICE(whole, index=index), grad)
    return whole


SLICE.gradients(_padded_with_zeros)


def _new_shape(op: str, input: Tensor, sizes: Any) -> Shape:
    shape, count = _shapes.as_ints(op, "shape", sizes), math.prod(input._shape)
    if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0 and count % known == 0:
        shape = _shapes.with_size(shape, shape.index(-1), count // known)
    if math.prod(shape) != count or min(shape, default=0) < 0:
        raise RuntimeError(f"{op}: shape {list(shape)} is invalid for input of size {count}")
    return shape if len(shape) <= _shapes.MAX_DIMS and count else _shapes.as_shape(op, shape)


def _reinterpreted_geometry(x: Description, dtype: DType) -> Geometry:
    old, new = x.dtype.itemsize, dtype.itemsize
    if old == new:
        return Geometry(x.shape, x.strides, dtype)
    strides = [stride * old // new for stride in x.strides[:-1]]
    return Geometry((*x.shape[:-1], x.shape[-1] * old // new), (*strides, 1), dtype)


_reinterpret = ViewPrimitive(reinterpret, "view_dtype", results=_reinterpreted_geometry, batching=families.leading)


def reinterpreted(op: str, input: Tensor, dtype: Any, view: ViewPrimitive = _reinterpret) -> Tensor:
    """The same bytes as ``dtype``. Unless ``view`` has a gradient, autograd does not follow."""
    input._backend._native_dtype(dtype)
    if dtype.itemsize != input._dtype.itemsize:
        (*strides, last), offset = input._strides() or (0,), input._geometry()[1]
        if not input._shape or (last != 1 and input._shape[-1] > 1):
            raise RuntimeError(f"{op}: to read {input._dtype} as {dtype}, the last dimension must have stride 1")
        counts = (offset, input._shape[-1], *(stride for stride, size in zip(strides, input._shape) if size > 1))
        if any(count * input._dtype.itemsize % dtype.itemsize for count in counts):
            raise RuntimeError(
                f"{op}: to read {input._dtype} as {dtype}, the last size, the other strides and the storage offset "
                f"must be multiples of {dtype.itemsize // input._dtype.itemsize}"
            )
    return view(input if view.recorder else input.detach(), dtype=dtype)


@method()
@planned
def view(input: Tensor, *shape: Ints | DType, size: Ints | None = None, dtype: DType | None = None) -> Tensor:
    """Return the same memory with a new shape, in which one size may be -1, or read as another dtype."""
    if dtype is not None or (shape and type(shape[0]) is DType):
        return reinterpreted("view", input, dtype or shape[0])
    return _reshape(input, shape=_new_shape("view", input, shape if size is None else size))


@export(out=False)
@planned
def reshape(input: Tensor, *sizes: Ints, shape: Ints | None = None) -> Tensor:
    """Return a view with a new shape if the strides allow one, and otherwise a copy."""
    new_shape = _new_shape("reshape", input, sizes if shape is None else shape)
    can_view = input._is_row_major() or _shapes.can_view(input._shape, input._strides(), new_shape)
    return _reshape(input if can_view else input._copy_in_order(None), shape=new_shape)


@method()
@planned
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """Return ``view(other.shape)``."""
    return view(input, other._shape)


@method()
@planned
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """Return ``reshape(other.shape)``."""
    return reshape(input, other._shape)


@export(out=False)
@planned
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from ``start_dim`` to ``end_dim`` into one."""
    shape = input._shape
    start, end = (_shapes.wrap_dim("flatten", dim, len(shape)) for dim in (start_dim, end_dim))
    if start > end:
        raise RuntimeError(f"flatten: start_dim {start_dim} cannot come after end_dim {end_dim}")
    if start == end and shape:
        return input
    return reshape(input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


@export(out=False)
@planned
def ravel(input: Tensor) -> Tensor:
    """Return all elements as a contiguous vector: a view, if that can be."""
    return view(input.contiguous(), input.numel())


@export(out=False)
@planned
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split ``dim`` into dimensions of ``sizes``, one of which may be -1."""
    dim, parts = _shapes.wrap_dim("unflatten", dim, input.ndim), _shapes.as_ints("unflatten", "sizes", sizes)
    size = input.size(dim)
    if parts.count(-1) == 1 and (known := -math.prod(parts)) > 0:
        parts = _shapes.with_size(parts, parts.index(-1), size // known)
    if not parts or math.prod(parts) != size:
        raise RuntimeError(f"unflatten: sizes {list(sizes)} must multiply to {size}, the size of dimension {dim}")
    return view(input, _shapes.with_size(input._shape, dim, *parts))


@export(out=False)
@planned
def squeeze(input: Tensor, *dims: Ints, dim: Ints | None = None) -> Tensor:
    """Drop the dimensions of size 1: all of them, or those among ``dim``."""
    given = dims if dim is None else (dim,)
    chosen = _shapes.wrap_dims("squeeze", given, input.ndim) if given else range(input.ndim)
    return _reshape(input, shape=tuple(size for at, size in enumerate(input._shape) if size != 1 or at not in chosen))


@export(out=False)
@planned
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1 at ``dim``."""
    shape = input._shape
    dim = _shapes.wrap_dim("unsqueeze", dim, len(shape) + 1)
    return _reshape(input, shape=_shapes.as_shape("unsqueeze", (*shape[:dim], 1, *shape[dim:])))


@export(out=False)
@planned
def permute(input: Tensor, *order: Ints, dims: Ints | None = None) -> Tensor:
    """Put the dimensions in the order ``dims``."""
    given = _shapes.as_ints("permute", "dims", order if dims is None else dims)
    if len(given) != input.ndim:
        raise RuntimeError(f"permute: needs an order of {input.ndim} dimensions, got {given}")
    return _permute(input, dims=_shapes.wrap_dims("permute", given, input.ndim))


@export("swapdims", "swapaxes", out=False)
@planned
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two dimensions."""
    ndim = len(input._shape)
    a, b = _shapes.wrap_dim("transpose", dim0, ndim), _shapes.wrap_dim("transpose", dim1, ndim)
    return _permute(input, dims=tuple([b if dim == a else a if dim == b else dim for dim in range(ndim)]))


@export(out=False)
@planned
def t(input: Tensor) -> Tensor:
    """Transpose a matrix."""
    if input.ndim > 2:
        raise RuntimeError(f"t: needs at most 2 dimensions, got shape {input._shape}. Use transpose().")
    return T(input)


@attribute
def T(input: Tensor) -> Tensor:
    """The dimensions in reverse order."""
    return _permute(input, dims=tuple(reversed(range(input.ndim))))


@attribute
def mT(input: Tensor) -> Tensor:
    """The last two dimensions swapped."""
    if input.ndim == 1:
        raise RuntimeError(f"mT: needs a matrix or a batch of them, got shape {input._shape}")
    return transpose(input, -1, -2 if input._shape else 0)


@export("moveaxis", out=False)
@planned
def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """Move dimensions to new places, and keep the others in order."""
    moved, places = (_shapes.wrap_dims("movedim", dims, input.ndim) for dims in (source, destination))
    if len(moved) != len(places):
        raise RuntimeError(f"movedim: source {source} and destination {destination} must be equally long")
    placed, others = dict(zip(places, moved)), (dim for dim in range(input.ndim) if dim not in moved)
    return _permute(input, dims=tuple(placed[at] if at in placed else next(others) for at in range(input.ndim)))


@method()
@planned
def expand(input: Tensor, *sizes: Ints, size: Ints | None = None) -> Tensor:
    """Repeat dimensions of size 1, and add leading ones, without copying. A size of -1 keeps a dimension."""
    wanted = _shapes.as_ints("expand", "size", sizes if size is None else size)
    lead = len(wanted) - len(input._shape)
    if lead < 0 or any(new not in (-1, old) and old != 1 for new, old in zip(wanted[lead:], input._shape)):
        raise RuntimeError(f"expand: shape {input._shape} cannot expand to {wanted}: sizes other than 1 must match")
    kept = (old if new == -1 else new for new, old in zip(wanted[lead:], input._shape))
    return _expand(input, shape=_shapes.as_shape("expand", (*wanted[:lead], *kept)))


@method()
@planned
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """Return ``expand(other.shape)``."""
    return expand(input, other._shape)


@export(out=False)
@planned
def broadcast_to(input: Tensor, size: Ints) -> Tensor:
    """Return ``input.expand(size)``."""
    return expand(input, size)


@function(out=False)
def broadcast_shapes(*shapes: Ints) -> Size:
    """Return the shape that ``shapes`` broadcast to."""
    return Size(_shapes.broadcast("broadcast_shapes", *(_shapes.as_shape("broadcast_shapes", s) for s in shapes)))


@function(out=False)
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Expand all ``tensors`` to their common shape."""
    shape = _shapes.broadcast("broadcast_tensors", *(x._shape for x in tensors))
    return tuple(expand(x, shape) for x in tensors)


def along(input: Tensor, dim: int, item: int | slice) -> Tensor:
    """Index one dimension with an in-range int or slice."""
    return SLICE(input, index=(slice(None),) * dim + (item,))


@export(out=False)
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """Return the slice at ``index`` along ``dim``, without that dimension."""
    size, dim = input.size(dim), _shapes.wrap_dim("select", dim, input.ndim)
    if not -size <= operator.index(index) < size:
        raise IndexError(f"select: index {index} is out of bounds for dimension {dim} with size {size}")
    return along(input, dim, operator.index(index))


@export(out=False)
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """Return ``length`` slices along ``dim``, from ``start``."""
    if not input._shape:
        raise RuntimeError("narrow: cannot be applied to a 0-d tensor")
    dim, (start, length) = (
        _shapes.wrap_dim("narrow", dim, input.ndim),
        _shapes.as_ints("narrow", "bounds", (start, length)),
    )
    size = input._shape[dim]
    if not -size <= start <= size:
        raise IndexError(f"narrow: start must be in [{-size}, {size}], got {start}")
    start += size * (start < 0)
    if not 0 <= length <= size - start:
        raise RuntimeError(f"narrow: start {start} plus length {length} must be within the dimension's size, {size}")
    return along(input, dim, slice(start, start + length) if length else slice(0, 0))


@attribute
@function(out=False)
def real(input: Tensor) -> Tensor:
    """The real part, as a view."""
    return _real(input) if input._dtype.is_complex else input


@attribute
@function(out=False)
def imag(input: Tensor) -> Tensor:
    """The imaginary part, as a view."""
    check_kind("imag", input._dtype, "c")
    return _imag(input)


_pairs = ViewPrimitive(reinterpret, "view_as_real", results=_reinterpreted_geometry, batching=families.leading)
_pairs.gradients(lambda grad: reinterpreted("view", grad._copy_in_order(None), _other_width(grad), _pairs))


def _other_width(x: Tensor) -> DType:
    return x._dtype.to_real() if x._dtype.is_complex else x._dtype.to_complex()


@function(out=False)
def view_as_real(input: Tensor) -> Tensor:
    """Return a real view of a complex tensor, with a last dimension that holds the two parts."""
    if not input._dtype.is_complex:
        raise RuntimeError(f"view_as_real: needs a complex tensor, got {input._dtype}")
    return _pairs(unsqueeze(input, -1), dtype=_other_width(input))


@function(out=False)
def view_as_complex(input: Tensor) -> Tensor:
    """Return a complex view of a real tensor whose last dimension holds the two parts."""
    if input._shape[-1:] != (2,) or input._dtype.to_complex().to_real() is not input._dtype:
        raise RuntimeError(f"view_as_complex: needs float32 or float64 of shape (..., 2), got {input._describe()}")
    return squeeze(reinterpreted("view_as_complex", input, _other_width(input), _pairs), -1)


@export(out=False)
def detach(input: Tensor) -> Tensor:
    """Return the same memory with no history. Autograd still sees writes to it."""
    alias = input._alias()
    for listener in listeners() if LOCAL.state.modes else ():
        listener.add(None, (input,), {}, alias)
    return alias


def reshaping_in_place(definition: Callable[..., Tensor], *aliases: str) -> None:
    name = definition.__name__ + "_"

    def become(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        recording = LOCAL.state.recording and input.requires_grad
        if recording and input.is_leaf:
            raise RuntimeError(f"{name}: a leaf tensor that requires grad is being used in an in-place operation")
        if not recording and not input.is_leaf:
            raise RuntimeError(f"{name}: the shape of a tensor with a history cannot be changed under no_grad")
        result = definition(input, *args, **kwargs)
        input._replace_with(result)
        input._own_notes().epoch += 1
        input._view, input._notes.tangents = input._view and result._view, result._notes.tangents
        if recording:
            input._set_node(result._node)
        writes.count_write(input)
        return input

    method(*aliases)(named(name, f"The in-place form of :meth:`{definition.__name__}`.", become))


for _definition in (squeeze, unsqueeze, t):
    reshaping_in_place(_definition)
reshaping_in_place(transpose, "swapdims_", "swapaxes_")

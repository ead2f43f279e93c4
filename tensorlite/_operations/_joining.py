"""Joining, splitting and rearranging."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from .. import _dtypes, _shapes
from .._core.description import Description
from .._core.graph import Bundle, Edges, Joint
from .._core.interception import needs_plain_ops
from .._core.modes import LOCAL
from .._core.tensor import Tensor
from .._dispatch import DEPENDS_ON_VALUES, Primitive, Result, families, templates
from .._dispatch.publishing import export, function, internal, method
from .._dispatch.shortcuts import planned
from .._shapes import Ints, Shape
from ..backends import _kernels
from ..backends._backend import Array, Backend
from ..backends._kernels.indexing import owners
from ._checks import fails
from ._creation import arange
from ._views import along


def _joined(operands: tuple[Description, ...], dim: int) -> Result:
    """As in PyTorch, the result is channels-last if all the parts are."""
    shape = _shapes.with_size(operands[0].shape, dim, sum([x.shape[dim] for x in operands]))
    order = _shapes.channels_last_order(len(shape)) if len(shape) in (4, 5) else None
    return Result(shape, order=order if all(_is_laid_out_in(x, order) for x in operands) else None)


def _is_laid_out_in(x: Description, order: _shapes.Order | None) -> bool:
    """Sizes of 1 can make a tensor both row-major and channels-last. The strides then tell which was meant."""
    return x.dense_order == order or (order is not None and x.numel > 1 and _shapes.memory_order(x.strides) == order)


@Primitive.define(
    results=_joined, batching=families.with_dims("dim"), tangent=families.linear, promotes=True, widens=""
)
def _cat(backend: Backend, *arrays: Array, dim: int) -> Array:
    return _kernels.concat(backend, arrays, dim)


@Primitive.define(
    "narrow_copy", results=lambda x, dim, start, stop: _shapes.with_size(x.shape, dim, stop - start), widens=""
)
def _copy_of_part(backend: Backend, x: Array, *, dim: int, start: int, stop: int) -> Array:
    return _kernels.clone(backend, x[(slice(None),) * dim + (slice(start, stop),)])


@_cat.gradient
def _cat_grad(grad: Tensor, shapes: list[Shape], dim: int) -> Sequence[Tensor]:
    sizes = [shape[dim] for shape in shapes]
    is_private = grad._storage is not None and grad._storage.is_private
    if not is_private or needs_plain_ops():
        return grad.split(sizes, dim)
    # A view would make the gradient leave its private layout, which the next kernel wants back.
    return [_copy_of_part(grad, dim=dim, start=stop - size, stop=stop) for size, stop in zip(sizes, accumulate(sizes))]


def as_sequence(tensors: tuple[Any, ...]) -> Sequence[Tensor]:
    """Read ``*tensors``, which may hold one list of them."""
    return tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors


def check_sequence(op: str, tensors: Any) -> None:
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"{op}: needs a list or tuple of tensors, got {type(tensors).__name__}")
    for x in tensors:
        if not isinstance(x, Tensor):
            position = [each is x for each in tensors].index(True)
            raise TypeError(f"{op}: needs tensors, but element {position} is {type(x).__name__}")
    if not tensors:
        raise (ValueError if op == "cat" else RuntimeError)(f"{op}: needs a non-empty list of tensors")


@function("concat", "concatenate")
@planned
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along an existing dimension."""
    check_sequence("cat", tensors)
    shapes = tuple([x._shape for x in tensors])
    shape, dim = _check_parts(shapes, dim)
    if (0,) in shapes:  # as in PyTorch, a tensor of that shape goes with any other
        tensors = [x.view(_shapes.with_size(shape, dim, 0)) if x._shape == (0,) else x for x in tensors]
    return _cat(*tensors, dim=dim)


def _check_parts(shapes: tuple[Shape, ...], dim: int) -> tuple[Shape, int]:
    """Return the shape that the others must match, and the dimension counted from the front."""
    if not all(shapes):
        raise RuntimeError("cat: a zero-dimensional tensor cannot be concatenated. Use stack().")
    shape = next((each for each in shapes if each != (0,)), None)
    if shape is None:
        return (0,), 0
    dim = _shapes.wrap_dim("cat", dim, len(shape))
    for position, other in enumerate(shapes):
        if other != (0,) and (
            len(other) != len(shape) or _shapes.with_size(other, dim) != _shapes.with_size(shape, dim)
        ):
            raise RuntimeError(
                f"cat: sizes must match except in dimension {dim}, but got {shape} and, at {position}, {other}"
            )
    return shape, dim


@function()
@planned
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    check_sequence("stack", tensors)
    shape = tensors[0]._shape
    for position, x in enumerate(tensors):
        if x._shape != shape:
            raise RuntimeError(f"stack: needs tensors of equal size, but got {shape} and, at {position}, {x._shape}")
    dim = _shapes.wrap_dim("stack", dim, len(shape) + 1)
    return _cat(*(x.unsqueeze(dim) for x in tensors), dim=dim)


class _Split(Joint):
    """The one node of all the parts of a tensor. With a node each, every part would fill a whole gradient."""

    __slots__ = ("dim", "keeps_dim")
    dim: int
    keeps_dim: bool

    @property
    def recipe(self) -> Any:
        return (_Split, self.dim, self.keeps_dim, *self.outputs) if len(self.outputs) <= templates.MOST_NAMED else None

    def backward(self, grad: Bundle, edges: Edges) -> Sequence[Any]:
        like = next(iter(grad.values()))
        parts = [grad[at] if at in grad else like.new_zeros(part.shape) for at, part in enumerate(self.outputs) if part]
        return ((cat if self.keeps_dim else stack)(parts, self.dim),)

    def name(self) -> str:
        return "SplitBackward0" if self.keeps_dim else "UnbindBackward0"


def _parts(input: Tensor, dim: int, items: Sequence[int | slice]) -> tuple[Tensor, ...]:
    parts = tuple([along(input, dim, item) for item in items])
    if parts and LOCAL.state.recording and input.requires_grad and not input._is_sparse:
        node = _Split((input._node,), parts, parts[0]._backend)
        node.dim, node.keeps_dim = dim, isinstance(items[0], slice)
        for at, part in enumerate(parts):
            part._node = node.output(at)
    return parts


@export("unsafe_split", out=False)
@planned
def split(tensor: Tensor, split_size_or_sections: Ints, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut ``dim`` into views: of one size, with a shorter last one, or of the listed sizes."""
    if not tensor._shape:
        raise RuntimeError("split: needs at least one dimension, got a 0-d tensor")
    dim = _shapes.wrap_dim("split", dim, tensor.ndim)
    total, sizes = tensor._shape[dim], _shapes.as_ints("split", "sizes", split_size_or_sections)
    if min(sizes, default=0) < 0:
        raise RuntimeError(f"split: sizes must not be negative, got {split_size_or_sections}")
    if not isinstance(split_size_or_sections, list | tuple) and sizes[0]:
        sizes = tuple(min(sizes[0], total - start) for start in range(0, total or 1, sizes[0]))
    if sum(sizes) != total:
        raise RuntimeError(f"split: sizes {split_size_or_sections} must add up to {total}, the size of dimension {dim}")
    items = [slice(stop - size, stop) if size else slice(0, 0) for size, stop in zip(sizes, accumulate(sizes))]
    return _parts(tensor, dim, items)


@export("unsafe_split_with_sizes", out=False)
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Cut ``dim`` into views of the listed sizes."""
    return split(input, list(split_sizes), dim)


@export("unsafe_chunk", out=False)
@planned
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut ``dim`` into at most ``chunks`` views of one size, with a shorter last one."""
    if operator.index(chunks) <= 0 or not input._shape:
        raise RuntimeError(f"chunk: needs chunks > 0 and at least one dimension, got {chunks} and shape {input._shape}")
    return split(input, -(-input.size(dim) // chunks) or [0] * chunks, dim)


@export(out=False)
@planned
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Return every slice along ``dim``, as views."""
    return _parts(input, _shapes.wrap_dim("unbind", dim, input.ndim), range(input.size(dim)))


@internal
def __iter__(input: Tensor) -> Iterator[Tensor]:
    if not input._shape:
        raise TypeError("iteration over a 0-d tensor")
    return iter(Tensor.unbind(input, 0))


@method()
@planned
def repeat(input: Tensor, *repeats: Ints) -> Tensor:
    """Return a copy tiled ``repeats`` times along each dimension."""
    counts = _shapes.as_shape("repeat", repeats)
    if len(counts) < input.ndim:
        raise RuntimeError(f"repeat: needs a count for each of {input.ndim} dimensions, got {counts}")
    pairs = list(zip(counts, (1,) * (len(counts) - input.ndim) + input._shape))
    tiled = input.view([n for _, size in pairs for n in (1, size)]).expand([n for pair in pairs for n in pair])
    return tiled._copy_in_order(None).view([count * size for count, size in pairs])


@export(out=False)
@planned
def tile(input: Tensor, *counts: Ints, dims: Ints | None = None) -> Tensor:
    """Like ``repeat``, where leading dimensions that have no count are kept once."""
    given = _shapes.as_ints("tile", "dims", counts if dims is None else dims)
    return repeat(input, (1,) * (input.ndim - len(given)) + given)


_owners = Primitive(owners, "repeat_interleave", results=DEPENDS_ON_VALUES, kinds="i")


@export(out=False)
@planned
def repeat_interleave(
    input: Tensor, repeats: int | Tensor | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Repeat each slice along ``dim`` in place. With counts alone, repeat each one's index that many times."""
    if counting := repeats is None:
        input, repeats = arange(input.numel(), dtype=input._dtype, device=input.device), input
    x, dim = (input.reshape(-1), 0) if dim is None else (input, _shapes.wrap_dim("repeat_interleave", dim, input.ndim))
    size = x.size(dim)
    if isinstance(repeats, Tensor) and (repeats.ndim > 1 or repeats.numel() not in (1, size)):
        raise RuntimeError(f"repeat_interleave: needs one count, or {size} of them, got shape {repeats._shape}")
    if isinstance(repeats, Tensor) and repeats._dtype not in (_dtypes.int64, _dtypes.int32):
        raise NotImplementedError(f"repeat_interleave: the counts must be int64 or int32, got {repeats._dtype}")
    if isinstance(repeats, Tensor) and output_size is not None and not repeats._backend._has_values:
        result = x.index_select(dim, repeats.new_empty(output_size))
    elif isinstance(repeats, Tensor) and repeats.numel() != 1:
        if fails(repeats >= 0):
            raise RuntimeError(f"repeat_interleave: counts must not be negative, got {int(repeats.min())}")
        sources = _owners(repeats.long())
        result = sources.to(x._dtype) if counting else x.index_select(dim, sources)
    else:
        (count,) = _shapes.as_shape("repeat_interleave", repeats)
        spread = x.unsqueeze(dim + 1).expand(_shapes.with_size(x._shape, dim, size, count))
        result = spread._copy_in_order(None).view(_shapes.with_size(x._shape, dim, size * count))
    if output_size not in (None, result._shape[dim]):
        raise RuntimeError(f"repeat_interleave: output_size must be {result._shape[dim]}, got {output_size}")
    return result


@function(out=False)
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Expand each vector along a dimension of its own. ``indexing="xy"`` swaps the first two dimensions."""
    vectors = as_sequence(tensors)
    check_sequence("meshgrid", vectors)
    if any(x.ndim > 1 or x._dtype is not vectors[0]._dtype or x.device is not vectors[0].device for x in vectors):
        raise RuntimeError(f"meshgrid: needs vectors of one dtype and device, got {[x._describe() for x in vectors]}")
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', got {indexing!r}")
    dims = [1, 0, *range(2, len(vectors))] if indexing == "xy" and len(vectors) > 1 else range(len(vectors))
    shape = [vectors[dim].numel() for dim in dims]
    return tuple(x.view((x.numel(),) + (1,) * (len(shape) - dim - 1)).expand(shape) for x, dim in zip(vectors, dims))


@Primitive.define(results=lambda x: x.shape, batching=families.with_dims("dims"), tangent=families.linear, widens="")
def _flip(backend: Backend, x: Array, *, dims: Shape) -> Array:
    return _kernels.copy(backend, backend.xp.flip(x, axis=dims) if dims else x)


_flip.gradients(lambda grad, dims: _flip(grad, dims=dims))


@export(out=False)
@planned
def flip(input: Tensor, *which: Ints, dims: Ints | None = None) -> Tensor:
    """Return a copy reversed along ``dims``."""
    chosen = _shapes.wrap_dims("flip", which if dims is None else dims, input.ndim)
    return _flip(input, dims=chosen if input._shape else ())


@export(out=False)
@planned
def roll(input: Tensor, shifts: Ints, dims: Ints | None = None) -> Tensor:
    """Shift elements along ``dims``, or along the flattened tensor, wrapping round at the end."""
    steps = _shapes.as_ints("roll", "shifts", shifts)
    if dims is None or dims in ((), []):
        return roll(input.reshape(-1), steps, 0).view(input._shape)
    chosen = _shapes.as_ints("roll", "dims", dims)
    if len(steps) != len(chosen):
        raise RuntimeError(f"roll: needs one shift for each dimension, got shifts {steps} and dims {chosen}")
    for step, dim in zip(steps, chosen):
        size = input.size(dim)
        tail = step % size if size else 0
        input = cat(split(input, [size - tail, tail], dim)[::-1], dim)
    return input

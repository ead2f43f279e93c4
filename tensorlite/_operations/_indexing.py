"""Indexing and assignment. Basic indices give views; tensor indices come down to one gather and one write."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

from .. import _dtypes, _shapes
from .._core import writes
from .._core.description import Description
from .._core.interception import CALL_HOOKS, hook_for
from .._core.modes import LOCAL
from .._core.overriding import INERT, PLAIN_TENSORS, mark_overridable, offer, takes_over
from .._core.registry import Effect
from .._core.tensor import Tensor, wrap
from .._device import NoValuesError
from .._dispatch import DEPENDS_ON_VALUES, Primitive, as_number, families
from .._dispatch.publishing import attach, export, function, method, special
from .._dispatch.shortcuts import planned, with_shortcuts
from .._shapes import Shape
from ..backends import _host, _kernels, _small
from ..backends._selection import for_data
from ._checks import check_mask, is_readable
from ._creation import arange, tensor
from ._views import SLICE

_EVERYTHING, _NOTHING = slice(None), slice(0, 0)


def _gathered_shape(x: Description, index: tuple[Description, ...]) -> Shape:
    return _shapes.broadcast("index", *[part.shape for part in index]) + x.shape[len(index) :]


def _gather_samples(op: Primitive, batch: families.Batch, x: Tensor, *, index: tuple[Tensor, ...]) -> Tensor:
    return op(batch.stacked(x) if batch.has(x) else x, index=families.stacked_index(batch, index, batch.has(x)))


GATHER = Primitive(
    _kernels.gather,
    "index",
    results=_gathered_shape,
    batching=_gather_samples,
    tangent=families.linear,
    widens="",
    tensors=("index",),
)
GATHER.gradients(lambda grad, x_shape, index: writes.write("index", grad.new_zeros(x_shape), grad, index, True))


@Effect.define("index_bounds")
def bounds(index: Tensor) -> tuple[int, int]:
    """The smallest and the largest index; (0, -1) if there is none."""
    return (0, -1) if 0 in index._shape else _kernels.index_bounds(for_data(index._backend), index._read())


def span_of(index: Tensor) -> str:
    """The range of an index, to end an error message with, if it can be read."""
    return ", from {} to {}".format(*bounds(index)) if is_readable(index) else ""


@Effect.define("check_index", batching=families.leading)
def _check_index(index: Tensor, *, limits: tuple[int, int, int | None], complaint: _kernels.Complaint) -> Any:
    if not index._backend._has_values:  # any of them may be ignored
        return index, None if limits[2] is None else index != limits[2]
    backend, array, (low, stop, ignored) = for_data(index._backend), index._read(), limits
    if backend._runner(index._description.numel) is not backend:  # small, and on the CPU
        least, most = _small.index_bounds(backend, array)
        if low <= least and most < stop and (ignored is None or not least <= ignored <= most):
            return index, None
    safe, counted = _kernels.checked_index(backend, array, low, stop, ignored, complaint)
    return index if safe is array else wrap(safe, backend), None if counted is None else wrap(counted, backend)


def within(
    index: Tensor, low: int, stop: int, complaint: _kernels.Complaint, ignored: int | None = None
) -> tuple[Tensor, Tensor | None]:
    """The ``checked_index`` kernel. Only what it returns may be used, since the error may come later."""
    return (index, None) if 0 in index._shape else _check_index(index, limits=(low, stop, ignored), complaint=complaint)


@functools.lru_cache(256)
def _out_of_bounds(op: str, dim: int, size: int, error: type) -> _kernels.Complaint:
    return error, f"{op}: index {{}} is out of bounds for dimension {dim} with size {size}"


def _bounded(op: str, index: Tensor, dim: int, size: int, error: type, wraps: bool = False) -> Tensor:
    return within(index, -size if wraps else 0, size, _out_of_bounds(op, dim, size, error))[0]


_nonzero = Primitive(_kernels.nonzero, results=DEPENDS_ON_VALUES, kinds="b", widens="")


@export()
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """Return the indices of the elements that are not zero: one row each, or one tensor for each dimension."""
    mask = input.to(_dtypes.bool_)
    found = _nonzero(mask if mask._shape else mask.view(1))
    return found.unbind() if as_tuple else (found if mask._shape else found[:0]).t()


@export(out=False)
def argwhere(input: Tensor) -> Tensor:
    """Return ``nonzero(input)``."""
    return nonzero(input)


@export()
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """Return ``nonzero(input)``, cut or filled up to ``size`` rows."""
    result = input.new_full((size, input.ndim), fill_value, dtype=_dtypes.int64)
    if input._backend._has_values:
        found = nonzero(input)[:size]
        result[: len(found)] = found
    return result


class _Picked(NamedTuple):
    """``x[index]``, taken apart."""

    view: Tensor  # after the basic part, with the dimensions that tensors index moved to the front
    tensors: tuple[Tensor, ...]
    shape: Shape  # what the index tensors broadcast to
    place: int  # where those dimensions go in the result


def _as_item(item: Any, like: Tensor) -> Any:
    """One entry of an index as an int, a slice, None, an ellipsis or a tensor."""
    if type(item) is int or item is None or item is ... or isinstance(item, slice):
        return item
    if not isinstance(item, Tensor):
        if not isinstance(item, bool | list | tuple | range | _host.ARRAY_TYPE) and type(as_number(item)) is not bool:
            if not hasattr(item, "__index__"):
                raise IndexError(f"index: needs integers, slices, ..., None or tensors, got {type(item).__name__}")
            return operator.index(item)
        listed = isinstance(item, list | tuple | range)
        item = tensor(item, device=like.device if like._backend._has_values else "cpu")
        item = item.to(_dtypes.int64) if listed and not item.numel() else item
    if item._dtype._differentiable:
        raise IndexError(f"index: tensors used as indices must be integer or bool, got {item._dtype}")
    if item._backend.device is not like._backend.device and item.device.type == "cpu" and like._backend._has_values:
        item = item.to(like.device)
    if item._dtype in (_dtypes.bool_, _dtypes.uint8):
        return item.to(_dtypes.bool_)
    if item._shape or item._description.format is not None:  # under vmap, each sample may have another number
        return item.to(_dtypes.int64)
    return int(item) if item._backend._has_values or like._backend._has_values else 0  # all places give one shape


def _in_range(item: slice, size: int) -> slice:
    """The standard leaves slices that reach outside an array undefined."""
    picked = range(*item.indices(size))
    return slice(picked.start, picked.stop if picked.stop >= 0 else None, picked.step) if picked else slice(0, 0)


def _is_list_of_rows(x: Tensor, index: Any) -> bool:
    is_list = type(index) is Tensor and index._dtype is _dtypes.int64 and index._shape != ()
    return is_list and x._shape != () and index._backend.device is x._backend.device


def _pick(x: Tensor, index: Any) -> _Picked:
    if (usual := _basic_index(x._shape, index)) is not None:
        return _Picked(SLICE(x, index=usual), (), (), 0)
    if _is_list_of_rows(x, index):
        return _Picked(x, (_bounded("index", index, 0, x._shape[0], IndexError, wraps=True),), index._shape, 0)
    if isinstance(index, list) and len(index) < 32:  # PyTorch reads a short list of anything but numbers as a tuple
        index = tuple(index) if any(as_number(item) is None for item in index) else index
    items = [_as_item(item, x) for item in (index if isinstance(index, tuple) else (index,))]
    used = sum(
        item.ndim if isinstance(item, Tensor) and item._dtype is _dtypes.bool_ else item is not None and item is not ...
        for item in items
    )
    if used > len(x._shape):
        raise IndexError(f"index: too many indices for a tensor of dimension {len(x._shape)}: got {used}")
    basic: list[Any] = []
    tensors: dict[int, Tensor] = {}  # by dimension of the view
    dim = dropped = 0
    spare = len(x._shape) - used
    for item in items:
        if item is None:
            basic.append(None)
        elif item is ...:
            basic += [slice(None)] * spare
            dim, spare = dim + spare, 0
        elif isinstance(item, slice):
            basic.append(_in_range(item, x._shape[dim]))
            dim += 1
        elif isinstance(item, int):
            if not -x._shape[dim] <= item < x._shape[dim]:
                raise IndexError(f"index: {item} is out of bounds for dimension {dim} with size {x._shape[dim]}")
            basic.append(item)
            dim, dropped = dim + 1, dropped + 1
        else:
            for part in _integer_indices(item, x, dim):
                tensors[len(basic) - dropped] = part
                adds_dim = item._dtype is _dtypes.bool_ and not item._shape
                basic.append(None if adds_dim else slice(None))
                dim += not adds_dim
    if not tensors:
        return _Picked(SLICE(x, index=tuple(basic)), (), (), 0)
    view = x if all(item == slice(None) for item in basic) else SLICE(x, index=tuple(basic))
    dims = list(tensors)
    try:
        shape = _shapes.broadcast("index", *(part._shape for part in tensors.values()))
    except RuntimeError as error:
        raise IndexError(*error.args) from None
    if dims[-1] >= len(dims):
        view = view.movedim(dims, range(len(dims)))
    # A 0-d tensor counts as an int, whose dimension is gone before the others are asked whether they are adjacent.
    dims = [at - sum(not tensors[each]._shape for each in dims if each < at) for at in dims if tensors[at]._shape]
    return _Picked(view, tuple(tensors.values()), shape, dims[0] if dims and dims[-1] - dims[0] < len(dims) else 0)


def _integer_indices(item: Tensor, x: Tensor, dim: int) -> tuple[Tensor, ...]:
    if item._dtype is not _dtypes.bool_:
        return (_bounded("index", item, dim, x._shape[dim], IndexError, wraps=True),)
    if item._shape != x._shape[dim : dim + item.ndim]:
        raise IndexError(f"index: the mask's shape {item._shape} must match shape {x._shape} from dimension {dim}")
    return nonzero(item, as_tuple=True)


def _basic_index(shape: Shape, index: Any) -> tuple[Any, ...] | None:
    """The usual kind of index, of ints, forward slices, None and an ellipsis, as ``SLICE`` takes it. Otherwise None."""
    items, dim = index if type(index) is tuple else (index,), 0
    basic: list[Any] = []
    for item in items:
        kind = type(item)
        if item is None:
            basic.append(None)
        elif item is ...:
            spare = len(shape) - sum([each is not None for each in items]) + 1
            if spare < 0 or sum([each is ... for each in items]) > 1:
                return None
            basic += [_EVERYTHING] * spare
            dim += spare
        elif dim >= len(shape):
            return None
        elif kind is int and -shape[dim] <= item < shape[dim]:
            basic.append(item)
            dim += 1
        elif kind is slice and (bounds := item.indices(shape[dim]))[2] > 0:
            basic.append(slice(*bounds) if bounds[0] < bounds[1] else _NOTHING)
            dim += 1
        else:
            return None
    return tuple(basic)


def __getitem__(input: Tensor, index: Any) -> Tensor:
    """The usual indices come first. They hold nothing that overrides, so they need not be searched."""
    is_plain = not CALL_HOOKS and type(input) in PLAIN_TENSORS
    if is_plain and (result := _by_usual_index(input, index)) is not None:
        return result
    if (type(input) not in INERT and takes_over(input)) or (type(index) not in INERT and takes_over(index)):
        return offer("__getitem__", __getitem__, (input, index), {})
    if CALL_HOOKS and (hook := hook_for("__getitem__", (input, index), {})):
        return hook.call("__getitem__", __getitem__, (input, index), {})
    result = None if is_plain else _by_usual_index(input, index)
    return _indexed(input, index) if result is None else result


def _by_usual_index(input: Tensor, index: Any) -> Tensor | None:
    if type(index) is Tensor:
        return _index_by_items(input, index)
    if (basic := _basic_index(input._shape, index)) is not None:
        return SLICE(input, index=basic)
    if type(index) is tuple and all(map(_is_simple_item, index)):
        return _index_by_items(input, *[":" if type(item) is slice else item for item in index])
    return None


attach("__getitem__", mark_overridable(__getitem__))


def _is_simple_item(item: Any) -> bool:
    if type(item) is slice:
        return item.start is item.stop is item.step is None
    return item is None or item is ... or type(item) is Tensor


@functools.partial(with_shortcuts, name="index")
def _index_by_items(input: Tensor, *items: Any) -> Tensor:
    """A slice cannot be a key in the table of shortcuts, so ":" stands for a whole dimension."""
    return _indexed(input, tuple([_EVERYTHING if type(item) is str else item for item in items]))


_LEAST_COUNTED = 1 << 14  # On fewer elements, a further pass takes less time than further indices take to make.


def _indexed(input: Tensor, index: Any) -> Tensor:
    view, tensors, shape, place = _pick(input, index)
    if not tensors:
        return view
    if place and view._description.numel >= _LEAST_COUNTED and view._description.format is None:
        # Indexing the leading dimensions too puts each element in its place at once, with nothing to transpose.
        view, ndim = view.movedim(range(len(tensors)), range(place, place + len(tensors))), place + len(shape)
        sizes = enumerate(view._shape[:place], 1)
        leading = [arange(size, device=view.device).view(size, *[1] * (ndim - at)) for at, size in sizes]
        return GATHER(view, index=(*leading, *tensors))
    result = GATHER(view, index=tensors)
    return result.movedim(range(len(shape)), range(place, place + len(shape))).contiguous() if place else result


@special
def __setitem__(input: Tensor, index: Any, value: Any) -> None:
    assign("index assignment", input, index, value, False)


_LEAST_UNLISTED = 1 << 14  # The places of a larger mask are slower to list than to fill, at 8 bytes a dimension.


def _fills_through_mask(input: Tensor, index: Tensor, value: Any) -> bool:
    """Whether this is ``input[mask] = number``, where the places that the mask picks are better not listed."""
    is_mask = index._dtype is _dtypes.bool_ and index._shape == input._shape[: index.ndim]
    is_number = is_mask and (not value._shape if isinstance(value, Tensor) else as_number(value) is not None)
    if not is_number or index.device is not input.device:
        return False
    is_large = index._description.numel >= _LEAST_UNLISTED and not input._description.repeats_elements
    return is_large or (bool(LOCAL.state.modes) and not is_readable(index))


def assign(op: str, input: Tensor, index: Any, value: Any, accumulate: bool) -> Tensor:
    if isinstance(index, Tensor) and not accumulate and _fills_through_mask(input, index, value):
        filler = value.to(input._dtype) if isinstance(value, Tensor) else input.new_full((), value)
        return input.masked_fill_(index[(..., *[None] * (input.ndim - index.ndim))], filler)
    try:
        view, tensors, shape, place = _pick(input, index)
    except NoValuesError:  # whatever a mask on the meta device picks, a write changes only the tape
        if input._backend._has_values:
            raise
        return input.copy_(value.sum() if isinstance(value, Tensor) else value)
    if as_number(value) is not None:
        value = input.new_full((), value)
    elif isinstance(value, _host.ARRAY_TYPE):
        value = input.new_tensor(value)
    elif not isinstance(value, Tensor):
        raise TypeError(f"{op}: the value must be a Tensor or a number, got {type(value).__name__}")
    elif tensors and value._dtype is not input._dtype and value.numel() != 1:
        raise RuntimeError(f"{op}: with tensor indices the dtypes must match, got {input._dtype} and {value._dtype}")
    rest = view._shape[len(tensors) :]
    wanted = rest[:place] + shape + rest[place:]
    while value.ndim > len(wanted) and value._shape[0] == 1:
        value = value[0]
    if value._shape:
        _shapes.check_broadcasts_to(op, "the value", value._shape, wanted)
    if place:
        value = value.expand(wanted).movedim(range(place, place + len(shape)), range(len(shape)))
    if accumulate and not tensors:
        view.add_(value)
    else:
        stays = value._backend.device is input._backend.device or (value._shape and tensors)
        writes.write(op, view, value if stays else value.to(input.device), tensors or None, accumulate)
    return input


@method()
def index_put_(input: Tensor, indices: tuple[Tensor, ...], values: Tensor, accumulate: bool = False) -> Tensor:
    """Do ``input[indices] = values``. With ``accumulate``, add them instead, repeated indices included."""
    return assign("index_put_", input, tuple(indices), values, accumulate)


@export(out=False)
def index_put(input: Tensor, indices: tuple[Tensor, ...], values: Tensor, accumulate: bool = False) -> Tensor:
    """The out-of-place form of :meth:`index_put_`."""
    return index_put_(input.clone(), indices, values, accumulate)


@export()
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """Return the elements where ``mask``, which broadcasts, is true."""
    check_mask("masked_select", mask)
    shape = _shapes.broadcast("masked_select", input._shape, mask._shape)
    return input.expand(shape)[mask.expand(shape)]


def _checked_index(
    op: str, input: Tensor, dim: int, index: Tensor, error: type[Exception], wraps: bool = False
) -> tuple[Tensor, int, Tensor]:
    """Check ``index`` against ``dim``, and give a 0-d input or index one dimension."""
    dim = _shapes.wrap_dim(op, dim, len(input._shape))
    if index._dtype not in (_dtypes.int64, _dtypes.int32) and 0 not in index._shape:
        raise RuntimeError(f"{op}: the index must be int64 or int32, got {index._dtype}")
    input, index = (x if x._shape else x.view(1) for x in (input, index.to(_dtypes.int64)))
    return input, dim, _bounded(op, index, dim, input._shape[dim], error, wraps)


def along_dim(index: Tensor, dim: int) -> tuple[Tensor, ...]:
    """A full index that uses ``index`` for ``dim``, and each element's own position for the other dimensions."""
    ndim = len(index._shape)
    return tuple(
        index if at == dim else arange(size, device=index.device).view((size,) + (1,) * (ndim - at - 1))
        for at, size in enumerate(index._shape)
    )


def full_index(op: str, input: Tensor, dim: int, index: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
    input, dim, index = _checked_index(op, input, dim, index, RuntimeError)
    if 0 in index._shape:
        return input, (index,) * input.ndim
    if index.ndim != input.ndim or any(a > b for at, (a, b) in enumerate(zip(index._shape, input._shape)) if at != dim):
        raise RuntimeError(
            f"{op}: the index {index._shape} needs as many dimensions as the input {input._shape}, "
            f"and must be no larger, apart from dimension {dim}"
        )
    return input, along_dim(index, dim)


@export()
@planned
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """Pick along ``dim``: for ``dim=1``, ``result[i, j] = input[i, index[i, j]]``."""
    if sparse_grad:
        raise NotImplementedError("gather: sparse_grad=True is not supported. Use an Embedding with sparse=True.")
    source, full = full_index("gather", input, dim, index)
    result = GATHER(source, index=full)
    return result if index._shape else result.view(())


@export()
@planned
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """Like ``gather``, where the other dimensions broadcast. With no ``dim``, both are flattened."""
    if dim is None:
        return take_along_dim(input.reshape(-1), indices.reshape(-1), 0)
    if input.ndim != indices.ndim or indices._dtype is not _dtypes.int64:
        raise RuntimeError(f"take_along_dim: needs int64 indices of {input.ndim} dimensions, got {indices._describe()}")
    source, dim, index = _checked_index("take_along_dim", input, dim, indices, RuntimeError, wraps=True)
    shape = _shapes.broadcast("take_along_dim", _shapes.with_size(source._shape, dim, 1), index._shape)
    source = source.expand(_shapes.with_size(shape, dim, source._shape[dim]))
    return GATHER(source, index=along_dim(index.expand(shape), dim)).view(shape if input._shape else ())


def _unravelled(index: Tensor, shape: Shape) -> tuple[Tensor, ...]:
    return tuple(index // stride % size for size, stride in zip(shape, _shapes.dense_strides(shape)))


@function(out=False)
def unravel_index(indices: Tensor, shape: _shapes.Ints) -> tuple[Tensor, ...]:
    """Turn positions in a flattened tensor of ``shape`` into one tensor of positions for each dimension."""
    sizes = _shapes.as_ints("unravel_index", "shape", shape)
    if not indices._dtype._is_integer or min(sizes, default=0) < 0:
        raise ValueError(
            f"unravel_index: needs integers and sizes that are not negative, got {indices._dtype} and {sizes}"
        )
    return _unravelled(indices.long(), sizes)


def flat_index(op: str, input: Tensor, index: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
    """A view of ``input``, and its index for positions that count the elements as if it were flattened."""
    if index._dtype is not _dtypes.int64:
        raise RuntimeError(f"{op}: the index must be int64, got {index._dtype}")
    index = _bounded(op, index, 0, input.numel(), IndexError, wraps=True)
    return (input.view(input.numel()), (index,)) if input.is_contiguous() else (input, _unravelled(index, input._shape))


@export()
@planned
def take(input: Tensor, index: Tensor) -> Tensor:
    """Return the elements at ``index``, which counts them as if ``input`` were flattened."""
    source, full = flat_index("take", input, index.view(index._shape or 1))
    return GATHER(source, index=full).view(index._shape)


def checked_slices(
    op: str, input: Tensor, dim: int, index: Tensor, error: type[Exception], wraps: bool = False
) -> tuple[Tensor, int, Tensor]:
    if index.ndim > 1:
        raise IndexError(f"{op}: the index must be a vector, got shape {index._shape}")
    return _checked_index(op, input, dim, index, error, wraps)


@export()
@planned
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """Return the slices along ``dim`` that ``index`` lists."""
    error = IndexError if dim in (0, -input.ndim) else RuntimeError  # as in PyTorch, it depends on the dimension
    source, dim, index = checked_slices("index_select", input, dim, index, error)
    result = source[(slice(None),) * dim + (index,)]
    return result if input._shape else result.view(())


@planned
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Add a last dimension that is 1 at each label and 0 elsewhere."""
    if tensor._dtype is not _dtypes.int64:
        raise RuntimeError(f"one_hot: the labels must be int64, got {tensor._dtype}")
    count = bounds(tensor)[1] + 1 if num_classes == -1 else num_classes
    if count < 1:
        raise RuntimeError(
            f"one_hot: needs at least one class, got num_classes={num_classes} and shape {tensor._shape}"
        )
    tensor = _bounded("one_hot", tensor, tensor.ndim, count, RuntimeError)
    if tensor.numel() * count >= _LEAST_COUNTED:
        return tensor.new_zeros((*tensor._shape, count)).scatter_(-1, tensor.unsqueeze(-1), 1)
    return (tensor.unsqueeze(-1) == arange(count, device=tensor.device)).to(_dtypes.int64)

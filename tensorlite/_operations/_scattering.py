"""Writing, adding and reducing into a tensor at the places that another lists."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _dtypes, _shapes
from .._core import writes
from .._core.tensor import Tensor
from .._dispatch import Operand, Primitive, check_kind, families
from .._dispatch.publishing import export, method, named
from .._dispatch.shortcuts import not_planned, planned
from .._dtypes import Number
from ..backends._backend import Array, Backend
from ..backends._kernels import indexing, memory
from ._arithmetic import conjugate
from ._checks import check_mask, is_readable, require
from ._comparison import where
from ._creation import as_filler
from ._indexing import GATHER, checked_slices, flat_index, full_index
from ._joining import cat

Index = tuple[Tensor, ...]
_LEAST_UNCOPIED = 1 << 14


class _Write(NamedTuple):
    """``target[index] = values``, checked. The target is a view of the op's input."""

    target: Tensor
    places: Index
    values: Tensor

    def apply(self, op: str, accumulate: bool = False) -> None:
        writes.write(op, self.target, self.values, self.places, accumulate)


def _with_copying_form(out: bool = True) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Publish an in-place method, and the function that does the same to a copy."""

    def publish(in_place: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @functools.wraps(in_place)
        def copying(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            return in_place(input.clone(), *args, **kwargs)

        name = in_place.__name__
        export(out=out)(named(name[:-1], f"The out-of-place form of :meth:`{name}`.", copying))
        return method()(in_place)

    return publish


def _check_dtype(op: str, input: Tensor, source: Tensor) -> None:
    if source._dtype is not input._dtype:
        raise RuntimeError(f"{op}: the source must have the input's dtype, {input._dtype}, got {source._dtype}")


def _elements(op: str, input: Tensor, dim: int, index: Tensor, src: Any) -> _Write:
    target, full = full_index(op, input, dim, index)
    if not isinstance(src, Tensor):
        return _Write(target, full, input.new_full((), src))
    _check_dtype(op, input, src)
    have, need = src._shape or (1,), index._shape or (1,)
    if 0 in need:
        return _Write(target, full, src[None][:0].reshape(need))
    if len(have) != len(need) or any(a < b for a, b in zip(have, need)):
        raise RuntimeError(f"{op}: src {src._shape} must be at least as large as the index {index._shape}")
    return _Write(target, full, src.view(need) if have == need else src[tuple(map(slice, need))])


def _slices(op: str, input: Tensor, dim: int, index: Tensor, source: Tensor, error: type[Exception]) -> _Write:
    target, dim, index = checked_slices(op, input, dim, index, error)
    wanted = _shapes.with_size(target._shape, dim, len(index))
    _check_dtype(op, input, source)
    if (source._shape or (1,)) != wanted:
        raise RuntimeError(f"{op}: the source must have shape {wanted}, got {source._shape}")
    return _Write(target.movedim(dim, 0), (index,), source.view(wanted).movedim(dim, 0))


def _fold_samples(
    op: Primitive, batch: families.Batch, x: Tensor, values: Tensor, *, index: Index, **options: Any
) -> Any:
    return op(batch.stacked(x), batch.stacked(values), index=families.stacked_index(batch, index, True), **options)


@Primitive.define("scatter_reduce", results=lambda x: x.shape, batching=_fold_samples, tensors=("index",))
def _fold(backend: Backend, x: Array, values: Array, *, index: Index, start: Number | None, combine: str) -> Array:
    """``start`` first replaces the elements of ``x`` that are indexed."""
    if start is not None:
        blank = memory.scalar(backend, start, backend._dtype_of[x.dtype])
        x = indexing.scatter(backend, memory.copy(backend, x), index, blank, False)
    return indexing.scatter_reduce(backend, x, values, index=index, combine=combine)


def _put(x: Tensor, index: Index, value: Number | None) -> Tensor:
    return x if value is None else writes.write("scatter_reduce", x.clone(), x.new_full((), value), index)


def _totals(x: Tensor, index: Index, values: Tensor) -> Tensor:
    return writes.write("scatter_reduce", x.clone(), values.to(x._dtype), index, True)


def _fold_grads(
    grad: Tensor, x: Tensor, values: Tensor, result: Tensor, index: Index, start: Number | None, combine: str
) -> tuple[Tensor, Tensor]:
    if combine == "multiply":
        x_grad, values_grad = _product_grads(grad, conjugate(_put(x, index, start)), conjugate(values), index)
    else:  # ties share the gradient. As in PyTorch, an element that `start` replaced counts among them
        own, won = x == result, values == GATHER(result, index=index)
        share = grad / _totals(own.to(grad._dtype), index, won)
        x_grad, values_grad = own * share, won * GATHER(share, index=index)
    return _put(x_grad, index, None if start is None else 0), values_grad


def _product_grads(grad: Tensor, x: Tensor, values: Tensor, index: Index) -> tuple[Tensor, Tensor]:
    """Each factor's gradient is the product of the others. Zeros cannot be divided out, so they are kept apart."""
    zero, nothing, product = (
        values == 0,
        x.new_zeros(x._shape),
        functools.partial(_fold, start=None, combine="multiply"),
    )
    nonzero, zeros = where(zero, 1, values), where(zero, values, 0)
    other_zeros = GATHER(_totals(nothing.long(), index, zero), index=index) - zero.long()
    lone_zero = GATHER(_totals(nothing, index, zeros), index=index) - zeros  # its value is 0, but it has a gradient
    others = GATHER(grad * product(x, nonzero, index=index), index=index) / nonzero
    others = where(other_zeros == 0, others, where(other_zeros == 1, others * lone_zero, 0))
    return product(grad, values, index=index), others


_fold.gradient(_fold_grads)


def _can_fold_in_place(write: _Write) -> bool:
    """A gradient needs the old values, half precision a wider copy, and a second write must not read the first."""
    target, index, values = write
    if target._description.numel < _LEAST_UNCOPIED:
        return False
    not_planned()  # or the replay would be of the way that copies, since listening is a mode
    is_plain = target._dtype not in _dtypes.HALF_PRECISION + _dtypes.FLOAT8 and target._backend._has_values
    is_apart = target._storage is None or all(x._storage is not target._storage for x in (values, *index))
    return is_plain and is_apart and values.device is target.device and writes.is_unobserved(target, values, *index)


def _fold_in_place(op: str, write: _Write, combine: writes.Folding, start: Number | None) -> None:
    target, index, values = write
    if start is not None:
        if target._storage is not None and target._storage.may_overlap_others():  # they may have its memory too
            values, index = values.clone(), tuple([part.clone() for part in index])
        writes.write(op, target, target.new_full((), start), index)
    writes.write(op, target, values, index, combine)


def _reduce(op: str, write: _Write, reduce: str, include_self: bool) -> None:
    target, index, values = write
    dtype, start = target._dtype, None if include_self else 0
    if reduce == "sum" and _can_fold_in_place(write):
        return _fold_in_place(op, write, True, start)
    if reduce in ("sum", "mean"):
        result = _totals(_put(target, index, start), index, values)
        if reduce == "mean":
            check_kind(op, dtype, "uifc")
            counts = _totals(
                target.new_full(target._shape, include_self, dtype=_dtypes.int64), index, index[0].new_ones(())
            )
            counts = counts.clamp(min=1)
            result = result / counts if dtype._differentiable else result // counts
    else:
        check_kind(op, dtype, "buifc" if reduce == "prod" else "buif")
        whole = _dtypes.integer_range(dtype)
        low, high = (-math.inf, math.inf) if dtype._differentiable else (whole[0], whole[-1])
        combine, blank = {"prod": ("multiply", 1), "amax": ("maximum", low), "amin": ("minimum", high)}[reduce]
        if _can_fold_in_place(write):
            return _fold_in_place(op, write, combine, None if include_self else blank)
        values = values.expand(_shapes.broadcast(op, *(part._shape for part in index)) + target._shape[len(index) :])
        result = _fold(target.clone(), values, index=index, start=None if include_self else blank, combine=combine)
    writes.write(op, target, result)


def _check_choice(op: str, reduce: str, choices: tuple[str, ...]) -> None:
    if reduce not in choices:
        raise RuntimeError(f"{op}: reduce must be one of {', '.join(choices)}, got {reduce!r}")


@_with_copying_form()
@planned
def scatter_(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Tensor:
    """Write along ``dim``: for ``dim=1``, ``input[i, index[i, j]] = src[i, j]``. ``reduce`` may add or multiply."""
    if reduce is not None:
        _check_choice("scatter", reduce, ("add", "multiply"))
    write = _elements("scatter", input, dim, index, value if src is None else src)
    if reduce == "multiply":
        _reduce("scatter", write, "prod", True)
    else:
        write.apply("scatter", reduce == "add")
    return input


@_with_copying_form()
@planned
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Like :meth:`scatter_`, adding instead of writing."""
    _elements("scatter_add", input, dim, index, src).apply("scatter_add", True)
    return input


@_with_copying_form()
@planned
def scatter_reduce_(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Like :meth:`scatter_`, taking the sum, prod, mean, amax or amin of all that goes to one place."""
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    _check_choice("scatter_reduce", reduce, ("sum", "prod", "mean", "amax", "amin"))
    _reduce("scatter_reduce", _elements("scatter_reduce", input, dim, index, src), reduce, include_self)
    return input


@_with_copying_form()
@planned
def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    """Add ``alpha * source`` to the slices along ``dim`` that ``index`` lists, repeats included."""
    scaled = source if alpha == 1 else source * source.new_full((), alpha)
    error = IndexError if dim in (0, -input.ndim) else RuntimeError
    _slices("index_add", input, dim, index, scaled, error).apply("index_add", True)
    return input


@_with_copying_form()
@planned
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Copy the slices of ``source`` to those along ``dim`` that ``index`` lists."""
    _slices("index_copy", input, dim, index, source, IndexError).apply("index_copy")
    return input


@_with_copying_form()
@planned
def index_reduce_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Like :meth:`index_add_`, taking the prod, mean, amax or amin of all that goes to one slice."""
    _check_choice("index_reduce", reduce, ("prod", "mean", "amax", "amin"))
    _reduce("index_reduce", _slices("index_reduce", input, dim, index, source, IndexError), reduce, include_self)
    return input


@_with_copying_form(out=False)
@planned
def index_fill_(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """Fill the slices along ``dim`` that ``index`` lists."""
    target, dim, index = checked_slices("index_fill", input, dim, index, IndexError, wraps=True)
    value = as_filler("index_fill", input, value)
    if value.requires_grad and target._shape[dim]:  # a slice that is listed twice is filled once
        listed = target.new_zeros(target._shape[dim], dtype=_dtypes.bool_)
        listed[index] = True
        target.movedim(dim, -1).masked_fill_(listed, value.to(input))
    else:
        _Write(target.movedim(dim, 0), (index,), value.to(input)).apply("index_fill")
    return input


@_with_copying_form(out=False)
def put_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Write or add ``source`` at ``index``, which counts the elements as if ``input`` were flattened."""
    _check_dtype("put", input, source)
    if source.numel() != index.numel():
        raise IndexError(f"put: needs a value for each of {index.numel()} indices, got {source.numel()}")
    _Write(*flat_index("put", input, index.reshape(-1)), source.reshape(-1)).apply("put", accumulate)
    return input


@method()
def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Write the first elements of ``source``, in order, where ``mask`` is true."""
    _check_dtype("masked_scatter", input, source)
    check_mask("masked_scatter", mask)
    _shapes.check_broadcasts_to("masked_scatter", "the mask", mask._shape, input._shape)
    if not is_readable(mask):
        flat = mask.expand(input._shape).reshape(-1)
        require(flat.sum() <= source.numel(), f"masked_scatter: the mask needs more than {source.numel()} values")
        values = cat([source.new_zeros(1), source.reshape(-1)])[flat.cumsum(0)]
        return input.copy_(where(mask, values.view(input._shape), input))
    index = mask.expand(input._shape).nonzero(as_tuple=True)
    if len(index[0]) > source.numel():
        raise RuntimeError(
            f"masked_scatter: the mask needs {len(index[0])} values, but the source has {source.numel()}"
        )
    _Write(input.view(input._shape or 1), index, source.reshape(-1)[: len(index[0])]).apply("masked_scatter")
    return input


@export(out=False)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """The out-of-place form of :meth:`masked_scatter_`, in which the input broadcasts too."""
    shape = _shapes.broadcast("masked_scatter", input._shape, mask._shape)
    return masked_scatter_(input.expand(shape)._copy_in_order(None), mask, source)


def _replaced(op: str, input: Tensor, src: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    result = input.clone()
    part = view(result)
    if part._shape != src._shape:
        raise RuntimeError(
            f"{op}: src must have the shape of the part that it replaces, {part._shape}, got {src._shape}"
        )
    part.copy_(src)
    return result


@export(out=False)
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """Return a copy in which ``select(dim, index)`` is ``src``."""
    return _replaced("select_scatter", input, src, lambda x: x.select(dim, index))


@export()
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """Return a copy in which the slice ``start:end:step`` along ``dim`` is ``src``."""
    index = (slice(None),) * _shapes.wrap_dim("slice_scatter", dim, input.ndim) + (slice(start, end, step),)
    return _replaced("slice_scatter", input, src, lambda x: x[index])


@export(out=False)
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Return a copy in which ``diagonal(offset, dim1, dim2)`` is ``src``."""
    return _replaced("diagonal_scatter", input, src, lambda x: x.diagonal(offset, dim1, dim2))

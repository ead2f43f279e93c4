"""The sparse classes. Each is a pattern, and an ordinary tensor of values that does all the arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, Self

from .. import _device, _dtypes
from .._api import searchsorted, stack, where
from .._core import writes
from .._core.description import describe
from .._core.graph import Edges, Node
from .._core.interception import CALL_HOOKS, add_hook, is_transformed
from .._core.modes import LOCAL, no_grad
from .._core.overriding import _disabled_torch_function_impl
from .._core.storage import NO_NOTES
from .._core.tensor import Tensor
from .._operations import _printing
from .._operations._conversion import user_attributes
from ..backends import _host
from ._multiply import merged_values
from ._pattern import InColumns, Pattern, positions, take

COO, CSR, CSC = _device.layout.sparse_coo, _device.layout.sparse_csr, _device.layout.sparse_csc
INDEX_NAMES = {COO: ("indices",), CSR: ("crow_indices", "col_indices"), CSC: ("ccol_indices", "row_indices")}


class _Link(Node):
    """A step between a sparse tensor and its values. It saves no tensor that can change."""

    __slots__ = ("rule", "label")
    takes_sparse = True

    def __init__(self, label: str, source: Tensor, result: Tensor, rule: Callable[[Tensor], Tensor]) -> None:
        self._begin((source._current_node(),), result._description)
        self.label, self.rule = label, rule

    def backward(self, grad: Tensor, edges: Edges) -> Sequence[Any]:
        return (self.rule(grad),)

    def name(self) -> str:
        return self.label


def _link(label: str, source: Tensor, result: Tensor, rule: Callable[[Tensor], Tensor]) -> None:
    if LOCAL.state.recording and source.requires_grad:
        result._node = _Link(label, source, result, rule)


class SparseTensor(Tensor):
    """What the sparse classes share. Make one with a function such as ``sparse_csr_tensor`` or ``to_sparse``."""

    __slots__ = ("_cell", "_fill")
    _format: ClassVar[type[SparseTensor]]  # the class itself, where a parameter has a subclass
    _cell: list[Any]  # the pattern, and the values with no history. Aliases share it, so they see a new pattern too
    _fill: Tensor | None  # the value of unstored elements, which is other than zero only midway through an op
    _router: ClassVar[Any]  # the format of these tensors, and the call hook for them
    _is_sparse = True

    __torch_function__ = _disabled_torch_function_impl

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        raise TypeError("make a sparse tensor with sparse_csr_tensor, sparse_coo_tensor or sparse.row_sparse_tensor")

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not hasattr(cls, "_format") or cls.__module__ == __name__:
            cls._format, cls.__module__ = cls, __package__

    @property
    def _pattern(self) -> Pattern:
        return self._cell[0]

    def _entries(self) -> tuple[Pattern, Tensor]:
        """Distinct entries in order, and their values, through which gradients flow."""
        pattern, values = self._cell
        if not pattern.ordered:
            pattern, values = pattern.merge.pattern, merged_values(pattern, values)
        return pattern, self._linked(pattern, values)

    def _linked(self, pattern: Pattern, values: Tensor) -> Tensor:
        values, layout = values._off_the_tape(), self.layout
        _link("ValuesBackward0", self, values, lambda grad: build(pattern, grad.to_dense(), layout))
        return values

    def _parts(self) -> tuple[Any, ...]:
        """What a constructor needs, as files hold it."""
        if self.is_sparse_csr:
            return self.crow_indices(), self.col_indices(), self._cell[1], self.shape
        if self.layout is CSC:
            return self.ccol_indices(), self.row_indices(), self._cell[1], self.shape
        return stack(self._pattern.indices), self._cell[1], self.shape, self._pattern.ordered

    def _dense(self) -> Tensor:
        size = self.numel() * self._dtype.itemsize
        if self.device is _device.CPU and size > _host.physical_memory():
            raise _device.OutOfMemoryError(
                f"to_dense: a dense {self._dtype._name} tensor of shape {self._shape} needs {size / 1e9:,.1f} GB, "
                "which is more than this machine has"
            )
        pattern, values = self._entries()
        whole = values.new_zeros(self._shape) if self._fill is None else self._fill.expand(self._shape).clone()
        return writes.write("to_dense", whole, values, pattern.indices)

    # What Tensor asks of its memory

    def _stored_values(self) -> Tensor:
        if self.is_sparse and not self._pattern.ordered:
            self._cell[:] = entries(self._reader())
        return self._cell[1]

    def _take_memory(self, other: Any) -> None:
        self._cell, self._fill = other._cell, None if other._fill is None else other._fill.detach()
        self._describe_as(other._description)
        self._array = self._storage = None

    def _alias(self, cls: Any = None) -> Tensor:
        alias = object.__new__(cls if cls and issubclass(cls, SparseTensor) else self._format)
        alias._start_from(self)
        if is_transformed():  # which would go on following the values
            alias._cell = [self._pattern, self._cell[1].detach()]
        return alias

    def _reader(self) -> Tensor:
        reader = object.__new__(self._format)
        reader._start_from(self)
        return reader

    _off_the_tape = _reader

    def _copy_in_order(self, order: Any) -> Tensor:
        return self.clone()

    def _settle(self) -> None:
        pass

    def _no_memory(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError("a sparse tensor has no strides or storage. Use values(), or to_dense().")

    stride = storage_offset = data_ptr = _geometry = _ensure_storage = _shared_storage = _no_memory

    def _export(self) -> NoReturn:
        raise TypeError(f"cannot convert a tensor of layout {self.layout} to NumPy. Use to_dense() or to_scipy().")

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise NotImplementedError("index assignment: a sparse tensor's elements cannot be set. Write into values().")

    def __reduce__(self) -> tuple[Any, ...]:
        from ._creation import _unpickle  # which is built on this module

        plain = _unpickle, (self.layout.name, self._parts(), self.requires_grad)
        wrapped = (
            plain if type(self) is self._format else (type(self).__bases__[0], (self.detach(), self.requires_grad))
        )
        return *wrapped, user_attributes(self) or None

    def __repr__(self) -> str:
        names = *INDEX_NAMES[self.layout], "values"
        parts = [
            f"{name}={_printing.bare_values(x)})".replace("\n", "\n" + " " * (8 + len(name)))
            for name, x in zip(names, self._parts())
        ]
        notes = [f"size={self._shape}", f"nnz={self._pattern.count}", *_printing.notes(self)]
        return "tensor(" + ",\n       ".join([*parts, ", ".join(notes)]) + ")"


class CSRTensor(SparseTensor):
    """A matrix that lists, row by row, the columns and the values of its entries."""

    __slots__ = ()
    layout = CSR


class CSCTensor(SparseTensor):
    """A matrix that lists, column by column, the rows and the values of its entries."""

    __slots__ = ()
    layout = CSC


class COOTensor(SparseTensor):
    """A tensor of any rank that lists the coordinates and the values of its entries. Repeated ones add up."""

    __slots__ = ()
    layout = COO


class RowSparseTensor(COOTensor):
    """A COO tensor with one sparse dimension: whole rows, such as the gradient of an embedding."""

    __slots__ = ()

    def retain(self, rows: Any) -> Tensor:
        """Return a copy in which only ``rows`` are left."""
        rows = self.new_tensor(rows, dtype=_dtypes.int64) if not isinstance(rows, Tensor) else rows
        if rows.numel() and (not rows._dtype._is_integer or rows.min() < 0 or rows.max() >= len(self)):
            raise IndexError(f"retain: needs integers in [0, {len(self)}), got {rows}")
        pattern, values = self._entries()
        wanted = Pattern(pattern.sizes, [rows.reshape(-1).to(self.device, _dtypes.int64)], False).merge.pattern
        kept = _find(wanted, pattern)[1].nonzero()[:, 0]
        return build(pattern.picked(kept, True), take(values, kept))


def _arranged(pattern: Pattern, values: Tensor, layout: _device.layout) -> tuple[Pattern, Tensor]:
    """Distinct entries, column by column for CSC, and otherwise row by row."""
    if layout is CSC and isinstance(pattern, InColumns):
        return pattern, values
    if not pattern.ordered:
        pattern, values = pattern.merge.pattern, merged_values(pattern, values)
    return (pattern.in_columns, take(values, pattern.column_order)) if layout is CSC else (pattern, values)


def build(pattern: Pattern, values: Tensor, layout: _device.layout = COO, fill: Tensor | None = None) -> SparseTensor:
    """Make a tensor that shares ``values``. A matrix has ``layout``, and any other tensor is COO."""
    if SparseTensor._router not in CALL_HOOKS:  # only now, so that programs with no sparse tensor pay nothing
        add_hook(SparseTensor._router)
    shape, rank = pattern.sizes + values._shape[1:], len(pattern.sizes)
    cls: type[SparseTensor] = RowSparseTensor if rank == 1 else COOTensor
    if layout is not COO and rank == len(shape) == 2:
        cls = CSRTensor if layout is CSR else CSCTensor
        pattern, values = _arranged(pattern, values, layout)
    x = object.__new__(cls)
    x._cell, x._fill = [pattern, values._off_the_tape()], fill
    x._describe_as(describe(shape, values._dtype, values._backend, format=SparseTensor._router))
    x._counter, x._notes = values._counter, NO_NOTES
    x._array = x._storage = x._node = x._view = x._grad = None
    _link("SparseTensorBackward0", values, x, lambda grad: values_at(grad, pattern))
    return x


def entries(x: Any, rank: int | None = None) -> tuple[Pattern, Tensor]:
    """The distinct entries of a sparse tensor, regrouped so that ``rank`` dimensions are sparse."""
    pattern, values = x._entries()
    now = len(pattern.sizes)
    if rank is None or rank == now:
        return pattern, values
    if rank > now:
        block = math.prod(x._shape[now:rank])
        keys = (pattern.keys().unsqueeze(1) * block + positions(block, values)).view(-1)
        flat = Pattern((math.prod(x._shape[:rank]),), [keys], True)
        return flat.reshaped(x._shape[:rank]), values.reshape(len(keys), *x._shape[rank:])
    outer = pattern.along(range(rank))
    blocks = values.new_zeros((outer.merge.pattern.count, *x._shape[rank:]))
    return outer.merge.pattern, writes.write("to_sparse", blocks, values, (outer.places, *pattern.indices[rank:]))


def _find(among: Pattern, wanted: Pattern) -> tuple[Tensor, Tensor]:
    """For each wanted entry, a place in the ordered pattern ``among``, and whether it is really there."""
    have, keys = among.keys(), wanted.keys()
    if not among.count:
        return keys, keys < 0
    places = searchsorted(have, keys).clamp_(max=among.count - 1)
    return places, take(have, places) == keys


def values_at(x: Tensor, wanted: Pattern) -> Tensor:
    """The elements of any tensor at a pattern."""
    if not isinstance(x, SparseTensor):
        return take(x, *wanted.indices)
    pattern, values = entries(x, len(wanted.sizes))
    if pattern is wanted:
        return values
    zero = values.new_zeros(()) if x._fill is None else x._fill.view(())
    if not pattern.count:
        return values.sum(0, dtype=values._dtype) + zero.expand(wanted.count, *values._shape[1:])
    places, found = _find(pattern, wanted)
    return where(found.view(-1, *[1] * (values.ndim - 1)), take(values, places), zero)


def overwrite(x: SparseTensor, source: SparseTensor) -> None:
    """Give ``x`` the entries and the history of ``source``, in its own class and dtype."""
    pattern, values = _arranged(*entries(source, len(x._pattern.sizes)), x.layout)
    values = values.to(x._dtype)
    with no_grad():
        if pattern is x._pattern:
            x._cell[1].copy_(values)
        else:
            x._cell[:] = pattern, values.clone()
            writes.count_write(x)
    if LOCAL.state.recording:
        x._set_node(build(pattern, values, x.layout)._node)

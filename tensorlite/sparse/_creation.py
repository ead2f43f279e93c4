"""Making sparse tensors from their parts, from SciPy and at random. Indices are always checked, and copied."""

from __future__ import annotations

import math
from typing import Any

from .. import _api, _device, _dtypes, _shapes
from .._core.generator import Generator
from .._core.tensor import Tensor
from .._dispatch.publishing import checked, function
from .._dtypes import DType
from .._operations._indexing import bounds
from .._operations._typed import PREFIXES
from .._shapes import Ints
from ._multiply import merged_values
from ._pattern import InColumns, Pattern, positions
from ._tensor import CSC, CSR, INDEX_NAMES, SparseTensor, build, entries


def _integers(op: str, name: str, data: Any, ndim: int, values: Tensor) -> Tensor:
    index = _api.as_tensor(data, device=values.device)
    if index.numel() and not index._dtype._is_integer:
        raise RuntimeError(f"{op}: {name} must be integers, got {index._dtype}")
    if index.ndim != ndim:
        raise RuntimeError(f"{op}: {name} must have {ndim} dimensions, got shape {index._shape}")
    return index


def _coordinates(op: str, what: str, index: Tensor, size: int | None) -> tuple[Tensor, int]:
    index = index.to(_dtypes.int64, copy=True)
    low, high = bounds(index)
    size = max(high + 1, 0) if size is None else size
    if low < 0 or high >= size:
        at = int(((index < 0) | (index >= size)).nonzero()[0])
        raise RuntimeError(f"{op}: entry {at} has the {what} {int(index[at])}, which is out of range for size {size}")
    return index, size


def _finished(x: Tensor, requires_grad: bool) -> Tensor:
    return x.detach().requires_grad_() if requires_grad and not x.requires_grad else x


@function(out=False)
def sparse_coo_tensor(
    indices: Any = None, values: Any = None, size: Ints | None = None, *, dtype: DType | None = None,
    device: Any = None, requires_grad: bool = False, check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:  # fmt: skip
    """Make a COO tensor of ``values`` at ``indices``, which has a row for each sparse dimension.

    Repeated entries add up. Given only a size, nothing is stored.
    """
    op = "sparse_coo_tensor"
    if values is None:
        size = _shapes.as_shape(op, indices if size is None else size)
        indices, values = [[]] * len(size), []
    values = _api.as_tensor(values, dtype, device)
    values, indices = values if values.ndim else values.view(1), _integers(op, "indices", indices, 2, values)
    rank, shape = len(indices), None if size is None else _shapes.as_shape(op, size)
    if not rank:
        raise NotImplementedError(f"{op}: needs at least one sparse dimension")
    if indices._shape[1] != len(values):
        raise RuntimeError(f"{op}: there are {indices._shape[1]} indices but {len(values)} values")
    if shape is not None and (len(shape) < rank or shape[rank:] != values._shape[1:]):
        raise RuntimeError(
            f"{op}: the size {shape} must be {rank} sparse sizes, and then the values' {values._shape[1:]}"
        )
    checks = (
        _coordinates(op, f"index in dimension {dim} of", indices[dim], shape[dim] if shape else None)
        for dim in range(rank)
    )
    coordinates, sizes = zip(*checks)
    _shapes.as_shape(op, sizes + values._shape[1:])
    pattern = Pattern(sizes, coordinates, len(values) < 2)
    if is_coalesced:
        pattern.ordered = _is_ordered(op, pattern, check_invariants)
    return _finished(build(pattern, values), requires_grad)


def _is_ordered(op: str, pattern: Pattern, required: bool | None) -> bool:
    keys = pattern.keys()
    faults = keys[1:] <= keys[:-1]
    if not faults.any():
        return True
    if check_sparse_tensor_invariants.is_enabled() if required is None else required:
        at = int(faults.nonzero()[0]) + 1
        place = tuple(int(index[at]) for index in pattern.indices)
        raise RuntimeError(
            f"{op}: entries must be sorted and distinct, but entry {at}, at {place}, is not after the last"
        )
    return False


@function(out=False)
def sparse_csr_tensor(
    crow_indices: Any, col_indices: Any, values: Any, size: Ints | None = None, *, dtype: DType | None = None,
    device: Any = None, requires_grad: bool = False, check_invariants: bool | None = None,
) -> Tensor:  # fmt: skip
    """Make a CSR matrix, whose row ``i`` has the entries from ``crow_indices[i]`` to ``crow_indices[i + 1]``.

    Unsorted or repeated columns are sorted and summed, or with ``check_invariants`` refused.
    """
    values = _api.as_tensor(values, dtype, device)
    pattern = _compressed(CSR, crow_indices, col_indices, values, size, check_invariants)
    return _finished(build(pattern, values, CSR), requires_grad)


@function(out=False)
def sparse_csc_tensor(
    ccol_indices: Any, row_indices: Any, values: Any, size: Ints | None = None, *, dtype: DType | None = None,
    device: Any = None, requires_grad: bool = False, check_invariants: bool | None = None,
) -> Tensor:  # fmt: skip
    """Make a CSC matrix. It is like ``sparse_csr_tensor``, with columns in the place of rows."""
    values = _api.as_tensor(values, dtype, device)
    transpose = _compressed(CSC, ccol_indices, row_indices, values, size, check_invariants)
    if not transpose.ordered:
        transpose, values = transpose.merge.pattern, merged_values(transpose, values)
    return _finished(build(InColumns(transpose), values, CSC), requires_grad)


@function(out=False)
def sparse_compressed_tensor(
    compressed_indices: Any, plain_indices: Any, values: Any, size: Ints | None = None, *,
    layout: _device.layout | None = None, **options: Any,
) -> Tensor:  # fmt: skip
    """Call ``sparse_csr_tensor`` or ``sparse_csc_tensor``, as ``layout`` says."""
    if layout not in (CSR, CSC):
        raise RuntimeError(f"sparse_compressed_tensor: the layout must be sparse_csr or sparse_csc, got {layout}")
    make = sparse_csr_tensor if layout is CSR else sparse_csc_tensor
    return make(compressed_indices, plain_indices, values, size, **options)


def _compressed(
    layout: _device.layout, pointers: Any, places: Any, values: Tensor, size: Ints | None, is_strict: bool | None
) -> Pattern:
    """The pattern of a CSR matrix, or of the transpose of a CSC one. A *line* is a row of that pattern."""
    op, (pointers_name, places_name) = f"{layout.name}_tensor", INDEX_NAMES[layout]
    line, across = ("row", "column") if layout is CSR else ("column", "row")
    shape = None if size is None else _shapes.as_shape(op, size)[:: 1 if layout is CSR else -1]
    if values.ndim != 1 or (shape is not None and len(shape) != 2):
        raise NotImplementedError(f"{op}: makes only matrices with a vector of values. Use COO for batches and blocks.")
    given = _integers(op, pointers_name, pointers, 1, values)
    starts, places = given.long(), _integers(op, places_name, places, 1, values)
    if len(places) != len(values):
        raise RuntimeError(f"{op}: there are {len(places)} {across}s but {len(values)} values")
    if len(starts) != (wanted := shape[0] + 1 if shape else max(len(starts), 1)):
        raise RuntimeError(f"{op}: {wanted - 1} {line}s need {wanted} {pointers_name}, got {len(starts)}")
    if (ends := (int(starts[0]), int(starts[-1]))) != (0, len(values)):
        raise RuntimeError(
            f"{op}: {pointers_name} must run from 0 to the {len(values)} entries, not from {ends[0]} to {ends[1]}"
        )
    if len(falls := (starts[1:] < starts[:-1]).nonzero()):
        at = int(falls[0])
        first, last = int(starts[at]), int(starts[at + 1])
        raise RuntimeError(f"{op}: {pointers_name} must never fall, but {line} {at} runs from {first} to {last}")
    places, width = _coordinates(op, across, places, None if shape is None else shape[1])
    index_dtype = _dtypes.int32 if given._dtype is _dtypes.int32 else _dtypes.int64
    pattern = Pattern(
        _shapes.as_shape(op, (len(starts) - 1, width)), [starts.diff().repeat_interleave(), places], False, index_dtype
    )
    pattern.ordered = _is_ordered(op, pattern, is_strict)
    return pattern


@function()
def _convert_indices_from_coo_to_csr(input: Tensor, size: int, *, out_int32: bool = False) -> Tensor:
    """Return where each of ``size`` rows starts among the sorted row numbers ``input``, and where the last ends."""
    return _api.searchsorted(input.long(), positions(size + 1, input), out_int32=out_int32)


@function()
def _convert_indices_from_csr_to_coo(
    crow_indices: Tensor, col_indices: Tensor, *, out_int32: bool = False, transpose: bool = False
) -> Tensor:
    """Return the coordinates of a CSR matrix's entries: the rows and then the columns, unless ``transpose``."""
    both = [crow_indices.long().diff().repeat_interleave(), col_indices.long()]
    return _api.stack(both[::-1] if transpose else both).to(_dtypes.int32 if out_int32 else _dtypes.int64)


@checked
def row_sparse_tensor(rows: Any, values: Any, size: Ints | None = None, **options: Any) -> Tensor:
    """Make a tensor whose ``rows`` hold ``values``. The options are those of ``sparse_coo_tensor``."""
    if (rows := _api.as_tensor(rows)).ndim != 1:
        raise RuntimeError(f"row_sparse_tensor: rows must be a vector, got shape {rows._shape}")
    return sparse_coo_tensor(rows.unsqueeze(0), values, size, **options)


def from_parts(layout: _device.layout, *parts: Any) -> Tensor:
    """The reverse of ``SparseTensor._parts``."""
    if layout in (CSR, CSC):
        return sparse_compressed_tensor(*parts, layout=layout)
    return sparse_coo_tensor(*parts[:3], is_coalesced=any(parts[3:]))


def _unpickle(layout: str, parts: tuple[Any, ...], requires_grad: bool) -> Tensor:
    """Pickles name this function, so its path and its arguments must never change."""
    return from_parts(_device.layout[layout], *parts).requires_grad_(requires_grad)


_unpickle.__module__ = __package__


def from_scipy(matrix: Any, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    """Copy a SciPy sparse matrix or array. Its COO format gives a COO tensor, and any other a CSR one."""
    if not hasattr(matrix, "tocsr"):
        raise TypeError(f"from_scipy: needs a SciPy sparse matrix or array, got {type(matrix).__name__}")
    matrix = matrix.tocoo() if matrix.format == "coo" or matrix.ndim != 2 else matrix.tocsr()
    values = _api.tensor(matrix.data, dtype=dtype, device=device)
    if matrix.format == "coo":
        return sparse_coo_tensor(_api.stack([_api.tensor(each) for each in matrix.coords]), values, matrix.shape)
    return sparse_csr_tensor(matrix.indptr, matrix.indices, values, matrix.shape, check_invariants=False)


def to_scipy(input: Tensor) -> Any:
    """Copy a sparse tensor into a SciPy array of the same format."""
    import scipy.sparse

    if not isinstance(input, SparseTensor):
        raise RuntimeError("to_scipy: needs a sparse tensor. Use to_sparse() or numpy().")
    pattern, values = entries(input.detach().cpu(), input.ndim)
    data, *coordinates = (x.clone().numpy() for x in (values, *pattern.indices))
    result = scipy.sparse.coo_array((data, tuple(coordinates)), input._shape)
    return result.asformat(input.layout.name.removeprefix("sparse_"))


@checked
def rand(
    size: Ints, density: float = 0.01, *, layout: _device.layout | None = None, dtype: DType | None = None,
    device: Any = None, generator: Generator | None = None, requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """Return a tensor with ``density`` of its elements stored, uniform in (0, 1]. By default a matrix is CSR."""
    shape = _shapes.as_shape("rand", size)
    if not 0 <= density <= 1 or not shape:
        raise ValueError(f"rand: needs at least one dimension and a density in [0, 1], got {shape} and {density}")
    total, draw = math.prod(shape), {"generator": generator, "device": device}
    count = round(density * total)
    keys = _api.randperm(total, **draw)[:count] if density > 0.25 else _api.arange(0, device=device)
    while len(keys) < count:  # draw again for those that came up twice
        keys = _api.cat([keys, _api.randint(total, (count - len(keys),), **draw)])
        keys = Pattern((total,), [keys], False).merge.pattern.indices[0]
    pattern = Pattern((total,), [keys], False).merge.pattern.reshaped(shape)
    result = build(pattern, 1 - _api.rand(count, dtype=dtype, **draw), CSR)
    return (result if layout is None else result.to_sparse(layout=layout)).requires_grad_(requires_grad)


class check_sparse_tensor_invariants:
    """Set the default of ``check_invariants``: for good, or in a ``with`` block. Ranges are always checked."""

    _enabled = False

    def __init__(self, enable: bool = True) -> None:
        self.wanted = enable

    @classmethod
    def is_enabled(cls) -> bool:
        return cls._enabled

    @classmethod
    def enable(cls) -> None:
        cls._enabled = True

    @classmethod
    def disable(cls) -> None:
        cls._enabled = False

    def __enter__(self) -> None:
        self.outer, type(self)._enabled = self._enabled, self.wanted

    def __exit__(self, *error: object) -> None:
        type(self)._enabled = self.outer


def from_older_arguments(args: tuple[Any, ...], dtype: DType, device: Any = None) -> Tensor:
    """A COO tensor from indices, values and a size, or an empty one from sizes."""
    parts = args if args and isinstance(args[0], Tensor) else (args or (0,),)
    return sparse_coo_tensor(*parts, dtype=dtype, device=device)


class _SparseType(type):
    dtype: DType

    def __call__(cls, *args: Any) -> Tensor:
        return from_older_arguments(args, cls.dtype)

    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, Tensor) and x.is_sparse and x._dtype is cls.dtype


# The older constructors, such as ``sparse.FloatTensor(indices, values, size)``.
TYPES = {f"{prefix}Tensor": _SparseType(f"{prefix}Tensor", (), {"dtype": dtype}) for dtype, prefix in PREFIXES.items()}

"""The standard's creation functions."""

from __future__ import annotations

from typing import Any

from .. import _api as tl
from .. import _dtypes
from .._core.tensor import Tensor
from .._dtypes import DType, Number
from .._shapes import Ints
from ..backends import _host, _selection
from ._publish import public


@public
def asarray(obj: Any, /, *, dtype: DType | None = None, device: Any = None, copy: bool | None = None) -> Tensor:
    """Return ``obj`` as a tensor. It shares the memory of an array where it can, and keeps the graph of tensors."""
    shared = obj if isinstance(obj, Tensor) else None
    if shared is None:
        device = _selection.get_backend().device if device is None else device
        array = _host.shared_array(obj)
        shared = None if array is None else tl.from_numpy(array)
    if shared is not None:
        result = shared.to(device=device, dtype=dtype, copy=bool(copy))
    else:
        result = tl.tensor(obj, dtype=dtype, device=device)
        result = _stacked(obj, result) if _has_graph(obj) else result
    if copy is False and result is not shared:
        raise ValueError(f"asarray: copy=False, but making {result._describe()} of this data needs a copy")
    return result


def _has_graph(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return not set(map(type, data)) <= {bool, int, float, complex} and any(map(_has_graph, data))
    return isinstance(data, Tensor) and data.requires_grad


def _stacked(data: Any, values: Tensor) -> Tensor:
    """``values``, which were read from nested sequences, with the graph of the tensors among those."""
    if not _has_graph(data):
        return values
    if isinstance(data, Tensor):
        return data.to(values).reshape(values._shape)
    return tl.stack([_stacked(*pair) for pair in zip(data, values)])


@public
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """Return a tensor that shares the memory of another library's array."""
    if isinstance(x, Tensor):
        return asarray(x, device=device, copy=copy)
    return tl.from_dlpack(x, device=device, copy=copy)


@public
def arange(
    start: float, /, stop: float | None = None, step: float = 1, *, dtype: DType | None = None, device: Any = None
) -> Tensor:
    """Return ``start, start + step, ...`` short of ``stop``. One argument is the stop."""
    start, stop = (0, start) if stop is None else (start, stop)
    if (stop > start) if step < 0 else (stop < start):  # PyTorch refuses an empty range
        start, stop = (each * 0 for each in (start, stop))
    return tl.arange(start, stop, step, dtype=dtype, device=device)


@public
def linspace(
    start: Number, stop: Number, /, num: int, *, dtype: DType | None = None, device: Any = None, endpoint: bool = True
) -> Tensor:
    """Return ``num`` evenly spaced values from ``start`` to ``stop``, or to one step short of it."""
    values = tl.linspace(start, stop, num if endpoint or num < 0 else num + 1, dtype=dtype, device=device)
    return values if endpoint else values[:-1]


@public
def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: DType | None = None, device: Any = None
) -> Tensor:
    """Return a matrix with ones on the diagonal ``k`` places above the main one."""
    rows, columns = (tl.arange(size, device=device) for size in (n_rows, n_rows if n_cols is None else n_cols))
    return (columns - rows[:, None] == k).to(dtype or _dtypes.get_default_dtype())


def _family(name: str) -> tuple[Any, Any]:
    def create(shape: Ints, *, dtype: DType | None = None, device: Any = None) -> Tensor:
        return getattr(tl, name)(shape, dtype=dtype, device=device)

    def create_like(x: Tensor, /, *, dtype: DType | None = None, device: Any = None) -> Tensor:
        return getattr(tl, f"{name}_like")(x, dtype=dtype, device=device)

    return public(create, name), public(create_like, f"{name}_like")


empty, empty_like = _family("empty")
ones, ones_like = _family("ones")
zeros, zeros_like = _family("zeros")


@public
def full(shape: Ints, fill_value: Number, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    """Return a tensor filled with one number."""
    return tl.full(shape, fill_value, dtype=dtype, device=device)


@public
def full_like(x: Tensor, /, fill_value: Number, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    """Return a tensor filled with one number, like ``x`` in all else."""
    return tl.full_like(x, fill_value, dtype=dtype, device=device)


@public
def meshgrid(*arrays: Tensor, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Return coordinate grids from coordinate vectors."""
    return tuple(grid.clone() for grid in tl.meshgrid(*arrays, indexing=indexing)) if arrays else ()


@public
def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Zero the elements above diagonal ``k``."""
    return x.tril(k)


@public
def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Zero the elements below diagonal ``k``."""
    return x.triu(k)

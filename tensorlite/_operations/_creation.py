"""Making tensors, and filling them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from .. import _device, _dtypes, _shapes
from .._core import writes
from .._core.storage import AS_ARRAY
from .._core.tensor import Tensor, wrap_foreign
from .._dispatch import Creation, Operand, as_number
from .._dispatch.publishing import function, method, named
from .._dispatch.shortcuts import planned
from .._dtypes import DType, Number
from .._shapes import Ints, Shape
from ..backends import _host, _kernels
from ..backends._backend import Array, Backend
from ..backends._selection import for_data, for_device


@Creation.define("empty")
def _empty(backend: Backend, *, shape: Shape, dtype: DType) -> Array:
    return _kernels.empty(backend, shape, backend._native[dtype])


@Creation.define("zeros")
def _zeros(backend: Backend, *, shape: Shape, dtype: DType) -> Array:
    return _kernels.zeros(backend, shape, backend._native[dtype])


@Creation.define("full")
def _full(backend: Backend, *, shape: Shape, dtype: DType, value: Number) -> Array:
    return _kernels.full(backend, shape, value, dtype)


@Creation.define("arange")
def _arange(backend: Backend, *, shape: Shape, dtype: DType) -> Array:
    return _kernels.cast(backend, backend.xp.arange(shape[0]), dtype)


@Creation.define("lift_fresh")
def _from_host(backend: Backend, *, shape: Shape, dtype: DType, values: Any) -> Array:
    return _kernels.from_host(backend, values)


def _leaf(made: Tensor, requires_grad: bool) -> Tensor:
    return made.requires_grad_() if requires_grad else made


def like(
    input: Tensor, device: Any, requires_grad: bool, memory_format: _device.memory_format, make: Callable[..., Tensor]
) -> Tensor:
    """``make(shape, device=...)``, on the device and in the layout of ``input`` unless told otherwise."""
    result = make(input._shape, device=for_data(input._backend) if device is None else device)
    if memory_format is not _device.memory_format.preserve_format:
        result = result.contiguous(memory_format=memory_format)
    elif (order := input._dense_order()) is not None:
        result = result._copy_in_order(order)
    return result.requires_grad_(requires_grad)


def finest_float(device: Any) -> DType:
    return _dtypes.float64 if _dtypes.float64 in for_device(device)._native else _dtypes.float32


def check_representable(op: str, value: Any, dtype: DType) -> Number:
    """Return a number for filling a tensor, unless it would overflow."""
    number = as_number(value.item() if isinstance(value, Tensor) and not value._shape else value)
    if number is None:
        raise TypeError(f"{op}: needs a number, got {type(value).__name__}")
    if dtype._differentiable:
        fits = not _dtypes.finfo(dtype).max < abs(number) < math.inf
    else:
        values = _dtypes.integer_range(dtype)
        fits = dtype is _dtypes.bool_ or (values.start or 1 - values.stop) <= number.real < values.stop
    if not fits or (number.imag and not dtype.is_complex and dtype is not _dtypes.bool_):
        raise RuntimeError(f"{op}: the value {number} cannot be converted to {dtype} without overflow")
    return number


def _host_data(item: Any, device: Any) -> Any:
    if not isinstance(item, Tensor):
        return item
    if not item._backend._has_values and not for_device(device)._has_values:  # only its shape and dtype will be kept
        item = item.new_zeros((), device="cpu").expand(item._shape)
    return item._to_host()


@function(out=False)
def tensor(data: Any, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """Return a copy of a number, an array, a tensor or nested sequences of them, with no history."""
    if isinstance(data, Tensor):
        return data.detach().to(device=device, dtype=dtype, copy=True).requires_grad_(requires_grad)
    if dtype is not None:
        for_device(device)._native_dtype(dtype)
    host = _host.from_data("tensor", data, dtype, lambda item: _host_data(item, device))
    made = _from_host(for_device(device), shape=host.shape, dtype=_host.dtype_of("tensor", host), values=host)
    return _leaf(made, requires_grad)


@function(out=False)
def from_numpy(ndarray: Any) -> Tensor:
    """Return a CPU tensor that shares the memory of a NumPy array."""
    _host.check_shareable("from_numpy", ndarray)
    return wrap_foreign(_host.plain_view(ndarray), for_device("cpu"), AS_ARRAY)


@function(out=False)
def as_tensor(data: Any, dtype: DType | None = None, device: Any = None) -> Tensor:
    """Like ``tensor``, but share the memory and the history of ``data`` where that is possible."""
    if isinstance(data, _host.ARRAY_TYPE):
        data, device = from_numpy(data), for_device(None).device if device is None else device
    return data.to(device=device, dtype=dtype) if isinstance(data, Tensor) else tensor(data, dtype=dtype, device=device)


@method()
def new_tensor(
    input: Tensor, data: Any, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """Like ``tensor``, with this tensor's dtype and device by default."""
    device = for_data(input._backend) if device is None else device
    return tensor(data, dtype=dtype or input._dtype, device=device, requires_grad=requires_grad)


def _family(name: str, what: str, op: Creation, **options: Any) -> Callable[..., Tensor]:
    """Publish ``name``, ``name_like`` and ``Tensor.new_name``."""

    @planned
    def create(
        *sizes: Ints,
        size: Ints | None = None,
        dtype: DType | None = None,
        device: Any = None,
        requires_grad: bool = False,
        memory_format: _device.memory_format | None = None,
    ) -> Tensor:
        if memory_format is not None:
            result = create(*sizes, size=size, dtype=dtype, device=device).contiguous(memory_format)
            return result.requires_grad_(requires_grad)
        if not sizes and size is None:
            raise TypeError(f"{name}: needs a size")
        shape = _shapes.as_shape(name, sizes if size is None else size)
        made = op(for_device(device), shape=shape, dtype=dtype or _dtypes.get_default_dtype(), **options)
        return _leaf(made, requires_grad)

    @planned
    def create_like(
        input: Tensor,
        *,
        dtype: DType | None = None,
        device: Any = None,
        requires_grad: bool = False,
        memory_format: _device.memory_format = _device.memory_format.preserve_format,
    ) -> Tensor:
        return like(input, device, requires_grad, memory_format, functools.partial(create, dtype=dtype or input._dtype))

    @planned
    def create_new(
        input: Tensor,
        *sizes: Ints,
        size: Ints | None = None,
        dtype: DType | None = None,
        device: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:
        device = for_data(input._backend) if device is None else device
        return create(*sizes, size=size, dtype=dtype or input._dtype, device=device, requires_grad=requires_grad)

    function(out=False)(named(f"{name}_like", f"Return {what}, like ``input`` in all else.", create_like))
    method()(named(f"new_{name}", f"Return {what}, with this tensor's dtype and device by default.", create_new))
    return function()(named(name, f"Return {what}.", create))


empty = _family("empty", "uninitialised values", _empty)
zeros = _family("zeros", "zeros", _zeros)
ones = _family("ones", "ones", _full, value=1)


@function()
@planned
def full(
    size: Ints, fill_value: Number, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """Return a tensor filled with one number, whose type gives the default dtype."""
    shape = _shapes.as_shape("full", size)
    dtype = dtype or _dtypes.dtype_of_number(check_representable("full", fill_value, _dtypes.complex128))
    value = check_representable("full", fill_value, dtype)
    return _leaf(_full(for_device(device), shape=shape, dtype=dtype, value=value), requires_grad)


@function(out=False)
@planned
def full_like(
    input: Tensor,
    fill_value: Number,
    *,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
    memory_format: _device.memory_format = _device.memory_format.preserve_format,
) -> Tensor:
    """Return a tensor filled with one number, like ``input`` in all else."""
    make = functools.partial(full, fill_value=fill_value, dtype=dtype or input._dtype)
    return like(input, device, requires_grad, memory_format, make)


@method()
@planned
def new_full(
    input: Tensor,
    size: Ints,
    fill_value: Number,
    *,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Like ``full``, with this tensor's dtype and device by default."""
    device = for_data(input._backend) if device is None else device
    return full(size, fill_value, dtype=dtype or input._dtype, device=device, requires_grad=requires_grad)


def as_filler(op: str, input: Tensor, value: Operand) -> Tensor:
    """A value to fill ``input`` with, as a 0-d tensor."""
    if not isinstance(value, Tensor):
        return new_full(input, (), check_representable(op, value, input._dtype))
    if value._shape:
        raise RuntimeError(f"{op}: value must be a number or a 0-d tensor, got shape {value._shape}")
    return value


@method()
@planned
def fill_(input: Tensor, value: Operand) -> Tensor:
    """Set every element to ``value``."""
    value = as_filler("fill_", input, value)
    repeated = tuple(
        0 if size > 1 and not stride else slice(None) for size, stride in zip(input._shape, input._strides())
    )
    writes.write("fill_", input[repeated] if 0 in repeated else input, value.to(input.device))
    return input


@function(out=False)
def fill(input: Tensor, value: Operand) -> Tensor:
    """Return a tensor like ``input`` in which every element is ``value``."""
    return fill_(input.clone(), value)


@function(out=False)
def scalar_tensor(s: Number, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """Return a 0-d tensor, of the default dtype unless told otherwise."""
    return full((), s, dtype=dtype or _dtypes.get_default_dtype(), device=device, requires_grad=requires_grad)


@method()
def apply_(input: Tensor, callable: Callable[[Any], Number]) -> Tensor:
    """Replace each element by ``callable(element)``. It runs in Python, and so is slow."""
    return map_(input, input, lambda element, _: callable(element))


@method()
def map_(input: Tensor, tensor: Tensor, callable: Callable[[Any, Any], Number]) -> Tensor:
    """Replace each element by ``callable(element, other)``, with the others from ``tensor``, which broadcasts."""
    if input.requires_grad or tensor.requires_grad:
        raise RuntimeError("map_: cannot be called on a tensor that requires grad. Use detach().")
    results = map(callable, input.reshape(-1).tolist(), tensor.expand(input._shape).reshape(-1).tolist())
    return input.copy_(new_tensor(input, list(results)).view(input._shape))


@method()
@planned
def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(input, 0)


def _counting(count: int, dtype: DType, device: Any) -> Tensor:
    """0, 1, 2, ... in the widest dtype of the kind of ``dtype`` that the backend has."""
    wide = _dtypes.promote_types(dtype, _dtypes.float64) if dtype._differentiable else _dtypes.int64
    backend = for_device(device)
    return _arange(
        backend, shape=_shapes.as_shape("arange", (count,)), dtype=wide if wide in backend._native else dtype
    )


@function()
@planned
def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    *,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return ``start, start + step, ...`` up to but not including ``end``. One argument is the end."""
    if end is dtype is None and type(start) is int and start >= 0 and step == 1 and type(step) is int:
        return _leaf(_counting(start, _dtypes.int64, device), requires_grad)
    given = (0, start, step) if end is None else (start, end, step)
    start, end, step = (
        each if type(each) is int else check_representable("arange", each, _dtypes.float64) for each in given
    )
    if dtype is _dtypes.int64 and math.isfinite(end - start):  # as in PyTorch, only here is the end truncated too
        start, end, step = int(start), int(end), int(step)
    if not step or not math.isfinite(end - start) or (end - start) * step < 0:
        raise RuntimeError(f"arange: cannot get from {start} to {end} in steps of {step}")
    whole = all(isinstance(each, int) for each in (start, end, step))
    dtype = dtype or (_dtypes.int64 if whole else _dtypes.get_default_dtype())
    count = -((start - end) // step) if whole else math.ceil((end - start) / step)
    if not dtype._differentiable:
        start, step = int(start), int(step)
    values = _counting(count, dtype, device)
    values = values if (start, step) == (0, 1) else values * step + start
    return values.to(dtype).requires_grad_(requires_grad)


def _spaced(op: str, start: Any, end: Any, steps: int, dtype: DType | None, device: Any) -> tuple[Tensor, DType]:
    """Evenly spaced values in the widest dtype, and the dtype that the result should have."""
    start, end = (check_representable(op, each, _dtypes.complex128) for each in (start, end))
    natural = _dtypes.dtype_of_number(1.0 * start * end)
    if operator.index(steps) < 0:
        raise RuntimeError(f"{op}: steps must not be negative, got {steps}")
    if natural.is_complex and not (dtype or natural).is_complex:
        raise RuntimeError(f"{op}: complex ends need a complex dtype, got {dtype}")
    if dtype is not None and not dtype._differentiable:
        start, end = int(start), int(end)
    step = (end - start) / max(steps - 1, 1)
    places = _counting(steps, _dtypes.float32, device)
    # Each half counts from its own end, so that both ends are exact.
    return (start + places * step).where(places < steps / 2, end - (steps - 1 - places) * step), dtype or natural


@function()
@planned
def linspace(
    start: Any, end: Any, steps: int, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """Return ``steps`` evenly spaced values from ``start`` to ``end``, both included."""
    values, dtype = _spaced("linspace", start, end, steps, dtype, device)
    return values.to(dtype).requires_grad_(requires_grad)


@function()
def logspace(
    start: Any,
    end: Any,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return ``base ** linspace(start, end, steps)``."""
    exponents, dtype = _spaced("logspace", start, end, steps, dtype, device)
    return (base**exponents).to(dtype).requires_grad_(requires_grad)


@function()
@planned
def eye(
    n: int, m: int | None = None, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """Return an ``n`` by ``m`` matrix with ones on its diagonal."""
    rows, columns = (arange(size, device=device) for size in _shapes.as_shape("eye", (n, n if m is None else m)))
    return (rows.unsqueeze(1) == columns).to(dtype or _dtypes.get_default_dtype()).requires_grad_(requires_grad)

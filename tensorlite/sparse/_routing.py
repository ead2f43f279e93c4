"""How ops reach their sparse forms.

Primitives have rules, so the ops that are written in them need none. While a public op runs, elementwise results
stay a pattern plus one value for the rest, so a chain of them is judged at its end, as one function.
"""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any

from .. import _device
from .._core import writes
from .._core.modes import LOCAL, no_grad
from .._core.storage import View
from .._core.tensor import Tensor
from .._core.watching import DENSE_FALLBACKS
from .._dispatch import Pointwise, Primitive, ViewPrimitive
from ..autograd._frames import PACKAGE
from ..backends._backend import Backend
from ..ops._export import F
from ._creation import from_older_arguments
from ._elementwise import pointwise, settled
from ._pattern import Pattern, take
from ._tensor import COOTensor, SparseTensor, build, overwrite

_RULES: dict[str, Callable[..., Any]] = {}


class DenseFallbackWarning(UserWarning):
    """An op with no sparse form has made a sparse tensor dense."""

    __module__ = __package__


class _Local(threading.local):
    op: str | None = None  # the public op that is running on sparse tensors
    writing = False  # whether it writes into one


_LOCAL = _Local()


def rule(*names: str) -> Callable[[F], F]:
    """Register ``function(op, *operands, **options)`` for primitives. It may return ``NotImplemented``."""

    def register(function: F) -> F:
        _RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _mapped(convert: Callable[[SparseTensor], Any], value: Any) -> Any:
    if isinstance(value, SparseTensor):
        return convert(value)
    if isinstance(value, tuple) and any(isinstance(each, SparseTensor) for each in value):
        return tuple.__new__(type(value), [_mapped(convert, each) for each in value])
    return value


def _not_sparse(op: str) -> RuntimeError:
    return RuntimeError(f"{op}: the result is not sparse, so a sparse tensor cannot hold it. Use the out-of-place op.")


class Router:
    """What the layers below call when they meet a sparse tensor."""

    def applies(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        for arg in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(arg, SparseTensor):
                return _LOCAL.op is None
        return False

    def call(self, name: str, op: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        first = args[0] if args else None
        _LOCAL.op, _LOCAL.writing = name, name.endswith("_") and isinstance(first, SparseTensor)
        try:
            if name in ("zeros_like", "empty_like") and isinstance(first, SparseTensor):
                return _nothing_like(first, **kwargs)
            if name == "new" and isinstance(first, COOTensor):  # how older optimizers make a sparse update
                return from_older_arguments(args[1:], first._dtype, first.device)
            if name in ("zero_", "copy_") and isinstance(first, SparseTensor):
                source = _nothing_like(first) if name == "zero_" else (*args, *kwargs.values())[1]
                return self.write(name, first, source.to(first.device), None)
            return _mapped(settled, op(*args, **kwargs))
        finally:
            _LOCAL.op, _LOCAL.writing = None, False

    def primitive(self, op: Primitive, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if isinstance(op, Pointwise):
            result = pointwise(op, operands, options)
            return result if _LOCAL.op else _mapped(settled, result)
        source, operands = operands[0], _mapped(lambda x: settled(x, lambda x: self.fall_back(op.name, x)), operands)
        result = NotImplemented
        if op.name in _RULES and any(isinstance(x, SparseTensor) for x in operands):
            result = _RULES[op.name](op, *operands, **options)
        if result is NotImplemented:
            result = op(*_mapped(lambda x: self.fall_back(op.name, x), operands), **options)
        if isinstance(op, ViewPrimitive):
            result._view = View(source, None, result._version, source._epoch, writes.SPARSE_COPY)
        return result

    def fall_back(self, name: str, x: SparseTensor) -> Tensor:
        name = _LOCAL.op or name
        if _LOCAL.writing:
            raise _not_sparse(name)
        DENSE_FALLBACKS[name] += 1
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE):
            frame, level = frame.f_back, level + 1
        message = f"{name} has no sparse form here, so a tensor of shape {x._shape} was made dense"
        warnings.warn(message, DenseFallbackWarning, stacklevel=level)
        return x._dense()

    def write(self, op: str, target: SparseTensor, value: Tensor, index: Any) -> Tensor:
        if index is not None or not isinstance(
            value := _mapped(lambda x: settled(x, lambda x: None), value), SparseTensor
        ):
            raise _not_sparse(op)
        resizes = not target.numel() and not op.endswith("_") and target.layout is value.layout
        if target._shape != value._shape and not resizes:
            raise RuntimeError(
                f"{op}: the result has shape {value._shape}, which must match the output's {target._shape}"
            )
        writes.check_writable(op, target, LOCAL.state.recording and (target.requires_grad or value.requires_grad))
        if resizes:
            target._replace_with(value.to(target._dtype, copy=True))
        overwrite(target, value)
        return target

    def update(self, op: str, compute: Callable[..., Tensor], target: Tensor, args: Any, kwargs: Any) -> bool:
        """Do an in-place op, and return whether it was one for sparse code to do."""
        if isinstance(target, SparseTensor):
            tracked = any(getattr(x, "requires_grad", False) for x in (target, *args, *kwargs.values()))
            before = target.clone() if tracked and LOCAL.state.recording else target  # a gradient may need these values
            outer = _LOCAL.op, _LOCAL.writing
            _LOCAL.op, _LOCAL.writing = op, True
            try:
                result = compute(before, *[before if x is target else x for x in args], **kwargs)
            finally:
                _LOCAL.op, _LOCAL.writing = outer
            writes.check_castable(op, result, target)
            self.write(op, target, result, None)
            return True
        if op in ("add_", "sub_", "subtract_") and len(args) == 1 and isinstance(other := args[0], SparseTensor):
            if other._shape != target._shape or other._fill is not None:
                return False
            pattern, values = other._entries()
            result = compute(take(target, *pattern.indices), values, **kwargs)
            writes.check_castable(op, result, target)
            writes.write(op, target, result, pattern.indices)
            return True
        return False

    def moved(self, x: SparseTensor, backend: Backend) -> Tensor:
        pattern, values = x._entries()
        there = Pattern(pattern.sizes, [index.to(backend) for index in pattern.indices], True, pattern.index_dtype)
        return build(there, values.to(backend), x.is_sparse_csr)


def _nothing_like(x: SparseTensor, *, layout: Any = None, requires_grad: bool = False, **placement: Any) -> Tensor:
    if layout is _device.layout.strided:
        return x.new_zeros(x._shape, requires_grad=requires_grad, **placement)
    with no_grad():
        pattern, values = x._cell
        empty = build(pattern.picked(pattern.indices[0][:0], True), values[:0].clone(), x.is_sparse_csr)
        return empty.to(**placement).requires_grad_(requires_grad)


SparseTensor._router = Router()

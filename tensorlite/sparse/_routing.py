"""How ops reach their sparse forms.

Primitives have rules, so the ops that are written in them need none. While a public op runs, elementwise results
stay a pattern plus one value for the rest, so a chain of them is judged at its end, as one function.
"""

from __future__ import annotations

import functools
import threading
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

from .. import _device
from .._core import writes
from .._core.frames import user_stacklevel
from .._core.interception import CallHook, Mode
from .._core.modes import LOCAL, no_grad
from .._core.nested import mapped
from .._core.storage import View
from .._core.tensor import Tensor
from .._dispatch import Pointwise, ViewPrimitive
from .._dispatch.families import convert_tensors
from .._dispatch.publishing import F
from ._creation import from_older_arguments
from ._elementwise import pointwise, settled
from ._pattern import take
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
    """Convert a sparse tensor, or those among an op's operands or results."""
    return mapped(lambda x: convert(x) if isinstance(x, SparseTensor) else x, value, _is_whole)


def _is_whole(container: Any) -> bool:
    return not isinstance(container, tuple)  # a list here is data, as from tolist(), and can be long


def _not_sparse(op: str) -> RuntimeError:
    return RuntimeError(f"{op}: the result is not sparse, so a sparse tensor cannot hold it. Use the out-of-place op.")


class Router(CallHook, Mode):
    """The format of sparse tensors, which gets their primitives, and the hook that sees their public calls."""

    rank = 2

    def __init__(self) -> None:
        self.fallbacks: Counter[str] = Counter()  # how often each op has made a sparse tensor dense

    def applies(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        for arg in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(arg, SparseTensor):
                return _LOCAL.op is None
        return False

    def call(self, name: str, op: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        first = args[0] if args else None
        _LOCAL.op = name.strip("_") if name.startswith("__") else name
        _LOCAL.writing = _LOCAL.op.endswith("_") and isinstance(first, SparseTensor)
        try:
            if name in ("zeros_like", "empty_like") and isinstance(first, SparseTensor):
                return _nothing_like(first, **kwargs)
            if name == "new" and isinstance(first, COOTensor):  # how older optimizers make a sparse update
                return from_older_arguments(args[1:], first._dtype, first.device)
            if name == "resize_as_" and isinstance(first, COOTensor) and not first._nnz():  # and an empty update
                first.data = _nothing_like((*args, *kwargs.values())[1], dtype=first._dtype)
                return first
            if name in ("zero_", "copy_") and isinstance(first, SparseTensor):
                source = _nothing_like(first) if name == "zero_" else (*args, *kwargs.values())[1]
                return self.write(name, first, source.to(first.device), None)
            return _mapped(settled, op(*args, **kwargs))
        finally:
            _LOCAL.op, _LOCAL.writing = None, False

    def primitive(self, op: Any, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if op is writes.COPY or op is writes.PUT:
            target, value = operands
            if target._is_sparse:
                return self.write(options["op"], target, value, options["index"] or None)
            return op(target, value.to_dense(), **options)
        if isinstance(op, Pointwise):
            result = pointwise(op, operands, options)
            return result if _LOCAL.op else _mapped(settled, result)
        source, operands = operands[0], _mapped(lambda x: settled(x, lambda x: self.fall_back(op.name, x)), operands)
        result = NotImplemented
        if op.name in _RULES and any(isinstance(x, SparseTensor) for x in operands):
            result = _RULES[op.name](op, *operands, **options)
        if result is NotImplemented:
            dense = functools.partial(_mapped, functools.partial(self.fall_back, op.name))
            result = op(*dense(operands), **convert_tensors(op, options, dense))
        if isinstance(op, ViewPrimitive):
            result._view = View(source, None, result._version, source._notes.epoch, writes.SPARSE_COPY)
        return result

    def fall_back(self, name: str, x: SparseTensor) -> Tensor:
        name = _LOCAL.op or name
        if _LOCAL.writing:
            raise _not_sparse(name)
        self.fallbacks[name] += 1
        message = f"{name} has no sparse form here, so a tensor of shape {x._shape} was made dense"
        warnings.warn(message, DenseFallbackWarning, stacklevel=user_stacklevel())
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


def _nothing_like(x: SparseTensor, *, layout: Any = None, requires_grad: bool = False, **placement: Any) -> Tensor:
    if layout is _device.layout.strided:
        return x.new_zeros(x._shape, requires_grad=requires_grad, **placement)
    with no_grad():
        pattern, values = x._cell
        empty = build(pattern.picked(pattern.indices[0][:0], True), values[:0].clone(), x.layout)
        return empty.to(**placement).requires_grad_(requires_grad)


ROUTER = SparseTensor._router = Router()

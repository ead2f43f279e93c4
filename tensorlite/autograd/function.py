"""Ops whose gradient the user writes."""

from __future__ import annotations

import functools
import inspect
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from .._core import writes
from .._core.graph import Bundle, Edges, Joint, Node
from .._core.interception import Mode, transforms
from .._core.modes import LOCAL, no_grad
from .._core.overriding import PLAIN_TENSORS
from .._core.saved import as_plain, save
from .._core.storage import View
from .._core.tensor import Tensor
from ..backends._selection import get_backend
from .anomaly_mode import _note_origin

__all__ = ["Function", "FunctionCtx", "InplaceFunction", "once_differentiable"]


class FunctionCtx:
    """What ``forward`` hands to ``backward``. Any attribute may be set on it; tensors go in ``save_for_backward``."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._to_save: tuple[Tensor | None, ...] = ()
        self._for_forward: tuple[Tensor | None, ...] = ()
        self._in_jvp = False
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materialize = True
        self._node: Callable[[], _FunctionNode | None] = lambda: None

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for ``saved_tensors``, which raises if one has been changed since."""
        for position, tensor in enumerate(tensors):
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(f"save_for_backward: can only save tensors, but argument {position} is {type(tensor)}")
        self._to_save = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        node = self._node()
        if self._in_jvp or node is None:
            return self._for_forward if self._in_jvp else self._to_save
        if node.saved is None:
            raise node.freed()
        return tuple(each and each.unpack(node) for each in node.saved)

    saved_variables = saved_tensors  # the older name

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for ``saved_tensors`` in ``jvp``."""
        self._for_forward = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that ``forward`` changed in place. It must return them too."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare the outputs that have no gradient."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """With False, ``backward`` gets None and not zeros for an output that has no gradient."""
        self._materialize = value

    def _hand_to(self, node: _FunctionNode, outputs: dict[int, int]) -> None:
        """From now on the node keeps the saved tensors. ``outputs`` numbers those that are its outputs, by their id."""
        node.saved = [None if x is None else save(x, node.name(), outputs.get(id(x))) for x in self._to_save]
        self._to_save = self._dirty = ()
        self._node = weakref.ref(node)


class _FunctionNode(Joint):
    __slots__ = ("function", "ctx", "is_tensor")
    keeps_subclasses = True
    function: type[Function]
    ctx: FunctionCtx
    is_tensor: list[bool]

    def backward(self, grad: Bundle, edges: Edges) -> Sequence[Any]:
        grads = [grad.get(index) for index in range(len(self.outputs))]
        if self.ctx._materialize:
            like = next(iter(grad.values()))
            for index, output in enumerate(self.outputs):
                if output is not None and grads[index] is None:
                    grads[index] = like.new_zeros(output.shape, dtype=output.dtype, device=output.backend)
        parts = run_backward(self.function, self.ctx, grads)
        for position, (part, is_tensor) in enumerate(zip(parts, self.is_tensor)):
            if part is not None and not is_tensor:
                raise RuntimeError(f"{self.name()} returned a gradient for input {position}, which is not a tensor")
            if part is not None and not isinstance(part, Tensor):
                raise TypeError(f"{self.name()} must return tensors or None, but gradient {position} is {type(part)}")
        return [None if part is None else as_plain(part) for part in parts]

    def name(self) -> str:
        return f"{self.function.__name__}Backward"


class Function:
    """Subclass this with static methods ``forward(ctx, *inputs)`` and ``backward(ctx, *grads)``, and call ``apply``.

    ``forward`` may instead leave out ``ctx``, and a static ``setup_context(ctx, inputs, output)`` fill it in.
    Forward mode calls a static ``jvp(ctx, *tangents)``, and with none it differentiates ``backward``. ``vmap`` calls a
    static ``vmap(info, in_dims, *inputs)``, and with none it maps the other methods.
    """

    forward: Callable[..., Any]
    setup_context: Callable[..., None] | None = None
    jvp: Callable[..., Any] | None = None
    vmap: Callable[..., Any] | None = None
    generate_vmap_rule = False  # PyTorch needs this to be true before it maps the methods

    @classmethod
    def backward(cls, ctx: Any, /, *grad_outputs: Any) -> Any:
        if not hasattr(cls, "vjp"):  # another name for it
            raise NotImplementedError(f"{cls.__name__} needs a backward method to be differentiated")
        return cls.vjp(ctx, *grad_outputs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"{type(self).__name__}: make forward and backward static methods, and call .apply(...)")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run ``forward``, and record ``backward`` as its gradient."""
        if not hasattr(cls, "forward"):
            raise NotImplementedError(f"{cls.__name__} needs a forward method")
        if kwargs or cls.setup_context is not None:
            context_slots = (None,) if cls.setup_context is None else ()
            bound = inspect.signature(cls.forward).bind(*context_slots, *args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args[len(context_slots) :], bound.kwargs
        returned, ctx = call(cls, args, kwargs)
        ctx._for_forward = ctx._constant = ()  # or an output among them would keep its own node alive
        return returned


InplaceFunction = Function  # older programs derive from this to use mark_dirty


def call(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], below: Mode | None = None
) -> tuple[Any, FunctionCtx]:
    """Apply a Function, through the modes that transform: all of them, or those that are older than ``below``."""
    modes = transforms()
    if modes := modes if below is None else modes[: modes.index(below)]:
        return modes[-1].function(function, args, kwargs)
    edges, ctx = edges_of(args), context_for(args)
    returned = run_forward(function, ctx, args, kwargs)
    outputs = returned if isinstance(returned, tuple) else (returned,)
    if LOCAL.state.recording and any(edges):
        results = _record(function, ctx, args, edges, outputs)
    else:
        results = [_untracked(output, ctx, args) for output in outputs]
        if all(map(operator.is_, results, outputs)):  # a named tuple stays one
            return returned, ctx
    return tuple(results) if isinstance(returned, tuple) else results[0], ctx


def edges_of(args: Sequence[Any]) -> Edges:
    return [arg._current_node() if isinstance(arg, Tensor) else None for arg in args]


def context_for(args: Sequence[Any]) -> FunctionCtx:
    return FunctionCtx(tuple(edge is not None for edge in edges_of(args)))


def run_forward(function: Any, ctx: FunctionCtx, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with no_grad():
        if function.setup_context is None:
            returned = function.forward(ctx, *args, **kwargs)
        else:
            returned = function.forward(*args, **kwargs)
            function.setup_context(ctx, args, returned)
    for tensor in ctx._dirty:
        writes.count_write(tensor)
    return returned


def run_backward(function: Any, ctx: FunctionCtx, grads: Sequence[Any]) -> list[Any]:
    """One gradient for each input."""
    returned, count = function.backward(ctx, *grads), len(ctx.needs_input_grad)
    parts = list(returned) if isinstance(returned, tuple | list) else [returned]
    while len(parts) > count and parts[-1] is None:
        parts.pop()
    if len(parts) != count:
        name = f"{function.__name__}Backward"
        raise RuntimeError(f"{name} returned an incorrect number of gradients (expected {count}, got {len(parts)})")
    return parts


def is_differentiable(output: Any, ctx: FunctionCtx) -> bool:
    return isinstance(output, Tensor) and output._dtype._differentiable and _position(output, ctx._constant) is None


def node_for(function: Any, ctx: FunctionCtx, args: Sequence[Any], edges: Edges, outputs: Any) -> _FunctionNode:
    if any(_position(tensor, outputs) is None for tensor in ctx._dirty):
        raise RuntimeError(f"{function.__name__}: a tensor given to mark_dirty must be returned by forward")
    node = _FunctionNode(edges, outputs, get_backend())
    node.function, node.ctx, node.is_tensor = function, ctx, [isinstance(arg, Tensor) for arg in args]
    _note_origin(node)
    return node


def _position(tensor: Any, among: Sequence[Any]) -> int | None:
    return next((position for position, each in enumerate(among) if each is tensor), None)


def _untracked(output: Any, ctx: FunctionCtx, args: Sequence[Any]) -> Any:
    """An output with no gradient. It brings no history out of ``forward``, and is an input only if that is dirty."""
    if not isinstance(output, Tensor):
        return output
    is_passed_on = _position(output, args) is not None and _position(output, ctx._dirty) is None
    return _twin(output) if is_passed_on or output.requires_grad else output


def _twin(output: Tensor) -> Tensor:
    """An alias that keeps a subclass, and its attributes."""
    if type(output) in PLAIN_TENSORS:
        return output._alias()
    twin = output._alias(type(output))
    vars(twin).update(vars(output))
    return twin


def _tracked(output: Tensor, args: Sequence[Any], node: Node) -> Tensor:
    """An output on the tape. A new tensor goes there itself, since ``backward`` may read it from ``ctx``."""
    result = _twin(output)
    source = next((x for x in args if isinstance(x, Tensor) and x._storage is output._storage is not None), None)
    if source is not None:
        base = source if source._view is None else source._view.base
        result._view = View(base, None, result._version, base._notes.epoch, "that a custom Function returned")
    elif type(output) is Tensor and output._view is None and not output.requires_grad:
        result = output
    result._node = node
    return result


def _record(function: type[Function], ctx: FunctionCtx, args: Sequence[Any], edges: Edges, outputs: Any) -> list[Any]:
    node, results, recorded = node_for(function, ctx, args, edges, outputs), list(outputs), {}
    for index, output in enumerate(outputs):
        if not is_differentiable(output, ctx):
            results[index] = _untracked(output, ctx, args)
        elif _position(output, ctx._dirty) is not None:
            writes.record_overwrite(function.__name__, output, node.output(index))
            recorded[id(output)] = index
        else:
            results[index] = _tracked(output, args, node.output(index))
            if _position(output, args) is None:
                recorded[id(output)] = index
    ctx._hand_to(node, recorded)
    return results


class _NotTwice(Function):
    @staticmethod
    def forward(ctx: Any, count: int, *tensors: Any) -> Any:
        return tensors[:count]

    @staticmethod
    def backward(ctx: Any, /, *grads: Any) -> Any:
        raise RuntimeError("backward: trying to differentiate twice a function marked with @once_differentiable")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a ``backward`` that cannot itself be differentiated, so that trying raises."""

    @functools.wraps(backward)
    def guarded(ctx: FunctionCtx, *grads: Any) -> Any:
        with no_grad():
            returned = backward(ctx, *grads)
        if not LOCAL.state.recording:
            return returned
        parts = returned if isinstance(returned, tuple) else (returned,)
        return _NotTwice.apply(len(parts), *parts, *grads, *ctx.saved_tensors)

    return guarded

"""The hooks that run around a module's forward and backward passes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._core.graph import RemovableHandle
from ..._core.modes import LOCAL
from ..._core.tensor import Tensor
from ...autograd import Function

Gradients = tuple[Tensor | None, ...]
Tables = dict[str, dict[int, Any]]

# The tables of hooks by id, under the attribute names by which programs look into them.
CALL_HOOKS = PRE, POST, BACKWARD_PRE, BACKWARD = (
    "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks",
)  # fmt: skip

GLOBAL_HOOKS: Tables = {}  # for every module


class Hook(NamedTuple):
    """A hook with options. One without is in its table as it is."""

    function: Callable[..., Any]
    with_kwargs: bool = False
    always: bool = False
    on_last_op: bool = False

    def add_to(self, table: dict[int, Any], prepend: bool = False) -> RemovableHandle:
        return RemovableHandle(table, self if any(self[1:]) else self.function, prepend)


def hooks_in(name: str, own: Tables) -> list[Hook]:
    found = *GLOBAL_HOOKS.get(name, {}).values(), *own.get(name, {}).values()
    return [hook if isinstance(hook, Hook) else Hook(hook) for hook in found]


def call_with_hooks(module: Any, tables: Tables, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not any(tables.values()) and not any(GLOBAL_HOOKS.values()):  # they have all been removed
        return module.forward(*args, **kwargs)
    after, output = hooks_in(POST, tables), None
    backward = _BackwardHooks(module, hooks_in(BACKWARD_PRE, tables), hooks_in(BACKWARD, tables))

    def run(hook: Hook) -> Any:
        returned = hook.function(module, args, *((kwargs,) if hook.with_kwargs else ()), output)
        return output if returned is None else returned

    try:
        for hook in hooks_in(PRE, tables):
            if hook.with_kwargs:
                args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
            elif (returned := hook.function(module, args)) is not None:
                args = returned if isinstance(returned, tuple) else (returned,)
        args = backward.watch_inputs(args)
        output = module.forward(*args, **kwargs)
        while after:
            output = run(after.pop(0))
    except Exception:
        for hook in after:
            if hook.always:
                run(hook)
        raise
    return backward.watch_outputs(output)


class _Tap(Function):
    """The identity, which shows the gradients of all its arguments to a callback at once."""

    @staticmethod
    def forward(ctx: Any, callback: Callable[[Gradients], Gradients], *values: Any) -> Any:
        ctx.callback = callback
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(x for x in values if isinstance(x, Tensor) and not x.requires_grad))
        return values

    @staticmethod
    def backward(ctx: Any, /, *grads: Any) -> Any:
        return None, *ctx.callback(grads)


class _BackwardHooks:
    """The backward hooks of one call of a module."""

    def __init__(self, module: Any, before: list[Hook], after: list[Hook]) -> None:
        self.module, self.before = module, [hook.function for hook in before]
        self.after = [hook.function for hook in after if not hook.on_last_op]
        self.on_last_op = [hook.function for hook in after if hook.on_last_op]
        self.active = LOCAL.state.recording and bool(self.before or self.after)
        self.grad_outputs: Gradients = ()
        self.constant_inputs: int | None = None  # how many there are, if no input needs a gradient

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if not (self.active and any(isinstance(x, Tensor) and x.requires_grad for x in args)):
            self.constant_inputs = len(args)
            return args
        return _Tap.apply(self._at_inputs, *args)

    def watch_outputs(self, output: Any) -> Any:
        for hook in self.on_last_op:
            if (node := _first_tensor(output).grad_fn) is not None:
                node.register_hook(functools.partial(hook, self.module))
        if not self.active:
            return output
        if not isinstance(output, tuple):
            return _Tap.apply(self._at_outputs, output)[0]
        watched = _Tap.apply(self._at_outputs, *output)
        return type(output)(*watched) if hasattr(output, "_fields") else watched

    def _at_outputs(self, grads: Gradients) -> Gradients:
        for hook in self.before:
            grads = _replaced(grads, hook(self.module, grads))
        self.grad_outputs = grads
        if self.constant_inputs is not None:
            self._at_inputs((None,) * self.constant_inputs)
        return grads

    def _at_inputs(self, grads: Gradients) -> Gradients:
        grad_outputs, self.grad_outputs = self.grad_outputs, ()
        for hook in self.after if grad_outputs else ():
            grads = _replaced(grads, hook(self.module, grads, grad_outputs))
        return grads


def _replaced(grads: Gradients, returned: Sequence[Tensor | None] | None) -> Gradients:
    if returned is not None and len(returned) != len(grads):
        raise RuntimeError(f"a backward hook returned {len(returned)} gradients, but must return {len(grads)}")
    return grads if returned is None else tuple(returned)


def _first_tensor(output: Any) -> Tensor:
    while not isinstance(output, Tensor):
        output = next(iter(output.values())) if isinstance(output, dict) else output[0]
    return output


def _for_every_module(name: str, hook: Hook) -> RemovableHandle:
    return hook.add_to(GLOBAL_HOOKS.setdefault(name, {}))


def register_module_forward_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Like ``Module.register_forward_pre_hook``, for every module."""
    return _for_every_module(PRE, Hook(hook))


def register_module_forward_hook(
    hook: Callable[..., Any], *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """Like ``Module.register_forward_hook``, for every module."""
    return _for_every_module(POST, Hook(hook, with_kwargs, always_call))


def register_module_full_backward_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Like ``Module.register_full_backward_pre_hook``, for every module."""
    return _for_every_module(BACKWARD_PRE, Hook(hook))


def register_module_full_backward_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Like ``Module.register_full_backward_hook``, for every module."""
    return _for_every_module(BACKWARD, Hook(hook))


def register_module_backward_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Like ``Module.register_backward_hook``, for every module."""
    return _for_every_module(BACKWARD, Hook(hook, on_last_op=True))

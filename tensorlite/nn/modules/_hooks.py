"""Running a module's hooks around its forward and backward passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._core.modes import LOCAL
from ..._core.tensor import Tensor
from ...autograd import Function

Gradients = tuple[Tensor | None, ...]


class Hook(NamedTuple):
    when: str
    function: Callable[..., Any]
    with_kwargs: bool = False
    always: bool = False


def call_with_hooks(module: Any, hooks: list[Hook], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    after = [hook for hook in hooks if hook.when == "after forward"]
    backward = _BackwardHooks(module, hooks)
    output = None

    def run(hook: Hook) -> Any:
        returned = hook.function(module, args, *((kwargs,) if hook.with_kwargs else ()), output)
        return output if returned is None else returned

    try:
        for hook in hooks:
            if hook.when != "before forward":
                continue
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

    def __init__(self, module: Any, hooks: list[Hook]) -> None:
        self.module = module
        self.before = [hook.function for hook in hooks if hook.when == "before backward"]
        self.after = [hook.function for hook in hooks if hook.when == "after backward"]
        self.active = LOCAL.state.recording and bool(self.before or self.after)
        self.grad_outputs: Gradients = ()
        self.constant_inputs: int | None = None  # how many there are, if no input needs a gradient

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if not (self.active and any(isinstance(x, Tensor) and x.requires_grad for x in args)):
            self.constant_inputs = len(args)
            return args
        return _Tap.apply(self._at_inputs, *args)

    def watch_outputs(self, output: Any) -> Any:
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

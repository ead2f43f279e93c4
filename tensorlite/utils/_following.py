"""Following the calls of all of a model's layers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ..nn import Module


@contextlib.contextmanager
def following(model: Module, before: Callable[..., None], after: Callable[..., None]) -> Iterator[None]:
    """Call ``before(layer, name, depth, args, kwargs)`` and ``after(layer, name, output)`` around each layer."""
    names = {id(layer): name for name, layer in model.named_modules()}  # a copy of the model takes the hooks along
    running: list[Module] = []

    def enter(layer: Module, args: Any, kwargs: Any) -> None:
        if id(layer) in names:
            running.append(layer)
            before(layer, names[id(layer)], len(running) - 1, args, kwargs)

    def leave(layer: Module, args: Any, output: Any) -> None:
        if running and running[-1] is layer:
            after(running.pop(), names[id(layer)], output)

    with contextlib.ExitStack() as hooks:
        hooks.callback(names.clear)
        for layer in model.modules():
            hooks.enter_context(layer.register_forward_pre_hook(enter, with_kwargs=True))
            hooks.enter_context(layer.register_forward_hook(leave, always_call=True))
        yield

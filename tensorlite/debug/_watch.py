"""Measuring a model's layers as it runs."""

from __future__ import annotations

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .._core.modes import no_grad
from .._core.tensor import Tensor
from .._device import layout
from .._dtypes import float32, promote_types
from ..nn import Module
from ..utils._nested import leaves
from ._report import Measurement, Report


@contextlib.contextmanager
def watch(model: Module) -> Iterator[Report]:
    """Record each layer's output, each parameter and their gradients, within a ``with`` block.

    Each call of the model is a step. If the program calls the model's parts itself, a step ends when one repeats.
    """
    if not isinstance(model, Module):
        raise TypeError(f"watch: needs a Module, got {type(model).__name__}")
    watcher = _Watcher(model)
    with watcher.hooks:
        for layer in model.modules():
            # A copy of the model takes its hooks along. Functions are not copied, and these ignore other layers.
            watcher.hooks.enter_context(layer.register_forward_pre_hook(lambda *call: watcher.before(*call), with_kwargs=True))
            watcher.hooks.enter_context(layer.register_forward_hook(lambda *call: watcher.after(*call), always_call=True))
        try:
            yield watcher.report
        finally:
            watcher.names.clear()


def _stored(x: Any) -> Tensor:
    return x if x.layout is layout.strided else (x.coalesce() if x.is_sparse else x).values()


@no_grad()
def _mean_abs(x: Tensor) -> tuple[float, bool]:
    """The mean absolute value, and whether an element is infinite."""
    sizes, count = _stored(x).to(promote_types(x.dtype, float32)).abs(), x.numel() or 1
    if math.isfinite(total := float(sizes.sum())):
        return total / count, False
    return float((sizes / count).sum()), bool(sizes.isinf().any())  # the plain sum may only have overflowed


class _Watcher:
    def __init__(self, model: Module) -> None:
        self.model, self.report, self.hooks = model, Report(), contextlib.ExitStack()
        self.names = {id(layer): name or "(model)" for name, layer in model.named_modules()}
        self.running: list[Module] = []
        self.entered: set[int] = set()  # the layers that the program itself has called in this step
        self.hooked: dict[str, Tensor] = {}
        self.gradients: Counter[tuple[int, str]] = Counter()

    def before(self, layer: Module, args: Any, kwargs: Any) -> None:
        if id(layer) not in self.names:
            return
        self.running.append(layer)
        if len(self.running) > 1:
            return
        if not self.report.steps or id(layer) in self.entered:
            self.begin_step()
        self.entered.add(id(layer))
        if layer is self.model:
            inputs = args[0] if len(args) == 1 and not kwargs else dict(enumerate(args)) | kwargs
            self.measure_all("(input)", "input", "", inputs)

    def after(self, layer: Module, args: Any, output: Any) -> None:
        if id(layer) in self.names and self.running and self.running[-1] is layer:
            self.running.pop()
            self.measure_all(self.names[id(layer)], "output", type(layer).__name__, output)

    def begin_step(self) -> None:
        self.report.steps.append({})
        self.entered.clear()
        for name, param in self.model.named_parameters():
            self.measure(name, "parameter", type(self.model.get_submodule(name.rpartition(".")[0])).__name__, param)
            if param.requires_grad and self.hooked.get(name) is not param:
                self.hooked[name] = param
                self.hooks.enter_context(param.register_hook(functools.partial(self.gradient, -1, name)))

    def measure_all(self, name: str, kind: str, layer_type: str, value: Any) -> None:
        for path, x in leaves(value, name):
            if isinstance(x, Tensor):
                self.measure(path, kind, layer_type, x)
                if x.requires_grad:
                    self.hook_once(x, functools.partial(self.gradient, len(self.report.steps) - 1, path))

    def hook_once(self, x: Tensor, hook: Any) -> None:
        """A result's hooks end with its graph, but a leaf's would pile up from step to step."""
        handle = x.register_hook(hook)
        if x.is_leaf:
            self.hooks.enter_context(handle)
            once = self.hooks.enter_context(x.register_hook(lambda grad: handle.remove() or once.remove()))

    def measure(self, name: str, kind: str, layer_type: str, x: Tensor) -> None:
        found = self.report.steps[-1].setdefault(name, Measurement(kind, layer_type, tuple(x.shape)))
        found.calls += 1
        found.bytes += _stored(x).numel() * x.dtype.itemsize
        found.mean_abs = self.averaged(found.mean_abs, found.calls, x, (len(self.report.steps) - 1, name, "value"))

    def gradient(self, step: int, name: str, grad: Tensor) -> None:
        step %= len(self.report.steps)
        if self.names and (found := self.report.steps[step].get(name)):
            self.gradients[step, name] += 1
            count = self.gradients[step, name]
            found.grad_mean_abs = self.averaged(found.grad_mean_abs or 0.0, count, grad, (step, name, "gradient"))

    def averaged(self, mean: float, count: int, x: Tensor, place: tuple[int, str, str]) -> float:
        """Take ``x`` into a running mean, and note the first NaN and the first infinity."""
        new, has_infinity = _mean_abs(x)
        if math.isnan(new):
            self.report.first_nan = self.report.first_nan or place
        if has_infinity:
            self.report.first_inf = self.report.first_inf or place
        return mean * (1 - 1 / count) + new / count

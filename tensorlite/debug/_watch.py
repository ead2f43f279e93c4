"""Measuring a model's layers as it runs."""

from __future__ import annotations

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .._core.modes import no_grad
from .._core.nested import leaves
from .._core.tensor import Tensor
from .._device import layout
from .._dtypes import float32, promote_types
from ..nn import Module
from ..nn.parameter import is_lazy
from ..utils._following import following
from ._report import Measurement, Report


@contextlib.contextmanager
def watch(model: Module) -> Iterator[Report]:
    """Record each layer's output, each parameter and their gradients, within a ``with`` block.

    Each call of the model is a step. If the program calls the model's parts itself, a step ends when one repeats.
    """
    if not isinstance(model, Module):
        raise TypeError(f"watch: needs a Module, got {type(model).__name__}")
    watcher = _Watcher(model)
    with following(model, watcher.before, watcher.after):
        try:
            yield watcher.report
        finally:
            watcher.is_on = False
            watcher.leaf_hooks.close()


def _stored(x: Any) -> Tensor:
    return x if x.layout is layout.strided else x.coalesce().values()


@no_grad()
def _mean_abs(x: Tensor) -> tuple[float, bool]:
    """The mean absolute value, and whether an element is infinite."""
    sizes, count = _stored(x).to(promote_types(x.dtype, float32)).abs(), x.numel() or 1
    if math.isfinite(total := float(sizes.sum())):
        return total / count, False
    return float((sizes / count).sum()), bool(sizes.isinf().any())  # the plain sum may only have overflowed


class _Watcher:
    def __init__(self, model: Module) -> None:
        self.model, self.report, self.is_on = model, Report(), True
        self.leaf_hooks = contextlib.ExitStack()  # those of other tensors end with their graph
        self.entered: set[int] = set()  # the layers that the program itself has called in this step
        self.gradients: Counter[tuple[int, str]] = Counter()

    def before(self, layer: Module, name: str, depth: int, args: Any, kwargs: Any) -> None:
        if depth:
            return
        if not self.report.steps or id(layer) in self.entered:
            self.begin_step()
        self.entered.add(id(layer))
        if layer is self.model:
            inputs = args[0] if len(args) == 1 and not kwargs else dict(enumerate(args)) | kwargs
            self.measure_all("(input)", "input", "", inputs)

    def after(self, layer: Module, name: str, output: Any) -> None:
        self.measure_all(name or "(model)", "output", type(layer).__name__, output)

    def begin_step(self) -> None:
        self.report.steps.append({})
        self.entered.clear()
        self.leaf_hooks.close()
        for name, param in self.model.named_parameters():
            if not is_lazy(param):
                owner = self.model.get_submodule(name.rpartition(".")[0])
                self.measure(name, "parameter", type(owner).__name__, param)

    def measure_all(self, name: str, kind: str, layer_type: str, value: Any) -> None:
        for path, x in leaves(value, name):
            if isinstance(x, Tensor):
                self.measure(path, kind, layer_type, x)

    def measure(self, name: str, kind: str, layer_type: str, x: Tensor) -> None:
        step = len(self.report.steps) - 1
        found = self.report.steps[step].setdefault(name, Measurement(kind, layer_type, tuple(x.shape)))
        found.calls += 1
        found.bytes += _stored(x).numel() * x.dtype.itemsize
        found.mean_abs = self.averaged(found.mean_abs, found.calls, x, (step, name, "value"))
        if x.requires_grad:
            handle = x.register_hook(functools.partial(self.gradient, step, name))
            if x.is_leaf:
                self.leaf_hooks.enter_context(handle)

    def gradient(self, step: int, name: str, grad: Tensor) -> None:
        if self.is_on:
            found = self.report.steps[step][name]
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

"""Averaging a model's weights over training: stochastic weight averaging, and exponential moving averages."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._api import tensor
from .._core.modes import no_grad
from .._core.tensor import Tensor
from ..nn import Module
from ..nn.modules.batchnorm import _BatchNorm
from .lr_scheduler._base import LRScheduler, per_group
from .lr_scheduler._decays import half_cosine
from .optimizer import Optimizer

__all__ = [
    "SWALR", "AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "get_swa_avg_fn", "get_swa_multi_avg_fn",
    "update_bn",
]  # fmt: skip

Average = Callable[[Tensor, Tensor, Any], Tensor]
MultiAverage = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def get_swa_avg_fn() -> Average:
    """Return an ``avg_fn`` that weighs all updates equally."""
    return lambda average, new, count: average + (new - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """Return an ``avg_fn`` that keeps ``decay`` of the average at each update."""
    if not 0 <= decay <= 1:
        raise ValueError(f"get_ema_avg_fn: decay must be in [0, 1], got {decay}")
    return lambda average, new, count: decay * average + (1 - decay) * new


def _for_each(function: Average) -> MultiAverage:
    @no_grad()
    def update(averages: Sequence[Tensor], news: Sequence[Tensor], count: Any) -> None:
        for average, new in zip(averages, news):
            average.copy_(function(average, new, count))

    return update


def get_swa_multi_avg_fn() -> MultiAverage:
    """Return :func:`get_swa_avg_fn` as a ``multi_avg_fn``."""
    return _for_each(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    """Return :func:`get_ema_avg_fn` as a ``multi_avg_fn``."""
    weighted = get_ema_avg_fn(decay)

    def towards(average: Tensor, new: Tensor, count: Any) -> Tensor:
        if not average.dtype._differentiable:
            return weighted(average, new, count)
        return average.lerp(new.to(average.dtype), 1 - decay)  # two rounded weights would not add up to one

    return _for_each(towards)


class AveragedModel(Module):
    """A copy of ``model`` whose parameters are an average of those given to ``update_parameters``.

    ``avg_fn(average, new, count)`` returns one new average, and ``multi_avg_fn`` updates lists of them in place.
    Buffers are averaged too with ``use_buffers``, and otherwise copied.
    """

    n_averaged: Tensor

    def __init__(
        self, model: Module, device: Any = None, avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None, use_buffers: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("AveragedModel: give only one of avg_fn and multi_avg_fn")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Add the current weights of ``model`` to the average."""
        ours, theirs = ([*each.parameters(), *each.buffers()] for each in (self.module, model))
        theirs = [new.detach().to(old.device) for old, new in zip(ours, theirs, strict=True)]
        averaged = 0 if not self.n_averaged else len(ours if self.use_buffers else list(model.parameters()))
        if averaged:
            update = self.multi_avg_fn or _for_each(self.avg_fn or get_swa_avg_fn())
            update(ours[:averaged], theirs[:averaged], self.n_averaged.to(ours[0].device))
        for old, new in zip(ours[averaged:], theirs[averaged:]):
            old.copy_(new)
        self.n_averaged += 1


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Measure the statistics of the batch norms afresh, over batches that are inputs or start with one."""
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        model.train()
        for layer in momenta:
            layer.reset_running_stats()
            layer.momentum = None
        for batch in loader:
            input = batch[0] if isinstance(batch, list | tuple) else batch
            model(input if device is None else input.to(device))
    finally:
        model.train(was_training)
        for layer, momentum in momenta.items():
            layer.momentum = momentum


class SWALR(LRScheduler):
    """Takes the rate to ``swa_lr`` over ``anneal_epochs`` steps, by ``"cos"`` or ``"linear"``, and holds it there."""

    def __init__(
        self, optimizer: Optimizer, swa_lr: float | list[float], anneal_epochs: int = 10, anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        if anneal_strategy not in ("cos", "linear") or not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(
                "SWALR: needs anneal_strategy 'cos' or 'linear', and a count of anneal_epochs; "
                f"got {anneal_strategy!r} and {anneal_epochs!r}"
            )
        for lr, group in zip(per_group("swa_lr", swa_lr, optimizer), optimizer.param_groups):
            group["swa_lr"] = lr
        self._anneal_strategy, self.anneal_epochs = anneal_strategy, anneal_epochs
        super().__init__(optimizer, last_epoch)

    def _distance_left(self, step: int) -> float:
        progress = min(max(step, 0) / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return half_cosine(progress) if self._anneal_strategy == "cos" else 1 - progress

    def get_lr(self) -> list[Any]:
        now, before = self._distance_left(self._step_count - 1), self._distance_left(self._step_count - 2)
        pairs = zip(self._of_groups("lr"), self._of_groups("swa_lr"))
        return [goal + (lr - goal) * (now and now / before) for lr, goal in pairs]

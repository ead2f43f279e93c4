"""Schedules that run one way. Most work from the current rate, so they chain and keep changes made from outside."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from ..optimizer import Optimizer
from ._base import LRScheduler, per_group, restore_callable, saved_callable


class _Factor(LRScheduler):
    """The rate is the initial one times ``_factor(epoch)``."""

    def _factor(self, epoch: Any) -> float:
        raise NotImplementedError

    def _change(self, epoch: Any) -> float:
        """What the step to ``epoch`` multiplies the rate by."""
        if not epoch:
            return self._factor(0)
        now, before = self._factor(epoch), self._factor(epoch - 1)
        return 1 if self._is_initial or now == before else now / before

    def get_lr(self) -> list[Any]:
        return [lr * self._change(self.last_epoch) for lr in self._of_groups("lr")]

    def _get_closed_form_lr(self) -> list[Any]:
        return [lr * self._factor(self.last_epoch) for lr in self.base_lrs]


class StepLR(_Factor):
    """Multiplies the rate by ``gamma`` every ``step_size`` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Any) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _change(self, epoch: Any) -> float:
        return self.gamma if epoch and not epoch % self.step_size else 1


class MultiStepLR(_Factor):
    """Multiplies the rate by ``gamma`` at each of the ``milestones``."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Any) -> float:
        return self.gamma ** sum(count for milestone, count in self.milestones.items() if milestone <= epoch)

    def _change(self, epoch: Any) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)


class ExponentialLR(_Factor):
    """Multiplies the rate by ``gamma`` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Any) -> float:
        return self.gamma**epoch

    def _change(self, epoch: Any) -> float:
        return 1 if self._is_initial else self.gamma


class ConstantLR(_Factor):
    """Holds the rate at ``factor`` times its value for the first ``total_iters`` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"ConstantLR: factor must be in [0, 1], got {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Any) -> float:
        return self.factor if epoch < self.total_iters else 1

    def _change(self, epoch: Any) -> float:
        return self.factor if not epoch else 1 / self.factor if epoch == self.total_iters else 1


class LinearLR(_Factor):
    """Moves the rate's factor from ``start_factor`` to ``end_factor`` evenly, over ``total_iters`` steps."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(
                f"LinearLR: needs start_factor in (0, 1] and end_factor in [0, 1], got {start_factor} and {end_factor}"
            )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Any) -> float:
        progress = min(epoch, self.total_iters) / (self.total_iters or 1)
        return self.start_factor + (self.end_factor - self.start_factor) * progress

    def _change(self, epoch: Any) -> float:
        return 1 if epoch > self.total_iters else super()._change(epoch)


class PolynomialLR(_Factor):
    """Takes the rate to zero over ``total_iters`` steps, as ``(1 - progress) ** power``."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: Any) -> float:
        return (1 - min(epoch, self.total_iters) / (self.total_iters or 1)) ** self.power

    def _change(self, epoch: Any) -> float:
        return 1 if epoch > self.total_iters else super()._change(epoch)


def half_cosine(progress: float) -> float:
    """Falls from 1 to 0 as ``progress`` goes from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingLR(LRScheduler):
    """Takes the rate to ``eta_min`` along half a cosine, over ``T_max`` steps, and then on along the cosine."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        rates, epoch = self._of_groups("lr"), self.last_epoch
        if self._is_initial:
            return rates
        if self._step_count == 1 and epoch > 0:
            return self._get_closed_form_lr()
        now, before = half_cosine(epoch / self.T_max), half_cosine((epoch - 1) / self.T_max)
        if (epoch - 1) % (2 * self.T_max) == self.T_max:  # no ratio leads up from the bottom
            return [lr + (base - self.eta_min) * now for lr, base in zip(rates, self.base_lrs)]
        return [self.eta_min + (lr - self.eta_min) * (now / before) for lr in rates]

    def _get_closed_form_lr(self) -> list[Any]:
        return [self.eta_min + (lr - self.eta_min) * half_cosine(self.last_epoch / self.T_max) for lr in self.base_lrs]


class _UserFactors(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | list[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = per_group("lr_lambda", lr_lambda, optimizer)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"{type(self).__name__}: lr_lambda must be a function or a list of them, got {lr_lambda!r}")
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"lr_lambdas": list(map(saved_callable, self.lr_lambdas))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for function, saved in zip(self.lr_lambdas, state_dict["lr_lambdas"]):
            restore_callable(function, saved)
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})


class LambdaLR(_UserFactors):
    """Sets the rate to the initial one times ``lr_lambda(step)``. A list gives a function for each group."""

    def get_lr(self) -> list[Any]:
        return [lr * factor(self.last_epoch) for lr, factor in zip(self.base_lrs, self.lr_lambdas)]


class MultiplicativeLR(_UserFactors):
    """Multiplies the rate by ``lr_lambda(step)`` at every step. A list gives a function for each group."""

    def get_lr(self) -> list[Any]:
        rates = self._of_groups("lr")
        return rates if self._is_initial else [lr * each(self.last_epoch) for lr, each in zip(rates, self.lr_lambdas)]

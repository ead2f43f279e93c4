"""Schedules in which the rate rises as well as falls."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from ..optimizer import Group, Optimizer
from ._base import LRScheduler, per_group, restore_callable, saved_callable, set_lr
from ._decays import half_cosine

PerGroup = float | list[float]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half a cosine down to ``eta_min`` over ``T_0`` steps, again and again, each ``T_mult`` times as long."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if not all(isinstance(each, int) and each > 0 for each in (T_0, T_mult)) or not isinstance(
            eta_min, int | float
        ):
            raise ValueError(
                "CosineAnnealingWarmRestarts: T_0 and T_mult must be positive integers, and eta_min a number; "
                f"got {T_0!r}, {T_mult!r} and {eta_min!r}"
            )
        self.T_0, self.T_i, self.T_mult, self.eta_min, self.T_cur = T_0, T_0, T_mult, eta_min, last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return [self.eta_min + (lr - self.eta_min) * half_cosine(self.T_cur / self.T_i) for lr in self.base_lrs]

    def step(self, epoch: Any = None) -> None:
        """Move on by one step, or to ``epoch``, which may be a fraction."""
        if epoch is None and self.last_epoch >= 0:
            epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * self.T_mult
        elif (epoch := epoch or 0) < 0:
            raise ValueError(f"CosineAnnealingWarmRestarts: the epoch must not be negative, got {epoch}")
        else:
            self.T_cur, self.T_i = epoch % self.T_0 if self.T_mult == 1 else epoch, self.T_0
            while self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._update_lr(math.floor(epoch))


class _WithMomentum(LRScheduler):
    """Can move the momentum, or Adam's first beta, against the rate."""

    def _prepare_momentum(self, optimizer: Optimizer, wanted: bool, low: PerGroup, high: PerGroup, fresh: bool) -> None:
        self.cycle_momentum = wanted
        if not wanted:
            return
        self.use_beta1 = "betas" in optimizer.defaults
        if not self.use_beta1 and "momentum" not in optimizer.defaults:
            raise ValueError(f"{type(self).__name__}: the optimizer has no momentum or betas; set cycle_momentum=False")
        bounds = zip(per_group("base_momentum", low, optimizer), per_group("max_momentum", high, optimizer))
        for group, (least, most) in zip(optimizer.param_groups, bounds) if fresh else ():
            group.update(max_momentum=most, base_momentum=least)

    def _set_momentum(self, group: Group, value: float) -> None:
        group.update({"betas": (value, *group["betas"][1:])} if self.use_beta1 else {"momentum": value})


class CyclicLR(_WithMomentum):
    """Moves the rate up and down between ``base_lr`` and ``max_lr``, in straight lines.

    The height is constant for ``mode="triangular"``, halves each cycle for ``"triangular2"``, and is scaled by
    ``gamma ** step`` for ``"exp_range"``. A ``scale_fn`` of the cycle, or of the iteration, takes the mode's place.
    """

    def __init__(
        self, optimizer: Optimizer, base_lr: PerGroup, max_lr: PerGroup, step_size_up: int = 2000,
        step_size_down: int | None = None, mode: str = "triangular", gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None, scale_mode: str = "cycle", cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8, max_momentum: PerGroup = 0.9, last_epoch: int = -1,
    ) -> None:  # fmt: skip
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(f"CyclicLR: mode must be 'triangular', 'triangular2' or 'exp_range', got {mode!r}")
        lows, self.max_lrs = per_group("base_lr", base_lr, optimizer), per_group("max_lr", max_lr, optimizer)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self._scale_fn_custom = mode, gamma, scale_fn
        self.scale_mode = scale_mode if scale_fn else "iterations" if mode == "exp_range" else "cycle"
        self._prepare_momentum(optimizer, cycle_momentum, base_momentum, max_momentum, last_epoch == -1)
        if cycle_momentum:
            self.base_momentums = per_group("base_momentum", base_momentum, optimizer)
            self.max_momentums = per_group("max_momentum", max_momentum, optimizer)
        for group, low in zip(optimizer.param_groups, lows) if last_epoch == -1 else ():
            set_lr(group, low)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = lows

    def scale_fn(self, x: float) -> float:
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        return self.gamma**x if self.mode == "exp_range" else 0.5 ** (x - 1) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[Any]:
        cycles, phase = divmod(self.last_epoch / self.total_size, 1)
        height = phase / self.step_ratio if phase <= self.step_ratio else (1 - phase) / (1 - self.step_ratio)
        at = int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch
        rates = [low + (high - low) * height * self.scale_fn(at) for low, high in zip(self.base_lrs, self.max_lrs)]
        if self.cycle_momentum:
            for group, low, high in zip(self.optimizer.param_groups, self.base_momentums, self.max_momentums):
                self._set_momentum(group, high - (high - low) * height * self.scale_fn(at))
        return rates

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_scale_fn_custom": saved_callable(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        restore_callable(self._scale_fn_custom, state_dict.get("_scale_fn_custom"))
        super().load_state_dict(state_dict | {"_scale_fn_custom": self._scale_fn_custom})


class OneCycleLR(_WithMomentum):
    """Rises from ``max_lr / div_factor`` to ``max_lr``, and falls to the start over ``final_div_factor``.

    Step it after each batch, ``total_steps`` or ``epochs * steps_per_epoch`` times.
    """

    def __init__(
        self, optimizer: Optimizer, max_lr: PerGroup, total_steps: int | None = None, epochs: int | None = None,
        steps_per_epoch: int | None = None, pct_start: float = 0.3, anneal_strategy: str = "cos",
        cycle_momentum: bool = True, base_momentum: PerGroup = 0.85, max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0, final_div_factor: float = 1e4, three_phase: bool = False, last_epoch: int = -1,
    ) -> None:  # fmt: skip
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        if not all(isinstance(count, int) and count > 0 for count in counts):
            raise ValueError(
                f"OneCycleLR: needs total_steps, or epochs and steps_per_epoch, as positive ints: {counts}"
            )
        if not (isinstance(pct_start, float) and 0 <= pct_start <= 1):
            raise ValueError(f"OneCycleLR: pct_start must be a float in [0, 1], got {pct_start!r}")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"OneCycleLR: anneal_strategy must be 'cos' or 'linear', got {anneal_strategy!r}")
        self.total_steps, self._anneal_func_type = math.prod(counts), anneal_strategy
        rise = pct_start * self.total_steps - 1
        corners = [(0, "initial_lr", "max_momentum"), (rise, "max_lr", "base_momentum")]  # steps, and keys of a group
        corners += [(2 * rise, "initial_lr", "max_momentum")] if three_phase else []
        corners += [(self.total_steps - 1, "min_lr", "max_momentum")]
        self._schedule_phases: list[dict[str, Any]] = [
            {"end_step": b[0], "start_lr": a[1], "end_lr": b[1], "start_momentum": a[2], "end_momentum": b[2]}
            for a, b in itertools.pairwise(corners)
        ]
        peaks = per_group("max_lr", max_lr, optimizer)
        for group, peak in zip(optimizer.param_groups, peaks) if last_epoch == -1 else ():
            group.update(initial_lr=peak / div_factor, max_lr=peak, min_lr=peak / div_factor / final_div_factor)
        self._prepare_momentum(optimizer, cycle_momentum, base_momentum, max_momentum, last_epoch == -1)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        if self.last_epoch > self.total_steps:
            raise ValueError(
                f"OneCycleLR: tried to step {self.last_epoch} times, but total_steps is {self.total_steps}"
            )
        earlier = [phase["end_step"] for phase in self._schedule_phases[:-1] if phase["end_step"] < self.last_epoch]
        start, phase = earlier[-1] if earlier else 0, self._schedule_phases[len(earlier)]
        progress = (self.last_epoch - start) / (phase["end_step"] - start)
        left = half_cosine(progress) if self._anneal_func_type == "cos" else 1 - progress

        def value(group: Group, name: str) -> float:
            first, last = group[phase[f"start_{name}"]], group[phase[f"end_{name}"]]
            return last + (first - last) * left

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            self._set_momentum(group, value(group, "momentum"))
        return [value(group, "lr") for group in self.optimizer.param_groups]

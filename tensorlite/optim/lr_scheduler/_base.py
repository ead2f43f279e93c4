"""The base class of schedulers, and the two that combine others."""

from __future__ import annotations

import bisect
import types
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..._core.tensor import Tensor
from ..optimizer import Group, Optimizer


def _copied(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) else value


def set_lr(group: Group, lr: Any) -> None:
    if isinstance(group["lr"], Tensor):
        group["lr"].fill_(float(lr))
    else:
        group["lr"] = lr


def per_group(name: str, value: Any, optimizer: Optimizer) -> list[Any]:
    """One value, or a list or tuple with one for each parameter group, as a list."""
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"scheduler: needs an Optimizer, got {type(optimizer).__name__}")
    count = len(optimizer.param_groups)
    if isinstance(value, list | tuple) and len(value) != count:
        raise ValueError(f"scheduler: {name} needs a value for each of {count} parameter groups, got {len(value)}")
    return [_copied(each) for each in (value if isinstance(value, list | tuple) else [value] * count)]


def saved_callable(function: Callable[..., Any] | None) -> dict[str, Any] | None:
    """A callable object's attributes are saved. A function is not: the program passes it again."""
    return (
        None if isinstance(function, types.FunctionType) or not hasattr(function, "__dict__") else dict(vars(function))
    )


def restore_callable(function: Callable[..., Any] | None, saved: dict[str, Any] | None) -> None:
    if saved is not None:
        vars(function).update(saved)


class LRScheduler:
    """Sets the optimizer's learning rates at each ``step()``, to what a subclass's ``get_lr`` returns.

    ``last_epoch`` counts the steps. Give one to continue with an optimizer whose groups have an ``initial_lr``.
    """

    _is_initial = _get_lr_called_within_step = False
    _step_count = 0

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        per_group("lr", None, optimizer)
        for number, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", _copied(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"param 'initial_lr' is not specified in param_groups[{number}], and last_epoch needs it"
                )
        self.optimizer, self.last_epoch = optimizer, last_epoch
        self.base_lrs = self._of_groups("initial_lr")
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def _of_groups(self, name: str) -> list[Any]:
        return [_copied(group[name]) for group in self.optimizer.param_groups]

    def get_lr(self) -> list[Any]:
        """Return the next rate of each parameter group. Only ``step`` should call this; see ``get_last_lr``."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")

    def get_last_lr(self) -> list[Any]:
        """Return the rates that the last step set."""
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        """Move on by one step, after the optimizer's. The deprecated ``epoch`` jumps to that step."""
        if self._step_count == 1 and not getattr(self.optimizer, "_opt_called", False):
            message = "Detected call of `lr_scheduler.step()` before `optimizer.step()`, which skips the first rate"
            warnings.warn(message, stacklevel=2)
        if epoch is not None:
            warnings.warn("The epoch parameter in `scheduler.step()` is deprecated; call it with none", stacklevel=2)
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: Any) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        rates = self.get_lr if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr)
        self._get_lr_called_within_step = True
        try:
            for group, lr in zip(self.optimizer.param_groups, rates()):
                set_lr(group, lr)
        finally:
            self._get_lr_called_within_step = False
        self._last_lr: list[Any] = self._of_groups("lr")

    def state_dict(self) -> dict[str, Any]:
        """Return every attribute but the optimizer."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from ``state_dict()``. The current rates come with the optimizer's own state."""
        vars(self).update(state_dict)


class _Combination(LRScheduler):
    def __init__(self, schedulers: Iterable[LRScheduler], optimizer: Optimizer | None) -> None:
        self._schedulers, name = list(schedulers), type(self).__name__
        if not self._schedulers:
            raise ValueError(f"{name}: needs at least one scheduler")
        for scheduler in self._schedulers:
            if not hasattr(scheduler, "optimizer"):
                raise TypeError(f"{name}: needs schedulers, got {type(scheduler).__name__}")
            if hasattr(scheduler, "mode_worse"):
                raise ValueError(f"{name}: cannot step a ReduceLROnPlateau, which needs a metric")
        self.optimizer = optimizer or self._schedulers[0].optimizer
        if any(scheduler.optimizer is not self.optimizer for scheduler in self._schedulers):
            raise ValueError(f"{name}: all schedulers must belong to the same optimizer")
        self._last_lr = self._of_groups("lr")

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})


class ChainedScheduler(_Combination):
    """Steps all the schedulers each time, so that their factors multiply."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(schedulers, optimizer)

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._of_groups("lr")


class SequentialLR(_Combination):
    """Follows one scheduler at a time, and starts the next at each of the ``milestones``."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        super().__init__(schedulers, optimizer)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(f"SequentialLR: needs one scheduler more than its {len(milestones)} milestones")
        self._milestones, self.last_epoch = milestones, last_epoch + 1
        for group in optimizer.param_groups:  # each scheduler took a first step when it was made
            set_lr(group, group["initial_lr"])
        _take_back_first_step(self)
        first = self._schedulers[bisect.bisect(milestones, 0)]
        first._initial_step()
        self._last_lr = first.get_last_lr()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        scheduler = self._schedulers[bisect.bisect(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            scheduler._update_lr(0)
        else:
            scheduler.step()
        self._last_lr = scheduler.get_last_lr()


def _take_back_first_step(scheduler: LRScheduler) -> None:
    if isinstance(scheduler, _Combination):
        for each in scheduler._schedulers:
            _take_back_first_step(each)
    else:
        scheduler.last_epoch -= 1

"""Scaling the loss, so that small float16 gradients do not underflow."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .. import _dtypes
from .._api import stack, tensor
from .._core.modes import no_grad
from .._core.tensor import Tensor
from ..optim import Optimizer
from .autocast_mode import _warn_if_absent

__all__ = ["GradScaler"]


def _rounded(value: float) -> float:
    return float(tensor(value, dtype=_dtypes.float32, device="cpu"))


class GradScaler:
    """Multiplies losses by a scale, which shrinks when gradients overflow and grows after ``growth_interval`` steps.

    Each iteration calls ``scale(loss).backward()``, then ``step(optimizer)`` for each optimizer, then ``update()``.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = enabled and not (device == "cuda" and _warn_if_absent("GradScaler", device))
        if self._enabled and not growth_factor > 1 > backoff_factor:
            raise AssertionError(
                f"GradScaler: needs growth_factor > 1 > backoff_factor, got {growth_factor} and {backoff_factor}"
            )
        self._scale, self._growth_tracker = _rounded(init_scale), 0
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        self._has_scaled = False
        self._finite: dict[int, list[bool]] = {}  # for each gradient of each optimizer unscaled since the last update
        self._stepped: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        """Return a tensor, or each of an iterable of them, times the scale."""
        if not self._enabled:
            return outputs
        self._has_scaled = True
        if isinstance(outputs, Tensor):  # a float32 factor keeps a half-precision loss from overflowing
            return outputs * outputs.new_full((), self._scale, dtype=_dtypes.float32)
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise ValueError(f"scale: needs a Tensor or an iterable of them, got {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    def _check_scaled(self, op: str) -> None:
        if not self._has_scaled:
            raise AssertionError(f"{op}: no loss has been scaled. Call scaler.scale(loss).backward() first.")

    @no_grad()
    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale now, as clipping needs. ``step`` then does not."""
        if not self._enabled:
            return
        self._check_scaled("unscale_")
        if id(optimizer) in self._finite:
            done = "step()" if id(optimizer) in self._stepped else "unscale_()"
            raise RuntimeError(f"unscale_: {done} has already been called on this optimizer since the last update()")
        grads = [param.grad for group in optimizer.param_groups for param in group["params"] if param.grad is not None]
        if any(grad.dtype is _dtypes.float16 for grad in grads):
            raise ValueError("Attempting to unscale FP16 gradients. Keep the parameters in float32, and use autocast.")
        inverse = _rounded(1 / self._scale) if self._scale else float("inf")
        self._finite[id(optimizer)] = []
        finite = [grad._stored_values().mul_(inverse).isfinite().all() for grad in grads]
        if finite:  # read at once, since each read waits for the device
            self._finite[id(optimizer)] = stack([each.to(finite[0].device) for each in finite]).tolist()

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients, and call ``optimizer.step`` unless one of them is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("step: an enabled GradScaler does not support a closure")
        if id(optimizer) in self._stepped:
            raise RuntimeError("step: step() has already been called since the last update()")
        if id(optimizer) not in self._finite:
            self.unscale_(optimizer)
        if not self._finite[id(optimizer)]:
            raise AssertionError("step: none of this optimizer's parameters has a gradient")
        self._stepped.add(id(optimizer))
        return optimizer.step(*args, **kwargs) if all(self._finite[id(optimizer)]) else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End an iteration: adapt the scale, or set it to ``new_scale``."""
        if not self._enabled:
            return
        self._check_scaled("update")
        if new_scale is not None:
            self._scale = _rounded(float(new_scale))
        elif not any(self._finite.values()):
            raise AssertionError("update: no gradients were checked. Call scaler.step(optimizer) first.")
        elif not all(map(all, self._finite.values())):
            self._scale, self._growth_tracker = _rounded(self._scale * self._backoff_factor), 0
        elif self._growth_tracker + 1 == self._growth_interval:
            grown, self._growth_tracker = _rounded(self._scale * self._growth_factor), 0
            self._scale = grown if grown < float("inf") else self._scale
        else:
            self._growth_tracker += 1
        self._finite, self._stepped = {}, set()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """Return the scale, the settings and the count of good steps. It is empty if scaling is disabled."""
        return {key: getattr(self, "_" + key.lstrip("_")) for key in _SAVED if self._enabled}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from ``state_dict()``."""
        if self._enabled and not state_dict:
            raise RuntimeError("load_state_dict: the state is empty, as it is when saved from a disabled GradScaler")
        vars(self).update({"_" + key.lstrip("_"): state_dict[key] for key in _SAVED if self._enabled})


_SAVED = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")

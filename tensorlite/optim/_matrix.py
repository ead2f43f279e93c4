"""The optimizers that treat a parameter as a matrix."""

from __future__ import annotations

import math

from .._api import zeros_like
from .._core.tensor import Tensor
from .._core.writes import check_writable
from .._dispatch import check_kind
from .._dtypes import finfo
from .optimizer import Group, Optimizer, ParamsT, _scalar, _settings


def _root_mean_square(x: Tensor) -> float:
    """On the meta device it only scales a step that has no values, so any number will do."""
    return 1.0 if x.is_meta else float(x.norm()) / math.sqrt(x.numel() or 1)


class Adafactor(Optimizer):
    """Keeps the mean squared gradient only by row and by column, and takes steps relative to the parameter's size."""

    _scalar_state = ("step",)

    def __init__(
        self, params: ParamsT, lr: float = 1e-2, beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3), d: float = 1.0, weight_decay: float = 0.0,
        *, foreach: bool | None = None, maximize: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, _settings(locals()))
        if not (beta2_decay <= 0 and d >= 1):
            raise ValueError(f"Adafactor: needs beta2_decay <= 0 and d >= 1, got {beta2_decay} and {d}")

    def _update(self, param: Tensor, grad: Tensor, group: Group) -> None:
        check_kind("Adafactor", param.dtype, "f")
        check_writable("Adafactor.step", param, False)  # first, so that a refused step leaves the state
        square, state = grad.square(), self.state[param]
        news = {"variance": square}
        if param.ndim > 1:
            news = {"row_var": square.mean(-1, keepdim=True), "col_var": square.mean(-2, keepdim=True)}
        if not state:
            state.update(step=_scalar(), **{name: zeros_like(new) for name, new in news.items()})
        state["step"] += 1
        step, lr, (floor, least_size) = float(state["step"]), float(group["lr"]), group["eps"]
        floor = finfo(param.dtype).eps if floor is None else floor
        variance, *columns = (state[name].lerp_(new, step ** group["beta2_decay"]) for name, new in news.items())
        if columns:
            variance = variance * columns[0] / variance.mean(-2, keepdim=True).clamp(min=floor)
        direction = grad * variance.clamp(min=floor * floor).rsqrt()
        rate = max(least_size, _root_mean_square(param)) * min(lr, step**-0.5)
        rate /= max(1, _root_mean_square(direction) / group["d"])
        param.mul_(1 - lr * group["weight_decay"]).sub_(direction, alpha=rate)


_RATE_FACTORS = {
    None: lambda rows, columns: math.sqrt(max(1, rows / columns)),
    "match_rms_adamw": lambda rows, columns: 0.2 * math.sqrt(max(rows, columns)),
}
_RATE_FACTORS["original"] = _RATE_FACTORS[None]


class Muon(Optimizer):
    """Momentum made nearly orthogonal by Newton-Schulz steps in bfloat16. It takes only 2-D parameters."""

    def __init__(
        self, params: ParamsT, lr: float = 1e-3, weight_decay: float = 0.1, momentum: float = 0.95,
        nesterov: bool = True, ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7, ns_steps: int = 5, adjust_lr_fn: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(params, _settings(locals()))
        if adjust_lr_fn not in _RATE_FACTORS:
            raise ValueError(f"Muon: adjust_lr_fn must be one of {list(_RATE_FACTORS)}, got {adjust_lr_fn!r}")
        if shapes := [tuple(param.shape) for param in self._parameters() if param.ndim != 2]:
            raise ValueError(f"Muon: only supports 2D parameters, got shape {shapes[0]}")

    def _update(self, param: Tensor, grad: Tensor, group: Group) -> None:
        check_kind("Muon", param.dtype, "f")
        check_writable("Muon.step", param, False)
        state, momentum, (rows, columns) = self.state[param], group["momentum"], param.shape
        if not state:
            state["momentum_buffer"] = zeros_like(param)
        mean = state["momentum_buffer"].lerp_(grad, 1 - momentum)
        x = (grad.lerp(mean, momentum) if group["nesterov"] else mean).bfloat16()
        x = (x.t() if rows > columns else x) / x.norm().clamp(min=group["eps"])
        linear, cubic, quintic = group["ns_coefficients"]
        for _ in range(group["ns_steps"]):
            gram = x.mm(x.t())
            x = x.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
        lr, direction = float(group["lr"]), (x.t() if rows > columns else x).to(param.dtype)
        param.mul_(1 - lr * group["weight_decay"])
        param.sub_(direction, alpha=lr * _RATE_FACTORS[group["adjust_lr_fn"]](rows, columns))

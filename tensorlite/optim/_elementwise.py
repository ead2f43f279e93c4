"""The optimizers that treat each element on its own and need no kernel: each is its state and its formula."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any

from .. import _api
from .._api import full_like, where, zeros_like
from .._core.tensor import Tensor
from .._core.writes import check_writable
from ._sparse import stored_part
from .optimizer import Group, Optimizer, ParamsT, _scalar, _settings


class _Elementwise(Optimizer):
    _scalar_state = ("step", "mu_product", "eta", "mu")

    def _first_state(self, param: Tensor, group: Group) -> dict[str, Tensor]:
        raise NotImplementedError

    def _move(self, param: Tensor, grad: Tensor, state: Any, group: Any, step: float) -> None:
        """Apply the formula, to real tensors. ``step`` counts from 1, and weight decay is already done."""
        raise NotImplementedError

    def _state_of(self, param: Tensor, group: Group) -> dict[str, Any]:
        if not self.state[param]:
            self.state[param].update(step=_scalar(), **self._first_state(param, group))
        return self.state[param]

    def _update(self, param: Tensor, grad: Tensor, group: Group) -> None:
        self._decay_and_move(param, grad, self._state_of(param, group), group)

    def _decay_and_move(self, param: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        check_writable(f"{type(self).__name__}.step", param, False)  # first, so that a refused step leaves the state
        state["step"] += 1
        settings = SimpleNamespace(**{name: _as_numbers(value) for name, value in group.items() if name != "params"})
        if group.get("weight_decay") and group.get("decoupled_weight_decay"):
            param.mul_(1 - settings.lr * settings.weight_decay)
        elif group.get("weight_decay"):
            grad = grad.add(param, alpha=settings.weight_decay)
        buffers = SimpleNamespace(**{name: _as_real(value) for name, value in state.items()})
        self._move(_as_real(param), _as_real(grad), buffers, settings, float(state["step"]))


def _as_numbers(value: Any) -> Any:
    return tuple(map(_as_numbers, value)) if type(value) is tuple else float(value) if type(value) is Tensor else value


def _as_real(value: Any) -> Any:
    return _api.view_as_real(value) if isinstance(value, Tensor) and value._dtype.is_complex else value


def _zeros(param: Tensor, *names: str) -> dict[str, Tensor]:
    return {name: zeros_like(param) for name in names}


def _filled(param: Tensor, value: float) -> Tensor:
    return full_like(param, complex(value, value) if param.is_complex() else float(value))


def _average_square(average: Tensor, x: Tensor, keep: float) -> Tensor:
    return average.mul_(keep).addcmul_(x, x, value=1 - keep)


class Adagrad(_Elementwise):
    """Divides the gradient by the root of the sum of all its squares so far."""

    def __init__(
        self, params: ParamsT, lr: float = 1e-2, lr_decay: float = 0, weight_decay: float = 0,
        initial_accumulator_value: float = 0, eps: float = 1e-10, foreach: bool | None = None,
        *, maximize: bool = False, differentiable: bool = False, fused: bool | None = None,
    ) -> None:  # fmt: skip
        super().__init__(params, _settings(locals()))
        for group in self.param_groups:
            for param in group["params"]:
                self._state_of(param, group)

    def share_memory(self) -> None:
        """Move the sums to memory that processes share."""
        for state in self.state.values():
            state["sum"].share_memory_()

    def _first_state(self, param: Tensor, group: Group) -> dict[str, Tensor]:
        return {"sum": _filled(param._stored_values(), self.defaults["initial_accumulator_value"])}

    def _update_sparse(self, param: Tensor, grad: Tensor, group: Group) -> None:
        with stored_part(param, grad, self._state_of(param, group)) as parts:
            self._decay_and_move(*parts, group)

    def _move(self, param: Tensor, grad: Tensor, state: Any, group: Any, step: float) -> None:
        scale = state.sum.addcmul_(grad, grad).sqrt() + group.eps
        param.addcdiv_(grad, scale, value=-group.lr / (1 + (step - 1) * group.lr_decay))


class RMSprop(_Elementwise):
    """Divides the gradient by its running root mean square, or if ``centered`` by its standard deviation."""

    def __init__(
        self, params: ParamsT, lr: float = 1e-2, alpha: float = 0.99, eps: float = 1e-8, weight_decay: float = 0,
        momentum: float = 0, centered: bool = False, capturable: bool = False, foreach: bool | None = None,
        maximize: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, _settings(locals()))

    def _first_state(self, param: Tensor, group: Group) -> dict[str, Tensor]:
        wanted = {"square_avg": True, "momentum_buffer": group["momentum"], "grad_avg": group["centered"]}
        return _zeros(param, *filter(wanted.get, wanted))

    def _move(self, param: Tensor, grad: Tensor, state: Any, group: Any, step: float) -> None:
        spread = _average_square(state.square_avg, grad, group.alpha)
        if group.centered:
            spread = spread - state.grad_avg.lerp_(grad, 1 - group.alpha).square()
        direction = grad / (spread.sqrt() + group.eps)
        if group.momentum:
            direction = state.momentum_buffer.mul_(group.momentum).add_(direction)
        param.sub_(direction, alpha=group.lr)


class Adadelta(_Elementwise):
    """Scales the gradient by the ratio of the running root mean squares of past steps and of past gradients."""

    def __init__(
        self, params: ParamsT, lr: float = 1.0, rho: float = 0.9, eps: float = 1e-6, weight_decay: float = 0,
        foreach: bool | None = None, *, capturable: bool = False, maximize: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, _settings(locals()))
        if not 0 <= rho <= 1:
            raise ValueError(f"Adadelta: rho must be in [0, 1], got {rho}")

    def _first_state(self, param: Tensor, group: Group) -> dict[str, Tensor]:
        return _zeros(param, "square_avg", "acc_delta")

    def _move(self, param: Tensor, grad: Tensor, state: Any, group: Any, step: float) -> None:
        _average_square(state.square_avg, grad, group.rho)
        delta = (state.acc_delta + group.eps).sqrt() / (state.square_avg + group.eps).sqrt() * grad
        _average_square(state.acc_delta, delta, group.rho)
        param.sub_(delta, alpha=group.lr)


class Adamax(_Elementwise):
    """Adam with a decaying maximum in place of the root mean square."""

    def __init__(
        self, params: ParamsT, lr: float = 2e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, foreach: bool | None = None,
        *, maximize: bool = False, differentiable: bool = False, capturable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, _settings(locals()))

    def _first_state(self, param: Tensor, group: Group) -> dict[str, Tensor]:
        return _zeros(param, "exp_avg", "exp_inf")

    def _move(self, param: Tensor, grad: Tensor, state: Any, group: Any, step: float) -> None:
        beta1, beta2 = group.betas
        peak = state.exp_inf.copy_((state.exp_inf * beta2).maximum(grad.abs() + group.eps))
        param.addcdiv_(state.exp_avg.lerp_(grad, 1 - beta1), peak, value=-group.lr / (1 - beta1**step))


class NAdam(_Elementwise):
    """Adam with Nesterov momentum, which ``momentum_decay`` warms up."""

    def __init__(
        self, params: ParamsT, lr: float = 2e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, momentum_decay: float = 4e-3, decoupled_weight_decay: bool = False,
        *, foreach: bool | None = None, maximize: bool = False, capturable: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, _settings(locals()))

    def _first_state(self, param: Tensor, group: Group) -> dict[str, Tensor]:
        return {"mu_product": _scalar(1), **_zeros(param, "exp_avg", "exp_avg_sq")}

    def _move(self, param: Tensor, grad: Tensor, state: Any, group: Any, step: float) -> None:
        beta1, beta2 = group.betas
        mu, next_mu = (beta1 * (1 - 0.96 ** (at * group.momentum_decay) / 2) for at in (step, step + 1))
        product = float(state.mu_product.mul_(mu))
        mean = state.exp_avg.lerp_(grad, 1 - beta1)
        ahead = grad * ((1 - mu) / (1 - product)) + mean * (next_mu / (1 - product * next_mu))
        square = _average_square(state.exp_avg_sq, grad, beta2) / (1 - beta2**step)
        param.addcdiv_(ahead, square.sqrt() + group.eps, value=-group.lr)


class RAdam(_Elementwise):
    """Adam that uses plain momentum until the variance is known well enough, and then phases it in."""

    def __init__(
        self, params: ParamsT, lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, decoupled_weight_decay: bool = False,
        *, foreach: bool | None = None, maximize: bool = False, capturable: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, _settings(locals()))

    def _first_state(self, param: Tensor, group: Group) -> dict[str, Tensor]:
        return _zeros(param, "exp_avg", "exp_avg_sq")

    def _move(self, param: Tensor, grad: Tensor, state: Any, group: Any, step: float) -> None:
        beta1, beta2 = group.betas
        mean, square = state.exp_avg.lerp_(grad, 1 - beta1), _average_square(state.exp_avg_sq, grad, beta2)
        rate, filled = group.lr / (1 - beta1**step), 1 - beta2**step
        limit = 2 / (1 - beta2) - 1
        length = limit - 2 * step * beta2**step / filled  # of the simple moving average that would be as steady
        if length > 5:
            rate *= math.sqrt(filled * (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length))
            mean = mean / (square.sqrt() + group.eps)
        param.sub_(mean, alpha=rate)


class Rprop(_Elementwise):
    """Uses only the gradient's sign. Each element's step grows while the sign holds, and shrinks when it flips."""

    def __init__(
        self, params: ParamsT, lr: float = 1e-2, etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *, capturable: bool = False, foreach: bool | None = None, maximize: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, _settings(locals()))
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Rprop: needs 0 < etas[0] < 1 < etas[1], got {etas}")

    def _first_state(self, param: Tensor, group: Group) -> dict[str, Tensor]:
        return {"prev": zeros_like(param), "step_size": _filled(param, float(group["lr"]))}

    def _move(self, param: Tensor, grad: Tensor, state: Any, group: Any, step: float) -> None:
        (shrink, grow), size, agreement = group.etas, state.step_size, grad * state.prev
        flipped = agreement < 0
        size.copy_(where(flipped, size * shrink, where(agreement > 0, size * grow, size)).clamp(*group.step_sizes))
        param.sub_(state.prev.copy_(where(flipped, 0, grad)).sign() * size)


class ASGD(_Elementwise):
    """Gradient descent with a decaying rate. From step ``t0``, the state ``ax`` is the average of the parameter."""

    def __init__(
        self, params: ParamsT, lr: float = 1e-2, lambd: float = 1e-4, alpha: float = 0.75, t0: float = 1e6,
        weight_decay: float = 0, foreach: bool | None = None, maximize: bool = False, differentiable: bool = False,
        capturable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(params, _settings(locals()))

    def _first_state(self, param: Tensor, group: Group) -> dict[str, Tensor]:
        return {"eta": _scalar(float(group["lr"])), "mu": _scalar(1), "ax": zeros_like(param)}

    def _move(self, param: Tensor, grad: Tensor, state: Any, group: Any, step: float) -> None:
        rate = float(state.eta)
        state.ax.lerp_(param.mul_(1 - group.lambd * rate).sub_(grad, alpha=rate), float(state.mu))
        state.eta.copy_(_scalar(group.lr / (1 + group.lambd * group.lr * step) ** group.alpha))
        state.mu.copy_(_scalar(1 / max(1, step - group.t0)))
